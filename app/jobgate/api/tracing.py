"""OpenTelemetry: a server span for each call. Unless the OTEL_* variables ask for it, nothing is loaded or wrapped."""

import contextlib
import os
from collections.abc import Iterator

import structlog

from jobgate.api.front import Front
from jobgate.api.protocol import Answer

log = structlog.get_logger()


def _setting(name: str) -> str:
    """An exporter's setting for traces, or else the one for every signal."""
    return os.environ.get(f"OTEL_EXPORTER_OTLP_TRACES_{name}") or os.environ.get(f"OTEL_EXPORTER_OTLP_{name}", "")


def _exporters() -> list[str]:
    """One that cannot be had is only a warning: these variables are often set for a whole cluster."""
    if os.environ.get("OTEL_SDK_DISABLED", "").strip().lower() == "true":
        return []
    asked = os.environ.get("OTEL_TRACES_EXPORTER") or ("otlp" if _setting("ENDPOINT") else "none")
    usable = []
    for name in sorted({part.strip().lower() for part in asked.split(",")} - {"none", ""}):
        if name not in ("otlp", "console"):
            log.warning("OTEL_TRACES_EXPORTER names an unknown exporter; use otlp, console or none", exporter=name)
        elif name == "otlp" and _setting("PROTOCOL").strip() not in ("", "http/protobuf"):
            log.warning("Traces are not exported: OTEL_EXPORTER_OTLP_TRACES_PROTOCOL must be http/protobuf")
        else:
            usable.append(name)
    return usable


@contextlib.contextmanager
def traced(front: Front) -> Iterator[Answer]:
    """Gives the function that answers requests. Spans that are still unsent go out at the end."""
    if not (exporters := _exporters()):
        yield front.answer
        return
    from jobgate.api import tracing_spans

    provider = tracing_spans.provider_for(exporters)
    log.info("Tracing is on", exporters=exporters)
    try:
        yield tracing_spans.Spans(front, provider).answer
    finally:
        provider.shutdown()
