"""JSON in which payloads keep their text, since a trip through Python's floats would change their digits.

msgspec cuts a document into its parts. The standard library checks what people wrote, because its errors give a
line and a column, and reads payloads as data, because it takes numbers of any size.
"""

import json
import re
from dataclasses import dataclass
from datetime import date, time
from decimal import Decimal
from typing import Any, TypeVar

import msgspec

T = TypeVar("T")
SPACE = " \t\r\n"
# The fields that hold users' data, wherever they appear in a request or a reply.
_VERBATIM = frozenset({"payload", "metadata", "result", "progress", "schema", "patch", "value"})
_STRING_OR_CONSTANT = re.compile(r'"(?:[^"\\]|\\.)*+"|(NaN|-?Infinity)')
_ESCAPE_OR_LONE_SURROGATE = re.compile(r"\\(?:u[dD][89abAB]..\\u[dD][c-fC-F]|(u[dD][89a-fA-F])|.)")
_DEEPEST_ENVELOPE = 16


@dataclass(frozen=True, slots=True)
class RawJson:
    """JSON text that is sent or received as it is."""

    text: str


def _integer(digits: str) -> int | Decimal:
    return int(digits) if len(digits) < 4000 else Decimal(digits)  # int() refuses more, and a payload may have them


def _no_constant(name: str) -> None:
    raise ValueError(f"{name} is not JSON")


loads = json.JSONDecoder(parse_int=_integer).decode
_syntax = json.JSONDecoder(parse_int=len, parse_float=len, parse_constant=_no_constant)
_members = msgspec.json.Decoder(dict[str, msgspec.Raw])
_items = msgspec.json.Decoder(list[msgspec.Raw])


def end_of_value(text: str, start: int) -> int:
    """Checks the value that begins at `start`, without converting it."""
    try:
        return _syntax.raw_decode(text, start)[1]
    except json.JSONDecodeError:
        raise
    except RecursionError:
        raise json.JSONDecodeError("Nested too deeply", text, start) from None
    except ValueError as error:
        place = next(match.start() for match in _STRING_OR_CONSTANT.finditer(text, start) if match[1])
        raise json.JSONDecodeError(str(error), text, place) from None


def checked(text: str) -> RawJson:
    end = end_of_value(text, len(text) - len(text.lstrip(SPACE)))
    if extra := text[end:].lstrip(SPACE):
        raise json.JSONDecodeError("Extra data", text, len(text) - len(extra))
    return RawJson(text.strip(SPACE))


def refuse_lone_surrogates(text: str) -> None:
    """`checked` lets them pass. msgspec does not, and its error names neither the cause nor the place."""
    for escape in _ESCAPE_OR_LONE_SURROGATE.finditer(text):
        if escape[1]:
            raise json.JSONDecodeError("Half of a surrogate pair", text, escape.start())


def _cut(decoder: msgspec.json.Decoder[T], text: str) -> T:
    try:
        return decoder.decode(text)
    except RecursionError:  # the limit counts the caller's frames too, so `checked` may have let it pass
        raise ValueError("Nested too deeply") from None


def members(text: str) -> dict[str, str]:
    """The text of each member of an object."""
    return {name: str(raw, "utf-8") for name, raw in _cut(_members, text).items()}


def items(text: str) -> list[str]:
    """The text of each item of an array."""
    return [str(raw, "utf-8") for raw in _cut(_items, text)]


def loads_verbatim(text: str, depth: int = 0) -> Any:
    """Parses a request or a reply, leaving payloads and the like as `RawJson`."""
    if not (text := text.lstrip(SPACE)).startswith(("{", "[")):
        return loads(text)
    if depth > _DEEPEST_ENVELOPE:
        return RawJson(text)
    if text.startswith("["):
        return [loads_verbatim(item, depth + 1) for item in items(text)]
    return {name: _member(name, member, depth) for name, member in members(text).items()}


def _member(name: str, text: str, depth: int) -> Any:
    if name == "steps":  # its keys are users' words, and one may be "result"
        return loads(text)
    if name == "example" and text.startswith("{"):  # a payload before and after a migration
        return {part: RawJson(value) for part, value in members(text).items()}
    return RawJson(text) if name in _VERBATIM else loads_verbatim(text, depth + 1)


class _ReservedReader:
    """Parses a reserve's reply, with each job's payload and metadata as text and its other fields decoded.

    Checkpoints and signals stay `msgspec.Raw`, until a handler asks for them.

    A msgspec shape must name every field, so this one learns the names from the replies. Without a shape, a job
    takes twice as long to parse.
    """

    def __init__(self) -> None:
        self._expect(dict.fromkeys(("payload", "metadata", "checkpoints", "signals"), msgspec.Raw))

    def _expect(self, types: dict[str, Any]) -> msgspec.json.Decoder[Any]:
        fields = [(name, kind, msgspec.UNSET) for name, kind in types.items()]
        job: Any = msgspec.defstruct("Job", fields, forbid_unknown_fields=True)
        reply = msgspec.defstruct("Reply", [("jobs", list[job]), ("settled", Any, {}), ("rate_limited", bool, False)])
        decoder = msgspec.json.Decoder(reply)
        self._types, self._decoder = types, decoder
        return decoder  # another thread may replace the attribute at once

    def __call__(self, text: str) -> dict[str, Any]:
        try:
            decoded = self._decoder.decode(text)
        except msgspec.ValidationError:
            names = (name for job in items(members(text).get("jobs", "[]")) for name in members(job))
            decoded = self._expect(dict.fromkeys(names, Any) | self._types).decode(text)
        reply: dict[str, Any] = msgspec.to_builtins(decoded, builtin_types=(msgspec.Raw,))
        for job in reply["jobs"]:
            job["payload"], job["metadata"] = str(job["payload"], "utf-8"), str(job.get("metadata", b"{}"), "utf-8")
        return reply


loads_reserved = _ReservedReader()


def dumps(value: object) -> str:
    match value:
        case RawJson():
            return value.text
        case dict():
            return "{" + ",".join(f"{json.dumps(str(key))}:{dumps(item)}" for key, item in value.items()) + "}"
        case list() | tuple():
            return "[" + ",".join(map(dumps, value)) + "]"
        case date() | time():
            return f'"{value.isoformat()}"'
        case Decimal() if value.is_finite():
            return str(value)
        case Decimal():
            raise ValueError(f"{value} is not JSON")
    return json.dumps(value, allow_nan=False)


def one_line(value: object) -> str:
    """In JSON text, a line break can only be white space."""
    return dumps(value).replace("\r", "").replace("\n", "")
