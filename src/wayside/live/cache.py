"""An edge server's cache. The simulator's code decides what is kept, and this keeps the bytes."""

from collections import OrderedDict
from types import SimpleNamespace
from typing import cast

import numpy as np

from wayside.live.messages import MAX_CACHED
from wayside.live.work import Work
from wayside.scenario.schema import Scenario
from wayside.sim import caches
from wayside.sim.heap import Entry
from wayside.sim.world import Cache, Cached, Fragment, World

_ROWS = 2 * MAX_CACHED


class WorkCache:
    """Public work by its digest: results or inputs, as the scenario says.

    The simulator has a row for every content there is. Here the rows are lent to digests, and
    the longest unused one that holds nothing is taken back when they run out.
    """

    def __init__(self, scenario: Scenario, capacity_bytes: float) -> None:
        self.holds_inputs = scenario.cache.holds == "inputs"
        self.held: dict[str, bytes] = {}
        self._least_bytes = capacity_bytes / (MAX_CACHED - 1)  # so half the rows are always idle
        self._rows: OrderedDict[str, int] = OrderedDict()
        self._digests: list[str] = []
        self._holding = np.zeros(_ROWS, bool)
        lone_server = SimpleNamespace(  # all that `sim.caches` reads of a world
            setup=SimpleNamespace(
                cloud=1, contents=_ROWS, evicts_by_value=scenario.cache.eviction == "value"
            ),
            rules=SimpleNamespace(caches_inputs=self.holds_inputs),
            clock=SimpleNamespace(cache_uses=0),
            protection=scenario.privacy.levels,
            caches=Cache.table(1, capacity_bytes=capacity_bytes),
            cached=Cached.table(_ROWS),
            evictions=Entry.table(_ROWS),
        )
        self._world = cast(World, lone_server)
        self._enabled = capacity_bytes > 0 and scenario.privacy.levels[0].cached

    @property
    def used_bytes(self) -> float:
        return float(self._world.caches[0].used_bytes)

    def takes(self, level: int, perturbed: bool) -> bool:
        """Only public work is ever cached, whatever the protection table says of the rest."""
        return self._enabled and level == 0 and not perturbed

    def request(self, work: Work) -> bytes | None:
        """Count a request for public work, and give what is held of it."""
        kept = self.held.get(work.digest)
        result_bytes = work.result_bytes if kept is None else max(1, len(kept))
        caches.request(self._world, self._fragment(work, result_bytes))
        return kept

    def store(self, work: Work, kept: bytes) -> None:
        """Admit public work's result, or its input."""
        fragment, cache = self._fragment(work, max(1, len(kept))), self._world.caches[0]
        caches.store(self._world, fragment)
        if fragment.stored:
            self.held[work.digest], self._holding[fragment.content] = kept, True
        if len(self.held) > cache.items:
            lent = slice(len(self._digests))
            gone = self._holding[lent] & (self._world.cached["size_bytes"][lent] == 0)
            for row in np.flatnonzero(gone):
                del self.held[self._digests[row]]
                self._holding[row] = False

    def _fragment(self, work: Work, result_bytes: float) -> Fragment:
        fragment = SimpleNamespace(
            content=self._row(work.digest),
            size_bytes=max(len(work.data), self._least_bytes),
            result_bytes=result_bytes and max(result_bytes, self._least_bytes),
            cycles=work.cycles,
            server=0,
            level=0,
            perturbed=False,
            admit=True,
            stored=False,
        )
        return cast(Fragment, fragment)

    def _row(self, digest: str) -> int:
        if digest in self._rows:
            self._rows.move_to_end(digest)
        elif len(self._digests) < _ROWS:
            self._rows[digest] = len(self._digests)
            self._digests.append(digest)
        else:
            while (oldest := next(iter(self._rows))) in self.held:
                self._rows.move_to_end(oldest)
            row = self._rows[digest] = self._rows.pop(oldest)
            self._digests[row], self._world.cached[row] = digest, Cached.one()
        return self._rows[digest]
