"""`wayside federate`: run private federated learning."""

import textwrap
from typing import Annotated, Any

import typer

from wayside.cli.options import Out, Overwrite, Set
from wayside.errors import CheckError, InputError, printable


def federate(
    job: Annotated[
        str | None,
        typer.Argument(help="A TOML file.", show_default="city-speeds, which needs no data"),
    ] = None,
    out: Out = None,
    assignments: Set = None,
    overwrite: Overwrite = False,
    scheduler: Annotated[
        str | None,
        typer.Option(metavar="ADDRESS", help="Train the vehicles on this Dask cluster."),
    ] = None,
    audit: Annotated[
        bool, typer.Option("--audit", help="Attack a trial run, and bound its epsilon from below.")
    ] = False,
) -> None:
    """Train one model across vehicles, privately. The same --out resumes a stopped run."""
    from wayside.config import parse_overrides
    from wayside.studies import federate as study

    overrides = parse_overrides(assignments or [])
    if audit and scheduler:
        raise InputError("--audit runs in this process. Leave out --scheduler.")
    if audit:
        found = study.audit(job, overrides=overrides, out=out, overwrite=overwrite)
        _print_audit(found.summary)
        print(f"Audit      {found.folder / 'audit.json'} (keep it to yourself)")
        if found.summary["refuted"]:
            raise CheckError("the audit's lower bound is above the claimed epsilon")
        return
    result = study.federate(
        job, overrides=overrides, scheduler=scheduler, out=out, overwrite=overwrite
    )
    print_run(result.summary)
    print(f"Report     {result.folder / 'report.html'}")


def print_run(summary: dict[str, Any]) -> None:
    from wayside.report.federation import facts, finding

    print(finding(summary), summary["guarantee"], sep="\n", end="\n\n")
    for name, value in facts(summary).items():
        print(f"{name:10} {value}")
    if features := summary.get("features"):
        print(f"Features   {printable(textwrap.shorten(', '.join(features), 200))}")
    if "ledger" in summary:
        print(f"Ledger     head {summary['ledger']['head']}")


def _print_audit(summary: dict[str, Any]) -> None:
    claimed = summary["epsilon"]
    print("Claimed    " + ("no guarantee" if claimed is None else f"epsilon at most {claimed:.3f}"))
    for name, attack in summary["attacks"].items():
        print(
            f"{name.capitalize():10} epsilon at least {attack['epsilon_lower_bound']:.3f}: "
            f"{attack['right']} of {attack['guesses']} guesses right"
        )
    print(f"Confidence {summary['confidence']:.0%}, for both bounds together")
