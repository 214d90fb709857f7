"""Storing new jobs. Several calls share a transaction, and each is taken or refused as a whole."""

import secrets
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import islice, repeat

from msgspec import Struct
from sqlalchemy import select

from jobgate.rules import admission, transitions
from jobgate.rules.admission import Route, Run
from jobgate.rules.catalog import Catalog
from jobgate.rules.errors import Problem, at
from jobgate.rules.job import Job, digest, unique_lock
from jobgate.rules.times import from_datetime
from jobgate.store import arrivals, catalog, idempotency
from jobgate.store.arrivals import Arrivals
from jobgate.store.columns import among
from jobgate.store.idempotency import KeyId, Record
from jobgate.store.rows import by_index
from jobgate.store.schema import jobs as table
from jobgate.store.transaction import Tx
from jobgate.wire.fields import State
from jobgate.wire.jobs import NewJob

_HOLDERS = by_index(
    select(table.c.unique_lock, table.c.id).where(
        among(table.c.unique_lock, "locks"), table.c.unique_lock.is_not(None)
    ),
    "unique",
)
_STATES = select(table.c.id, table.c.state).where(among(table.c.id, "ids"))


class Outdated(Exception):
    """The catalog has changed what these jobs were checked against, so they must be checked again."""


class Submission(Struct):
    """One call's jobs, routed under `catalog`.

    `refusals` are by index, and hold unless that job is a repeat. Where there are any, each job is a run of its own.
    """

    tenant: str
    runs: Sequence[Run]
    catalog: Catalog
    refusals: Mapping[int, Problem] = {}
    key: str | None = None  # an idempotency key for the whole call
    pointer: str = ""  # where job number {} sits in the request
    traceparent: str | None = None
    dry_run: bool = False


class Receipt(Struct, gc=False):
    id: str
    queue: str
    state: State | None = None
    duplicate: bool = False


class _Plan(Struct):
    """What a transaction knows and is going to store. All of it only grows, so a call is undone by cutting it back."""

    now: int
    ids: Iterator[str]
    records: dict[KeyId, Record]
    holders: dict[str, str]
    new: list[Arrivals] = []

    def mark(self) -> tuple[int, int, int]:
        return len(self.records), len(self.holders), len(self.new)

    def undo(self, mark: tuple[int, int, int]) -> None:
        while len(self.records) > mark[0]:
            self.records.popitem()
        while len(self.holders) > mark[1]:
            self.holders.popitem()
        del self.new[mark[2] :]


def holders_of(tx: Tx, locks: Collection[str]) -> dict[str, str]:
    """The ids of the jobs that hold these unique locks."""
    return dict(map(tuple, tx.rows(_HOLDERS, locks=locks))) if locks else {}


def enqueue(tx: Tx, submissions: Sequence[Submission]) -> list[list[Receipt] | Exception]:
    firsts = [(s.tenant, run.route.queue, run.jobs[0]) for s in submissions for run in s.runs]
    keys = {(tenant, digest(job.idempotency_key)) for tenant, _, job in firsts if job.idempotency_key}
    keys |= {(s.tenant, digest(s.key)) for s in submissions if s.key}
    locks = {unique_lock(tenant, queue, job.unique_key) for tenant, queue, job in firsts if job.unique_key}
    records, holders = idempotency.find(tx, keys), holders_of(tx, locks)
    now = tx.now()
    ids = _IDS.take(now, sum(len(run.jobs) for s in submissions for run in s.runs))
    plan = _Plan(now, ids, dict(records), holders)
    outcomes: list[list[Receipt] | Exception] = []
    for submission in submissions:
        mark = plan.mark()
        try:
            outcomes.append(_plan_call(tx, submission, plan))
        except (Problem, Outdated) as refusal:
            outcomes.append(refusal)
        if submission.dry_run or isinstance(outcomes[-1], Exception):
            plan.undo(mark)
    for tenant, queue in {(new.first.tenant, new.first.queue) for new in plan.new}:
        catalog.ensure_queue(tx, tenant, queue)
    idempotency.insert(tx, {key: record for key, record in plan.records.items() if key not in records})
    arrivals.insert(tx, plan.new)
    if unknown := [r for outcome in outcomes if isinstance(outcome, list) for r in outcome if r.state is None]:
        _fill_in_states(tx, unknown, plan.new)
    return outcomes


class _Ids:
    """An id is its moment of arrival, which orders jobs and keeps inserts together, and 72 random bits."""

    _next = 0

    def take(self, now: int, count: int) -> Iterator[str]:
        # A batch uses a microsecond a job, so the next transaction may start before those are over.
        first = self._next if 0 < self._next - now < 1_000_000 else now
        self._next = first + count
        chances = secrets.token_bytes(9 * count).hex(" ", 9).split()
        return map("%014x%s".__mod__, enumerate(chances, first))


_IDS = _Ids()


def _plan_call(tx: Tx, call: Submission, plan: _Plan) -> list[Receipt]:
    if call.catalog.revision != tx.catalog.revision:
        _check_routes(tx, call)
    if call.key:
        key = call.tenant, digest(call.key)
        prints = [_fingerprints(job, run.route) for run in call.runs for job in run.jobs]
        asked = digest(*(p[0] for p in prints)), digest(*(p[1] for p in prints))
        if (earlier := _repeat(plan, key, asked)) is not None:
            return earlier
    receipts: list[Receipt] = []
    try:
        for index, run in enumerate(call.runs):
            receipts += _plan_run(call, run, call.refusals.get(index), plan)
    except Problem as problem:
        raise problem.under(call.pointer.format(len(receipts))) from None
    if call.key:
        plan.records[key] = Record(*asked, [(receipt.id, receipt.queue) for receipt in receipts])
    return receipts


def _check_routes(tx: Tx, call: Submission) -> None:
    if not all(run.route.same_as(admission.route(tx.catalog, call.tenant, run.jobs[0])) for run in call.runs):
        raise Outdated


def _plan_run(call: Submission, run: Run, refusal: Problem | None, plan: _Plan) -> list[Receipt]:
    sent, route = run.jobs[0], run.route
    run_at = admission.start_time(sent, plan.now)
    if sent.idempotency_key:
        key, asked = (call.tenant, digest(sent.idempotency_key)), _fingerprints(sent, route)
        if earlier := _repeat(plan, key, asked):
            return earlier[:1]
    lock = unique_lock(call.tenant, route.queue, sent.unique_key) if sent.unique_key else None
    if lock and lock in plan.holders:
        receipts = [Receipt(plan.holders[lock], route.queue, duplicate=True)]
    elif refusal := route.refusal or refusal:
        raise refusal
    else:
        ids = list(islice(plan.ids, len(run.jobs)))
        job = _new_job(call, sent, route, ids[0], plan.now)
        transitions.wait_until(job, run_at, plan.now)
        if lock:
            job.unique_key, job.unique_while, job.unique_lock = sent.unique_key, sent.unique_while, lock
            plan.holders[lock] = job.id
        plan.new.append(Arrivals(job, ids, run.jobs))
        state = None if sent.group else job.state  # its group may yet block it
        receipts = list(map(Receipt, ids, repeat(route.queue), repeat(state)))
    if sent.idempotency_key:
        plan.records[key] = Record(*asked, [(receipts[0].id, route.queue)])
    return receipts


def _new_job(call: Submission, sent: NewJob, route: Route, job_id: str, now: int) -> Job:
    job = Job(job_id, call.tenant, route.queue, route.type, sent.version, "ready", -sent.priority, now, now, 0)
    job.max_attempts, job.traceparent, job.sensitive = sent.max_attempts, call.traceparent, route.sensitive
    job.group_key = sent.group
    if sent.expires_at:
        job.expires_at = from_datetime(sent.expires_at)
    return job


def _fingerprints(job: NewJob, route: Route) -> tuple[str, str]:
    content = digest(job.version, job.payload or "null")
    return digest(job.queue or "", job.type, content), digest(route.queue, route.type, content)


def _repeat(plan: _Plan, key: KeyId, asked: tuple[str, str]) -> list[Receipt] | None:
    record = plan.records.get(key)
    if record is None:
        return None
    if record.as_sent != asked[0] and record.as_routed != asked[1]:
        raise at(
            "/idempotency_key",
            "This idempotency key was used in the last 24 hours for another queue, type, version or payload. "
            "Resend the same job, or use a new key.",
            "idempotency_key_reused",
        )
    return [Receipt(job_id, queue, duplicate=True) for job_id, queue in record.jobs]


def _fill_in_states(tx: Tx, receipts: list[Receipt], planned: list[Arrivals]) -> None:
    states = {new.first.id: new.first.state for new in planned}
    if others := {receipt.id for receipt in receipts if receipt.duplicate}.difference(states):
        states.update(map(tuple, tx.rows(_STATES, ids=others)))
    for receipt in receipts:
        receipt.state = states.get(receipt.id)
