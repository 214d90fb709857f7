"""The worker that the scenarios run. The TypeScript and PHP libraries have the same one among their own tests."""

import json
import sys
import time
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from jobgate.client import Client, Context, PermanentFailure, Snooze, WaitTimeout, Worker, job


class Line(BaseModel):
    sku: str
    quantity: int


@job("order.place", version=2)
class PlaceOrder(BaseModel):
    order_id: int
    speed: Literal["standard", "express"]
    placed_at: datetime
    lines: list[Line]
    discounts: dict[str, float]
    note: str | None
    route: list[str]


class Flake(Exception):
    pass


def note(what):
    with open("notes", "a") as notes:
        print(what, file=notes)


worker = Worker()


@worker.handler("hold")
def hold(payload, context: Context):
    note("started")
    context.progress({"done": 1})
    while not Path("proceed").exists():
        time.sleep(0.02)
    context.progress({"done": 2})
    return "held"


@worker.handler("watch")
def watch(payload, context: Context):
    if context.attempt > 1:
        return "second try"
    note("started")
    try:
        while True:
            context.raise_if_cancelled()
            time.sleep(0.02)
    finally:
        note("interrupted")


@worker.handler("report")
def report(payload, context: Context):
    context.progress({"name": "Zoë \ud83d"})
    while not Path("proceed").exists():
        time.sleep(0.02)
    note("started")
    while not Path("finish").exists():
        context.progress(json.loads("[" * 65 + str(time.time()) + "]" * 65))
        time.sleep(0.02)
    return "reported"


class Unprintable:
    def __str__(self):
        raise Flake


@worker.handler("log")
def log(payload, context: Context):
    context.log(f"attempt {context.attempt}", "warning")
    if context.attempt > 1:
        return "logged"
    context.log("Zoë \0 \ud83d", "no such level")
    context.log("é" * 5000, None)
    context.log(Unprintable(), "debug")
    while not Path("proceed").exists():
        time.sleep(0.02)
    context.log("giving up", "error")
    raise Flake


@worker.handler("flood")
def flood(count: int, context: Context):
    for n in range(1, count + 1):
        context.log(f"{n} ".ljust(4000, "x"))
    return "flooded"


@worker.handler("follow")
def follow(job_id: str):
    with Client() as client:
        entries = []
        for entry in client.history(job_id, follow=True):
            entries.append(entry.message or entry.kind)
            note(entry.kind)
        return {"followed": entries, "read": len(list(client.history(job_id)))}


@worker.handler("flaky")
def flaky(payload, context: Context):
    if context.attempt == 1:
        raise Flake("secret text")
    return context.attempt


@worker.handler("refuse")
def refuse(payload):
    raise PermanentFailure("No such customer.", code="no_customer")


@worker.handler("snooze")
def snooze(payload):
    raise Snooze(3600, delay_group=True)


@worker.handler("echo")
def echo(payload):
    note("started")
    return payload


@worker.handler("steps")
def steps(payload, context: Context):
    names = Path("steps").read_text().split()
    results = [context.once(name, lambda name=name: note(name) or (name, datetime.now())) for name in names]
    context.checkpoint("cursor", context.checkpoints.get("cursor", 0) + 1)
    context.wait_for("go", 3600)
    return [[name, "string" if isinstance(at, str) else "other"] for name, at in results], context.checkpoints["cursor"]


@worker.handler("stubborn")
def stubborn(payload, context: Context):
    with suppress(BaseException):
        context.sleep("nap", 3600)
    with suppress(BaseException):
        context.once("after", lambda: note("after"))
    with suppress(BaseException):
        context.checkpoint("later", 1)
    context.enqueue("echo", queue="sequel")
    return "woke"


@worker.handler("tidy")
def tidy(payload, context: Context):
    try:
        context.sleep("nap", 0.2)
    finally:
        time.sleep(0.3)


@worker.handler("decide")
def decide(payload, context: Context):
    try:
        answer = context.wait_for("answer", 3600)
    except WaitTimeout:
        answer = "nobody"
    context.sleep("think", 60)
    return answer


@worker.handler("misuse")
def misuse(how: str, context: Context):
    return {
        "twice": lambda: [context.once("same", lambda: 1) for _ in range(2)],
        "sleep": lambda: context.once("outer", lambda: context.sleep("inner", 1)),
        "enqueue": lambda: context.once("outer", lambda: context.enqueue("echo")),
        "name": lambda: context.once("a\nb", lambda: note("ran")),
        "large": lambda: context.once("large", lambda: "x" * (2**23 + 1)),
    }[how]()


@worker.handler("outlive")
def outlive(payload, context: Context):
    def slow():
        note("started")
        while not Path("proceed").exists():
            time.sleep(0.02)

    context.once("slow", slow)
    note("went-on")


@worker.handler("pass.on")
def pass_on(queue: str, context: Context):
    context.log("passing on")
    context.enqueue("echo", 1, queue=queue)


@worker.handler("repeat")
def repeat(count: int):
    return "x" * count


@worker.handler
def place(order: PlaceOrder):
    note("started")
    if not order.route:
        return order
    with Client() as client:
        return client.enqueue(order.model_copy(update={"route": order.route[1:]}), queue=order.route[0]).id


if __name__ == "__main__":
    worker.run(queues=[sys.argv[1]], lease_seconds=float(sys.argv[2]))
