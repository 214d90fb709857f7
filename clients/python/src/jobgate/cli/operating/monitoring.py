"""`jobgate topology`, `workers` and `events`, which show how things stand and what has happened."""

from typing import Annotated, Any

from typer import Exit, Option

from jobgate.cli.calls import call, get_patiently, given, pages
from jobgate.cli.output import Column, Format, FormatOption, Row, listing, safe, say, say_json, table

_QUEUE_COLUMNS: list[Column] = [
    ("queue", lambda queue: queue["name"]),
    ("producers", lambda queue: [producer["name"] for producer in queue["producers"]] + queue["schedules"]),
    ("workers", lambda queue: len(queue["workers"])),
    ("expected", lambda queue: queue["expected_workers"] if queue["needs_workers"] else 0),
    "backlog",
    ("failed", lambda queue: queue["counts"]["failed"]),
    ("failing", lambda queue: f"{queue['failure_rate']:.0%}" if queue.get("failure_rate") is not None else None),
    ("wait", lambda queue: f"{queue['longest_wait_seconds']:,.0f} s" if queue.get("longest_wait_seconds") else None),
    "paused",
]


def topology(
    cached: Annotated[bool, Option("--cached", help="Accept counts a few seconds old.")] = False,
    format: FormatOption = Format.table,
) -> None:
    """Show who produces, who works and what is wrong. Exits with 1 for an error, and not for a warning."""
    seen = call("GET", "/v1/topology", fresh=not cached)
    if format is Format.json:
        say_json(seen)
    else:
        transport, verdict = seen["transport"], _verdict(seen)
        say(safe(f"Tenant {seen['tenant']} on {transport['database']}, woken by {transport['active']}: {verdict}"))
        say("")
        table(seen["queues"], _QUEUE_COLUMNS, "No queues.")
        for found in seen["diagnostics"]:
            say("\n" + safe(f"{found['severity']} {found['code']}: {found['message']}"))
            say("  " + safe(found["remedy"]))
    raise Exit(0 if seen["ok"] else 1)


def _verdict(seen: dict[str, Any]) -> str:
    if not seen["ok"]:
        return "NOT OK"
    warnings = len(seen["diagnostics"])
    return f"{warnings} warning{'' if warnings == 1 else 's'}" if warnings else "ok"


def workers(
    queue: Annotated[str | None, Option(help="Only this queue's workers.")] = None,
    format: FormatOption = Format.table,
) -> None:
    """List the workers that are here. A busy one is silent, but holds a live lease."""
    found = (worker for worker in pages("workers") if queue is None or queue in worker["queues"])
    listing(format, "workers", found, ["id", "status", "queues", "reserved", "last_seen_at", ("accepts", _accepts)])


def _accepts(worker: Row) -> list[str] | str:
    if worker["accepts"] is None:
        return "everything"
    return [
        one["type"] if version is None else f"{one['type']}@{version}"
        for one in worker["accepts"]
        for version in one["versions"] or [None]
    ]


def events(
    follow: Annotated[bool, Option("--follow", "-f", help="Go on printing events as they happen.")] = False,
    limit: Annotated[int, Option(min=0, max=1000, help="How many past events to show.")] = 20,
    kind: Annotated[list[str] | None, Option(help="Only this kind, such as job.failed. May be repeated.")] = None,
    queue: Annotated[str | None, Option(help="Only this queue's events.")] = None,
    format: FormatOption = Format.table,
) -> None:
    """Show the inbox and audit trail, oldest first. With --follow, JSON is one event a line."""
    chosen = given({"kind": kind, "queue": queue})
    end = call("GET", "/v1/events", order="newest", limit=2)
    last_id = end["events"][0]["id"] if end["events"] else None
    newest = pages("events", {"order": "newest", **chosen}, limit)
    past = [event for event in newest if not follow or int(event["id"]) <= int(last_id or 0)][::-1]
    if format is Format.json and not follow:
        say_json({"events": past})
        return
    for event in past:
        _print_event(event, format)
    if not (past or follow):
        say("No events.")
    # The cursor of `end` marks its older event, so following begins by reading on, one at a time, past the last.
    cursor = end["next_cursor"]
    while follow:
        query: dict[str, Any] = {"limit": 1} if last_id else {"limit": 1000, "wait_seconds": 20, **chosen}
        page = get_patiently("/v1/events", cursor=cursor, **query)
        cursor = page["next_cursor"]
        if last_id is None:
            for event in page["events"]:
                _print_event(event, format)
        elif not page["events"] or page["events"][0]["id"] == last_id:
            last_id = None


def _print_event(event: dict[str, Any], format: Format) -> None:
    if format is Format.json:
        say_json(event, compact=True)
        return
    rest = (f"{name}={safe(v)}" for name, v in event.items() if name not in ("id", "at", "kind") and v is not None)
    say(safe(f"{event['at']}  {event['kind']}  {' '.join(rest)}"))
