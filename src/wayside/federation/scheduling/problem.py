"""A round to schedule, and the schedule that answers it."""

from dataclasses import dataclass

import numpy as np

from wayside.arrays import Floats, Ints
from wayside.errors import InputError
from wayside.jit import Record, Table


class Vehicle(Record):
    upload_bits: float
    data_bits: float
    """The size of all the samples that it trains on."""
    cycles: float
    """To train on them for one edge round."""
    public_share: float
    """The share of those samples that is marked public: the largest offloading ratio allowed."""
    cpu_hz: float
    cap_w: float


@dataclass(frozen=True)
class Problem:
    vehicles: Table[Vehicle]
    gain_per_w: Floats
    """By vehicle and RSU: signal over noise per watt, across the whole band; 0 out of reach."""
    download_s: Floats
    """By vehicle and RSU: the time to receive the model."""
    bandwidth_hz: float
    total_power_w: float
    rsu_hz: float | Floats
    """The speed of all of an RSU's cores together."""
    backhaul_transfer_s: float = 0.0
    """The time that the model and an RSU's sum occupy its backhaul."""
    backhaul_delay_s: float = 0.0
    """The delays to the cloud and back."""
    edge_rounds: int = 1
    fixed_noise: bool = False
    """Whether a share of the band has the noise of the whole band, and not a share of it."""

    def __post_init__(self) -> None:
        stranded = np.flatnonzero(~(self.gain_per_w > 0).any(axis=1))
        if len(stranded):
            raise InputError(f"vehicle {stranded[0]} of the round is in reach of no RSU")


@dataclass(frozen=True)
class Schedule:
    """The first four arrays are by vehicle, and the others by RSU."""

    rsu: Ints
    ratio: Floats
    """The share of each vehicle's samples that it sends to its RSU."""
    offload_power_w: Floats
    upload_power_w: Floats
    offload_s: Floats
    edge_s: Floats
    """The length of one edge round."""
    rsu_s: Floats
    """Each RSU's whole round."""

    @property
    def round_s(self) -> float:
        return float(self.rsu_s.max())
