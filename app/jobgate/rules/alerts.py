"""The messages that go to the alert webhook."""

import html
from collections import Counter
from collections.abc import Sequence
from typing import Any

from jobgate.rules.documents import one_line
from jobgate.rules.topology.symptoms import duration

KINDS = (
    *("job.failed", "workflow.failed", "worker.missing", "enqueue.no_worker", "schedule.failed"),
    *("queue.failing", "queue.behind", "queue.dead_letters"),
)
_NAMED, _SAMPLES = 5, 20


def message(tenant: str, kind: str, events: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """One message for any number of events of a kind."""
    causes = Counter(_cause(kind, event) for event in events)
    named = [cause if count == 1 else f"{count:,} x {cause}" for cause, count in causes.most_common(_NAMED)]
    if len(causes) > _NAMED:
        named.append(f"and {len(causes) - _NAMED:,} more")
    heading = {
        "job.failed": f"{len(events):,} job{'' if len(events) == 1 else 's'} failed",
        "workflow.failed": f"{len(events):,} workflow{'' if len(events) == 1 else 's'} failed",
        "worker.missing": "workers are missing",
        "enqueue.no_worker": "jobs were refused for want of a worker",
        "schedule.failed": "schedules could not make their jobs",
        "queue.failing": "jobs keep failing",
        "queue.behind": "jobs are waiting too long",
        "queue.dead_letters": "dead letters have no worker",
    }[kind]
    return {
        "type": kind,
        "timestamp": events[-1]["at"],
        "text": _inert(f"Jobgate ({tenant}): {heading}: {'; '.join(named)}"),
        "data": {"tenant": tenant, "count": len(events), "events": list(events[:_SAMPLES])},
    }


def _cause(kind: str, event: dict[str, Any]) -> str:
    if kind == "job.failed":
        return f"{event['title'][:100]} in {event['queue']} ({event['error_code']})"
    if kind == "workflow.failed":
        return f"{(event['name'] or 'a workflow')[:100]} at {', '.join(event['steps'][:_NAMED])}"
    if kind == "worker.missing":
        return f"{event['queue']} has {event['workers']} of {event['expected']}"
    if kind == "queue.failing":
        return f"{event['queue']} ({event['error_code']})"
    if kind == "queue.behind":
        return f"{duration(event['wait_seconds'])} in {event['queue']}"
    if kind == "queue.dead_letters":
        return f"{event['count']:,} in {event['queue']}"
    if kind == "schedule.failed":
        return f"{event['schedule']} in {event['queue']} ({event['error_code']})"
    return f"{event['type']} in {event['queue']}"


def _inert(text: str) -> str:
    """Chat tools read <...> as a link or a mention, and some read a bare @name as one."""
    return html.escape(one_line(text), quote=False).replace("@", "@\u200b")
