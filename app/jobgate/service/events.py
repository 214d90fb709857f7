"""Reading the event feed."""

from functools import partial
from typing import Any

from jobgate.rules import cursors
from jobgate.rules.access import Caller
from jobgate.rules.events import is_under, seen_by
from jobgate.rules.times import NEVER
from jobgate.service import views
from jobgate.service.gateway import Gateway
from jobgate.service.waiting.waiters import Peer, Waiter
from jobgate.store.records import events
from jobgate.store.records.events import Place
from jobgate.wire.operations import EventsQuery

_MOST_PASSED_OVER = 20_000  # events that a filter or a narrowed key leaves out, before the page is cut short
_CURSOR = tuple[cursors.Number, cursors.Number]


async def read(gateway: Gateway, caller: Caller, query: EventsQuery, peer: Peer) -> views.View:
    if query.queue:
        caller.check_queue(query.queue)
    place = Place(*cursors.read_cursor(query.cursor, _CURSOR)) if query.cursor else None
    if query.order == "newest":
        shown, place, more = await _page(gateway, caller, place or Place(NEVER, NEVER), query)
        return {"events": shown, "next_cursor": cursors.write_cursor(place) if more else None}
    waiter = Waiter(caller, peer, query.wait_seconds)
    with gateway.wakeups.events.watching(caller.tenant, waiter):
        while True:
            if place:  # after a restore from a backup, the reader goes back to where the two histories part
                place = await gateway.db.read(partial(events.last_seen, tenant=caller.tenant, place=place))
            shown, place, more = await _page(gateway, caller, place or Place(0, 0), query)
            waiter.position = place.position
            again = not (shown or more or gateway.closing) and await waiter.sleep()
            caller.check_still_valid(gateway.db.catalog, gateway.db.now())
            if not again:
                return {"events": shown, "next_cursor": cursors.write_cursor(place)}


def _shown(caller: Caller, query: EventsQuery, row: Any) -> views.View | None:
    if query.kind and row.kind not in query.kind:
        return None
    stored = views.stored_event(row)
    return seen_by(caller, stored) if query.queue is None or is_under(stored, query.queue) else None


async def _page(
    gateway: Gateway, caller: Caller, past: Place, query: EventsQuery
) -> tuple[list[views.View], Place, bool]:
    """The events beyond a place, the place reached, and whether there are more."""
    shown: list[views.View] = []
    limit, newest = query.limit, query.order == "newest"
    step = 1000 if caller.queues is not None or query.kind or query.queue else limit + 1
    for _ in range(max(1, _MOST_PASSED_OVER // step)):
        after, through = (0, past.position - 1) if newest else (past.position, NEVER)
        rows = await gateway.db.read(
            partial(events.between, tenant=caller.tenant, after=after, through=through, limit=step, newest_first=newest)
        )
        for row in rows:
            if event := _shown(caller, query, row):
                if len(shown) == limit:
                    return shown, past, True
                shown.append(event)
            past = Place(row.position, row.at)
        if len(rows) < step:
            return shown, past, False
    return shown, past, True
