"""Making, finding, changing and emptying queues."""

from collections.abc import Callable, Iterable, Mapping

from msgspec.structs import replace

from jobgate.rules.catalog import Catalog, Queue
from jobgate.rules.cursors import page
from jobgate.rules.errors import Problem
from jobgate.rules.jobs.job import OUTSTANDING, UNFINISHED
from jobgate.rules.jobs.transitions import EXPIRED
from jobgate.service.catalog import queues
from jobgate.service.jobs import bulk
from jobgate.service.views import View
from jobgate.sqs import requests
from jobgate.sqs.access import SqsCall
from jobgate.sqs.errors import SqsError, invalid
from jobgate.sqs.queue_attributes import (
    attributes_of,
    is_fifo,
    may_delay,
    name_in,
    new_queue,
    read_attributes,
    url,
    with_attributes,
)
from jobgate.store.jobs import availability
from jobgate.store.records import counts
from jobgate.store.transaction import Tx
from jobgate.wire.fields import Paging
from jobgate.wire.operations import Filter

_DELETE_TRIES = 5


async def create(call: SqsCall, request: requests.CreateQueue) -> View:
    """Makes a queue if it is missing. Frameworks call this at every start, so one that exists costs no write."""
    name, given = request.queue_name, read_attributes(request.attributes)
    call.caller.check_queue(name)

    def wanted(catalog: Catalog) -> Queue:
        known = catalog.all(call.caller.tenant, Queue)
        if name not in known:
            new = with_attributes(name, new_queue(name, given, call.gateway.db.now()), given, known)
            return _tagged(new, request.tags)
        asked = with_attributes(name, known[name], given, known)
        if replace(asked, sqs=replace(asked.sqs, echoed=known[name].sqs.echoed)) != known[name]:
            raise SqsError("QueueNameExists", f"The queue {name} already exists, with other attributes.")
        return known[name]

    catalog = await call.gateway.db.refresh()
    if wanted(catalog) is not catalog.all(call.caller.tenant, Queue).get(name):
        await queues.save(call.gateway, call.caller, name, lambda tx: wanted(tx.catalog), dict(request.attributes))
    return {"QueueUrl": url(call.origin, name)}


async def get_url(call: SqsCall, request: requests.GetQueueUrl) -> View:
    name, _ = await call.queue(request.queue_name, fresh=True)
    return {"QueueUrl": url(call.origin, name)}


async def list_queues(call: SqsCall, request: requests.ListQueues) -> View:
    known = (await call.gateway.db.refresh()).all(call.caller.tenant, Queue)
    listing = _listing(call, request, "QueueUrls", (n for n in known if n.startswith(request.queue_name_prefix)))
    return listing if listing["QueueUrls"] else {}


async def list_dead_letter_sources(call: SqsCall, request: requests.ListDeadLetterSourceQueues) -> View:
    name, _ = await call.queue(request.queue_url, fresh=True)
    sources = queues.dead_letter_sources(call.gateway.db.catalog, call.caller.tenant, name)
    return _listing(call, request, "queueUrls", sources)


def _listing(call: SqsCall, request: requests.Paged, field: str, names: Iterable[str]) -> View:
    paging = Paging(limit=request.max_results or 1000, cursor=request.next_token)
    try:
        shown, cursor = page(filter(call.caller.sees, names), str, paging)
    except Problem:
        raise invalid("NextToken is not one that this action gave out.") from None
    more = {"NextToken": cursor} if cursor and request.max_results else {}
    return {field: [url(call.origin, name) for name in shown], **more}


async def get_attributes(call: SqsCall, request: requests.GetQueueAttributes) -> View:
    name, queue = await call.queue(request.queue_url, fresh=True)
    held = await call.gateway.db.read(
        lambda tx: availability.count(tx, (call.caller.tenant, name), may_delay(queue, tx.now()))
    )
    attributes = attributes_of(name, queue, held, call.region, request.attribute_names)
    return {"Attributes": attributes} if attributes else {}


async def set_attributes(call: SqsCall, request: requests.SetQueueAttributes) -> View:
    given = read_attributes(request.attributes)

    def revise(tx: Tx, name: str, old: Queue) -> Queue:
        new = with_attributes(name, old, given, tx.catalog.all(call.caller.tenant, Queue))
        return old if new == old else replace(new, sqs=replace(new.sqs, modified_at=tx.now()))

    return await _change(call, request, revise, dict(request.attributes))


async def list_tags(call: SqsCall, request: requests.OnQueue) -> View:
    _, queue = await call.queue(request.queue_url, fresh=True)
    return {"Tags": queue.sqs.tags} if queue.sqs.tags else {}


async def tag(call: SqsCall, request: requests.TagQueue) -> View:
    changes = {"Tags": request.tags}
    return await _change(call, request, lambda tx, name, old: _tagged(old, old.sqs.tags | request.tags), changes)


async def untag(call: SqsCall, request: requests.UntagQueue) -> View:
    def revise(tx: Tx, name: str, old: Queue) -> Queue:
        return _tagged(old, {key: value for key, value in old.sqs.tags.items() if key not in request.tag_keys})

    return await _change(call, request, revise, {"Tags": dict.fromkeys(request.tag_keys)})


def _tagged(queue: Queue, tags: Mapping[str, str]) -> Queue:
    if len(tags) > requests.MAX_TAGS:
        raise invalid(f"A queue has at most {requests.MAX_TAGS} tags, and this would make {len(tags)}.")
    return replace(queue, sqs=replace(queue.sqs, tags=dict(tags)))


async def _change(
    call: SqsCall, request: requests.OnQueue, revise: Callable[[Tx, str, Queue], Queue], changes: View
) -> View:
    caller, name = call.caller, name_in(request.queue_url)
    await queues.save(
        call.gateway, caller, name, lambda tx: revise(tx, name, queues.existing(tx.catalog, caller, name)), changes
    )
    return {}


async def purge(call: SqsCall, request: requests.OnQueue) -> View:
    name, _ = await call.queue(request.queue_url, fresh=True)
    await bulk.purge_queue(call.gateway, call.caller, Filter(queue=name), UNFINISHED, "PurgeQueue")
    if (await call.gateway.db.read(lambda tx: counts.of_tenant(tx, call.caller.tenant, [name]))).total()["failed"]:
        expired = Filter(queue=name, error_code=EXPIRED.code)
        await bulk.purge_queue(call.gateway, call.caller, expired, bulk.FAILED, "PurgeQueue")
    if is_fifo(name):
        await _change(call, request, _without_memory_of_repeats, {"MessageDeduplicationIds": None})
    return {}


def _without_memory_of_repeats(tx: Tx, name: str, old: Queue) -> Queue:
    return replace(old, sqs=replace(old.sqs, emptied_at=tx.now()))


async def delete(call: SqsCall, request: requests.OnQueue) -> View:
    name, _ = await call.queue(request.queue_url, fresh=True)
    queues.check_may_delete(call.gateway.db.catalog, call.caller, name)
    await queues.check_no_members(call.gateway, call.caller, name)
    for tries_left in reversed(range(_DELETE_TRIES)):
        await bulk.purge_queue(call.gateway, call.caller, Filter(queue=name), OUTSTANDING, "DeleteQueue")
        try:
            await queues.delete(call.gateway, call.caller, name)
            break
        except Problem as problem:  # a message may have arrived since the purge
            if problem.code != "queue_not_empty" or not tries_left:
                raise
    return {}
