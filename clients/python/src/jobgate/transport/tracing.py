"""OpenTelemetry, for applications that use it. Nothing is imported for those that don't."""

import os
import sys
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from typing import Any

from jobgate.version import __version__

Spans = Callable[[Mapping[str, Any]], AbstractContextManager[Any]]


def _in_use() -> bool:
    return "opentelemetry.trace" in sys.modules or "OTEL_PYTHON_TRACER_PROVIDER" in os.environ


def trace_headers() -> dict[str, str]:
    headers: dict[str, str] = {}
    if _in_use():
        from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

        TraceContextTextMapPropagator().inject(headers)
    return headers


def consumer_spans() -> Spans | None:
    """Makes a span for a job, or is None if no provider is set.

    The span links to the producer's and is not its child, because a job may run days later, and many times.
    """
    if not _in_use():
        return None
    from opentelemetry import trace
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

    if isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider | trace.NoOpTracerProvider):
        return None
    tracer, propagator = trace.get_tracer("jobgate.client", __version__), TraceContextTextMapPropagator()

    def span(job: Mapping[str, Any]) -> AbstractContextManager[Any]:
        batch = job.get("batch")  # the jobs that one call of a batch handler takes
        parents = dict.fromkeys(each["traceparent"] or "" for each in batch or [job])
        producers = (trace.get_current_span(propagator.extract({"traceparent": parent})) for parent in parents)
        origins = [producer.get_span_context() for producer in producers]
        own = (
            {"messaging.batch.message_count": len(batch)}
            if batch
            else {"messaging.message.id": job["id"], "jobgate.job.attempt": job["attempt"]}
        )
        return tracer.start_as_current_span(
            f"process {job['queue']}",
            context=trace.set_span_in_context(trace.INVALID_SPAN),
            kind=trace.SpanKind.CONSUMER,
            links=[trace.Link(origin) for origin in origins if origin.is_valid],
            attributes={
                "messaging.system": "jobgate",
                "messaging.operation.type": "process",
                "messaging.destination.name": job["queue"],
                "jobgate.job.type": job["type"],
                "jobgate.job.version": job["version"],
                **own,
            },
            # An exception's text may quote a sensitive payload, so only its code is recorded, by `mark_failed`.
            record_exception=False,
            set_status_on_exception=False,
        )

    return span


def mark_failed(span: Any, code: str) -> None:
    from opentelemetry.trace import StatusCode

    span.set_attribute("error.type", code)
    span.set_status(StatusCode.ERROR)
