"""What happens around every request. These are plain ASGI, so that a route still hears its caller hang up."""

import itertools
import re
import secrets
import time
from collections.abc import Sequence
from typing import Any

import structlog
from fastapi import Request, Response
from starlette.datastructures import Headers
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from jobgate.api.dependencies import Operation, resources_of
from jobgate.api.replies import on_problem, problem_response
from jobgate.rules.errors import Problem

log = structlog.get_logger()
_GIVEN_ID = re.compile(r"[A-Za-z0-9._:=/+-]{1,128}")
request_ids = map(f"{secrets.token_hex(5)}-%x".__mod__, itertools.count())


def _route_of(scope: Scope) -> str | None:
    """The route's name for logs, metrics and spans. They never get the path or query, which hold callers' text."""
    if action := scope["state"].get("sqs_action"):
        return f"sqs:{action}"
    route = scope.get("route")
    return route.path_format if isinstance(route, Operation) and scope["method"] == route.method else None


class Reporting:
    """Gives a request its id, counts and logs its reply, and turns a fault into a problem document."""

    def __init__(self, app: ASGIApp, log_requests: bool) -> None:
        self._app, self._log_requests = app, log_requests

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        if scope["method"] == "HEAD":  # the server keeps the original, and leaves the body out
            scope = {**scope, "method": "GET"}
        given = Headers(scope=scope).get("x-request-id", "")
        request_id = scope["state"]["request_id"] = given if _GIVEN_ID.fullmatch(given) else next(request_ids)
        started, status = time.perf_counter(), 0

        async def send_with_id(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                message["headers"] = [*message["headers"], (b"x-request-id", request_id.encode())]
            await send(message)

        try:
            await self._app(scope, receive, send_with_id)
        except ClientDisconnect:
            return
        except Exception:  # not left to uvicorn, which would log the exception's message and close the connection
            log.exception("A request failed", request_id=request_id, route=_route_of(scope))
            fault = Problem("internal_error", "The gateway has a fault. Its log has the details under this request_id.")
            if not status:
                await problem_response(fault, request_id)(scope, receive, send_with_id)
        finally:
            resources_of(scope).uploads.release(scope["state"])
        self._report(scope, status, time.perf_counter() - started)

    def _report(self, scope: Scope, status: int, seconds: float) -> None:
        route = scope["state"]["route"] = _route_of(scope)
        if route is None and status < 400:  # a page
            return
        resources_of(scope).metrics.note_reply(scope["method"] if route else "", route or "", status, seconds)
        if self._log_requests:
            facts = {"method": scope["method"], "route": route, "status": status, "seconds": round(seconds, 4)}
            log.info("Request", request_id=scope["state"]["request_id"], **facts)


class Cors(CORSMiddleware):
    """Lets the pages of some origins call the API with a key. In open mode there is no key, so it does nothing."""

    def __init__(self, app: ASGIApp, origins: Sequence[str]) -> None:
        shown = ("ETag", "Location", "Retry-After", "X-Request-Id")
        super().__init__(app, origins, allow_methods=["*"], allow_headers=["*"], expose_headers=shown)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http" and resources_of(scope).gateway.db.catalog.site.closed:
            await super().__call__(scope, receive, send)
        else:
            await self.app(scope, receive, send)


class Shortcut:
    """Calls the busiest routes' dependencies and handlers directly, which saves FastAPI's dependency solver.

    It makes a cycle of single calls 1.46 times as quick, as the median of five paired rounds of `scripts/bench single`.
    """

    def __init__(self, app: ASGIApp, routes: Sequence[Operation]) -> None:
        self._app, self._routes = app, routes
        for route in routes:  # what the solver would do beyond this, these routes must not need
            own = route.dependant
            assert route.method == "POST" and not (own.query_params or own.header_params or own.body_params)
            assert all(part.field_info.annotation is str and not part.field_info.metadata for part in own.path_params)
            assert all(each.request_param_name and not each.dependencies for each in own.dependencies)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope.get("method") == "POST":
            for route in self._routes:
                if match := route.path_regex.fullmatch(scope["path"]):
                    scope["route"] = route
                    response = await _respond(route, Request(scope, receive), match.groupdict())
                    await response(scope, receive, send)
                    return
        await self._app(scope, receive, send)


async def _respond(route: Operation, request: Request, arguments: dict[str, Any]) -> Response:
    try:
        for dependency in route.dependant.dependencies:
            assert dependency.call and dependency.name
            arguments[dependency.name] = await dependency.call(request)
        response: Response = await route.endpoint(**arguments)
    except Problem as problem:
        return await on_problem(request, problem)
    return response
