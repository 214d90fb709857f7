"""Splitting an object whose keys are the names of a workflow's steps."""

import msgspec
from msgspec import Raw
from pydantic import TypeAdapter, ValidationError

from jobgate.api.parsing.messages import invalid_part
from jobgate.rules.errors import invalid_field, pointer_to, quoted
from jobgate.wire.fields import MAX_STEPS, Name

_NAME: TypeAdapter[str] = TypeAdapter(Name)


class _Key:
    """A type of our own makes msgspec show each key as it comes, where a second of the same name would be lost."""


def split_by_step(field: str, raw: Raw) -> dict[str, Raw]:
    names: list[str] = []

    def take(_: type, name: str) -> _Key:
        if len(names) == MAX_STEPS:
            raise invalid_field(
                f"/{field}", f"A workflow has at most {MAX_STEPS} steps. One step can hold any number of jobs."
            )
        if name in names:
            raise invalid_field(pointer_to([field, name]), f"The step {name} is given twice; give it once.")
        try:
            names.append(_NAME.validate_python(name))
        except ValidationError as errors:
            detail = invalid_part(errors.errors(), "name").detail
            raise invalid_field(pointer_to([field, name]), f"{quoted(name)} cannot be a step: its {detail}") from None
        return _Key()

    parts = msgspec.json.decode(raw, type=dict[_Key, Raw], dec_hook=take)
    return dict(zip(names, parts.values(), strict=True))
