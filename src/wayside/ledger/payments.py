"""Using a ledger with private keys: claims, a vehicle's own key, revocation and the refund."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Literal, NamedTuple

from wayside.errors import CheckError, InputError
from wayside.files import write_whole
from wayside.ledger.history import History, open_history
from wayside.ledger.keys import Address, Keyring, Signer, parse_address
from wayside.progress import progress


class Claim(NamedTuple):
    vehicle: int | None
    """Unknown to whoever holds only its key."""
    pseudonym: Address
    outcome: Literal["paid", "already claimed", "earned nothing", "revoked"]
    amount_wei: int = 0
    gas: int = 0


def claim(
    run: str | Path,
    vehicles: Sequence[int] | None = None,
    *,
    to: str | None = None,
    keys: Path | None = None,
    node: str | None = None,
) -> list[Claim]:
    """Collect what `vehicles` are owed (by default all), into their pseudonyms or the account `to`.

    Vehicles count from 0. Raises `CheckError` if some were named and none could be paid.
    """
    recipient = None if to is None else parse_address(to, "--to")
    with _open(run, keys, node) as (history, keyring):
        chosen, claims = _chosen(history, vehicles), []
        with progress("Claiming", len(chosen)) as advance:
            for vehicle in chosen:
                signer = keyring.vehicle(vehicle)
                claims.append(_claim(history, keyring.authority, signer, vehicle, recipient))
                advance(1)
    if vehicles and not any(each.outcome == "paid" for each in claims):
        raise CheckError("; ".join(f"vehicle {each.vehicle}: {each.outcome}" for each in claims))
    return claims


def export_key(
    run: str | Path,
    vehicle: int,
    out: str | Path,
    *,
    keys: Path | None = None,
    node: str | None = None,
) -> Address:
    """Write the key of one vehicle's pseudonym to the new file `out`, and return the pseudonym."""
    if Path(out).exists():
        raise InputError(f"{out} exists. Choose a new file with --out.")
    if Path(out).resolve().is_relative_to(Path(run).resolve()):
        raise InputError(f"--out {out}: {run} is handed to partners. Keep the key outside it.")
    with _open(run, keys, node) as (history, keyring):
        signer = keyring.vehicle(*_chosen(history, [vehicle]))
    write_whole(Path(out), f"{signer.key.to_hex()}\n".encode(), mode=0o600)
    return signer.address


def claim_own(
    run: str | Path, vehicle_key: str | Path, *, to: str | None = None, node: str | None = None
) -> Claim:
    """As a vehicle's owner, collect its reward with the file from `export_key` alone.

    On a node, the pseudonym pays the gas. Raises `CheckError` if it cannot be paid.
    """
    recipient = None if to is None else parse_address(to, "--to")
    signer = Signer.read(Path(vehicle_key))
    with open_history(run, node) as history:
        if signer.address not in history.terms.vehicles:
            raise InputError(f"{vehicle_key}: this is the key of no vehicle of {run}.")
        claimed = _claim(_settled(history, signer), signer, signer, None, recipient)
    if claimed.outcome != "paid":
        raise CheckError(f"{claimed.pseudonym}: {claimed.outcome}")
    return claimed


def revoke(
    run: str | Path, vehicle: int, *, keys: Path | None = None, node: str | None = None
) -> Address:
    """As the trusted party, bar a vehicle from claiming, for good. Returns its pseudonym."""
    with _open(run, keys, node) as (history, keyring):
        pseudonym = keyring.vehicle(*_chosen(history, [vehicle])).address
        if pseudonym not in history.events.revoked:
            history.task.revoke(keyring.authority, pseudonym)
    return pseudonym


def reclaim(run: str | Path, *, keys: Path | None = None, node: str | None = None) -> int:
    """As the trusted party, take back what is unclaimed after `claim_days`. Returns the wei."""
    with _open(run, keys, node) as (history, keyring):
        receipt = history.task.reclaim(keyring.authority)
        return history.task.events(receipt.block).paid_wei[keyring.authority.address]


@contextmanager
def _open(
    run: str | Path, keys: Path | None, node: str | None
) -> Iterator[tuple[History, Keyring]]:
    with open_history(run, node) as history:
        keyring = Keyring.read(history.terms.run, keys)
        yield _settled(history, keyring.authority), keyring


def _settled(history: History, sender: Signer) -> History:
    """An earlier try may have timed out, with its transaction still to be mined."""
    history.task.chain.settle(sender.address)
    return replace(history, events=history.task.events())


def _chosen(history: History, vehicles: Sequence[int] | None) -> Sequence[int]:
    fleet = range(len(history.terms.vehicles))
    for vehicle in vehicles or ():
        if vehicle not in fleet:
            raise InputError(f"--vehicle {vehicle}: this run's vehicles are 0 to {len(fleet) - 1}")
    return fleet if vehicles is None else list(dict.fromkeys(vehicles))


def _claim(
    history: History, sender: Signer, signer: Signer, vehicle: int | None, to: Address | None
) -> Claim:
    pseudonym = signer.address
    earned_wei = history.books.account(pseudonym).earned_wei
    owed_wei = earned_wei - history.events.paid_wei[pseudonym]
    if pseudonym in history.events.revoked:
        return Claim(vehicle, pseudonym, "revoked")
    if owed_wei == 0:
        return Claim(vehicle, pseudonym, "already claimed" if earned_wei else "earned nothing")
    if history.terms.authority in history.events.paid_wei:
        raise CheckError("the time to claim is over, and the trusted party took back the rest")
    due = history.books.entitlement(pseudonym)
    receipt = history.task.claim(sender, history.last, signer, due, to or pseudonym)
    return Claim(vehicle, pseudonym, "paid", owed_wei, receipt.gas)
