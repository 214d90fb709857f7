"""A server span for each call of the API. A span holds no path, query or body: those are callers' text."""

import threading
from collections.abc import Sequence

from opentelemetry import propagate
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, ConsoleSpanExporter
from opentelemetry.trace import SpanKind, StatusCode, get_current_span
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator
from starlette.datastructures import MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from jobgate.version import __version__

_W3C = TraceContextTextMapPropagator()
_LAST_EXPORT_SECONDS = 2
_ROUTES = {
    "send": ("/v1/jobs", "/v1/jobs/batch", "sqs:SendMessage", "sqs:SendMessageBatch"),
    "receive": ("/v1/reserve", "sqs:ReceiveMessage"),
    "ack": ("/v1/jobs/{id}/ack", "sqs:DeleteMessage", "sqs:DeleteMessageBatch"),
    "fail": ("/v1/jobs/{id}/fail",),
    "release": ("/v1/jobs/{id}/release",),
    "extend": ("/v1/jobs/{id}/extend", "sqs:ChangeMessageVisibility", "sqs:ChangeMessageVisibilityBatch"),
    "settle": ("/v1/settle",),
}
_OPERATIONS = {route: operation for operation, routes in _ROUTES.items() for route in routes}


def provider_for(exporters: Sequence[str]) -> TracerProvider:
    ours = Resource.create({"service.name": "jobgate", "service.version": __version__})
    provider = TracerProvider(resource=ours.merge(OTELResourceDetector().detect()), shutdown_on_exit=False)
    for name in exporters:
        provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter() if name == "otlp" else ConsoleSpanExporter()))
    return provider


class Spans:
    """ASGI middleware. Pages, probes and scrapes get no span."""

    def __init__(self, app: ASGIApp, provider: TracerProvider) -> None:
        self._app, self._provider = app, provider
        self._tracer = provider.get_tracer("jobgate", __version__)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http" and ("/v1/" in scope["path"] or scope["method"] == "POST"):  # SQS's are all POST
            await self._traced(scope, receive, send)
            return

        async def send_and_export(message: Message) -> None:
            if message["type"] == "lifespan.shutdown.complete":
                self._export_the_rest()
            await send(message)

        await self._app(scope, receive, send_and_export)

    def _export_the_rest(self) -> None:
        """In a thread that can be left behind, since a collector that is down must not hold up the exit."""
        thread = threading.Thread(target=self._provider.shutdown, daemon=True)
        thread.start()
        thread.join(_LAST_EXPORT_SECONDS)

    async def _traced(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers, method = MutableHeaders(scope=scope), scope["method"]
        sent = dict(headers)
        attributes = {"http.request.method": method, "url.scheme": scope["scheme"]}
        span = self._tracer.start_span(method, propagate.extract(sent), SpanKind.SERVER, attributes)
        own = span.get_span_context()
        if own.trace_flags.sampled and not get_current_span(_W3C.extract(sent)).get_span_context().is_valid:
            # The producer has no trace of its own, so its jobs carry this span for their workers to link to.
            headers["traceparent"] = f"00-{own.trace_id:032x}-{own.span_id:016x}-{own.trace_flags:02x}"

        async def send_and_note(message: Message) -> None:
            if status := message.get("status"):
                span.set_attribute("http.response.status_code", status)
                if status >= 500:
                    span.set_attribute("error.type", str(status))
                    span.set_status(StatusCode.ERROR)
            await send(message)

        try:
            await self._app(scope, receive, send_and_note)
        finally:
            span.set_attribute("jobgate.request_id", scope["state"]["request_id"])
            if route := scope["state"].get("route"):
                span.update_name(f"{method} {route}")
                span.set_attribute("http.route", route)
                if operation := _OPERATIONS.get(route) if method == "POST" else None:
                    span.set_attributes({"messaging.system": "jobgate", "messaging.operation.name": operation})
            span.end()
