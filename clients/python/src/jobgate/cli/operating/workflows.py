"""`jobgate workflows`."""

import uuid
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from jobgate.cli.calls import call, given, pages
from jobgate.cli.files import json_argument
from jobgate.cli.operating.selection import FromStart, Limit, States, note_if_cut_short, report_skipped
from jobgate.cli.output import (
    Column,
    CommandError,
    Format,
    FormatOption,
    Row,
    counted,
    listing,
    progress,
    record,
    report,
    say,
    say_json,
    table,
)
from jobgate.transport.calls import path_of
from jobgate.transport.raw_json import RawJson, members

workflows = typer.Typer(help="Submit, follow and mend workflows.", no_args_is_help=True)
Id = Annotated[str, Argument(metavar="ID")]
Wait = Annotated[bool, Option("--wait", help="Wait for its end, and exit with 1 unless it has succeeded.")]
_FINISHED = ("succeeded", "failed", "cancelled")
_REDRAW_SECONDS = 1


def _jobs(workflow: Row) -> tuple[int, int]:
    """How many are finished, and how many there are."""
    counts = [step["counts"] for step in workflow["steps"].values()]
    return sum(each[state] for each in counts for state in _FINISHED), sum(sum(each.values()) for each in counts)


def _waited(workflow: dict[str, Any]) -> dict[str, Any]:
    shown, total = 0, _jobs(workflow)[1]
    with progress("Finished jobs", total) as advance:
        while True:
            done, total = _jobs(workflow)
            advance(done - shown, total)
            shown = done
            if workflow["state"] != "running":
                return workflow
            workflow = call("GET", path_of("workflows", workflow["id"]), wait_seconds=_REDRAW_SECONDS)


def _show(workflow: dict[str, Any], wait: bool, format: Format) -> None:
    if wait:
        workflow = _waited(workflow)
    if format is Format.json:
        say_json(workflow)
    else:
        record(format, {name: value for name, value in workflow.items() if name != "steps"})
        say("")
        steps = [step | step["counts"] | {"step": name} for name, step in workflow["steps"].items()]
        columns: list[Column] = [
            "step",
            ("state", lambda step: step["state"] + _remark(step)),
            *("after", "when", "blocked", "delayed", "ready", "reserved", *_FINISHED),
        ]
        table(steps, columns, "No steps.")
    if wait and workflow["state"] != "succeeded":
        raise typer.Exit(1)


def _remark(step: Row) -> str:
    remark = "open" if step["open"] else step["error_code"]
    return f" ({remark})" if remark else ""


@workflows.command("list")
def list_(
    state: States = None, name: str | None = None, limit: Limit = 100, format: FormatOption = Format.table
) -> None:
    """List workflows, newest first."""
    found = list(pages("workflows", {"state": state, "name": name}, limit or None))
    jobs: Column = ("finished_jobs", lambda workflow: "{:,} of {:,}".format(*_jobs(workflow)))
    listing(format, "workflows", found, ["id", "name", "state", jobs, "created_at", "finished_at"])
    note_if_cut_short(len(found), limit)


@workflows.command()
def show(workflow_id: Id, wait: Wait = False, format: FormatOption = Format.table) -> None:
    """Show a workflow's steps with their counts."""
    _show(call("GET", path_of("workflows", workflow_id)), wait, format)


@workflows.command()
def submit(
    file: Annotated[Path, Argument(help="The body of POST /v1/workflows, as JSON; - for standard input.")],
    wait: Wait = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Check everything and store nothing.")] = False,
    idempotency_key: Annotated[str | None, Option(help="Makes it safe to run the command again.")] = None,
    format: FormatOption = Format.table,
) -> None:
    """Submit a workflow, and print its id."""
    text = json_argument(f"@{file}", "The workflow").text
    try:
        body: dict[str, object] = {name: RawJson(member) for name, member in members(text).items()}
    except ValueError as error:
        raise CommandError(f'{file} must hold one workflow, as a JSON object with "steps": {error}.') from None
    if body.get("idempotency_key") in (None, RawJson("null"), RawJson('""')):
        body["idempotency_key"] = uuid.uuid4().hex  # so that the call can be resent
    body |= given({"idempotency_key": idempotency_key})
    made = call("POST", "/v1/workflows", body, repeatable=True, dry_run=dry_run or None)
    if dry_run:
        report(format, made, "The workflow is valid. Nothing was stored.")
    elif wait:
        say(f"Waiting for {made['id']}.", err=True)
        _show(made, wait, format)
    else:
        report(format, made, made["id"])


@workflows.command()
def cancel(workflow_id: Id, format: FormatOption = Format.table) -> None:
    """Cancel a workflow's unfinished jobs. No further step starts."""
    cancelled = call("POST", path_of("workflows", workflow_id, "cancel"), repeatable=True)
    done, total = _jobs(cancelled)
    left = f" It has {counted(total - done)} still to stop." if done < total else ""
    report(format, cancelled, f"Cancelled {workflow_id}.{left}")


@workflows.command()
def retry(
    workflow_id: Id,
    ignore_expiry: Annotated[bool, Option("--ignore-expiry", help="Also retry jobs that have expired.")] = False,
    resume_handled: Annotated[
        bool, Option("--resume-handled", help="Also retry failures that a step has dealt with. That is not undone.")
    ] = False,
    include_cancelled: Annotated[
        bool, Option("--include-cancelled", help="Also retry jobs that someone has cancelled.")
    ] = False,
    from_start: FromStart = False,
    format: FormatOption = Format.table,
) -> None:
    """Retry a workflow's failed jobs, and resume the steps that were skipped because of them."""
    body = {"ignore_expiry": ignore_expiry, "resume_handled": resume_handled, "include_cancelled": include_cancelled}
    retried = call("POST", path_of("workflows", workflow_id, "retry"), body | {"from_start": from_start})
    report(format, retried, f"Retried {counted(retried['retried'])}. The workflow's state is {retried['state']}.")
    report_skipped(format, retried["skipped"])
    if retried["skipped"]:
        raise typer.Exit(1)


@workflows.command()
def delete(workflow_id: Id, format: FormatOption = Format.table) -> None:
    """Delete a finished workflow with its jobs."""
    call("DELETE", path_of("workflows", workflow_id))
    report(format, {"deleted": workflow_id}, f"Deleted {workflow_id}.")
