"""`jobgate failed`."""

import json
import os
import sys
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

from jobgate.cli.calls import call, given, pages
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
    count_matching,
    filtered,
    list_jobs,
    report_bulk,
    report_dry_run,
    run_bulk,
)
from jobgate.cli.output import Column, CommandError, Format, FormatOption, Row, counted, listing, progress, report, say
from jobgate.transport.raw_json import one_line

failed = typer.Typer(help="See, retry and purge failed jobs.", no_args_is_help=True)
Export = Annotated[Path | None, Option(help="A new file for the jobs, which `jobgate enqueue --file` reads.")]
_FAILED = {"state": ["failed"]}
_IDS_IN_A_URL, _IDS_IN_A_BODY = 50, 1000
_ON_SAVED_WORK = "An export holds no checkpoints or signals. Retry a job that has them, or purge it without --export."


def _last_error(job: Row) -> str | None:
    if not job["errors"]:
        return None
    error = job["errors"][-1]
    return f"{error['code']}: {error['message'].splitlines()[0][:80]}" if error["message"] else str(error["code"])


@failed.command("list")
@filtered
def list_(
    chosen: Filter,
    limit: Limit = 100,
    payloads: WithPayloads = False,
    export: Export = None,
    format: FormatOption = Format.table,
) -> None:
    """List failed jobs, newest first. --export writes all that match."""
    chosen |= {"state": _states(chosen, None) or ["failed"]}
    if export:
        written, unreadable = _export(export, _matching(chosen, payloads=True))
        report_bulk(format, "Exported", len(written), unreadable, 0)
        return
    columns: list[Column] = ["id", "queue", "type", "version", "attempt", "finished_at", ("error", _last_error)]
    list_jobs(chosen, limit, payloads, format, columns)


@failed.command()
@filtered
def summary(chosen: Filter, state: States = None, format: FormatOption = Format.table) -> None:
    """Count failed jobs by cause. With --retrying, count those that await another attempt."""
    states = _states(chosen, state)
    causes = list(pages("failures", as_query(chosen | given({"state": states}))))
    line = ["error_line"] if any(cause.get("error_line") for cause in causes) else []
    times = ["last_at", "next_at"] if "delayed" in (states or ()) else ["last_at"]
    listing(format, "failures", causes, ["count", "queue", "type", "version", "error_code", *line, *times, "sample_id"])
    if not causes and not states and format is Format.table:
        say("Jobs that await another attempt are left out. Add --retrying to see them.", err=True)


def _states(chosen: Filter, asked: list[str] | None) -> list[str] | None:
    return asked or (["delayed"] if chosen.get("retrying") or "waiting_for" in chosen else None)


@failed.command()
@filtered
def retry(
    chosen: Filter,
    ids: Ids = None,
    state: States = None,
    all: All = False,
    to_queue: str | None = None,
    priority: int | None = None,
    spread: Annotated[str | None, Option(metavar="SECONDS", help="Trickle them in over this long.")] = None,
    ignore_expiry: Annotated[bool, Option("--ignore-expiry", help="Retry jobs past expires_at too.")] = False,
    from_start: FromStart = False,
    dry_run: DryRun = False,
    format: FormatOption = Format.table,
) -> None:
    """Make failed jobs ready again. With --retrying or --state, it takes delayed or cancelled jobs."""
    how = {"to_queue": to_queue, "priority": priority, "spread_seconds": spread, "ignore_expiry": ignore_expiry}
    how["from_start"] = from_start or None
    body = bulk_body(chosen | given({"state": _states(chosen, state)}), ids, all) | given(how)
    run_bulk("retry", "Retried", body, dry_run, format)


@failed.command()
@filtered
def purge(
    chosen: Filter,
    reason: Annotated[str, Option(help="Kept in the audit trail.")],
    ids: Ids = None,
    all: All = False,
    count: Annotated[int | None, Option(min=0, help="Confirms it: how many jobs you expect to match.")] = None,
    export: Export = None,
    dry_run: DryRun = False,
    format: FormatOption = Format.table,
) -> None:
    """Delete failed jobs. With --export, only those that were written to the file first.

    The export is synced before anything is deleted, and never replaces a file. A
    job whose payload cannot be read, as with a sensitive type, is then not
    purged, nor is one with checkpoints or signals. A job that the purge skips,
    such as a member of a running workflow, is taken out of the export again. The
    file has one job a line, so line breaks between a payload's tokens are
    dropped.
    """
    body: dict[str, Any] = bulk_body(chosen | _FAILED, ids, all) | {"reason": reason}
    matched = count_matching("purge", body)
    if dry_run:
        report_dry_run(format, matched)
        return
    if not matched and not count:
        report(format, {"affected": 0, "skipped": []}, "No failed job matches.")
        return
    _confirm(matched, count)
    # By id from here on, so that a job that fails meanwhile, which nobody counted or exported, is spared.
    jobs = _matching(body["filter"], payloads=bool(export))
    doomed, skipped = _export(export, jobs, only_whole=True) if export else ([job["id"] for job in jobs], [])
    if (found := len(doomed) + len(skipped)) != matched:
        raise CommandError(f"The filter now matches {counted(found)}, not {matched:,}. Nothing was purged.")
    affected = 0
    with progress("Purging", len(doomed)) as advance:
        for start in range(0, len(doomed), _IDS_IN_A_BODY):
            some = doomed[start : start + _IDS_IN_A_BODY]
            reply = call("POST", "/v1/jobs/purge", body | {"filter": body["filter"] | {"ids": some}})
            affected += reply["affected"]
            skipped += reply["skipped"]
            advance(len(some))
    exported = _leave_out(export, {job["id"] for job in skipped}) if export and skipped else len(doomed)
    if export and (left := exported - affected):
        say(f"The export also holds {counted(left)} that this did not purge. Enqueueing it would copy them.", err=True)
    report_bulk(format, "Purged", affected, skipped, matched)


def _confirm(matched: int, count: int | None) -> None:
    if count is None and not sys.stdin.isatty():
        raise CommandError(f"This would delete {counted(matched)}. To confirm, add --count {matched}.")
    if count is None:
        count = typer.prompt(f"This deletes {matched} failed jobs. Type that number to confirm", type=int, err=True)
    if count != matched:
        raise CommandError(f"The filter matches {counted(matched)}, not {count:,}. Nothing was purged.")


def _matching(chosen: Filter, payloads: bool) -> Iterator[dict[str, Any]]:
    query = as_query(chosen) | ({"include": "payload"} if payloads else {})
    ids = list(dict.fromkeys(query.get("ids", ())))
    for start in range(0, len(ids) or 1, _IDS_IN_A_URL):
        yield from pages("jobs", query | {"ids": ids[start : start + _IDS_IN_A_URL] or None})


def _export(
    path: Path, jobs: Iterable[dict[str, Any]], only_whole: bool = False
) -> tuple[list[str], list[dict[str, str]]]:
    """Returns the ids that are safely on disk, and the jobs that are left out.

    An export holds no checkpoints or signals, so `only_whole` leaves out the jobs that have any.
    """
    written, left_out, resumable = [], [], 0
    try:
        # Never over an existing file, which may be the only copy of jobs purged earlier.
        with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "w", encoding="utf-8") as file:
            try:
                for job in jobs:
                    if "payload" not in job:
                        left_out.append({"id": job["id"], "code": "payload_unreadable"})
                    elif only_whole and job.get("saved_bytes"):
                        left_out.append({"id": job["id"], "code": "has_saved_work", "advice": _ON_SAVED_WORK})
                    else:
                        file.write(one_line(job) + "\n")
                        written.append(job["id"])
                        resumable += bool(job.get("saved_bytes"))
                file.flush()
                os.fsync(file.fileno())
            except BaseException:
                path.unlink()
                raise
        folder = os.open(path.parent, os.O_RDONLY)
        os.fsync(folder)
        os.close(folder)
    except OSError as error:
        raise CommandError(f"Cannot write {path}: {error.strerror}. No job was changed.") from None
    if resumable:
        warning = "An export holds no checkpoints or signals, so only a retry can go on from them."
        say(f"{counted(resumable)} had saved work. {warning}", err=True)
    return written, left_out


def _leave_out(export: Path, ids: set[str]) -> int:
    """Takes out of an export the jobs that are still stored, which its import would copy. Returns how many it keeps."""
    kept = 0
    with export.open("rb") as old, tempfile.NamedTemporaryFile(dir=export.parent, delete=False) as new:
        for line in old:
            if json.loads(line, parse_int=str)["id"] not in ids:
                new.write(line)
                kept += 1
        new.flush()
        os.fsync(new.fileno())
    os.replace(new.name, export)
    return kept
