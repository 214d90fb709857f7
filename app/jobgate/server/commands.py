"""The commands that run a gateway or work on its database. They load the server's code only when they run."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from jobgate.settings import Settings

db = typer.Typer(help="Work on the database at JOBGATE_DATABASE_URL.", no_args_is_help=True)


@contextmanager
def configured() -> Iterator["Settings"]:
    """Gives the settings, with logging set up. What stops start-up becomes one line and the exit code 1."""
    from jobgate.logs import configure_logging
    from jobgate.rules.errors import StartupError
    from jobgate.settings import load_settings

    try:
        settings = load_settings()
        configure_logging(settings.log_level)
        yield settings
    except StartupError as error:
        typer.echo(f"jobgate: {error}", err=True)
        raise typer.Exit(1) from None


def serve(
    host: Annotated[str, typer.Option(help="Any but loopback needs a root key.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes a free one.")] = 7470,
    processes: Annotated[int, typer.Option(min=1, max=256, help="Gateways that share the port.")] = 1,
    migrate: Annotated[bool, typer.Option(help="Bring the database's schema up to date first.")] = True,
    tls_cert: Annotated[
        Path | None, typer.Option(exists=True, dir_okay=False, help="Serve HTTPS with this certificate chain, in PEM.")
    ] = None,
    tls_key: Annotated[
        Path | None, typer.Option(exists=True, dir_okay=False, help="Its private key, unless that is in the same file.")
    ] = None,
) -> None:
    """Run the gateway."""
    from jobgate.telemetry.tracing import drop_unknown_propagators

    if tls_key and not tls_cert:
        raise typer.BadParameter("It needs --tls-cert too.", param_hint="--tls-key")
    with configured() as settings:
        drop_unknown_propagators()
        from jobgate.server import runner

        tls = runner.Tls(tls_cert, tls_key) if tls_cert else None
        runner.serve(settings, host, port, processes=processes, migrate=migrate, tls=tls)


@db.command()
def upgrade() -> None:
    """Bring the schema up to date, as a deploy step before `serve --no-migrate`."""
    from jobgate.service.lifecycle import prepare_database

    with configured() as settings:
        asyncio.run(prepare_database(settings, migrate=True))
    typer.echo("The schema is up to date.")


@db.command()
def distribute(
    shards: Annotated[int, typer.Option(min=1, max=1024, help="Of each table. Only the first run sets it.")] = 32,
) -> None:
    """Shard a database on a Citus coordinator by tenant. Calls wait or get 503 while its rows are copied."""
    from jobgate.service import lifecycle

    with configured() as settings:
        names = asyncio.run(lifecycle.distribute(settings, shards))
    typer.echo(f"Sharded {len(names)} tables by tenant." if names else "Every table is sharded already.")


@db.command()
def recount() -> None:
    """Count the jobs again, after rows were changed by hand. Each tenant's writes wait while it is counted."""
    from jobgate.service import lifecycle

    with configured() as settings:
        typer.echo(f"Corrected {asyncio.run(lifecycle.correct_counts(settings))} counts.")
