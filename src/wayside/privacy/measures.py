"""How well a placement of fragments hides them: exposure and privacy entropy."""

import math

import numpy as np

from wayside.arrays import Floats
from wayside.jit import Record, Table, helper, inline

NOBODY = -1
_MAX_READERS = 16


class Holding(Record):
    """Who can read one fragment of a task."""

    weight: float  # level × bytes
    legible: float  # what a reader gets of that weight: less if perturbed
    server: int
    relay: int
    server_bit: int
    relay_bit: int


@helper
def exposure(holdings: Table[Holding], count: int, coalition: int) -> float:
    """The share of a task's private weight that its worst `coalition` readers hold together.

    Exact for up to 16 readers. Any more count as one, which can only overstate the exposure.
    """
    total, readers = 0.0, 0
    for i in range(count):
        holding = holdings[i]
        total += holding.weight
        holding.server_bit, readers = _bit_of(holdings, i, holding.server, readers)
        holding.relay_bit, readers = _bit_of(holdings, i, holding.relay, readers)
    if readers == 0 or total == 0:
        return 0.0
    worst, group = 0.0, (1 << min(coalition, readers)) - 1
    while group < 1 << readers:
        held = 0.0
        for i in range(count):
            if (holdings[i].server_bit | holdings[i].relay_bit) & group:
                held += holdings[i].legible
        worst = max(worst, held)
        group = group << 1 if coalition == 1 else _next_group(group)
    return worst / total


@inline
def _bit_of(holdings: Table[Holding], index: int, reader: int, readers: int) -> tuple[int, int]:
    """The bit that stands for `reader`, and how many readers have one by then."""
    if reader == NOBODY:
        return 0, readers
    for earlier in range(index):
        if holdings[earlier].server == reader:
            return holdings[earlier].server_bit, readers
        if holdings[earlier].relay == reader:
            return holdings[earlier].relay_bit, readers
    readers = min(readers + 1, _MAX_READERS)
    return 1 << (readers - 1), readers


@inline
def _next_group(group: int) -> int:
    """The next larger number with as many bits set (Gosper's hack)."""
    lowest = group & -group
    ripple = group + lowest
    return ripple | ((group ^ ripple) >> 2) // lowest


def spread_size(levels: int, servers: int) -> int:
    """The length of a spread: a flat array that holds the bytes of each level at each server.

    Its first two rows hold each level's Σ b and Σ b log₂ b, so that entropy needs no pass over
    the servers. Start it at zero.
    """
    return (servers + 2) * levels


@helper
def add_to_spread(spread: Floats, levels: int, level: int, server: int, size: float) -> None:
    """Add `size` bytes, or take them away if it is negative. Whole numbers keep the sums exact."""
    cell, size = (server + 2) * levels + level, np.rint(size)
    before, after = spread[cell], spread[cell] + size
    spread[cell] = after
    spread[level] += size
    spread[levels + level] += after * math.log2(max(after, 1.0))
    spread[levels + level] -= before * math.log2(max(before, 1.0))
    if spread[level] == 0:
        spread[levels + level] = 0.0


@helper
def entropy_bits(spread: Floats, levels: int, servers: int) -> float:
    """Σ k × the entropy of level k over the servers. A level that none holds scores in full."""
    bits = 0.0
    for level in range(1, levels):
        held = spread[level]
        if held > 0:
            bits += level * max(0.0, math.log2(held) - spread[levels + level] / held)
        else:
            bits += level * math.log2(max(servers, 1))
    return bits


@inline
def max_entropy_bits(levels: int, servers: int) -> float:
    return levels * (levels - 1) / 2 * math.log2(max(servers, 1))


@helper
def concentration(spread: Floats, levels: int, servers: int) -> float:
    """Entropy as a cost: 1 - H / Hmax, or 0 where there is nothing to spread or nowhere."""
    most = max_entropy_bits(levels, servers)
    return max(0.0, 1 - entropy_bits(spread, levels, servers) / most) if most > 0 else 0.0
