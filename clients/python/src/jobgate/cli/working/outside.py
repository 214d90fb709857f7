"""What `--exec` and `--push` share: both hand a job to code outside this process, and read bytes back."""

import contextlib
import json
from collections.abc import Iterator, Sequence
from typing import Any

from jobgate.cli.output import CommandError
from jobgate.transport.raw_json import RawJson, checked
from jobgate.worker_runtime.leased_job import LeasedJob

_ENVELOPE = (
    "id",
    "queue",
    "type",
    "version",
    "attempt",
    "max_attempts",
    "group",
    "created_at",
    "metadata",
    "traceparent",
    "timeout_seconds",
)


def envelope_of(job: dict[str, Any]) -> dict[str, str]:
    member = job.get("workflow") or {"id": "", "step": ""}
    envelope = {name: str(job.get(name) or "") for name in _ENVELOPE}
    return envelope | {"workflow_id": member["id"], "step": member["step"]}


def accepts_of(types: Sequence[str]) -> list[dict[str, Any]] | None:
    accepts: list[dict[str, Any]] = []
    for text in types:
        name, found, version = text.partition("@")
        if found and not version.isdecimal():
            raise CommandError(f"--type must be TYPE or TYPE@VERSION, as in email.send@2; got {text}.")
        accepts.append({"type": name, "versions": [int(version)] if found else None})
    return accepts or None


def results_of(output: str) -> Iterator[RawJson]:
    """The forms in which output can be kept, the best first: as JSON if it is JSON, and as a string."""
    with contextlib.suppress(ValueError):
        yield checked(output.removeprefix("\ufeff"))
    yield RawJson(json.dumps(output.removesuffix("\n").removesuffix("\r"), ensure_ascii=False))


def first_of(results: Iterator[RawJson | None], held: LeasedJob) -> RawJson | None:
    """Only the gateway knows its limits, so the other forms are kept in case it refuses this one."""
    held.spare_results = None if held.follow_ups else results  # a refusal may then be for those jobs
    return next(results)


def as_it_is(result: RawJson) -> RawJson:
    return result
