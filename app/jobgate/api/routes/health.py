from jobgate.api.operation import Call, Router
from jobgate.api.replies import Reply
from jobgate.service.views import View
from jobgate.wire.topology import Health

router = Router("Health")
# The None takes away the JSON that FastAPI assumes.
_CONTENT = {"text/plain": {"schema": {"type": "string"}}, "application/json": None}
_TEXT = {"responses": {"200": {"description": "The metrics", "content": _CONTENT}}}


@router.add("GET /healthz", "nobody", Health)
async def healthz(call: Call) -> View:
    """Check that the process answers. Touches nothing."""
    return {"status": "ok"}


@router.add("GET /readyz", "nobody", Health, "database_unavailable", "shutting_down")
async def readyz(call: Call) -> View:
    """Check that the gateway can reach its database. Redis does not matter."""
    await call.gateway.db.refresh()
    return {"status": "ok"}


@router.add("GET /metrics", "metrics", {200: None}, extra=_TEXT)
async def metrics(call: Call) -> Reply:
    """Read the metrics of every tenant, in Prometheus's text format."""
    from jobgate.api.metrics_text import exposition  # a gateway that is never scraped need not load the library

    return Reply(await exposition(call.gateway, call.metrics), media_type=b"text/plain; version=0.0.4; charset=utf-8")
