"""Only what differs between the engines."""

from jobgate.connecting.urls import read_url
from jobgate.store.dialects.base import Dialect
from jobgate.store.dialects.mysql import MySQL
from jobgate.store.dialects.postgresql import PostgreSQL
from jobgate.store.dialects.sqlite import SQLite

__all__ = ["Dialect", "dialect_for"]

_DIALECTS: dict[str, type[SQLite | PostgreSQL | MySQL]] = {"sqlite": SQLite, "postgresql": PostgreSQL, "mysql": MySQL}


def dialect_for(url: str, pool_size: int, timeout: float) -> Dialect:
    """Takes a URL as hosts print it."""
    read = read_url(url)
    return _DIALECTS[read.engine](read, pool_size, timeout)
