"""`jobgate jobs history`."""

from collections.abc import Iterator
from typing import Annotated, Any

from typer import Option

from jobgate.cli.calls import call, get_patiently
from jobgate.cli.output import Format, FormatOption, Row, safe, say, say_json
from jobgate.transport.calls import path_of
from jobgate.transport.raw_json import one_line

_SHOWN_APART = ("at", "kind", "attempt", "level", "message", "error", "value")


def history(
    id: str,
    follow: Annotated[bool, Option("--follow", "-f", help="Go on until the job has finished.")] = False,
    format: FormatOption = Format.table,
) -> None:
    """Show a job's attempts and log, oldest first. With --follow, JSON is one entry a line."""
    entries: list[Row] = []
    for page in _pages(path_of("jobs", id, "history"), follow):
        for entry in page["entries"]:
            if format is Format.table:
                say("\n    ".join(map(safe, _lines(entry))))
            elif follow:
                say_json(entry, compact=True)
            else:
                entries.append(entry)
    if format is Format.json and not follow:
        say_json({"entries": entries, "dropped": page["dropped"], "finished": page["finished"]})
    elif dropped := page["dropped"]:
        say(f"{dropped:,} {'entry is' if dropped == 1 else 'entries are'} not kept, from the middle.", err=True)


def _pages(path: str, follow: bool) -> Iterator[dict[str, Any]]:
    yield (page := call("GET", path))
    while not page["finished"] and (follow or page["entries"]):
        cursor = page["next_cursor"]
        page = get_patiently(path, cursor=cursor, wait_seconds=20) if follow else call("GET", path, cursor=cursor)
        yield page


def _lines(entry: Row) -> list[str]:
    """All but the first are indented, so that no text can pass for an entry of its own."""
    attempt = f"#{entry['attempt']}" if entry.get("attempt") else ""
    parts = [f"{name}={safe(v)}" for name, v in entry.items() if name not in _SHOWN_APART and v is not None]
    if entry["kind"] == "log":
        parts.append("(hidden)" if entry.get("message") is None else entry["message"])
    elif "value" in entry:
        parts.append(f"value={one_line(entry['value'])}")
    elif error := entry.get("error"):
        parts.append(error["code"] + (f": {error['message']}" if error["message"] else ""))
        parts[-1] += f"\n{error['trace']}" if error["trace"] else ""
    text = f"{entry['at']}  {attempt:3}  {entry.get('level') or entry['kind']:14}  {' '.join(parts)}"
    return text.rstrip().replace("\r\n", "\n").split("\n")
