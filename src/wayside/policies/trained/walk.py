"""Deciding a slot fragment by fragment: from Python, or all at once by a network."""

import numpy as np

from wayside.arrays import Flags, Ints, Singles
from wayside.jit import kernel
from wayside.policies.moves import MOVES
from wayside.policies.plan import Plan
from wayside.policies.trained.features import ALLOWED, FEATURES, Draft, begin, choose, describe
from wayside.policies.trained.network import Network, forward
from wayside.sim.observation import Decision, Observation
from wayside.sim.targets import LOCAL, NONE

OWN_MEMBER = -1
"""In place of a member of a network: for each task, the one that has its vehicle's number."""

_NO_NOISE = np.zeros((1, MOVES), np.float32)


class Walk:
    """Call `begin`, then `describe` and `choose` for each fragment, then `decision`.

    The fragments of a task go in order; tasks may take turns.
    """

    def __init__(self) -> None:
        self._seen: Observation | None = None
        self._network: Network | None = None

    def begin(self, seen: Observation) -> None:
        self._turn_to(seen)
        _step(self.draft, self.plan, seen, NONE, NONE, NONE, self._one[0])

    def describe(self, row: int, out: Singles) -> None:
        """Fill `out`, moves × features, for a fragment."""
        _step(self.draft, self.plan, self._seen, NONE, LOCAL, row, out)

    def choose(self, row: int, move: int, out: Singles | None = None) -> float:
        """Decide a fragment and give the forecast cost that it adds. With `out`, go on to describe
        the next fragment."""
        following, out = (NONE, self._one[0]) if out is None else (row + 1, out)
        return _step(self.draft, self.plan, self._seen, row, move, following, out)

    def decision(self) -> Decision:
        rows = len(self._seen or ())
        return Decision(self.plan.target[:rows].copy(), self.plan.speed[:rows].copy())

    def play(
        self,
        seen: Observation,
        network: Network,
        member: int = 0,
        features: Singles | None = None,
        noise: Singles | None = None,
    ) -> Decision:
        """Give each fragment in turn the allowed move that a member scores highest.

        `features`, with room for every fragment, gets what the member saw. `noise`, fragments ×
        moves, is added to the scores.
        """
        self._turn_to(seen)
        if network is not self._network:
            self._network, self._scratch = network, network.scratch()
        rows, plan = len(seen), self.plan
        admit, features = np.empty(rows, bool), self._one if features is None else features
        parameters, sizes = network.parameters, network.sizes
        noise = _NO_NOISE if noise is None else noise
        if not _play(
            self.draft, plan, seen, parameters, sizes, member, self._scratch, features, noise, admit
        ):
            raise ValueError(f"the network has only {network.members} members")
        return Decision(plan.target[:rows].copy(), plan.speed[:rows].copy(), admit)

    def _turn_to(self, seen: Observation) -> None:
        if seen is not self._seen:
            self._seen, self._one = seen, np.zeros((1, MOVES, FEATURES), np.float32)
            self.plan, self.draft = Plan.for_slots_like(seen), Draft.for_slots_like(seen)


@kernel
def _step(
    draft: Draft,
    plan: Plan,
    seen: Observation | None,
    row: int,
    move: int,
    following: int,
    out: Singles,
) -> float:
    """Begin (with no `move`), decide `row`, describe `following`: one kernel, compiled once."""
    if seen is None:
        raise RuntimeError("begin a slot first")
    if max(row, following) >= seen.slot.fragments or not NONE <= move < MOVES:
        raise IndexError("no such fragment or move")
    if move == NONE:
        begin(draft, plan, seen)
    added = choose(draft, plan, seen, row, move) if row >= 0 else 0.0
    if following >= 0:
        describe(draft, plan, seen, following, out)
    return added


@kernel
def _play(
    draft: Draft,
    plan: Plan,
    seen: Observation,
    parameters: Singles,
    sizes: Ints,
    member: int,
    scratch: Singles,
    features: Singles,
    noise: Singles,
    admit: Flags,
) -> bool:
    begin(draft, plan, seen)
    for row in range(seen.slot.fragments):
        seeing = features[row % len(features)]
        own = seen.tasks[seen.fragments[row].task].vehicle if member == OWN_MEMBER else member
        if not 0 <= own < len(parameters):
            return False
        describe(draft, plan, seen, row, seeing)
        width, best = forward(parameters[own], sizes, scratch, seeing), LOCAL
        for move in range(MOVES):
            scratch[0, move * width] += noise[row % len(noise), move]
            if seeing[move, ALLOWED] and scratch[0, move * width] > scratch[0, best * width]:
                best = move
        admit[row] = width == 1 or scratch[0, best * width + 1] > 0
        choose(draft, plan, seen, row, best)
    return True
