"""Producer and worker processes. They speak plain HTTP, write every call to a file, and end when their input does."""

import http.client
import itertools
import json
import os
import random
import select
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

import msgspec

from tests.faults import sqs_actors
from tests.faults.history import BACK_OFF_SECONDS, Enqueue, Lease, Limits, Move, Reserve, Sent, Settle, log_line

LEASE_SECONDS = 1.5
LIMITS = {
    "plain": Limits(),
    "careless": Limits(),  # its producer has no idempotency keys, and never resends
    "ordered": Limits(group_concurrency=1),
    "shared": Limits(group_concurrency=3),
    "capped": Limits(concurrency=25),
    "metered": Limits(rate_limit={"jobs": 40, "per_seconds": 0.5}),
    "paced": Limits(group_rate_limit={"jobs": 5, "per_seconds": 0.25}, group_ready=3),
    "vendor.a": Limits(limits=["places", "tokens"]),
    "vendor.b": Limits(limits=["tokens", "places"]),
    "plans": Limits(group_running=2),
    "debounced": Limits(timeout_seconds=1),
    "moved": Limits(group_concurrency=1),
}
SHARED_LIMITS = {"places": {"concurrency": 15}, "tokens": {"rate_limit": {"units": 60, "per_seconds": 0.5}}}
_COSTS = {"vendor.b": (1, 2, 3, 20)}
OWN_LIMITS = {
    ("plans", "g0"): Limits(group_running=6),
    ("plans", "g1"): Limits(group_running=1),
    ("plans", "g2"): Limits(group_running=4, group_rate_limit={"jobs": 5, "per_seconds": 0.25}),
    ("plans", "g3"): Limits(group_concurrency=1),
    ("plans", "g4"): Limits(group_running=3),
}
# Before each fault the last of those groups gets one of these settings. The checker holds it to the loosest.
CHANGING_GROUP = "/v1/queues/plans/groups/g4"
GROUP_CHANGES = ({"group_running": 1}, {"group_running": 3}, {"group_running": 3, "group_concurrency": 2}, {})
INBOX = "inbox"  # has no worker. The jobs of "moved" are sent here, and get there only by a move.
_SHARES = {"plain": 0.47, "careless": 0.2, "ordered": 0.12, "shared": 0.06, "capped": 0.06, "metered": 0.06}
_SHARES |= {"plans": 0.03, "paced": 0.03, "debounced": 0.06, "moved": 0.04}
_SHARES |= {"vendor.a": 0.02, "vendor.b": 0.01}
_UNLIMITED = {"plain": 0.7, "careless": 0.3}
_GROUPS = {"plans": 12, "ordered": 100, "shared": 12, "paced": 4, "moved": 40}
_DEBOUNCED_KEYS = 30
_DEBOUNCE = {"on_duplicate": "replace", "delay_seconds": 0.2, "max_delay_seconds": 0.5}
_VERBS = {"ack": 91, "fail": 4, "release": 3, "give_up": 1, "abandon": 1}
_FIELDS = {"fail": {"delay_seconds": 0.05}, "give_up": {"permanent": True}}
_FIELDS["back_off"] = {"delay_seconds": BACK_OFF_SECONDS, "delay_group": True}
_WORKER_THREADS = 3
_stopping = threading.Event()


class Plan(msgspec.Struct):
    role: str
    seed: str
    ports: list[int]
    headers: dict[str, str]
    sqs_credentials: tuple[str, str]
    record: str
    jobs: int
    jobs_per_second: float
    keep_seconds: float
    # The queues that have groups or limits get their shares of this pace, and those that have none get the rest.
    limited_per_second: float

    def pace_of(self, queue):
        rest = (self.jobs_per_second - self.limited_per_second) * _UNLIMITED.get(queue, 0)
        return self.limited_per_second * _SHARES[queue] + rest

    @property
    def batch_factor(self):
        return round(self.jobs_per_second / self.limited_per_second)


class Caller:
    """Picks a gateway at random for each call, as a load balancer would."""

    def __init__(self, plan, name, record):
        self.plan, self.name, self._record = plan, name, record
        self.random = random.Random(f"{plan.seed} {name}")
        self._connections = [http.client.HTTPConnection("127.0.0.1", port, timeout=60) for port in plan.ports]

    def post(self, path, body, headers=None):
        """Returns the reply, or None without one, and the fields that every record has."""
        connection, started = random.choice(self._connections), time.time()
        if connection.sock and select.select([connection.sock], [], [], 0)[0]:
            connection.close()  # it died while idle, and would blame the next fault for the last
        reply, outcome, detail = None, "accepted", ""
        try:
            connection.request("POST", path, json.dumps(body).encode(), self.plan.headers | (headers or {}))
            response = connection.getresponse()
            text = response.read()
            if response.status in (200, 201):
                reply = json.loads(text)
            else:
                outcome, detail = "unknown" if response.status == 503 else "unexpected", text.decode()
        except (OSError, http.client.HTTPException) as error:
            outcome, detail = "unknown", repr(error)
        call = {"started": started, "ended": time.time(), "outcome": outcome, "detail": detail}
        if reply is None:
            connection.close()
            time.sleep(0.05)
        return reply, call

    def record(self, *calls):
        os.write(self._record, msgspec.json.Encoder().encode_lines(calls))


def produce(caller, queue):
    """Sends its share of the jobs in bursts, and then goes on slowly until it is stopped."""
    plan, numbers, accepted = caller.plan, itertools.count(), 0
    wanted, groups = plan.pace_of(queue) * plan.jobs / plan.jobs_per_second, _GROUPS.get(queue)
    most = 60 * (plan.batch_factor if queue in _UNLIMITED else 1)
    while accepted < wanted or not _stopping.is_set():
        jobs = [
            Sent(f"{queue}-{next(numbers)}", queue, groups and f"g{caller.random.randrange(groups)}")
            for _ in range(caller.random.randint(1, most))
        ]
        pace = plan.pace_of(queue) * (1 if accepted < wanted else 0.25)
        next_burst = time.monotonic() + len(jobs) / pace
        sent_to = INBOX if queue == "moved" else queue
        body = {"jobs": [{"type": "t", "queue": sent_to, "group": job.group, "payload": job.name} for job in jobs]}
        if queue in _COSTS:
            for job, fields in zip(jobs, body["jobs"], strict=True):
                job.cost = fields["cost"] = caller.random.choice(_COSTS[queue])
        if queue == "debounced":
            for job, fields in zip(jobs, body["jobs"], strict=True):
                job.key = f"k{caller.random.randrange(_DEBOUNCED_KEYS)}"
                fields |= _DEBOUNCE | {"unique_key": job.key}
        key = {} if queue == "careless" else {"Idempotency-Key": jobs[0].name}
        while True:
            reply, call = caller.post("/v1/jobs/batch", body, key)
            ids = [job["id"] for job in reply["jobs"]] if reply else []
            caller.record(Enqueue(jobs, ids, **call))
            if call["outcome"] != "unknown" or not key:
                break
        if call["outcome"] == "unexpected":
            return
        if sent_to != queue:
            _move(caller, queue)
        accepted += len(ids)
        pause = time.sleep if accepted < wanted else _stopping.wait  # a stop must not hurry the rest of its share
        pause(max(0, next_burst - time.monotonic()))


def _move(caller, queue):
    """Empties the inbox in several pages, and resends each until it is answered."""
    body = {"filter": {"queue": INBOX}, "to_queue": queue, "limit": 25}
    while True:
        reply, call = caller.post("/v1/jobs/move", body)
        if reply and reply["skipped"]:
            call |= {"outcome": "unexpected", "detail": json.dumps(reply)}
        caller.record(Move(reply["affected"] if reply else 0, **call))
        if call["outcome"] == "unexpected" or (reply and not reply["next_cursor"]):
            return
        if reply:
            body["cursor"] = reply["next_cursor"]


def work(caller):
    choose = caller.random
    while not _stopping.is_set():
        most = choose.randint(1, min(1000, 100 * caller.plan.batch_factor))
        poll = {"queues": choose.sample(list(LIMITS), len(LIMITS)), "max_jobs": most}
        poll |= {"wait_seconds": 1, "lease_seconds": LEASE_SECONDS, "worker_id": caller.name}
        reply, call = caller.post("/v1/reserve", poll)
        leases = [
            Lease(j["id"], j["payload"], j["queue"], j["lease_token"], j["attempt"], j["lease_seconds"], _expiry(j))
            for j in (reply["jobs"] if reply else ())
        ]
        caller.record(Reserve(leases, **call))
        if leases:
            time.sleep(choose.uniform(0.02, 0.15))
            if choose.random() < 0.2:
                _settle(caller, [("extend", lease) for lease in leases])
            verbs = choose.choices(list(_VERBS), list(_VERBS.values()), k=len(leases))
            _settle(caller, [(verb, lease) for verb, lease in zip(verbs, leases, strict=True) if verb != "abandon"])


def _settle(caller, items):
    """Resends until it is answered, however late that is."""
    items = [("back_off" if (verb, lease.queue) == ("fail", "paced") else verb, lease) for verb, lease in items]
    body = {}
    for verb, lease in items:
        item = {
            "id": lease.id,
            "lease_token": lease.token,
            "log": [log_line(verb, lease.token)],
            **_FIELDS.get(verb, {}),
        }
        body.setdefault("fail" if verb in ("give_up", "back_off") else verb, []).append(item)
    while items:
        reply, call = caller.post("/v1/settle", body)
        answers = {answer["id"]: answer for verb in body for answer in reply[verb]} if reply else {}
        records = [
            Settle(verb, lease.token, has_log=True, **call | _outcome(answers.get(lease.id))) for verb, lease in items
        ]
        caller.record(*records)
        if call["outcome"] != "unknown":
            return


def _outcome(answer):
    if answer is None:
        return {}
    if answer["ok"]:
        return {"expires": _expiry(answer)} if answer.get("lease_expires_at") else {}
    return {"outcome": "refused" if answer["code"] == "lease_lost" else "unexpected", "detail": json.dumps(answer)}


def _expiry(job):
    return datetime.fromisoformat(job["lease_expires_at"]).timestamp()


def main():
    plan = msgspec.json.decode(sys.stdin.readline(), type=Plan)
    record = os.open(plan.record, os.O_WRONLY | os.O_APPEND | os.O_CREAT)
    with ThreadPoolExecutor(len(sqs_actors.LIMITS) + len(LIMITS)) as threads:
        if plan.role == "producer":
            running = [threads.submit(produce, Caller(plan, queue, record), queue) for queue in LIMITS]
        else:
            running = [threads.submit(work, Caller(plan, f"{plan.role}.{n}", record)) for n in range(_WORKER_THREADS)]
        act = sqs_actors.produce if plan.role == "producer" else sqs_actors.work
        for queue in sqs_actors.LIMITS:
            running.append(threads.submit(act, Caller(plan, f"{plan.role}.{queue}", record), queue, _stopping))
        wait_for_the_end(running, _stopping)


def wait_for_the_end(running, stopping):
    parent = os.getppid()
    sys.stdin.read()
    stopping.set()
    while not all(each.done() for each in running):
        time.sleep(0.1)
        if os.getppid() != parent:  # nobody will bring the gateways back, so a resend would never end
            os._exit(1)
    for each in running:
        each.result()


if __name__ == "__main__":
    main()
