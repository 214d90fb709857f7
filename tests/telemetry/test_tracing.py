import os
import socket
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from jobgate.telemetry import tracing
from tests.support.sqs import SqsKey, SqsQueue

TRACE, PARENT = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"


@pytest.fixture(autouse=True)
def no_inherited_settings(monkeypatch):
    for name in [name for name in os.environ if name.startswith("OTEL_")]:
        monkeypatch.delenv(name)


@pytest.fixture
def exported(monkeypatch):
    """What an OTLP/HTTP receiver on loopback has been sent. Gateways started afterwards export to it."""
    received = []

    class Receiver(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["content-length"]))
            received.extend(ExportTraceServiceRequest.FromString(body).resource_spans)
            self.send_response(200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Receiver) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield received
        server.shutdown()


def attributes(holder):
    return {pair.key: pair.value.string_value or pair.value.int_value for pair in holder.attributes}


def test_a_call_joins_the_producers_trace_and_its_job_keeps_the_producers_context(
    exported, start_gateway, sqlite_url, monkeypatch
):
    monkeypatch.setenv("OTEL_SERVICE_NAME", "our-gateway")
    gateway = start_gateway(sqlite_url)
    api = gateway.api()
    sent = {"valid": f"00-{TRACE}-{PARENT}-01", "unsampled": f"00-{TRACE}-{PARENT}-00", "bad": "00-nonsense", "no": ""}
    kept = {}
    for name, traceparent in sent.items():
        headers = {"X-Request-Id": name} | ({"traceparent": traceparent} if traceparent else {})
        job_id = api.send("POST", "/v1/jobs", {"type": "t", "payload": "private"}, headers).json()["id"]
        kept[name] = api.job(job_id)["traceparent"]
    api.send("GET", "/v1/jobs/private", headers={"X-Request-Id": "missing"})
    SqsQueue(SqsKey(api, "produce").client(), "mail").send("private")
    assert gateway.stop() == 0  # which sends the last spans

    spans = [span for batch in exported for scope in batch.scope_spans for span in scope.spans]
    by_request = {attributes(span)["jobgate.request_id"]: span for span in spans}
    assert (by_request["valid"].trace_id.hex(), by_request["valid"].parent_span_id.hex()) == (TRACE, PARENT)
    assert (kept["valid"], kept["unsampled"]) == (sent["valid"], sent["unsampled"])
    assert "unsampled" not in by_request
    for name in ("bad", "no"):
        assert kept[name].split("-")[1:3] == [by_request[name].trace_id.hex(), by_request[name].span_id.hex()]
    assert {span.name: attributes(span).get("messaging.operation.name") for span in spans} == {
        "POST /v1/jobs": "send",
        "POST sqs:SendMessage": "send",
        **dict.fromkeys(["GET /v1/jobs/{id}", "POST /v1/keys", "POST sqs:CreateQueue"]),
    }
    assert attributes(by_request["missing"])["http.response.status_code"] == 404
    assert attributes(exported[0].resource)["service.name"] == "our-gateway"
    assert "private" not in str(exported) and api.key not in str(exported)


ENDPOINT = {"OTEL_EXPORTER_OTLP_ENDPOINT": "http://127.0.0.1:1"}


@pytest.mark.parametrize(
    "variables",
    [
        {},
        {"OTEL_SERVICE_NAME": "jobgate"},
        ENDPOINT | {"OTEL_SDK_DISABLED": "true"},
        ENDPOINT | {"OTEL_TRACES_EXPORTER": "none"},
        ENDPOINT | {"OTEL_TRACES_EXPORTER": "zipkin"},
        ENDPOINT | {"OTEL_EXPORTER_OTLP_PROTOCOL": "grpc"},
        ENDPOINT | {"OTEL_BSP_MAX_QUEUE_SIZE": "256"},
    ],
)
def test_nothing_is_wrapped_unless_spans_can_be_exported(variables, monkeypatch):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert tracing.middleware() is None


@pytest.mark.parametrize("exporting", [False, True])
def test_a_propagator_that_is_not_installed_is_left_out_with_a_warning(
    exporting, exported, start_gateway, sqlite_url, monkeypatch
):
    monkeypatch.setenv("OTEL_PROPAGATORS", "tracecontext, b3")
    monkeypatch.setenv("OTEL_TRACES_EXPORTER", "otlp" if exporting else "none")
    gateway = start_gateway(sqlite_url)
    gateway.api().send("POST", "/v1/jobs", {"type": "t"}, {"traceparent": f"00-{TRACE}-{PARENT}-01"})
    assert gateway.api().get("/openapi.json")["paths"] and gateway.stop() == 0
    assert [line["propagators"] for line in gateway.log_lines() if line["level"] == "warning"] == [["b3"]]
    traces = [span.trace_id.hex() for batch in exported for scope in batch.scope_spans for span in scope.spans]
    assert traces == [TRACE] * exporting


def test_a_collector_that_never_answers_does_not_hold_up_the_exit(start_gateway, sqlite_url, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", f"http://127.0.0.1:{silent.getsockname()[1]}")
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_TIMEOUT", "600")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        gateway = start_gateway(sqlite_url)
        gateway.api().enqueue()
        gateway.process.terminate()
        assert gateway.process.wait(20) == 0
