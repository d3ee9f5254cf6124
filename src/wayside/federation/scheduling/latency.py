"""The latency model: how long one RSU's part of a round takes.

    time = offloading + edge rounds × (broadcast + training and uploads) + backhaul

A round ends with its slowest RSU. Powers are exact, and are set anew for each step.
"""

from wayside.federation.scheduling.power import Sender, finish_time
from wayside.jit import Bundle, Record, Table, helper


class Member(Record):
    """A vehicle at an RSU. A load over a rate, in nats per second and hertz, is a time."""

    vehicle: int
    upload_load_s: float
    data_load_s: float
    best_rate: float
    """The rate at its power cap."""
    train_s: float
    rsu_train_s: float
    """What the RSU would take for the same training."""
    public_share: float
    ratio: float
    """The share of its samples that it offloads."""


class Rsu(Record):
    count: int
    download_s: float
    total_power_w: float
    backhaul_s: float
    edge_rounds: int
    offload_s: float
    edge_s: float


class Group(Bundle):
    """One RSU and its vehicles, in the first `rsu.count` rows. Each step rewrites the senders."""

    rsu: Rsu
    members: Table[Member]
    senders: Table[Sender]


@helper
def offload_time(group: Group) -> float:
    """The time until the RSU has all the samples that are offloaded to it."""
    for k in range(group.rsu.count):
        member, sender = group.members[k], group.senders[k]
        sender.load_s, sender.ready_s = member.ratio * member.data_load_s, 0.0
    return finish_time(group.senders[: group.rsu.count], group.rsu.total_power_w)


@helper
def edge_time(group: Group) -> float:
    """One edge round: the broadcast, then training and uploads while the RSU trains its share."""
    rsu_train_s = 0.0
    for k in range(group.rsu.count):
        member, sender = group.members[k], group.senders[k]
        sender.load_s, sender.ready_s = member.upload_load_s, (1 - member.ratio) * member.train_s
        rsu_train_s += member.ratio * member.rsu_train_s
    uploaded_s = finish_time(group.senders[: group.rsu.count], group.rsu.total_power_w)
    return group.rsu.download_s + max(uploaded_s, rsu_train_s)


@helper
def group_time(group: Group) -> float:
    """The RSU's whole round. It notes the steps' times, and leaves the senders set to upload."""
    rsu = group.rsu
    rsu.offload_s = offload_time(group)
    rsu.edge_s = edge_time(group)
    return rsu.offload_s + rsu.edge_rounds * rsu.edge_s + rsu.backhaul_s
