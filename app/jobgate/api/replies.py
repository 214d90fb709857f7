"""Writes HTTP replies: JSON for a success, and an RFC 9457 problem document for a refusal."""

from http import HTTPStatus
from itertools import groupby
from typing import Any

import msgspec
from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.routing import iter_route_contexts
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse

from jobgate.api.parsing.messages import invalid_part
from jobgate.rules.errors import STATUS, Code, Problem, nearest, quoted
from jobgate.rules.quotas import QuotaExceeded

MEDIA_TYPE = "application/problem+json"
_HEADERS = {401: {"www-authenticate": "Bearer"}, 429: {"retry-after": "1"}, 503: {"retry-after": "1"}}


class Json(JSONResponse):
    """A JSON reply that sends stored JSON as it is. A route's `response_model` only documents it."""

    def render(self, content: Any) -> bytes:
        return msgspec.json.encode(content)


def refusals(*codes: Code) -> dict[int | str, dict[str, Any]]:
    """For a route's `responses`: the problems that it can answer with."""
    content = {MEDIA_TYPE: {"schema": {"$ref": "#/components/schemas/ProblemDocument"}}}
    listed = [code for code in STATUS if code in codes]
    return {
        status: {"description": ", ".join(f"`{code}`" for code in of_status), "content": content}
        for status, of_status in groupby(listed, STATUS.__getitem__)
    }


def problem_response(problem: Problem, request_id: str) -> Response:
    status = STATUS[problem.code]
    document: dict[str, object] = {
        "type": "about:blank",
        "title": HTTPStatus(status).phrase,
        "status": status,
        "code": problem.code,
        "detail": problem.detail,
        "retryable": status in (429, 503),
        "request_id": request_id,
    }
    if isinstance(problem, QuotaExceeded):
        document["quota"] = problem.quota
    if problem.errors:
        document["errors"] = [{"pointer": pointer, "detail": detail} for pointer, detail in problem.errors]
    return Json(document, status, _HEADERS.get(status), MEDIA_TYPE)


async def on_problem(request: Request, problem: Problem) -> Response:
    return problem_response(problem, request.state.request_id)


async def _on_bad_path_part(request: Request, errors: RequestValidationError) -> Response:
    error = errors.errors()[0]
    return await on_problem(request, invalid_part([error], error["loc"][1]))


async def _on_no_route(request: Request, error: HTTPException) -> Response:
    root = request.scope.get("app_root_path", request.scope.get("root_path", ""))
    path, method = request.scope["path"].removeprefix(root), request.method
    routes = [route for route in iter_route_contexts(request.app.routes) if route.methods]
    if path.startswith("/v1/") and b"%2f" in request.scope.get("raw_path", b"").lower():
        return await on_problem(request, Problem("not_found", "A name or an id cannot contain a slash."))
    if error.status_code == 405:
        exact = [route for route in routes if route.path == path]
        matching = exact or [route for route in routes if route.path_regex.match(path)]
        allowed = ", ".join(name for route in matching for name in route.methods or () if name != "HEAD") or "GET"
        problem = Problem("method_not_allowed", f"This path takes {allowed}, and not {method}.")
        response = await on_problem(request, problem)
        response.headers["allow"] = allowed
        return response
    if path.startswith("/ui/"):
        return await on_problem(request, Problem("not_found", "The dashboard has no such file. It starts at /ui/."))
    close = nearest(path, {route.path or "" for route in routes}, cutoff=0.6)
    hint = f"Did you mean {close}? " if close not in (None, "/docs", "/docs/") else ""
    problem = Problem("not_found", f"There is no route {quoted(path)}. {hint}/docs lists them all.")
    return await on_problem(request, problem)


HANDLERS: dict[Any, Any] = {Problem: on_problem, RequestValidationError: _on_bad_path_part, HTTPException: _on_no_route}
