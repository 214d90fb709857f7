"""Completes FastAPI's OpenAPI document with what the routes' dependencies read and refuse."""

import inspect
from collections.abc import Callable, Iterator
from typing import Any

from fastapi import FastAPI
from fastapi.encoders import jsonable_encoder
from fastapi.openapi.constants import REF_TEMPLATE
from fastapi.openapi.models import OpenAPI
from fastapi.routing import iter_route_contexts
from pydantic import BaseModel
from pydantic.json_schema import models_json_schema

from jobgate.api.dependencies import JsonBody, Operation, QueryString
from jobgate.api.replies import refusals
from jobgate.rules.errors import Code
from jobgate.wire.fields import KEY_PATTERN, ProblemDocument

_TENANT = {
    "name": "Jobgate-Tenant",
    "in": "header",
    "description": "The tenant that the root key acts in; `default` if left out. Other keys leave it out.",
    "schema": {"type": "string"},
}
_PATH_EXAMPLES = {
    "id": "066a1f0c3b5d2e7f41c09b8a6d5e4f30",
    "queue": "default",
    "group": "customer-42",
    "type": "email.send",
    "version": 1,
    "name": "nightly",
    "step": "rows",
    "tenant": "shop",
    "worker_id": "default.default.1",
    "key_id": "key_5d41402abc4b2a76",
}
_ANY_JSON = {"schema": {}, "example": {"to": "a@example.com"}}


def describe(app: FastAPI, by_fastapi: Callable[[], dict[str, Any]]) -> dict[str, Any]:
    document = by_fastapi()
    routes = [route for each in iter_route_contexts(app.routes) if isinstance(route := each.original_route, Operation)]
    for route in routes:
        _complete(document["paths"][route.path_format][route.method.lower()], route)
    models: list[type[BaseModel]] = [
        ProblemDocument,
        *(route.body.model for route in routes if route.body and route.body.model),
    ]
    _, bodies = models_json_schema([(model, "validation") for model in models], ref_template=REF_TEMPLATE)
    schemas = document["components"]["schemas"] | bodies["$defs"]
    del schemas["HTTPValidationError"], schemas["ValidationError"]  # our 422 is a problem document
    document["components"]["schemas"] = dict(sorted(schemas.items()))
    finished: dict[str, Any] = jsonable_encoder(OpenAPI(**document), by_alias=True, exclude_none=True)
    _publish_ascii_patterns(finished)
    return finished


def _publish_ascii_patterns(part: object) -> None:
    """Generated PHP matches a pattern against UTF-8 bytes, and with the whole of this one would refuse "Über"."""
    if isinstance(part, dict) and part.get("pattern") == KEY_PATTERN:
        part["pattern"] = r"^[^\x00-\x1f\x7f]*$"
    for inner in part.values() if isinstance(part, dict) else part if isinstance(part, list) else ():
        _publish_ascii_patterns(inner)


def _complete(operation: dict[str, Any], route: Operation) -> None:
    summary, _, description = inspect.cleandoc(route.endpoint.__doc__ or "").partition("\n")
    operation["summary"] = summary.rstrip(".")
    operation["description"] = f"{description.strip()}\n\nNeeds {route.access or 'no key'}.".strip()
    declared = operation.pop("parameters", [])
    # Generated clients take their arguments in this order, so it has to stay.
    parameters = [
        *(part | {"example": _PATH_EXAMPLES[part["name"]]} for part in declared if part["in"] == "path"),
        *(_query_parameters(route.query) if route.query else ()),
        *([_TENANT] if route.access else ()),
        *(part for part in declared if part["in"] != "path"),
    ]
    if parameters:
        operation["parameters"] = parameters
    if route.body:
        operation["requestBody"] = _request_body(route.body)
    responses = operation["responses"]
    if 422 not in route.responses:
        responses.pop("422", None)
    for status, common in refusals(*_common_refusals(route)).items():
        if own := responses.get(str(status)):
            common["description"] = f"{own['description']}, {common['description']}"
        responses[str(status)] = common
    operation["responses"] = dict(
        sorted(responses.items(), key=lambda item: (item[0] != str(route.status_code), item[0]))
    )


def _query_parameters(query: QueryString) -> Iterator[dict[str, Any]]:
    described = query.model.model_json_schema()
    for name, schema in described["properties"].items():
        required = name in described.get("required", ())
        about = schema.get("description")
        yield {"name": name, "in": "query", "description": about, "required": required, "schema": schema}


def _request_body(body: JsonBody) -> dict[str, Any]:
    if body.model is None:
        return {"required": True, "content": {"application/json": _ANY_JSON}}
    required = any(field.is_required() for field in body.model.model_fields.values())
    schema = {"$ref": REF_TEMPLATE.format(model=body.model.__name__)}
    return {"required": required or None, "content": {"application/json": {"schema": schema}}}


def _common_refusals(route: Operation) -> Iterator[Code]:
    yield from ("malformed_http", "too_large", "invalid_request")  # a URL or a header is enough to cause each
    if route.method != "GET":
        yield "malformed_json"
    if route.access:
        yield from ("unauthenticated", "forbidden", "database_unavailable", "overloaded", "shutting_down")
    if "{" in route.path:
        yield "not_found"
