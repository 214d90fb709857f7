"""`jobgate groups`."""

from typing import Annotated

import typer

from jobgate.cli.calls import call, pages
from jobgate.cli.operating.queues import Settings, read_settings
from jobgate.cli.output import Format, FormatOption, listing, record, report
from jobgate.transport.calls import path_of

groups = typer.Typer(help="See a queue's groups, pause one, or give it limits of its own.", no_args_is_help=True)
_LIMITS = ("group_running", "group_concurrency", "group_rate_limit")


def _path(queue: str, group: str, *rest: str) -> str:
    if not group:
        raise typer.BadParameter("A group's name must not be empty.")
    return path_of("queues", queue, "groups", group, *rest)


@groups.command("list")
def list_(
    queue: str,
    largest: Annotated[bool, typer.Option("--largest", help="Only the 100 with most jobs waiting.")] = False,
    format: FormatOption = Format.table,
) -> None:
    """List the groups that have unfinished jobs or settings, with what holds each back."""
    found = pages("groups", {"order": "waiting" if largest else "name"}, path=path_of("queues", queue, "groups"))
    rows = found if format is Format.json else (group | group["counts"] for group in found)
    listing(format, "groups", rows, ["name", "ready", "delayed", "blocked", "reserved", "held_by"])


@groups.command()
def show(queue: str, group: str, format: FormatOption = Format.table) -> None:
    """Show a group's settings and counts."""
    record(format, call("GET", _path(queue, group)))


@groups.command("set")
def set_(queue: str, group: str, settings: Settings, format: FormatOption = Format.table) -> None:
    """Change a group's own limits, as in: group_running=20 group_rate_limit=600/60.

    The value `default` goes back to the queue's. Limits that are not named stay.
    """
    change, current = read_settings(settings), call("GET", _path(queue, group))
    record(format, call("PUT", _path(queue, group), {name: current[name] for name in _LIMITS} | change))


@groups.command()
def pause(queue: str, group: str, format: FormatOption = Format.table) -> None:
    """Stop handing out a group's jobs. It still takes new ones."""
    report(format, call("POST", _path(queue, group, "pause"), repeatable=True), f"Paused {group} in {queue}.")


@groups.command()
def resume(queue: str, group: str, format: FormatOption = Format.table) -> None:
    """Hand out a paused group's jobs again."""
    report(format, call("POST", _path(queue, group, "resume"), repeatable=True), f"Resumed {group} in {queue}.")


@groups.command()
def reset(queue: str, group: str, format: FormatOption = Format.table) -> None:
    """Delete a group's own limits and its pause. Its jobs stay."""
    call("DELETE", _path(queue, group))
    report(format, {"reset": group}, f"{group} now has the settings of {queue}.")
