"""A window: the tasks of some consecutive slots, with every way to run each of their fragments.

Times in its tables are seconds since the task's decision, and costs are already weighted.
"""

from typing import Self

import numpy as np

from wayside.arrays import Ints
from wayside.jit import Bundle, Record, Table, inline
from wayside.sim.targets import OTHER_RSUS, SPEEDS, TARGETS
from wayside.sim.world import World

PART_FRAGMENTS = 4
"""A task with more fragments is searched in parts of at most this many."""
LINK_PIECES = 8
_LINKS = 5  # to the serving RSU, a UAV, two neighbours and the cellular network
_OPTIONS = 2 * TARGETS + len(SPEEDS) - OTHER_RSUS

CPU, BAND, BACKHAUL, POOL = range(4)
"""The kinds of resource, in cycles, seconds and bits. An RSU's pool is its other RSUs' CPUs."""


class Extent(Record):
    """How much of a window is filled, and the time that it covers on the run's clock."""

    parts: int
    menus: int
    options: int
    links: int
    pieces: int
    first_fragment: int  # the serial number of the first menu's
    first_s: float  # the first and the last decision
    last_s: float
    due_s: float  # the last deadline


class Part(Record):
    """A task, or a share of a large one."""

    task: int
    owner: int
    first_menu: int
    menus: int
    decided_s: float
    due_s: float
    waited: float  # the cost of waiting for the decision
    per_s: float  # and of each second after it
    miss: float  # what ending late adds: infinite if late tasks are dropped
    lost: float  # the least cost of being dropped


class Menu(Record):
    """The options of one fragment."""

    first: int
    end: int
    again_s: float  # when its content is next asked for, on the run's clock


class Option(Record):
    """One way to run a fragment, as it would go if no other task were there."""

    target: int
    cpu: int  # the resource, and the cycles taken of it
    cycles: float
    cores: int
    servers: int  # more than one for a pool
    work_s: float
    cost: float  # of the accuracy, and of the energy apart from sending
    exposure: float
    perturbed: bool
    awaits_cache: bool  # it is a hit on what a later fragment would have to bring
    uploads: bool
    link: int
    bits: float
    seal_s: float
    send_cost: float
    relayed: bool
    relay_s: float
    delay_s: float
    return_s: float


class Link(Record):
    """The most that a band could do for a task until `known_s`. Later, it may do anything."""

    band: int  # the resources
    backhaul: int
    known_s: float
    first_piece: int
    end_piece: int
    peak_bps: float
    result_bps: float
    airtime_per_bit: float


class Piece(Record):
    until_s: float
    rate_bps: float


class Window(Bundle):
    extent: Extent
    parts: Table[Part]
    menus: Table[Menu]
    options: Table[Option]
    links: Table[Link]
    pieces: Table[Piece]
    link_of: Ints  # scratch: a part's link for each target
    offered: Ints  # edge servers × contents: whether any fragment so far could have stored it
    last_request: Ints  # by content: the serial number of a fragment

    @classmethod
    def of(cls, world: World) -> Self:
        """A window with no room yet."""
        return cls(
            extent=Extent.one(),
            parts=Part.table(0),
            menus=Menu.table(0),
            options=Option.table(0),
            links=Link.table(0),
            pieces=Piece.table(0),
            link_of=np.zeros(TARGETS, int),
            offered=np.zeros(len(world.cached), int),
            last_request=np.full(world.setup.contents, -1),
        )

    def empty(self, room: int) -> None:
        """Forget the tasks, and have room for at least `room` fragments."""
        self.extent = Extent.one()
        if room > len(self.menus):
            self.parts, self.menus = Part.table(room), Menu.table(room)
            self.options, self.links = Option.table(_OPTIONS * room), Link.table(_LINKS * room)
            self.pieces = Piece.table(LINK_PIECES * _LINKS * room)


@inline
def resource(nodes: int, kind: int, node: int) -> int:
    return kind * nodes + node
