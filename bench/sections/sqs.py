"""The cycle through SQS's protocol, in its batches of 10, beside the native API in batches of the same size."""

from collections import Counter
from collections.abc import Iterator
from functools import partial
from typing import Any
from uuid import uuid4

import msgspec

from bench import load
from bench.driver import Driver
from bench.report import Table, Targets, figure
from bench.rig import LABELS, Deployment, Rig
from bench.turns import Cycle, Turns, parties, warm_up_for
from bench.work import TYPE, Ledger, expect, payload
from tests.support.sqs import json_headers, signed_headers

_BATCH = 10
_CALLERS = 32
_TYPED = {"jobgate.type": {"DataType": "String", "StringValue": TYPE}}


class SqsDriver:
    """What a cycle needs of a `Driver`, in signed calls."""

    def __init__(self, deployment: Deployment, queue: str) -> None:
        key = deployment.admin("POST", "/v1/keys", {"name": "sqs", "scopes": ["produce", "consume"], "sqs": True})
        self._credentials = key["access_key_id"], key["secret_access_key"]
        self._client, self.queue, self.ledger = deployment.client(), queue, Ledger()
        self._is_fifo = queue.endswith(".fifo")

    def _request(self, action: str, **fields: object) -> bytes:
        body = msgspec.json.encode({"QueueUrl": self.queue, **fields})
        headers = json_headers(action) | {"Host": "127.0.0.1", "Content-Length": str(len(body))}
        signed = signed_headers(self._credentials, "http://127.0.0.1/", body, headers)
        return (
            "".join(["POST / HTTP/1.1\r\n", *(f"{name}: {signed[name]}\r\n" for name in signed), "\r\n"]).encode()
            + body
        )

    async def _ask(self, request: bytes) -> Any:
        return msgspec.json.decode((await self._client.send(request)).body)

    async def create_queue(self) -> None:
        attributes = {"FifoQueue": "true"} if self._is_fifo else {}
        await self._ask(self._request("CreateQueue", QueueName=self.queue, Attributes=attributes))

    def enqueues(self, jobs: int, batch: int) -> list[bytes]:
        entries = [{"Id": str(n), "MessageBody": payload(n), "MessageAttributes": _TYPED} for n in range(jobs)]
        for entry in entries if self._is_fifo else ():
            entry |= {"MessageGroupId": "g", "MessageDeduplicationId": uuid4().hex}
        return [self._request("SendMessageBatch", Entries=entries[n : n + batch]) for n in range(0, jobs, batch)]

    async def fill(self, requests: list[bytes], producers: int) -> None:
        async def send(request: bytes) -> None:
            self.ledger.accept(entry["MessageId"] for entry in (await self._ask(request))["Successful"])

        await load.share(requests, producers, send)

    async def drain(self, workers: int, batch: int) -> None:
        receive = self._request("ReceiveMessage", MaxNumberOfMessages=batch)

        async def worker() -> None:
            while messages := (await self._ask(receive)).get("Messages"):
                entries = [{"Id": each["MessageId"], "ReceiptHandle": each["ReceiptHandle"]} for each in messages]
                deleted = await self._ask(self._request("DeleteMessageBatch", Entries=entries))
                self.ledger.complete(entry["Id"] for entry in deleted["Successful"])

        await load.together(workers, worker)


def sqs_cycle(
    rig: Rig, deployment: Deployment, driver: Driver | SqsDriver, jobs: int, callers: int = _CALLERS
) -> Cycle:
    cycle, requests = Cycle(jobs, **parties(deployment)), driver.enqueues(jobs, _BATCH)
    before = Counter(deployment.counts(driver.queue))
    with cycle.phase("fill"):
        rig.run(driver.fill(requests, callers))
    with cycle.phase("drain"):
        rig.run(driver.drain(callers, _BATCH))
    driver.ledger.check()
    expect("the queue's counts", deployment.counts(driver.queue), dict(before + Counter(succeeded=jobs)))
    return cycle


def measure(rig: Rig, engine: str) -> Iterator[Table]:
    jobs, sqs, native = rig.options.count(20_000), "SQS's protocol", "The native API"
    with rig.deployment(engine) as first, rig.deployment(engine) as second:
        driver = SqsDriver(first, "mail")
        rig.run(driver.create_queue())
        cycles = {
            sqs: partial(sqs_cycle, rig, first, driver),
            native: partial(sqs_cycle, rig, second, second.driver("mail")),
        }
        for cycle in cycles.values():
            cycle(warm_up_for(jobs))
        turns = Turns(rig.options.rounds, {name: partial(cycle, jobs) for name, cycle in cycles.items()})
    yield turns.table(f"sqs: {jobs:,} messages in batches of {_BATCH}, {_CALLERS} callers, on {LABELS[engine]}")
    targets = Targets("sqs: ratios")
    if turns.ran(sqs, native):
        targets.add(f"{sqs} to the native API", figure(turns.rate(sqs) / turns.rate(native), "x"))
    yield targets
    turns.check()
