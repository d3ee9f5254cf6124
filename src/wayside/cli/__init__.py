"""The `wayside` command. Each module here is a thin call of one Python function.

A command imports what it runs inside its body, so that `--help` stays quick.
"""

import sys

import typer

from wayside.cli.classify import classify
from wayside.cli.compare import compare
from wayside.cli.federate import federate
from wayside.cli.flower import app as flower_app
from wayside.cli.identity import app as identity_app
from wayside.cli.init import init
from wayside.cli.ledger import app as ledger_app
from wayside.cli.plan import plan
from wayside.cli.serve import app as serve_app
from wayside.cli.study import study
from wayside.cli.testbed import run_testbed
from wayside.cli.trace import trace
from wayside.cli.train import train
from wayside.errors import CheckError, InputError, printable

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)


@app.callback()
def wayside() -> None:
    """Private vehicular edge computing, in simulation on real traffic."""


app.command()(compare)
app.command()(init)
app.command()(trace)
app.command()(train)
app.command()(federate)
app.command()(study)
app.command()(plan)
app.command("testbed")(run_testbed)
app.add_typer(serve_app, name="serve")
app.add_typer(flower_app, name="flower")
app.add_typer(identity_app, name="identity")
app.add_typer(ledger_app, name="ledger")
app.add_typer(classify, name="classify")


def main() -> None:
    try:
        app()
    except (InputError, OSError) as error:
        _stop(f"Error: {error}", 2)
    except CheckError as error:
        _stop(f"Failed: {error}", 1)


def _stop(message: str, status: int) -> None:
    print(printable(message, keep="\n"), file=sys.stderr)
    sys.exit(status)
