"""Tags, which say what state a thing's settings are in, and the conditions that a write may put on them."""

import hashlib
import json
import re
from typing import Any, NamedTuple

import msgspec

from jobgate.rules.catalog import JobType, Limit, Queue, Version
from jobgate.rules.cron import Schedule
from jobgate.rules.errors import Problem

# A proxy that compresses a reply makes its tag weak, or adds an ending such as -gzip. The settings are the same.
_SENT_TAG = re.compile(r'(?:W/)?"?([0-9a-f]+)(?:-\w+)?"?')


class Tagged(NamedTuple):
    view: dict[str, Any]
    tag: str | None  # None for a thing that is not stored


class Precondition(NamedTuple):
    """The headers If-Match and If-None-Match, as they were sent."""

    if_match: str | None = None
    if_none_match: str | None = None

    def check(self, subject: str, tag: str | None) -> None:
        """`tag` is None if there is no such thing."""
        if self.if_match is not None and not _matches(self.if_match, tag):
            cause = "has been changed since you read it" if tag else "has been deleted, or was never made"
            advice = "Read it again, and make your change to that." if tag else "To make it, leave out If-Match."
        elif self.if_none_match is not None and _matches(self.if_none_match, tag):
            cause, advice = "already exists", "Read it and change that, or choose another name."
        else:
            return
        raise Problem("changed_meanwhile", f"{subject} {cause}, so nothing was done. {advice}")


ALWAYS = Precondition()


def _matches(header: str, tag: str | None) -> bool:
    sent = [part.strip() for part in header.split(",")]
    return tag is not None and (
        "*" in sent or any(found[1] == tag for found in map(_SENT_TAG.fullmatch, sent) if found)
    )


def schedule_tag(schedule: Schedule | None) -> str | None:
    """It is no digest, because a key could try guesses at a hidden payload against one."""
    return None if schedule is None else f"{schedule.changed_at:x}"


def queue_tag(queue: Queue | None) -> str | None:
    """What only SQS's protocol shows is left out."""
    return None if queue is None else _digest(msgspec.to_builtins(queue) | {"sqs": None})


def limit_tag(limit: Limit | None) -> str | None:
    return None if limit is None else _digest(msgspec.to_builtins(limit))


def type_tag(job_type: JobType | None) -> str | None:
    """Its versions have tags of their own."""
    return None if job_type is None else _digest(msgspec.structs.asdict(job_type) | {"versions": None})


def quotas_tag(quotas: msgspec.Struct) -> str:
    return _digest(msgspec.to_builtins(quotas))


def version_tag(version: Version | None) -> str | None:
    return None if version is None else _digest([version.status, version.schema and version.schema.text])


def _digest(settings: object) -> str:
    """A default of 60 is 60.0 to a gateway that has read it from the database, so all numbers are made alike."""
    alike = json.loads(json.dumps(settings), parse_int=float)
    return hashlib.sha256(json.dumps(alike, sort_keys=True).encode()).hexdigest()[:24]
