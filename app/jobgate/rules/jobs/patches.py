"""RFC 6902 patches on a payload, keeping the digits of every number."""

import json
from decimal import Decimal
from typing import Any, Self

import jsonpatch
import jsonpointer
import msgspec

from jobgate.rules.documents import as_text, check_size
from jobgate.rules.errors import Problem, invalid_field, quoted

MOST_OPERATIONS = 100
_NEEDS = {"add": "value", "replace": "value", "test": "value", "move": "from", "copy": "from", "remove": "path"}


class _Number:
    """A number as it was written."""

    __slots__ = ("text",)

    def __init__(self, text: str) -> None:
        self.text = text

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Number) and Decimal(self.text) == Decimal(other.text)

    def __deepcopy__(self, memo: object) -> Self:
        return self


def _load(text: str) -> Any:
    return json.loads(text, parse_int=_Number, parse_float=_Number)


_dump = msgspec.json.Encoder(enc_hook=lambda number: msgspec.Raw(number.text.encode())).encode


def checked(patch: str | None) -> str | None:
    """None for a patch with no operation, so that payloads keep their bytes."""
    operations = _load(patch or "null")
    if operations in (None, []):
        return None
    if not isinstance(operations, list) or len(operations) > MOST_OPERATIONS:
        raise invalid_field("/patch", f"patch must be a list of at most {MOST_OPERATIONS} RFC 6902 operations.")
    for index, operation in enumerate(operations):
        name = operation.get("op") if isinstance(operation, dict) else None
        if not isinstance(name, str) or name not in _NEEDS:
            raise invalid_field(f"/patch/{index}", f"Each operation needs an op, one of {', '.join(_NEEDS)}.")
        for member in ("path", _NEEDS[name]):
            if member not in operation:
                raise invalid_field(f"/patch/{index}", f"The operation {name} needs {member}.")
            if member != "value" and not _is_pointer(operation[member]):
                raise invalid_field(
                    f"/patch/{index}/{member}", f"{member} must be a JSON pointer, such as /address/city."
                )
    return patch


def _is_pointer(value: object) -> bool:
    try:
        return isinstance(value, str) and jsonpointer.JsonPointer(value) is not None
    except jsonpointer.JsonPointerException:
        return False


def _in_words(operation: dict[str, Any]) -> str:
    """Names an operation's places, and none of its values."""
    source = f"{quoted(operation['from'])} to " if _NEEDS[operation["op"]] == "from" else ""
    return f"{operation['op']} {source}{quoted(operation['path'])}"


def apply_patch(patch: str, payload: str, limit: int) -> str:
    """The patched payload. The patch must have been `checked`."""
    document, operations = _load(payload), _load(patch)
    try:
        for operation in operations:
            document = jsonpatch.apply_patch(document, [operation], in_place=True)
            if operation["op"] == "copy":  # each copy can double the document
                check_size("payload", len(_dump(document)), limit)
        patched = _dump(document)
    except (jsonpatch.JsonPatchException, jsonpointer.JsonPointerException, TypeError, LookupError, ArithmeticError):
        raise Problem("invalid_payload", f"The patch does not apply: {_in_words(operation)} fails.") from None
    except RecursionError:
        raise Problem("invalid_payload", "The patch nests this payload too deeply.") from None
    return as_text("payload", patched, limit)
