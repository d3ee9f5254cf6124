"""The offloading ratios that minimise one RSU's time. None exceeds its vehicle's public share."""

from wayside.federation.scheduling.interior_point import Scratch, set_ratios_within_budget
from wayside.federation.scheduling.latency import Group
from wayside.jit import helper


@helper
def set_best_ratios(group: Group, scratch: Scratch) -> None:
    """Set the members' ratios, which start at zero."""
    public = caps_w = 0.0
    for k in range(group.rsu.count):
        public += group.members[k].public_share
        caps_w += group.senders[k].cap_w
    if public == 0:
        return
    if caps_w <= group.rsu.total_power_w * (1 + 1e-12):
        _set_ratios_at_full_power(group)
    else:
        set_ratios_within_budget(group, scratch)


@helper
def _set_ratios_at_full_power(group: Group) -> None:
    """The best ratios when the budget lets every vehicle send at its cap.

    A vehicle that trains for c and uploads for u meets an edge round of length L by offloading
    (c + u − L) / c. The round's time is convex in L, so the best L is the shortest from which a
    longer one gains nothing.
    """
    short_s = long_s = 0.0
    for k in range(group.rsu.count):
        member = group.members[k]
        alone_s = member.train_s + member.upload_load_s / member.best_rate
        long_s = max(long_s, alone_s)
        short_s = max(short_s, alone_s - member.public_share * member.train_s)
    if _long_enough(group, short_s):
        return
    for _ in range(24):
        length_s = (short_s + long_s) / 2
        if _long_enough(group, length_s):
            long_s = length_s
        else:
            short_s = length_s
    _long_enough(group, long_s)


@helper
def _long_enough(group: Group, length_s: float) -> bool:
    """Set the ratios for an edge round of `length_s`, and say whether a longer one gains nothing.

    That is so if the RSU's own training keeps up, and if a second more in every edge round would
    cost at least what the slowest offloader then saves.
    """
    rsu_train_s = offload_s = saving = 0.0
    for k in range(group.rsu.count):
        member = group.members[k]
        excess_s = member.train_s + member.upload_load_s / member.best_rate - length_s
        member.ratio = 0.0
        if excess_s > 0 and member.train_s > 0:
            member.ratio = min(excess_s / member.train_s, member.public_share)
            rsu_train_s += member.ratio * member.rsu_train_s
            send_all_s = member.data_load_s / member.best_rate
            if member.ratio * send_all_s > offload_s:
                offload_s, saving = member.ratio * send_all_s, send_all_s / member.train_s
    return rsu_train_s <= length_s and saving <= group.rsu.edge_rounds
