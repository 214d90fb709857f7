"""Outages: the times when no gateway could write, so that no worker could extend its lease.

While any job is reserved, gateways keep noting the time in one memo. A gap between two notes is an outage,
whether it was the database that was away or all the gateways.
"""

from jobgate.rules.jobs.outages import Outage, with_gap
from jobgate.rules.times import SECOND
from jobgate.store.records import memos
from jobgate.store.transaction import Tx

_FRESH = SECOND // 4


def recent(tx: Tx, now: int, lock: bool = False) -> list[Outage]:
    """Includes one that ends only now."""
    last = memos.get(tx, "outages", "", "", lock)
    return with_gap([Outage(*each) for each in last.value], last.until, now) if last else []


def note_the_time(tx: Tx) -> None:
    """Unless another gateway has just done so."""
    last, now = memos.get(tx, "outages", "", ""), tx.now()
    if not (last and abs(now - last.until) < _FRESH):
        memos.put(tx, "outages", "", "", now, recent(tx, now, lock=True))
