"""Reading files and arguments as people write them."""

import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from jobgate.cli.output import CommandError
from jobgate.transport.raw_json import (
    SPACE,
    RawJson,
    checked,
    end_of_value,
    items,
    loads_verbatim,
    members,
    refuse_lone_surrogates,
)

# Files joined by `cat` keep their byte order marks, Windows' `copy` adds a Ctrl-Z, and RFC 7464 has a separator.
_BETWEEN_VALUES = SPACE + "\ufeff\x1a\x1e"


def read_text(path: Path) -> str:
    """`-` is standard input. PowerShell's `>` writes UTF-16, and Notepad a byte order mark."""
    try:
        data = sys.stdin.buffer.read() if str(path) == "-" else path.read_bytes()
    except OSError as error:
        raise CommandError(f"Cannot read {path}: {error.strerror}.") from None
    try:
        return data.decode(json.detect_encoding(data))  # as `json.loads` reads bytes
    except UnicodeDecodeError as error:
        line, encoding = error.object.count(b"\n", 0, error.start) + 1, error.encoding.upper()
        raise CommandError(f"{path}, line {line}: this is not {encoding}. Save it as uncompressed UTF-8.") from None


def json_argument(text: str, name: str) -> RawJson:
    """JSON given in place, or as `@FILE`."""
    source = text[1:] if text.startswith("@") else name
    try:
        text = read_text(Path(source)) if text.startswith("@") else text
        text.encode()
        return checked(text)
    except UnicodeEncodeError:
        raise CommandError(f"{name} is not UTF-8.") from None
    except json.JSONDecodeError as error:
        raise _not_json(source, error) from None


def _not_json(source: object, error: json.JSONDecodeError) -> CommandError:
    found = error.doc[error.pos : error.pos + 1]
    hint = {"'": "JSON needs double quotes", "/": "JSON has no comments", "#": "JSON has no comments"}.get(found)
    # Python points at such a comma from 3.13 on, and before that at the bracket after it.
    if "trailing comma" in error.msg or (found in ("}", "]") and error.doc[: error.pos].rstrip().endswith(",")):
        hint = "JSON allows no comma after the last item"
    cause = hint or error.msg.removesuffix(" at").removesuffix(" starting")
    return CommandError(f"{source}, line {error.lineno}, column {error.colno}: not valid JSON ({cause}).")


def read_values(path: Path, as_payloads: bool) -> list[tuple[int, Any]]:
    """Each value of a JSON or JSON Lines file, with its line. A file that is one array gives its items."""
    text = read_text(path)
    try:
        documents = list(_documents(path, text))
        refuse_lone_surrogates(text)
    except json.JSONDecodeError as error:
        raise _not_json(path, error) from None
    line, counted_to, numbered = 1, 0, []
    for start, document in documents:
        position = start
        try:
            offset, listed = _list_in(document, as_payloads, alone=len(documents) == 1)
            position += offset
            for value in listed:
                position = text.index(value, position)
                line, counted_to = line + text.count("\n", counted_to, position), position
                numbered.append((line, RawJson(value) if as_payloads else loads_verbatim(value)))
                position += len(value)
        except ValueError as error:
            raise _not_json(path, json.JSONDecodeError(str(error), text, position)) from None
    return numbered


def _list_in(document: str, as_payloads: bool, alone: bool) -> tuple[int, list[str]]:
    """The jobs or payloads that a document holds, and where in it they begin."""
    if document.startswith("[") and (alone or not as_payloads):
        return 1, items(document)
    if document.startswith("{") and not as_payloads:
        fields = members(document)
        if "type" not in fields and (jobs := fields.get("jobs", "")).startswith("["):
            return document.index(jobs) + 1, items(jobs)  # a batch's body, or the output of `jobs list`
    return 0, [document]


def _documents(path: Path, text: str) -> Iterator[tuple[int, str]]:
    """Each outermost value's place and text."""
    position = 0
    while True:
        while position < len(text) and text[position] in _BETWEEN_VALUES:
            position += 1
        if position == len(text):
            return
        try:
            end = end_of_value(text, position)
        except json.JSONDecodeError as error:
            began = text.count("\n", 0, position) + 1
            if error.lineno == began:
                raise
            # A line that was cut short shows only at the next one.
            raise CommandError(f"{_not_json(path, error)} The value began on line {began}.") from None
        if text[position] not in '{["' and text[end : end + 1].strip(SPACE):  # 2030-01-31 is not three numbers
            raise json.JSONDecodeError("Extra data", text, end)
        yield position, text[position:end]
        position = end
