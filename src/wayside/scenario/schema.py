"""The scenario file. Units are in the key names, and each key's docstring is its reference."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from wayside.config import (
    Count,
    InputPath,
    NonNegative,
    Positive,
    PositiveOrInf,
    Section,
)
from wayside.scenario.mobility_schema import Mobility
from wayside.scenario.plan_schema import Plan
from wayside.scenario.privacy_schema import Privacy
from wayside.scenario.spans import Cores, Span
from wayside.scenario.workload_schema import Workload

MAX_RSUS = 10_000

Range = Annotated[float, Field(ge=0.1, le=1e9, strict=True)]
Decibels = Annotated[float, Field(ge=-100, le=100, strict=True)]


class Vehicles(Section):
    """The computer and radio on board. Given a range [low, high], each vehicle draws from it."""

    cpu_ghz: Span = (1.5, 2.5)
    """The one core that a vehicle has for these tasks, at full speed."""
    compute_power_w: Span = (6.0, 6.0)
    """Power at full speed. At a share s of it, the core draws s³ of this."""
    tx_power_w: Span = (0.2, 0.2)
    """Transmit power; 0.2 W is 23 dBm."""
    v2v: bool = True
    """Whether vehicles run public fragments for their neighbours."""
    v2v_range_m: Range = 100.0
    """How far apart two vehicles can be and keep a link."""


class Rsus(Section):
    """Roadside units."""

    sites: InputPath | None = None
    """A table of positions, and of any sites' own `cores` and `cpu_ghz`. Without one, `count` RSUs
    are placed where the traffic is."""
    count: Annotated[int, Field(ge=0, le=MAX_RSUS, strict=True)] = 8
    """How many RSUs to place, if `sites` is not given."""
    range_m: Range = 300.0
    """How far an RSU serves."""
    cpu_ghz: Span = (6.0, 6.0)
    """Speed of each core."""
    cores: Cores = 6
    """A fragment runs on one core."""
    compute_power_w: NonNegative = 25.0
    """Power of each busy core."""
    tx_power_w: Positive = 1.0
    """Transmit power, for results."""
    cache_mb: NonNegative = 100.0
    """Cache size, in millions of bytes."""
    backhaul_mbps: PositiveOrInf = 300.0
    """The rate of each RSU's wired link, shared by all that it forwards."""
    backhaul_delay_s: NonNegative = 0.003
    """One-way delay from an RSU to another RSU or a UAV."""
    association: Literal["nearest", "balanced"] = "nearest"
    """With `balanced`, a vehicle in reach of several RSUs joins the one that would be quickest."""
    control_s: Annotated[float, Field(gt=0, le=60, strict=True)] = 1.0
    """Time between rounds of load balancing, UAV dispatch and neighbour discovery."""


class Uavs(Section):
    """Flying edge servers that hover over crowded RSUs."""

    count: Annotated[int, Field(ge=0, le=1_000, strict=True)] = 0
    """How many there are. They wait at the most central RSU."""
    threshold: Count = 40
    """An RSU with more vehicles than this is crowded."""
    patience_s: NonNegative = 3.0
    """How long an RSU stays crowded before a UAV is sent, or calm before it leaves."""
    speed_mps: Annotated[float, Field(ge=0.01, le=100, strict=True)] = 20.0
    """Flying speed."""
    altitude_m: Annotated[float, Field(ge=10, le=100_000, strict=True)] = 100.0
    """Hovering height."""
    range_m: Range = 250.0
    """How far along the ground a UAV serves."""
    battery_wh: Positive = 100.0
    """Battery size. A UAV turns home while it still has the charge to get there."""
    recharge_s: NonNegative = 120.0
    """Time at the base to swap a battery."""
    cpu_ghz: Positive = 5.0
    """Speed of each core."""
    cores: Cores = 4
    """A fragment runs on one core."""
    compute_power_w: NonNegative = 10.0
    """Power of each busy core."""
    tx_power_w: Positive = 0.5
    """Transmit power, for results."""
    cache_mb: NonNegative = 50.0
    """Cache size, in millions of bytes."""


class Cloud(Section):
    """The trusted data centre."""

    enabled: bool = True
    """Whether there is a cloud at all."""
    access: Literal["rsu", "cellular"] = "rsu"
    """The way there: through the serving RSU, or by a cellular link of each vehicle's own."""
    cellular_mbps: Positive = 20.0
    """Rate of the cellular link."""
    delay_s: NonNegative = 0.06
    """The round trip beyond the radio, charged once for each fragment."""
    delays: InputPath | None = None
    """Measured round trips to draw from in place of `delay_s`. They need cellular access."""
    cpu_ghz: Positive = 12.0
    """Speed of each core."""
    cores: Cores = 16
    """A fragment runs on one core."""
    compute_power_w: NonNegative = 40.0
    """Power of each busy core."""
    price_per_tcycle: NonNegative = 0.004
    """Price of 10¹² cycles, in any currency."""
    price_per_gb: NonNegative = 0.05
    """Price of 10⁹ bytes over the backhaul."""

    @model_validator(mode="after")
    def _measured_delays_are_cellular(self) -> Self:
        if self.delays and self.access != "cellular":
            raise ValueError(
                'measured delays include a cellular radio, so they need cloud.access = "cellular"'
            )
        return self

    @model_validator(mode="before")
    @classmethod
    def _cellular_with_measured_delays(cls, keys: Any) -> Any:
        measured = isinstance(keys, dict) and keys.get("delays")
        return {"access": "cellular", **keys} if measured else keys


class Radio(Section):
    """The links from vehicles to RSUs, UAVs and other vehicles."""

    model: Literal["3gpp", "fixed"] = "3gpp"
    """`3gpp` is Shannon's rate over path loss, shadowing and fading; `fixed` is a constant rate."""
    environment: Literal["urban", "highway"] = "urban"
    """Chooses the chance of a line of sight, and the V2V path loss."""
    carrier_ghz: Annotated[float, Field(ge=0.5, le=100, strict=True)] = 5.9
    """Carrier frequency."""
    bandwidth_mhz: Positive = 40.0
    """The band of each RSU and UAV, in each direction."""
    v2v_bandwidth_mhz: Positive = 10.0
    """The band for sending to a vehicle."""
    antenna_gain_db: Decibels = 11.0
    """Gain of both antennas on a link to an RSU: 8 dBi there and 3 dBi on the vehicle."""
    v2v_antenna_gain_db: Decibels = 6.0
    """Gain of both antennas on a link to a vehicle or a UAV."""
    noise_figure_db: Decibels = 5.0
    """Receiver noise, over thermal noise of -174 dBm/Hz."""
    interference_margin_db: Decibels = 3.0
    """A fixed allowance for interference."""
    shadowing: bool = True
    """Log-normal shadowing, correlated in space."""
    fading: bool = True
    """Rayleigh fading."""
    coherence_s: Annotated[float, Field(ge=1e-4, le=1e7, strict=True)] = 0.01
    """Fading is drawn anew this often, also during an upload."""
    update_s: Annotated[float, Field(ge=1e-3, le=60, strict=True)] = 0.1
    """Positions, path loss and handovers are brought up to date this often."""
    rsu_rate_mbps: Positive = 100.0
    """With the fixed model, the rate that an RSU's senders share."""
    uav_rate_mbps: Positive = 100.0
    """With the fixed model, the rate that a UAV's senders share."""
    v2v_rate_mbps: Positive = 50.0
    """With the fixed model, the rate that those sending to one vehicle share."""


class Cache(Section):
    """What RSUs and UAVs keep of public fragments that have a content id."""

    holds: Literal["results", "inputs"] = "results"
    """A cached result skips the computing; a cached input skips the upload."""
    eviction: Literal["lru", "value"] = "lru"
    """Evict the least recently used, or the least requests × saved work per byte."""


class Objective(Section):
    """The weights of a task's cost."""

    latency: NonNegative = 1.0
    """Weight of latency over deadline."""
    energy: NonNegative = 0.2
    """Weight of the vehicle's energy over what it would spend running all of the task itself."""
    privacy: NonNegative = 0.3
    """Weight of the privacy measure, which runs from 0 to 1."""
    accuracy: NonNegative = 0.5
    """Weight of the accuracy lost to noise."""
    miss: NonNegative = 2.0
    """Added if the task misses its deadline."""


class Scenario(Section):
    """A place, its traffic, its servers and the work to be done."""

    start_s: Annotated[float, Field(ge=0, le=1e9, strict=True)] = 0.0
    """Where in the trace the run begins, from its first sample."""
    duration_s: Annotated[float, Field(gt=0, le=1e7, strict=True)] | None = None
    """How long tasks arrive. By default, to the end of the trace, or 120 s on a synthetic road."""
    warmup_s: NonNegative = 0.0
    """Tasks released in this first part of the run are simulated but not counted."""
    slot_s: Annotated[float, Field(ge=1e-6, le=3600, strict=True)] = 0.02
    """Time between decisions."""
    drop_late: bool = True
    """Whether a task is abandoned at its deadline."""
    mobility: Mobility = Mobility()
    vehicles: Vehicles = Vehicles()
    rsus: Rsus = Rsus()
    uavs: Uavs = Uavs()
    cloud: Cloud = Cloud()
    radio: Radio = Radio()
    cache: Cache = Cache()
    workload: Workload = Workload()
    privacy: Privacy = Privacy()
    objective: Objective = Objective()
    plan: Plan = Plan()

    @model_validator(mode="after")
    def _sections_agree(self) -> Self:
        updates = self.rsus.control_s / self.radio.update_s
        if abs(updates - round(updates)) > 1e-9 or updates < 0.5:
            raise ValueError("rsus.control_s must be a whole multiple of radio.update_s")
        levels = len(self.privacy.levels)
        for kind in () if self.workload.tasks else self.workload.types:
            if any(kind.levels[levels:]):
                raise ValueError(
                    f"workload.types: {kind.name} has fragments past level {levels - 1}, the "
                    "last in privacy.levels. Shorten its `levels`, or lengthen that table."
                )
        return self
