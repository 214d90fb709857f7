"""The demo's imaginary shop: its types, producers and workers, all through the public API."""

import asyncio
import math
import random
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import httpx

PROBLEMS = """Things to find and mend:
  - Charges failed while the payment provider was down. It is back, so a retry succeeds.
  - Some emails have addresses that will never work. Purge them.
  - Every text message fails, and is being retried. The carrier is back, so "Run now" succeeds.
  - A video has hung its worker, and the others wait behind it. Force its cancel.
  - Some labels went to a dead-letter queue. Send them back.
  - The queue imports refuses every batch. Raise its quota.
  - Nobody works on the queue reports, and one worker polls a misspelt name.
  - The search worker cannot read version 2 of its jobs.
  - Somebody paused the queue webhooks."""


class _Workload(NamedTuple):
    """One type of job, from its producer to its workers."""

    type: str
    title: str
    queue: str
    producer: str
    per_second: float  # 0 if its jobs come in another way
    run_seconds: float
    workers: int
    payload: Callable[[int], dict[str, Any]]


_WORKLOADS = (
    _Workload("email.send", "Send an email", "emails", "storefront", 5, 0.15, 2, lambda n: {"to": f"c{n}@example.com"}),
    _Workload("payment.charge", "Charge a card", "payments", "checkout", 2, 0.3, 2, lambda n: _charge(n)),
    _Workload("search.index", "Index a product", "search", "catalogue", 3, 0.08, 1, lambda n: {"sku": f"SKU-{n}"}),
    _Workload("webhook.deliver", "Notify a partner", "webhooks", "orders", 0.4, 0.1, 1, lambda n: {"order_id": n}),
    _Workload("report.build", "Build a report", "reports", "back-office", 0.05, 2, 0, lambda n: {"report_id": n}),
    _Workload("text.send", "Send a text", "texts", "dispatch", 0, 0.1, 1, lambda n: {"phone": f"+1555010{n}"}),
    _Workload("video.encode", "Encode a video", "videos", "studio", 0.2, 0.5, 1, lambda n: {"video_id": n}),
    _Workload("label.print", "Print a label", "labels", "warehouse", 0.5, 0.1, 1, lambda n: {"parcel_id": n}),
    _Workload("stock.import", "Import stock", "imports", "suppliers", 0, 0.05, 1, lambda n: {"sku": f"SKU-{n}"}),
)
_EMAILS, _PAYMENTS, _SEARCH, _WEBHOOKS, _REPORTS, _TEXTS, _VIDEOS, _LABELS, _IMPORTS = _WORKLOADS
_HANGS, _IMPORT_BATCH = {"video_id": 0}, 25
_OUTAGE = {
    "code": "provider_unavailable",
    "message": "The payment provider answered 503 Service Unavailable",
    "trace": 'Traceback (most recent call last):\n  File "shop/payments.py", line 48, in charge\n'
    "    reply = provider.charge(order, amount)\nProviderError: 503 Service Unavailable",
}
_BOUNCE = {"code": "bad_address", "message": "550 5.1.2 The recipient's domain does not exist"}
_NO_CARRIER = {"code": "carrier_down", "message": "The carrier closed the connection"}
_NO_PRINTER = {"code": "printer_offline", "message": "The label printer does not answer"}
_HICCUP = {"code": "timeout", "message": "No answer within 10 s"}


def _charge(n: int) -> dict[str, Any]:
    return {"order_id": 9007199254740993 + 2 * n, "amount": float(n % 200 + 5), "currency": "EUR"}


def _job(load: _Workload, **fields: Any) -> dict[str, Any]:
    n = random.randrange(1000, 9999)
    metadata = {"tags": [random.choice(["eu", "us"])], "customer_id": n % 40}
    return {"type": load.type, "payload": load.payload(n), "metadata": metadata} | fields


class _Shop:
    def __init__(self, http: httpx.AsyncClient) -> None:
        self._http = http

    async def call(self, route: str, body: object = None) -> Any:
        """A refusal gives None: the visitor may have deleted or closed anything, and the demo goes on."""
        method, path = route.split()
        reply = await self._http.request(method, f"/v1/{path}", json=body)
        return reply.json() if reply.is_success else None

    async def set_up(self) -> None:
        for load in _WORKLOADS:
            settings = {"expected_workers": load.workers or 1, "max_attempts": 3, "retry": {"initial_seconds": 0}}
            await self.call(f"PATCH queues/{load.queue}", settings)
            await self.call(f"PUT types/{load.type}", {"title": load.title, "queue": load.queue})
            schema = {"type": "object", "required": list(load.payload(0))}
            await self.call(f"PUT types/{load.type}/versions/1", {"schema": schema})
            await self.call(f"PUT producers/{load.producer}", {"queue": load.queue, "types": [load.type]})
        await self.call(f"PUT types/{_SEARCH.type}/versions/2", {})
        for name, cron, load in (("daily-sales", "0 7 * * 1-5", _REPORTS), ("refresh-offers", "* * * * *", _SEARCH)):
            await self.call(f"PUT schedules/{name}", {"cron": cron, "timezone": "Europe/Paris", "job": _job(load)})

        await self._enqueue_and_fail(_PAYMENTS, [_job(_PAYMENTS) for _ in range(23)], _OUTAGE, permanent=False)
        misspelt = [_job(_EMAILS, payload={"to": f"test{n}@example.invalid"}) for n in range(6)]
        await self._enqueue_and_fail(_EMAILS, misspelt, _BOUNCE, permanent=True)
        for load in _WORKLOADS:
            await self.call(f"PATCH queues/{load.queue}", {"retry": {"initial_seconds": 5}})
        await self.call(f"POST queues/{_WEBHOOKS.queue}/pause")
        stuck = [_job(_SEARCH, version=2) for _ in range(8)] + [_job(_REPORTS) for _ in range(4)]
        await self.call("POST jobs/batch", {"jobs": stuck})
        await self._start_outages()

    async def _start_outages(self) -> None:
        """One for each symptom. The videos may wait only a moment, so that theirs shows at once."""
        await self.call(f"PATCH queues/{_TEXTS.queue}", {"retry": {"initial_seconds": 1800}})
        await self._enqueue_and_fail(_TEXTS, [_job(_TEXTS) for _ in range(14)], _NO_CARRIER, permanent=False)
        await self.call("PATCH queues/labels-dead", {"expected_workers": 0})
        await self.call(f"PATCH queues/{_LABELS.queue}", {"dead_letter_queue": "labels-dead"})
        await self._enqueue_and_fail(_LABELS, [_job(_LABELS) for _ in range(4)], _NO_PRINTER, permanent=True)
        await self.call(f"PATCH queues/{_VIDEOS.queue}", {"max_wait_seconds": 5})
        await self.call(
            "POST jobs/batch", {"jobs": [_job(_VIDEOS, payload=_HANGS), *(_job(_VIDEOS) for _ in range(9))]}
        )
        await self.call(f"PATCH queues/{_IMPORTS.queue}", {"max_waiting": _IMPORT_BATCH - 5})

    async def import_batches(self) -> None:
        while True:
            await self.call("POST jobs/batch", {"jobs": [_job(_IMPORTS) for _ in range(_IMPORT_BATCH)]})
            await asyncio.sleep(20)

    async def _hang(self, job: dict[str, Any]) -> None:
        """Renews the lease until a forced cancel takes it away."""
        while await self.call(f"POST jobs/{job['id']}/extend", {"lease_token": job["lease_token"]}):
            await asyncio.sleep(2)

    async def _enqueue_and_fail(
        self, load: _Workload, jobs: list[dict[str, Any]], error: dict[str, str], permanent: bool
    ) -> None:
        await self.call("POST jobs/batch", {"jobs": jobs})
        poll = _poll(load, load.queue, 1) | {"max_jobs": 100}
        while (reply := await self.call("POST reserve", poll)) and (held := reply["jobs"]):
            await self.call("POST settle", {"fail": [_lease(job, error=error, permanent=permanent) for job in held]})

    async def produce(self, load: _Workload) -> None:
        while load.per_second:
            tide = 1 + 0.6 * math.sin(time.monotonic() / 50 + load.per_second)
            await asyncio.sleep(random.expovariate(load.per_second * tide))
            await self.call("POST jobs", _job(load))

    async def work(self, load: _Workload, queue: str, slot: int) -> None:
        settle: dict[str, Any] = {}
        while True:
            reply = await self.call("POST reserve", _poll(load, queue, slot) | {"wait_seconds": 10, "settle": settle})
            settle = {}
            if reply is None:
                await asyncio.sleep(1)
            for job in reply["jobs"] if reply else ():
                await asyncio.sleep(random.uniform(0.3, 1.7) * load.run_seconds)
                if job["payload"] == _HANGS:
                    await self._hang(job)
                elif ".invalid" in str(job["payload"]):
                    settle = {"fail": [_lease(job, error=_BOUNCE, permanent=True)]}
                elif job["attempt"] == 1 and random.random() < 0.03:
                    settle = {"fail": [_lease(job, error=_HICCUP)]}
                else:
                    settle = {"ack": [_lease(job, result={"done": True})]}


def _poll(load: _Workload, queue: str, slot: int) -> dict[str, Any]:
    accepts = [{"type": load.type, "versions": [1]}]
    return {"queues": [queue], "worker_id": f"default.{queue}.{slot}", "instance": "demo", "accepts": accepts}


def _lease(job: dict[str, Any], **fields: Any) -> dict[str, Any]:
    return {"id": job["id"], "lease_token": job["lease_token"], **fields}


async def run(url: str, when_ready: Callable[[], None]) -> None:
    """Goes on until the gateway cannot be reached."""
    async with httpx.AsyncClient(base_url=url, timeout=60, trust_env=False) as http, asyncio.TaskGroup() as tasks:
        shop = _Shop(http)
        await shop.set_up()
        for load in _WORKLOADS:
            tasks.create_task(shop.produce(load))
            for slot in range(1, load.workers + 1):
                tasks.create_task(shop.work(load, load.queue, slot))
        tasks.create_task(shop.work(_REPORTS, "reprots", 1))
        tasks.create_task(shop.import_batches())
        when_ready()
