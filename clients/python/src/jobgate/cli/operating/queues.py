"""`jobgate queues`."""

from typing import Annotated, Any

import typer

from jobgate.cli.calls import call, pages
from jobgate.cli.output import Format, FormatOption, listing, record, report
from jobgate.transport.calls import path_of
from jobgate.transport.raw_json import checked

queues = typer.Typer(help="See, configure, pause and resume queues. Alone, it lists them.")
Settings = Annotated[list[str], typer.Argument(metavar="NAME=VALUE...")]


@queues.callback(invoke_without_command=True)
def _alone(context: typer.Context, format: FormatOption = Format.table) -> None:
    if context.invoked_subcommand is None:
        list_(format)


@queues.command("list")
def list_(format: FormatOption = Format.table) -> None:
    """List queues with their counts."""
    found = pages("queues", {"fresh": True})
    rows = found if format is Format.json else (queue | queue["counts"] for queue in found)
    columns = ["name", "paused", "ready", "delayed", "blocked", "reserved", "failed", "oldest_ready_seconds"]
    listing(format, "queues", rows, columns)


@queues.command()
def show(queue: str, format: FormatOption = Format.table) -> None:
    """Show a queue's settings and counts."""
    record(format, call("GET", path_of("queues", queue), fresh=True))


@queues.command("set")
def set_(queue: str, settings: Settings, format: FormatOption = Format.table) -> None:
    """Change settings, as in: concurrency=5 rate_limit=100/60 group_rate_limit=5/1 retry.factor=3.

    A rate limit is JOBS/SECONDS, and limits is a list with commas. The value `default` restores a default.
    """
    record(format, call("PATCH", path_of("queues", queue), read_settings(settings)))


def read_settings(settings: list[str]) -> dict[str, Any]:
    change: dict[str, Any] = {}
    for setting in settings:
        name, found, text = setting.partition("=")
        if not (found and text):
            raise typer.BadParameter(f"A setting must be NAME=VALUE, as in concurrency=5; got {setting!r}.")
        outer, _, inner = name.replace("-", "_").partition(".")
        if outer in ("rate_limit", "group_rate_limit") and "/" in text:
            change[outer] = dict(zip(("jobs", "per_seconds"), text.split("/", 1), strict=True))
        elif name == "limits" and text != "default" and not text.startswith("["):
            change[name] = [limit.strip() for limit in text.split(",")]
        elif not inner:
            change[outer] = _value(text)
        elif isinstance(change.setdefault(outer, {}), dict):
            change[outer][inner] = _value(text)
        else:
            raise typer.BadParameter(f"{outer} is given both whole and in part.")
    return change


def _value(text: str) -> object:
    try:
        return None if text == "default" else checked(text)
    except ValueError:
        return text  # the gateway says what is allowed


@queues.command()
def pause(queue: str, format: FormatOption = Format.table) -> None:
    """Stop handing out a queue's jobs. It still takes new ones."""
    report(format, call("POST", path_of("queues", queue, "pause"), repeatable=True), f"Paused {queue}.")


@queues.command()
def resume(queue: str, format: FormatOption = Format.table) -> None:
    """Hand out a paused queue's jobs again."""
    report(format, call("POST", path_of("queues", queue, "resume"), repeatable=True), f"Resumed {queue}.")


@queues.command()
def delete(queue: str, format: FormatOption = Format.table) -> None:
    """Delete a queue that has no unfinished or failed job."""
    call("DELETE", path_of("queues", queue))
    report(format, {"deleted": queue}, f"Deleted {queue}.")
