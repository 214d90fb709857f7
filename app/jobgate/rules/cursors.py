"""Pages of listings. A cursor is a position in one, which grants no access and is checked like any other input."""

from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import Callable, Iterable
from itertools import accumulate
from typing import Annotated, Any, TypeVar

import msgspec

from jobgate.rules.errors import invalid_field
from jobgate.wire.fields import MIB, Paging

T = TypeVar("T")
PAGE_BYTES = 8 * MIB
Number = Annotated[int, msgspec.Meta(ge=0, le=2**62)]
Id = Annotated[str, msgspec.Meta(pattern=r"\A[0-9a-f]{0,80}\Z")]


def write_cursor(position: object) -> str:
    return urlsafe_b64encode(msgspec.json.encode(position)).decode().rstrip("=")


def read_cursor(cursor: str, shape: Any) -> Any:
    try:
        return msgspec.json.decode(urlsafe_b64decode(cursor + "=="), type=shape)
    except (ValueError, msgspec.DecodeError):
        raise invalid_field(
            "/cursor", "cursor is not one that this call gave out. Send a next_cursor unchanged."
        ) from None


def key_before(paging: Paging) -> str:
    """The key after which a page starts."""
    return str(read_cursor(paging.cursor, tuple[str])[0]) if paging.cursor else ""


def page(items: Iterable[T], key: Callable[[T], str], paging: Paging) -> tuple[list[T], str | None]:
    """One page of a listing that is held in memory, in the order of `key`."""
    after = key_before(paging)
    rest = sorted((item for item in items if key(item) > after), key=key)
    shown = rest[: paging.limit]
    return shown, write_cursor([key(shown[-1])]) if len(rest) > len(shown) else None


def fitting(sizes: Iterable[int], most: int) -> int:
    """How many of the first items make a page. One always fits."""
    return max(1, sum(total <= most for total in accumulate(sizes)))
