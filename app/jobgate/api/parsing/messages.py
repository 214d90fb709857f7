"""Validation errors in Jobgate's words: the field, what is allowed, and never the text that was sent."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from jobgate.rules.errors import Problem, invalid_field, nearest, pointer_to, quoted
from jobgate.wire.fields import PATTERN_MEANINGS

M = TypeVar("M", bound=BaseModel)
_MOST_ERRORS = 10
_RANGE = ("greater_than_equal", "less_than_equal")
_RULES = {
    "missing": "is required",
    "string_type": "must be a string",
    "string_too_short": "must not be empty",
    "string_too_long": "must be at most {max_length} characters long",
    "int_type": "must be a whole number",
    "int_parsing": "must be a whole number",
    "int_parsing_size": "is far too large",
    "int_from_float": "must be a whole number",
    "float_type": "must be a number",
    "float_parsing": "must be a number",
    "finite_number": "must be a finite number",
    "bool_type": "must be true or false",
    "bool_parsing": "must be true or false",
    "list_type": "must be a list",
    "dict_type": "must be an object",
    "model_type": "must be an object",
    "too_short": "must have at least {min_length} item",
    "too_long": "must have at most {max_length} items",
    "literal_error": "must be {expected}",
    "greater_than_equal": "must be at least {ge}",
    "less_than_equal": "must be at most {le}",
}


def unknown_name(what: str, name: str, known: Iterable[str]) -> Problem:
    known = list(known)
    hint = f"Did you mean {quoted(close)}? " if (close := nearest(name, known, cutoff=0.75)) else ""
    advice = f"{hint}Known: {', '.join(known)}." if known else "This call takes none."
    return invalid_field(pointer_to([name]), f"{quoted(name)} is not a known {what}. {advice}")


def validated(model: type[M], values: Mapping[str, Any]) -> M:
    try:
        return model.model_validate(values)
    except ValidationError as errors:
        raise invalid_part(errors.errors(include_url=False), model=model) from None


def invalid_part(errors: Sequence[ErrorDetails], name: str = "", model: type[BaseModel] | None = None) -> Problem:
    """For a `model`, or for a value that is checked by itself under a `name`, such as a path's part or a header."""
    found: dict[str, str] = {}
    for error in errors[: _MOST_ERRORS * 4]:
        path = _path(error, name)
        subject = ".".join(str(part)[:80] for part in path) or "The body"
        found.setdefault(pointer_to(path), f"{subject} {_rule(error, model)}.")
    listed = list(found.items())[:_MOST_ERRORS]
    return Problem("invalid_request", " ".join(detail for _, detail in listed), listed)


def _path(error: ErrorDetails, name: str) -> list[str | int]:
    """Drops the names that pydantic gives to the branches of a union."""
    place: list[str | int] = [name] if name else list(error["loc"])
    if place[:1] in (["steps"], ["add"]):  # then comes a step's name
        return place
    if place[:1] == ["metadata"]:
        return place[:2]
    return place[:1] + [part for part in place[1:] if isinstance(part, int)]


def _rule(error: ErrorDetails, model: type[BaseModel] | None) -> str:
    kind, facts = error["type"], {name: _plain(value) for name, value in error.get("ctx", {}).items()}
    if kind == "string_pattern_mismatch":
        return PATTERN_MEANINGS[facts["pattern"]]
    if kind == "value_error":
        return str(facts["error"])
    if error["loc"][:1] == ("metadata",) and len(error["loc"]) > 1:
        return "must be a string, a number, true or false"
    rule = _RULES[kind].format_map(facts) if kind in _RULES else "is not valid"
    if kind in _RANGE:
        bounds = _bounds(model, error["loc"])
        rule = f"must be between {bounds['ge']} and {bounds['le']}" if len(bounds) == 2 else rule
        rule += f"; got {str(error['input'])[:30]}"
    return rule


def _plain(value: Any) -> Any:
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _bounds(model: type[BaseModel] | None, place: tuple[str | int, ...]) -> Mapping[str, Any]:
    if model is None or len(place) != 1:
        return {}
    described = _described(model).get(place[0], {})
    options = [described, *described.get("anyOf", ())]
    spellings = {"minimum": "ge", "maximum": "le", "ge": "ge", "le": "le"}
    return {short: _plain(option[long]) for option in options for long, short in spellings.items() if long in option}


@cache
def _described(model: type[BaseModel]) -> Any:
    return model.model_json_schema()["properties"]
