"""A run's results, summed as its tasks retire, so that memory does not grow with their number."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from wayside.arrays import Floats, Ints
from wayside.errors import InputError
from wayside.jit import Table
from wayside.privacy.gaussian import epsilon_after
from wayside.privacy.measures import add_to_spread, entropy_bits, spread_size
from wayside.scenario.stage import Stage
from wayside.scenario.workload import kind_names
from wayside.sim.rules import protection_of
from wayside.sim.simulation import Simulation
from wayside.sim.targets import KIND_NAMES, KIND_OF_TARGET, LOCAL
from wayside.sim.world import Fragment, Task

_LEAST_LATENCY_S = 1e-7
_BINS_PER_E = 1000  # so a bin is 0.1% wide
_LATENCY_BINS = 37 * _BINS_PER_E


@dataclass(frozen=True)
class MapGrid:
    """Square cells over the traffic and the sites, numbered row by row from the south-west."""

    x_m: float
    y_m: float
    cell_m: float
    columns: int
    rows: int

    @classmethod
    def over(cls, stage: Stage, cells_across: int = 64) -> "MapGrid":
        (west, east), (south, north) = (
            (sites.min(initial=traffic.min()), sites.max(initial=traffic.max()))
            for traffic, sites in (
                (stage.trace.x_m, stage.sites.x_m),
                (stage.trace.y_m, stage.sites.y_m),
            )
        )
        cell_m = max(east - west, north - south, 64.0) / cells_across * (1 + 1e-9)
        return cls(
            west, south, cell_m, int((east - west) / cell_m) + 1, int((north - south) / cell_m) + 1
        )

    def count(self, x_m: Floats, y_m: Floats, weights: Floats | None = None) -> Floats:
        column = ((x_m - self.x_m) / self.cell_m).astype(int).clip(0, self.columns - 1)
        row = ((y_m - self.y_m) / self.cell_m).astype(int).clip(0, self.rows - 1)
        return np.bincount(row * self.columns + column, weights, self.columns * self.rows).astype(
            float
        )


def latency_quantiles_s(histogram: Floats, shares: Floats) -> Floats:
    """Quantiles of a tally's latency histogram, to within 0.05%."""
    totals = histogram.cumsum()
    bins = totals.searchsorted(np.maximum(shares * totals[-1], 1))
    latencies_s: Floats = _LEAST_LATENCY_S * np.exp((bins + 0.5) / _BINS_PER_E)
    return latencies_s


class Tally:
    """Sums over the tasks released after the warm-up."""

    def __init__(self, stage: Stage) -> None:
        self._stage, self._grid = stage, MapGrid.over(stage)
        self._protection = protection_of(stage.scenario.privacy)
        self._rsus, self._levels = len(stage.sites.ids), len(self._protection)
        self._sums: Counter[str] = Counter()
        self._level_bytes = np.zeros(self._rsus * self._levels)
        self._energy_j = np.zeros(len(KIND_NAMES))
        self._owners = np.zeros(len(stage.trace.vehicle_ids), bool)
        cells, kinds = self._grid.columns * self._grid.rows, len(kind_names(stage))
        self.counts = {
            "latency": np.zeros(_LATENCY_BINS),
            "targets": np.zeros(len(KIND_NAMES)),
            **{name: np.zeros(cells) for name in ("cell_tasks", "cell_misses")},
            **{name: np.zeros(kinds) for name in ("type_tasks", "type_misses")},
        }
        """Histograms, which can be added up over seeds."""

    def add(self, tasks: Table[Task], fragments: Table[Fragment]) -> None:
        tasks, fragments = after_warmup(self._stage, tasks, fragments)
        self._add_tasks(tasks)
        self._add_fragments(fragments)

    def _add_tasks(self, tasks: Table[Task]) -> None:
        fields = ("cost", "latency_s", "missed", "energy_j", "exposure", "accuracy_loss")
        self._sums.update({field: tasks[field].sum() for field in fields}, tasks=len(tasks))
        self._owners[self._stage.trace.stint_vehicle[tasks["vehicle"]]] = True
        scaled = np.log(np.maximum(tasks["latency_s"] / _LEAST_LATENCY_S, 1)) * _BINS_PER_E
        self._count("latency", scaled.astype(int).clip(max=_LATENCY_BINS - 1))
        self._count("type_tasks", tasks["kind"])
        self._count("type_misses", tasks["kind"][tasks["missed"]])
        x_m, y_m, missed = tasks["x_m"], tasks["y_m"], tasks["missed"]
        self.counts["cell_tasks"] += self._grid.count(x_m, y_m)
        self.counts["cell_misses"] += self._grid.count(x_m[missed], y_m[missed])

    def _add_fragments(self, fragments: Table[Fragment]) -> None:
        target, level = fragments["target"].copy(), fragments["true_level"].copy()
        kind, server = KIND_OF_TARGET[target], fragments["server"].copy()
        self._count("targets", kind)
        self._energy_j += np.bincount(kind, fragments["server_energy_j"], len(KIND_NAMES))
        self._energy_j += np.bincount(
            fragments["result_kind"], fragments["result_energy_j"], len(KIND_NAMES)
        )
        at_rsu = np.flatnonzero((server < self._rsus) & fragments["arrived"])
        cell = server[at_rsu] * self._levels + level[at_rsu]
        self._level_bytes += np.bincount(
            cell, fragments["size_bytes"][at_rsu], len(self._level_bytes)
        )
        misjudged = fragments[np.flatnonzero((fragments["level"] != level) & (target != LOCAL))]
        fields = ("perturbed", "cache_hit", "forbidden", "backhaul_bytes")
        self._sums.update(
            {field: fragments[field].sum() for field in fields},
            fragments=len(fragments),
            private=int(np.count_nonzero(level)),
            under_protected=self._under_protected(misjudged),
            cloud_cycles=fragments["server_cycles"][kind == KIND_NAMES.index("cloud")].sum(),
        )

    def _count(self, name: str, values: Ints) -> None:
        self.counts[name] += np.bincount(values, minlength=len(self.counts[name]))

    def _under_protected(self, sent: Table[Fragment]) -> int:
        """How many of these offloaded fragments got less than their true level's protection."""
        due = self._protection[sent["true_level"]]
        allowed = due["plain_targets"] | due["perturbed_targets"] * sent["perturbed"]
        misplaced = (allowed >> sent["target"] & 1) == 0
        unsealed = due["sealed"] & ~sent["sealed"]
        cached = ~due["cached"] & (sent["stored"] | sent["cache_hit"])
        return int(np.count_nonzero((misplaced | unsealed | cached) & (sent["true_level"] > 0)))

    def metrics(self, simulation: Simulation) -> dict[str, float]:
        """The results of the finished `simulation` that fed this tally."""
        sums, cloud = self._sums, self._stage.scenario.cloud
        tasks, fragments = sums["tasks"], sums["fragments"]
        if not tasks:
            raise InputError(
                "no task was released between the warm-up and the end of the run. "
                "Raise workload.rate_hz or duration_s, or lower warmup_s."
            )
        _, neighbour_j, rsu_j, uav_j, cloud_j = self._energy_j
        energy_j = {
            "vehicle": sums["energy_j"],
            "neighbour": neighbour_j,
            "rsu": rsu_j,
            "uav": uav_j + simulation.propulsion_j,
            "cloud": cloud_j,
        }
        metrics = {
            "cost": sums["cost"] / tasks,
            "latency_s": sums["latency_s"] / tasks,
            "latency_p99_s": latency_quantiles_s(self.counts["latency"], np.array([0.99]))[0],
            "miss_rate": sums["missed"] / tasks,
            **{f"{spender}_energy_j": joules / tasks for spender, joules in energy_j.items()},
            "total_energy_j": sum(energy_j.values()) / tasks,
            "exposure": sums["exposure"] / tasks,
            "entropy_bits": self._entropy_bits(),
            "under_protected": sums["under_protected"] / max(sums["private"], 1),
            "perturbed": sums["perturbed"] / fragments,
            "accuracy_loss": sums["accuracy_loss"] / tasks,
            **self._budget_spent(simulation),
            "cache_hit_rate": sums["cache_hit"] / fragments,
            "forbidden": sums["forbidden"] / fragments,
            "cloud_price": sums["cloud_cycles"] / 1e12 * cloud.price_per_tcycle,
            "backhaul_price": sums["backhaul_bytes"] / 1e9 * cloud.price_per_gb,
        }
        counts = {"tasks": tasks, "fragments": fragments}
        return {name: float(value) for name, value in metrics.items()} | counts

    def _entropy_bits(self) -> float:
        spread = np.zeros(spread_size(self._levels, self._rsus))
        for cell, size_bytes in enumerate(self._level_bytes.tolist()):
            rsu, level = divmod(cell, self._levels)
            add_to_spread(spread, self._levels, level, rsu, size_bytes)
        return entropy_bits(spread, self._levels, self._rsus)

    def _budget_spent(self, simulation: Simulation) -> dict[str, float]:
        """Epsilon over the whole run, warm-up included, of the vehicles that had a counted task."""
        rules, delta = simulation.world.rules, self._stage.scenario.privacy.delta
        used = rules.perturbations - simulation.world.perturbations_left[self._owners]
        releases, vehicles = np.unique(used, return_counts=True)
        spent = [epsilon_after(int(n), rules.noise_sigma, delta) if n else 0.0 for n in releases]
        return {"epsilon_mean": np.average(spent, weights=vehicles), "epsilon_max": max(spent)}


def after_warmup(
    stage: Stage, tasks: Table[Task], fragments: Table[Fragment]
) -> tuple[Table[Task], Table[Fragment]]:
    early = np.count_nonzero(tasks["release_s"] < stage.scenario.warmup_s)
    return tasks[early:], fragments[int(tasks["count"][:early].sum()) :]
