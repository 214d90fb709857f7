"""What `--exec` and `--push` share: both hand a job to code outside this process, and read bytes back."""

import json
from collections.abc import Sequence
from typing import Any

from jobgate.cli.output import CommandError
from jobgate.transport.raw_json import RawJson, checked
from jobgate.worker_runtime.settlements import LARGEST_RESULT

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


def result_of(output: bytes) -> RawJson:
    if len(output) > LARGEST_RESULT:
        raise ValueError("It is larger than 8 MiB.")
    text = output.decode(errors="replace")
    try:
        return checked(text.removeprefix("\ufeff"))
    except ValueError:
        return RawJson(json.dumps(text.removesuffix("\n").removesuffix("\r"), ensure_ascii=False))
