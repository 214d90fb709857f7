"""Durable jobs under faults: a producer that signals them, a worker, and the check of what the two recorded.

A job saves three steps, waits a day for a signal, saves another and succeeds. A step's value is the token of the lease
that saved it, so a step that is lost and saved again shows, and so does a write by an old holder.
"""

import itertools
import os
import sys
import threading
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

import msgspec
from msgspec import Struct

from tests.faults.actors import LEASE_SECONDS, Caller, Plan, wait_for_the_end
from tests.faults.workflows import Unexpected, post_until_answered

QUEUE, SIGNAL = "durable", "approval"
_WAIT = {"until_signal": SIGNAL, "delay_seconds": 86_400}
# Each step, and the settlement that carries its checkpoint.
_STEPS = {"draft": ("extend", {}), "review": ("fail", {"delay_seconds": 0.02}), "asked": ("release", _WAIT)}
_STEPS["sent"] = ("extend", {})
_ROUNDING = 0.002  # replies give times in milliseconds
_stopping = threading.Event()


class Held(Struct, tag=True):
    id: str
    leased_at: float
    checkpoints: dict[str, str]
    signals: dict[str, str]


class Saved(Struct, tag=True):
    """A checkpoint that was accepted, or was refused the first time that it was sent."""

    id: str
    name: str
    value: str
    answered: float
    accepted: bool = True


class Signalled(Struct, tag=True):
    """The first signal that a job was sent."""

    id: str
    value: str
    answered: float


class DurableHistory(Struct):
    records: list[Held | Saved | Signalled | Unexpected]
    states: dict[str, str]  # of the jobs after the drain, by id


read_records = msgspec.json.Decoder(Held | Saved | Signalled | Unexpected).decode_lines


def produce(caller):
    """Of each three jobs, one is signalled before its first run, one at about its release, and one in its sleep."""
    new = {"type": "t", "queue": QUEUE, "max_attempts": -1}
    for number in itertools.count():
        jobs = [new | {"delay_seconds": 1}, new, new]
        made, _ = post_until_answered(caller, "/v1/jobs/batch", {"jobs": jobs}, f"durable {number}")
        for job, when in zip(made["jobs"], ("early", "racing", "late"), strict=True):
            if when == "racing":
                time.sleep(caller.random.uniform(0, 0.1))
            elif when == "late":
                _wait_until_asleep(caller, job["id"])
            path = f"/v1/jobs/{job['id']}/signals/{SIGNAL}"
            post_until_answered(caller, path, {"value": "first"})
            caller.record(Signalled(job["id"], "first", time.time()))
            if caller.random.random() < 0.2:
                post_until_answered(caller, path, {"value": "second"})
        if _stopping.wait(0.3):
            return


def _wait_until_asleep(caller, job_id):
    """It gives up after a while, since the job's worker may have abandoned it."""
    asleep = {"filter": {"ids": [job_id], "waiting_for": SIGNAL}, "dry_run": True}
    for _ in range(30):
        time.sleep(0.1)
        if post_until_answered(caller, "/v1/jobs/cancel", asleep)[0]["matched"]:
            return


def work(caller):
    poll = {"queues": [QUEUE], "wait_seconds": 1, "lease_seconds": LEASE_SECONDS}
    while not _stopping.is_set():
        for job in post_until_answered(caller, "/v1/reserve", poll)[0]["jobs"]:
            leased_at = datetime.fromisoformat(job["lease_expires_at"]).timestamp() - job["lease_seconds"]
            caller.record(Held(job["id"], leased_at, job.get("checkpoints", {}), job.get("signals", {})))
            _run(caller, job)


def _run(caller, job):
    for name, (verb, fields) in _STEPS.items():
        if name in job.get("checkpoints", ()):
            continue
        if (luck := caller.random.random()) < 0.02:  # it is abandoned
            return
        if luck < 0.03:  # it stalls, and goes on as an old holder
            time.sleep(1.5 * LEASE_SECONDS)
        accepted, resent = _settle(caller, job, verb, checkpoints={name: job["lease_token"]}, **fields)
        if accepted or not resent:
            caller.record(Saved(job["id"], name, job["lease_token"], time.time(), accepted))
        if not accepted or verb != "extend":
            return
    _settle(caller, job, "ack")


def _settle(caller, job, verb, **fields):
    """Returns whether it was accepted, and whether an earlier copy may have been."""
    item = {"id": job["id"], "lease_token": job["lease_token"], **fields}
    reply, resent = post_until_answered(caller, "/v1/settle", {verb: [item]})
    [answer] = reply[verb]
    if not answer["ok"] and answer["code"] != "lease_lost":
        caller.record(Unexpected(str(answer)))
    return answer["ok"], resent


def check(history):
    """Returns what was seen, and the violations by kind."""
    held = defaultdict(list)
    for record in _only(history, Held):
        held[record.id].append(record)
    saved, signals = _only(history, Saved), _only(history, Signalled)
    committed = [each for each in saved if each.accepted]

    def after(call):
        return [run for run in held[call.id] if run.leased_at > call.answered + _ROUNDING]

    violations = {
        "committed checkpoint lost": [
            f"{each.id} {each.name}"
            for each in committed
            if any(run.checkpoints.get(each.name) != each.value for run in after(each))
        ],
        "refused checkpoint kept": [
            f"{each.id} {each.name}"
            for each in saved
            if not each.accepted and any(run.checkpoints.get(each.name) == each.value for run in held[each.id])
        ],
        "signal lost or changed": [
            each.id for each in signals if any(run.signals.get(SIGNAL) != each.value for run in after(each))
        ],
        "signalled job left asleep": [each.id for each in signals if history.states.get(each.id) != "succeeded"],
        "woken without a signal": [
            run.id for run in _only(history, Held) if "asked" in run.checkpoints and SIGNAL not in run.signals
        ],
        "unexpected replies about durable jobs": [each.detail for each in _only(history, Unexpected)],
    }
    asked = {each.id: each.answered for each in committed if each.name == "asked"}
    late = sum(each.answered > asked[each.id] for each in signals if each.id in asked)
    seen = {
        "checkpoints read back": sum(bool(after(each)) for each in committed),
        "old holders' checkpoints refused": len(saved) - len(committed),
        "signals after the release": late,
        "signals before the release": len(asked) - late,
    }
    return seen, violations


def _only(history, kind):
    return [record for record in history.records if isinstance(record, kind)]


def main():
    plan = msgspec.json.decode(sys.stdin.readline(), type=Plan)
    record = os.open(plan.record, os.O_WRONLY | os.O_APPEND | os.O_CREAT)
    act, count = (produce, 1) if plan.role == "producer" else (work, 3)
    with ThreadPoolExecutor(count) as threads:
        running = [threads.submit(act, Caller(plan, f"durable {plan.role}.{n}", record)) for n in range(count)]
        wait_for_the_end(running, _stopping)


if __name__ == "__main__":
    main()
