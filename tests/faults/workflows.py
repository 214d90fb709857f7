"""Workflows under faults: a producer and a worker of their own, and the check of what they recorded.

Each job's payload says how it is to end, so the right decision for every step is known from what was sent.
A worker that gets an `alert` job tries to retry the failure that started it, and now and then resumes the workflow.
"""

import itertools
import math
import os
import sys
import threading
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor

import msgspec
from msgspec import Struct

from tests.faults.actors import LEASE_SECONDS, Caller, Plan, wait_for_the_end

QUEUE = "workflows"
# A worker adds the jobs of `rows` as it acks `split`, and the producer those of `fed`, which it then closes.
STEPS = {
    "split": {},
    "rows": {"after": ["split"]},
    "fed": {"open": True},
    "report": {"after": ["rows", "fed"]},
    "alert": {"after": ["report"], "when": "failed"},
    "last": {"after": ["report", "alert"], "when": "finished"},
}
_JOBS_PER_WORKFLOW = 100  # of the other queues' jobs, which sets the pace
_stopping = threading.Event()


class Submitted(Struct, tag=True):
    id: str
    fails: dict[str, list[bool]]  # for each job of each step
    closing: float  # when the close of `fed` was first sent


class Ran(Struct, tag=True):
    workflow: str
    step: str
    number: int
    id: str
    received: float
    settling: float | None = None  # when its ack or failure was first sent, unless that was certainly without effect
    settled: float | None = None  # when that was accepted


class Retried(Struct, tag=True):
    """A try at retrying a step whose failure had started `alert`."""

    workflow: str
    refused: int
    revived: int


class Resumed(Struct, tag=True):
    """One sending of `resume_handled`, which may have taken effect. The jobs that it revives fail again."""

    workflow: str


class Unexpected(Struct, tag=True):
    detail: str


class WorkflowHistory(Struct):
    records: list[Submitted | Ran | Retried | Resumed | Unexpected]
    # After the drain: the workflows as the gateway lists them, their jobs' rows, and the ids in workflow.failed events.
    listed: list[dict]
    rows: list[tuple[str, str, str]]  # workflow, step, state
    failures: list[str]


read_records = msgspec.json.Decoder(Submitted | Ran | Retried | Resumed | Unexpected).decode_lines


def post_until_answered(caller, path, body, key=None, allowed_refusals=()):
    """Resends until it is answered. Returns the reply, and whether an earlier copy may have taken effect."""
    resent = False
    while True:
        reply, call = caller.post(path, body, key and {"Idempotency-Key": key})
        if call["outcome"] == "unexpected" and not any(code in call["detail"] for code in allowed_refusals):
            caller.record(Unexpected(call["detail"]))
        if call["outcome"] != "unknown":
            return reply, resent
        resent = True


def _jobs(fails, rows=()):
    payloads = ({"number": number, "fails": it_fails, "rows": rows} for number, it_fails in enumerate(fails))
    return [{"type": "t", "queue": QUEUE, "max_attempts": -1, "payload": payload} for payload in payloads]


def produce(caller):
    choose = caller.random
    for number in itertools.count():
        sizes = dict.fromkeys(STEPS, 1) | {"rows": choose.randint(0, 8), "fed": choose.randint(0, 3)}
        fails = {step: [choose.random() < 0.05 for _ in range(size)] for step, size in sizes.items()}
        first = {step: _jobs(fails[step], fails["rows"]) for step in STEPS if step not in ("rows", "fed")}
        first["alert"][0]["payload"]["cause"] = next((step for step in STEPS if any(fails[step])), None)
        steps = {step: fields | {"jobs": first.get(step)} for step, fields in STEPS.items()}
        workflow = {"steps": steps, "keep_seconds": caller.plan.keep_seconds}
        made, _ = post_until_answered(caller, "/v1/workflows", workflow, f"workflow {number}")
        path = f"/v1/workflows/{made['id']}/steps/fed"
        post_until_answered(caller, f"{path}/jobs", {"jobs": _jobs(fails["fed"])}, f"page {number}")
        caller.record(Submitted(made["id"], fails, time.time()))
        post_until_answered(caller, f"{path}/close", {})
        if _stopping.wait(min(0.25 * caller.plan.batch_factor, _JOBS_PER_WORKFLOW / caller.plan.limited_per_second)):
            return


def work(caller):
    choose = caller.random
    while not _stopping.is_set():
        poll = {"queues": [QUEUE], "max_jobs": choose.randint(1, 4), "wait_seconds": 1, "lease_seconds": LEASE_SECONDS}
        reply, _ = post_until_answered(caller, "/v1/reserve", poll)
        received = time.time()
        for job in reply["jobs"]:
            ran = Ran(job["workflow"]["id"], job["workflow"]["step"], job["payload"]["number"], job["id"], received)
            time.sleep(choose.uniform(0, 0.02))
            if ran.step == "alert":
                _retry_handled(caller, ran.workflow, job["payload"]["cause"])
            if choose.random() > 0.02:  # or it is abandoned
                _settle(caller, job, ran)
            caller.record(ran)


def _retry_handled(caller, workflow_id, step):
    reply, _ = post_until_answered(caller, "/v1/jobs/retry", {"filter": {"workflow": workflow_id, "step": step}})
    refused = [job["id"] for job in reply["skipped"] if job["code"] == "failure_handled"]
    revived = reply["affected"]
    for job_id in refused:
        _, call = caller.post(f"/v1/jobs/{job_id}/retry", {})
        revived += call["outcome"] == "accepted"
        if call["outcome"] == "unexpected" and '"wrong_state"' not in call["detail"]:
            caller.record(Unexpected(call["detail"]))
    caller.record(Retried(workflow_id, len(refused), revived))
    if caller.random.random() < 0.3:
        caller.record(Resumed(workflow_id))
        _, call = caller.post(f"/v1/workflows/{workflow_id}/retry", {"resume_handled": True})
        if call["outcome"] == "unexpected":
            caller.record(Unexpected(call["detail"]))


def _settle(caller, job, ran):
    item, verb = {"id": job["id"], "lease_token": job["lease_token"]}, "fail" if job["payload"]["fails"] else "ack"
    if verb == "fail":
        item["permanent"] = True
    elif ran.step == "split":
        item["add"] = {"rows": _jobs(job["payload"]["rows"])}
    started = time.time()
    reply, resent = post_until_answered(caller, "/v1/settle", {verb: [item]})
    [answer] = reply[verb]
    ran.settling, ran.settled = started if answer["ok"] or resent else None, time.time() if answer["ok"] else None
    if answer.get("code") not in (None, "lease_lost"):
        caller.record(Unexpected(str(answer)))


def expected(fails):
    """Each step's state, and the states of its jobs."""
    fails = fails | ({"rows": []} if fails["split"][0] else {})
    skipped = {"rows": fails["split"][0], "report": any(fails["split"] + fails["rows"] + fails["fed"])}
    skipped["alert"] = not (skipped["report"] or fails["report"][0])
    return {
        step: ("skipped", ["cancelled"] * len(jobs))
        if skipped.get(step)
        else ("failed" if any(jobs) else "succeeded", ["failed" if it_fails else "succeeded" for it_fails in jobs])
        for step, jobs in fails.items()
    }


def _before(step):
    return {each for earlier in STEPS[step].get("after", ()) for each in (earlier, *_before(earlier))}


def check(history):
    """Returns what was seen, and the violations by kind."""
    submitted = {record.id: record for record in history.records if isinstance(record, Submitted)}
    listed = {workflow["id"]: workflow for workflow in history.listed}
    runs, rows, failures = defaultdict(list), defaultdict(Counter), Counter(history.failures)
    for record in history.records:
        if isinstance(record, Ran):
            runs[record.workflow, record.step].append(record)
    for workflow_id, step, state in history.rows:
        rows[workflow_id, step][state] += 1
    retries = [record for record in history.records if isinstance(record, Retried)]
    resumes = Counter(record.workflow for record in history.records if isinstance(record, Resumed))
    wrong, early, twice = [], [], list(listed.keys() - submitted.keys())
    for workflow_id, sent in submitted.items():
        steps, shown = expected(sent.fails), listed.get(workflow_id)
        failed = any(state == "failed" for state, _ in steps.values())
        if not shown or shown["state"] != ("failed" if failed else "succeeded") or failures[workflow_id] < failed:
            wrong.append(workflow_id)
            continue
        twice += [workflow_id] * (failures[workflow_id] > failed + resumes[workflow_id])
        # The earliest moment at which each step can have ended.
        ends = {step: _earliest_end(runs[workflow_id, step]) for step in steps}
        ends["fed"] = max(ends["fed"], sent.closing)
        for step, (state, jobs) in steps.items():
            name, own, found = f"{workflow_id} {step}", runs[workflow_id, step], shown["steps"][step]
            counts_agree = +Counter(found["counts"]) == rows[workflow_id, step] == Counter(jobs)
            ran = {run.number for run in own}
            if found["state"] != state or not counts_agree or len(ran) != len(jobs) * (state != "skipped"):
                wrong.append(name)
            if any(run.received < ends[earlier] for run in own for earlier in _before(step)):
                early.append(name)
            if _ran_too_often(own, sent.fails[step], resumes[workflow_id]):
                twice.append(name)
    violations = {
        "step decided wrongly or never": wrong,
        "step decided twice": twice,
        "job run before its step": early,
        "handled failure retried": [retry.workflow for retry in retries if retry.revived],
        "unexpected workflow replies": [record.detail for record in history.records if isinstance(record, Unexpected)],
    }
    seen = {
        "workflows": len(submitted),
        "workflows that failed": len(failures),
        "retries of handled failures refused": sum(retry.refused for retry in retries),
        "workflows resumed": len(resumes),
    }
    return seen, violations


def _earliest_end(runs):
    tries = defaultdict(lambda: math.inf)
    for run in runs:
        tries[run.number] = min(tries[run.number], run.settling or math.inf)
    return max(tries.values(), default=0)


def _ran_too_often(runs, fails, resumes):
    """Whether a job ran under a second id, or had more leases obeyed than one, and one for each resume if it fails."""
    obeyed = Counter(run.number for run in runs if run.settled)
    has_two_ids = len({(run.number, run.id) for run in runs}) > len({run.number for run in runs})
    return has_two_ids or any(count > 1 + resumes * fails[number] for number, count in obeyed.items())


def main():
    plan = msgspec.json.decode(sys.stdin.readline(), type=Plan)
    record = os.open(plan.record, os.O_WRONLY | os.O_APPEND | os.O_CREAT)
    roles = [produce] if plan.role == "producer" else [work] * 6
    with ThreadPoolExecutor(len(roles)) as threads:
        running = [threads.submit(role, Caller(plan, f"{QUEUE}.{n}", record)) for n, role in enumerate(roles)]
        wait_for_the_end(running, _stopping)


if __name__ == "__main__":
    main()
