"""A value reaches its handler as it was sent, or the enqueue is refused with the field's name.

The payload is read back as a worker would read it, and compared with what was given. No message quotes a value.
"""

import contextlib
import dataclasses
import math
import re
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from datetime import datetime, time
from decimal import Decimal
from functools import cache
from typing import Any, get_type_hints

from pydantic import BaseModel, PydanticUserError, Secret, SecretBytes, SecretStr, TypeAdapter, ValidationError

Path = tuple[object, ...]
MASK = "**********"  # what pydantic writes in place of a secret
_SECRETS = (Secret, SecretStr, SecretBytes)
_SECRET_ADVICE = "is a secret, which would arrive as asterisks. Send its id, or give it a serializer that reveals it"
_SEQUENCES = (list, tuple, deque)
_STRING_OR_NUMBER = re.compile(r'"(?:[^"\\]|\\.)*+"|(-?\d[\d.eE+-]*)')
_MANY_DIGITS = re.compile(r"[\d.]{17}")  # a float keeps any 15 digits


adapter_of: Callable[[Any], TypeAdapter[Any]] = cache(TypeAdapter)


def read_payload(adapter: TypeAdapter[Any], text: str) -> Any:
    value = adapter.validate_json(text, by_alias=True, by_name=True)
    if _has_decimals(adapter) and _MANY_DIGITS.search(text) and (exact := _with_decimals_quoted(text, value)) != text:
        again = adapter.validate_json(exact, by_alias=True, by_name=True)
        if _types_in(again) == _types_in(value):  # else an untyped field has the same number, and must keep it
            return again
    return value


@cache
def _has_decimals(adapter: TypeAdapter[Any]) -> bool:
    return "'decimal'" in repr(adapter.core_schema)


def _with_decimals_quoted(text: str, value: object) -> str:
    """pydantic reads a JSON number into a Decimal by way of a float, and a string exactly."""
    decimals = {leaf for _, leaf in _leaves(value, ()) if isinstance(leaf, Decimal) and leaf.is_finite()}

    def quoted(token: re.Match[str]) -> str:
        rounded = Decimal(repr(float(token[1]))) if token[1] else None
        return f'"{token[1]}"' if rounded in decimals and rounded != Decimal(token[1]) else token[0]

    return _STRING_OR_NUMBER.sub(quoted, text)


def _types_in(value: object) -> list[object]:
    return [type(value), *map(_types_in, (_parts(value) or {}).values())]


def _refusal(path: Path, fault: str) -> ValueError:
    return ValueError(f"The job was not sent, because {'.'.join(map(str, path))} {fault}.")


def _parts(value: Any) -> Mapping[Any, Any] | None:
    """What a value holds, by name, key or position, less the fields that it keeps back. None for a single value."""
    if isinstance(value, BaseModel):
        sent = (name for name, field in type(value).model_fields.items() if not field.exclude)
        return {name: getattr(value, name, None) for name in sent} | (value.model_extra or {})
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value) if field.init}
    if isinstance(value, _SEQUENCES):
        return dict(enumerate(value))
    return value if isinstance(value, Mapping) else None


def _leaves(value: Any, path: Path) -> Iterator[tuple[Path, Any]]:
    parts = dict(enumerate(value)) if isinstance(value, set | frozenset) else _parts(value)
    if parts is None:
        yield path, value
    for name, part in (parts or {}).items():
        yield from _leaves(part, (*path, name))


def refuse_secrets(value: object, *place: object) -> None:
    for path, leaf in _leaves(value, place):
        if isinstance(leaf, _SECRETS):
            raise _refusal(path, _SECRET_ADVICE)


def unwritable(value: object, name: str) -> ValueError | None:
    """Names the first part of a value that JSON cannot hold."""
    for path, leaf in _leaves(value, (name,)):
        if isinstance(leaf, float) and not math.isfinite(leaf):
            return _refusal(path, "is not a finite number, and JSON has no others")
        try:
            adapter_of(Any).dump_json(leaf)
        except ValueError:
            return _refusal(path, f"holds a {type(leaf).__name__} that cannot be written as JSON")
    return None


def check_round_trip(job: object, text: str) -> None:
    name = type(job).__name__
    try:
        arrived = read_payload(adapter_of(type(job)), text)
    except ValidationError as error:
        first = error.errors()[0]
        if MASK in text:
            refuse_secrets(job, name)
        raise _refusal((name, *first["loc"]), f"would be refused by the worker ({first['type']})") from None
    _compare(job, arrived, (name,))


def _compare(sent: Any, arrived: Any, path: Path) -> None:
    if isinstance(arrived, Iterator):  # an `Iterable` field, whose items are read only once
        return
    parts, arrived_parts = _parts(sent), _parts(arrived)
    if parts is None or arrived_parts is None or not _same_shape(sent, arrived):
        if parts is not None or arrived_parts is not None or not _equal(sent, arrived):
            raise _refusal(path, _change(sent, arrived))
        return
    if parts.keys() != arrived_parts.keys():
        raise _refusal(path, "would arrive with other keys or another length. Annotate its keys and items exactly")
    for name, part in parts.items():
        try:
            _compare(part, arrived_parts[name], (*path, name))
        except ValueError:
            if not _arrives_converted(_annotation(sent, name), part, arrived_parts[name], (*path, name)):
                raise


def _annotation(owner: object, name: object) -> Any:
    if isinstance(owner, BaseModel):
        return getattr(type(owner).model_fields.get(str(name)), "annotation", Any)
    with contextlib.suppress(NameError):  # it names what only a function or a type checker can see
        return get_type_hints(type(owner)).get(str(name), Any) if dataclasses.is_dataclass(owner) else Any
    return Any


def _arrives_converted(annotation: Any, sent: object, arrived: object, path: Path) -> bool:
    """A dataclass's field may hold a value of another type than it declares. That is meant to arrive as declared."""
    try:
        converted = adapter_of(annotation).validate_python(sent)
    except ValidationError as error:  # such as a UUID for a `str`, which fits only once it is JSON
        refuse_secrets(sent, *path)
        return all(fault["type"].endswith("_type") for fault in error.errors())
    except (TypeError, PydanticUserError):  # the annotation cannot stand without its class
        return False
    if _types_in(converted) == _types_in(sent):
        return False
    _compare(converted, arrived, path)
    return True


def _same_shape(sent: Any, arrived: Any) -> bool:
    """JSON has one kind of sequence, and a list loses nothing of a tuple unless that has named fields."""
    if type(sent) is type(arrived):
        return True
    kinds = (Mapping, tuple if hasattr(sent, "_fields") else _SEQUENCES)
    return any(isinstance(sent, kind) and isinstance(arrived, kind) for kind in kinds)


def _equal(sent: Any, arrived: Any) -> bool:
    if isinstance(sent, datetime | time) and isinstance(arrived, datetime | time):
        return sent.isoformat() == arrived.isoformat()  # == is false in the hour that a zone repeats
    compares_by_identity = not any("__eq__" in vars(kind) for kind in type(sent).__mro__[:-1])
    if compares_by_identity and type(sent) is type(arrived) and hasattr(sent, "__dict__"):
        return sent is arrived or vars(sent) == vars(arrived)
    try:
        return bool(sent == arrived or (sent != sent and arrived != arrived))  # NaN does not equal itself
    except (ValueError, ArithmeticError):  # an array compares item by item, and a signalling NaN not at all
        return repr(sent) == repr(arrived)


def _change(sent: object, arrived: object) -> str:
    if isinstance(sent, _SECRETS):
        return _SECRET_ADVICE
    if type(sent) is not type(arrived):
        return f"is a {type(sent).__name__} and would arrive as a {type(arrived).__name__}. Annotate it with its type"
    return "would arrive with another value. A validator or a serializer may change it"
