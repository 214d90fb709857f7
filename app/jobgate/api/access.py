"""From a request's headers to its caller."""

import asyncio
import ipaddress
import re
from functools import lru_cache
from urllib.parse import urlsplit

from pydantic import SecretStr
from starlette.requests import Request

from jobgate.rules.access import Caller, check_not_expired, secret_digest
from jobgate.rules.catalog import FiledKey
from jobgate.rules.errors import Problem
from jobgate.service.gateway import Gateway
from jobgate.wire.fields import NAME_PATTERN, PATTERN_MEANINGS

_FORWARDING = re.compile(r"via|(x-(original-)?)?forwarded(-.*)?|x-real-ip|cf-connecting-ip|.*-client-ip")
_SET_A_KEY = "Set JOBGATE_ROOT_KEY on the gateway to serve other callers."


def address_of(request: Request) -> str:
    return request.client.host if request.client else ""


@lru_cache(maxsize=256)
def is_loopback(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host.lower() == "localhost"
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


def _names_loopback(host: str) -> bool:
    try:
        return "@" not in host and is_loopback(urlsplit("//" + host).hostname or "")
    except ValueError:
        return False


def _digest(key: SecretStr | None) -> str | None:
    return secret_digest(key.get_secret_value().encode()) if key else None


class Authenticator:
    """Keys are looked up by digest, so the time that a comparison takes says nothing of a key."""

    def __init__(self, gateway: Gateway) -> None:
        self._db, self._uses = gateway.db, gateway.key_uses
        self._root = _digest(gateway.settings.root_key)
        self._metrics = _digest(gateway.settings.metrics_key)
        self._refreshing = asyncio.Lock()
        self._refreshes = 0

    async def identify(self, request: Request, for_metrics: bool = False) -> Caller:
        tenant = _tenant(request.headers.get("jobgate-tenant"))
        if not self._db.catalog.site.closed:
            _check_open_mode(request)
            return Caller(tenant or "default", "open", root=True, open_mode=True)
        if not (secret := sent_secret(request)):
            raise Problem("unauthenticated", "This call needs a key. Send it as `Authorization: Bearer <key>`.")
        digest = secret_digest(secret)
        if digest == self._root or (for_metrics and digest == self._metrics):
            return Caller(tenant or "default", "root", root=True)
        if (found := await self.find_key(digest)) is None:
            raise Problem("unauthenticated", "The key is not known, or has been revoked. Ask an admin for a new one.")
        if tenant not in (None, found.tenant):
            raise Problem("forbidden", "This key belongs to another tenant. Leave out the Jobgate-Tenant header.")
        return self.admit(found)

    async def find_key(self, digest: str) -> FiledKey | None:
        """Returns None for a key that is not known, and refuses one that has expired."""
        if self._db.catalog.key(digest) is None:  # perhaps it was made on another gateway a moment ago
            await self._refresh()
        if found := self._db.catalog.key(digest):
            check_not_expired(found.key.expires_at, self._db.now())
        return found

    def admit(self, found: FiledKey) -> Caller:
        """Notes the use of a key by someone who has proved that they hold it."""
        self._uses.note(found.tenant, found.id)
        key = found.key
        queues = tuple(key.queues) if key.queues else None
        return Caller(
            found.tenant,
            key.name,
            frozenset(key.scopes),
            queues,
            key.digest,
            key_id=found.id,
            expires_at=key.expires_at,
        )

    async def _refresh(self) -> None:
        """However many wrong keys arrive, they share one read at a time."""
        arrived_at = self._refreshes
        async with self._refreshing:
            if self._refreshes == arrived_at:
                self._refreshes += 1
                await self._db.refresh()


def _tenant(name: str | None) -> str | None:
    if name and (len(name) > 128 or not re.fullmatch(NAME_PATTERN, name)):
        raise Problem("invalid_request", f"Jobgate-Tenant {PATTERN_MEANINGS[NAME_PATTERN]}, up to 128 of them.")
    return name or None


def _check_open_mode(request: Request) -> None:
    """Keeps out other machines, proxies, and web pages, whether by a form or by rebinding a name to this address."""
    host = request.headers.get("host", "")
    if any(map(_FORWARDING.fullmatch, request.headers)):
        raise Problem("forbidden", f"Open mode does not serve calls that came through a proxy. {_SET_A_KEY}")
    if request.scope["http_version"] == "1.0":  # the only sign of nginx with a bare proxy_pass
        why = "Open mode does not serve HTTP/1.0, which is how a proxy such as nginx calls."
        raise Problem("forbidden", f"{why} Call it directly with HTTP/1.1. {_SET_A_KEY}")
    if not is_loopback(address_of(request)) or not _names_loopback(host):
        raise Problem("forbidden", f"Open mode serves only this machine, at a loopback address. {_SET_A_KEY}")
    own = f"{request.scope['scheme']}://{host}"
    if request.headers.get("origin", own).lower() != own.lower():
        raise Problem("forbidden", f"Open mode does not serve pages from another origin. {_SET_A_KEY}")


def sent_secret(request: Request) -> bytes:
    """The key that a request carries, or nothing."""
    scheme, _, secret = request.headers.get("authorization", "").encode("latin-1").partition(b" ")
    return secret.strip() if scheme.lower() == b"bearer" else b""
