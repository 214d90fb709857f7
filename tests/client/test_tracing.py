import json
import sys

from tests.client.support import finish, one_engine

pytestmark = one_engine
# In a process of its own, since a tracer provider can be set only once.
SCRIPT = """
import asyncio
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import ConsoleSpanExporter, SimpleSpanProcessor
from jobgate.client import Client, NewJob, Worker

provider = TracerProvider()
provider.add_span_processor(SimpleSpanProcessor(ConsoleSpanExporter(formatter=lambda s: s.to_json(None) + "\\n")))
trace.set_tracer_provider(provider)
tracer, client, worker = trace.get_tracer("shop"), Client(), Worker()
with tracer.start_as_current_span("checkout"):
    client.enqueue("good")
    client.enqueue_many([NewJob("bad")])
client.enqueue("good")
worker.handler("good")(lambda payload: tracer.start_span("inside").end())
worker.run(once=True)

@worker.handler("bad")
async def bad(payload):
    raise ValueError("a secret")

worker.run(max_jobs=1)
"""


def test_a_workers_span_links_to_the_producers(connected, spawn):
    output, _ = finish(spawn(sys.executable, "-c", SCRIPT))
    checkout, inside, good, bad, inside_again, untraced = map(json.loads, output.splitlines())
    for span in (good, bad):
        assert (span["name"], span["kind"], span["parent_id"]) == ("process default", "SpanKind.CONSUMER", None)
        assert [link["context"] for link in span["links"]] == [checkout["context"]]
    assert [inside["parent_id"], inside_again["parent_id"]] == [s["context"]["span_id"] for s in (good, untraced)]
    assert (bad["status"]["status_code"], bad["attributes"]["error.type"]) == ("ERROR", "ValueError")
    assert untraced["links"] == []
    assert "a secret" not in output
