"""`jobgate enqueue`: one job, or a file of them."""

import re
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import typer
from typer import Argument, Option

from jobgate.cli.calls import call, given
from jobgate.cli.files import json_argument, read_values
from jobgate.cli.output import CommandError, Format, FormatOption, counted, progress, report, say
from jobgate.cli.producing import exports
from jobgate.transport.errors import ApiError, JobgateError
from jobgate.transport.keys import with_keys_as_text
from jobgate.transport.raw_json import RawJson, dumps

_BATCH_JOBS, _BATCH_BYTES = 1000, 4 * 1024 * 1024


class Line(NamedTuple):
    number: int
    job: dict[str, Any]
    body: RawJson
    expired: bool
    former_id: str | None  # of an exported job


def enqueue(
    type: Annotated[str | None, Argument(help="The job's type. With --file, the file then holds payloads.")] = None,
    payload: Annotated[str | None, Argument(help="JSON, @FILE, or @- for standard input.")] = None,
    file: Annotated[Path | None, Option("--file", "-f", help="JSON, JSON Lines or an export; - for stdin.")] = None,
    version: int | None = None,
    queue: str | None = None,
    metadata: Annotated[str | None, Option(help="A JSON object.")] = None,
    priority: int | None = None,
    delay: Annotated[str | None, Option(metavar="SECONDS")] = None,
    run_at: Annotated[str | None, Option(metavar="TIME", help="RFC 3339, with an offset.")] = None,
    expires_at: Annotated[str | None, Option(metavar="TIME")] = None,
    max_attempts: int | None = None,
    timeout: Annotated[str | None, Option(metavar="SECONDS", help="The time limit of each attempt.")] = None,
    group: str | None = None,
    cost: Annotated[int | None, Option(metavar="UNITS", help="What it takes from a shared rate.")] = None,
    unique_key: str | None = None,
    unique_for: Annotated[
        str | None, Option(metavar="SECONDS", help="Holds the unique key that long, even once the job is gone.")
    ] = None,
    on_duplicate: Annotated[str | None, Option(help="keep, or replace the waiting job with that unique key.")] = None,
    max_delay: Annotated[
        str | None, Option(metavar="SECONDS", help="The longest that repeats may postpone it.")
    ] = None,
    idempotency_key: Annotated[str | None, Option(help="Makes running the command again safe for 24 hours.")] = None,
    require_worker: Annotated[bool, Option("--require-worker", help="Fail if no worker is active.")] = False,
    ignore_expiry: Annotated[bool, Option("--ignore-expiry", help="Run a file's jobs past expires_at too.")] = False,
    from_start: Annotated[bool, Option("--from-start", help="Let exported jobs repeat the work they saved.")] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Check everything and store nothing.")] = False,
    format: FormatOption = Format.table,
) -> None:
    """Enqueue one job, or every job in a file. Options override the file's fields.

    A file holds JSON Lines, one array, an object with an array named jobs, or
    values one after another, in UTF-8, UTF-16 or UTF-32. The jobs go in batches
    of 1,000.

    Exported jobs come back as new jobs, oldest first, with their type, version,
    payload, metadata, queue, priority, run_at, expires_at, group and unique key,
    and with the max_attempts and timeout_seconds that were in force at the
    export. A dead letter goes to the queue in which it failed, with the
    expires_at that it had there. A member of a workflow comes back as a job by
    itself.

    A debounced job replaces one that waits with its key, unless you add
    --on-duplicate keep. A job whose unique_for_seconds still holds its key comes
    back without the key, which stays held. A job that is past its expires_at
    fails as expired, unless you add --ignore-expiry.
    """
    if not (type or file) or (file and payload is not None):
        raise typer.BadParameter("Give TYPE [PAYLOAD], --file FILE with jobs, or TYPE --file FILE with payloads.")
    if type and not file and payload is None and type.lower().endswith((".json", ".jsonl", ".ndjson")):
        raise typer.BadParameter(f"{type} looks like a file. Use --file {type}.")
    fields = given(
        {
            "type": type,
            "version": version,
            "payload": None if payload is None else json_argument(payload, "The payload"),
            "metadata": None if metadata is None else json_argument(metadata, "--metadata"),
            "queue": queue,
            "priority": priority,
            "delay_seconds": delay,
            "run_at": run_at,
            "expires_at": expires_at,
            "max_attempts": max_attempts,
            "timeout_seconds": timeout,
            "group": group,
            "cost": cost,
            "unique_key": unique_key,
            "unique_for_seconds": unique_for,
            "on_duplicate": on_duplicate,
            "max_delay_seconds": max_delay,
            "require_worker": require_worker or None,
        }
    )
    key = idempotency_key or uuid.uuid4().hex
    if file:
        lines = _lines(file, fields, key, ignore_expiry, from_start)
        _enqueue_file(file, lines, key, dry_run, format)
        if expired := sum(line.expired for line in lines):
            say(f"{counted(expired)} had expired, and will fail unless sent with --ignore-expiry.", err=True)
        return
    reply = call("POST", "/v1/jobs", fields | {"idempotency_key": key}, repeatable=True, dry_run=dry_run)
    report(format, reply, "The job is valid. Nothing was sent." if dry_run else reply["id"])


def _lines(file: Path, overrides: dict[str, Any], key: str, ignore_expiry: bool, from_start: bool) -> list[Line]:
    lines = []
    keyed: dict[str, tuple[int, list[Any]]] = {}
    values = exports.oldest_first(read_values(file, as_payloads="type" in overrides))
    for index, (number, value) in enumerate(values):
        job = {"type": overrides["type"], "payload": value} if "type" in overrides else value
        if not isinstance(job, dict) or "type" not in job:
            cause = 'a job must be an object with a "type". If the file holds payloads, put their type before --file.'
            raise _bad_line(file, number, cause)
        former_id = job["id"] if exports.is_exported(job) else None
        if former_id is not None:
            if "payload" not in job:
                raise _bad_line(file, number, "this job was saved without its payload.")
            if job.get("saved_bytes") and not from_start:
                cause = (
                    "this job had checkpoints or signals, which an export does not hold, so it would repeat its work. "
                    "Retry the job itself, or add --from-start."
                )
                raise _bad_line(file, number, cause)
            job = exports.restored(job, overrides)
        if ignore_expiry and exports.has_expired(job):
            del job["expires_at"]
        job = with_keys_as_text(job | overrides)
        if own := job.get("idempotency_key"):  # a dry run sees one batch at a time, and would miss this clash
            identity = [job["type"], job.get("version") or 1, job.get("queue"), job.get("payload")]
            first, same = keyed.setdefault(str(own), (number, identity))
            if same != identity:
                raise _bad_line(file, number, f"line {first} has the same idempotency_key for another job.")
        job["idempotency_key"] = own or f"{key}:{index}"
        try:
            body = RawJson(dumps(job))
        except ValueError:
            raise _bad_line(file, number, "a number is out of range.") from None
        lines.append(Line(number, job, body, exports.has_expired(job), former_id))
    return lines


def _bad_line(file: Path, number: int, cause: str) -> CommandError:
    return CommandError(f"{file}, line {number}: {cause} Nothing was sent.")


def _batches(lines: list[Line]) -> Iterator[list[Line]]:
    batch: list[Line] = []
    size = 0
    for line in lines:
        length = len(line.body.text.encode())
        if batch and (len(batch) == _BATCH_JOBS or size + length > _BATCH_BYTES):
            yield batch
            batch, size = [], 0
        batch.append(line)
        size += length
    if batch:
        yield batch


def _send(batch: list[Line], dry_run: bool) -> Any:
    return call("POST", "/v1/jobs/batch", {"jobs": [line.body for line in batch]}, repeatable=True, dry_run=dry_run)


def _store(batch: list[Line]) -> list[dict[str, Any]]:
    """An exported job whose key is still held for its former self goes without the key, or it would be lost."""
    receipts: list[dict[str, Any]] = _send(batch, dry_run=False)["jobs"]
    again = {
        index: line._replace(body=RawJson(dumps(exports.without_unique_key(line.job))))
        for index, (line, receipt) in enumerate(zip(batch, receipts, strict=True))
        if receipt["id"] == line.former_id and receipt["state"] in (None, "succeeded", "failed", "cancelled")
    }
    if again:
        for index, receipt in zip(again, _send(list(again.values()), dry_run=False)["jobs"], strict=True):
            receipts[index] = receipt
    return receipts


def _check(file: Path, batch: list[Line]) -> None:
    try:
        _send(batch, dry_run=True)
    except ApiError as error:
        if error.status not in (400, 409, 413, 422):
            raise
        if error.errors and (place := re.fullmatch(r"/jobs/(\d+)(.*)", error.errors[0]["pointer"], re.S)):
            cause = (f"{place[2]}: " if place[2] else "") + error.errors[0]["detail"]
            raise _bad_line(file, batch[int(place[1])].number, cause) from None
        if len(batch) == 1:
            raise _bad_line(file, batch[0].number, error.detail) from None
        _check(file, batch[: len(batch) // 2])
        _check(file, batch[len(batch) // 2 :])
        raise


def _enqueue_file(file: Path, lines: list[Line], key: str, dry_run: bool, format: Format) -> None:
    batches = list(_batches(lines))
    with progress("Checking", len(lines)) as advance:
        for batch in batches:
            _check(file, batch)
            advance(len(batch))
    if dry_run:
        report(format, {"valid": True, "count": len(lines)}, f"{counted(len(lines))} checked. Nothing was sent.")
        return
    receipts: list[dict[str, Any]] = []
    try:
        with progress("Enqueueing", len(lines)) as advance:
            for batch in batches:
                receipts += _store(batch)
                advance(len(batch))
    except (JobgateError, KeyboardInterrupt) as error:
        raise CommandError(
            f"Stopped after {len(receipts):,} of {counted(len(lines))}. {error}\n"
            f"To send the rest and none twice, run the command again with --idempotency-key {key}"
        ) from None
    repeats = sum(receipt["duplicate"] for receipt in receipts)
    sentence = f"Enqueued {counted(len(receipts) - repeats)}." + (f" {repeats:,} were repeats." if repeats else "")
    report(format, {"jobs": receipts}, sentence)
