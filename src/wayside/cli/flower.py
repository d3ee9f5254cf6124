"""`wayside flower`: federated learning on real devices."""

from pathlib import Path
from typing import Annotated

import typer

from wayside.cli.federate import print_run
from wayside.cli.options import Out, Overwrite, Set
from wayside.errors import require_extra

app = typer.Typer(no_args_is_help=True)

JobFile = Annotated[str, typer.Argument(metavar="JOB", help="A TOML file, as for `federate`.")]
_SERVER_HELP = "The server's folder, from `enrol`."


@app.callback()
def flower() -> None:
    """Train one model across real devices, privately, over Flower."""
    require_extra("flower")


@app.command()
def enrol(
    job: JobFile,
    devices: Annotated[int, typer.Option(metavar="N", help="How many.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="A new folder for all of theirs.")],
    address: Annotated[
        str, typer.Option(metavar="HOST:PORT", help="Where devices reach the SuperLink.")
    ] = "127.0.0.1:9092",
    smallest_cohort: Annotated[
        int, typer.Option(metavar="N", help="A device joins no sum that opens with fewer.")
    ] = 3,
    assignments: Set = None,
) -> None:
    """Make the server's folder, and for each device an identity and the budget for one run."""
    from wayside.config import parse_overrides
    from wayside.live.flower.enrol import enrol as run

    limits = run(
        job,
        overrides=parse_overrides(assignments or []),
        devices=devices,
        out=out,
        address=address,
        smallest_cohort=smallest_cohort,
    )
    budget = f"epsilon {limits.epsilon:g} by {limits.unit}, over {limits.steps} steps"
    print(f"Server     {out / 'server'}")
    print(f"Devices    {out / 'device-0'} to device-{devices - 1}: move each to its own device")
    print(f"Limits     {budget if limits.privacy.enabled else 'no noise, and no guarantee'}")


@app.command()
def link(
    server: Annotated[Path, typer.Argument(metavar="DIR", help=_SERVER_HELP)],
    host: Annotated[str, typer.Option(metavar="ADDRESS", help="Where to listen.")] = "127.0.0.1",
) -> None:
    """Run the SuperLink, under TLS."""
    from wayside.live.flower.link import serve_link

    serve_link(server, host)


@app.command()
def node(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="This device's folder.")],
    data: Annotated[
        str, typer.Option(metavar="FILE", help="Its private records, of the job's kind.")
    ],
    model: Annotated[
        str | None,
        typer.Option(metavar="FILE.py:CLASS", help="Its copy of the job's own model, if any."),
    ] = None,
) -> None:
    """Run one device's SuperNode."""
    from wayside.live.flower.node import serve_node

    serve_node(folder, data, model)


@app.command()
def run(
    job: JobFile,
    server: Annotated[Path, typer.Option(metavar="DIR", help=_SERVER_HELP)],
    out: Out = None,
    assignments: Set = None,
    overwrite: Overwrite = False,
    patience: Annotated[
        float, typer.Option(metavar="SECONDS", help="How long to wait for a device at each step.")
    ] = 120,
) -> None:
    """Run a job on the devices. The same command resumes a stopped run."""
    from wayside.config import parse_overrides
    from wayside.studies.federate import federate_devices

    overrides = parse_overrides(assignments or [])
    result = federate_devices(
        job, overrides=overrides, server=server, patience_s=patience, out=out, overwrite=overwrite
    )
    print_run(result.summary)
    print(f"Report     {result.folder / 'report.html'}")
