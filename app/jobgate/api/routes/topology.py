from jobgate.api.operation import READERS, Call, Router
from jobgate.service import topology
from jobgate.service.views import View
from jobgate.wire.fields import Freshness, Name, Paging
from jobgate.wire.topology import NewProducer, Producer, Producers, Topology

router = Router("Topology")


@router.add("GET /v1/topology", READERS, Topology)
async def get_topology(call: Call, query: Freshness) -> View:
    """See producers, queues and workers, and what is wrong between them."""
    return await topology.topology(call.gateway, call.caller, query.fresh)


@router.add("GET /v1/producers", READERS, Producers)
async def list_producers(call: Call, query: Paging) -> View:
    """List the declared producers."""
    return await topology.list_producers(call.gateway, call.caller, query)


@router.add("PUT /v1/producers/{name}", ("produce",), Producer)
async def put_producer(call: Call, name: Name, body: NewProducer) -> View:
    """Declare a producer, so that its queue is known to need workers."""
    return await topology.put_producer(call.gateway, call.caller, name, body)


@router.add("DELETE /v1/producers/{name}", ("produce",), None)
async def delete_producer(call: Call, name: Name) -> None:
    """Withdraw a producer's declaration."""
    await topology.delete_producer(call.gateway, call.caller, name)
