"""The part of tracing that needs OpenTelemetry's SDK. A span holds no path, query or body: those are callers' text."""

from collections.abc import Sequence

from opentelemetry import propagate
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, ConsoleSpanExporter
from opentelemetry.trace import SpanKind, StatusCode, get_current_span
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from jobgate import __version__
from jobgate.api.front import Front
from jobgate.api.replies import Reply
from jobgate.api.request import Request

_W3C = TraceContextTextMapPropagator()


def provider_for(exporters: Sequence[str]) -> TracerProvider:
    ours = Resource.create({"service.name": "jobgate", "service.version": __version__})
    provider = TracerProvider(resource=ours.merge(OTELResourceDetector().detect()), shutdown_on_exit=False)
    for name in exporters:
        provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter() if name == "otlp" else ConsoleSpanExporter()))
    return provider


class Spans:
    def __init__(self, front: Front, provider: TracerProvider) -> None:
        self._front = front
        self._tracer = provider.get_tracer("jobgate", __version__)

    async def answer(self, request: Request) -> Reply:
        operation, _ = self._front.find(request.method, request.path)
        if operation is None or operation.needs in ("nobody", "metrics"):  # pages, probes and scrapes
            return await self._front.answer(request)
        headers = {name.decode("latin-1"): value.decode("latin-1") for name, value in request.headers.items()}
        span = self._tracer.start_span(
            f"{operation.method} {operation.path}",
            propagate.extract(headers),
            SpanKind.SERVER,
            {"http.request.method": operation.method, "http.route": operation.path, "url.scheme": "http"},
        )
        own = span.get_span_context()
        if own.trace_flags.sampled and not get_current_span(_W3C.extract(headers)).get_span_context().is_valid:
            # The producer has no trace of its own, so its jobs carry this span for their workers to link to.
            traceparent = f"00-{own.trace_id:032x}-{own.span_id:016x}-{own.trace_flags:02x}"
            request.headers[b"traceparent"] = traceparent.encode()
        try:
            reply = await self._front.answer(request)
            span.set_attributes({"http.response.status_code": reply.status, "jobgate.request_id": request.id})
            if reply.status >= 500:
                span.set_attribute("error.type", str(reply.status))
                span.set_status(StatusCode.ERROR)
            return reply
        finally:
            span.end()
