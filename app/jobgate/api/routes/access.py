from typing import Annotated

from fastapi import APIRouter, Response

from jobgate.api.dependencies import (
    AnyKey,
    IsAdmin,
    Operation,
    json_body,
    query_string,
)
from jobgate.api.responses import Json
from jobgate.service.catalog import access
from jobgate.wire.access import CreatedKey, Identity, Keys, NewKey
from jobgate.wire.fields import Paging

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
            "root": caller.root,
            "open_mode": caller.open_mode,
        }
    )


@router.post("/v1/keys", status_code=201, response_model=CreatedKey)
async def create_key(call: IsAdmin, body: Annotated[NewKey, json_body(NewKey)]) -> Response:
    """Make a key. Its secret is shown only this once."""
    return Json(await access.create(call.gateway, call.caller, body), 201)


@router.get("/v1/keys", response_model=Keys)
async def list_keys(call: IsAdmin, query: Annotated[Paging, query_string(Paging)]) -> Response:
    """List the tenant's keys."""
    return Json(await access.list_keys(call.gateway, call.caller, query))


@router.delete("/v1/keys/{key_id}", status_code=204)
async def revoke_key(call: IsAdmin, key_id: str) -> None:
    """Revoke a key, on every gateway within 2 seconds."""
    await access.revoke(call.gateway, call.caller, key_id)
