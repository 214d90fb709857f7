"""Classes as job types, and jobs as request bodies."""

import dataclasses
import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from datetime import datetime
from typing import Any, Literal, NamedTuple, TypedDict, TypeVar, Unpack, cast

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from jobgate.client._fidelity import MASK, adapter_of, check_round_trip, refuse_secrets, unwritable
from jobgate.transport.keys import with_keys_as_text
from jobgate.transport.raw_json import RawJson, checked

Class = TypeVar("Class", bound=type)


class Declaration(NamedTuple):
    type: str
    version: int
    queue: str | None


def job(type: str, *, version: int = 1, queue: str | None = None) -> Callable[[Class], Class]:
    """Declares a pydantic model or a dataclass to be the payload of this type and version.

    An instance reaches its handler as it was sent, but for three changes. A tuple arrives as a list unless its field
    says `tuple`. A value of another type than its field declares, such as a string in a dataclass's `UUID` field,
    arrives as the declared type. A field with `exclude=True` or `init=False` is not compared, so the handler may find
    its default there.
    """
    if not isinstance(type, str):
        raise TypeError('@job needs the name of the type, as in @job("email.send").')

    def declare(cls: Class) -> Class:
        if not (issubclass(cls, BaseModel) or dataclasses.is_dataclass(cls)):
            raise TypeError(f"{cls.__name__} must be a pydantic model or a dataclass. Put @job above @dataclass.")
        setattr(cls, "__jobgate__", Declaration(type, version, queue))  # noqa: B010
        return cls

    return declare


def declaration_of(cls: object) -> Declaration:
    # Not inherited: a subclass has another shape, and would be sent under its parent's version.
    found: Declaration | None = getattr(cls, "__dict__", {}).get("__jobgate__")
    if found is None:
        raise TypeError(f'{getattr(cls, "__name__", cls)} is not a job type. Decorate it with @job("its.type").')
    return found


def to_json(value: object) -> RawJson:
    """Raises ValueError for what JSON cannot hold, so that it never spoils a request that other jobs share."""
    if isinstance(value, RawJson):
        raw = checked(value.text)
    else:
        plain = to_jsonable_python(value, by_alias=True)
        raw = RawJson(json.dumps(plain, allow_nan=False, ensure_ascii=False, separators=(",", ":")))
    raw.text.encode()  # refuses lone surrogates
    return raw


def plain_json(value: object, name: str) -> RawJson:
    try:
        raw = to_json(value)
    except ValueError as error:
        raise _named(error, value, name) from None
    if MASK in raw.text:
        refuse_secrets(value, name)
    return raw


def _payload_of(job: object) -> RawJson:
    try:
        raw = to_json(
            adapter_of(type(job)).dump_python(job, mode="json", by_alias=True, round_trip=True, warnings=False)
        )
    except ValueError as error:
        raise _named(error, job, type(job).__name__) from None
    check_round_trip(job, raw.text)
    return raw


def _named(error: ValueError, value: object, name: str) -> ValueError:
    try:
        return error if isinstance(value, RawJson) else unwritable(value, name) or error
    except RecursionError:  # the value holds itself, as the error says
        return error


class JobOptions(TypedDict, total=False):
    """The fields of an enqueue, beside the type and the payload."""

    version: int
    metadata: Mapping[str, Any] | None
    queue: str | None
    priority: int
    delay_seconds: float | None
    run_at: datetime | None
    expires_at: datetime | None
    max_attempts: int | None
    timeout_seconds: float | None
    idempotency_key: str | int | None
    unique_key: str | int | None
    unique_while: Literal["unfinished", "waiting"]
    unique_for_seconds: float | None
    on_duplicate: Literal["keep", "replace"]
    max_delay_seconds: float | None
    group: str | int | None
    cost: int
    require_worker: bool


class NewJob:
    """A job with options of its own, for a batch or a schedule. Takes what `Client.enqueue` takes."""

    def __init__(self, job: object, payload: object = None, **options: Unpack[JobOptions]) -> None:
        if unknown := options.keys() - JobOptions.__optional_keys__:
            known = ", ".join(JobOptions.__annotations__)
            raise TypeError(f"A job has no option {min(unknown)}. The options are {known}.")
        self._fields: dict[str, Any]
        if isinstance(job, str):
            self._fields = {"type": job, "version": 1, "payload": plain_json(payload, "payload")}
        elif payload is not None or "version" in options:
            raise TypeError(f"{type(job).__name__} is the payload and declares its version; give neither beside it.")
        else:
            declared = declaration_of(type(job))
            self._fields = {"type": declared.type, "version": declared.version, "payload": _payload_of(job)}
            if declared.queue:
                self._fields["queue"] = declared.queue
        self._fields |= {name: value for name, value in with_keys_as_text(options).items() if value is not None}
        if "metadata" in self._fields:
            self._fields["metadata"] = plain_json(dict(self._fields["metadata"]), "metadata")


def fields_of(job: object, payload: object, options: JobOptions) -> dict[str, Any]:
    if not isinstance(job, NewJob):
        return NewJob(job, payload, **options)._fields
    if payload is not None or options:
        raise TypeError("A NewJob has its payload and options already.")
    return dict(job._fields)


def bodies_of(jobs: object) -> Iterator[dict[str, Any]]:
    """Takes one job, or any iterable of them. A pydantic model is iterable, and is one job."""
    several = isinstance(jobs, Iterable) and not isinstance(jobs, str | BaseModel | Mapping)
    return (fields_of(job, None, {}) for job in (cast(Iterable[object], jobs) if several else [jobs]))
