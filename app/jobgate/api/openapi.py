"""The OpenAPI document, written by FastAPI from the operations' declarations."""

import inspect
import json
import warnings
from collections import defaultdict
from functools import cache
from typing import Annotated, Any

from fastapi import FastAPI, Query
from pydantic.warnings import UnsupportedFieldAttributeWarning

from jobgate import __version__
from jobgate.api.operation import Operation
from jobgate.api.problems import MEDIA_TYPE, STATUS
from jobgate.api.routes import ROUTERS
from jobgate.rules.errors import Code
from jobgate.wire.fields import ProblemDocument

_DESCRIPTION = (
    "Producers enqueue typed, versioned jobs; workers reserve them under leases and settle them; operators see what "
    "is wrong and mend it. Requests are read leniently: a number may be a string, and in producers' and workers' calls "
    "an optional field that holds a zero value is absent. Every error is an RFC 9457 problem with a stable `code`."
)
_TENANT = {
    "name": "Jobgate-Tenant",
    "in": "header",
    "description": "The tenant that the root key acts in.",
    "schema": {"type": "string", "default": "default"},
}
_PATH_EXAMPLES = {
    "id": "066a1f0c3b5d2e7f41c09b8a6d5e4f30",
    "queue": "default",
    "type": "email.send",
    "version": 1,
    "name": "nightly",
    "worker_id": "default.default.1",
    "key_id": "key_5d41402abc4b2a76",
}


def _signature(operation: Operation) -> Any:
    """A function that takes what the operation takes, in FastAPI's terms."""
    parameters = []
    for name, hint in operation.inputs.items():
        optional = name == "body" and not any(field.is_required() for field in hint.model_fields.values())
        annotation = Annotated[hint, Query()] if name == "query" else hint
        default = None if optional else inspect.Parameter.empty
        parameters.append(
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, annotation=annotation, default=default)
        )

    def endpoint() -> None: ...

    endpoint.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return endpoint


def _problems(operation: Operation) -> dict[int | str, dict[str, Any]]:
    codes: list[Code] = [*operation.errors, "invalid_request"]
    if operation.method != "GET":
        codes += ["malformed_json", "too_large"]
    if operation.needs != "nobody":
        codes += ["unauthenticated", "forbidden", "database_unavailable", "overloaded", "shutting_down"]
    if "{" in operation.path:
        codes.append("not_found")
    by_status = defaultdict(list)
    for code in dict.fromkeys(codes):
        by_status[STATUS[code]].append(f"`{code}`")
    content = {MEDIA_TYPE: {"schema": {"$ref": "#/components/schemas/ProblemDocument"}}}
    return {
        status: {"description": ", ".join(named), "content": content} for status, named in sorted(by_status.items())
    }


def _add(app: FastAPI, tag: str, operation: Operation) -> None:
    summary, _, description = inspect.cleandoc(operation.handler.__doc__ or "").partition("\n")
    (status, model), *others = operation.replies.items()
    needs = operation.needs
    who = {"nobody": "no key", "key": "any key", "root": "the root key", "metrics": "the root key or the metrics key"}
    needed = f"the scope {' or '.join(f'`{scope}`' for scope in needs)}" if isinstance(needs, tuple) else who[needs]
    access = (
        {"security": []} if needs == "nobody" else {"parameters": [_TENANT, *operation.extra.get("parameters", ())]}
    )
    app.add_api_route(
        operation.path,
        _signature(operation),
        methods=[operation.method],
        operation_id=operation.handler.__name__,
        tags=[tag],
        summary=summary.rstrip("."),
        description=f"{description.strip()}\n\nNeeds {needed}.".strip(),
        status_code=status,
        response_model=model,
        responses={code: {"model": other} for code, other in others} | _problems(operation),
        openapi_extra=operation.extra | access,
    )


@cache
def document() -> str:
    app = FastAPI(title="Jobgate", version=__version__, description=_DESCRIPTION, separate_input_output_schemas=False)
    for router in ROUTERS:
        for operation in router.operations:
            _add(app, router.tag, operation)
    # FastAPI gives each body an alias, and pydantic warns of that when the body's model is built on first use.
    with warnings.catch_warnings(action="ignore", category=UnsupportedFieldAttributeWarning):
        described = app.openapi()
    problem = ProblemDocument.model_json_schema(ref_template="#/components/schemas/{model}")
    schemas = described["components"]["schemas"] | problem.pop("$defs") | {"ProblemDocument": problem}
    described["components"] = {
        "schemas": dict(sorted(schemas.items())),
        "securitySchemes": {"key": {"type": "http", "scheme": "bearer"}},
    }
    described["security"] = [{"key": []}]
    described["servers"] = [{"url": "."}]  # relative, so that it holds under a proxy's path prefix
    for item in described["paths"].values():
        for described_operation in item.values():
            for parameter in described_operation.get("parameters", ()):
                if parameter["in"] == "path":
                    parameter["example"] = _PATH_EXAMPLES[parameter["name"]]
    return json.dumps(described, indent=2) + "\n"


if __name__ == "__main__":
    print(document(), end="")
