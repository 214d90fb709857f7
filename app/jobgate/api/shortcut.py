"""Sends the busiest calls straight to their routes' own dependencies and handlers, past FastAPI's dependency solver.

It makes a cycle of single calls 1.46 times as quick, as the median of five paired rounds of `scripts/bench single`.
"""

from collections.abc import Sequence
from typing import Any

from fastapi import Request, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from jobgate.api.dependencies import Operation
from jobgate.api.replies import on_problem
from jobgate.rules.errors import Problem


class Shortcut:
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
