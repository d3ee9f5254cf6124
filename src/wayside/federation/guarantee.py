"""A run's guarantee, in one plain sentence."""

import math
from collections.abc import Sequence

from wayside.federation.job import Job
from wayside.federation.spending import Spent


def guarantee(job: Job, epsilon: float | None) -> str:
    privacy = job.privacy
    if epsilon is None:
        why = "its noise can be replayed from the seed" if privacy.enabled else "it adds no noise"
        return f"This run carries no privacy guarantee: {why}."
    unit = "any one private record" if privacy.by_record else "all of any one vehicle's records"
    if privacy.by_record and job.data.kind in ("series", "trace"):
        unit = f"any one private window of {job.data.history + job.data.horizon} steps"
    if not privacy.shared:
        against = "even if every RSU, the cloud and all other vehicles collude"
    else:
        vehicles = f"at most {privacy.colluders}" if privacy.colluders else "none"
        against = (
            f"even if RSUs and the cloud collude, provided {vehicles} of the vehicles join them"
        )
    return (
        f"Leaving out {unit} changes the chance of anything seen in this run by at most a factor "
        f"of e^{_rounded_up(epsilon):g}, plus {privacy.delta:g}, {against}; {_not_covered(job)}."
    )


def together(runs: Sequence[Spent]) -> str:
    """What all the runs of one folder have spent, if they used the same records."""
    opening = f"This folder has held {len(runs)} runs, each with a budget of its own"
    epsilons = [run.epsilon for run in runs if run.epsilon is not None]
    if len(epsilons) < len(runs) or len({run.protects for run in runs}) > 1:
        return f"{opening}; on the same records, no guarantee is known for them together."
    return (
        f"{opening}; on records that all of them kept private, together they spend at most "
        f"epsilon {_rounded_up(sum(epsilons)):g} and delta {sum(run.delta for run in runs):g}."
    )


def _rounded_up(epsilon: float) -> float:
    return math.ceil(round(epsilon * 1000, 6)) / 1000


def _not_covered(job: Job) -> str:
    data = job.data
    seen = "RSUs still see which vehicle is where, and when"
    if job.privacy.by_record or data.public_offload:
        seen += ", and how many records each holds"
    left_out = []
    if public := 1 - (1 - data.public_test - data.public_validation) * (1 - data.public_offload):
        left_out.append(f"the {100 * public:.3g}% of the data that the job marks public")
    if job.scenario:
        left_out.append("the figures of time and energy, which follow from those positions")
    return f"{seen}; and it does not cover {', or '.join(left_out)}" if left_out else seen
