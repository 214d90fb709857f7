"""Judging a history. Pure, and it accuses only where every reading of the uncertain calls breaks a promise.

A reply's time is when the worker saw it, and a settlement's is when the worker began it, so a lease counts as held
only while it certainly was.
"""

import heapq
import math
from bisect import bisect_left
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, combinations, pairwise

from tests.faults import durable, timed, workflows
from tests.faults.history import BACK_OFF_SECONDS, Enqueue, Lease, Move, Reserve, Settle, log_line

_ROUNDING = 0.002  # replies give times in milliseconds
_STARVED_SECONDS = 20
_FINISHES = {"ack": "succeeded", "give_up": "failed"}


@dataclass
class Verdict:
    seen: dict[str, int]
    violations: dict[str, list[str]]

    def broken(self):
        return {kind: found for kind, found in self.violations.items() if found}


@dataclass
class Holding:
    """A lease, and what its holder did with it that may have taken effect."""

    lease: Lease
    call: Reserve
    settlements: list[Settle] = field(default_factory=list)

    def accepted(self, *verbs):
        return [each for each in self.settlements if each.outcome == "accepted" and (not verbs or each.verb in verbs)]

    def first_tried(self, *verbs):
        return min((each.started for each in self.settlements if each.verb in verbs), default=math.inf)

    def ahead_in_its_batch(self):
        leases = self.call.leases
        return {lease.name for lease in leases[: leases.index(self.lease)]} if self.call.in_batches else set()

    def spans(self):
        """When it was certainly valid. An extension may revive a lapsed lease, so there can be gaps."""
        let_go = self.first_tried("fail", "back_off", "release", *_FINISHES)
        grants = [(self.call.ended, self.lease.expires), *((e.ended, e.expires) for e in self.accepted("extend"))]
        spans, reached = [], -math.inf
        for start, end in sorted(grants):
            start, end = max(start, reached), min(end - _ROUNDING, let_go)
            if start < end:
                spans.append((start, reached := end))
        return spans


def check(history):
    enqueues = [call for call in history.calls if isinstance(call, Enqueue)]
    settles = [call for call in history.calls if isinstance(call, Settle)]
    holdings = [Holding(lease, call) for call in history.calls if isinstance(call, Reserve) for lease in call.leases]
    by_token = {holding.lease.token: holding for holding in holdings}
    for settle in settles:
        if settle.outcome != "refused":
            by_token[settle.token].settlements.append(settle)
    by_id = _grouped(holdings, lambda holding: holding.lease.id)
    by_name = _grouped(holdings, lambda holding: holding.lease.name)
    by_queue = _grouped(holdings, lambda holding: holding.lease.queue)

    sent = {job.name: job for call in sorted(enqueues, key=lambda call: call.started) for job in call.jobs}
    possible = {(job.name, job.queue) for call in enqueues if call.outcome != "refused" for job in call.jobs}
    accepted = {
        job_id: job.name for call in enqueues if call.ids for job, job_id in zip(call.jobs, call.ids, strict=True)
    }
    names = {job_id: held[0].lease.name for job_id, held in by_id.items()} | accepted
    unfinished = {job_id for job_id, (_, state) in history.stored.items() if state not in _FINISHES.values()}

    limits, cap = history.limits.items(), partial(history.limit_of, name="group_concurrency")
    peaks = {queue: _most_at_once(by_queue[queue]) for queue, limit in limits if limit.concurrency}
    bursts = {q: _most_within(by_queue[q], limit.rate_limit["per_seconds"]) for q, limit in limits if limit.rate_limit}
    shared = list(_shared_use(history, by_queue, sent))
    groups = _grouped((job for job in sent.values() if job.group), lambda job: (job.queue, job.group))
    members = {group: [by_name.get(job.name, ()) for job in jobs] for group, jobs in groups.items()}
    depths = {group: _most_admitted(held) for group, held in members.items() if cap(group)}
    of_group = {group: list(chain(*held)) for group, held in members.items()}
    paces = {
        group: (_most_within(held, rate["per_seconds"]), rate["jobs"])
        for group, held in of_group.items()
        if (rate := history.limit_of(group, "group_rate_limit"))
    }
    shares = {
        group: (_most_at_once(held), most)
        for group, held in of_group.items()
        if (most := history.limit_of(group, "group_running"))
    }
    enqueued_at = {job.name: call.ended for call in enqueues if call.ids for job in call.jobs}
    last_payloads = {job.key: job.name for call in enqueues if call.ids for job in call.jobs if job.key}
    over = [group for group, depth in depths.items() if depth > cap(group)]

    violations = {
        "lost": [job_id for job_id in names if job_id not in unfinished and _is_lost(job_id, by_id, history.stored)],
        "never sent": [
            *(h.lease.id for h in holdings if (h.lease.name, h.lease.queue) not in possible),
            *(h.lease.id for h in holdings if h.lease.name != names[h.lease.id] and not _is_debounced(h, sent)),
            *(job_id for job_id in history.stored if job_id not in names and job_id not in unfinished),
        ],
        "stored twice": [name for name, count in Counter(names.values()).items() if count > 1],
        "batch stored in part": [
            call.jobs[0].name
            for call in enqueues
            if call.outcome == "unknown" and len({job.name in by_name for job in call.jobs if not job.key}) > 1
        ],
        "double lease": [job_id for job_id, held in by_id.items() if _has_double_lease(held)],
        "delivered after an accepted ack": [job_id for job_id, held in by_id.items() if _came_back(held)],
        "group out of order": [str(group) for group in over if cap(group) == 1],
        "group cap exceeded": [str(group) for group in over if cap(group) > 1],
        "concurrency exceeded": [q for q, peak in peaks.items() if peak > history.limits[q].concurrency],
        "rate exceeded": [q for q, burst in bursts.items() if burst > history.limits[q].rate_limit["jobs"]],
        "shared limit exceeded": [f"{name} {most}" for name, _, most, allowed in shared if most > allowed],
        "group's rate exceeded": [str(group) for group, (most, allowed) in paces.items() if most > allowed],
        "group's share exceeded": [str(group) for group, (most, allowed) in shares.items() if most > allowed],
        "group starved": [str(group) for group in shares if _was_starved(group, members, enqueued_at, groups)],
        "group's delay ignored": [str(group) for group, held in of_group.items() if _delay_was_ignored(held)],
        "time limit exceeded": [h.lease.id for h in holdings if _outlasted(h, history.limits[h.lease.queue])],
        "last payload did not run": [
            *(name for name in last_payloads.values() if name not in by_name),
            *(h.lease.name for h in holdings if h.lease.name != names[h.lease.id] and _is_debounced(h, sent)),
        ],
        "left stuck": [f"{job_id} {history.stored[job_id]}" for job_id in sorted(unfinished)],
        "log line lost or repeated": _wrong_lines(history, holdings),
        "entries outlived their job": history.orphans,
        "wrong counts": list(_wrong_counts(history)),
        "failed for want of Redis": _failed_for_want_of_redis(history),
        "unexpected replies": [call.detail for call in history.calls if call.outcome == "unexpected"],
    }
    seen = {
        "faults": len(history.faults),
        "jobs accepted": len(accepted),
        "jobs moved": sum(call.affected for call in history.calls if isinstance(call, Move)),
        "log lines": len(history.logged or ()),
        "deliveries": len(holdings),
        "recovered": len(by_id.keys() - accepted.keys()),
        "duplicated": sum(map(_was_duplicated, by_id.values())),
        "stale settlements refused": sum(settle.outcome == "refused" for settle in settles),
        "calls of unknown outcome": len({call.started for call in history.calls if call.outcome == "unknown"}),
        "most reserved under concurrency": max(peaks.values(), default=0),
        "most in a rate's window": max(bursts.values(), default=0),
        "most reserved under a shared limit": max((most for _, of, most, _ in shared if of == "places"), default=0),
        "most units in a shared window": max((most for _, of, most, _ in shared if of == "units"), default=0),
        "most in a group's window": max((most for most, _ in paces.values()), default=0),
        "most running of a group": max((most for most, _ in shares.values()), default=0),
        "payloads replaced": sum(bool(job.key) and name not in by_name for name, job in sent.items()),
        "most admitted of a group": max(depths.values(), default=0),
    }
    for part, checker in ((history.workflows, workflows), (history.durable, durable), (history.timed, timed)):
        if part:
            also_seen, also_violated = checker.check(part)
            seen, violations = seen | also_seen, violations | also_violated
    return Verdict(seen, violations)


def _grouped(things, key):
    groups = defaultdict(list)
    for thing in things:
        groups[key(thing)].append(thing)
    return groups


def _is_debounced(holding, sent):
    return holding.lease.name in sent and sent[holding.lease.name].key


def _is_lost(job_id, by_id, stored):
    """A job that no longer waits must have been finished by a worker, and be stored as that worker left it."""
    endings = {_FINISHES[s.verb] for held in by_id.get(job_id, ()) for s in held.settlements if s.verb in _FINISHES}
    return job_id not in stored or stored[job_id][1] not in endings


def _has_double_lease(held):
    for earlier, later in combinations(sorted(held, key=lambda holding: holding.lease.attempt), 2):
        if earlier.lease.attempt == later.lease.attempt:  # only a release gives an attempt back
            if earlier.first_tried("release") == later.first_tried("release") == math.inf:
                return True
        elif any(settle.started > later.call.ended for settle in earlier.accepted()):
            return True
    return _most_at_once(held) > 1


def _came_back(held):
    return any(
        other.lease.attempt > holding.lease.attempt or other.call.started > ack.ended
        for holding in held
        for ack in holding.accepted("ack")
        for other in held
    )


def _was_duplicated(held):
    """Delivered again although no worker had handed it back. At-least-once delivery allows that."""
    return sum(holding.first_tried("fail", "back_off", "release") == math.inf for holding in held) > 1


def _most_at_once(holdings):
    steps = sorted(step for holding in holdings for start, end in holding.spans() for step in ((start, 1), (end, -1)))
    most = now = 0
    for _, change in steps:
        now += change
        most = max(most, now)
    return most


def _shared_use(history, by_queue, sent):
    """Yields a shared limit's name, a measure, the most that its queues certainly used of it, and what it allows."""
    for name, limit in history.shared_limits.items():
        held = [h for queue, settings in history.limits.items() if name in settings.limits for h in by_queue[queue]]
        if places := limit.get("concurrency"):
            yield name, "places", _most_at_once(held), places
        if rate := limit.get("rate_limit"):
            most = _most_within(held, rate["per_seconds"], lambda holding: sent[holding.lease.name].cost)
            yield name, "units", most, rate["units"]


def _most_within(holdings, window, cost=lambda holding: 1):
    """A hand-out happened between the start of its lease and the arrival of its reply."""
    spans = sorted((h.lease.expires - h.lease.seconds, h.call.ended, cost(h)) for h in holdings)
    most = 0
    for first, (start, _, _) in enumerate(spans):
        closes = start + window - _ROUNDING
        begun = spans[first : bisect_left(spans, (closes,))]
        most = max(most, sum(units for _, end, units in begun if end < closes))
    return most


def _delay_was_ignored(holdings):
    """A delay was certainly in force from the answer to a back-off until that long after it was first tried."""
    delays = [
        (settle.ended + _ROUNDING, holding.first_tried("back_off") + BACK_OFF_SECONDS - _ROUNDING)
        for holding in holdings
        for settle in holding.accepted("back_off")
    ]
    return any(
        start < h.lease.expires - h.lease.seconds and h.call.ended < end for start, end in delays for h in holdings
    )


def _was_starved(group, members, enqueued_at, groups):
    """For a long time it had a job waiting and got no hand-out, while its queue's other groups got many."""
    own = sorted(holding.call.ended for held in members[group] for holding in held)
    others = sorted(
        holding.call.ended
        for other, jobs in members.items()
        if other != group and other[0] == group[0]
        for holding in chain(*jobs)
    )
    for job, held in zip(groups[group], members[group], strict=True):
        since, until = enqueued_at.get(job.name, math.inf), min((h.call.ended for h in held), default=math.inf)
        turns = [since, *own[bisect_left(own, since) : bisect_left(own, until)], until]
        for start, end in pairwise(turns):
            passed_by = others[bisect_left(others, start) : bisect_left(others, end)]
            # Only the seconds in which others were served count, so an outage does not.
            if len(set(map(int, passed_by))) >= _STARVED_SECONDS:
                return True
    return False


def _outlasted(holding, limits):
    lease = holding.lease
    last = max([lease.expires, *(extension.expires for extension in holding.accepted("extend"))])
    return last > lease.expires - lease.seconds + (limits.timeout_seconds or math.inf) + _ROUNDING


def _most_admitted(members):
    """The most that a delivered job and the unfinished jobs ahead of it came to. `members` are in order of arrival."""
    most, finishes = 0, []
    for held in members:
        if held:
            first = min(held, key=lambda holding: holding.call.ended)
            with_it = first.ahead_in_its_batch()
            # To set a record, it is enough to look at as many of the latest finishes as the record stands at.
            latest = heapq.nlargest(most + 1 + len(with_it), finishes)
            most = max(most, 1 + sum(end > first.call.ended and name not in with_it for end, name in latest))
        finish = min((holding.first_tried(*_FINISHES) for holding in held), default=math.inf)
        finishes.append((finish, held[0].lease.name if held else ""))
    return most


def _wrong_lines(history, holdings):
    if history.logged is None:
        return []
    stored = Counter(history.logged)
    accepted = (settle for holding in holdings for settle in holding.accepted() if settle.has_log)
    promised = {log_line(settle.verb, settle.token)["message"] for settle in accepted}
    return sorted({line for line, count in stored.items() if count > 1} | (promised - stored.keys()))


def _wrong_counts(history):
    stored = Counter(history.stored.values())
    for counts in history.counts:
        told = Counter({(queue, state): count for queue, states in counts.items() for state, count in states.items()})
        for key in sorted({*told, *stored}):
            if told[key] != stored[key]:
                yield f"{key}: {told[key]} counted, {stored[key]} stored"


def _failed_for_want_of_redis(history):
    """Faults never overlap, so a call within one of Redis has no other excuse."""
    failed = [call for call in history.calls if call.outcome == "unknown"]
    return [
        f"{fault.name}: {call.detail}"
        for fault in history.faults
        if fault.name.startswith("Redis")
        for call in failed
        if fault.started < call.started and call.ended < fault.ended
    ]
