"""Reads a settlement's checkpoints: an object whose names are checked, and whose values stay text."""

from itertools import count

import msgspec
from msgspec import Raw
from pydantic import TypeAdapter, ValidationError

from jobgate.api.parsing.messages import invalid_part
from jobgate.rules import documents
from jobgate.rules.errors import Problem, invalid_field, pointer_to, quoted
from jobgate.wire.fields import MAX_CHECKPOINTS, MAX_SAVED_BYTES, SavedName

_NAME: TypeAdapter[str] = TypeAdapter(SavedName)


class _Name(str):
    """A type of our own makes msgspec show each key as it comes, so that a flood is refused before it is decoded."""


def checkpoints_of(raw: Raw) -> dict[str, str] | None:
    seen = count(1)

    def take(_: type, name: str) -> _Name:
        if next(seen) > MAX_CHECKPOINTS:
            raise invalid_field("/checkpoints", f"A job holds at most {MAX_CHECKPOINTS} checkpoints.", "too_large")
        return _Name(name)

    try:  # PHP writes an empty object as []
        values = msgspec.json.decode(raw, type=dict[_Name, Raw] | tuple[()] | None, dec_hook=take)
    except msgspec.ValidationError:
        detail = 'checkpoints must be an object of values by name, such as {"draft": {"tokens": 912}}.'
        raise invalid_field("/checkpoints", detail) from None
    return {_checked_name(str(name)): _text(name, value) for name, value in values.items()} if values else None


def _checked_name(name: str) -> str:
    try:
        return _NAME.validate_python(name)
    except ValidationError as errors:
        detail = f"{quoted(name)} cannot be a checkpoint: its {invalid_part(errors.errors(), 'name').detail}"
        raise invalid_field(pointer_to(["checkpoints", name]), detail) from None


def _text(name: str, value: Raw) -> str:
    try:
        return documents.as_text(f"The checkpoint {quoted(name)}", bytes(value), MAX_SAVED_BYTES)
    except Problem as problem:
        raise invalid_field(pointer_to(["checkpoints", name]), problem.detail, problem.code) from None
