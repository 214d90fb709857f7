"""JSON in which payloads keep their text, since a trip through Python's floats would change their digits."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from datetime import date, time
from decimal import Decimal
from typing import Any

# The fields that hold users' data, wherever they appear in a request or a reply.
_VERBATIM = frozenset({"payload", "metadata", "result", "progress", "schema", "patch"})
_SPACE = re.compile(r"[ \t\r\n]*")
_STRING_OR_CONSTANT = re.compile(r'"(?:[^"\\]|\\.)*+"|(NaN|-?Infinity)')
_DEEPEST_ENVELOPE = 16


@dataclass(frozen=True, slots=True)
class RawJson:
    """JSON text that is sent or received as it is."""

    text: str


def _integer(digits: str) -> int | Decimal:
    return int(digits) if len(digits) < 4000 else Decimal(digits)  # int() refuses more, and a payload may have them


def _no_constant(name: str) -> None:
    raise ValueError(f"{name} is not JSON")


_values = json.JSONDecoder(parse_int=_integer)
_extents = json.JSONDecoder(parse_int=len, parse_float=len, parse_constant=_no_constant)
loads = _values.decode


def skip_space(text: str, position: int) -> int:
    return _SPACE.match(text, position).end()  # type: ignore[union-attr]


def raw_at(text: str, start: int) -> tuple[RawJson, int]:
    """The value that begins at `start`, checked but not converted, and where it ends."""
    try:
        end = _extents.raw_decode(text, start)[1]
    except json.JSONDecodeError:
        raise
    except RecursionError:
        raise json.JSONDecodeError("Nested too deeply", text, start) from None
    except ValueError as error:
        place = next(match.start() for match in _STRING_OR_CONSTANT.finditer(text, start) if match[1])
        raise json.JSONDecodeError(str(error), text, place) from None
    return RawJson(text[start:end]), end


def checked(text: str) -> RawJson:
    raw, end = raw_at(text, skip_space(text, 0))
    if (end := skip_space(text, end)) != len(text):
        raise json.JSONDecodeError("Extra data", text, end)
    return raw


def walk(text: str, start: int, read: Callable[[str | None, int], int]) -> int:
    """Calls `read(key, position)` for each member of an object or array. It and this return where their value ends."""
    closer = "}" if text[start] == "{" else "]"
    position = skip_space(text, start + 1)
    if text.startswith(closer, position):
        return position + 1
    while True:
        key = None
        if closer == "}":
            if not text.startswith('"', position):
                raise json.JSONDecodeError("Expecting a name in double quotes", text, position)
            key, position = _values.raw_decode(text, position)
            if not text.startswith(":", position := skip_space(text, position)):
                raise json.JSONDecodeError("Expecting ':'", text, position)
            position = skip_space(text, position + 1)
        position = skip_space(text, read(key, position))
        if text.startswith(closer, position):
            return position + 1
        if not text.startswith(",", position):
            raise json.JSONDecodeError(f"Expecting ',' or '{closer}'", text, position)
        position = skip_space(text, position + 1)


def envelope_at(text: str, start: int = 0, depth: int = 0) -> tuple[Any, int]:
    """Parses the value at `start`, leaving payloads and the like as `RawJson`."""
    if not text.startswith(("{", "["), start):
        return _values.raw_decode(text, start)
    if depth > _DEEPEST_ENVELOPE:
        return raw_at(text, start)
    members: list[tuple[str | None, Any]] = []

    def read(key: str | None, position: int) -> int:
        value, end = raw_at(text, position) if key in _VERBATIM else envelope_at(text, position, depth + 1)
        members.append((key, value))
        return end

    end = walk(text, start, read)
    return (dict(members) if text[start] == "{" else [value for _, value in members]), end


def loads_verbatim(text: str) -> Any:
    return envelope_at(text, skip_space(text, 0))[0]


def loads_reserved(text: str) -> dict[str, Any]:
    """A reserve's reply, with each payload as text. Walking every field in Python would cost more than a short job."""
    reply: dict[str, Any] = {"jobs": []}

    def read_job(_: str | None, start: int) -> int:
        job, end = _values.raw_decode(text, start)
        found = text.find(',"payload":', start, end)
        if found > 0 and text.find("{", start + 1, found) < 0:  # so the name is the job's own, not one in its metadata
            job["payload"] = raw_at(text, skip_space(text, found + len(',"payload":')))[0].text
        else:
            job["payload"] = envelope_at(text, start)[0]["payload"].text
        reply["jobs"].append(job)
        return end

    def read(key: str | None, start: int) -> int:
        if key == "jobs":
            return walk(text, start, read_job)
        reply[key or ""], end = _values.raw_decode(text, start)
        return end

    walk(text, skip_space(text, 0), read)
    return reply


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
