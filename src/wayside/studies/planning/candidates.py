"""The sites that a plan may choose from."""

from dataclasses import dataclass

import numpy as np

from wayside.arrays import Floats, Ints
from wayside.progress import warn
from wayside.scenario.placement import traffic_points
from wayside.scenario.sites import by_site, read_site_table
from wayside.scenario.stage import Stage

_PRICE_COLUMN = {"price": ("cost", "site_price", "site_cost", "price_eur", "price_usd")}
_PER_RANGE = 6
_FEW = 1000


@dataclass(frozen=True)
class Candidates:
    ids: tuple[str, ...]
    points: Floats
    """A row of x and y for each, in metres."""
    price: Floats

    def __len__(self) -> int:
        return len(self.ids)


def find_candidates(stage: Stage, from_s: float, until_s: float) -> Candidates:
    """Those of `plan.candidates`, or else places on the roads that are driven in a window."""
    plan, range_m = stage.scenario.plan, stage.scenario.rsus.range_m
    spacing_m = range_m / _PER_RANGE
    if plan.candidates is None:
        driven = traffic_points(stage.trace, from_s, until_s, 100_000)
        cell, middles = by_cell(driven, spacing_m)
        points = driven[_least_in_cell(cell, np.hypot(*(driven - middles[cell]).T))]
        ids = tuple(f"site{index}" for index in range(len(points)))
        return Candidates(ids, points, np.full(len(points), plan.site_price))

    sites, table, first = read_site_table(plan.candidates, stage.trace, range_m, _PRICE_COLUMN)
    if unpriced := np.count_nonzero(~table.filled("price")):
        warn(
            f"{table.path}: {unpriced:,} of {len(table):,} rows have no `price`, "
            f"and take plan.site_price, {plan.site_price:,g}."
        )
    prices = table.numbers("price", plan.site_price, at_least=0, at_most=1e15)
    points, price = np.column_stack([sites.x_m, sites.y_m]), by_site(table, first, "price", prices)
    kept = np.arange(len(sites))
    if len(sites) > _FEW:
        kept = _least_in_cell(by_cell(points, spacing_m)[0], price)
    return Candidates(tuple(sites.ids[i] for i in kept), points[kept], price[kept])


def by_cell(points: Floats, cell_m: float) -> tuple[Ints, Floats]:
    """Each point's number among the occupied squares of a grid, and each square's mean point."""
    cell = np.unique(np.floor(points / cell_m) @ [1, 1j], return_inverse=True)[1]
    sums = np.column_stack([np.bincount(cell, axis) for axis in points.T])
    return cell, sums / np.bincount(cell)[:, None]


def _least_in_cell(cell: Ints, values: Floats) -> Ints:
    order = np.lexsort([values, cell])
    return order[np.unique(cell[order], return_index=True)[1]]
