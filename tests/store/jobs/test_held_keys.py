"""How long `unique_for_seconds` holds a key."""

from jobgate.rules.times import DAY, SECOND
from tests.store.test_cost import ack

ONCE = {"unique_key": "event", "unique_for_seconds": 3 * DAY / SECOND}


def test_a_key_is_held_from_the_first_enqueue_and_then_for_as_long_as_its_job_is_unfinished(store):
    [first] = store.enqueue(ONCE)
    ack(store, store.reserve())
    store.pass_time(ONCE["unique_for_seconds"] - 600)
    assert [each.id for each in store.enqueue(ONCE | {"payload": "2"})] == [first.id]
    store.pass_time(600)
    [second] = store.enqueue(ONCE)
    assert not second.duplicate
    store.pass_time(ONCE["unique_for_seconds"])
    assert [each.id for each in store.enqueue(ONCE)] == [second.id]
    ack(store, store.reserve())
    assert not store.enqueue(ONCE)[0].duplicate
