"""Producing and working on one of Jobgate's queues, over raw HTTP."""

import asyncio
import itertools
import time
from collections.abc import Callable, Sequence

import msgspec

from bench import load
from bench.http import Client, Reply
from bench.work import BATCH, METADATA, Ledger, Payload, envelope, expect, payload

_encode = msgspec.json.encode
_STALLED_SECONDS = 15


class Held(msgspec.Struct, gc=False):
    id: str
    lease_token: str
    payload: Payload  # read, as the peers' workers read theirs


class _Outcome(msgspec.Struct, gc=False):
    id: str
    ok: bool = True


class _Receipts(msgspec.Struct):
    """The reply to a single enqueue or to a batch."""

    id: str = ""
    jobs: list[_Outcome] = []


class _Settled(msgspec.Struct):
    ack: list[_Outcome] = []


class _Reserved(msgspec.Struct):
    jobs: list[Held]
    settled: _Settled | None = None


_read_receipts = msgspec.json.Decoder(_Receipts).decode
_read_reserved = msgspec.json.Decoder(_Reserved).decode


class Driver:
    def __init__(self, client: Client, queue: str) -> None:
        self.client, self.queue = client, queue
        self.ledger = Ledger()
        self.with_acks: dict[str, object] = {}  # further fields of each ack that rides on a reserve

    def enqueues(
        self, jobs: int, batch: int = BATCH, groups: int = 0, size: int = 200, mixed: bool = False
    ) -> list[bytes]:
        """Whole requests, to be built before the clock starts."""

        def job(n: int) -> str:
            kind, priority, key = envelope(n, mixed)
            extra = f'"priority":{priority},"idempotency_key":"{key}",' if mixed else ""
            extra += f'"group":"g{n % groups}",' if groups else ""
            return (
                f'{{"type":"{kind}","queue":"{self.queue}","metadata":{METADATA},{extra}"payload":{payload(n, size)}}}'
            )

        bodies = map(job, range(jobs))
        if batch == 1:
            return [self.client.request("/v1/jobs", body.encode()) for body in bodies]
        batches = (",".join(itertools.islice(bodies, batch)) for _ in range(0, jobs, batch))
        return [self.client.request("/v1/jobs/batch", f'{{"jobs":[{some}]}}'.encode()) for some in batches]

    def _enter(self, reply: Reply) -> Reply:
        if reply.ok:
            receipts = _read_receipts(reply.body)
            self.ledger.accept([receipts.id] if receipts.id else [job.id for job in receipts.jobs])
        return reply

    async def enqueue(self, request: bytes) -> Reply:
        return self._enter(await self.client.send(request))

    async def offer(self, request: bytes) -> Reply:
        """An enqueue that may be refused."""
        return self._enter(await self.client.attempt(request))

    async def fill(self, requests: Sequence[bytes], producers: int = 1) -> None:
        await load.share(requests, producers, self.enqueue)

    def reserve_request(self, acks: Sequence[Held] = (), **fields: object) -> bytes:
        if acks:
            fields["settle"] = {
                "ack": [{"id": job.id, "lease_token": job.lease_token, **self.with_acks} for job in acks]
            }
        return self.client.request("/v1/reserve", _encode({"queues": [self.queue], **fields}))

    def take(self, reply: Reply) -> list[Held]:
        """The jobs in a reserve's reply. The acks that rode on it go in the ledger."""
        reserved = _read_reserved(reply.body)
        if reserved.settled:
            self.ledger.complete([ack.id for ack in reserved.settled.ack if ack.ok])
        return reserved.jobs

    async def reserve(self, acks: Sequence[Held] = (), **fields: object) -> list[Held]:
        return self.take(await self.client.send(self.reserve_request(acks, **fields)))

    async def ack(self, job: Held) -> Reply:
        body = _encode({"lease_token": job.lease_token})
        reply = await self.client.attempt(self.client.request(f"/v1/jobs/{job.id}/ack", body))
        if reply.ok:
            self.ledger.complete([job.id])
        return reply

    async def drain(
        self, workers: int, batch: int = BATCH, more_to_come: Callable[[], bool] = bool, **fields: object
    ) -> None:
        """Each ack rides on the next reserve. It ends when all is done, or nothing has moved for a long time."""
        ledger, numbers, moved = self.ledger, itertools.count(1), time.monotonic()

        async def worker() -> None:
            nonlocal moved
            name, held = f"{self.queue}.{next(numbers)}", []
            while True:
                wait = 1 if more_to_come() else 0
                held = await self.reserve(held, max_jobs=batch, worker_id=name, wait_seconds=wait, **fields)
                if held or wait:
                    moved = time.monotonic()
                elif ledger.completed >= ledger.accepted or time.monotonic() > moved + _STALLED_SECONDS:
                    return
                else:
                    await asyncio.sleep(0.005)

        await load.together(workers, worker)

    async def time_reserves(self, count: int, **fields: object) -> list[float]:
        """Milliseconds for reserves of one job, one after another. The acks between them are not timed."""
        request, times = self.reserve_request(**fields), []
        for _ in range(count):
            reply = await self.client.send(request)
            times.append(reply.ms)
            jobs = self.take(reply)
            expect("the number of jobs reserved", len(jobs), 1)
            expect("an ack's status", (await self.ack(jobs[0])).status, 200)
        return times

    async def probe(self, count: int, **fields: object) -> list[float]:
        """Adds that many jobs, then times as many reserves."""
        await self.fill(self.enqueues(count))
        return await self.time_reserves(count, **fields)


class Traffic:
    """Everyday calls, to run beside something else: an enqueue, then a reserve that acks the last job, and so on."""

    def __init__(self, driver: Driver) -> None:
        self._driver = driver
        self._turns = itertools.cycle((True, False))
        self._held: list[Held] = []
        [self._enqueue] = driver.enqueues(1, batch=1)

    async def call(self) -> Reply:
        if next(self._turns):
            return await self._driver.offer(self._enqueue)
        acks, self._held = self._held, []
        reply = await self._driver.client.attempt(self._driver.reserve_request(acks))
        self._held.extend(self._driver.take(reply) if reply.ok else acks)
        return reply

    async def finish(self) -> None:
        for job in self._held:
            await self._driver.ack(job)
        await self._driver.drain(1)
        self._driver.ledger.check()
