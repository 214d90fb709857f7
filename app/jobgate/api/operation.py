"""An operation: one route, with who may call it, what it takes and what it can answer.

A handler's parameters declare its input: `body`, `query`, and one for each part of the path. The same declaration
drives the reading of requests and FastAPI's OpenAPI document.
"""

import re
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, TypeVar, get_type_hints

from msgspec import Struct
from pydantic import TypeAdapter, ValidationError
from starlette.routing import compile_path

from jobgate.api import reading
from jobgate.api.messages import invalid
from jobgate.api.metrics import Metrics
from jobgate.api.queries import read_query
from jobgate.rules.access import Caller
from jobgate.rules.errors import Code, Problem
from jobgate.service.gateway import Gateway
from jobgate.service.waiting import Peer
from jobgate.wire.access import Scope
from jobgate.wire.fields import Request

Handler = TypeVar("Handler", bound=Callable[..., Awaitable[Any]])
# Any one of the scopes will do. "key" is any valid key, and "nobody" needs none.
Needs = tuple[Scope, ...] | Literal["nobody", "key", "root", "metrics"]
READERS: Needs = ("observe", "operate")
ADMIN: Needs = ("admin",)


class Call(Struct):
    gateway: Gateway
    caller: Caller
    headers: Mapping[bytes, bytes]
    peer: Peer
    body: bytes
    metrics: Metrics


@dataclass
class Operation:
    method: str
    path: str
    handler: Callable[..., Awaitable[Any]]
    needs: Needs
    # The reply's model for each status, the usual one first.
    replies: Mapping[int, Any]
    errors: tuple[Code, ...] = ()
    # For what the signature cannot say; merged into the operation's OpenAPI object.
    extra: dict[str, Any] = field(default_factory=dict)

    @cached_property
    def inputs(self) -> dict[str, Any]:
        hints = get_type_hints(self.handler, include_extras=True)
        return {name: hint for name, hint in hints.items() if name not in ("call", "return")}

    @cached_property
    def pattern(self) -> re.Pattern[str]:
        return compile_path(self.path)[0]

    @cached_property
    def _path_parts(self) -> dict[str, TypeAdapter[Any]]:
        return {name: TypeAdapter(hint) for name, hint in self.inputs.items() if name not in ("body", "query")}

    @cached_property
    def _no_query(self) -> Any:
        return read_query(self.inputs.get("query"), b"")

    def authorize(self, caller: Caller) -> None:
        if self.needs in ("root", "metrics") and not caller.root:
            raise Problem(
                "forbidden", f"This call needs the root key{' or the metrics key' * (self.needs == 'metrics')}."
            )
        if isinstance(self.needs, tuple) and not caller.has(*self.needs):
            held = ", ".join(sorted(caller.scopes))
            raise Problem("forbidden", f"This call needs the scope {' or '.join(self.needs)}, and the key has {held}.")

    def arguments(self, parts: Mapping[str, str], query: bytes, body: bytes, payload_limit: int) -> dict[str, Any]:
        arguments = {}
        for name, text in parts.items():
            try:
                arguments[name] = self._path_parts[name].validate_python(text)
            except ValidationError as errors:
                raise invalid(errors, name=name) from None
        parsed = read_query(self.inputs.get("query"), query) if query else self._no_query
        if "query" in self.inputs:
            arguments["query"] = parsed
        if "body" in self.inputs:
            arguments["body"] = reading.read_body(self.inputs["body"], body, payload_limit)
        elif body and "requestBody" not in self.extra:
            reading.read_body(Request, body, payload_limit)  # a field that would be ignored is refused
        return arguments


class Router:
    def __init__(self, tag: str) -> None:
        self.tag = tag
        self.operations: list[Operation] = []

    def add(
        self, route: str, needs: Needs, replies: Any, *errors: Code, extra: dict[str, Any] | None = None
    ) -> Callable[[Handler], Handler]:
        """`route` is a method and a path. `replies` is a model, None for 204, or models by status."""
        method, path = route.split()
        by_status = replies if isinstance(replies, dict) else {204 if replies is None else 200: replies}

        def register(handler: Handler) -> Handler:
            self.operations.append(Operation(method, path, handler, needs, by_status, errors, extra or {}))
            return handler

        return register
