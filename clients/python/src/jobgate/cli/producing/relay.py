"""`jobgate relay`."""

import re
import signal
from contextlib import suppress
from enum import StrEnum
from typing import Annotated

import typer
from typer import Option

from jobgate.cli.output import log_to_stderr, say
from jobgate.installation import require


class Engine(StrEnum):
    sqlite = "sqlite"
    postgresql = "postgresql"
    mysql = "mysql"


def relay(
    database: Annotated[str | None, Option(envvar="JOBGATE_OUTBOX_URL", help="The application's database.")] = None,
    table: str = "jobgate_outbox",
    ddl: Annotated[Engine | None, Option(help="Print the table's definition for this engine, and exit.")] = None,
    interval: Annotated[float, Option(min=0.01, max=3600, help="Seconds between looks at an empty table.")] = 0.25,
    stop_when_empty: Annotated[bool, Option("--stop-when-empty", help="Exit when no row is left to send.")] = False,
) -> None:
    """Enqueue the rows of an application's outbox table, each exactly once."""
    require("sqlalchemy", "sqlalchemy", "The relay")
    import asyncio

    from jobgate.relay.forwarding import forward
    from jobgate.relay.outbox import definition

    if not re.fullmatch(r"([A-Za-z_]\w{0,62}\.)?[A-Za-z_]\w{0,49}", table, re.ASCII):
        raise typer.BadParameter("--table must be NAME or SCHEMA.NAME, of letters, digits and '_', at most 50 long.")
    if ddl:
        say(definition(ddl, table))
        return
    if not database:
        raise typer.BadParameter("Set JOBGATE_OUTBOX_URL or --database to the database that holds the outbox table.")
    log_to_stderr()
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))  # stopping anywhere is safe
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        asyncio.run(forward(database, table, interval, stop_when_empty))
