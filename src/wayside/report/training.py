"""The report of a training, made from its `summary.json` alone."""

import json
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from wayside.folders import REPORT, SUMMARY
from wayside.report.charts import axis, colours, line
from wayside.report.comparison.tables import by_policy
from wayside.report.metrics import ENTROPY, HEADLINE
from wayside.report.page import Figure, Section, Table, write_page
from wayside.report.results import Stats


def finding(summary: dict[str, Any]) -> str:
    """The result of the test, in a sentence or two."""
    test, name = summary["test"], summary["algorithm"]
    costs = {policy: metrics["cost"]["mean"] for policy, metrics in test["policies"].items()}
    others = ", ".join(f"{other} {cost:.4f}" for other, cost in costs.items() if other != name)
    text = (
        f"On {len(test['seeds'])} seeds that training never saw, {name} costs {costs[name]:.4f} "
        f"({others})."
    )
    if test["gap_closed"] is None:
        return text
    if test["gap_closed"] < 0:
        return f"{text} It does worse than random."
    return f"{text} It closes {test['gap_closed']:.0%} of the gap from random to optimizer."


def write_report(folder: Path) -> None:
    summary = json.loads((folder / SUMMARY).read_bytes())
    colour = colours(summary["test"]["policies"])
    write_page(
        folder / REPORT,
        title=f"Training {summary['algorithm']} on {summary['scenario']}",
        lead=finding(summary),
        facts={
            "Decisions": f"{summary['decisions']:,}",
            "Policy kept after": f"{summary['validation']['kept']['decisions']:,}",
            "Time spent learning": f"{summary['learning_s']:.0f} s",
            "Training seed": str(summary["seed"]),
        },
        sections=[
            Section("Learning curves", _curves(summary, colour)),
            Section("Test", [_test_table(summary["test"], colour)]),
        ],
    )


def _curves(summary: dict[str, Any], colour: dict[str, str]) -> list[Figure]:
    validation, name = summary["validation"], summary["algorithm"]
    decisions, costs, misses = (
        [point[key] for point in validation["curve"]] for key in ("decisions", "cost", "miss_rate")
    )
    levels = [
        line(other, [0, decisions[-1]], [cost, cost], colour[other])
        | {"line": {"color": colour[other], "width": 1.5, "dash": "dash"}}
        for other, cost in validation["references"].items()
    ]
    across = {"xaxis": axis("Fragments decided in training")}
    return [
        Figure(
            "Cost",
            [line(name, decisions, costs, colour[name]), *levels],
            across | {"yaxis": axis("Cost per task (log scale)", type="log")},
            "On the validation seeds, without exploration. The lowest point's policy is kept.",
        ),
        Figure(
            "Missed deadlines",
            [line(name, decisions, misses, colour[name])],
            across | {"yaxis": axis("Share of tasks", tickformat=".1%", rangemode="tozero")},
            "On the same runs.",
        ),
    ]


def _test_table(test: dict[str, Any], colour: dict[str, str]) -> Table:
    policies = TypeAdapter(dict[str, Stats]).validate_python(test["policies"])
    caption = (
        f"Means with 95% intervals over {len(test['seeds'])} runs of {test['duration_s']:.3g} s."
    )
    return by_policy(colour, (*HEADLINE, ENTROPY), policies, caption)
