"""A worker's `log`. Whatever was sent is read as well as it can be, since it must never cost a settlement."""

from collections.abc import Sequence
from typing import get_args

import msgspec
from msgspec import Raw, Struct

from jobgate.rules.documents import cut_text
from jobgate.rules.jobs import history
from jobgate.rules.jobs.job import Job
from jobgate.wire.history import MAX_LOG_LINES, MAX_LOG_MESSAGE_BYTES, Level

_LEVELS = {level: level for level in get_args(Level)} | {
    "trace": "debug",
    "warn": "warning",
    **dict.fromkeys(("critical", "fatal", "alert", "emergency"), "error"),
}
_MOST_N = 2**31 - 1
_MOST_SPLIT = 100_000  # of a longer list only the start is read, so that a flood takes bounded memory
_NOTHING = Raw(b'""')


class _Line(Struct, gc=False):
    message: str
    n: int = 0
    level: str = "info"


class _LooseLine(Struct, gc=False):
    message: Raw = _NOTHING
    n: Raw = _NOTHING
    level: Raw = _NOTHING


_plain_lines = msgspec.json.Decoder(list[_Line]).decode
_Start = msgspec.defstruct("_Start", [(f"n{n}", Raw, None) for n in range(MAX_LOG_LINES)], array_like=True)


def add(job: Job, log: str, now: int) -> int:
    """Records those of a lease's lines that the job does not have yet, and returns how many."""
    lines = _read(log)
    if len(lines) > MAX_LOG_LINES:
        first = history.LOG_CAP.first
        lines = [*lines[:first], *lines[first - MAX_LOG_LINES :]]
    seen, missed, new = job.lease_lines or 0, 0, []
    if all(line.n for line in lines):
        lines = sorted(lines, key=lambda line: line.n)
    for line in lines:
        if 0 < line.n <= _MOST_N:  # a line without a number cannot be told from its resend
            if line.n <= seen:
                continue
            missed, seen = missed + line.n - seen - 1, line.n
        new.append((_LEVELS.get(line.level.lower(), "info"), cut_text(line.message, MAX_LOG_MESSAGE_BYTES)))
    if new:
        history.record_lines(job, new, now)
        job.lease_lines = seen
    if missed:
        job.lines_missed = (job.lines_missed or 0) + missed
    return len(new)


def _read(log: str) -> Sequence[_Line]:
    if log in ("null", '""', "{}", "0", "false"):  # how some languages say that there is none
        return []
    if not log.startswith("["):
        return [_loose_line(Raw(log))]
    if log.count(",") > _MOST_SPLIT:
        start = msgspec.structs.astuple(msgspec.json.decode(log, type=_Start))
        return [_loose_line(item) for item in start if item is not None]
    try:
        return _plain_lines(log)
    except msgspec.ValidationError:
        return [_loose_line(item) for item in msgspec.json.decode(log, type=list[Raw])]


def _loose_line(item: Raw) -> _Line:
    """What is not an object with a message is itself the message."""
    try:
        line = msgspec.json.decode(item, type=_LooseLine)
    except msgspec.ValidationError:
        return _Line(_text(item))
    n = _text(line.n).removesuffix(".0")
    number = int(n) if len(n) <= 10 and n.isascii() and n.isdigit() else 0
    return _Line(_text(item if line.message is _NOTHING else line.message), number, _text(line.level))


def _text(value: Raw) -> str:
    """A string's text, or else the value as it was written."""
    try:
        return msgspec.json.decode(value, type=str)
    except msgspec.ValidationError:
        return bytes(value).decode()
