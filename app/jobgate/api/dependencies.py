"""What a route's signature can ask for: who may call it, its body and its query.

FastAPI's own body and query parameters would decode payloads, which must come back byte for byte, and would read the
body before the key is checked. So these are dependencies, and `openapi.py` describes them. Each takes only the request,
and `call` comes first in a signature, with a type from `permissions.py`.
"""

import asyncio
import contextlib
from collections.abc import Coroutine, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Annotated, Any, Literal, TypeVar

from fastapi import Depends, Request
from fastapi.routing import APIRoute
from fastapi.security import HTTPBearer
from starlette.requests import ClientDisconnect
from starlette.types import Scope as AsgiScope

from jobgate.api.access import Authenticator, address_of
from jobgate.api.parsing.reader import check_path, read_body, read_payload, read_query
from jobgate.api.uploads import Uploads
from jobgate.rules.access import Caller
from jobgate.rules.errors import Problem, Superseded
from jobgate.service.gateway import Gateway
from jobgate.service.waiting.waiters import Peer
from jobgate.telemetry.metrics import Metrics
from jobgate.wire import fields
from jobgate.wire.access import Scope

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Resources:
    """What the lifespan keeps for every request."""

    gateway: Gateway
    authenticator: Authenticator
    uploads: Uploads
    metrics: Metrics


def resources_of(scope: AsgiScope) -> Resources:
    resources: Resources = scope["state"]["resources"]
    return resources


@dataclass(slots=True)
class Call:
    """A request that may go ahead: its key allows it, and its body has arrived."""

    gateway: Gateway
    caller: Caller
    request: Request
    body: bytes

    @contextlib.contextmanager
    def peer(self) -> Iterator[Peer]:
        """Watches for the caller hanging up, which a call that waits or hands out jobs has to know."""
        # The watcher hears of it a turn of the loop late. Our protocol can also say so at once.
        peer = Peer(address_of(self.request), self.request.scope["state"].get("is_closed", bool))

        async def watch() -> None:
            while (await self.request.receive())["type"] != "http.disconnect":
                pass
            peer.leave()

        watcher = asyncio.create_task(watch())
        try:
            yield peer
        finally:
            watcher.cancel()

    async def while_connected(self, search: Coroutine[Any, Any, T]) -> T:
        """Runs a search that changes nothing and may take long, and cancels it if the caller hangs up."""
        task = asyncio.create_task(search)
        with self.peer() as peer:
            peer.on_gone = task.cancel
            try:
                return await task
            except asyncio.CancelledError:
                if peer.is_gone():
                    raise ClientDisconnect from None
                raise


class Access(HTTPBearer):
    """Checks a request's key, and then receives its body.

    The key needs one of `scopes`, if any are given. With `only`, it must be the root key, or else the metrics key.
    """

    def __init__(self, *scopes: Scope, only: Literal["root", "metrics"] | None = None) -> None:
        super().__init__(scheme_name="key")
        self.scopes, self.only = scopes, only

    def __str__(self) -> str:
        if self.only:
            return "the root key or the metrics key" if self.only == "metrics" else "the root key"
        return f"the scope {' or '.join(self.scopes)}" if self.scopes else "any key"

    async def __call__(self, request: Request) -> Call:  # type: ignore[override]
        resources = resources_of(request.scope)
        gateway = await open_gateway(request)
        caller = await resources.authenticator.identify(request, for_metrics=self.only == "metrics")
        if self.only and not caller.root:
            raise Problem("forbidden", f"This call needs {self}.")
        if self.scopes:
            caller.check_scopes("This call", self.scopes)
        body = b"" if request.method == "GET" else await resources.uploads.receive(request, caller.tenant)
        caller.check_still_valid(gateway.db.catalog, gateway.db.now())  # a body may take minutes to arrive
        if not request.scope["path"].isascii():
            check_path(request.scope["raw_path"])
        request.scope["route"].refuse_undeclared(request, body)
        call = request.scope["call"] = Call(gateway, caller, request, body)
        return call


async def open_gateway(request: Request) -> Gateway:
    gateway = resources_of(request.scope).gateway
    if gateway.closing:
        raise Problem("shutting_down", "This gateway is shutting down. Nothing was done; try again.")
    if gateway.db.superseded:
        raise Superseded
    return gateway


async def _check_room(request: Request) -> None:
    """Refuses an enqueue under overload. It stands before the body in a signature, so that this costs no parsing."""
    call: Call = request.scope["call"]
    call.gateway.enqueues.check_room(call.caller.tenant)


RoomToEnqueue = Annotated[None, Depends(_check_room)]


class _ReadsModel:
    def __class_getitem__(cls: Any, model: type[fields.Request]) -> Any:
        return Annotated[model, Depends(cls(model))]


@dataclass(frozen=True)
class JsonBody(_ReadsModel):
    """Reads the body as this model. With None the whole body is a payload, and is given as its text."""

    model: type[fields.Request] | None

    async def __call__(self, request: Request) -> Any:
        call: Call = request.scope["call"]
        limit = call.gateway.settings.max_payload_bytes
        return read_body(self.model, call.body, limit) if self.model else read_payload(call.body, limit)


@dataclass(frozen=True)
class QueryString(_ReadsModel):
    model: type[fields.Request]

    async def __call__(self, request: Request) -> Any:
        return read_query(self.model, request.scope["query_string"])


# In a signature, `body: Body[NewJob]` is a `NewJob` to a type checker, and to FastAPI a dependency that reads one.
if TYPE_CHECKING:
    Body = Annotated[T, JsonBody]
    Query = Annotated[T, QueryString]
else:
    Body, Query = JsonBody, QueryString
RawPayload = Annotated[str, Depends(JsonBody(None))]


class Operation(APIRoute):
    """A route that knows which of the dependencies above its signature has."""

    @cached_property
    def method(self) -> str:
        return "".join(self.methods or ())  # each has one

    def _declared(self, kind: type[T]) -> T | None:
        return next((found.call for found in self.dependant.dependencies if isinstance(found.call, kind)), None)

    @cached_property
    def access(self) -> Access | None:
        return self._declared(Access)

    @cached_property
    def body(self) -> JsonBody | None:
        return self._declared(JsonBody)

    @cached_property
    def query(self) -> QueryString | None:
        return self._declared(QueryString)

    def refuse_undeclared(self, request: Request, body: bytes) -> None:
        """A field or a parameter that would be ignored is refused."""
        if request.scope["query_string"] and not self.query:
            read_query(fields.Request, request.scope["query_string"])
        if body and not self.body:
            read_body(fields.Request, body, 0)
