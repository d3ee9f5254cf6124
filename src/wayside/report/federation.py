"""The report of a federated run, made from its result files."""

import json
from pathlib import Path
from typing import Any

import polars as pl

from wayside.folders import REPORT, SUMMARY
from wayside.report.charts import MUTED, PALETTE, axis, line
from wayside.report.ledger import ledger_section
from wayside.report.page import Block, Figure, Section, Spec, Table, Text, write_page

_FATES = {
    "accepted": "In the model",
    "rejected": "Discarded by a defence",
    "unopened": "Too few to open a sum",
    "left_trace": "Trip ended",
    "left_coverage": "Left coverage",
    "late": "Late",
    "failed": "Failed",
}
_TIERS = {"vehicle": "Vehicles", "rsu": "RSUs", "cloud": "Cloud"}


def write_report(folder: Path) -> None:
    """Write `report.html` from the summary and the rounds in `folder`."""
    summary = json.loads((folder / SUMMARY).read_bytes())
    rounds = pl.read_parquet(folder / "rounds.parquet")
    write_page(
        folder / REPORT,
        title="Federated learning",
        lead=finding(summary),
        facts=facts(summary),
        sections=[
            Section("Learning", _learning(summary, rounds)),
            Section("Privacy", _privacy(summary, rounds)),
            Section("Uploads and dropouts", _uploads(summary, rounds)),
            Section("Bytes and energy", [_costs(summary)]),
            ledger_section(summary.get("ledger")),
        ],
    )


def finding(summary: dict[str, Any]) -> str:
    """How good the model is, in a sentence."""
    if "failure" in summary:
        return f"This run failed. {summary['failure']}"
    where = f"on the public {summary['measured_on']} set"
    guess, baseline = f'the guess "{summary["baseline"]["name"]}"', summary["baseline"]["value"]
    if "accuracy" in summary:
        return (
            f"The model is right on {summary['accuracy']:.2%} of the records {where}; "
            f"{guess} is on {baseline:.2%}."
        )
    return (
        f"The model's mean absolute error {where} is {summary['mae']:.4g}; "
        f"that of {guess} is {baseline:.4g}."
    )


def facts(summary: dict[str, Any]) -> dict[str, str]:
    """A few figures that set the scene."""
    epsilon, uploads = summary["epsilon"], summary["uploads"]
    found = {
        "Fleet": f"{summary['vehicles']:,} vehicles, {summary['rsus']:,} RSUs",
        "Rounds": f"{summary['rounds']:,}",
        "Epsilon": "no guarantee" if epsilon is None else f"{epsilon:.4g}",
        "Protection": summary["protection"],
        "Uploads": f"{uploads['accepted']:,} of {sum(uploads.values()):,} used",
    }
    if earlier := summary.get("earlier_runs"):
        found["Epsilon"] += f" for this run, after {len(earlier)} more in this folder"
    if "simulated_s" in summary:
        found["Road time"] = f"{summary['simulated_s']:,.1f} s"
    return found


def _learning(summary: dict[str, Any], rounds: pl.DataFrame) -> list[Block]:
    measured = rounds.drop_nulls("metric")
    classifier = "accuracy" in summary
    title = "Accuracy" if classifier else "Mean absolute error"
    y_axis = axis(title, tickformat=".1%") if classifier else axis(title)

    def against(column: str, name: str, x_title: str) -> Figure:
        x = measured[column].to_list()
        traces = [line("Federated model", x, measured["metric"].to_list(), PALETTE[0])]
        baseline = summary["baseline"]
        traces.append(line(baseline["name"].capitalize(), x, [baseline["value"]] * len(x), MUTED))
        return Figure(f"{title} by {name}", traces, {"xaxis": axis(x_title), "yaxis": y_axis})

    by_round = against("round", "round", "Round")
    if "simulated_s" not in summary:
        return [by_round, Text("The job has no scenario, so it has no simulated time or energy.")]
    return [by_round, against("time_s", "simulated time", "Simulated time, s")]


def _privacy(summary: dict[str, Any], rounds: pl.DataFrame) -> list[Block]:
    blocks: list[Block] = [Text(summary["guarantee"])]
    if summary["epsilon"] is None:
        return blocks

    def by_round(column: str, title: str, caption: str, **settings: str) -> Figure:
        known = rounds.drop_nulls(column)
        trace = line(title, known["round"].to_list(), known[column].to_list(), PALETTE[0])
        layout = {"xaxis": axis("Round"), "yaxis": axis(title, rangemode="tozero", **settings)}
        return Figure(title, [trace], layout | {"showlegend": False}, caption)

    if mechanism := summary.get("mechanism"):
        caption = (
            f"The worst vehicle's, at delta {summary['delta']:g}: {mechanism['steps']:,} steps at "
            f"sampling rate {mechanism['sampling_rate']:g} and noise multiplier "
            f"{mechanism['noise_multiplier']:.4f}."
        )
        return [*blocks, by_round("epsilon", "Epsilon spent", caption)]
    caption = "The worst vehicle's. With an adaptive budget, the guarantee is that of the whole."
    return [
        *blocks,
        by_round("budget_share", "Budget spent", caption, tickformat=".0%"),
        by_round("noise_multiplier", "Noise multiplier", "It grows as the released model moves."),
    ]


def _uploads(summary: dict[str, Any], rounds: pl.DataFrame) -> list[Block]:
    uploads = summary["uploads"]
    due = max(1, sum(uploads.values()))
    bars: list[Spec] = [
        {
            "type": "bar",
            "name": name,
            "x": rounds["round"].to_list(),
            "y": rounds[fate].to_list(),
            "marker": {"color": colour, "line": {"width": 0}},
        }
        for (fate, name), colour in zip(_FATES.items(), PALETTE, strict=False)
        if uploads[fate]
    ]
    layout = {"barmode": "stack", "bargap": 0.1, "xaxis": axis("Round"), "yaxis": axis("Uploads")}
    rows = [
        [name, f"{uploads[fate]:,}", f"{uploads[fate] / due:.1%}"] for fate, name in _FATES.items()
    ]
    caption = f"The delivery ratio is {summary['delivery_ratio']:.1%}."
    if rounds["packet_loss"].count():
        loss = rounds.select(pl.mean("packet_loss")).item()
        caption += f" In the mean round, {loss:.1%} of packets were lost."
    if poisoned := rounds["attackers_accepted"].sum():
        caption += f" Of the uploads in the model, {poisoned:,} came from simulated attackers."
    return [
        Figure("What became of each round's uploads", bars, layout | {"showlegend": True}),
        Table(["Upload", "Count", "Share"], rows, caption),
    ]


def _costs(summary: dict[str, Any]) -> Table:
    header = ["Tier", "Sent, MB"]
    rows = [[name, f"{summary['sent_bytes'][tier] / 1e6:,.2f}"] for tier, name in _TIERS.items()]
    if "energy_j" in summary:
        header.append("Energy, J")
        for row, tier in zip(rows, _TIERS, strict=True):
            row.append(f"{summary['energy_j'][tier]:,.4g}")
    return Table(header, rows, "Totals over the run, for all members of a tier.")
