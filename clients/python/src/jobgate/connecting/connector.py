"""Opening one connection, to whichever of a URL's hosts is the primary."""

import asyncio
import re
import ssl
from abc import ABC, abstractmethod
from typing import Any

from jobgate.connecting.urls import DatabaseUrl, Host
from jobgate.startup import StartupError

_HEAD_START_SECONDS = 0.5
_IMITATIONS = re.compile(r"CockroachDB|TiDB|-YB-|OceanBase|SingleStore|MemSQL|Redshift|CrateDB|Materialize", re.I)


class NotPrimary(ConnectionError):
    """The server is a standby, or has been made read-only."""


class Connector(ABC):
    """Its connections are the driver's own."""

    def __init__(self, url: DatabaseUrl, timeout: float) -> None:
        self.adapter_options: dict[str, Any] = {}  # for SQLAlchemy's wrapper of a connection
        self._hosts = list(url.hosts)  # the last known primary first
        self._seconds_for_a_host = max(3, timeout * 0.6)

    @abstractmethod
    async def connect_to(self, host: Host, must_be_primary: bool) -> Any: ...

    @abstractmethod
    async def ping(self, connection: Any) -> None: ...

    @abstractmethod
    def abort(self, connection: Any) -> None:
        """Closes it without waiting for the server."""

    @abstractmethod
    def is_refusal_for_room(self, error: BaseException) -> bool:
        """Whether the server has as many connections as it allows."""

    async def connect(self) -> Any:
        """The last known primary gets a head start. Then all are tried at once, so a silent one holds up no other."""
        if len(self._hosts) == 1:
            return await self._attempt(self._hosts[0])
        first, *others = self._hosts
        attempts = {asyncio.create_task(self._attempt(first)): first}
        try:
            await asyncio.wait(attempts, timeout=_HEAD_START_SECONDS)
            if not any(map(_succeeded, attempts)):
                attempts |= {asyncio.create_task(self._attempt(host)): host for host in others}
            while not (won := next(filter(_succeeded, attempts), None)):
                if not (pending := [attempt for attempt in attempts if not attempt.done()]):
                    raise self._most_telling([error for attempt in attempts if (error := attempt.exception())])
                await asyncio.wait(pending, return_when=asyncio.FIRST_COMPLETED)
            primary = attempts.pop(won)
            self._hosts.sort(key=lambda host: host != primary)
            return won.result()
        finally:
            for attempt in attempts:
                attempt.cancel()
                attempt.add_done_callback(self._discard)

    async def _attempt(self, host: Host) -> Any:
        async with asyncio.timeout(self._seconds_for_a_host):
            return await self.connect_to(host, must_be_primary=len(self._hosts) > 1)

    def _discard(self, attempt: asyncio.Task[Any]) -> None:
        if _succeeded(attempt):
            self.abort(attempt.result())

    def _most_telling(self, errors: list[BaseException]) -> BaseException:
        """A server's own refusal, such as of a password, says more than a host that is down or a standby."""
        return min(errors, key=lambda error: (not self.is_refusal_for_room(error), isinstance(error, OSError)))


def _succeeded(attempt: asyncio.Task[Any]) -> bool:
    return attempt.done() and not attempt.cancelled() and attempt.exception() is None


def refuse_imitation(version: str) -> None:
    if found := _IMITATIONS.search(version):
        raise StartupError(
            f"The server is {found[0].replace('-YB-', 'YugabyteDB')}, which speaks the protocol but does not lock rows "
            "as Jobgate needs. Use PostgreSQL, MySQL or MariaDB."
        )


def tls_context(
    authority: str | None, certificate: str | None, key: str | None, passphrase: str | None = None
) -> ssl.SSLContext:
    """Verifies the server's name, and its certificate against `authority` or else the system's authorities."""
    try:
        context = ssl.create_default_context(cafile=authority)
        if certificate:
            context.load_cert_chain(certificate, key, passphrase or "")
    except OSError as error:
        raise StartupError(f"A certificate file in JOBGATE_DATABASE_URL cannot be read: {error}.") from None
    # Python 3.13 turns this on, and then refuses the certificates that MySQL and some hosts make for themselves.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    return context


def read_prisma_certificates(url: DatabaseUrl, authority_option: str) -> None:
    """Prisma, which is known by its `sslaccept`, means the authority by `sslcert`. Others mean the client's own."""
    if url.take("sslidentity"):
        raise StartupError(
            "JOBGATE_DATABASE_URL has sslidentity, a PKCS #12 file. Give the client's certificate and key in PEM, "
            f"as sslcert and sslkey, and the authority as {authority_option}."
        )
    if "sslaccept" in url.options and "sslkey" not in url.options and (authority := url.take("sslcert")):
        url.options.setdefault(authority_option, authority)
