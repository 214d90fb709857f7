"""The `jobgate` command."""

import typer

from jobgate.cli import server

app = typer.Typer(help="An HTTP job-queue gateway.", no_args_is_help=True, pretty_exceptions_enable=False)
app.command()(server.serve)
app.add_typer(server.db, name="db")


def main() -> None:
    app()
