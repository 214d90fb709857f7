from typing import Annotated

from fastapi import APIRouter, Response

from jobgate.api.dependencies import (
    CanRead,
    IsAdmin,
    Operation,
    json_body,
    query_string,
)
from jobgate.api.replies import refusals
from jobgate.api.responses import Json
from jobgate.service.catalog import types
from jobgate.wire.fields import Freshness, FreshPaging, TypeName, Version
from jobgate.wire.types import JobType, JobTypes, TypeChange, TypeVersion, VersionChange

router = APIRouter(tags=["Types"], route_class=Operation)


@router.get("/v1/types", response_model=JobTypes)
async def list_types(call: CanRead, query: Annotated[FreshPaging, query_string(FreshPaging)]) -> Response:
    """List the job types that are registered or have been seen."""
    return Json(await types.list_types(call.gateway, call.caller, query))


@router.get("/v1/types/{type}", response_model=JobType)
async def get_type(call: CanRead, type: TypeName, query: Annotated[Freshness, query_string(Freshness)]) -> Response:
    """Read a type, and whether each version is safe to write or to retire."""
    return Json(await types.get(call.gateway, call.caller, type))


@router.put("/v1/types/{type}", response_model=JobType)
async def put_type(call: IsAdmin, type: TypeName, body: Annotated[TypeChange, json_body(TypeChange)]) -> Response:
    """Register a type, or replace its description. Its versions stay."""
    return Json(await types.change(call.gateway, call.caller, type, body, whole=True))


@router.patch("/v1/types/{type}", response_model=JobType)
async def change_type(call: IsAdmin, type: TypeName, body: Annotated[TypeChange, json_body(TypeChange)]) -> Response:
    """Change part of a type's description."""
    return Json(await types.change(call.gateway, call.caller, type, body, whole=False))


@router.delete("/v1/types/{type}", status_code=204, responses=refusals("version_in_use"))
async def delete_type(call: IsAdmin, type: TypeName) -> None:
    """Delete a type that no unfinished or failed job and no schedule has."""
    await types.delete(call.gateway, call.caller, type)


@router.put(
    "/v1/types/{type}/versions/{version}",
    response_model=TypeVersion,
    responses=refusals("version_in_use", "schema_incompatible"),
)
async def put_version(
    call: IsAdmin, type: TypeName, version: Version, body: Annotated[VersionChange, json_body(VersionChange)]
) -> Response:
    """Register a version of a type, or replace its schema and status."""
    return Json(await types.change_version(call.gateway, call.caller, type, version, body, whole=True))


@router.patch(
    "/v1/types/{type}/versions/{version}",
    response_model=TypeVersion,
    responses=refusals("version_in_use", "schema_incompatible"),
)
async def change_version(
    call: IsAdmin, type: TypeName, version: Version, body: Annotated[VersionChange, json_body(VersionChange)]
) -> Response:
    """Change a version's schema or status."""
    return Json(await types.change_version(call.gateway, call.caller, type, version, body, whole=False))
