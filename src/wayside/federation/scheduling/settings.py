"""The `[scheduling]` table of a federated job."""

from typing import Annotated, Literal

from pydantic import Field

from wayside.config import NonNegative, Positive, PositiveOrInf, Section

SchedulerName = Literal["ga-pso", "greedy", "relay", "ga", "equal-power"]


class Scheduling(Section):
    """How a round uses the radio and the RSUs. It applies only to a job with a scenario."""

    method: SchedulerName = "ga-pso"
    """The scheduler: `ga-pso`, or one of the baselines `greedy`, `relay`, `ga`, `equal-power`."""
    total_power_w: Positive = 0.8
    """The transmit power that the vehicles of one RSU may use together."""
    flops_per_cycle: Annotated[float, Field(ge=1e-9, le=1e9, strict=True)] = 4.0
    """The training operations that a vehicle or an RSU does in one CPU cycle (assumed)."""
    patience: Annotated[float, Field(ge=1, strict=True)] = 2.0
    """An RSU gives up on a step after this many times what the slowest RSU was planned to take."""
    grace_s: NonNegative = 0.1
    """It waits this much longer still, so that one deep fade does not lose a short upload."""
    deadline_s: PositiveOrInf = float("inf")
    """The longest that an RSU waits for the updates of one edge round, whatever the plan. Set it so
    that one badly shadowed vehicle cannot hold up a round."""
