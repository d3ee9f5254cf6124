"""What a ledger says, as plain data for `summary.json`, the report and `wayside ledger show`."""

from collections import Counter
from pathlib import Path
from typing import Any

from wayside.ledger.chain import to_hex
from wayside.ledger.committee import quorum
from wayside.ledger.history import History, open_history
from wayside.ledger.records import epsilon_from


def show(run: str | Path, *, node: str | None = None) -> dict[str, Any]:
    """The ledger in the result folder `run`: its rounds, RSUs, vehicles, payments and gas."""
    with open_history(run, node) as history:
        return describe(history)


def describe(history: History) -> dict[str, Any]:
    terms, task, entries = history.terms, history.task, _entries(history)
    round_gas = [each["gas"] for each in entries[1:] if not each["closing"]]
    enrol_gas = sum(_gas(history, each) for each in history.events.rosters.values())
    return {
        "format": 1,
        "run": terms.run,
        "chain": history.locator.chain,
        "chain_id": history.locator.chain_id,
        "store": history.locator.store,
        "contract": task.address,
        "head": entries[-1]["hash"],
        "validators": list(terms.validators),
        "quorum": quorum(len(terms.validators)),
        "acceptance": terms.acceptance,
        "guarantee": terms.guarantee,
        "pool_wei": terms.pool_wei,
        "allotted_wei": history.books.allotted_wei,
        "paid_wei": history.events.paid_wei.total(),
        "gas": {
            "deploy": entries[0]["gas"],
            "enrol": enrol_gas,
            "round_max": max(round_gas, default=0),
            "total": enrol_gas + sum(each["gas"] for each in entries),
        },
        "entries": entries,
        "rsus": _rsus(history),
        "vehicles": _vehicles(history),
    }


def _entries(history: History) -> list[dict[str, Any]]:
    return [
        {
            "round": entry.round,
            "closing": entry.closing,
            "hash": to_hex(history.task.hash(entry)),
            "model": str(entry.cid),
            "epsilon": epsilon_from(entry.epsilon),
            "allotted_wei": entry.allotted,
            "leader": entry.leader if entry.round else None,
            "signers": signers,
            "gas": _gas(history, transaction),
        }
        for entry, signers, transaction in history.events.commits
    ]


def _rsus(history: History) -> list[dict[str, Any]]:
    commits = history.events.commits[1:]
    led = Counter(commit.entry.leader for commit in commits)
    signed = Counter(seat for commit in commits for seat in commit.signers)
    work = history.last_record.rsus if history.last_record else ()
    return [
        {"rsu": rsu, "led": led[rsu], "signed": signed[rsu], **each._asdict()}
        for rsu, each in enumerate(work)
    ]


def _vehicles(history: History) -> list[dict[str, Any]]:
    paid_wei = history.events.paid_wei
    return [
        {
            "pseudonym": vehicle,
            "uploads": (account := history.books.account(vehicle)).uploads,
            "accepted": account.accepted,
            "earned_wei": account.earned_wei,
            "paid_wei": paid_wei[vehicle],
            "revoked": vehicle in history.events.revoked,
        }
        for vehicle in history.terms.vehicles
    ]


def _gas(history: History, transaction: bytes) -> int:
    receipt = history.task.chain.receipt(transaction)
    return receipt.gas if receipt else 0
