"""A message's attributes: what they may hold, their size and digest, and which of them a receive asks for."""

import base64
import re
from collections.abc import Mapping, Sequence
from hashlib import md5

from jobgate.rules.errors import quoted
from jobgate.sqs.errors import invalid
from jobgate.sqs.requests import MessageAttribute

Attributes = Mapping[str, MessageAttribute]

NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_NAME = re.compile(r"(?!aws\.|amazon\.)[\w-]+(\.[\w-]+)*", re.ASCII | re.IGNORECASE)
_DATA_TYPE = re.compile(r"(String|Number|Binary)(\..+)?")
_NUMBER = re.compile(r"[+-]?(\d{1,200}(\.\d{0,200})?|\.\d{1,200})([eE][+-]?\d{1,3})?", re.ASCII)
_EVERYTHING = {"All", "*", ".*", "ALL"}


def md5_of(data: bytes) -> str:
    return md5(data, usedforsecurity=False).hexdigest()


def check(attributes: Attributes) -> None:
    for name, attribute in attributes.items():
        if why := _fault(name, attribute):
            raise invalid(f"The message attribute {quoted(name)} {why}.")


def _fault(name: str, attribute: MessageAttribute) -> str | None:
    if len(name) > 256 or not _NAME.fullmatch(name):
        return "needs a name of up to 256 letters, digits, '_', '-' and inner dots, not starting 'AWS.' or 'Amazon.'"
    if not _DATA_TYPE.fullmatch(attribute.data_type):
        return "needs a DataType that is String, Number or Binary, or one of those with a dot and a label"
    wanted, other = ("Binary", attribute.string_value) if _is_binary(attribute) else ("String", attribute.binary_value)
    try:
        if other or not _value(attribute):
            return f"needs a {wanted}Value that is not empty, and no other value"
    except ValueError:
        return "has a BinaryValue that is not base64"
    if NOT_XML.search(attribute.data_type + (attribute.string_value or "")):
        return "holds a character that XML does not allow"
    if attribute.data_type.startswith("Number") and not _NUMBER.fullmatch(attribute.string_value or ""):
        return "is a Number, and its value is not one"
    return None


def _is_binary(attribute: MessageAttribute) -> bool:
    return attribute.data_type.startswith("Binary")


def _value(attribute: MessageAttribute) -> bytes:
    if _is_binary(attribute):
        return base64.b64decode(attribute.binary_value or "", validate=True)
    return (attribute.string_value or "").encode()


def size(attributes: Attributes) -> int:
    return sum(len(name) + len(each.data_type.encode()) + len(_value(each)) for name, each in attributes.items())


def digest(attributes: Attributes) -> str:
    def sized(data: bytes) -> bytes:
        return len(data).to_bytes(4) + data

    return md5_of(
        b"".join(
            sized(name.encode()) + sized(each.data_type.encode()) + bytes([1 + _is_binary(each)]) + sized(_value(each))
            for name, each in sorted(attributes.items())
        )
    )


def selected(attributes: Attributes, filters: Sequence[str]) -> Attributes:
    """A filter is a name, a prefix followed by `.*`, or a word for all."""
    if not _EVERYTHING.isdisjoint(filters):
        return attributes
    prefixes = tuple(each.removesuffix(".*") for each in filters if each.endswith(".*"))
    return {name: each for name, each in attributes.items() if name in filters or name.startswith(prefixes)}
