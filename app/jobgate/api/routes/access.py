"""The routes for keys and tenants."""

from fastapi import APIRouter, Response

from jobgate.api.access import sent_secret
from jobgate.api.dependencies import Body, Operation, Query
from jobgate.api.permissions import AnyKey, IsAdmin, IsRoot
from jobgate.api.preconditions import OnlyIf, tagged
from jobgate.api.replies import Json, refusals
from jobgate.api.routes.jobs import header_key, resendable
from jobgate.rules.times import rfc3339_or_none
from jobgate.service.catalog import access
from jobgate.wire.access import CreatedKey, Identity, Keys, NewKey, TenantChange, TenantQuotas, Tenants
from jobgate.wire.fields import Name, Paging

router = APIRouter(tags=["Access"], route_class=Operation)


@router.get("/v1/whoami", response_model=Identity)
async def whoami(call: AnyKey) -> Response:
    """See what the key in use may do."""
    caller = call.caller
    return Json(
        {
            "tenant": caller.tenant,
            "scopes": sorted(caller.scopes),
            "queues": caller.queues,
            "key_name": caller.name,
            "key_id": caller.key_id,
            "expires_at": rfc3339_or_none(caller.expires_at),
            "root": caller.root,
            "open_mode": caller.open_mode,
        }
    )


@router.post(
    "/v1/keys",
    status_code=201,
    response_model=CreatedKey,
    responses=refusals("idempotency_key_reused"),
    openapi_extra=resendable("For 24 hours, the same call from the same caller gets the same key again."),
)
async def create_key(call: IsAdmin, body: Body[NewKey]) -> Response:
    """Make a key. Its secret is shown only this once."""
    made = await access.create_key(call.gateway, call.caller, body, sent_secret(call.request), header_key(call))
    return Json(made, 201)


@router.get("/v1/keys", response_model=Keys)
async def list_keys(call: IsAdmin, query: Query[Paging]) -> Response:
    """List the tenant's keys."""
    return Json(await access.list_keys(call.gateway, call.caller, query))


@router.delete("/v1/keys/{key_id}", status_code=204)
async def revoke_key(call: IsAdmin, key_id: str) -> None:
    """Revoke a key, on every gateway within 2 seconds."""
    await access.revoke_key(call.gateway, call.caller, key_id)


@router.get("/v1/tenants", response_model=Tenants)
async def list_tenants(call: IsRoot, query: Query[Paging]) -> Response:
    """List the tenants that have stored anything."""
    return Json(await access.list_tenants(call.gateway, query))


@router.get("/v1/tenants/{tenant}", response_model=TenantQuotas)
async def get_tenant(call: IsAdmin, tenant: Name) -> Response:
    """Read a tenant's quotas, and what it has used of them. An admin key for all queues may read its own tenant's."""
    return tagged(await access.get_tenant(call.gateway, call.caller, tenant))


@router.patch("/v1/tenants/{tenant}", response_model=TenantQuotas, responses=refusals("changed_meanwhile"))
async def change_tenant(call: IsRoot, tenant: Name, body: Body[TenantChange], only_if: OnlyIf) -> Response:
    """Change a tenant's quotas."""
    return tagged(await access.change_tenant(call.gateway, call.caller, tenant, body, only_if))
