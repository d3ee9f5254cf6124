"""Planning a deployment, from a scenario to a result folder."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from wayside import config
from wayside.folders import result_folder
from wayside.policies.registry import PolicySource
from wayside.progress import progress
from wayside.report.plan import write_report
from wayside.scenario.stage import ScenarioSource, load_scenario, name_of
from wayside.sim.tally import MapGrid
from wayside.studies.planning import exports, weaknesses
from wayside.studies.planning.confirmation import Verdict, descend
from wayside.studies.planning.lab import Lab
from wayside.studies.planning.problem import Problem, Trial
from wayside.studies.planning.search import find_ladder
from wayside.studies.summary import summarise, write_results


@dataclass(frozen=True)
class Deployment:
    folder: Path
    summary: dict[str, Any]
    """The content of `summary.json`: that of a comparison on the held-out window, and `plan`."""

    @property
    def confirmed(self) -> bool:
        """Whether the target is met. If not, the folder holds the safest design that was found."""
        return bool(self.summary["plan"]["status"] == "confirmed")

    @property
    def scenario(self) -> Path:
        """The scenario file with the design in it."""
        return self.folder / exports.name_of("scenario.toml", self.summary["plan"])


def plan(
    scenario: ScenarioSource,
    policy: PolicySource = "optimizer",
    *,
    overrides: config.Overrides | None = None,
    out: str | Path | None = None,
    overwrite: bool = False,
) -> Deployment:
    """Find the cheapest RSUs, sizes and UAVs with which `policy` meets the scenario's `[plan]`.

    `out`, or a new folder under `results/`, gets `report.html`, `summary.json`, `details.json`,
    the planned `scenario.toml` with its `sites.csv`, and for a trace in degrees `plan.geojson`.
    Unless the result is `confirmed`, the names of the last three begin with `failed-`.
    """
    name, problem = name_of(scenario), Problem.of(load_scenario(scenario, overrides), policy)
    with result_folder(out, "plan", name, overwrite=overwrite) as folder:
        with progress("Simulating no RSUs (a first run also compiles)"):
            lab = Lab(problem)
        ladder = find_ladder(lab)
        verdicts = descend(problem, [rung.design for rung in ladder])
        passed = [verdict for verdict in verdicts if verdict.met]
        chosen = min(passed or verdicts, key=lambda verdict: verdict.trial.price)
        found = _describe(lab, ladder, verdicts, chosen)

        design, runs = chosen.trial.design, {problem.policy: chosen.trial.runs}
        summary = summarise(name, range(problem.plan.seeds), runs, ()) | {"plan": found}
        write_results(folder.draft, summary, problem.held_out[0].of(problem.built(design)), runs)
        exports.write(folder.draft, problem, design, found)
        write_report(folder.draft)
    return Deployment(folder.path, summary)


def _describe(
    lab: Lab, ladder: Sequence[Trial], verdicts: Sequence[Verdict], chosen: Verdict
) -> dict[str, Any]:
    problem, trial = lab.problem, chosen.trial
    settings, held_out = problem.plan, problem.held_out[0]
    failure = "unconfirmed" if min(map(lab.risk, ladder)) <= 1 else "out of reach"
    grid = MapGrid.over(problem.built(trial.design))
    judged = {verdict.trial.design: _held_out(verdict) for verdict in verdicts}
    return {
        "status": "confirmed" if chosen.met else failure,
        "policy": problem.policy,
        "target": {"deadlines_met": settings.deadlines_met, "max_exposure": settings.max_exposure},
        "horizon_years": settings.horizon_years,
        "hours_per_day": settings.hours_per_day,
        "candidates": len(problem.candidates),
        "own_candidates": settings.candidates is not None,
        "searched_s": [problem.searched.from_s, problem.searched.until_s],
        "held_out_s": [held_out.from_s, held_out.until_s],
        "searched_vehicles": problem.vehicles(problem.searched),
        "held_out_vehicles": problem.vehicles(held_out),
        "price": trial.price,
        "bill": trial.bill,
        "rsus": exports.bill_of_sites(problem, trial.design),
        "uavs": trial.design.uavs,
        "held_out": judged[trial.design],
        "worst_area": weaknesses.worst_area(problem, trial),
        "task_types": weaknesses.task_types(problem, trial),
        "outages": weaknesses.outages(lab, trial) if chosen.met else [],
        "ladder": [_searched(rung) | {"held_out": judged.get(rung.design)} for rung in ladder],
        "tried": [_searched(each) for each in (lab.screened | lab.rehearsed).values()],
        "map_origin_m": [float(grid.x_m), float(grid.y_m)],
    }


def _searched(trial: Trial) -> dict[str, Any]:
    return {
        "rsus": len(trial.design.sites),
        "uavs": trial.design.uavs,
        "price": trial.price,
        "deadlines_met": 1 - trial.miss_rate,
        "exposure": trial.exposure,
    }


def _held_out(verdict: Verdict) -> dict[str, Any]:
    return {
        "met": verdict.met,
        "price": verdict.trial.price,
        "deadlines_met": 1 - verdict.trial.miss_rate,
        "deadlines_met_at_least": 1 - verdict.miss_limit,
        "exposure": verdict.trial.exposure,
        "exposure_at_most": verdict.exposure_limit,
        "miss_margins": verdict.miss_margins._asdict(),
        "missed": verdict.missed,
    }
