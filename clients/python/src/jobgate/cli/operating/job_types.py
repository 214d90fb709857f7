"""`jobgate types`."""

from collections.abc import Iterable
from typing import Annotated

import typer

from jobgate.cli.calls import call, given, pages
from jobgate.cli.files import json_argument
from jobgate.cli.output import Column, Format, FormatOption, Row, record, report, say, say_json, table
from jobgate.transport.calls import path_of

types = typer.Typer(help="See job types, and register and retire their versions. Alone, it lists them.")
_UNFINISHED = ("delayed", "ready", "blocked", "reserved")


def _versions(found: Iterable[Row], *more: Column) -> None:
    rows = [{"type": kind["type"]} | version for kind in found for version in kind["versions"] or [{}]]
    columns: list[Column] = [
        *("type", "version", "status"),
        ("unfinished", lambda row: sum(row.get("counts", {}).get(state, 0) for state in _UNFINISHED)),
        ("failed", lambda row: row.get("counts", {}).get("failed", 0)),
        ("readers", lambda row: len(row.get("readers", ()))),
        *("safe_to_write", "safe_to_retire"),
    ]
    table(rows, [*columns, *more], "No types.")


@types.callback(invoke_without_command=True)
def _alone(context: typer.Context, format: FormatOption = Format.table) -> None:
    if context.invoked_subcommand is None:
        list_(format)


@types.command("list")
def list_(format: FormatOption = Format.table) -> None:
    """List each version of each type, and whether it is safe to write or to retire."""
    found = list(pages("types", {"fresh": True}))
    if format is Format.json:
        say_json({"types": found})
    else:
        _versions(found)


@types.command()
def show(type: str, format: FormatOption = Format.table) -> None:
    """Show a type, with the workers that hold up each version."""
    found = call("GET", path_of("types", type), fresh=True)
    record(format, {name: value for name, value in found.items() if name != "versions" or format is Format.json})
    if format is Format.table:
        say("")
        _versions([found], "lagging_workers", "undeclared_workers")


@types.command("set")
def set_(
    type: str,
    version: int,
    schema: Annotated[str | None, typer.Option(help="A JSON Schema, or @FILE.")] = None,
    status: Annotated[str | None, typer.Option(help="active, draining or retired.")] = None,
    format: FormatOption = Format.table,
) -> None:
    """Register a version, or change its schema or status."""
    change = given({"schema": None if schema is None else json_argument(schema, "--schema"), "status": status})
    saved = call("PATCH", path_of("types", type, "versions", version), change)
    report(format, saved, f"Version {version} of {type} is {saved['status']}.")


@types.command()
def delete(type: str, format: FormatOption = Format.table) -> None:
    """Delete a type that no unfinished or failed job and no schedule has."""
    call("DELETE", path_of("types", type))
    report(format, {"deleted": type}, f"Deleted {type}.")
