"""A schedule carried out step by step, while vehicles move and channels fade."""

import math
from dataclasses import dataclass

import numpy as np

from wayside.arrays import Floats, Ints
from wayside.federation.scheduling.links import UNDER_WAY, Links, Transfer
from wayside.federation.scheduling.power import Sender, set_powers
from wayside.federation.scheduling.problem import Problem, Schedule
from wayside.federation.scheduling.records import Dropout
from wayside.federation.scheduling.settings import Scheduling
from wayside.jit import Table

POWER_UPDATES = 8
"""How often powers are solved again within the planned time of a step, at most."""


@dataclass
class Usage:
    """What a round has used so far. The arrays are by vehicle."""

    radio_j: Floats
    train_s: Floats
    due_bits: float = 0.0
    arrived_bits: float = 0.0
    broadcast_s: float = 0.0


class Playout:
    """Each RSU keeps its own clock, and moves on once each of its vehicles is done or lost."""

    def __init__(
        self, problem: Problem, plan: Schedule, links: Links, settings: Scheduling, chosen: Ints
    ) -> None:
        self._problem, self._plan, self._links = problem, plan, links
        self._settings, self._chosen = settings, chosen
        self._sharers = np.bincount(plan.rsu)[plan.rsu]
        self.clock_s = np.zeros_like(plan.rsu_s)
        self.ratio = np.zeros(len(chosen))
        """The share of each vehicle's samples that its RSU has."""
        self.usage = Usage(np.zeros(len(chosen)), np.zeros(len(chosen)))

    def offload(self) -> None:
        """Send public samples. A vehicle keeps those that do not arrive, and trains on them."""
        plan = self._plan
        if not plan.ratio.any():
            return
        bits = plan.ratio * self._problem.vehicles["data_bits"]
        now_s = self.clock_s[plan.rsu]
        sent = self._send(bits, now_s, now_s + self._patience(plan.offload_s), plan.offload_s)
        left = np.divide(sent["bits"], bits, out=np.zeros_like(bits), where=bits > 0)
        self.ratio = plan.ratio * (1 - left)
        self.clock_s = self._latest(sent["clock_s"])

    def edge_round(self, download_bits: float, rsu_power_w: float) -> Ints:
        """Broadcast, train and upload. Returns each vehicle's `Dropout`."""
        problem, plan, fleet = self._problem, self._plan, self._problem.vehicles
        now_s = self.clock_s[plan.rsu]
        limit_s = now_s + min(self._patience(plan.edge_s), self._settings.deadline_s)

        heard = self._transfers(download_bits, self._links.band_hz, now_s, limit_s)
        heard["power_w"] = rsu_power_w
        self._links.carry(heard)
        has_model = heard["dropout"] == Dropout.NONE
        self.usage.broadcast_s += float((self._latest(heard["clock_s"]) - self.clock_s).sum())
        own_s = problem.download_s[np.arange(len(plan.rsu)), plan.rsu]
        broadcast_end_s = self._latest(np.minimum(now_s + own_s, limit_s))  # at the weakest's rate
        begin_s = np.maximum(heard["clock_s"], broadcast_end_s[plan.rsu])

        train_s = has_model * (1 - self.ratio) * fleet["cycles"] / fleet["cpu_hz"]
        self.usage.train_s += np.minimum(train_s, limit_s - begin_s)
        ready_s = np.minimum(begin_s + train_s, limit_s)
        give_up_s = np.where(has_model, limit_s, ready_s)
        sent = self._send(fleet["upload_bits"], ready_s, give_up_s, plan.edge_s)

        rsu_done_s = broadcast_end_s + self.rsu_cycles() / problem.rsu_hz
        self.clock_s = np.maximum(self._latest(sent["clock_s"]), rsu_done_s)
        return np.where(has_model, sent["dropout"], heard["dropout"])

    def rsu_cycles(self) -> Floats:
        """What each RSU trains in one edge round."""
        cycles = self.ratio * self._problem.vehicles["cycles"]
        return np.bincount(self._plan.rsu, cycles, len(self.clock_s)).astype(np.float64)

    def _send(
        self, bits: Floats, start_s: Floats, limit_s: Floats, planned_s: Floats
    ) -> Table[Transfer]:
        """Send up to the RSUs under closed-loop power control."""
        sent = self._transfers(bits, self._links.band_hz / self._sharers, start_s, limit_s)
        interval_s = max(self._links.update_s, float(planned_s.max()) / POWER_UPDATES)
        while (under_way := sent["dropout"] == UNDER_WAY).any():
            before_s = sent["clock_s"].copy()
            now_s = float(before_s[under_way].min())
            self._control_power(sent, now_s)
            self._links.carry(sent, now_s + interval_s)
            self.usage.radio_j += sent["power_w"] * (sent["clock_s"] - before_s)
        self.usage.due_bits += float(bits.sum())
        self.usage.arrived_bits += float((bits - sent["bits"]).sum())
        return sent

    def _control_power(self, sent: Table[Transfer], now_s: float) -> None:
        """Solve each RSU's powers for the bits that are left and the channels of this moment."""
        problem, rsu, cap_w = self._problem, self._plan.rsu, self._problem.vehicles["cap_w"].copy()
        gain_per_w = self._links.gain_per_w(cap_w, rsu[:, None], np.array([now_s]))[:, 0]
        # One that is out of range now may be back by its turn, so it keeps the gain of the plan.
        planned_per_w = problem.gain_per_w[np.arange(len(rsu)), rsu]
        gain_per_w = np.where(gain_per_w > 0, gain_per_w, planned_per_w)
        if self._settings.method == "equal-power":
            cap_w = np.minimum(cap_w, problem.total_power_w / self._sharers)
        senders = Sender.table(
            len(rsu),
            load_s=math.log(2) * sent["bits"] / sent["band_hz"],
            ready_s=sent["clock_s"] - now_s,
            gain_per_w=gain_per_w * (1 if problem.fixed_noise else self._sharers),
            cap_w=cap_w,
        )
        sending = (sent["dropout"] == UNDER_WAY) & (sent["clock_s"] < sent["limit_s"])
        for each in np.unique(rsu[sending]):
            rows = sending & (rsu == each)
            group = senders[rows]
            set_powers(group, problem.total_power_w)
            sent["power_w"][rows] = group["power_w"]

    def _transfers(
        self, bits: float | Floats, band_hz: float | Floats, start_s: Floats, limit_s: Floats
    ) -> Table[Transfer]:
        return Transfer.table(
            len(self._chosen),
            vehicle=self._chosen,
            rsu=self._plan.rsu,
            bits=bits,
            band_hz=band_hz,
            clock_s=start_s,
            limit_s=limit_s,
            dropout=UNDER_WAY,
        )

    def _patience(self, planned_s: Floats) -> float:
        return self._settings.patience * float(planned_s.max()) + self._settings.grace_s

    def _latest(self, times_s: Floats) -> Floats:
        """By RSU, the latest of its clock and its vehicles' `times_s`."""
        latest_s = self.clock_s.copy()
        np.maximum.at(latest_s, self._plan.rsu, times_s)
        return latest_s
