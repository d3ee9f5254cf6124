"""`wayside identity`: the trusted party's two commands."""

from pathlib import Path
from typing import Annotated

import typer

from wayside.errors import require_extra

app = typer.Typer(no_args_is_help=True, help="Issue and revoke the live roles' certificates.")

Role = Annotated[
    str, typer.Argument(metavar="ROLE", help="vehicle, rsu, uav, cloud, controller or monitor.")
]
Name = Annotated[str, typer.Argument(metavar="NAME", help="Its name. An RSU has its site's.")]
Authority = Annotated[Path, typer.Option(metavar="DIR", help="The trusted party's own folder.")]


@app.command()
def issue(
    role: Role,
    name: Name,
    out: Annotated[Path, typer.Option(metavar="DIR", help="A new folder for the credentials.")],
    authority: Authority = Path("authority"),
    days: Annotated[float, typer.Option(metavar="N", help="How long they last.")] = 365,
) -> None:
    """Make a key and a certificate. The first use founds the authority."""
    from wayside.live.authority import AUTHORITY_KEY
    from wayside.live.authority import issue as run

    founded = not (authority / AUTHORITY_KEY).exists()
    run(authority, role, name, out, days)
    if founded:
        print(f"Founded a new authority in {authority}. Keep that folder secret.")
    print(f"Credentials of {role} {name}: {out}")


@app.command()
def revoke(
    role: Role,
    name: Name,
    authority: Authority = Path("authority"),
    controller: Annotated[
        str | None, typer.Option(metavar="URL", help="The controller, which tells all the others.")
    ] = None,
) -> None:
    """Revoke every certificate issued under a name."""
    from wayside.live.authority import revoke as run

    print(f"Revoked {role} {name} in {(file := run(authority, role, name))}")
    if controller is None:
        print(f"It takes effect once you copy {file.name} into the controller's credentials.")
    else:
        require_extra("live")
        from wayside.live.publishing import publish_revocations

        publish_revocations(authority, controller)
        print("The controller has the new list.")
