"""DDRL on a scenario, as `wayside train --algo ddrl` runs it."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from wayside.errors import InputError
from wayside.learning.ddrl.ensemble import Ensemble, Memory, gumbel
from wayside.learning.learner import State, nest, part_of
from wayside.learning.seeds import training_seed, window
from wayside.learning.settings import Ddrl
from wayside.learning.stack import repeatable
from wayside.policies.moves import MOVES, moves_of
from wayside.policies.trained.features import ALLOWED, FEATURES
from wayside.policies.trained.folder import Trained
from wayside.policies.trained.network import Network
from wayside.policies.trained.proposals import ExpectedCost, SlotScore, pick
from wayside.policies.trained.walk import Walk
from wayside.scenario.stage import Stage
from wayside.sim.observation import Decision, Observation
from wayside.sim.simulation import Simulation
from wayside.sim.targets import NONE

MAX_PROPOSED_FRAGMENTS = 1_000_000
_MOST_EMPTY_EPISODES = 100


class DdrlLearner:
    """Each round runs fresh stretches of the scenario, remembers the picks, and learns them.

    A network scores each of a fragment's moves, and its second output says whether to cache it.
    """

    def __init__(
        self, stage: Stage, settings: Ddrl, seed: int, score: SlotScore | None = None
    ) -> None:
        self.rounds, self.decisions, self._round = settings.rounds, 0, 0
        self._stage, self._settings, self._seed = stage, settings, seed
        self._score, self._walk = score or ExpectedCost(), Walk()
        memory = Memory(settings.memory_size, (MOVES, FEATURES), decisions=2)
        self._ensemble = Ensemble(settings, memory, 2, _loss, seed)

    def advance(self) -> None:
        settings, rng = self._settings, np.random.default_rng([self._seed, self._round])
        network, goal = self.trained().network, self.decisions + settings.decisions_per_round
        with repeatable(self._seed):
            for simulation, seen in self._slots(rng):
                simulation.act(self._explore(seen, network, rng))
                self.decisions += len(seen)
                if self.decisions >= goal:
                    break
            self._ensemble.learn(settings.updates_per_round, self._round / self.rounds, rng)
        self._round += 1

    def trained(self) -> Trained:
        return Trained(self._ensemble.stack.network(), "proposals")

    def state(self) -> State:
        counts = np.array([self._round, self.decisions])
        return nest(ensemble=self._ensemble.state()) | {"counts": counts}

    def restore(self, state: State) -> None:
        self._ensemble.restore(part_of(state, "ensemble"))
        self._round, self.decisions = state["counts"].tolist()

    def _slots(self, rng: np.random.Generator) -> Iterator[tuple[Simulation, Observation]]:
        empty = 0
        while empty < _MOST_EMPTY_EPISODES:
            stage = window(self._stage, self._settings.episode_s, rng)
            simulation, empty = Simulation(stage, training_seed(rng)), empty + 1
            while (seen := simulation.next_slot()) is not None:
                empty = 0
                yield simulation, seen
        raise InputError(
            f"{empty} episodes in a row had no task to learn from. "
            "Raise workload.rate_hz, or train.ddrl.episode_s."
        )

    def _explore(self, seen: Observation, network: Network, rng: np.random.Generator) -> Decision:
        """Have each network propose with some chance in it, and remember each task's best."""
        draws, rows = self._settings.draws, np.arange(len(seen))
        shape = (network.members * max(draws, 1), len(seen), MOVES)
        if shape[0] * len(seen) > MAX_PROPOSED_FRAGMENTS:
            raise InputError(
                f"train.ddrl.draws: {shape[0]:,} proposals for a slot of {len(seen):,} fragments "
                f"are past the limit of {MAX_PROPOSED_FRAGMENTS:,} in all. Lower draws or networks."
            )
        features = np.empty((*shape, FEATURES), np.float32)
        noise = gumbel(shape, rng) if draws else np.zeros(shape, np.float32)
        # Admissions are tossed for, so that the picks lean whichever way the score does.
        admits = rng.random(shape[:2]) < 0.5
        proposals = [
            self._walk.play(seen, network, k % network.members, features[k], noise[k])._replace(
                admit=admit
            )
            for k, admit in enumerate(admits)
        ]
        decision, winners = pick(seen, proposals, self._score)
        moves = np.array([moves_of(proposal) for proposal in proposals])[winners, rows]
        admit = np.where(seen.of_fragment("content") == NONE, NONE, admits[winners, rows])
        self._ensemble.memory.store(features[winners, rows], np.column_stack([moves, admit]))
        return decision


def _loss(outputs: Tensor, features: Tensor, picks: Tensor) -> Tensor:
    """Cross-entropy of the picked move and, for a fragment with content, of its admission."""
    moves, admit = picks.unbind(1)
    scores = outputs[..., 0].where(features[..., ALLOWED] > 0, -torch.inf)
    caching = outputs[..., 1].gather(1, moves[:, None])[:, 0]
    return torch.nn.functional.cross_entropy(
        scores, moves
    ) + torch.nn.functional.binary_cross_entropy_with_logits(
        caching, admit.float(), weight=(admit != NONE).float()
    )
