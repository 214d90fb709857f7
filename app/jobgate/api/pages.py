"""What a browser opens without a key: the dashboard's files and the API's reference.

Every address is relative, so that it holds under a proxy's path prefix.
"""

from pathlib import Path
from typing import Any

from fastapi import APIRouter, FastAPI, Request, Response
from fastapi.openapi.docs import get_swagger_ui_html
from fastapi.responses import RedirectResponse
from fastapi.staticfiles import StaticFiles

_router = APIRouter(include_in_schema=False)
_POLICY = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
_DASHBOARD_HEADERS = {
    "content-security-policy": _POLICY + "base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "x-content-type-options": "nosniff",
    "referrer-policy": "no-referrer",
    "cache-control": "no-cache",
}


class _Dashboard(StaticFiles):
    def file_response(self, *arguments: Any, **options: Any) -> Response:
        response = super().file_response(*arguments, **options)
        response.headers.update(_DASHBOARD_HEADERS)
        return response


@_router.get("/")
@_router.get("/ui")
async def to_dashboard(request: Request) -> Response:
    query = request.scope["query_string"].decode("latin-1")
    return RedirectResponse(f"ui/?{query}" if query else "ui/")


@_router.get("/docs/")
async def to_reference() -> Response:
    return RedirectResponse("../docs")


@_router.get("/docs")
async def reference() -> Response:
    return get_swagger_ui_html(
        title="Jobgate",
        openapi_url="openapi.json",
        swagger_js_url="docs/swagger-ui-bundle.js",
        swagger_css_url="docs/swagger-ui.css",
        swagger_favicon_url="ui/icon.svg",
    )


def add_to(app: FastAPI) -> None:
    app.include_router(_router)
    app.mount("/ui", _Dashboard(directory=Path(__file__).parents[1] / "ui", html=True))
    app.mount("/docs", StaticFiles(packages=[("fastapi_swagger", "resources")]))
