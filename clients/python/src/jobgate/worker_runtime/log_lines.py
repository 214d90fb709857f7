"""The lines that a handler has logged and that no gateway has confirmed yet. Shared by threads; no I/O."""

import json
import os
import threading
from collections import deque
from itertools import chain, islice
from typing import NamedTuple

MESSAGE_BYTES = 4096
_FIRST, _LAST = 100, 900  # as many as a job keeps. The gateway counts the rest from the gap in the numbers.
_CALL_LINES, _CALL_CHARACTERS = 500, 128 * 1024
_LEVELS = {"debug": "debug", "warn": "warning", "warning": "warning", "error": "error", "critical": "error"}

lock = threading.RLock()
if hasattr(os, "register_at_fork"):  # a child that began with the lock taken would hang at its first line
    os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)


class Page(NamedTuple):
    """The lines that one call carries."""

    text: str  # a JSON array
    last: int  # the number of its last line
    more: bool


class LogLines:
    def __init__(self) -> None:
        self._count, self._closed = 0, False
        self._first: deque[tuple[int, str, str]] = deque()
        self._last: deque[tuple[int, str, str]] = deque(maxlen=_LAST)

    def __bool__(self) -> bool:
        return bool(self._first or self._last)

    def add(self, level: str, message: str) -> None:
        with lock:
            if self._closed:
                return
            self._count += 1
            (self._first if self._count <= _FIRST else self._last).append((self._count, level, message))

    def close(self) -> None:
        """A thread that the handler left behind must not put the settlement off by logging on."""
        self._closed = True

    def page(self) -> Page | None:
        with lock:
            lines = list(islice(chain(self._first, self._last), _CALL_LINES + 1))
        texts, size = [], 0
        for n, level, message in lines[:_CALL_LINES]:
            texts.append(f'{{"n":{n},"level":"{level}","message":{json.dumps(message)}}}')
            if (size := size + len(texts[-1])) > _CALL_CHARACTERS:
                break
        return Page(f"[{','.join(texts)}]", lines[len(texts) - 1][0], len(texts) < len(lines)) if texts else None

    def forget(self, through: int) -> None:
        with lock:
            for lines in (self._first, self._last):
                while lines and lines[0][0] <= through:
                    lines.popleft()


def level_name(level: object) -> str:
    """Takes a name or one of `logging`'s numbers. Anything else is "info"."""
    if isinstance(level, int):
        return "debug" if level < 20 else "info" if level < 30 else "warning" if level < 40 else "error"
    return _LEVELS.get(level.lower(), "info") if isinstance(level, str) else "info"


def message_text(message: object) -> str:
    """The start of any value's text, as the gateway can store it."""
    try:
        text = (message.decode(errors="replace") if isinstance(message, bytes) else str(message))[:MESSAGE_BYTES]
    except Exception:
        return f"A {type(message).__name__} could not be turned into text."
    if text.isascii():
        return text
    whole = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    return whole.encode()[:MESSAGE_BYTES].decode(errors="ignore")
