from jobgate.api.operation import ADMIN, READERS, Call, Router
from jobgate.service import types
from jobgate.service.views import View
from jobgate.wire.fields import Freshness, FreshPaging, TypeName, Version
from jobgate.wire.types import JobType, JobTypes, TypeChange, TypeVersion, VersionChange

router = Router("Types")


@router.add("GET /v1/types", READERS, JobTypes)
async def list_types(call: Call, query: FreshPaging) -> View:
    """List the job types that are registered or have been seen."""
    return await types.list_types(call.gateway, call.caller, query)


@router.add("GET /v1/types/{type}", READERS, JobType)
async def get_type(call: Call, type: TypeName, query: Freshness) -> View:
    """Read a type, and whether each version is safe to write or to retire."""
    return await types.get(call.gateway, call.caller, type)


@router.add("PUT /v1/types/{type}", ADMIN, JobType)
async def put_type(call: Call, type: TypeName, body: TypeChange) -> View:
    """Register a type, or replace its description. Its versions stay."""
    return await types.change(call.gateway, call.caller, type, body, whole=True)


@router.add("PATCH /v1/types/{type}", ADMIN, JobType)
async def change_type(call: Call, type: TypeName, body: TypeChange) -> View:
    """Change part of a type's description."""
    return await types.change(call.gateway, call.caller, type, body, whole=False)


@router.add("DELETE /v1/types/{type}", ADMIN, None, "version_in_use")
async def delete_type(call: Call, type: TypeName) -> None:
    """Delete a type that no unfinished or failed job and no schedule has."""
    await types.delete(call.gateway, call.caller, type)


@router.add("PUT /v1/types/{type}/versions/{version}", ADMIN, TypeVersion, "version_in_use", "schema_incompatible")
async def put_version(call: Call, type: TypeName, version: Version, body: VersionChange) -> View:
    """Register a version of a type, or replace its schema and status."""
    return await types.change_version(call.gateway, call.caller, type, version, body, whole=True)


@router.add("PATCH /v1/types/{type}/versions/{version}", ADMIN, TypeVersion, "version_in_use", "schema_incompatible")
async def change_version(call: Call, type: TypeName, version: Version, body: VersionChange) -> View:
    """Change a version's schema or status."""
    return await types.change_version(call.gateway, call.caller, type, version, body, whole=False)
