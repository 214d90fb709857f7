"""Under which queues an event is found, and how much of it a narrowed key sees.

An event that can concern several queues is stored with `touched`. Each item of that list has some queues and a
count: for a bulk call, the queue that some jobs were in, the one that they are in now, and how many they were.
"""

from collections.abc import Iterable
from typing import Any

from jobgate.rules.access import Caller

Event = dict[str, Any]
Touched = list[tuple[list[str], int]]
_NAMING_A_QUEUE = ("queue", "to_queue")
_OF_THE_WHOLE_CALL = ("filter", "name", "steps")


def touching(queues: Iterable[str], count: int = 1) -> Touched:
    return [(sorted(queues), count)]


def whole(stored: Event) -> Event:
    """The event as a key for all queues sees it."""
    shown = dict(stored)
    if touched := shown.pop("touched", None):
        shown["queues"] = sorted({queue for queues, _ in touched for queue in queues})
    return shown


def is_under(stored: Event, queue: str) -> bool:
    return stored["queue"] == queue or any(queue in queues for queues, _ in stored.get("touched", ()))


def seen_by(caller: Caller, stored: Event) -> Event | None:
    """The event, or only its part in the caller's queues, or None if it has no such part."""
    shown = whole(stored)
    if not any(queues for queues, _ in stored.get("touched", ())):
        return shown if caller.sees(stored["queue"]) or _was_within_reach(caller, stored) else None
    own = list(filter(caller.sees, shown["queues"]))
    if own == shown["queues"]:
        return shown
    if not own:
        return None
    hidden = [name for name in _OF_THE_WHOLE_CALL if name in shown]
    hidden += [name for name in _NAMING_A_QUEUE if name in shown and not caller.sees(shown[name])]
    if "count" in shown:
        shown["count"] = sum(count for queues, count in stored["touched"] if any(map(caller.sees, queues)))
    return shown | dict.fromkeys(hidden) | {"queues": own}


def _was_within_reach(caller: Caller, stored: Event) -> bool:
    """A bulk call's event of format 0003 lists no queues, but the call reached only those of its key's globs."""
    return "key_queues" in stored and set(stored["key_queues"]) <= set(caller.queues or ())
