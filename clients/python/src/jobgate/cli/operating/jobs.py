"""`jobgate jobs`."""

import uuid
from typing import Annotated, Any

import typer
from typer import Option

from jobgate.cli.calls import call, given
from jobgate.cli.files import json_argument
from jobgate.cli.operating.history import history
from jobgate.cli.operating.selection import (
    All,
    DryRun,
    Filter,
    FromStart,
    Ids,
    Limit,
    States,
    WithPayloads,
    as_query,
    bulk_body,
    filtered,
    list_jobs,
    run_bulk,
)
from jobgate.cli.output import Column, CommandError, Format, FormatOption, counted, record, report, safe, say, say_json
from jobgate.transport.calls import path_of
from jobgate.transport.raw_json import one_line

jobs = typer.Typer(help="Find, count, follow, signal, retry, cancel, move and migrate jobs.", no_args_is_help=True)


@jobs.command("list")
@filtered
def list_(
    chosen: Filter,
    state: States = None,
    limit: Limit = 100,
    payloads: WithPayloads = False,
    format: FormatOption = Format.table,
) -> None:
    """List jobs, newest first."""
    columns: list[Column] = ["id", "queue", "type", "version", "state", "attempt", "group", "created_at"]
    list_jobs(chosen | given({"state": state}), limit, payloads, format, columns)


@jobs.command()
@filtered
def count(chosen: Filter, state: States = None, format: FormatOption = Format.table) -> None:
    """Count jobs, by state."""
    found = call("GET", "/v1/jobs/count", **as_query(chosen | given({"state": state})))
    record(format, found if format is Format.json else {"count": found["count"], **found["counts"]})


@jobs.command()
def show(
    id: str,
    wait: Annotated[float, Option(min=0, max=60, help="Seconds to wait for it to finish.")] = 0,
    format: FormatOption = Format.table,
) -> None:
    """Show one job, with its payload and errors."""
    job = call("GET", path_of("jobs", id), wait_seconds=wait)
    errors = job.pop("errors") if format is Format.table else []
    record(format, job)
    for error in errors:
        say("\n" + safe(f"Attempt {error['attempt']} at {error['at']}: {error['code']}: {error['message'] or '-'}"))
        for line in (error["trace"] or "").splitlines():
            say(f"  {safe(line)}")


jobs.command()(history)


@jobs.command()
def signal(
    id: str,
    name: str,
    value: Annotated[str | None, typer.Argument(help="JSON, or @FILE. By default null.")] = None,
    format: FormatOption = Format.table,
) -> None:
    """Send a signal, which wakes a job that waits for that name. The first value for a name stands."""
    body = {} if value is None else {"value": json_argument(value, "The value")}
    reply = call("POST", path_of("jobs", id, "signals", name), body, repeatable=True)
    outcome = "already had this signal, and keeps its first value" if reply["duplicate"] else "has the signal"
    report(format, reply, f"Job {reply['id']} {outcome}. It is {reply['state']}.")


@jobs.command()
def retry(
    id: str,
    payload: Annotated[str | None, Option(help="A corrected payload, as JSON or @FILE.")] = None,
    ignore_expiry: Annotated[bool, Option("--ignore-expiry", help="Retry it even past its expires_at.")] = False,
    from_start: FromStart = False,
    format: FormatOption = Format.table,
) -> None:
    """Run one failed, cancelled or delayed job now. For many, use `jobgate failed retry`."""
    corrected = None if payload is None else json_argument(payload, "--payload")
    if corrected and corrected.text.strip() == "null":
        raise CommandError("--payload cannot be null. Give {} for an empty one, or leave it out to keep the job's own.")
    how = {"payload": corrected, "ignore_expiry": ignore_expiry, "from_start": from_start or None}
    job = call("POST", path_of("jobs", id, "retry"), given(how))
    report(format, job, f"Job {job['id']} is {job['state']}.")


@jobs.command()
@filtered
def cancel(
    chosen: Filter,
    ids: Ids = None,
    state: States = None,
    all: All = False,
    force: Annotated[bool, Option("--force", help="Cancel running jobs at once, without their workers.")] = False,
    dry_run: DryRun = False,
    format: FormatOption = Format.table,
) -> None:
    """Cancel unfinished jobs. A running one is asked to stop."""
    body = bulk_body(chosen | given({"state": state}), ids, all) | given({"force": force or None})
    run_bulk("cancel", "Cancelled", body, dry_run, format)


@jobs.command()
@filtered
def move(
    chosen: Filter,
    ids: Ids = None,
    state: States = None,
    all: All = False,
    to_queue: Annotated[str | None, Option(help="Without it, dead letters go back to where they failed.")] = None,
    ignore_expiry: Annotated[bool, Option("--ignore-expiry", help="Also move jobs that have expired.")] = False,
    dry_run: DryRun = False,
    format: FormatOption = Format.table,
) -> None:
    """Move waiting jobs to another queue, or send dead letters back."""
    how = given({"to_queue": to_queue, "ignore_expiry": ignore_expiry or None})
    run_bulk("move", "Moved", bulk_body(chosen | given({"state": state}), ids, all) | how, dry_run, format)


@jobs.command()
@filtered
def migrate(
    chosen: Filter,
    ids: Ids = None,
    state: States = None,
    to_type: str | None = None,
    to_version: int | None = None,
    patch: Annotated[str | None, Option(help="A JSON Patch for each payload, or @FILE.")] = None,
    idempotency_key: Annotated[str | None, Option(help="Makes running the command again safe for 24 hours.")] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Try it on up to 1,000 jobs and change nothing.")] = False,
    format: FormatOption = Format.table,
) -> None:
    """Move the waiting and failed jobs of one --type and --version to another.

    It sends an idempotency key, and prints that first if there is a patch, so
    that you can run the command again with it.
    """
    if not {"type", "version"} <= chosen.keys():
        raise typer.BadParameter("Give the --type and the --version to migrate from.")
    change = {"to": given({"type": to_type, "version": to_version}), "patch": patch and json_argument(patch, "--patch")}
    body = bulk_body(chosen | given({"state": state}), ids, False) | given(change)
    if dry_run:
        _report_trial(format, call("POST", "/v1/jobs/migrate", body | {"dry_run": True}, repeatable=True))
        return
    key = idempotency_key or uuid.uuid4().hex
    if patch and not idempotency_key:
        say(f"To run this again and patch no job twice, add --idempotency-key {key}", err=True)
    run_bulk("migrate", "Migrated", body | {"idempotency_key": key}, False, format)


def _report_trial(format: Format, reply: dict[str, Any]) -> None:
    """Exits with 1 if a job would be skipped, as the migration itself does."""
    trial = reply["trial"]
    lines = [f"{counted(reply['matched'])} matched, and {trial['fit']:,} of the {trial['tried']:,} tried would fit."]
    for cause in trial["unfit"]:
        lines.append(f"{counted(cause['count'])} would be skipped, such as {cause['sample_id']}. {cause['detail']}")
    if example := trial["example"]:
        lines += [f"Before: {one_line(example['before'])}", f"After:  {one_line(example['after'])}"]
    if format is Format.json:
        say_json({"matched": reply["matched"], "trial": trial})
    else:
        say("\n".join(map(safe, [*lines, *trial["warnings"], "Nothing was changed."])))
    if trial["unfit"]:
        raise typer.Exit(1)
