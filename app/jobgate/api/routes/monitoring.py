"""The routes that show whether all is well: topology with its declared producers, health checks and metrics."""

from typing import Annotated

from fastapi import APIRouter, Depends, Response
from fastapi.responses import PlainTextResponse

from jobgate.api.dependencies import Body, Operation, Query, open_gateway, resources_of
from jobgate.api.permissions import CanProduce, CanRead, CanScrape
from jobgate.api.replies import Json, refusals
from jobgate.service import topology
from jobgate.service.gateway import Gateway
from jobgate.telemetry.exposition import exposition
from jobgate.wire.fields import Freshness, Name, Paging
from jobgate.wire.topology import Health, NewProducer, Producer, Producers, Topology

topology_router = APIRouter(tags=["Topology"], route_class=Operation)
health_router = APIRouter(tags=["Health"], route_class=Operation)


@topology_router.get("/v1/topology", response_model=Topology)
async def get_topology(call: CanRead, query: Query[Freshness]) -> Response:
    """See producers, queues and workers, and what is wrong between them.

    `ok` is false when any diagnostic is an error. `expected_workers` is the sum over the queues that need workers.
    `transport` says whether Redis is configured (`selected`) and in use (`active`). The reply holds no payload, secret
    or connection string.

    Without `fresh`, counts may be about a second old, and a list of 100 or more workers 2 seconds old. If queues and
    workers number 1,000 or more together, the whole reply may be 5 seconds old, unless a setting has changed. Failures
    and refusals on other gateways show within a few seconds.

    For `queue_behind`, a moved job counts from its move. For `dead_letters`, a queue with over 100 ready jobs is judged
    by the first and the last. A worker's restart is no `duplicate_worker_id`. The first 500 messages of
    `queue_without_producer` name the nearest queue, if its name is similar.
    """
    return Json(await topology.topology(call.gateway, call.caller, query.fresh))


@topology_router.get("/v1/producers", response_model=Producers)
async def list_producers(call: CanRead, query: Query[Paging]) -> Response:
    """List the declared producers."""
    return Json(await topology.list_producers(call.gateway, call.caller, query))


@topology_router.put("/v1/producers/{name}", response_model=Producer)
async def put_producer(call: CanProduce, name: Name, body: Body[NewProducer]) -> Response:
    """Declare a producer, so that its queue is known to need workers.

    With `active` false the declaration stays, but no longer makes the queue need workers.
    """
    return Json(await topology.put_producer(call.gateway, call.caller, name, body))


@topology_router.delete("/v1/producers/{name}", status_code=204)
async def delete_producer(call: CanProduce, name: Name) -> None:
    """Withdraw a producer's declaration."""
    await topology.delete_producer(call.gateway, call.caller, name)


@health_router.get("/healthz", response_model=Health)
async def healthz() -> Response:
    """Check that the process answers. Touches nothing."""
    return Json({"status": "ok"})


@health_router.get("/readyz", response_model=Health, responses=refusals("database_unavailable", "shutting_down"))
async def readyz(gateway: Annotated[Gateway, Depends(open_gateway)]) -> Response:
    """Check that the gateway can write to its database. Redis does not matter."""
    await gateway.readiness.check()
    return Json({"status": "ok"})


@health_router.get("/metrics", response_class=PlainTextResponse, response_description="The metrics")
async def metrics(call: CanScrape) -> Response:
    """Read the metrics of every tenant, in Prometheus's text format.

    Under `--processes`, a process that is killed loses up to a second of counts.
    """
    text = await exposition(call.gateway, resources_of(call.request.scope).metrics)
    return Response(text, media_type="text/plain; version=0.0.4")
