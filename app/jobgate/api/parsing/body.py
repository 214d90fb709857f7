"""From a request's body to its model.

The body is split along the model, so that data such as a payload is sliced out as text and never decoded. On the way,
what other languages really send is read as it was meant.
"""

import codecs
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, TypeVar, cast

import msgspec
from msgspec import Raw
from pydantic import ValidationError

from jobgate.api.parsing.fields import Field, is_zero, plan_of
from jobgate.api.parsing.messages import invalid, unknown_name
from jobgate.api.parsing.steps import split_by_step
from jobgate.rules import documents
from jobgate.rules.errors import Problem, invalid_field
from jobgate.wire.fields import KIB, MAX_JOBS, Request
from jobgate.wire.jobs import NewJob

M = TypeVar("M", bound=Request)

_LARGE = 256 * KIB  # above this, a container is checked for a flood of tiny members before it is split
_LONGEST_PLAIN_CONTAINER = 1024 * KIB
_MOST_NEW_JOBS = 10 * MAX_JOBS  # in all the lists of one body
_LIMITS = {"progress": 16 * KIB, "definition": 256 * KIB}
_whole = msgspec.json.Decoder(Raw).decode
_members = msgspec.json.Decoder(dict[str, Raw]).decode
_items = msgspec.json.Decoder(list[Raw]).decode
_value = msgspec.json.Decoder().decode
_first_items = msgspec.json.Decoder(
    msgspec.defstruct("First", [(f"n{n}", Raw, None) for n in range(MAX_JOBS + 1)], array_like=True)
).decode


@dataclass(frozen=True, slots=True)
class RefusedItem:
    """Stands in a list for an item that was refused by itself."""

    id: str
    problem: Problem


def _utf8(body: bytes) -> bytes:
    """The body without its BOM. msgspec does not check the encoding of the text that it leaves raw."""
    try:
        body.decode()
    except UnicodeDecodeError as error:
        detail = f"The body is not UTF-8, at byte {error.start}. It may be UTF-16 or Latin-1; send it as UTF-8."
        raise Problem("malformed_json", detail) from None
    return body.removeprefix(codecs.BOM_UTF8)


def _one_value(body: bytes) -> Raw:
    try:
        return _whole(body)
    except msgspec.DecodeError as error:
        cause = str(error).removeprefix("JSON is malformed: ").lower()
        advice = "If it looks right, it may be UTF-16, or hold a \\u escape that is half of a surrogate pair."
        raise Problem("malformed_json", f"The body is not valid JSON: {cause}. {advice}") from None
    except RecursionError:
        raise documents.too_deep("", "The body") from None


def read_payload(body: bytes, limit: int) -> str | None:
    return _Reader(limit).document("payload", "payload", _one_value(_utf8(body)))


def read_body(model: type[M], body: bytes, payload_limit: int) -> M:
    body = _utf8(body)
    return cast(M, _Reader(payload_limit).model(model, _one_value(body if body.strip() else b"{}")))


class _Reader:
    def __init__(self, payload_limit: int) -> None:
        self._payload_limit = payload_limit
        self._new_jobs = 0

    def model(self, model: type[Request], raw: Raw) -> Any:
        fields, validate, strict = plan_of(model)
        zero_is_absent = model.zero_is_absent
        values = {}
        for name, member in self._split(raw, fields, strict).items():
            field = fields.get(name)
            if field is None:
                raise unknown_name("field", name, fields, "")
            if field.verbatim:
                values[name] = self.document(name, field.verbatim, member)
                continue
            value = self._nested(name, field, member) if field.model else _plain(name, field, member)
            if not (zero_is_absent and not field.required and is_zero(field, value)):
                values[name] = value
        try:
            return validate(values)
        except ValidationError as errors:
            raise invalid(errors, model) from None

    def _split(self, raw: Raw, fields: dict[str, Field], strict: Callable[[Any], Any]) -> dict[str, Raw]:
        try:
            if len(raw) > _LARGE:
                strict(raw)
            return _members(raw)
        except msgspec.ValidationError as error:
            if unknown := re.match(r"Object contains unknown field `(.*)`", str(error), re.DOTALL):
                raise unknown_name("field", unknown[1], fields, "") from None
            if _is_empty_list(raw):
                return {}
            raise Problem("invalid_request", "Expected a JSON object, in braces.") from None

    def document(self, name: str, kind: str, raw: Raw) -> str | None:
        if kind == "metadata":
            return documents.metadata_text(bytes(raw))
        text = documents.as_text(name, bytes(raw), _LIMITS.get(kind, self._payload_limit))
        return None if kind == "definition" and text == "null" else text

    def _nested(self, name: str, field: Field, raw: Raw) -> Any:
        assert field.model
        opening = memoryview(raw)[0]
        if field.by_step:
            return self._by_step(name, field, raw) if opening == ord("{") else _plain(name, field, raw)
        if field.is_list and opening == ord("["):
            return self._list(name, field, raw)
        if field.is_list or opening != ord("{"):
            value = _plain(name, field, raw)
            return {} if value == [] and not field.is_list and not field.model.zero_is_absent else value
        try:
            return self.model(field.model, raw)
        except Problem as problem:
            raise problem.under(f"/{name}") from None

    def _by_step(self, name: str, field: Field, raw: Raw) -> dict[str, Any]:
        each = replace(field, by_step=False)
        parts = {step: self._nested(f"{name}/{step}", each, part) for step, part in split_by_step(name, raw).items()}
        empty: object = [] if field.is_list else {}  # PHP writes an empty step as [], and Go an empty list as null
        return {step: empty if part is None or part == [] else part for step, part in parts.items()}

    def _list(self, name: str, field: Field, raw: Raw) -> list[Any]:
        if len(raw) > _LARGE and getattr(_first_items(raw), f"n{MAX_JOBS}") is not None:
            raise invalid_field(f"/{name}", f"{name} must have at most {MAX_JOBS} items.")
        items = _items(raw)
        if field.model is NewJob:
            self._new_jobs += min(len(items), MAX_JOBS)
            if self._new_jobs > _MOST_NEW_JOBS:
                raise invalid_field(
                    f"/{name}", f"One call carries at most {_MOST_NEW_JOBS} new jobs in all.", "too_large"
                )
        return [self._item(name, index, field, item) for index, item in enumerate(items)]

    def _item(self, name: str, index: int, field: Field, raw: Raw) -> Any:
        assert field.model
        if index == MAX_JOBS:
            raise invalid_field(f"/{name}", f"{name} must have at most {MAX_JOBS} items.")
        try:
            return self.model(field.model, raw)
        except Problem as problem:
            if field.stands_alone and self._new_jobs <= _MOST_NEW_JOBS and (job_id := _id_of(raw)) is not None:
                return RefusedItem(job_id, problem)
            raise problem.under(f"/{name}/{index}") from None


class _Identified(msgspec.Struct):
    id: str


def _id_of(raw: Raw) -> str | None:
    try:
        return msgspec.json.decode(raw, type=_Identified).id[:200]
    except msgspec.ValidationError:
        return None


def _is_empty_list(raw: Raw) -> bool:
    return len(raw) < 100 and bytes(raw).translate(None, b" \t\r\n") == b"[]"


def _plain(name: str, field: Field, raw: Raw) -> Any:
    if len(raw) > _LONGEST_PLAIN_CONTAINER and memoryview(raw)[0] != ord('"'):
        raise invalid_field(f"/{name}", f"{name} is {len(raw)} bytes, far more than it can validly hold.", "too_large")
    try:
        value = _value(raw)
    except (msgspec.ValidationError, RecursionError):
        raise invalid_field(f"/{name}", f"{name} holds a number or a nesting that is far too large.") from None
    if field.numeric and (type(value) is bool or (type(value) is list and bool in map(type, value))):
        raise invalid_field(f"/{name}", f"{name} must be a number, not true or false.")
    return value
