"""From JOBGATE_REDIS_URL to a client."""

from collections.abc import Callable
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

from redis.asyncio import Redis, Sentinel
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff

from jobgate.rules.errors import StartupError

_FORMS = "redis://[:password@]host[:port][/db], rediss://..., unix:///path or redis+sentinel://host:port,.../service"


def connector(url: str, timeout: float) -> Callable[[], list[Redis]]:
    """Checks the URL now. The result makes a fresh client, followed by any others that must be closed with it."""
    # The link has one policy for every failure, so the library does not retry beneath it.
    options: dict[str, Any] = {"socket_connect_timeout": timeout, "retry": Retry(NoBackoff(), 0), "protocol": 2}

    def connect() -> list[Redis]:
        if url.startswith(("redis+sentinel://", "rediss+sentinel://")):
            return _through_sentinel(url, options, timeout)
        return [Redis.from_url(url, **options)]

    try:
        # Opens nothing, but refuses an unknown option.
        connect()[0].connection_pool.make_connection()  # type: ignore[no-untyped-call]
    except (ValueError, TypeError):
        raise StartupError(f"JOBGATE_REDIS_URL is not valid. It looks like {_FORMS}.") from None
    return connect


def _through_sentinel(url: str, options: dict[str, Any], timeout: float) -> list[Redis]:
    parts = urlsplit(url)
    credentials, _, hosts = parts.netloc.rpartition("@")
    username, _, password = map(unquote, credentials.partition(":"))
    service, _, database = parts.path.strip("/").partition("/")
    query: dict[str, Any] = dict(parse_qsl(parts.query))
    addresses = [
        (place.hostname or "", place.port or 26379) for place in (urlsplit(f"//{h}") for h in hosts.split(","))
    ]
    if not service or not all(host for host, _ in addresses):
        raise ValueError("a Sentinel URL needs hosts and a service")
    theirs = {"username": query.pop("sentinel_username", None), "password": query.pop("sentinel_password", None)}
    shared: dict[str, Any] = options | query | ({"ssl": True} if parts.scheme.startswith("rediss") else {})
    # One frozen Sentinel must leave time to ask the next.
    quick = {"socket_timeout": timeout / 4, "socket_connect_timeout": timeout / 4}
    sentinel = Sentinel(addresses, sentinel_kwargs=shared | theirs | quick, **shared)
    master = sentinel.master_for(
        unquote(service), username=username or None, password=password or None, db=int(database or 0)
    )
    return [master, *sentinel.sentinels]
