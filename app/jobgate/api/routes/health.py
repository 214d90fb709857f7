from jobgate.api.operation import Call, Router
from jobgate.service.views import View
from jobgate.wire.topology import Health

router = Router("Health")


@router.add("GET /healthz", "nobody", Health)
async def healthz(call: Call) -> View:
    """Check that the process answers. Touches nothing."""
    return {"status": "ok"}


@router.add("GET /readyz", "nobody", Health, "database_unavailable", "shutting_down")
async def readyz(call: Call) -> View:
    """Check that the gateway can reach its database. Redis does not matter."""
    await call.gateway.db.refresh()
    return {"status": "ok"}
