from jobgate.api.operation import ADMIN, Call, Router
from jobgate.service import keys
from jobgate.service.views import View
from jobgate.wire.access import CreatedKey, Identity, Keys, NewKey, Tenants
from jobgate.wire.fields import Paging

router = Router("Access")


@router.add("GET /v1/whoami", "key", Identity)
async def whoami(call: Call) -> View:
    """See what the key in use may do."""
    caller = call.caller
    return {
        "tenant": caller.tenant,
        "scopes": sorted(caller.scopes),
        "queues": caller.queues,
        "key_name": caller.name,
        "root": caller.root,
        "open_mode": caller.open_mode,
    }


@router.add("POST /v1/keys", ADMIN, {201: CreatedKey})
async def create_key(call: Call, body: NewKey) -> View:
    """Make a key. Its secret is shown only this once."""
    return await keys.create(call.gateway, call.caller, body)


@router.add("GET /v1/keys", ADMIN, Keys)
async def list_keys(call: Call, query: Paging) -> View:
    """List the tenant's keys."""
    return await keys.list_keys(call.gateway, call.caller, query)


@router.add("DELETE /v1/keys/{key_id}", ADMIN, None)
async def revoke_key(call: Call, key_id: str) -> None:
    """Revoke a key, on every gateway within 2 seconds."""
    await keys.revoke(call.gateway, call.caller, key_id)


@router.add("GET /v1/tenants", "root", Tenants)
async def list_tenants(call: Call, query: Paging) -> View:
    """List the tenants that have stored anything."""
    return await keys.list_tenants(call.gateway, query)
