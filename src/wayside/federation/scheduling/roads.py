"""Federated rounds on a scenario's roads: who is in reach, and what a round takes."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.spatial import KDTree

from wayside.arrays import Floats, Ints
from wayside.errors import InputError, require_at_most
from wayside.federation.limits import MAX_ROUND_S
from wayside.federation.scheduling.links import Links
from wayside.federation.scheduling.playout import Playout
from wayside.federation.scheduling.problem import Problem, Vehicle
from wayside.federation.scheduling.records import RoundOutcome, Work
from wayside.federation.scheduling.scheduler import schedule, with_backhaul
from wayside.federation.scheduling.settings import Scheduling
from wayside.federation.scheduling.trips import Trips
from wayside.scenario.stage import ScenarioSource, Stage

AGGREGATION_CYCLES_PER_BIT = 1 / 8
_MOST_LOOKS = 2_000


class Roads:
    """A fleet on a scenario's traffic, RSUs and radio.

    `vehicles` are ids in the trace, or how many to pick from it. Every answer follows from the seed
    and the arguments, so a job resumes from its clock alone. That clock is 0 at `start_s`.
    """

    def __init__(
        self,
        scenario: Stage | ScenarioSource,
        settings: Scheduling,
        vehicles: int | Sequence[str],
        seed: int,
    ) -> None:
        self._stage = stage = scenario if isinstance(scenario, Stage) else Stage.load(scenario)
        self._settings, self._seed = settings, seed
        self.rsus = len(stage.sites)
        if not self.rsus:
            raise InputError("scenario: federated rounds need an RSU. Raise its rsus.count.")
        self._trips = Trips(stage, vehicles, seed)
        self._sites = KDTree(np.column_stack([stage.sites.x_m, stage.sites.y_m]))
        rng = np.random.default_rng([seed, self.rsus])
        rsus = stage.scenario.rsus
        cores, cpu_ghz = stage.sites.hardware(rsus.cores, rng.uniform(*rsus.cpu_ghz, self.rsus))
        self._core_hz = 1e9 * cpu_ghz
        self._rsu_hz = cores * self._core_hz

    def reach(self, time_s: float) -> Ints:
        """Each vehicle's nearest RSU, or -1 if it is off the road or none is in range."""
        everyone = np.arange(len(self._trips))
        x_m, y_m, present = self._trips.drives(everyone, time_s).after(everyone, np.zeros(1))
        ground_m, nearest = self._sites.query(np.column_stack([x_m, y_m]))
        return np.where(present & (ground_m <= self._stage.scenario.rsus.range_m), nearest, -1)

    def wait(self, time_s: float, at_least: int, among: NDArray[np.bool_] | None = None) -> float:
        """The first time from `time_s` on with `at_least` vehicles, of those `among`, in reach."""
        horizon_s = 3 * float(self._trips.trip_s.max())
        step_s = max(self._stage.scenario.rsus.control_s, horizon_s / _MOST_LOOKS)
        most = 0
        for look in range(math.ceil(horizon_s / step_s) + 1):
            in_reach = self.reach(time_s + look * step_s) >= 0
            most = max(most, int((in_reach if among is None else in_reach & among).sum()))
            if most >= at_least:
                return time_s + look * step_s
        raise InputError(
            f"scenario: a round needs {at_least} vehicles in reach of an RSU at once, but there "
            f"are at most {most} in the {horizon_s:.0f} s after {time_s:.0f} s. Use more "
            "vehicles, or raise the scenario's rsus.count or rsus.range_m."
        )

    def play(self, round_number: int, time_s: float, chosen: ArrayLike, work: Work) -> RoundOutcome:
        """Schedule and run a round that starts at `time_s`, with `chosen` vehicles in reach."""
        chosen, method = np.asarray(chosen, np.int64), self._settings.method
        links = Links(self._stage, self._seed, self._trips.drives(chosen, time_s), time_s)
        problem = self._problem(links, chosen, work)
        plan = schedule(problem, method, [self._seed, round_number])

        require_at_most(
            MAX_ROUND_S,
            plan.round_s,
            "scenario: a round would take {} s on these roads",
            "Train a smaller model, or raise the bandwidth, the power or the vehicles' CPUs.",
        )

        playout = Playout(problem, plan, links, self._settings, chosen)
        playout.offload()
        rsu_power_w = self._stage.scenario.rsus.tx_power_w
        dropouts = np.array(
            [playout.edge_round(work.download_bits, rsu_power_w) for _ in range(work.edge_rounds)]
        )
        public_share, usage = problem.vehicles["public_share"], playout.usage
        return RoundOutcome(
            rsu=plan.rsu,
            delivered=dropouts == 0,
            dropout=dropouts[(dropouts > 0).argmax(axis=0), np.arange(len(chosen))],
            offload_ratio=playout.ratio / np.where(public_share > 0, public_share, 1),
            duration_s=float(with_backhaul(problem, method, playout.clock_s).max()),
            planned_s=plan.round_s,
            energy_j=self._energy_j(playout, chosen, plan.rsu, work),
            packet_loss=1 - usage.arrived_bits / usage.due_bits if usage.due_bits else 0.0,
        )

    def _problem(self, links: Links, chosen: Ints, work: Work) -> Problem:
        """The round as the scheduler sees it: the present, with fading at its mean."""
        scenario = self._stage.scenario
        samples = np.asarray(work.samples, np.float64)
        public_share = np.minimum(work.public_samples, samples) / np.where(samples > 0, samples, 1)
        cap_w = self._trips.tx_power_w[chosen]
        vehicles = Vehicle.table(
            len(chosen),
            upload_bits=work.upload_bits,
            data_bits=samples * work.sample_bits,
            cycles=samples * work.flops_per_sample / self._settings.flops_per_cycle,
            public_share=public_share,
            cpu_hz=self._trips.cpu_hz[chosen],
            cap_w=cap_w,
        )
        rsus, now_s = np.arange(self.rsus), np.zeros(1)
        rsu_power_w = np.full(len(chosen), scenario.rsus.tx_power_w)
        down_bps = links.band_hz * links.efficiency(rsu_power_w, rsus, now_s)
        backhaul_bits = work.download_bits + work.rsu_upload_bits
        return Problem(
            vehicles=vehicles,
            gain_per_w=links.gain_per_w(cap_w, rsus, now_s),
            download_s=work.download_bits / np.where(down_bps > 0, down_bps, np.nan),
            bandwidth_hz=links.band_hz,
            total_power_w=math.inf if links.fixed else self._settings.total_power_w,
            rsu_hz=self._rsu_hz,
            backhaul_transfer_s=backhaul_bits / (1e6 * scenario.rsus.backhaul_mbps),
            backhaul_delay_s=scenario.cloud.delay_s,
            edge_rounds=work.edge_rounds,
            fixed_noise=links.fixed,
        )

    def _energy_j(self, playout: Playout, chosen: Ints, rsu: Ints, work: Work) -> dict[str, float]:
        rsus, cloud, usage = self._stage.scenario.rsus, self._stage.scenario.cloud, playout.usage
        onboard_j: Floats = usage.radio_j + usage.train_s * self._trips.compute_power_w[chosen]
        adding_s = AGGREGATION_CYCLES_PER_BIT * np.asarray(work.upload_bits) / self._core_hz[rsu]
        core_s = work.edge_rounds * (adding_s.sum() + (playout.rsu_cycles() / self._core_hz).sum())
        cloud_cycles = AGGREGATION_CYCLES_PER_BIT * work.rsu_upload_bits * len(np.unique(rsu))
        return {
            "vehicle": float(onboard_j.sum()),
            "rsu": float(usage.broadcast_s * rsus.tx_power_w + core_s * rsus.compute_power_w),
            "cloud": cloud_cycles / (1e9 * cloud.cpu_ghz) * cloud.compute_power_w,
        }
