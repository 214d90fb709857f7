"""A moved job keeps its `run_at`, and so its turn. A memo keeps its earlier wait from counting in its new queue."""

from collections.abc import Collection

from jobgate.rules.times import DAY, micros
from jobgate.store.jobs import oldest
from jobgate.store.records import memos
from jobgate.store.transaction import Tx


def note(tx: Tx, tenant: str, queues: Collection[str]) -> None:
    """Before jobs are moved in, notes since when each queue's own have waited, so that a move hides no wait."""
    ready, held, now = oldest.ready(tx, [tenant], queues), oldest.held(tx, [tenant], queues), tx.now()
    for name in sorted(queues):
        since = min(now, ready.get((tenant, name), now), held.get((tenant, name), now))
        earlier = memos.get(tx, "moved_in", tenant, name)
        until = now + micros(tx.catalog.queue(tenant, name).max_wait_seconds) + DAY
        memos.put(tx, "moved_in", tenant, name, until, max(since, earlier.value if earlier else 0))
