"""Acks, failures, releases and extensions, applied in the order in which they were sent.

An ack is tried without reading its job. If the statement passes over it, the next round reads the job, to find out
whether it is a repeat, is late or is to be refused. Every other settlement reads its job first, as does
an ack with a log.
"""

from collections import defaultdict
from collections.abc import Sequence
from copy import copy

from msgspec import Struct

from jobgate.rules.access import Caller
from jobgate.rules.catalog import Limit
from jobgate.rules.errors import Problem, no_such_job
from jobgate.rules.jobs import log_lines, transitions
from jobgate.rules.jobs.job import Acked, Job, QueueId
from jobgate.store.calls.durable import Saving
from jobgate.store.calls.follow_ups import AckedWithJobs, FollowUpPlan, FollowUps
from jobgate.store.jobs import changes, groups
from jobgate.store.jobs.enqueue import Receipt
from jobgate.store.jobs.rows import load, storable_ids
from jobgate.store.records import counts, limits
from jobgate.store.records.locks import lock_queues
from jobgate.store.transaction import Tx
from jobgate.wire.work import Ack, ErrorReport, Extend, Fail, Release

_MOST_QUEUES = 200  # a narrowed key's queues go with its acks; with more, reading the jobs first costs less


class Lapse(Release):
    """Ends a lease as if its time were up. SQS has this in place of a failure and a release."""


Action = Ack | Fail | Release | Extend
Settlement = tuple[str, Action]  # a job's id, and what to do with it
Settled = Job | Acked | AckedWithJobs | Problem


class Item(Struct):
    """A settlement within a transaction, and at the end what became of it.

    The collector has to track it, because a refusal's traceback leads back to it.
    """

    caller: Caller
    job_id: str
    action: Action
    follow_ups: FollowUps | Problem | None
    outcome: Job | Acked | Problem | None = None
    enqueued: list[Receipt] | None = None


def settle(tx: Tx, tenant: str, items: Sequence[Item]) -> None:
    """Gives each item its outcome, and arranges the groups that the jobs have left."""
    reads_all = tx.lock_on_read
    while items:
        _Round(tx, tenant, items, reads_all).run()
        items, reads_all = [item for item in items if item.outcome is None], True


class _Round:
    """Applies the items. An ack that follows a change of its job waits for the next round, as does all after an ack."""

    def __init__(self, tx: Tx, tenant: str, items: Sequence[Item], reads_all: bool) -> None:
        self._tx, self._tenant, self._items = tx, tenant, items
        reading = items if reads_all else list(filter(self._needs_its_job, items))
        self._read = {item.job_id for item in reading}
        self._jobs = jobs = load(tx, tenant, storable_ids(self._read))
        ending = [jobs[item.job_id] for item in reading if item.job_id in jobs and type(item.action) is not Extend]
        lock_queues(tx, {(tenant, job.queue) for job in ending if job.group_key})  # before any workflow or job
        carrying = [(jobs[item.job_id], item.follow_ups) for item in reading if item.follow_ups and item.job_id in jobs]
        self._follow_ups = FollowUpPlan(tx, tenant, carrying) if carrying else None
        self._saving = Saving(tx, tenant, ((jobs[each.job_id], each.action) for each in reading if each.job_id in jobs))
        self._room: dict[QueueId, int] = {}
        self._delays: dict[QueueId, dict[str, int]] = defaultdict(dict)  # until when, by group

    def _needs_its_job(self, item: Item) -> bool:
        if not isinstance(item.action, Ack) or item.follow_ups or item.action.log:
            return True
        return item.caller.queues is not None and len(item.caller.own_queues(self._tx.catalog) or ()) > _MOST_QUEUES

    def run(self) -> None:
        tx, acks, closed = self._tx, dict[str, Item](), set[str]()
        for item in self._items:
            if item.job_id not in closed:
                goes_ahead = item.job_id not in self._read or self._decide(item, self._jobs.get(item.job_id))
                if goes_ahead:
                    acks[item.job_id] = item
                if item.outcome is None:
                    closed.add(item.job_id)
        self._ack(acks)
        for queue, until in sorted(self._delays.items()):
            groups.delay(tx, queue, until)
        changes.save(tx, [job for job in self._jobs.values() if job.id not in acks])
        self._saving.drop_replaced()
        if self._follow_ups:
            self._follow_ups.store()

    def _ack(self, items: dict[str, Item]) -> None:
        loaded: dict[str, Ack] = {}
        by_key: dict[tuple[str, ...] | None, dict[str, Ack]] = defaultdict(dict)
        for job_id, item in items.items():
            assert isinstance(item.action, Ack)
            (loaded if job_id in self._read else by_key[item.caller.queues])[job_id] = item.action
        acked = changes.ack_loaded(self._tx, self._tenant, self._jobs, loaded)
        for acks in by_key.values():
            caller = items[next(iter(acks))].caller
            acked += changes.ack(self._tx, self._tenant, acks, caller.own_queues(self._tx.catalog))
        for job in acked:
            items[job.id].outcome = job

    def _decide(self, item: Item, job: Job | None) -> bool:
        """Returns whether the item is an ack that goes ahead now. Any other gets its outcome, unless it has to wait."""
        try:
            if job is None:
                raise no_such_job(item.job_id)
            item.caller.check_job_queue(_queue_of_lease(item.caller, job, item.action.lease_token))
            if not isinstance(item.action, Ack):
                self._apply(job, item.action)
                item.outcome = copy(job) if isinstance(item.action, Extend) else job  # a later item may end the lease
                return False
            repeated = transitions.is_repeated_ack(job, item.action.lease_token)
            if not repeated and job != self._tx.stored[job.id]:
                return False
            if self._follow_ups and item.follow_ups:
                item.enqueued = self._follow_ups.take(job, repeated, item.follow_ups)
            if not repeated:
                self._log(job, item.action)
            item.outcome = job if repeated else None
        except Problem as problem:
            item.outcome = problem
        return item.outcome is None

    def _apply(self, job: Job, action: Fail | Release | Extend) -> None:
        tx, token, queue = self._tx, action.lease_token, (job.tenant, job.queue)
        settings, now = tx.catalog.queue(*queue), tx.now()
        if tx.catalog.is_sensitive(job.tenant, job.type):
            transitions.make_sensitive(job)
        holds = job.state == "reserved" and job.lease_token == token
        if action.checkpoints and (holds or (isinstance(action, Extend) and transitions.may_revive(job, token))):
            self._saving.check_room(job, action.checkpoints)
        if holds and not isinstance(action, Extend):
            self._keep(job, action)  # what it carries comes before the lease's end
        if isinstance(action, Extend):
            has_room = transitions.may_revive(job, token) and self._take_room(queue)
            transitions.extend(job, token, action.lease_seconds, action.progress, has_room, now)
            self._keep(job, action)
        elif isinstance(action, Lapse):
            transitions.lapse_early(job, token, settings, now)
        else:
            if isinstance(action, Fail):
                error = _error(action.error)
                until = transitions.fail(job, token, error, action.permanent, action.delay_seconds, settings, now)
            else:
                delay = 0 if self._saving.has_signal(job, action.until_signal) else action.delay_seconds
                until = transitions.release(job, token, delay, now, action.until_signal if delay else None)
            if action.delay_group and job.group_key and until > now:
                self._delays[queue][job.group_key] = max(until, self._delays[queue].get(job.group_key, 0))

    def _keep(self, job: Job, action: Fail | Release | Extend) -> None:
        self._log(job, action)
        if action.checkpoints:
            self._saving.save(job, action.checkpoints)

    def _log(self, job: Job, action: Action) -> None:
        tx = self._tx
        if action.log and not (job.sensitive or tx.catalog.is_sensitive(job.tenant, job.type)):
            tx.effects.activity[job.tenant, job.queue].log_lines += log_lines.add(job, action.log, tx.now())

    def _take_room(self, queue: QueueId) -> bool:
        """Whether the queue and its shared limits allow one more reserved job, which is then counted."""
        tx, (tenant, name) = self._tx, queue
        settings, locks = tx.catalog.queue(*queue), limits.locks_of(tx.catalog, queue)
        caps = {queue: (settings.concurrency, [name])} | {
            lock: (tx.catalog.all(tenant, Limit)[limit].concurrency, tx.catalog.sharers(tenant)[limit])
            for lock, limit in zip(locks, settings.limits, strict=True)
        }
        capped = [key for key, (concurrency, _) in caps.items() if concurrency]
        lock_queues(tx, capped)
        for key, (concurrency, names) in caps.items():
            if concurrency and key not in self._room:
                held = counts.ready_in(tx, tenant, names)
                self._room[key] = concurrency - sum(held[each].reserved for each in names)
        has_room = all(self._room[key] > 0 for key in capped)
        for key in capped:
            self._room[key] -= has_room
        return has_room


def _queue_of_lease(caller: Caller, job: Job, token: str) -> str:
    """A worker may still settle a job that has gone to a dead-letter queue, but not a hand-out from there."""
    handed_out_since = job.attempt > 0 and token == job.lease_token
    source = job.dead_letter_source
    return source if source and caller.sees(source) and not handed_out_since else job.queue


def _error(report: ErrorReport | str | None) -> transitions.Error:
    if not isinstance(report, ErrorReport):
        return transitions.Error("error", report or "")
    trace = "\n".join(report.trace) if isinstance(report.trace, list) else report.trace
    return transitions.Error(str(report.code), str(report.message), trace)
