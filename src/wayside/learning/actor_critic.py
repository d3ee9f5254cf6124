"""CTMA-AC: an actor and a critic for each vehicle, trained centrally from one replay pool."""

import copy

import torch

from wayside.arrays import Ints, Singles
from wayside.errors import InputError
from wayside.learning.pool import Actor, Batch
from wayside.learning.replay import ReplayLearner
from wayside.learning.settings import CtmaAc
from wayside.policies.trained.folder import Trained

MAX_AGENTS = 100


class ActorCritic(ReplayLearner[CtmaAc]):
    """The agents' networks are stacked, so one pass updates each on a mini-batch of its own."""

    def build(self) -> None:
        self.agents = 1 if self.settings.shared else len(self.stage.enter_s)
        if self.agents > MAX_AGENTS:
            raise InputError(
                f"train.ctma_ac.shared: this scenario has {self.agents} vehicles, and networks of "
                f"their own are for at most {MAX_AGENTS}. Set it to true."
            )
        self.actor, self.critic = self.new_stack(self.agents), self.new_stack(self.agents)
        self.target_actor, self.target_critic = copy.deepcopy((self.actor, self.critic))
        trained = torch.nn.ModuleList([self.actor, self.critic])
        targets = torch.nn.ModuleList([self.target_actor, self.target_critic]).requires_grad_(False)
        self.module = torch.nn.ModuleList([trained, targets])
        self._weights: list[torch.Tensor] = list(trained.parameters())
        self._targets: list[torch.Tensor] = list(targets.parameters())
        self.optimizers = [torch.optim.Adam(self._weights, fused=True)]

    def explorer(self) -> Actor:
        network = self.actor.network()

        def act(features: Singles, vehicles: Ints) -> tuple[Ints, Singles]:
            logits = network.scores(features, vehicles % self.agents)
            logits += self.rng.gumbel(size=logits.shape)  # the largest is then a softmax's draw
            moves = self.best(logits, features)
            return moves, moves[:, None].astype("float32")

        return act

    def update(self, count: int) -> None:
        self.optimizers[0].param_groups[0]["lr"] = self.settings.learning_rate * self.vigour
        for _ in range(count):
            self.learn(self.pool.sample((self.agents, self.settings.batch_size), self.rng))

    def learn(self, batch: Batch) -> None:
        """Move each critic toward its one-step target, each actor toward the moves that its critic
        values, and the target networks toward both."""
        with torch.no_grad():
            following = batch.next_features
            odds = (self.target_actor.scores(following) + self.bars(following)).softmax(-1)
            value = (odds * self.target_critic.scores(following)).sum(-1)
            target = batch.rewards + batch.discounts * value
        values, taken = self._values(batch)
        log_odds = (self.actor.scores(batch.features) + self.bars(batch.features)).log_softmax(-1)
        entropy = self.settings.entropy * self.vigour
        actor_loss = (log_odds.exp() * (entropy * log_odds - values)).sum()
        critic_loss = torch.nn.functional.mse_loss(taken, target, reduction="sum")

        self.optimizers[0].zero_grad()
        torch.autograd.backward((actor_loss + critic_loss) / self.settings.batch_size)
        self.optimizers[0].step()
        with torch.no_grad():
            torch._foreach_lerp_(self._targets, self._weights, self.settings.tau)

    def trained(self) -> Trained:
        return Trained(self.actor.network(), "shared" if self.settings.shared else "per-vehicle")

    def _values(self, batch: Batch) -> tuple[torch.Tensor, torch.Tensor]:
        """The critics' values of all moves and, with gradients, of the moves that were made."""
        moves = batch.actions.long()
        if self.settings.network == "flat":
            values = self.critic.scores(batch.features)
            return values.detach(), values.gather(-1, moves)[..., 0]
        with torch.no_grad():
            values = self.critic.scores(batch.features)
        made = batch.features.gather(2, moves[..., None].expand(-1, -1, 1, self.critic.inputs))
        return values, self.critic.scores(made)[..., 0]
