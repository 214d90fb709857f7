"""A durable job: pay for three drafts once, wait for a person, sleep a day, and send. `jobgate work approval:worker`"""

import time
from functools import partial

from jobgate.client import Context, WaitTimeout, Worker

DAY = 86400
worker = Worker(queues=["articles"])


def call_service(action: str, idempotency_key: str) -> str:
    """Stands for a slow call that costs money. Given the same key, a real service does not charge again."""
    print(idempotency_key, flush=True)
    time.sleep(0.3)
    return f"{action} done"


@worker.handler("article.publish")
def publish(topic: str, context: Context) -> dict[str, object]:
    text = topic
    for step in ("outline", "draft", "polish"):
        text += ", " + context.once(step, partial(call_service, step, f"{context.id}:{step}"))
    try:
        approval = context.wait_for("approval", 3 * DAY)
    except WaitTimeout:
        return {"sent": False}
    context.sleep("embargo", DAY)
    context.once("send", lambda: call_service("send", f"{context.id}:send"))
    return {"sent": True, "text": text, "approved_by": approval["by"]}
