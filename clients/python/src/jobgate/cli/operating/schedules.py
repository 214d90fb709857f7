"""`jobgate schedules`."""

from typing import Annotated

import typer
from typer import Argument, Option

from jobgate.cli.calls import call, given, pages, post_once
from jobgate.cli.files import json_argument
from jobgate.cli.output import Column, Format, FormatOption, listing, record, report
from jobgate.transport.calls import path_of

schedules = typer.Typer(help="Make jobs by the clock.", no_args_is_help=True)


@schedules.command("list")
def list_(format: FormatOption = Format.table) -> None:
    """List schedules."""
    columns: list[Column] = [
        *("name", "cron", "timezone"),
        ("type", lambda schedule: schedule["job"]["type"]),
        ("next_run", lambda schedule: schedule["next_runs"][:1]),
        *("last_run_at", "paused"),
    ]
    listing(format, "schedules", pages("schedules"), columns)


@schedules.command()
def show(name: str, format: FormatOption = Format.table) -> None:
    """Show a schedule and its next five runs."""
    record(format, call("GET", path_of("schedules", name)))


@schedules.command("set")
def set_(
    name: str,
    cron: Annotated[str, Argument(help="Five fields, or six with seconds first. Quote it.")],
    type: str,
    payload: Annotated[str | None, Argument(help="JSON, or @FILE.")] = None,
    timezone: str = "UTC",
    missed: Annotated[str, Option(help="Which ticks to make up: latest, skip or all.")] = "latest",
    version: int | None = None,
    queue: str | None = None,
    group: str | None = None,
    priority: int | None = None,
    timeout: Annotated[str | None, Option(metavar="SECONDS", help="The time limit of each attempt.")] = None,
    unique_key: Annotated[str | None, Option(help="Skips a tick while the last one's job is unfinished.")] = None,
    unique_for: Annotated[str | None, Option(metavar="SECONDS", help="Also skips ticks that long after a job.")] = None,
    format: FormatOption = Format.table,
) -> None:
    """Make or replace a schedule. One that is paused stays so."""
    document = None if payload is None else json_argument(payload, "The payload")
    job = {"type": type, "payload": document, "timeout_seconds": timeout, "unique_for_seconds": unique_for}
    options = {"version": version, "queue": queue, "group": group, "priority": priority, "unique_key": unique_key}
    body = {"cron": cron, "timezone": timezone, "missed": missed, "job": given(job | options)}
    record(format, call("PUT", path_of("schedules", name), body))


@schedules.command()
def change(
    name: str,
    cron: Annotated[str | None, Option(help="Five fields, or six with seconds first. Quote it.")] = None,
    timezone: str | None = None,
    missed: Annotated[str | None, Option(help="Which ticks to make up: latest, skip or all.")] = None,
    format: FormatOption = Format.table,
) -> None:
    """Change when a schedule ticks, and leave its job as it is."""
    body = given({"cron": cron, "timezone": timezone, "missed": missed})
    record(format, call("PATCH", path_of("schedules", name), body))


@schedules.command()
def pause(name: str, format: FormatOption = Format.table) -> None:
    """Stop a schedule's ticks."""
    report(format, call("POST", path_of("schedules", name, "pause"), repeatable=True), f"Paused {name}.")


@schedules.command()
def resume(name: str, format: FormatOption = Format.table) -> None:
    """Start a paused schedule's ticks again."""
    report(format, call("POST", path_of("schedules", name, "resume"), repeatable=True), f"Resumed {name}.")


@schedules.command()
def run(name: str, format: FormatOption = Format.table) -> None:
    """Make a schedule's job now, and print its id."""
    made = post_once(path_of("schedules", name, "run"))
    report(format, made, made["id"])


@schedules.command()
def delete(name: str, format: FormatOption = Format.table) -> None:
    """Delete a schedule. The jobs that it made stay."""
    call("DELETE", path_of("schedules", name))
    report(format, {"deleted": name}, f"Deleted {name}.")
