"""The checker can fail: each kind of bad history is found, and its innocent neighbour is not."""

from collections import Counter
from string import ascii_uppercase

import pytest

from tests.faults.checker import check
from tests.faults.history import Enqueue, Fault, History, Lease, Limits, Reserve, Sent, Settle


def at(moment, **fields):
    return {"started": moment, "ended": moment + 0.01, **fields}


def send(*names, moment=0, group=None, outcome="accepted"):
    ids = list(names) if outcome == "accepted" else []
    return Enqueue([Sent(name, "q", group) for name in names], ids, **at(moment, outcome=outcome))


def hand(token, moment, attempt=1, name=None):
    """A token's first letter is its job's id and name. A lease is 10 s."""
    return Reserve([Lease(token[0], name or token[0], "q", token, attempt, 10, moment + 10)], **at(moment))


def settle(verb, token, moment, **fields):
    return Settle(verb, token, **at(moment, **fields))


def done(token, start, end, **fields):
    return hand(token, start, **fields), settle("ack", token, end)


def judge_batch(order, in_batches=True):
    """One reply has a whole ordered group."""
    reply = Reserve([hand(token, 1).leases[0] for token in order], in_batches=in_batches, **at(1))
    return judge(send(*sorted(order), group="g"), reply, *(settle("ack", t, 2) for t in order), group_concurrency=1)


def judge(*calls, stored=None, counts=None, faults=(), logged=None, orphans=(), **limits):
    """Unless `stored` says otherwise, every job that was handed out has succeeded."""
    if stored is None:
        stored = {lease.id: "succeeded" for call in calls for lease in getattr(call, "leases", ())}
    rows = {job_id: ("q", state) for job_id, state in stored.items()}
    told = [{"q": Counter(stored.values())}, {"q": counts or Counter(stored.values())}]
    return check(
        History(list(calls), {"q": Limits(**limits)}, list(faults), rows, told, logged=logged, orphans=list(orphans))
    )


def judge_sharing(second_starts, **limit):
    """Two queues share the limit, and each hands out a job that costs 3."""
    calls = [Enqueue([Sent(name, name, cost=3) for name in "ab"], ["a", "b"], **at(0))]
    for name, start in (("a", 1), ("b", second_starts)):
        calls += [
            Reserve([Lease(name, name, name, name, 1, 10, start + 10)], **at(start)),
            settle("ack", name, start + 2),
        ]
    limits, rows = {name: Limits(limits=["v"]) for name in "ab"}, {name: (name, "succeeded") for name in "ab"}
    return check(
        History(calls, limits, [], rows, [{name: {"succeeded": 1} for name in "ab"}], shared_limits={"v": limit})
    )


UNITS = {"units": 5, "per_seconds": 5}
A = send("a"), *done("a", 1, 2)
RATE = {"jobs": 2, "per_seconds": 5}
PASSED_BY = (
    *(send("a", group="g"), send(*ascii_uppercase, group="h")),
    *(call for moment, name in enumerate(ascii_uppercase, 1) for call in done(name, moment, moment + 0.5)),
)
LOST_REPLY = Reserve(**at(5, outcome="unknown"))
BACKED_OFF = send(*"ab", group="g"), hand("a1", 1), settle("back_off", "a1", 2), *done("a2", 5, 6, attempt=2)
EDITS = [Enqueue([Sent(name, "q", key="k")], ["a"], **at(moment)) for moment, name in ((0, "a"), (0.5, "b"))]
LOGGED = send("a"), hand("a", 1), settle("ack", "a", 2, has_log=True)

BAD = {
    "log line lost or repeated": {"lost": judge(*LOGGED, logged=[]), "twice": judge(*LOGGED, logged=["ack a"] * 2)},
    "entries outlived their job": {"after a purge": judge(*A, orphans=["b"])},
    "lost": {
        "accepted and never seen": judge(send("a")),
        "gone after a delivery": judge(send("a"), hand("a", 1), stored={}),
        "finished by nobody": judge(send("a"), hand("a", 1), settle("ack", "a", 2, outcome="refused")),
        "acked but stored as failed": judge(*A, stored={"a": "failed"}),
    },
    "never sent": {
        "no producer knows it": judge(*done("a", 1, 2)),
        "its enqueue was refused": judge(send("a", outcome="refused"), *done("a", 1, 2)),
        "it has another's payload": judge(send("a", "b"), *done("a", 1, 2, name="b"), *done("b", 1, 2)),
        "it is only in the table": judge(*A, stored={"a": "succeeded", "z": "failed"}),
    },
    "stored twice": {"by a resend": judge(*A, *done("b", 1, 2, name="a"))},
    "batch stored in part": {"unanswered": judge(send("a", "b", outcome="unknown"), *done("a", 1, 2))},
    "double lease": {
        "within the first": judge(send("a"), hand("a1", 1), *done("a2", 5, 6, attempt=2)),
        "within an extension": judge(
            send("a"), hand("a1", 1), settle("extend", "a1", 9, expires=19), *done("a2", 15, 16, attempt=2)
        ),
        "one attempt twice": judge(send("a"), hand("a1", 1), *done("a2", 20, 21)),
        "an old holder is obeyed": judge(
            send("a"), hand("a1", 1), *done("a2", 12, 14, attempt=2), settle("fail", "a1", 13)
        ),
    },
    "delivered after an accepted ack": {
        "to a later poll": judge(*A, hand("a2", 3, attempt=2)),
        "while the ack's reply was on its way": judge(*A, hand("a2", 2.001, attempt=2)),
    },
    "group out of order": {
        "swapped": judge(send("a", "b", group="g"), *done("b", 1, 2), *done("a", 3, 4), group_concurrency=1),
        "within a batch": judge_batch("acb"),
        "by a batch that nobody asked for": judge_batch("abc", in_batches=False),
        "past a retry": judge(
            *(send("a", "b", group="g"), hand("a1", 1), settle("fail", "a1", 2)),
            *(*done("b", 3, 4), *done("a2", 5, 6, attempt=2)),
            group_concurrency=1,
        ),
    },
    "group cap exceeded": {
        "by one": judge(
            send(*"abc", group="g"), *done("a", 1, 5), *done("b", 2, 5), *done("c", 3, 4), group_concurrency=2
        )
    },
    "concurrency exceeded": {"by one": judge(send(*"ab"), *done("a", 1, 3), *done("b", 2, 4), concurrency=1)},
    "shared limit exceeded": {
        "by a place": judge_sharing(2, concurrency=1),
        "by a unit": judge_sharing(4, rate_limit=UNITS),
    },
    "rate exceeded": {
        "in a sliding window": judge(
            send(*"abc"), *done("a", 4, 4.5), *done("b", 6, 7), *done("c", 8, 9), rate_limit=RATE
        )
    },
    "group's rate exceeded": {
        "by one": judge(
            send(*"abc", group="g"), *done("a", 4, 4.5), *done("b", 6, 7), *done("c", 8, 9), group_rate_limit=RATE
        )
    },
    "group's share exceeded": {
        "two at once": judge(send(*"ab", group="g"), *done("a", 1, 5), *done("b", 2, 3), group_running=1)
    },
    "group starved": {"passed by": judge(*PASSED_BY, *done("a", 30, 31), group_running=1)},
    "group's delay ignored": {"by another job": judge(*BACKED_OFF, *done("b", 2.2, 3), group_ready=1)},
    "time limit exceeded": {
        "by a lease": judge(*A, timeout_seconds=9),
        "by an extension": judge(*A, settle("extend", "a", 1.5, expires=11.5), timeout_seconds=10),
    },
    "last payload did not run": {"an earlier one did": judge(*EDITS, *done("a", 1, 2))},
    "left stuck": {
        "behind a finished job": judge(
            send(*"ab", group="g"), *done("a", 1, 2), stored={"a": "succeeded", "b": "blocked"}, group_concurrency=1
        )
    },
    "wrong counts": {
        "too many": judge(*A, counts={"succeeded": 1, "ready": 1}),
        "too few": judge(*A, counts={"succeeded": 0}),
        "below zero": judge(*A, counts={"succeeded": 1, "reserved": -1}),
    },
    "failed for want of Redis": {
        "frozen": judge(LOST_REPLY, faults=[Fault("Redis frozen", 4, 6)]),
        "blamed on the database": judge(
            Reserve(**at(5, outcome="unknown") | {"detail": "database_unavailable"}),
            faults=[Fault("Redis killed", 4, 6)],
        ),
    },
    "unexpected replies": {"a 500": judge(Reserve(**at(1, outcome="unexpected")))},
}

GOOD = {
    "an unanswered enqueue that was not stored": judge(send("a", outcome="unknown")),
    "a resend": judge(send("a", outcome="unknown"), *A),
    "a permanent failure": judge(send("a"), hand("a", 1), settle("give_up", "a", 2), stored={"a": "failed"}),
    "a late ack": judge(send("a"), *done("a", 1, 50)),
    "a redelivery after a release": judge(send("a"), hand("a1", 1), settle("release", "a1", 2), *done("a2", 3, 4)),
    "a redelivery after an unanswered failure": judge(
        send("a"), hand("a1", 1), settle("fail", "a1", 2, outcome="unknown"), *done("a2", 3, 4, attempt=2)
    ),
    "an old holder that is refused": judge(
        send("a"), hand("a1", 1), *done("a2", 12, 14, attempt=2), settle("ack", "a1", 13, outcome="refused")
    ),
    "a place used between a lapse and an extension": judge(
        send(*"ab"), *done("a", 1, 16), *done("b", 12, 13), settle("extend", "a", 14, expires=24), concurrency=1
    ),
    "a group that waits a while": judge(*PASSED_BY, *done("a", 15, 16), group_running=1),
    "a batch in its order": judge_batch("abc"),
    "a group at its cap": judge(
        send(*"abc", group="g"), *done("b", 1, 2), *done("a", 1, 9), *done("c", 3, 4), group_concurrency=2
    ),
    "a rate at its limit": judge(send(*"abc"), *done("a", 1, 2), *done("b", 1, 2), *done("c", 6, 7), rate_limit=RATE),
    "two groups at their rates": judge(
        *(send(*"ab", group="g"), send("c", group="h")),
        *(*done("a", 1, 2), *done("b", 1, 2), *done("c", 1, 2)),
        group_rate_limit=RATE,
    ),
    "two queues in turn": judge_sharing(7, concurrency=1, rate_limit=UNITS),
    "a hand-out after its group's delay": judge(*BACKED_OFF, *done("b", 2.5, 3), group_ready=1),
    "a line that is stored once": judge(*LOGGED, logged=["ack a"]),
    "a lease up to its time limit": judge(*A, timeout_seconds=10),
    "a payload that was replaced": judge(*EDITS, *done("a", 1, 2, name="b")),
    "a call that fails with its gateway": judge(LOST_REPLY, faults=[Fault("gateway killed", 4, 6)]),
}


@pytest.mark.parametrize(("kind", "how"), [(kind, how) for kind in BAD for how in BAD[kind]])
def test_a_bad_history_is_found_guilty_of_that_alone(kind, how):
    assert list(BAD[kind][how].broken()) == [kind]


@pytest.mark.parametrize("what", GOOD)
def test_what_the_contract_allows_is_no_violation(what):
    assert GOOD[what].broken() == {}


def test_every_kind_of_violation_has_a_bad_history_here():
    assert set(judge().violations) == set(BAD)


def test_recovered_and_duplicated_jobs_are_counted_and_allowed():
    recovered = send("b", outcome="unknown"), *done("b", 1, 2)
    verdict = judge(send("a"), hand("a1", 1), *done("a2", 12, 13, attempt=2), *recovered)
    assert verdict.broken() == {}
    assert [verdict.seen[name] for name in ("jobs accepted", "deliveries", "recovered", "duplicated")] == [1, 3, 1, 1]
