"""What reading a request needs to know of each field of its model, and the msgspec shapes that follow from it."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from functools import cache
from typing import Annotated, Any, get_args, get_origin

from msgspec import UNSET, Meta, Raw, Struct, defstruct
from pydantic import TypeAdapter, ValidationError
from pydantic.fields import FieldInfo

from jobgate.api.parsing.messages import invalid_part
from jobgate.rules.errors import invalid_field, pointer_to, quoted
from jobgate.wire.fields import MAX_JOBS, MAX_STEPS, Name, Request, StandsAlone, Verbatim

_ZERO_TIME = "0001-01-01T00:00:00"
_ZERO_AS_TEXT = ("0", "0.0")
_JOB_KEYS = ("idempotency_key", "unique_key", "group")
_NAME: TypeAdapter[str] = TypeAdapter(Name)


class StepName(str):
    """A type of our own makes msgspec show each key as it comes, where a second of the same name would be lost."""


def step_namer(field: str) -> Callable[[type, str], StepName]:
    """A hook for msgspec that checks each name, and refuses a repeat or one too many."""
    names: list[str] = []

    def take(_: type, name: str) -> StepName:
        if len(names) == MAX_STEPS:
            detail = f"A workflow has at most {MAX_STEPS} steps. One step can hold any number of jobs."
            raise invalid_field(f"/{field}", detail)
        if name in names:
            raise invalid_field(pointer_to([field, name]), f"The step {name} is given twice; give it once.")
        try:
            names.append(_NAME.validate_python(name))
        except ValidationError as errors:
            detail = invalid_part(errors.errors(), "name").detail
            raise invalid_field(pointer_to([field, name]), f"{quoted(name)} cannot be a step: its {detail}") from None
        return StepName(name)

    return take


@dataclass(frozen=True, slots=True)
class Field:
    required: bool
    default: Any
    numeric: bool
    timely: bool
    is_list: bool
    by_step: bool  # an object whose keys are the names of steps
    verbatim: str | None
    model: type[Request] | None
    stands_alone: bool


def _types_in(annotation: Any) -> list[Any]:
    return [get_origin(annotation) or annotation, *(found for arg in get_args(annotation) for found in _types_in(arg))]


def _field(info: FieldInfo) -> Field:
    types = _types_in(info.annotation)
    model = next((kind for kind in types if isinstance(kind, type) and issubclass(kind, Request)), None)
    return Field(
        required=info.is_required(),
        default=info.default,
        numeric=(int in types or float in types) and str not in types,
        timely=datetime in types,
        is_list=list in types,
        by_step=dict in types and model is not None,
        verbatim=next((mark.kind for mark in info.metadata if isinstance(mark, Verbatim)), None),
        model=model,
        stands_alone=StandsAlone in info.metadata,
    )


@cache
def fields_of(model: type[Request]) -> dict[str, Field]:
    model.model_rebuild()
    return {info.alias or name: _field(info) for name, info in model.model_fields.items()}


@cache
def raw_shape(model: type[Request]) -> type[Struct]:
    """Splits an object into the text of its members, and stops at the first unknown one."""
    return defstruct("Members", [(name, Raw, UNSET) for name in fields_of(model)], forbid_unknown_fields=True)


@cache
def plain_shape(model: type[Request]) -> type[Struct]:
    """Decodes a whole request in which every value means what it says, and fails on any other."""
    fields = [(name, _plain_type(field), UNSET) for name, field in fields_of(model).items()]
    return defstruct(model.__name__, fields, forbid_unknown_fields=True)


def _plain_type(field: Field) -> Any:
    """Leaves out whatever `is_zero` might take for absent, unless it is the field's default anyway."""
    if field.verbatim:
        return Raw
    zero_is_default = field.default in (0, "", [])
    filled = Meta(min_length=0 if zero_is_default else 1)
    kind: Any = Annotated[str, Meta(pattern=f"^(?!{_ZERO_TIME}).") if field.timely else filled]
    if field.model:
        kind = plain_shape(field.model)
    elif field.numeric:
        kind = int | float if zero_is_default else Annotated[int, Meta(gt=0)] | Annotated[float, Meta(gt=0)]
    elif type(field.default) is bool:
        kind = bool
    if field.is_list:
        kind = Annotated[list[kind], filled, Meta(max_length=MAX_JOBS)]
    if field.by_step:
        kind = dict[StepName, kind]
    return kind | None if field.default is None else kind


def refuse_ambiguous_zero(name: str, value: Any) -> None:
    """Some languages send 0 for a field that is not set, but as a key or a cost it could also be meant."""
    if name == "cost" and value in (0, *_ZERO_AS_TEXT):
        detail = "cost is 0, but every hand-out takes at least 1 unit. Send 1 or more, or leave the field out."
        raise invalid_field("/cost", detail)
    if name in _JOB_KEYS and type(value) in (int, float) and value == 0:
        detail = f'{name} is the number 0, which may mean a key or none. Send "0", or leave the field out.'
        raise invalid_field(f"/{name}", detail)


def is_zero(field: Field, value: Any) -> bool:
    if type(value) is str:
        return (
            not value or (field.numeric and value in _ZERO_AS_TEXT) or (field.timely and value.startswith(_ZERO_TIME))
        )
    return value is None or value == [] or (value == 0 and value is not False)
