"""Keys and what they allow, and tenants with their quotas."""

from datetime import datetime
from typing import Annotated, Literal

from pydantic import Field

from jobgate.wire.fields import GLOB_PATTERN, Key, Listing, Reply, Request, Time, example
from jobgate.wire.queues import Quota

Scope = Literal["produce", "consume", "observe", "operate", "admin"]
Glob = Annotated[str, Field(min_length=1, max_length=128, pattern=GLOB_PATTERN)]


class NewKey(Request):
    model_config = example({"name": "checkout", "scopes": ["produce"], "queues": ["orders.*"]})

    name: Key
    scopes: list[Scope] = Field(min_length=1, max_length=5)
    queues: list[Glob] | None = Field(None, min_length=1, max_length=100, description="By default every queue.")
    sqs: bool = Field(False, description="Also make credentials for programs that speak Amazon SQS's protocol.")
    expires_at: Time | None = Field(None, description="When it stops working. By default never.")


class KeyInfo(Reply):
    id: str
    name: str
    scopes: list[Scope]
    queues: list[str] | None
    created_at: datetime
    expires_at: datetime | None = None
    last_used_at: datetime | None = Field(None, description="To within an hour.")
    sqs: bool = False


class CreatedKey(KeyInfo):
    key: str = Field(description="Shown only this once.")
    access_key_id: str | None = Field(None, description="With `sqs`. Shown only this once.")
    secret_access_key: str | None = Field(None, description="With `sqs`. Shown only this once.")
    sqs_endpoint: str | None = Field(None, description="With `sqs`, if the gateway has `JOBGATE_PUBLIC_URL`.")


class Keys(Listing):
    keys: list[KeyInfo]


class Identity(Reply):
    tenant: str
    scopes: list[Scope]
    queues: list[str] | None
    key_name: str
    key_id: str | None = Field(None, description="Null for the root key, and in open mode.")
    expires_at: datetime | None = None
    root: bool
    open_mode: bool


class TenantChange(Request):
    """Only the fields given change, and `null` removes a quota."""

    model_config = example({"max_waiting": 100_000, "max_queues": 50})

    max_waiting: Quota | None = Field(None, description="Most delayed, ready and blocked jobs in all its queues.")
    max_queues: Quota | None = None


class TenantUsage(Reply):
    waiting: int
    queues: int


class TenantQuotas(Reply):
    name: str
    max_waiting: int | None
    max_queues: int | None
    usage: TenantUsage


class Tenant(Reply):
    name: str
    max_waiting: int | None = None
    max_queues: int | None = None


class Tenants(Listing):
    tenants: list[Tenant]
