"""From a request's headers to its caller."""

import asyncio
import ipaddress
import re
from collections.abc import Mapping
from functools import lru_cache
from urllib.parse import urlsplit

from pydantic import SecretStr

from jobgate.rules.access import Caller, secret_digest
from jobgate.rules.errors import Problem
from jobgate.service.gateway import Gateway
from jobgate.wire.fields import NAME_PATTERN, PATTERN_MEANINGS

Headers = Mapping[bytes, bytes]
_FORWARDING = re.compile(rb"via|(x-(original-)?)?forwarded(-.*)?|x-real-ip|cf-connecting-ip|.*-client-ip")
_MOST_KNOWN = 500
_SET_A_KEY = "Set JOBGATE_ROOT_KEY on the gateway to serve other callers."


@lru_cache(maxsize=256)
def is_loopback(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host.lower() == "localhost"
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


@lru_cache(maxsize=256)
def _names_loopback(host: bytes) -> bool:
    try:
        return b"@" not in host and is_loopback(urlsplit("//" + host.decode()).hostname or "")
    except ValueError:
        return False


def _digest(key: SecretStr | None) -> str | None:
    return secret_digest(key.get_secret_value().encode()) if key else None


def _credentials(headers: Headers) -> tuple[bytes | None, bytes | None]:
    return headers.get(b"authorization"), headers.get(b"jobgate-tenant")


class Gatekeeper:
    """Keys are looked up by digest or by salted hash, so the time that a comparison takes says nothing of a key."""

    def __init__(self, gateway: Gateway) -> None:
        self._db = gateway.db
        self._root = _digest(gateway.settings.root_key)
        self._metrics = _digest(gateway.settings.metrics_key)
        self._refreshing = asyncio.Lock()
        self._refreshes = 0
        self._known: dict[tuple[bytes | None, bytes | None], Caller] = {}
        self._known_under = self._db.catalog

    def recognise(self, headers: Headers) -> Caller | None:
        """A caller who has been identified before, with the catalog as it is now."""
        if self._known_under is not self._db.catalog:
            self._known, self._known_under = {}, self._db.catalog
        return self._known.get(_credentials(headers))

    async def identify(self, headers: Headers, address: str, for_metrics: bool = False) -> Caller:
        catalog = self._db.catalog
        caller = await self._identify(headers, address, for_metrics)
        if not (caller.open_mode or for_metrics) and catalog is self._known_under and len(self._known) < _MOST_KNOWN:
            self._known[_credentials(headers)] = caller
        return caller

    async def _identify(self, headers: Headers, address: str, for_metrics: bool) -> Caller:
        tenant = _tenant(headers.get(b"jobgate-tenant"))
        if not self._db.catalog.site.closed:
            _check_open_mode(headers, address)
            return Caller(tenant or "default", "open", root=True, open_mode=True)
        scheme, _, secret = headers.get(b"authorization", b"").partition(b" ")
        if scheme.lower() != b"bearer" or not secret.strip():
            raise Problem("unauthenticated", "This call needs a key. Send it as `Authorization: Bearer <key>`.")
        digest = secret_digest(secret.strip())
        if digest == self._root or (for_metrics and digest == self._metrics):
            return Caller(tenant or "default", "root", root=True)
        found = self._db.catalog.key(digest)
        if found is None:  # perhaps it was made on another gateway a moment ago
            await self._refresh()
            found = self._db.catalog.key(digest)
        if found is None:
            raise Problem("unauthenticated", "The key is not known, or has been revoked. Ask an admin for a new one.")
        owner, key = found
        if tenant not in (None, owner):
            raise Problem("forbidden", "This key belongs to another tenant. Leave out the Jobgate-Tenant header.")
        return Caller(owner, key.name, frozenset(key.scopes), tuple(key.queues) if key.queues else None, digest)

    async def _refresh(self) -> None:
        """However many wrong keys arrive, they share one read at a time."""
        arrived_at = self._refreshes
        async with self._refreshing:
            if self._refreshes == arrived_at:
                self._refreshes += 1
                await self._db.refresh()


@lru_cache(maxsize=256)
def _tenant(header: bytes | None) -> str | None:
    if not header:
        return None
    name = header.decode("latin-1")
    if len(name) > 128 or not re.fullmatch(NAME_PATTERN, name):
        raise Problem("invalid_request", f"Jobgate-Tenant {PATTERN_MEANINGS[NAME_PATTERN]}, up to 128 of them.")
    return name


def _check_open_mode(headers: Headers, address: str) -> None:
    """Keeps out other machines, proxies, and web pages, whether by a form or by rebinding a name to this address."""
    host = headers.get(b"host", b"")
    if not is_loopback(address) or not _names_loopback(host):
        raise Problem("forbidden", f"Open mode serves only this machine, at a loopback address. {_SET_A_KEY}")
    if any(map(_FORWARDING.fullmatch, headers)):
        raise Problem("forbidden", f"Open mode does not serve calls that came through a proxy. {_SET_A_KEY}")
    if headers.get(b"origin", b"http://" + host).lower() != b"http://" + host.lower():
        raise Problem("forbidden", f"Open mode does not serve pages from another origin. {_SET_A_KEY}")
