"""The gateway as an ASGI application: `uvicorn --factory jobgate.asgi:create_app`."""

from typing import TYPE_CHECKING

from jobgate.logs import configure_logging
from jobgate.settings import load_settings
from jobgate.telemetry.tracing import drop_unknown_propagators

if TYPE_CHECKING:
    from fastapi import FastAPI

__all__ = ["create_app"]


def create_app(*, migrate: bool = True) -> "FastAPI":
    """Reads the JOBGATE_* settings. The application's lifespan opens the database and brings its schema up to date."""
    settings = load_settings()
    configure_logging(settings.log_level)
    drop_unknown_propagators()
    from jobgate.server.app import build_app, serving

    return build_app(settings, lambda app: serving(settings, migrate))
