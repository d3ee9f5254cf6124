"""`wayside serve`: run one live role."""

from pathlib import Path
from typing import Annotated

import typer

from wayside.cli.options import OnePolicy, ScenarioArgument, Set
from wayside.errors import require_extra

app = typer.Typer(no_args_is_help=True)

Identity = Annotated[
    Path, typer.Option(metavar="DIR", help="Credentials from `wayside identity issue`.")
]
Host = Annotated[str, typer.Option(metavar="ADDRESS", help="Where to listen.")]
Port = Annotated[int, typer.Option(metavar="N", help="With 0, any that is free.")]
UntilEof = Annotated[bool, typer.Option("--until-eof", help="Stop when standard input closes.")]


@app.callback()
def serve() -> None:
    """Run the controller or an edge server."""
    require_extra("live")


@app.command()
def controller(
    scenario: ScenarioArgument,
    identity: Identity,
    policy: OnePolicy = "greedy",
    host: Host = "127.0.0.1",
    port: Port = 8443,
    vehicles: Annotated[int, typer.Option(metavar="N", help="The most tracked at once.")] = 10_000,
    seed: Annotated[int, typer.Option(metavar="N", help="Of the policy and the radio map.")] = 0,
    assignments: Set = None,
    until_eof: UntilEof = False,
) -> None:
    """Place vehicles' tasks by a policy, balance the RSUs and send out UAVs."""
    from wayside.config import parse_overrides
    from wayside.live.controller import serve_controller
    from wayside.live.server import Listen

    serve_controller(
        scenario,
        identity,
        policy,
        listen=Listen(host, port, until_eof),
        vehicles=vehicles,
        seed=seed,
        overrides=parse_overrides(assignments or ()),
    )


@app.command()
def edge(
    scenario: ScenarioArgument,
    identity: Identity,
    functions: Annotated[
        str, typer.Option(metavar="FILE.py:NAME", help="A dict of all the functions it may run.")
    ],
    controller: Annotated[str, typer.Option(metavar="URL")] = "https://127.0.0.1:8443",
    host: Host = "127.0.0.1",
    port: Port = 0,
    url: Annotated[
        str | None,
        typer.Option("--url", help="Where others reach it.", show_default="where it listens"),
    ] = None,
    queue: Annotated[int, typer.Option(metavar="N", help="The most fragments in hand.")] = 256,
    assignments: Set = None,
    until_eof: UntilEof = False,
) -> None:
    """Run sealed fragments as an RSU, a UAV, the cloud or a neighbour, as the credentials say."""
    from wayside.config import parse_overrides
    from wayside.live.edge import serve_edge
    from wayside.live.server import Listen
    from wayside.usercode import load_object

    serve_edge(
        scenario,
        identity,
        load_object(functions),
        controller=controller,
        listen=Listen(host, port, until_eof),
        url=url,
        queue=queue,
        overrides=parse_overrides(assignments or ()),
    )
