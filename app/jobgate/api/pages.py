"""What needs no key and is not an operation: the OpenAPI document, its viewer, and the dashboard's files."""

from pathlib import Path

from starlette.exceptions import HTTPException
from starlette.responses import RedirectResponse, Response
from starlette.staticfiles import StaticFiles
from starlette.types import Receive, Scope, Send

from jobgate.rules.errors import Problem

_FILES = StaticFiles(directory=Path(__file__).parents[1] / "ui", html=True)
_POLICY = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; base-uri 'none'"
_UI_HEADERS = {
    "content-security-policy": f"{_POLICY}; form-action 'none'; frame-ancestors 'none'",
    "x-content-type-options": "nosniff",
    "referrer-policy": "no-referrer",
    "cache-control": "no-cache",
}


def has(path: str) -> bool:
    return path in ("/", "/ui", "/docs", "/openapi.json") or path.startswith("/ui/")


async def serve(scope: Scope, receive: Receive, send: Send) -> None:
    await (await _page(scope))(scope, receive, send)


async def _page(scope: Scope) -> Response:
    """Addresses are relative, so that they hold under a proxy's path prefix."""
    match scope["path"]:
        case "/" | "/ui":
            return RedirectResponse("ui/")
        case "/openapi.json":
            from jobgate.api.openapi import document  # FastAPI is slow to load, and most gateways never need it

            return Response(document(), media_type="application/json")
        case "/docs":
            from fastapi.openapi.docs import get_swagger_ui_html

            return get_swagger_ui_html(openapi_url="openapi.json", title="Jobgate")
    try:
        response = await _FILES.get_response(scope["path"].removeprefix("/ui/") or "index.html", scope)
    except (HTTPException, ValueError, OSError):
        raise Problem("not_found", "The dashboard has no such file. It starts at /ui/.") from None
    response.headers.update(_UI_HEADERS)
    return response
