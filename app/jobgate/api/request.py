"""One HTTP request, whose body may still be arriving."""

import asyncio
import itertools
import re
import secrets
from collections.abc import Callable

from jobgate.service.waiting import Peer

_GIVEN_ID = re.compile(rb"[A-Za-z0-9._:=/+-]{1,128}")
ids = map(f"{secrets.token_hex(5)}-%x".__mod__, itertools.count())


class CallerLeft(Exception):
    pass


class Request:
    """Header names are in lower case. `ask_for_body` tells the connection that somebody is waiting for more."""

    __slots__ = (
        *("method", "path", "query", "headers", "peer", "id", "keep_alive"),
        *("chunks", "size", "complete", "_arrival", "_ask_for_body"),
    )

    def __init__(
        self,
        method: str,
        path: str,
        query: bytes,
        headers: dict[bytes, bytes],
        peer: Peer,
        keep_alive: bool,
        ask_for_body: Callable[["Request"], None],
    ) -> None:
        self.method, self.path, self.query, self.headers = method, path, query, headers
        self.peer, self.keep_alive, self._ask_for_body = peer, keep_alive, ask_for_body
        given = headers.get(b"x-request-id")
        self.id = given.decode() if given and _GIVEN_ID.fullmatch(given) else next(ids)
        self.chunks: list[bytes] = []
        self.size = 0
        self.complete = False
        self._arrival: asyncio.Future[None] | None = None

    async def more(self) -> None:
        """Waits until more of the body has come, or its end."""
        if not self.peer.gone:
            self._arrival = asyncio.get_running_loop().create_future()
            self._ask_for_body(self)
            await self._arrival
        if self.peer.gone and not self.complete:
            raise CallerLeft

    def wake(self) -> bool:
        """Returns whether anybody was waiting."""
        arrival, self._arrival = self._arrival, None
        if arrival and not arrival.done():
            arrival.set_result(None)
        return arrival is not None
