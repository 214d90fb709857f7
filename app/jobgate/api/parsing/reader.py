"""Reads a request's body or query into its model.

A body is decoded in one call, by the plain shape of its model, and validated in another. Only if that fails is it
split field by field, to read what other languages really send as it was meant, or to say what is wrong and where.
Data such as a payload is sliced out as text and never decoded.
"""

import codecs
import re
from dataclasses import dataclass, replace
from typing import Any, TypeVar, cast
from urllib.parse import parse_qsl, unquote_to_bytes

import msgspec
from msgspec import Raw
from pydantic import ValidationError

from jobgate.api.parsing.fields import (
    Field,
    StepName,
    fields_of,
    is_zero,
    plain_shape,
    raw_shape,
    refuse_ambiguous_zero,
    step_namer,
)
from jobgate.api.parsing.messages import unknown_name, validated
from jobgate.api.parsing.saved import checkpoints_of
from jobgate.rules import documents
from jobgate.rules.errors import Problem, invalid_field
from jobgate.wire.fields import KIB, MAX_JOBS, MAX_SAVED_BYTES, Request
from jobgate.wire.jobs import NewJob
from jobgate.wire.operations import Conditions
from jobgate.wire.work import ErrorReport, Leased, Reserve, Settle

M = TypeVar("M", bound=Request)

_LARGE = 256 * KIB  # above this, a list is checked for a flood of tiny items before it is split
_MOST_VALUES = 100_000  # that are decoded at once, before any list's length has been checked
_LONGEST_CONTAINER = 1024 * KIB
_MOST_NEW_JOBS = 10 * MAX_JOBS  # in all the lists of one body
_LIMITS = {"progress": 16 * KIB, "definition": 256 * KIB, "signal": MAX_SAVED_BYTES}
_ESCAPE = re.compile(rb"\\(?:ud[89ab]..\\ud[c-f]|(ud[89a-f]..)|\\)", re.IGNORECASE)
_REPLACEMENT = rb"\uFfFd"  # in a spelling that no encoder writes
_whole = msgspec.json.Decoder(Raw).decode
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
        if not body.isascii():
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
    return documents.as_text("payload", bytes(_one_value(_utf8(body))), limit)


def read_body(model: type[M], body: bytes, payload_limit: int) -> M:
    body, reader = _utf8(body), _Reader(payload_limit)
    # A body with more braces or commas than these may be a flood, which only splitting refuses in bounded memory.
    if body.count(b"{") <= _MOST_NEW_JOBS and body.count(b",") <= _MOST_VALUES:
        try:
            plain = msgspec.json.decode(body, type=plain_shape(model), dec_hook=step_namer(""))
            values = msgspec.to_builtins(plain, builtin_types=(Raw, StepName))
            return model.model_validate(values, context=reader.document)
        except (msgspec.DecodeError, RecursionError, ValidationError, Problem):
            pass
    if issubclass(model, Leased | Settle | Reserve):  # a message that was cut within an emoji must not cost a lease
        body = reader.replace_half_pairs(body)
    return reader.model(model, _one_value(body if body.strip() else b"{}"))


class _Reader:
    """Reads the parts of one body."""

    def __init__(self, payload_limit: int) -> None:
        self._payload_limit = payload_limit
        self._new_jobs = 0
        self._has_half_pairs = False

    def replace_half_pairs(self, body: bytes) -> bytes:
        """Lets the body be split though it escapes half of a surrogate pair. Only an error or a log may hold one."""
        replaced = _ESCAPE.sub(lambda escape: _REPLACEMENT if escape[1] else escape[0], body)
        self._has_half_pairs = replaced != body
        return replaced

    def document(self, name: str, kind: str, raw: Raw) -> str | dict[str, str] | None:
        """The checked text of a field that is data, or of each of its values."""
        if kind == "checkpoints":
            return checkpoints_of(raw)
        if kind == "log":
            return bytes(raw).decode()
        if kind == "metadata":
            return documents.metadata_text(bytes(raw))
        text = documents.as_text(name, bytes(raw), _LIMITS.get(kind, self._payload_limit))
        return None if kind == "definition" and text == "null" else text

    def model(self, model: type[M], raw: Raw) -> M:
        """Reads an object field by field."""
        fields, zero_is_absent, values = fields_of(model), model.zero_is_absent, {}
        for name, member in _members(model, raw).items():
            field = fields[name]
            is_cleaned = field.model or model is ErrorReport or field.verbatim == "log"
            if self._has_half_pairs and not is_cleaned and _REPLACEMENT in bytes(member):
                raise Problem("malformed_json", f"{name} holds a \\u escape that is half of a surrogate pair.")
            if field.verbatim:
                values[name] = self.document(name, field.verbatim, member)
                continue
            value = self._nested(name, field, member) if field.model else _decoded(name, field, member)
            if not issubclass(model, Conditions):  # in a filter every value counts
                refuse_ambiguous_zero(name, value)
            if not (zero_is_absent and not field.required and is_zero(field, value)):
                values[name] = value
        return validated(model, values)

    def _nested(self, name: str, field: Field, raw: Raw) -> Any:
        assert field.model
        opening = memoryview(raw)[0]
        if field.by_step:
            return self._by_step(name, field, raw) if opening == ord("{") else _decoded(name, field, raw)
        if field.is_list and opening == ord("["):
            return self._list(name, field, raw)
        if field.is_list or opening != ord("{"):
            value = _decoded(name, field, raw)
            return {} if value == [] and not field.is_list and not field.model.zero_is_absent else value
        try:
            return self.model(field.model, raw)
        except Problem as problem:
            raise problem.under(f"/{name}") from None

    def _by_step(self, name: str, field: Field, raw: Raw) -> dict[str, Any]:
        each = replace(field, by_step=False)
        steps = msgspec.json.decode(raw, type=dict[StepName, Raw], dec_hook=step_namer(name))
        parts = {str(step): self._nested(f"{name}/{step}", each, part) for step, part in steps.items()}
        empty: object = [] if field.is_list else {}  # PHP writes an empty step as [], and Go an empty list as null
        return {step: empty if part is None or part == [] else part for step, part in parts.items()}

    def _list(self, name: str, field: Field, raw: Raw) -> list[Any]:
        flood = len(raw) > _LARGE and getattr(_first_items(raw), f"n{MAX_JOBS}") is not None
        if flood or len(items := _items(raw)) > MAX_JOBS:
            raise invalid_field(f"/{name}", f"{name} must have at most {MAX_JOBS} items.")
        self._new_jobs += len(items) if field.model is NewJob else 0
        if self._new_jobs > _MOST_NEW_JOBS:
            raise invalid_field(f"/{name}", f"One call carries at most {_MOST_NEW_JOBS} new jobs in all.", "too_large")
        return [self._item(name, index, field, item) for index, item in enumerate(items)]

    def _item(self, name: str, index: int, field: Field, raw: Raw) -> Any:
        assert field.model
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


def _members(model: type[Request], raw: Raw) -> dict[str, Raw]:
    try:
        members = msgspec.json.decode(raw, type=raw_shape(model))
    except msgspec.ValidationError as error:
        if unknown := re.match(r"Object contains unknown field `(.*)`", str(error), re.DOTALL):
            raise unknown_name("field", unknown[1], fields_of(model)) from None
        if re.fullmatch(rb"\[\s*\]", memoryview(raw)):
            return {}
        raise Problem("invalid_request", "Expected a JSON object, in braces.") from None
    return cast(dict[str, Raw], msgspec.to_builtins(members, builtin_types=(Raw,)))


def _decoded(name: str, field: Field, raw: Raw) -> Any:
    if len(raw) > _LONGEST_CONTAINER and memoryview(raw)[0] != ord('"'):
        raise invalid_field(f"/{name}", f"{name} is {len(raw)} bytes, far more than it can validly hold.", "too_large")
    try:
        value = _value(raw)
    except (msgspec.ValidationError, RecursionError):
        raise invalid_field(f"/{name}", f"{name} holds a number or a nesting that is far too large.") from None
    if field.numeric and (type(value) is bool or (type(value) is list and bool in map(type, value))):
        raise invalid_field(f"/{name}", f"{name} must be a number, not true or false.")
    return value


def check_path(raw_path: bytes) -> None:
    """The server puts U+FFFD for a byte that it cannot decode, which would name another group or signal."""
    try:
        unquote_to_bytes(raw_path).decode()
    except UnicodeDecodeError:
        raise Problem("not_found", "The path is not percent-encoded UTF-8, so it names nothing.") from None


def read_query(model: type[Request], query: bytes) -> Any:
    try:
        pairs = parse_qsl(query.decode(), keep_blank_values=True, errors="strict", max_num_fields=1000) if query else ()
    except ValueError:
        detail = "The query is not percent-encoded UTF-8, or has too many parameters."
        raise Problem("invalid_request", detail) from None
    fields = fields_of(model)
    filters = issubclass(model, Conditions)
    values: dict[str, Any] = {}
    for name, text in pairs:
        field = fields.get(name.removesuffix("[]"))
        if field is None and not (filters and name.startswith("metadata.")):
            raise unknown_name("query parameter", name, [*fields, *(["metadata.<key>"] if filters else [])])
        if not text and filters and (field is None or name in Conditions.model_fields):
            detail = f"{name} is empty, which would match every job; give a value or leave it out."
            raise invalid_field(f"/{name}", detail)
        if field and field.is_list:
            values.setdefault(name.removesuffix("[]"), []).extend(text.split(","))
        elif name in values:
            raise invalid_field(f"/{name}", f"{name} is given twice; give it once.")
        elif field and name in ("dry_run", "fresh") and not text:
            values[name] = True
        elif text and not (field and model.zero_is_absent and is_zero(field, text)):
            values[name] = text
    return validated(model, values)
