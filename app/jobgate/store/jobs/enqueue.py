"""Storing new jobs. Several calls share a transaction, and each is taken or refused as a whole."""

import secrets
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager

from msgspec import UNSET, Struct, UnsetType, field
from sqlalchemy import bindparam, select

from jobgate.rules.access import Caller
from jobgate.rules.catalog import Catalog
from jobgate.rules.errors import Problem, no_such
from jobgate.rules.jobs import admission, fifo_repeats, transitions
from jobgate.rules.jobs.admission import Destination
from jobgate.rules.jobs.job import Job, digest, unique_lock
from jobgate.rules.times import DAY
from jobgate.rules.workflows import members
from jobgate.rules.workflows.members import Membership
from jobgate.store.jobs import changes, held_keys, idempotency
from jobgate.store.jobs.idempotency import ANY_CONTENT, Fingerprint, KeyId, Record
from jobgate.store.jobs.quotas import Usage
from jobgate.store.jobs.rows import load
from jobgate.store.records import catalog
from jobgate.store.schema.columns import among, by_ids
from jobgate.store.schema.tables import by_index
from jobgate.store.schema.tables import jobs as table
from jobgate.store.transaction import Tx
from jobgate.wire.fields import State
from jobgate.wire.jobs import NewJob

_HOLDERS = by_index(select(table.c.unique_lock, table.c.id), "unique").where(
    table.c.tenant == bindparam("tenant"), among(table.c.unique_lock, "locks"), table.c.unique_lock.is_not(None)
)
_STATES = select(table.c.id, table.c.state).where(*by_ids(table))


class Outdated(Exception):
    """The catalog has changed what these jobs were checked against, so they must be checked again."""


class EnqueueCall(Struct, frozen=True):
    """One call of a producer."""

    caller: Caller
    jobs: Sequence[NewJob]
    key: str | None = None  # an idempotency key for the whole call
    pointer: str | Sequence[str] = ""  # where job number {} sits in the request, or where each does
    traceparent: str | None = None
    dry_run: bool = False
    # SQS's de-duplication: its jobs' keys last this long, and a job with a known key is a repeat whatever it holds.
    deduplicate_for: int | None = None
    makes_queues: bool = True
    bounds_waiting: bool = True  # whether `max_waiting` holds for it; `max_queues` always does

    def pointer_to(self, index: int) -> str:
        return self.pointer.format(index) if isinstance(self.pointer, str) else self.pointer[index]


class CheckedCall(Struct, frozen=True):
    """A call, with what was found out about its jobs before the transaction, under `catalog`."""

    call: EnqueueCall
    catalog: Catalog
    destinations: Sequence[Destination]  # one for each job
    refusals: Mapping[int, Problem] = {}  # by index; each holds unless that job is a repeat
    memberships: Sequence[Membership | None] = ()  # one for each job, if any is to join a workflow

    def membership(self, index: int) -> Membership | None:
        return self.memberships[index] if self.memberships else None

    def jobs(self) -> Iterator[tuple[NewJob, Destination]]:
        return zip(self.call.jobs, self.destinations, strict=True)


class Receipt(Struct, gc=False):
    id: str
    queue: str
    state: State | None = None
    duplicate: bool = False
    replaced: bool | UnsetType = UNSET  # set for a job that was sent to replace


class Plan(Struct):
    """What a transaction knows and is going to store. All of it only grows, so a call is undone by cutting it back."""

    now: int
    catalog: Catalog
    ids: Iterator[str]
    records: dict[KeyId, Record]
    stored_holders: dict[str, str]  # jobs' ids, by the unique locks that they hold
    to_replace: dict[str, Job]  # by id, those of them that a job was sent to replace
    holders: dict[str, str] = {}  # the same for the new jobs
    new: list[Job] = []
    replacements: list[tuple[str, Job]] = []  # a holder's id, and its repeat
    recorded: set[KeyId] = set()  # those of `records` that are stored already
    receipts: dict[str, list[Receipt]] = {}  # by tenant
    usage: Usage = field(default_factory=Usage)

    def holder(self, lock: str, replaces: bool) -> str | None:
        """A job that has been handed out is too late to replace, so that repeat takes over the key as a new job."""
        stored = self.stored_holders.get(lock)
        if stored and replaces:
            job = self.to_replace.get(stored)
            if job is None or not transitions.may_be_replaced(job):
                stored = None
        return self.holders.get(lock, stored)

    @contextmanager
    def all_or_nothing(self, keep: bool) -> Iterator[None]:
        """Undoes what is planned within, if that raises or is not to be kept."""
        records, holders = len(self.records), len(self.holders)
        new, replacements = len(self.new), len(self.replacements)
        kept = False
        try:
            yield
            kept = keep
        finally:
            if not kept:
                while len(self.records) > records:
                    self.records.popitem()
                while len(self.holders) > holders:
                    self.holders.popitem()
                del self.new[new:], self.replacements[replacements:]


def holders_of(tx: Tx, tenant: str, locks: Collection[str]) -> dict[str, str]:
    """The ids of the jobs that hold these unique locks."""
    return dict(map(tuple, tx.rows(_HOLDERS, tenant=tenant, locks=locks))) if locks else {}


def enqueue(tx: Tx, calls: Sequence[CheckedCall]) -> list[list[Receipt] | Exception]:
    """Gives each call its receipts, or the Problem or Outdated that refused it."""
    plan = begin_plan(tx, calls)
    outcomes = [plan_call(tx, checked, plan) for checked in calls]
    store_plan(tx, plan)
    return outcomes


def plan_call(tx: Tx, checked: CheckedCall, plan: Plan) -> list[Receipt] | Exception:
    """Adds a call's jobs to the plan, or returns what refused them. `store_plan` fills in the receipts' states."""
    try:
        with plan.all_or_nothing(keep=not checked.call.dry_run):
            first = len(plan.new)
            receipts = _plan_jobs(tx, checked, plan)
            call = checked.call
            plan.usage.admit(tx, call.caller.tenant, plan.new[first:], not call.dry_run, call.bounds_waiting)
    except (Problem, Outdated) as refusal:
        return refusal
    for sent, receipt in zip(checked.call.jobs, receipts, strict=True):
        if sent.on_duplicate == "replace":
            receipt.replaced = receipt.replaced is True
    plan.receipts.setdefault(checked.call.caller.tenant, []).extend(receipts)
    return receipts


def store_plan(tx: Tx, plan: Plan) -> None:
    for tenant, queue in {(job.tenant, job.queue) for job in plan.new}:
        catalog.ensure_queue(tx, tenant, queue)
    _replace(tx, plan)
    changes.insert(tx, plan.new)
    _fill_in_states(tx, plan.receipts, plan.new)
    idempotency.insert(tx, {key: record for key, record in plan.records.items() if key not in plan.recorded})


def _replace(tx: Tx, plan: Plan) -> None:
    """If a reserve has had a holder meanwhile, the save conflicts, and the next try makes a new job."""
    for job_id, job in list(plan.to_replace.items()):
        if job_id not in tx.stored or tx.stored[job_id].revision != job.revision:  # this transaction has changed it
            del plan.to_replace[job_id]
            plan.to_replace |= load(tx, job.tenant, [job_id])
    if plan.replacements:
        holders = {**plan.to_replace, **{job.id: job for job in plan.new}}
        for job_id, repeat in plan.replacements:
            transitions.replace(holders[job_id], repeat, plan.now)
    for job in plan.to_replace.values():
        if job.unique_lock in plan.holders:
            transitions.give_up_unique_key(job)
    changes.save(tx, plan.to_replace.values())


def begin_plan(tx: Tx, calls: Sequence[CheckedCall], workflow_keys: Collection[KeyId] = ()) -> Plan:
    """Starts a transaction's plan, by looking up the idempotency keys and unique keys of all its calls at once."""
    keys = set(workflow_keys)
    locks: dict[str, set[str]] = defaultdict(set)  # by tenant
    replacing: dict[str, set[str]] = defaultdict(set)
    for checked in calls:
        tenant = checked.call.caller.tenant
        if checked.call.key:
            keys.add((tenant, digest(checked.call.key)))
        for sent, destination in checked.jobs():
            if sent.idempotency_key:
                keys.add(_key_of(tx.catalog, checked.call, sent, destination))
            if sent.unique_key:
                locks[tenant].add(lock := unique_lock(tenant, destination.queue, sent.unique_key))
                keys.add((tenant, lock))
                if sent.on_duplicate == "replace":
                    replacing[tenant].add(lock)
    records = idempotency.find(tx, keys)
    holders = {lock: job_id for tenant in locks for lock, job_id in holders_of(tx, tenant, locks[tenant]).items()}
    to_replace: dict[str, Job] = {}
    for tenant, own in sorted(replacing.items()):
        found = load(tx, tenant, [holders[lock] for lock in own if lock in holders])
        to_replace |= {job.id: job for job in found.values() if job.unique_lock in own}
    now = tx.now()
    ids = _IDS.take(now, sum(len(checked.destinations) for checked in calls))
    return Plan(now, tx.catalog, ids, records, holders, to_replace, recorded=set(records))


def _key_of(known: Catalog, call: EnqueueCall, sent: NewJob, destination: Destination) -> KeyId:
    """SQS's keys end when their queue is emptied, which only a transaction's own catalog is sure to know."""
    tenant = call.caller.tenant
    if call.deduplicate_for and sent.idempotency_key:
        return tenant, fifo_repeats.as_stored(sent.idempotency_key, known.queue(tenant, destination.queue).sqs)
    return tenant, digest(sent.idempotency_key)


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


def new_id(now: int) -> str:
    return next(_IDS.take(now, 1))


def _plan_jobs(tx: Tx, checked: CheckedCall, plan: Plan) -> list[Receipt]:
    call, tenant = checked.call, checked.call.caller.tenant
    if checked.catalog.revision != tx.catalog.revision and not all(
        destination.same_as(admission.destination(tx.catalog, tenant, sent)) for sent, destination in checked.jobs()
    ):
        raise Outdated
    for destination in () if call.makes_queues else checked.destinations:
        if not tx.catalog.has_queue(tenant, destination.queue):
            raise no_such("queue", destination.queue)
    if call.key:
        key = tenant, digest(call.key)
        prints = [_fingerprint(*pair, checked.membership(index)) for index, pair in enumerate(checked.jobs())]
        asked = Fingerprint(digest(*(p.as_sent for p in prints)), digest(*(p.as_routed for p in prints)))
        if (earlier := _repeat(plan, call.caller, key, asked)) is not None:
            return earlier
    receipts: list[Receipt] = []
    for index, (sent, destination) in enumerate(checked.jobs()):
        try:
            receipts.append(_plan_job(checked, index, sent, destination, plan))
            if sent.cost > 1 and (receipts[-1].replaced or not receipts[-1].duplicate):
                admission.check_cost(tx.catalog, tenant, destination.queue, sent.cost)
        except Problem as problem:
            raise problem.under(call.pointer_to(index)) from None
    if call.key:
        plan.records[key] = Record(*asked, [(receipt.id, receipt.queue) for receipt in receipts])
    return receipts


def _plan_job(checked: CheckedCall, index: int, sent: NewJob, destination: Destination, plan: Plan) -> Receipt:
    call, membership = checked.call, checked.membership(index)
    admission.check_debounce(sent)
    if sent.unique_for_seconds:
        admission.check_unique_for(sent)
    tenant, run_at = call.caller.tenant, admission.start_time(sent, plan.now)
    if sent.idempotency_key:
        key = _key_of(plan.catalog, call, sent, destination)
        asked = ANY_CONTENT if call.deduplicate_for else _fingerprint(sent, destination, membership)
        if earlier := _repeat(plan, call.caller, key, asked):
            return earlier[0]
    job = transitions.create(next(plan.ids), tenant, sent, destination, call.traceparent, run_at, plan.now)
    replaces = sent.on_duplicate == "replace"
    holder = job.unique_lock and plan.holder(job.unique_lock, replaces)
    if held := job.unique_lock and plan.records.get((tenant, job.unique_lock)):
        receipt = Receipt(*held.jobs[0], duplicate=True)
    elif holder and not replaces:
        receipt = Receipt(holder, job.queue, duplicate=True)
    elif refusal := destination.refusal or checked.refusals.get(index):
        raise refusal
    elif holder:
        receipt = Receipt(holder, job.queue, duplicate=True, replaced=True)
        plan.replacements.append((holder, job))
    else:
        receipt = Receipt(job.id, job.queue)
        if membership:
            members.join(job, sent, membership, plan.now)
        plan.new.append(job)
        if job.unique_lock:
            plan.holders[job.unique_lock] = job.id
            if job.unique_for:
                plan.records[tenant, job.unique_lock] = held_keys.record(job, plan.now)
    if sent.idempotency_key:
        plan.records[key] = Record(*asked, [(receipt.id, receipt.queue)], call.deduplicate_for or DAY)
    return receipt


def _fingerprint(job: NewJob, destination: Destination, membership: Membership | None) -> Fingerprint:
    content = digest(job.version, job.payload or "null")
    if membership:  # a job that is elsewhere cannot stand for one of this step
        content = digest(content, membership.workflow.id, membership.step)
    sent, routed = (job.queue or "", job.type), (destination.queue, destination.type)
    as_sent = digest(*sent, content)
    return Fingerprint(as_sent, as_sent if routed == sent else digest(*routed, content))


def _repeat(plan: Plan, caller: Caller, key: KeyId, asked: Fingerprint) -> list[Receipt] | None:
    """The receipts for what an earlier call with this key made, or None if the key is new."""
    other, advice = "another queue, type, version, payload or step", "Resend the same job, or use a new key"
    made = idempotency.made_before(plan.records.get(key), asked, other, advice)
    for _, queue in made or ():  # the type may have been routed elsewhere then
        caller.check_job_queue(queue)
    return None if made is None else [Receipt(job_id, queue, duplicate=True) for job_id, queue in made]


def _fill_in_states(tx: Tx, by_tenant: Mapping[str, list[Receipt]], inserted: list[Job]) -> None:
    """A new job's state is known only once its group has placed it, and a repeat's has to be read."""
    states = {job.id: job.state for job in inserted}
    for tenant, receipts in by_tenant.items():
        if others := {receipt.id for receipt in receipts if receipt.duplicate}.difference(states):
            states |= {row.id: row.state for row in tx.rows(_STATES, of_tenant=tenant, ids=others)}
        for receipt in receipts:
            receipt.state = states.get(receipt.id)
