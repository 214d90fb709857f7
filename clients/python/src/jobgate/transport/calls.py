"""Calls to one of several gateways, and when it is safe to send one again."""

import contextlib
import os
import random
import re
import socket
import time
from collections.abc import AsyncGenerator, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar
from urllib.parse import quote

import httpx

from jobgate.transport.errors import ApiError, JobgateError, OutcomeUnknown, Unreachable
from jobgate.transport.network import http_options
from jobgate.transport.places import LIMITS, AsyncPlaces, Places
from jobgate.transport.raw_json import dumps, loads
from jobgate.version import __version__

if TYPE_CHECKING:
    import asyncio

Urls = str | Sequence[str] | None
_NOT_SENT = (httpx.ConnectError, httpx.ConnectTimeout, httpx.PoolTimeout, httpx.ProxyError)
_TRY_LATER = (429, 502, 503, 504)


def path_of(*segments: object) -> str:
    """Users' text stays one segment, even if it is `..`."""
    quoted = (quote(str(segment), safe="", errors="replace") for segment in segments)
    return "/v1/" + "/".join(part if part.strip(".") else part.replace(".", "%2E") or "%20" for part in quoted)


@dataclass
class Call:
    method: str
    path: str
    body: object = None
    query: Mapping[str, Any] | None = None
    headers: dict[str, str] = field(default_factory=dict)
    wait: float = 0  # how long the gateway may hold it
    repeatable: bool = True  # whether a second copy is harmless
    patient: bool = True  # False gives up once each URL has refused a connection, or is shutting down
    retry_seconds: float | None = None
    parse: Callable[[str], Any] = loads
    maybe_done: bool = False  # set once a copy has been sent without a clear answer


class Gateways:
    """Where calls go and as whom. Calls stay with one URL until it fails."""

    redirect: ClassVar[Callable[["Gateways"], "Gateways"] | None] = None  # set by `jobgate.testing` during a test

    def __init__(
        self,
        url: Urls = None,
        key: str | None = None,
        tenant: str | None = None,
        timeout: float = 10,
        retry_seconds: float = 30,
    ) -> None:
        self.given_key, self.given_tenant = key, tenant
        url = url or os.environ.get("JOBGATE_URL", "").strip() or "http://127.0.0.1:7470"
        self.urls = [_checked_url(one) for one in (re.split(r"[,\s]+", url) if isinstance(url, str) else url) if one]
        if not self.urls:
            raise JobgateError("JOBGATE_URL names no gateway.")
        self.tenant = (tenant or os.environ.get("JOBGATE_TENANT", "")).strip()
        key = (key or os.environ.get("JOBGATE_KEY", "")).strip()
        self.timeout, self.retry_seconds = timeout, retry_seconds
        self.current = 0
        self.headers = {"Content-Type": "application/json", "User-Agent": f"jobgate/{__version__}"}
        for header, prefix, value, name in (
            ("Authorization", "Bearer ", key, "key"),
            ("Jobgate-Tenant", "", self.tenant, "tenant"),
        ):
            if not (value.isascii() and value.isprintable()):
                raise JobgateError(f"The {name} (JOBGATE_{name.upper()}) may hold only printable ASCII.")
            if value:
                self.headers[header] = prefix + value

    def in_force(self) -> "Gateways":
        return Gateways.redirect(self) if Gateways.redirect else self


def _checked_url(text: str) -> httpx.URL:
    with contextlib.suppress(httpx.InvalidURL, UnicodeError):
        url = httpx.URL(text.rstrip("/"))
        if url.scheme in ("http", "https") and url.host and not url.query and (url.port or 0) < 65536:
            return url
    raise JobgateError("A gateway's URL (JOBGATE_URL) must look like http://127.0.0.1:7470 or https://jobs.example.")


def _shown(url: httpx.URL) -> str:
    return f"{url.scheme}://{url.netloc.decode()}"


class _Retries:
    """The decisions of one call, which the sync and the async transport share."""

    def __init__(self, gateways: Gateways, call: Call) -> None:
        self._gateways, self._call = gateways.in_force(), call
        self._content = None if call.body is None else dumps(call.body).encode()
        self._deadline: float | None = None
        self._failures = 0
        self._refusal: ApiError | None = None
        self._unclear: str | None = None  # what became of the last try that may have taken effect
        self._index = self._gateways.current

    @property
    def url(self) -> httpx.URL:
        return self._gateways.urls[self._index]

    @property
    def timeout(self) -> float:
        return self._gateways.timeout

    def request(self, wait_left: float) -> dict[str, Any]:
        call, timeout, query = self._call, self.timeout, self._call.query
        if call.wait and query:
            query = {**query, "wait_seconds": f"{wait_left:.3f}"}
        return {
            "method": call.method,
            "url": str(self.url) + call.path,
            "content": self._content,
            "params": query,
            "headers": self._gateways.headers | call.headers,
            "timeout": httpx.Timeout(timeout, connect=min(timeout, 3), read=timeout + call.wait),
        }

    def result(self, reply: httpx.Response) -> Any:
        with contextlib.suppress(ValueError, LookupError, TypeError):
            if reply.is_success:
                return None if reply.status_code == 204 else self._call.parse(reply.content.decode())
            refusal = ApiError(reply.status_code, reply.json())
            if (seconds := reply.headers.get("retry-after", "")).isdecimal():
                refusal.retry_after = float(seconds)
            raise refusal
        detail = f"{_shown(reply.url)} answered {reply.status_code}, but not as a Jobgate gateway does. Check the URL."
        raise ApiError(reply.status_code, {"code": "unexpected_reply", "detail": detail})

    def pause_after(self, trouble: httpx.RequestError | ApiError) -> float:
        """How long to wait before the next try. Raises if there should be none."""
        gateways, call = self._gateways, self._call
        if isinstance(trouble, ApiError) and trouble.status not in _TRY_LATER:
            raise trouble
        if isinstance(trouble, ApiError) and trouble.code == "quota_exceeded":
            return self._pause_for_room(trouble)
        place, cause = _shown(self.url), str(trouble).rstrip(".") or type(trouble).__name__
        if isinstance(trouble, ApiError) and trouble.turned_away:
            self._refusal = trouble
            call.patient |= trouble.code == "overloaded"
        elif not isinstance(trouble, _NOT_SENT):
            call.maybe_done = True
            self._unclear = f"The gateway at {place} gave no clear answer: {cause}."
        gateways.current = self._index = (self._index + 1) % len(gateways.urls)
        self._failures += 1
        rounds, untried = divmod(self._failures, len(gateways.urls))
        left = self._seconds_left()
        if call.repeatable or not (call.maybe_done or self._refusal):
            if not rounds:
                return 0
            if left > 0 and (call.patient or call.maybe_done):
                return 0 if untried else min(left, backoff(rounds))
        if self._unclear:
            raise OutcomeUnknown(self._unclear) from trouble
        if self._refusal:
            raise self._refusal
        raise Unreachable(f"No gateway could be reached at {place}: {cause}. Check JOBGATE_URL.") from trouble

    def _pause_for_room(self, refusal: ApiError) -> float:
        """Nothing was stored, so any call may be sent again, and every other gateway would say the same."""
        if (least := refusal.retry_after or 1) <= self._seconds_left():
            return least * random.uniform(1, 1.2)
        if self._call.maybe_done:
            raise OutcomeUnknown(f"An earlier send got no clear answer, and then: {refusal}") from refusal
        raise refusal

    def _seconds_left(self) -> float:
        """Counted from the first failure."""
        if self._deadline is None:
            patience = self._gateways.retry_seconds if self._call.retry_seconds is None else self._call.retry_seconds
            self._deadline = time.monotonic() + patience
        return self._deadline - time.monotonic()


def backoff(failures: int) -> float:
    return min(2.0, 0.05 * 2.0 ** min(failures, 6)) * random.uniform(0.5, 1)


def _pool_options(url: httpx.URL) -> dict[str, Any]:
    """Long polls get a pool of their own, since httpx reuses no connection of a pool that holds many."""
    return http_options(url) | {"limits": LIMITS}


class Transport:
    """Each process has its own connections. One that a fork inherited would give it the replies of other processes."""

    def __init__(self, gateways: Gateways) -> None:
        self.gateways = gateways
        self._pools: dict[tuple[int, httpx.URL, bool], tuple[httpx.Client, Places]] = {}
        self._extensions: dict[str, Any] = {}

    def _pool(self, url: httpx.URL, for_polls: bool) -> tuple[httpx.Client, Places]:
        key = os.getpid(), url, for_polls
        return self._pools.get(key) or self._pools.setdefault(key, (httpx.Client(**_pool_options(url)), Places()))

    def send(self, call: Call) -> Any:
        tries = _Retries(self.gateways, call)
        while True:
            try:
                http, places = self._pool(tries.url, call.wait > 0)
                with places.take(call.wait, tries.timeout) as wait_left:
                    reply = http.request(**tries.request(wait_left), extensions=self._extensions)
                return tries.result(reply)
            except (httpx.RequestError, ApiError) as trouble:
                time.sleep(tries.pause_after(trouble))

    def close(self) -> None:
        for key in list(self._pools):
            if key[0] == os.getpid() and (pool := self._pools.pop(key, None)):
                pool[0].close()


class PollTransport(Transport):
    """For one thread's long polls, which another thread can end."""

    def __init__(self, gateways: Gateways) -> None:
        super().__init__(gateways)
        self._sockets: list[socket.socket] = []
        self._extensions = {"trace": self._note_socket}

    def _note_socket(self, event: str, info: Mapping[str, Any]) -> None:
        if event.endswith(("connect_tcp.complete", "start_tls.complete")):
            still_open = [known for known in self._sockets if known.fileno() >= 0]
            self._sockets = [*still_open, info["return_value"].get_extra_info("socket")]

    def hang_up(self) -> None:
        """Closes only the sending half: the gateway sees that the poll is gone, and jobs on their way still arrive."""
        for connection in self._sockets:
            with contextlib.suppress(OSError):
                socket.socket.shutdown(connection, socket.SHUT_WR)  # SSLSocket's own would stop decrypting


_PoolKey = tuple[int, "asyncio.AbstractEventLoop", httpx.URL, bool]


class AsyncTransport:
    """Each event loop of each process has its own connections, since one works only on the loop that made it."""

    def __init__(self, gateways: Gateways) -> None:
        self.gateways = gateways
        self._pools: dict[_PoolKey, tuple[httpx.AsyncClient, AsyncPlaces, AsyncGenerator[None, None]]] = {}

    async def _pool(self, key: _PoolKey) -> tuple[httpx.AsyncClient, AsyncPlaces]:
        if key not in self._pools:
            for stale in [other for other in list(self._pools) if other[1].is_closed()]:
                self._pools.pop(stale, None)
            http = httpx.AsyncClient(**_pool_options(key[2]))
            self._pools[key] = http, AsyncPlaces(), _open_until_the_loop_ends(http)
            await anext(self._pools[key][2])
        return self._pools[key][:2]

    async def send(self, call: Call) -> Any:
        import asyncio  # a command that never awaits should not pay for it

        tries = _Retries(self.gateways, call)
        while True:
            try:
                http, places = await self._pool((os.getpid(), asyncio.get_running_loop(), tries.url, call.wait > 0))
                async with places.take(call.wait, tries.timeout) as wait_left:
                    reply = await http.request(**tries.request(wait_left))
                return tries.result(reply)
            except (httpx.RequestError, ApiError) as trouble:
                await asyncio.sleep(tries.pause_after(trouble))

    async def close(self) -> None:
        import asyncio

        for key in list(self._pools):
            if key[:2] == (os.getpid(), asyncio.get_running_loop()) and (pool := self._pools.pop(key, None)):
                await pool[2].aclose()


async def _open_until_the_loop_ends(http: httpx.AsyncClient) -> AsyncGenerator[None, None]:
    """Closing a loop's async generators is the last thing that `asyncio.run` does while sockets can still be closed."""
    try:
        yield
    finally:
        await http.aclose()
