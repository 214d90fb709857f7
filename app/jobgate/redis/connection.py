"""The connection to Redis, with its breaker. While `active` is false, nothing waits on Redis."""

import asyncio
import contextlib
import secrets
from collections.abc import Awaitable, Callable
from typing import TypeVar

import msgspec
import structlog
from redis.asyncio import Redis
from redis.asyncio.client import PubSub
from redis.exceptions import RedisError

from jobgate.redis.notices import Notice
from jobgate.redis.url import connector

log = structlog.get_logger()
T = TypeVar("T")

_REQUEST_SECONDS = 0.4
# Each needs a connection, and the library fails a command beyond its pool's size as if Redis were down.
_REQUESTS_AT_ONCE = 4
_PROBE_SECONDS = 1.5
_PROBE_EVERY = 0.5
_RECONNECT_EVERY = 0.5
_COALESCE_SECONDS = 0.002
_read_notice = msgspec.msgpack.Decoder(Notice).decode


class RedisConnection:
    def __init__(self, url: str | None, now: Callable[[], int], scope: Callable[[], str] = str) -> None:
        self.configured = url is not None
        self.degraded_since: int | None = None
        self.prefix = ""
        self.id = secrets.token_hex(6)
        self.on_notice: list[Callable[[Notice], None]] = []
        self.on_change: list[Callable[[], None]] = []
        self.tried = asyncio.Event()
        self._connect = connector(url, _PROBE_SECONDS) if url else None
        self._now = now
        self._scope = scope  # tells a database from its copies, which have the same prefix
        self._client: Redis | None = None
        self._outbox = Notice(self.id)
        self._has_mail = asyncio.Event()
        self._echo = asyncio.Event()
        self._turns = asyncio.Semaphore(_REQUESTS_AT_ONCE)

    @property
    def active(self) -> bool:
        return self._client is not None

    def key(self, name: str) -> str:
        """For what the gateways of one database share."""
        return f"{self.prefix}:{self._scope()}:{name}"

    def announce(self, notice: Notice) -> None:
        if self._client is not None and notice:
            self._outbox.absorb(notice)
            self._has_mail.set()

    async def attempt(self, command: Callable[[Redis], Awaitable[T]]) -> T | None:
        """None if Redis is out of use, has too many callers, fails, or is slow; the last two put it out of use."""
        if self._client is None:
            return None
        try:
            async with asyncio.timeout(_REQUEST_SECONDS):
                await self._turns.acquire()
        except TimeoutError:
            return None
        client: Redis | None = self._client
        try:
            async with asyncio.timeout(_REQUEST_SECONDS):
                return None if client is None else await command(client)
        except (RedisError, OSError) as error:
            if client is self._client:
                self._fail_over(error)
            return None
        finally:
            self._turns.release()

    async def run(self) -> None:
        while self._connect:
            clients = self._connect()
            subscription = clients[0].pubsub()
            try:
                await self._session(clients[0], subscription)
            except* Exception as errors:
                self._fail_over(errors.exceptions[0])
            finally:
                for close in (subscription.aclose, *(client.aclose for client in clients)):
                    with contextlib.suppress(Exception):
                        async with asyncio.timeout(_REQUEST_SECONDS):
                            await close()
            # A cancellation that coincides with a failure is swallowed, and the gateway would never stop.
            if (task := asyncio.current_task()) and task.cancelling():
                raise asyncio.CancelledError
            await asyncio.sleep(_RECONNECT_EVERY)
        self.tried.set()

    async def _session(self, client: Redis, subscription: PubSub) -> None:
        async with asyncio.timeout(_PROBE_SECONDS):
            await subscription.subscribe(f"{self.prefix}:notices", f"{self.prefix}:echo:{self.id}")
            for _ in range(2):  # a probe sent before both confirmations would have no listener
                await subscription.get_message(timeout=None)
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._listen(subscription))
            tasks.create_task(self._publish(client))
            await self._probe(client)
            await self._rehearse(client)
            self._come_back(client)
            while self._client is client:
                await asyncio.sleep(_PROBE_EVERY)
                await self._probe(client)
            raise ConnectionError("a command failed")

    async def _probe(self, client: Redis) -> None:
        """A write finds a server that is full or has become a replica; the echo finds a dead subscription."""
        self._echo.clear()
        async with asyncio.timeout(_PROBE_SECONDS):
            await client.set(f"{self.prefix}:gateway:{self.id}", "", px=10_000)
            await client.publish(f"{self.prefix}:echo:{self.id}", "")
            await self._echo.wait()

    async def _rehearse(self, client: Redis) -> None:
        """Every other command, on a request's deadline. A server that is slow or forbids one would otherwise flap."""
        key = f"{self.prefix}:rehearsal"
        async with asyncio.timeout(_REQUEST_SECONDS), client.pipeline(transaction=False) as pipe:
            pipe.get(f"{self.prefix}:gateway:{self.id}")
            pipe.hset(key, "field", "")
            pipe.pexpire(key, 10_000)
            pipe.hvals(key)
            await pipe.execute()

    async def _listen(self, subscription: PubSub) -> None:
        while True:
            message = await subscription.get_message(ignore_subscribe_messages=True, timeout=None)
            if message is None:
                continue
            if not message["data"]:
                self._echo.set()
                continue
            with contextlib.suppress(msgspec.DecodeError):  # from a later version; the safety look covers it
                notice = _read_notice(message["data"])
                # A change of the catalog may be that of the scope itself, so it is heard from any scope.
                if notice.scope != self._scope():
                    notice = Notice(notice.sender, topics=notice.topics & {"catalog"})
                if notice and notice.sender != self.id:
                    for listener in self.on_notice:
                        listener(notice)

    async def _publish(self, client: Redis) -> None:
        while await self._has_mail.wait():
            self._has_mail.clear()
            notice, self._outbox = self._outbox, Notice(self.id)
            notice.scope = self._scope()
            await client.publish(f"{self.prefix}:notices", msgspec.msgpack.encode(notice))
            await asyncio.sleep(_COALESCE_SECONDS)

    def _come_back(self, client: Redis) -> None:
        log.info("Redis is in use" if self.degraded_since is None else "Redis is back in use")
        self._client, self.degraded_since = client, None
        self._changed()

    def _fail_over(self, error: BaseException) -> None:
        self._client = None
        if self.degraded_since is None:
            self.degraded_since = self._now()
            log.warning("Redis is out of use; falling back to SQL", cause=_kind(error))
            self._changed()

    def _changed(self) -> None:
        self.tried.set()
        for listener in self.on_change:
            listener()


def _kind(error: BaseException) -> str:
    """The library calls a refused connection and a bad certificate by one name. Its messages may quote the URL."""
    beneath = error.__cause__ or error.__context__
    return type(beneath if isinstance(error, RedisError) and isinstance(beneath, OSError) else error).__name__
