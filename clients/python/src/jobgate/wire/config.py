"""Checking a set of changes to the configuration before any of them is made."""

from pydantic import Field

from jobgate.wire.access import TenantChange
from jobgate.wire.fields import MAX_JOBS, Name, Request, TypeName, Version, example
from jobgate.wire.limits import NewLimit
from jobgate.wire.queues import QueueChange
from jobgate.wire.schedules import NewSchedule
from jobgate.wire.topology import NewProducer
from jobgate.wire.types import TypeChange, VersionChange

MAX_CHANGES = MAX_JOBS  # of each kind


class PlannedTenant(Request):
    name: Name
    body: TenantChange


class PlannedLimit(Request):
    name: Name
    body: NewLimit


class PlannedQueue(Request):
    name: Name
    body: QueueChange


class PlannedType(Request):
    name: TypeName
    body: TypeChange


class PlannedVersion(Request):
    name: TypeName
    version: Version
    body: VersionChange


class PlannedProducer(Request):
    name: Name
    body: NewProducer


class PlannedSchedule(Request):
    name: Name
    body: NewSchedule


class PlannedChanges(Request):
    """They are tried in the order of these fields. Each `body` is that of the resource's own PATCH or PUT."""

    model_config = example({"queues": [{"name": "mail", "body": {"max_attempts": 5}}]})

    tenants: list[PlannedTenant] = Field([], max_length=MAX_CHANGES)
    delete_schedules: list[Name] = Field([], max_length=MAX_CHANGES)
    delete_producers: list[Name] = Field([], max_length=MAX_CHANGES)
    limits: list[PlannedLimit] = Field([], max_length=MAX_CHANGES)
    queues: list[PlannedQueue] = Field([], max_length=MAX_CHANGES)
    types: list[PlannedType] = Field([], max_length=MAX_CHANGES)
    versions: list[PlannedVersion] = Field([], max_length=MAX_CHANGES)
    producers: list[PlannedProducer] = Field([], max_length=MAX_CHANGES)
    schedules: list[PlannedSchedule] = Field([], max_length=MAX_CHANGES)
