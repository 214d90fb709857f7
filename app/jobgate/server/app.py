"""The FastAPI application: its routes, middleware and error handlers, and the gateway that lives as long as it does."""

import asyncio
import contextlib
import signal
import threading
from collections.abc import AsyncIterator, Callable, Iterator
from functools import cache, partial
from pathlib import Path
from types import FrameType

from fastapi import FastAPI
from starlette.types import StatefulLifespan

from jobgate.api import openapi, pages, replies
from jobgate.api.access import Authenticator
from jobgate.api.dependencies import Resources
from jobgate.api.middleware import Cors, Reporting, Shortcut
from jobgate.api.routes import BUSIEST, ROUTERS
from jobgate.api.uploads import Uploads
from jobgate.service.lifecycle import running
from jobgate.settings import Settings
from jobgate.sqs.routes import router as sqs_router
from jobgate.telemetry import tracing
from jobgate.telemetry.metrics import Metrics
from jobgate.version import __version__

_DESCRIPTION = """Producers enqueue typed, versioned jobs; workers reserve them under leases and settle them; operators
see what is wrong and mend it. Every error is an RFC 9457 problem with a stable `code`.

Each field has one plain type here, so that generated clients compile. The gateway also accepts these forms:

- The `Content-Type` may be missing or wrong, and the body may start with a byte order mark.
- The body may be empty if every field is optional, and `[]` may stand for an empty object.
- A number such as 5 may be written as `"5"` or `5.0`, and a key, a group or a tag may be an integer.
- A time may have a space in place of the `T`, and any offset.
- In producers' and workers' calls, an optional field that holds a zero value is absent.

It refuses a body that is compressed or is not UTF-8, and an escape that is half of a surrogate pair. In the text of a
job's error it replaces such an escape, and cuts what is too long."""


def build_app(settings: Settings, lifespan: StatefulLifespan[FastAPI] | None = None) -> FastAPI:
    app = FastAPI(
        title="Jobgate",
        version=__version__,
        description=_DESCRIPTION,
        servers=[{"url": "."}],  # relative, so that it holds under a proxy's path prefix
        lifespan=lifespan,
        exception_handlers=replies.HANDLERS,
        generate_unique_id_function=lambda route: route.name,
        separate_input_output_schemas=False,
        redirect_slashes=False,
        docs_url=None,  # `pages` serves it from packaged files
        redoc_url=None,
        # FastAPI's own telemetry records paths, queries and exceptions' messages, all of which hold callers' text.
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )
    for router in (*ROUTERS, sqs_router):
        app.include_router(router)
    pages.add_to(app)
    app.openapi = cache(partial(openapi.describe, app, app.openapi))  # type: ignore[method-assign]

    # The last one added is the first to see a request.
    app.add_middleware(Shortcut, routes=BUSIEST)
    app.add_middleware(Reporting, log_requests=settings.log_requests)
    if middleware := tracing.middleware():
        app.add_middleware(middleware)
    if settings.cors_origins:
        app.add_middleware(Cors, origins=settings.cors_origins)
    return app


@contextlib.asynccontextmanager
async def serving(
    settings: Settings, migrate: bool, metrics_folder: Path | None = None
) -> AsyncIterator[dict[str, Resources]]:
    """The lifespan. Processes that share a port add up their metrics through `metrics_folder`."""
    async with running(settings, migrate) as gateway:
        metrics = Metrics(gateway)
        async with metrics.shared_through(metrics_folder) if metrics_folder else contextlib.nullcontext():
            with _on_stop_signal(gateway.begin_shutdown):
                uploads = Uploads(gateway.settings.max_payload_bytes)
                yield {"resources": Resources(gateway, Authenticator(gateway), uploads, metrics)}


@contextlib.contextmanager
def _on_stop_signal(callback: Callable[[], None]) -> Iterator[None]:
    """Calls back on SIGTERM or SIGINT, so that parked polls can end: uvicorn waits for them before it shuts down."""
    loop = asyncio.get_running_loop()
    stop_signals = (signal.SIGTERM, signal.SIGINT) if threading.current_thread() is threading.main_thread() else ()
    servers = {int(number): handler for number in stop_signals if callable(handler := signal.getsignal(number))}

    def tell_both(number: int, frame: FrameType | None) -> None:
        loop.call_soon_threadsafe(callback)
        servers[number](number, frame)

    for number in servers:
        signal.signal(number, tell_both)
    try:
        yield
    finally:
        for number, handler in servers.items():
            signal.signal(number, handler)
