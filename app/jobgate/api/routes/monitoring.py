from typing import Annotated

from fastapi import APIRouter, Response

from jobgate.api.dependencies import (
    CanProduce,
    CanRead,
    Operation,
    json_body,
    query_string,
)
from jobgate.api.responses import Json
from jobgate.service import topology
from jobgate.service.catalog import producers
from jobgate.wire.fields import Freshness, Name, Paging
from jobgate.wire.topology import NewProducer, Producer, Producers, Topology

router = APIRouter(tags=["Topology"], route_class=Operation)


@router.get("/v1/topology", response_model=Topology)
async def get_topology(call: CanRead, query: Annotated[Freshness, query_string(Freshness)]) -> Response:
    """See producers, queues and workers, and what is wrong between them."""
    return Json(await topology.topology(call.gateway, call.caller, query.fresh))


@router.get("/v1/producers", response_model=Producers)
async def list_producers(call: CanRead, query: Annotated[Paging, query_string(Paging)]) -> Response:
    """List the declared producers."""
    return Json(await producers.list_producers(call.gateway, call.caller, query))


@router.put("/v1/producers/{name}", response_model=Producer)
async def put_producer(call: CanProduce, name: Name, body: Annotated[NewProducer, json_body(NewProducer)]) -> Response:
    """Declare a producer, so that its queue is known to need workers."""
    return Json(await producers.put(call.gateway, call.caller, name, body))


@router.delete("/v1/producers/{name}", status_code=204)
async def delete_producer(call: CanProduce, name: Name) -> None:
    """Withdraw a producer's declaration."""
    await producers.delete(call.gateway, call.caller, name)
