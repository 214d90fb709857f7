"""Checks on the JSON text that users store: payloads, results, progress, metadata and error text."""

import re
from functools import lru_cache
from itertools import accumulate
from typing import Any

import msgspec

from jobgate.rules.errors import Problem, invalid_field
from jobgate.wire.fields import KIB

MAX_DEPTH = 64
MAX_METADATA_BYTES = 16 * KIB

_NOT_STRUCTURE = bytes(set(range(256)) - set(b'[]{}"'))
_STEP = {ord("["): 1, ord("{"): 1, ord("]"): -1, ord("}"): -1}
_MAY_BE_UNSTORABLE = re.compile(rb"\\u0000|\d{19}")
_UNSTORABLE_TEXT = re.compile("[\x00\ud800-\udfff]")
_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f]")


def check_size(name: str, size: int, limit: int) -> None:
    if size > limit:
        detail = f"{name} is {size} bytes, and the limit is {limit}. Store large data elsewhere and send a reference."
        raise invalid_field(f"/{name}", detail, "too_large")


def too_deep(pointer: str, name: str) -> Problem:
    return invalid_field(pointer, f"{name} is nested more than {MAX_DEPTH} deep. Flatten it, or send it as a string.")


def _check_depth(name: str, text: bytes) -> None:
    """`text` must be valid JSON. Nothing is decoded, so this costs little memory however the text is shaped."""
    structure = text.replace(b"\\\\", b"").replace(b'\\"', b"").translate(None, _NOT_STRUCTURE)
    brackets = b"".join(structure.replace(b'""', b"").split(b'"')[::2])
    if max(accumulate(map(_STEP.__getitem__, brackets)), default=0) > MAX_DEPTH:
        raise too_deep(f"/{name}", name)


def as_text(name: str, text: bytes, limit: int) -> str:
    """A payload, a result or the like, which must be valid JSON."""
    if len(text) > limit or text.count(b"[") + text.count(b"{") > MAX_DEPTH:
        check_size(name, len(text), limit)
        _check_depth(name, text)
    return text.decode()


def _keep_digits(number: str) -> msgspec.Raw:
    # PostgreSQL cannot search a document that holds a number beyond its numeric type.
    if len(number) > 1000 or len(number.lower().partition("e")[2].lstrip("+-0")) > 3:
        raise invalid_field(
            "/metadata", "metadata holds a number with too many digits or too large an exponent; send a string."
        )
    return msgspec.Raw(number.encode())


_decode_metadata = msgspec.json.Decoder(float_hook=_keep_digits).decode


@lru_cache(maxsize=64)  # many jobs share their metadata, and checking it costs 3 µs
def metadata_text(text: bytes) -> str | None:
    """Metadata in the one spelling that every engine can search, with its numbers' digits kept. None if it is empty."""
    try:
        metadata = _decode_metadata(as_text("metadata", text, MAX_METADATA_BYTES))
    except msgspec.ValidationError:
        raise _wide_integer() from None
    if not metadata and metadata is not False:
        return None
    if not isinstance(metadata, dict):
        raise invalid_field("/metadata", 'metadata must be an object, such as {"tags": ["finance"]}.')
    if _MAY_BE_UNSTORABLE.search(text):
        _check_storable(metadata)
    if (tags := metadata.get("tags")) is not None:
        if type(tags) is not list or not {str, int}.issuperset(map(type, tags)):
            raise invalid_field("/metadata/tags", "metadata.tags must be a list of strings.")
        metadata["tags"] = list(map(str, tags))
    return msgspec.json.encode(metadata).decode()


def with_metadata(text: str | None, added: dict[str, str]) -> str:
    return msgspec.json.encode(_decode_metadata(text or "{}") | added).decode()


def _wide_integer() -> Problem:
    return invalid_field("/metadata", "metadata holds an integer beyond 64 bits; send it as a string.")


def _check_storable(value: Any) -> None:
    if isinstance(value, str) and "\x00" in value:
        raise invalid_field("/metadata", "metadata holds a NUL character; remove it, or put that value in the payload.")
    if isinstance(value, int) and not -(2**63) <= value < 2**64:
        raise _wide_integer()
    if isinstance(value, dict):
        value = [*value, *value.values()]
    if isinstance(value, list):
        for item in value:
            _check_storable(item)


def cut_text(text: str, limit: int) -> str:
    """At most `limit` bytes of UTF-8, cut between characters, with nothing that an engine would refuse."""
    if text.isascii() and "\x00" not in text:  # most log lines, in a third of the time
        return text[:limit]
    return _UNSTORABLE_TEXT.sub("\ufffd", text[:limit]).encode()[:limit].decode(errors="ignore")


def one_line(text: str) -> str:
    return _CONTROL.sub(" ", text)
