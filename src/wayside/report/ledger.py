"""The ledger's part of a federated run's report, from the `ledger` entry of its summary."""

from collections.abc import Mapping
from typing import Any

from wayside.report.charts import PALETTE, axis, line
from wayside.report.page import Block, Cell, Figure, Section, Table, Text

_LISTED_VEHICLES = 20


def ledger_section(ledger: Mapping[str, Any] | None) -> Section:
    """A run without a ledger gets an empty section, which a page leaves out."""
    if ledger is None:
        return Section("Ledger", [])
    vehicles = sorted(ledger["vehicles"], key=lambda each: -each["earned_wei"])
    blocks: list[Block] = [
        _introduction(ledger),
        _rewards(vehicles, ledger["pool_wei"]),
        _gas(ledger),
        _rsus(ledger),
        _vehicles(vehicles, ledger["pool_wei"]),
    ]
    return Section("Ledger", blocks)


def _introduction(ledger: Mapping[str, Any]) -> Text:
    chain = "the embedded chain" if ledger["chain"] == "embedded" else f"chain {ledger['chain_id']}"
    return Text(
        f"Each round is on {chain}, signed by {ledger['quorum']} of {len(ledger['validators'])} "
        f"RSUs. {ledger['acceptance']} Vehicles earned {ledger['allotted_wei']:,} wei of a pool "
        f"of {ledger['pool_wei']:,}. To check this folder, run “wayside ledger verify” on it. "
        f"The head is {ledger['head']}."
    )


def _rewards(vehicles: list[Mapping[str, Any]], pool_wei: int) -> Figure:
    bars = {
        "type": "bar",
        "x": list(range(1, len(vehicles) + 1)),
        "y": [each["earned_wei"] / pool_wei for each in vehicles],
        "hovertext": [f"{each['pseudonym']}: {each['accepted']} accepted" for each in vehicles],
        "marker": {"color": PALETTE[0]},
    }
    layout = {
        "xaxis": axis("Vehicles, by reward"),
        "yaxis": axis("Share of the pool", tickformat=".1%"),
        "showlegend": False,
    }
    caption = "Rewards follow scores where updates were scored, and otherwise participation."
    return Figure("Each vehicle's reward", [bars], layout, caption)


def _gas(ledger: Mapping[str, Any]) -> Figure:
    rounds = [each for each in ledger["entries"][1:] if not each["closing"]]
    numbers, used = [each["round"] for each in rounds], [each["gas"] for each in rounds]
    layout = {"xaxis": axis("Round"), "yaxis": axis("Gas", rangemode="tozero"), "showlegend": False}
    gas = ledger["gas"]
    caption = (
        f"Deploying took {gas['deploy']:,} gas, enrolling the fleet {gas['enrol']:,}, "
        f"and the whole run {gas['total']:,}."
    )
    return Figure("Gas for each round", [line("gas", numbers, used, PALETTE[0])], layout, caption)


def _rsus(ledger: Mapping[str, Any]) -> Table:
    rows = [
        [
            str(each["rsu"]),
            *(f"{each[key]:,}" for key in ("uploads", "accepted")),
            f"{each['reward_wei'] / ledger['pool_wei']:.1%}",
            *(f"{each[key]:,}" for key in ("led", "signed")),
        ]
        for each in ledger["rsus"]
    ]
    header = ["RSU", "Updates", "Accepted", "Their reward", "Entries led", "Entries signed"]
    return Table(header, rows, "The updates that came through each RSU, and its work as a signer.")


def _vehicles(vehicles: list[Mapping[str, Any]], pool_wei: int) -> Table:
    rows = [
        [
            each["pseudonym"] + (" (revoked)" if each["revoked"] else ""),
            *(f"{each[key]:,}" for key in ("uploads", "accepted", "earned_wei")),
            f"{each['earned_wei'] / pool_wei:.1%}",
        ]
        for each in vehicles[:_LISTED_VEHICLES]
    ]
    caption = "Pseudonyms are new for each run."
    if len(vehicles) > len(rows):
        caption += f" These {len(rows)} earned most; “wayside ledger show” lists all."
    return Table(["Vehicle", "Updates", "Accepted", Cell("Reward", "wei"), "Share"], rows, caption)
