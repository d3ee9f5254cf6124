"""`wayside ledger`: check and use the ledger of a federated run."""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any

import typer

from wayside.errors import InputError, printable, require_extra

app = typer.Typer(no_args_is_help=True)

Run = Annotated[Path, typer.Argument(metavar="DIR", help="A result folder of `federate`.")]
Node = Annotated[
    str | None, typer.Option(metavar="URL", help="An Ethereum node, if the run was kept on one.")
]
Keys = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="The run's private keys.", show_default="where it left them"),
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
OneVehicle = Annotated[int, typer.Option(metavar="N", help="The vehicle, from 0.")]


@app.callback()
def ledger() -> None:
    """Check and use the ledger of a federated run."""
    require_extra("ledger")


@app.command()
def verify(
    run: Run,
    validators: Annotated[
        list[str] | None,
        typer.Option(metavar="ADDRESS,...", help="Demand that just these RSUs were the signers."),
    ] = None,
    head: Annotated[
        str | None, typer.Option(metavar="HASH", help="Demand that the ledger holds this entry.")
    ] = None,
    node: Node = None,
    ipfs: Annotated[
        str | None, typer.Option(metavar="URL", help="A kubo node, if the models are in IPFS.")
    ] = None,
) -> None:
    """Check every block, round, reward and model, and model.safetensors. Needs no secret."""
    from wayside.ledger.verification import verify
    from wayside.progress import warn

    pinned = " ".join(validators).replace(",", " ").split() if validators else None
    found = verify(run, validators=pinned, head=head, node=node, ipfs=ipfs)
    print(f"Verified: {found.rounds} rounds, epsilon {_cell(found.epsilon)}")
    print(f"Model       {found.model}")
    print(f"Head        {found.head}")
    print(f"Validators  {','.join(found.validators)}")
    if found.guarantee:
        print(f"Guarantee   {printable(found.guarantee)}")
    if pinned is None and head is None:
        warn("a history written wholly anew would pass too. Pin --validators or --head.")


@app.command()
def show(
    run: Run,
    rounds: Annotated[bool, typer.Option("--rounds", help="List every entry too.")] = False,
    node: Node = None,
    as_json: Json = False,
) -> None:
    """Say who contributed, who signed, what each vehicle earned, and the gas."""
    from wayside.ledger.overview import show

    found = show(run, node=node)
    if as_json:
        print(json.dumps(found, indent=2))
        return
    last, gas = found["entries"][-1], found["gas"]
    print(f"Contract    {found['contract']} on chain {found['chain_id']} ({found['chain']})")
    print(f"Rounds      {last['round'] - last['closing']}, epsilon {_cell(last['epsilon'])}")
    print(f"Head        {found['head']}")
    print(f"Validators  {','.join(found['validators'])}")
    print(f"Quorum      {found['quorum']} of {len(found['validators'])}")
    print(f"Acceptance  {printable(found['acceptance'])}")
    print(
        f"Pool        {found['pool_wei']:,} wei; {found['allotted_wei']:,} allotted, "
        f"{found['paid_wei']:,} paid"
    )
    print(
        f"Gas         {gas['deploy']:,} to deploy, {gas['enrol']:,} to enrol, "
        f"at most {gas['round_max']:,} a round, {gas['total']:,} in all"
    )
    _print_table(found["rsus"])
    _print_table(found["vehicles"])
    if rounds:
        _print_table(found["entries"], leave_out=("hash",))


@app.command()
def claim(
    run: Run,
    vehicle: Annotated[
        list[int] | None,
        typer.Option(metavar="N", help="A vehicle, from 0. Repeatable.", show_default="all"),
    ] = None,
    vehicle_key: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="One vehicle's key, in place of the run's keys."),
    ] = None,
    to: Annotated[
        str | None,
        typer.Option(metavar="ADDRESS", help="Where to pay.", show_default="the pseudonym"),
    ] = None,
    keys: Keys = None,
    node: Node = None,
    as_json: Json = False,
) -> None:
    """Collect vehicles' rewards, each with its Merkle proof."""
    from wayside.ledger.payments import claim, claim_own

    if vehicle_key is None:
        made = claim(run, vehicle or None, to=to, keys=keys, node=node)
    elif vehicle or keys:
        raise InputError("--vehicle-key names its vehicle. Leave out --vehicle and --keys.")
    else:
        made = [claim_own(run, vehicle_key, to=to, node=node)]
    claims = [each._asdict() for each in made]
    if as_json:
        print(json.dumps(claims, indent=2))
    else:
        print(f"Paid {sum(each['amount_wei'] for each in claims):,} wei")
        _print_table(claims)


@app.command()
def key(
    run: Run,
    vehicle: OneVehicle,
    out: Annotated[Path, typer.Option(metavar="FILE", help="A new file for the key.")],
    keys: Keys = None,
    node: Node = None,
) -> None:
    """As the trusted party, write one vehicle's key, with which its owner can claim."""
    from wayside.ledger.payments import export_key

    pseudonym = export_key(run, vehicle, out, keys=keys, node=node)
    print(f"The key of vehicle {vehicle}, {pseudonym}: {out}. Give it to its owner alone.")


@app.command()
def revoke(
    run: Run,
    vehicle: OneVehicle,
    keys: Keys = None,
    node: Node = None,
) -> None:
    """As the trusted party, bar a vehicle from claiming. This cannot be undone."""
    from wayside.ledger.payments import revoke

    print(f"Revoked vehicle {vehicle}, {revoke(run, vehicle, keys=keys, node=node)}")


@app.command()
def reclaim(run: Run, keys: Keys = None, node: Node = None) -> None:
    """As the trusted party, take back what is unclaimed once the time to claim is over."""
    from wayside.ledger.payments import reclaim

    print(f"Took back {reclaim(run, keys=keys, node=node):,} wei")


def _print_table(rows: Iterable[Mapping[str, Any]], leave_out: Iterable[str] = ()) -> None:
    """Plain columns, never wrapped or cut, since addresses are there to be copied."""
    table = [{key: _cell(row[key]) for key in row if key not in leave_out} for row in rows]
    if table:
        table.insert(0, {key: key for key in table[0]})
        widths = {key: max(len(row[key]) for row in table) for key in table[0]}
        print()
        for row in table:
            print("  ".join(row[key].rjust(width) for key, width in widths.items()))


def _cell(value: Any) -> str:
    match value:
        case None:
            return "none"
        case bool():
            return "yes" if value else "no"
        case int():
            return f"{value:,}"
        case list():
            return ",".join(map(str, value))
    return str(value)
