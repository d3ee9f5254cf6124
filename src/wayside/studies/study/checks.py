"""What is wrong with a study as a whole, though each of its points is sound."""

import difflib
import math
from collections.abc import Sequence

from wayside.errors import InputError
from wayside.federation.job import Job
from wayside.report.study.summary import Label
from wayside.scenario.schema import Scenario
from wayside.scenario.stage import replaced_by
from wayside.studies.study import metrics
from wayside.studies.study.grid import axes_of
from wayside.studies.study.schema import Study

MAX_RUNS = 200_000
MAX_CELLS = 20_000
"""Points × policies. Each has settings to check, and a mean of every metric to report."""


def count_points(study: Study, policies: int) -> int:
    points = math.prod(map(len, study.sweep.values()))
    if (cells := points * policies) > MAX_CELLS:
        raise InputError(
            f"sweep: {points:,} points × {policies:,} policies are over the limit of "
            f"{MAX_CELLS:,}. Split the study."
        )
    if (runs := cells * study.seeds) > MAX_RUNS:
        raise InputError(f"{runs:,} runs are over the limit of {MAX_RUNS:,}. Split the study.")
    return points


class Checks:
    """Is shown the settings at each point, and then refuses what makes sense at none of them."""

    def __init__(self, study: Study) -> None:
        self._study = study
        self._measurable: dict[str, None] = {}
        self._idle = {axis: "" for axis, values in study.sweep.items() if len(values) > 1}
        """The axes that have had no effect so far, each with the key that stood in for it."""

    def see(self, scenario: Scenario | None, job: Job | None) -> None:
        names = metrics.of_job(job) if job else metrics.of_policies(bound=self._study.bound)
        self._measurable |= dict.fromkeys(names)
        self._idle = {
            axis: file_key
            for axis in self._idle
            if scenario and (file_key := replaced_by(scenario, axis.removeprefix("scenario.")))
        }

    def finish(self, policies: Sequence[str]) -> None:
        for axis, file_key in self._idle.items():
            raise InputError(
                f"sweep: {axis} would change nothing, since the scenario reads {file_key} in its "
                "place. Remove one of them."
            )
        _check_metrics(self._study, list(self._measurable))
        _check_reference(self._study, policies)


def _check_metrics(study: Study, measurable: Sequence[str]) -> None:
    for axis in study.sweep:
        if axis in measurable:
            raise InputError(f"sweep: {axis} is the name of a metric. Rename that axis.")
    for key, names in (("metrics", study.metrics), ("pareto", study.pareto)):
        for name in names:
            if name not in measurable:
                close = difflib.get_close_matches(name, measurable, n=1)
                guess = f" Did you mean {close[0]}?" if close else ""
                raise InputError(
                    f"{key}: these runs have no {name}.{guess} They have {', '.join(measurable)}."
                )


def _check_reference(study: Study, policies: Sequence[str]) -> None:
    labels = {axis: [each.label for each in choices] for axis, choices in axes_of(study).items()}
    columns: dict[str, Sequence[Label]] = {**labels, "policy": policies}
    for column, value in study.reference.items():
        if column not in columns:
            raise InputError(f"reference: {column} is not one of {', '.join(columns)}")
        if value not in columns[column]:
            known = ", ".join(map(str, columns[column]))
            raise InputError(f"reference: {column} is never {value}. It is one of {known}.")
