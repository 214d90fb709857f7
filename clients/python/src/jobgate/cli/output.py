"""What commands print: tables for people, JSON for scripts, and logs.

Whatever a job holds reaches a terminal in a table or a message as text, never as commands.
"""

import logging
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from enum import StrEnum
from typing import Annotated, Any

import typer

from jobgate.transport.errors import ApiError, JobgateError
from jobgate.transport.raw_json import RawJson, dumps, one_line

Row = Mapping[str, Any]
Column = str | tuple[str, Callable[[Row], object]]
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_UNSAFE_IN_JSON = re.compile("[\x7f-\x9f]")


class Format(StrEnum):
    table = "table"
    json = "json"


FormatOption = Annotated[Format, typer.Option("--format", help="json is for scripts.")]


class CommandError(JobgateError):
    """Ends the command with a message and the exit code 1."""


def _escaped(match: re.Match[str]) -> str:
    return f"\\u{ord(match[0]):04x}"


def safe(value: object) -> str:
    match value:
        case None:
            return "-"
        case bool():
            return "yes" if value else "no"
        case float():
            return f"{value:.10g}"
        case list() if all(isinstance(one, str | int) for one in value):
            return ", ".join(map(safe, value)) or "-"
        case RawJson() | dict() | list():
            value = one_line(value)
    return _UNSAFE.sub(_escaped, str(value).replace("\n", "\\n").replace("\t", " "))


def say(text: str, err: bool = False) -> None:
    stream = sys.stderr if err else sys.stdout
    stream.write(text.encode(stream.encoding, "backslashreplace").decode(stream.encoding) + "\n")
    stream.flush()


def say_json(value: object, compact: bool = False) -> None:
    text = one_line(value) if compact else dumps(value)
    sys.stdout.buffer.write((_UNSAFE_IN_JSON.sub(_escaped, text) if sys.stdout.isatty() else text).encode() + b"\n")
    sys.stdout.buffer.flush()


def report(format: Format, value: object, sentence: str) -> None:
    if format is Format.json:
        say_json(value)
    else:
        say(safe(sentence))


def complain(error: JobgateError) -> None:
    say("\n".join(map(safe, f"jobgate: {error}".split("\n"))), err=True)
    if isinstance(error, ApiError):
        for fault in error.errors:
            if fault["detail"] not in error.detail:
                say(safe(f"  {fault['pointer']}: {fault['detail']}"), err=True)
        if error.code == "unauthenticated":
            say("  The key is read from JOBGATE_KEY.", err=True)


def table(rows: Iterable[Row], columns: Sequence[Column], empty: str) -> None:
    """Prints rows in columns. Lines are never cut to the terminal's width, so that an id can be copied whole."""
    from rich.cells import cell_len

    cells = [[safe(row.get(c) if isinstance(c, str) else c[1](row)) for c in columns] for row in rows]
    if not cells:
        say(empty)
        return
    cells.insert(0, [(c if isinstance(c, str) else c[0]).replace("_", " ").upper() for c in columns])
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    for line in cells:
        say("  ".join(cell + " " * (width - cell_len(cell)) for cell, width in zip(line, widths, strict=True)).rstrip())


def listing(format: Format, name: str, rows: Iterable[Row], columns: Sequence[Column]) -> None:
    if format is Format.json:
        say_json({name: list(rows)})
    else:
        table(rows, columns, f"No {name}.")


def record(format: Format, fields: Row) -> None:
    if format is Format.json:
        say_json(fields)
        return
    width = max(map(len, fields))
    for name, value in fields.items():
        say(f"{name:{width}}  {safe(value)}")


@contextmanager
def progress(label: str, total: int) -> Iterator[Callable[..., None]]:
    """Gives a function that advances a bar, and may set a new total. The bar is drawn only on a terminal."""
    if not sys.stderr.isatty():
        yield lambda count, total=None: None
        return
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(*columns, console=Console(stderr=True), redirect_stdout=False) as bar:
        task = bar.add_task(label, total=total)
        yield lambda count, total=None: bar.update(task, advance=count, total=total)


def counted(count: int, noun: str = "job") -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


class _LogFormatter(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        job = f" [job {job_id}]" if (job_id := getattr(record, "jobgate_job_id", None)) else ""
        return f"{self.formatTime(record)} {record.levelname}{job} {record.message}"


def log_to_stderr() -> None:
    """Sets up the log of a worker or the relay, unless the application has set up logging itself."""
    if not logging.getLogger().handlers:
        handler = logging.StreamHandler()
        handler.setFormatter(_LogFormatter())
        logging.basicConfig(level=logging.INFO, handlers=[handler])
        logging.getLogger("httpx").setLevel(logging.WARNING)
