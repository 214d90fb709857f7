from typing import Annotated

from fastapi import APIRouter, Depends, Response
from fastapi.responses import PlainTextResponse

from jobgate.api.dependencies import Access, Call, Operation, open_gateway, resources_of
from jobgate.api.replies import refusals
from jobgate.api.responses import Json
from jobgate.service.gateway import Gateway
from jobgate.telemetry.exposition import exposition
from jobgate.wire.topology import Health

router = APIRouter(tags=["Health"], route_class=Operation)


@router.get("/healthz", response_model=Health)
async def healthz() -> Response:
    """Check that the process answers. Touches nothing."""
    return Json({"status": "ok"})


@router.get("/readyz", response_model=Health, responses=refusals("database_unavailable", "shutting_down"))
async def readyz(gateway: Annotated[Gateway, Depends(open_gateway)]) -> Response:
    """Check that the gateway can write to its database. Redis does not matter."""
    await gateway.readiness.check()
    return Json({"status": "ok"})


@router.get("/metrics", response_class=PlainTextResponse, response_description="The metrics")
async def metrics(call: Annotated[Call, Depends(Access(only="metrics"))]) -> Response:
    """Read the metrics of every tenant, in Prometheus's text format."""
    text = await exposition(call.gateway, resources_of(call.request.scope).metrics)
    return Response(text, media_type="text/plain; version=0.0.4")
