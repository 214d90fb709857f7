"""What a handler or a hook asks for by its parameters."""

import inspect
import typing
from collections.abc import Callable, Collection
from typing import Any, NamedTuple


def name_of(function: Callable[..., Any]) -> str:
    return getattr(function, "__name__", repr(function))


class Wants(NamedTuple):
    context: bool
    resources: tuple[str, ...]


def wants_of(function: Callable[..., Any], leading: int, resources: Collection[str], refusal: str) -> Wants:
    """After the `leading` parameters may come a Context, and then resources by name."""
    signature = inspect.signature(function)
    rest = list(signature.parameters.values())[leading:]
    named = tuple(parameter.name for parameter in rest if parameter.name in resources)
    context = any(
        parameter.name not in named
        and parameter.kind not in (parameter.KEYWORD_ONLY, parameter.VAR_KEYWORD)
        and (parameter.default is parameter.empty or "Context" in str(parameter.annotation))
        for parameter in rest[:1]
    )
    try:
        signature.bind(*[None] * (leading + context), **dict.fromkeys(named))
    except TypeError:
        raise TypeError(
            f"{refusal} Any other parameter must have the name of a resource that was added before it."
        ) from None
    return Wants(context, named)


def resolved(function: Callable[..., Any], annotation: Any) -> Any:
    """Only this annotation is resolved, since the others may name what is imported for type checkers alone."""
    if not isinstance(annotation, str):
        return annotation
    holder = type("Holder", (), {"__annotations__": {"value": annotation}})
    names = getattr(inspect.unwrap(getattr(function, "func", function)), "__globals__", {})
    return typing.get_type_hints(holder, names, names, include_extras=True)["value"]
