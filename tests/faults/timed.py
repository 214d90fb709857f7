"""What the gateways do by themselves under faults: a schedule's ticks, dead letters, expiry, held keys and a quota.

The producer and the worker have a key that is narrowed to these queues, and the dead letters are of a sensitive type.
"""

import itertools
import os
import sys
import threading
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import msgspec
from msgspec import Struct

from tests.faults.actors import LEASE_SECONDS, Caller, Plan, wait_for_the_end
from tests.faults.workflows import Unexpected, post_until_answered

QUEUES = TICKS, DOOMED, DEAD, EXPIRING, ONCE, FULL = "ticks", "doomed", "dead", "expiring", "once", "full"
SCHEDULE = "/v1/schedules/each-second"
HELD_SECONDS = 2  # of a unique key, and of a job that takes up the quota
QUOTA = 2
_ENDS = {DOOMED: (DEAD, "succeeded"), EXPIRING: (EXPIRING, "failed"), ONCE: (ONCE, "succeeded")}
_ENDS[FULL] = (FULL, "succeeded")
_stopping = threading.Event()


class Made(Struct, tag=True):
    """An enqueue, from its first sending to its answer."""

    id: str
    queue: str
    payload: int
    started: float
    answered: float


class Refused(Struct, tag=True):
    """An enqueue that was sent once, and found no room."""

    payload: int


class Got(Struct, tag=True):
    id: str
    queue: str
    payload: int | None
    tick: float | None = None


class TimedHistory(Struct):
    records: list[Made | Refused | Got | Unexpected]
    stored: dict[str, tuple[str, str]]  # each job's queue and state after the drain, by id


read_records = msgspec.json.Decoder(Made | Refused | Got | Unexpected).decode_lines


def prepare(api):
    """Makes the queues, the type and the schedule, and returns the headers of a narrowed key."""
    for queue in QUEUES:
        api.configure(queue, max_attempts=-1, max_waiting=100_000)
    api.configure(DOOMED, max_attempts=2, dead_letter_queue=DEAD, retry={"initial_seconds": 0.05})
    api.configure(FULL, max_waiting=QUOTA)
    api.put("/v1/types/secret", {"sensitive": True})
    api.put(SCHEDULE, {"cron": "* * * * * *", "missed": "all", "job": {"type": "t", "queue": TICKS}})
    return api.with_key("produce", "consume", queues=list(QUEUES)).headers


def produce(caller):
    for number in itertools.count():
        soon = (datetime.now(UTC) + timedelta(seconds=2)).isoformat()
        for fields in (
            {"queue": DOOMED, "type": "secret"},
            {"queue": EXPIRING, "type": "t", "expires_at": soon},
            {"queue": ONCE, "type": "t", "unique_key": "same", "unique_for_seconds": HELD_SECONDS},
            {"queue": FULL, "type": "t", "delay_seconds": HELD_SECONDS},
        ):
            started, key = time.time(), f"{fields['queue']} {number}"
            allowed = ["quota_exceeded"] if fields["queue"] == FULL else []
            made, resent = post_until_answered(caller, "/v1/jobs", fields | {"payload": number}, key, allowed)
            if made:
                caller.record(Made(made["id"], fields["queue"], number, started, time.time()))
            elif allowed and not resent:
                caller.record(Refused(number))
        if _stopping.wait(0.4):
            return


def work(caller):
    poll = {"queues": [TICKS, DOOMED, DEAD, ONCE, FULL], "max_jobs": 20}
    poll |= {"wait_seconds": 1, "lease_seconds": LEASE_SECONDS}
    while not _stopping.is_set():
        body = defaultdict(list)
        for job in post_until_answered(caller, "/v1/reserve", poll)[0]["jobs"]:
            tick = job["metadata"].get("scheduled_for")
            caller.record(
                Got(job["id"], job["queue"], job["payload"], tick and datetime.fromisoformat(tick).timestamp())
            )
            if caller.random.random() > 0.05:  # or it is abandoned
                verb = "fail" if job["queue"] == DOOMED else "ack"
                body[verb].append({"id": job["id"], "lease_token": job["lease_token"]})
        if body:
            post_until_answered(caller, "/v1/settle", body)


def check(history):
    """Returns what was seen, and the violations by kind."""
    made, ticks = {}, defaultdict(set)
    got = [record for record in history.records if isinstance(record, Got)]
    for record in history.records:
        if isinstance(record, Made):
            made.setdefault(record.id, record)
    for each in got:
        if each.tick:
            ticks[int(each.tick)].add(each.id)
    dead = {each.id: each.payload for each in got if each.queue == DEAD}
    doomed, expiring, once, full = ([job for job in made.values() if job.queue == queue] for queue in _ENDS)
    refused = {each.payload for each in history.records if isinstance(each, Refused)}

    def ended_wrongly(jobs):
        return [job.id for job in jobs if history.stored.get(job.id) != _ENDS[job.queue]]

    violations = {
        "tick made twice or never": [
            str(second)
            for second in range(min(ticks, default=0), max(ticks, default=-1) + 1)
            if len(ticks[second]) != 1
        ],
        "dead letter lost": sorted({*ended_wrongly(doomed), *(j.id for j in doomed if dead.get(j.id) != j.payload)}),
        "expiry missed": ended_wrongly(expiring),
        "held key ignored": [
            *ended_wrongly(once),
            *(new.id for old, new in itertools.pairwise(once) if new.answered < old.started + HELD_SECONDS),
        ],
        "quota misjudged": [
            *ended_wrongly(full),
            *(each.id for each in got if each.queue == FULL and each.payload in refused),
            *(
                new.id
                for old, new in zip(full, full[QUOTA:], strict=False)
                if new.answered < old.started + HELD_SECONDS
            ),
        ],
        "unexpected replies about timed jobs": [
            each.detail for each in history.records if isinstance(each, Unexpected)
        ],
    }
    seen = {"ticks": len(ticks), "dead letters": len(dead), "jobs expired": len(expiring), "keys held": len(once)}
    return seen | {"refused by a quota": len(refused)}, violations


def main():
    plan = msgspec.json.decode(sys.stdin.readline(), type=Plan)
    record = os.open(plan.record, os.O_WRONLY | os.O_APPEND | os.O_CREAT)
    with ThreadPoolExecutor(1) as threads:
        act = produce if plan.role == "producer" else work
        wait_for_the_end([threads.submit(act, Caller(plan, f"timed {plan.role}", record))], _stopping)


if __name__ == "__main__":
    main()
