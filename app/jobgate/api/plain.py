"""A short cut for what arrives by the thousand: new jobs, reserves and acks, written the plain way.

These decode in C straight to objects with the attributes of their models. Anything lenient,
unusual or wrong fails here and is read the long way, which alone words the errors. A test holds the two together.
"""

from collections.abc import Callable
from functools import lru_cache
from operator import attrgetter
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Raw, Struct

from jobgate.rules import documents
from jobgate.rules.errors import Problem
from jobgate.wire.fields import KEY_PATTERN, MAX_JOBS, NAME_PATTERN, TEN_YEARS, TYPE_PATTERN
from jobgate.wire.jobs import NewJob, NewJobs
from jobgate.wire.work import Ack, AckItem, Reserve, Settle

_ABSENT = Raw()
_Type = Annotated[str, Meta(max_length=200, pattern=TYPE_PATTERN[:-1] + r"\Z")]
_Name = Annotated[str, Meta(max_length=128, pattern=NAME_PATTERN[:-1] + r"\Z")]
_Key = Annotated[str, Meta(min_length=1, max_length=255, pattern=KEY_PATTERN[:-1] + r"\Z")]
_Names = tuple[_Type, _Name | None]
_names_of = attrgetter("type", "queue")
_Version = Annotated[int, Meta(ge=1, le=2**31 - 1)]


class _Plain(Struct, forbid_unknown_fields=True, gc=False):
    pass


class _Job(_Plain):
    type: str  # this and the queue are checked once for a batch
    version: _Version = 1
    payload: Raw = _ABSENT
    metadata: Raw = _ABSENT
    queue: str | None = None
    priority: Annotated[int, Meta(ge=-1000, le=1000)] = 0
    delay_seconds: Annotated[float, Meta(gt=0, le=TEN_YEARS)] | None = None
    run_at: None = None
    expires_at: None = None
    max_attempts: Annotated[int, Meta(ge=1, le=1_000_000)] | None = None
    idempotency_key: _Key | None = None
    unique_key: _Key | None = None
    unique_while: Literal["unfinished", "waiting"] = "unfinished"
    group: _Key | None = None
    require_worker: bool = False


class _Jobs(_Plain):
    jobs: Annotated[list[_Job], Meta(max_length=MAX_JOBS)]


class _Ack(_Plain):
    lease_token: Annotated[str, Meta(min_length=1, max_length=255)]
    result: Raw = _ABSENT


class _AckItem(_Ack, kw_only=True):
    id: str


class _Settle(_Plain):
    ack: Annotated[list[_AckItem], Meta(max_length=MAX_JOBS)] = []
    fail: tuple[()] = ()
    release: tuple[()] = ()
    extend: tuple[()] = ()


class _Accept(_Plain):
    type: _Type
    versions: Annotated[list[_Version], Meta(min_length=1, max_length=100)] | None = None


class _Reserve(_Plain):
    queues: Annotated[list[_Name], Meta(min_length=1, max_length=32)]
    accepts: Annotated[list[_Accept], Meta(min_length=1, max_length=1000)] | None = None
    instance: _Key | None = None
    max_jobs: Annotated[int, Meta(ge=1, le=MAX_JOBS)] = 1
    wait_seconds: Annotated[float, Meta(ge=0, le=60)] = 0
    lease_seconds: Annotated[float, Meta(ge=0.1, le=12 * 3600)] | None = None
    worker_id: _Key | None = None
    settle: _Settle | None = None


@lru_cache(maxsize=1024)
def _check_names(names: tuple[str, str | None]) -> None:
    msgspec.convert(names, _Names)


def _check_jobs(jobs: list[Any], limit: int) -> None:
    for names in set(map(_names_of, jobs)):
        _check_names(names)
    last, metadata = _ABSENT, None
    for job in jobs:
        if job.metadata != last:
            last = job.metadata
            metadata = None if last is _ABSENT else documents.metadata_text(bytes(last))
        job.metadata = metadata
        job.payload = None if job.payload is _ABSENT else documents.as_text("payload", bytes(job.payload), limit)


def _check_acks(acks: list[Any], limit: int) -> None:
    for ack in acks:
        ack.result = None if ack.result is _ABSENT else documents.as_text("result", bytes(ack.result), limit)


# For a model or a list of one: its decoder, and what then checks its `Raw` fields and turns them into text.
SHORT_CUTS: dict[object, tuple[Callable[[Any], Any], Callable[[Any, int], None]]] = {
    model: (msgspec.json.Decoder(plainly).decode, check)
    for model, plainly, check in (
        (NewJob, _Job, lambda job, limit: _check_jobs([job], limit)),
        (NewJobs, _Jobs, lambda body, limit: _check_jobs(body.jobs, limit)),
        (list[NewJob], list[_Job], _check_jobs),
        (Ack, _Ack, lambda ack, limit: _check_acks([ack], limit)),
        (list[AckItem], list[_AckItem], _check_acks),
        (Settle, _Settle, lambda body, limit: _check_acks(body.ack, limit)),
        (Reserve, _Reserve, lambda body, limit: _check_acks(body.settle.ack if body.settle else [], limit)),
    )
}


def read(model: object, text: Raw | bytes, payload_limit: int) -> Any:
    """None if the text has to be read the long way."""
    if model not in SHORT_CUTS:
        return None
    decode, check = SHORT_CUTS[model]
    try:
        found = decode(text)
        check(found, payload_limit)
    except (ValueError, RecursionError, Problem):
        return None
    return found
