"""SAC and DQN from Stable-Baselines3, on CTMA-AC's observations, pool, networks and budget.

Losses and optimizers are the library's. Only its networks and its replay buffer are swapped.
"""

from collections.abc import Callable
from typing import Any, cast

import torch
from gymnasium import Env, Space, spaces
from stable_baselines3 import DQN, SAC
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.policies import ContinuousCritic
from stable_baselines3.common.type_aliases import ReplayBufferSamples
from stable_baselines3.common.utils import polyak_update
from stable_baselines3.dqn.policies import DQNPolicy, QNetwork
from stable_baselines3.sac import policies as sac
from torch import Tensor, nn

from wayside.arrays import Ints, Singles
from wayside.learning.envs import observation_space
from wayside.learning.pool import Actor
from wayside.learning.replay import ReplayLearner
from wayside.learning.settings import Dqn, Sac
from wayside.learning.stack import Stack
from wayside.policies.moves import MOVES
from wayside.policies.trained.features import FEATURES
from wayside.policies.trained.folder import Trained

_SHARPNESS = 10.0  # of the softmax by which SAC's critics stand in for the choice of a move


class DqnLearner(ReplayLearner[Dqn]):
    def build(self) -> None:
        learner = self

        class Policy(DQNPolicy):
            def make_q_net(self) -> QNetwork:
                network = super().make_q_net()
                network.q_net = nn.Sequential(_Scores(learner.new_stack(), learner.bars))
                return network

        self.model = _model(self, DQN, Policy, spaces.Discrete(MOVES))
        self.module, self.optimizers = self.model.policy, [self.model.policy.optimizer]

    def explorer(self) -> Actor:
        network = self.trained().network
        epsilon = self.settings.epsilon * self.vigour if self.round else 1.0

        def act(features: Singles, vehicles: Ints) -> tuple[Ints, Singles]:
            scores = network.scores(features)
            at_random = self.rng.random(len(scores)) < epsilon
            scores[at_random] = self.rng.random((at_random.sum(), MOVES))
            moves = self.best(scores, features)
            return moves, moves[:, None].astype("float32")

        return act

    def update(self, count: int) -> None:
        model = self.model
        for _ in range(count):
            model.train(1, self.settings.batch_size)
            polyak_update(model.q_net.parameters(), model.q_net_target.parameters(), model.tau)

    def trained(self) -> Trained:
        return _trained(self.model.q_net.q_net[0])


class SacLearner(ReplayLearner[Sac]):
    """SAC's actions are continuous: here, a bid for each move. The highest bid is carried out."""

    action_size = MOVES

    def build(self) -> None:
        learner = self

        class Policy(sac.SACPolicy):
            def make_actor(self, features_extractor: Any = None) -> sac.Actor:
                actor: Any = super().make_actor(features_extractor)
                actor.latent_pi = nn.Identity()
                actor.mu, actor.log_std = (_Scores(learner.new_stack()) for _ in range(2))
                return cast(sac.Actor, actor)

            def make_critic(self, features_extractor: Any = None) -> ContinuousCritic:
                critic = super().make_critic(features_extractor)
                for number in range(critic.n_critics):
                    critic.q_networks[number] = _BidValue(learner.new_stack(), learner.bars)
                    critic.add_module(f"qf{number}", critic.q_networks[number])
                return critic

        bids, entropy = spaces.Box(-1, 1, (MOVES,)), f"auto_{self.settings.entropy}"
        self.model = model = _model(self, SAC, Policy, bids, ent_coef=entropy)
        self.module = nn.ModuleList([model.policy])
        self.module.register_buffer("log_entropy", model.log_ent_coef)
        self.optimizers = [model.actor.optimizer, model.critic.optimizer, model.ent_coef_optimizer]

    def explorer(self) -> Actor:
        def act(features: Singles, vehicles: Ints) -> tuple[Ints, Singles]:
            with torch.no_grad():
                bids = self.model.actor(torch.from_numpy(features)).numpy()
            return self.best(bids, features), bids

        return act

    def update(self, count: int) -> None:
        self.model.train(count, self.settings.batch_size)

    def trained(self) -> Trained:
        return _trained(self.model.actor.mu)


class _Scores(nn.Module):
    """A score for each move, from the flattened observation."""

    def __init__(self, stack: Stack, bars: Callable[[Tensor], Tensor] | None = None) -> None:
        super().__init__()
        self.stack, self.bars = stack, bars

    def forward(self, flat: Tensor) -> Tensor:
        features = flat.view(-1, MOVES, FEATURES)
        scores = self.stack.scores(features[None])[0]
        return scores + self.bars(features) if self.bars else scores


class _BidValue(nn.Module):
    """The value of bids, which follow the observation: that of the moves that they favour."""

    def __init__(self, stack: Stack, bars: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self.stack, self.bars = stack, bars

    def forward(self, flat: Tensor) -> Tensor:
        features = flat[:, :-MOVES].detach().reshape(-1, MOVES, FEATURES)
        odds = (_SHARPNESS * flat[:, -MOVES:] + self.bars(features)).softmax(-1)
        return (odds * self.stack.scores(features[None])[0]).sum(-1, keepdim=True)


class _Spaces(Env[Any, Any]):
    """What the library needs to know of an environment that it never steps."""

    def __init__(self, action_space: Space[Any]) -> None:
        self.observation_space, self.action_space = observation_space(), action_space


class _PoolAsBuffer:
    def __init__(self, learner: ReplayLearner[Any]) -> None:
        self._learner = learner

    def sample(self, batch_size: int, env: None = None) -> ReplayBufferSamples:
        batch = self._learner.pool.sample((batch_size,), self._learner.rng)
        return ReplayBufferSamples(
            observations=batch.features,
            actions=batch.actions,
            next_observations=batch.next_features,
            dones=torch.zeros(batch_size, 1),
            rewards=batch.rewards[:, None],
            discounts=batch.discounts[:, None],
        )


def _model(
    learner: ReplayLearner[Any],
    algorithm: Callable[..., OffPolicyAlgorithm],
    policy: type,
    actions: Space[Any],
    **options: Any,
) -> Any:
    settings = learner.settings
    model = algorithm(
        policy,
        _Spaces(actions),
        learning_rate=lambda _: settings.learning_rate * learner.vigour,
        buffer_size=1,
        tau=settings.tau,
        device="cpu",
        policy_kwargs={"optimizer_kwargs": {"fused": True}},
        **options,
    )
    model.replay_buffer = cast(ReplayBuffer, _PoolAsBuffer(learner))
    model.set_logger(Logger(None, []))
    return model


def _trained(scores: _Scores) -> Trained:
    return Trained(scores.stack.network())
