"""Producers and workers that speak SQS's protocol, signed. They record the same calls as the native ones."""

import itertools
import json
import time

from tests.faults.history import Enqueue, Lease, Limits, Reserve, Sent, Settle
from tests.support.sqs import SqsKey, SqsQueue, job_id_of, json_headers, signed_headers

# A standard queue does not drop repeats, so its producer never resends.
LIMITS = {"sqs": Limits(), "sqs.fifo": Limits(group_concurrency=1)}
_SHARE = 0.05  # for each queue, on top of the native jobs
_GROUPS = 20
_VISIBILITY_SECONDS = 2
_VERBS = {"ack": 94, "fail": 5, "abandon": 1}
_NEW_VISIBILITY = {"fail": 0, "extend": _VISIBILITY_SECONDS}


def prepare(api):
    """Makes the queues, and returns credentials for them."""
    key = SqsKey(api, "produce", "consume")
    for queue in LIMITS:
        SqsQueue(key.client(), queue, FifoQueue=queue.endswith(".fifo"))
    return key.credentials


def _ask(caller, action, queue, **fields):
    body, headers = {"QueueUrl": queue, **fields}, json_headers(action) | {"Host": "127.0.0.1"}
    signed = signed_headers(caller.plan.sqs_credentials, "http://127.0.0.1/", json.dumps(body), headers)
    return caller.post("/", body, signed)


def produce(caller, queue, stopping):
    numbers, fifo = itertools.count(), queue.endswith(".fifo")
    while not stopping.is_set():
        jobs = [
            Sent(f"{queue}-{next(numbers)}", queue, f"g{caller.random.randrange(_GROUPS)}" if fifo else None)
            for _ in range(caller.random.randint(1, 10))
        ]
        entries = [
            {"Id": str(index), "MessageBody": job.name}
            | ({"MessageGroupId": job.group, "MessageDeduplicationId": job.name} if fifo else {})
            for index, job in enumerate(jobs)
        ]
        while True:
            reply, call = _ask(caller, "SendMessageBatch", queue, Entries=entries)
            if reply and reply["Failed"]:
                reply, call = None, call | {"outcome": "unexpected", "detail": json.dumps(reply["Failed"])}
            caller.record(Enqueue(jobs, [job_id_of(entry) for entry in reply["Successful"]] if reply else [], **call))
            if call["outcome"] != "unknown" or not fifo:
                break
        stopping.wait(len(jobs) / (caller.plan.limited_per_second * _SHARE))


def work(caller, queue, stopping):
    choose = caller.random
    poll = {"MaxNumberOfMessages": 10, "WaitTimeSeconds": 1, "VisibilityTimeout": _VISIBILITY_SECONDS}
    while not stopping.is_set():
        reply, call = _ask(caller, "ReceiveMessage", queue, **poll, AttributeNames=["ApproximateReceiveCount"])
        leases = [_lease(message, queue, call) for message in (reply or {}).get("Messages", ())]
        caller.record(Reserve(leases, in_batches=True, **call))
        if leases:
            time.sleep(choose.uniform(0.02, 0.15))
            if choose.random() < 0.2:
                _settle(caller, "extend", leases)
            verbs = choose.choices(list(_VERBS), list(_VERBS.values()), k=len(leases))
            for verb in ("ack", "fail"):
                _settle(caller, verb, [lease for lease, chosen in zip(leases, verbs, strict=True) if chosen == verb])


def _earliest_expiry(call):
    """No reply says when a message becomes visible again, but it cannot be before this."""
    return call["started"] + _VISIBILITY_SECONDS


def _lease(message, queue, call):
    attempt, token = int(message["Attributes"]["ApproximateReceiveCount"]), message["ReceiptHandle"]
    return Lease(
        job_id_of(message), message["Body"], queue, token, attempt, _VISIBILITY_SECONDS, _earliest_expiry(call)
    )


def _settle(caller, verb, leases):
    """Resends until it is answered, however late that is."""
    action = "DeleteMessageBatch" if verb == "ack" else "ChangeMessageVisibilityBatch"
    fields = {} if verb == "ack" else {"VisibilityTimeout": _NEW_VISIBILITY[verb]}
    entries = [{"Id": lease.id, "ReceiptHandle": lease.token, **fields} for lease in leases]
    while leases:
        reply, call = _ask(caller, action, leases[0].queue, Entries=entries)
        caller.record(*(Settle(verb, lease.token, **call | _outcome(verb, lease, reply, call)) for lease in leases))
        if call["outcome"] != "unknown":
            return


def _outcome(verb, lease, reply, call):
    if reply is None:
        return {}
    if failure := next((entry for entry in reply["Failed"] if entry["Id"] == lease.id), None):
        stale = verb != "ack" and "no longer holds" in failure["Message"]
        return {"outcome": "refused" if stale else "unexpected", "detail": json.dumps(failure)}
    if verb == "ack" and call["ended"] >= lease.expires:
        return {"outcome": "unconfirmed"}
    return {"expires": _earliest_expiry(call)} if verb == "extend" else {}
