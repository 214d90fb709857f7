"""What needs no key and is not an operation: the OpenAPI document, its viewer, and the dashboard's files."""

from hashlib import sha256
from pathlib import Path

from jobgate.api.replies import Reply
from jobgate.api.request import Request
from jobgate.rules.errors import Problem

_FOLDER = Path(__file__).parents[1] / "ui"
_MEDIA_TYPES = {
    ".html": b"text/html; charset=utf-8",
    ".js": b"text/javascript; charset=utf-8",
    ".css": b"text/css; charset=utf-8",
    ".svg": b"image/svg+xml",
}
# A path is only ever looked up here, never on the disk.
_FILES = {
    f"/ui/{file.relative_to(_FOLDER).as_posix()}": file for file in _FOLDER.rglob("*") if file.suffix in _MEDIA_TYPES
} | {"/ui/": _FOLDER / "index.html"}
_POLICY = b"default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
_UI_HEADERS = (
    (b"content-security-policy", _POLICY + b"base-uri 'none'; form-action 'none'; frame-ancestors 'none'"),
    (b"x-content-type-options", b"nosniff"),
    (b"referrer-policy", b"no-referrer"),
    (b"cache-control", b"no-cache"),
)


def has(path: str) -> bool:
    return path in ("/", "/ui", "/docs", "/openapi.json") or path.startswith("/ui/")


def page(request: Request) -> Reply:
    """Addresses are relative, so that they hold under a proxy's path prefix."""
    match request.path:
        case "/" | "/ui":
            return Reply(b"", 307, [(b"location", b"ui/")], _MEDIA_TYPES[".html"])
        case "/openapi.json":
            from jobgate.api.openapi import document  # FastAPI is slow to load, and most gateways never need it

            return Reply(document().encode())
        case "/docs":
            from fastapi.openapi.docs import get_swagger_ui_html

            viewer = get_swagger_ui_html(openapi_url="openapi.json", title="Jobgate")
            return Reply(bytes(viewer.body), media_type=_MEDIA_TYPES[".html"])
    if (file := _FILES.get(request.path)) is None:
        raise Problem("not_found", "The dashboard has no such file. It starts at /ui/.")
    content = file.read_bytes()
    tag = b'"%b"' % sha256(content).hexdigest()[:32].encode()
    headers = (*_UI_HEADERS, (b"etag", tag))
    if tag in request.headers.get(b"if-none-match", b""):
        return Reply(b"", 304, headers)
    return Reply(content, 200, headers, _MEDIA_TYPES[file.suffix])
