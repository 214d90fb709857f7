"""`jobgate limits`."""

from typing import Annotated, Any

import typer

from jobgate.cli.calls import call, pages
from jobgate.cli.output import Format, FormatOption, listing, record, report
from jobgate.transport.calls import path_of

limits = typer.Typer(help="See and set the limits that queues share. Alone, it lists them.")


@limits.callback(invoke_without_command=True)
def _alone(context: typer.Context, format: FormatOption = Format.table) -> None:
    if context.invoked_subcommand is None:
        list_(format)


@limits.command("list")
def list_(format: FormatOption = Format.table) -> None:
    """List shared limits with what is in use."""
    found = pages("limits")
    rows = found if format is Format.json else map(_row, found)
    listing(format, "limits", rows, ["name", "concurrency", "reserved", "rate_limit", "units", "queues"])


def _row(limit: dict[str, Any]) -> dict[str, Any]:
    rate, used = limit["rate_limit"], limit["in_use"] or {"reserved": None, "units": None}
    return limit | used | {"rate_limit": rate and f"{rate['units']}/{rate['per_seconds']}"}


@limits.command()
def show(name: str, format: FormatOption = Format.table) -> None:
    """Show a shared limit."""
    record(format, call("GET", path_of("limits", name)))


@limits.command()
def put(
    name: str,
    concurrency: Annotated[int | None, typer.Option(help="Most jobs reserved at once.")] = None,
    rate_limit: Annotated[str | None, typer.Option(metavar="UNITS/SECONDS", help="As in 90000/60.")] = None,
    format: FormatOption = Format.table,
) -> None:
    """Make a shared limit, or replace it whole. Queues join it with: jobgate queues set QUEUE limits=NAME."""
    if rate_limit is not None and "/" not in rate_limit:
        raise typer.BadParameter(f"A rate limit must be UNITS/SECONDS, as in 90000/60; got {rate_limit!r}.")
    rate = rate_limit and dict(zip(("units", "per_seconds"), rate_limit.split("/", 1), strict=True))
    record(format, call("PUT", path_of("limits", name), {"concurrency": concurrency, "rate_limit": rate}))


@limits.command()
def delete(name: str, format: FormatOption = Format.table) -> None:
    """Delete a shared limit that no queue names."""
    call("DELETE", path_of("limits", name))
    report(format, {"deleted": name}, f"Deleted {name}.")
