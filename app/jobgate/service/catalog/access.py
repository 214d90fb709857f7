"""Who may use the gateway, and how much: keys, and tenants with their quotas."""

import secrets

from msgspec.structs import replace

from jobgate.rules import quotas
from jobgate.rules.access import Caller, access_key_id, new_secret, secret_access_key, secret_digest
from jobgate.rules.catalog import AccessKey, patched
from jobgate.rules.cursors import page
from jobgate.rules.errors import Problem, invalid_field, no_such
from jobgate.rules.jobs.job import digest
from jobgate.rules.preconditions import Precondition, Tagged, quotas_tag
from jobgate.rules.times import from_datetime, rfc3339, rfc3339_or_none
from jobgate.service import audit, views
from jobgate.service.gateway import Gateway
from jobgate.store.jobs import idempotency
from jobgate.store.jobs.idempotency import Fingerprint, Record
from jobgate.store.records import catalog, counts, events, memos
from jobgate.store.transaction import Tx
from jobgate.wire.access import NewKey, TenantChange
from jobgate.wire.fields import Paging


def _key_view(key_id: str, key: AccessKey, last_used_at: int | None = None) -> views.View:
    return {
        "id": key_id,
        "name": key.name,
        "scopes": key.scopes,
        "queues": key.queues,
        "created_at": rfc3339(key.created_at),
        "expires_at": rfc3339_or_none(key.expires_at),
        "last_used_at": rfc3339_or_none(last_used_at),
        "sqs": key.sqs,
    }


async def create_key(
    gateway: Gateway, caller: Caller, request: NewKey, makers_secret: bytes, once: str | None
) -> views.View:
    """Makes a key and returns its secret. That takes an admin key for all queues, so no key can make a stronger one.

    `once` is an idempotency key. Its record has the secret's seed, so that a resend gets the same answer.
    """
    caller.check_unnarrowed()
    if caller.open_mode:
        raise Problem("forbidden", "No key can be made in open mode. Start the gateway with JOBGATE_ROOT_KEY set.")
    now, expires_at = gateway.db.now(), from_datetime(request.expires_at) if request.expires_at else caller.expires_at
    if caller.expires_at and expires_at and expires_at > caller.expires_at:
        detail = f"expires_at cannot be after {rfc3339(caller.expires_at)}, when the key that makes this one expires."
        raise invalid_field("/expires_at", detail)
    scopes = list(dict.fromkeys(request.scopes))
    record_id, content = (caller.tenant, digest("key", caller.key_digest, once)), digest(request.model_dump_json())
    asked = Fingerprint(content, as_routed=content)

    def shown(key_id: str, key: AccessKey, secret: str) -> views.View:
        return _key_view(key_id, key) | {"key": secret} | (_sqs_credentials(gateway, key) if key.sqs else {})

    def write(tx: Tx) -> views.View:
        record = idempotency.find(tx, [record_id]).get(record_id) if once else None
        earlier = idempotency.made_before(record, asked, "a key with other settings", "Use a new one")
        [(key_id, seed)] = made = earlier or [("key_" + secrets.token_hex(8), secrets.token_hex(24))]
        secret = new_secret(makers_secret, f"{seed}{once}")
        if earlier:
            return shown(key_id, _made_earlier(tx, secret), secret)
        if expires_at is not None and expires_at <= now:
            raise invalid_field("/expires_at", f"expires_at must be in the future, and it is now {rfc3339(now)}.")
        if once:
            idempotency.insert(tx, {record_id: Record(*asked, made)})
        hashed = secret_digest(secret.encode())
        key = AccessKey(request.name, hashed, scopes, request.queues, now, request.sqs, expires_at)
        catalog.put(tx, caller.tenant, key_id, key)
        allowed = {"scopes": scopes, "queues": key.queues, "expires_at": rfc3339_or_none(expires_at)}
        audit.record(tx, caller, "key.created", None, subject_key_id=key_id, name=key.name, **allowed)
        return shown(key_id, key, secret)

    return await gateway.db.write(write, caller.tenant, exclusive=True)


def _made_earlier(tx: Tx, secret: str) -> AccessKey:
    if (found := tx.catalog.key(secret_digest(secret.encode()))) is None:
        detail = "This idempotency key made a key that has been revoked, or under another root key. Use a new one."
        raise Problem("idempotency_key_reused", detail)
    return found.key


def _sqs_credentials(gateway: Gateway, key: AccessKey) -> views.View:
    if gateway.settings.sqs_secret is None:
        raise invalid_field("/sqs", "SQS credentials need JOBGATE_SQS_SECRET, with the same value on every gateway.")
    public = access_key_id(key.digest)
    secret = secret_access_key(gateway.settings.sqs_secret.get_secret_value(), public)
    endpoint = {"sqs_endpoint": f"{url}/"} if (url := gateway.settings.public_url) else {}
    return {"access_key_id": public, "secret_access_key": secret} | endpoint


async def list_keys(gateway: Gateway, caller: Caller, paging: Paging) -> views.View:
    caller.check_unnarrowed()
    used = await gateway.db.refresh_with(lambda tx: memos.times(tx, "key_used", caller.tenant))
    keys = gateway.db.catalog.all(caller.tenant, AccessKey)
    ids, cursor = page(keys, lambda key_id: f"{keys[key_id].created_at:020}{key_id}", paging)
    return {"keys": [_key_view(key_id, keys[key_id], used.get(key_id)) for key_id in ids], "next_cursor": cursor}


async def revoke_key(gateway: Gateway, caller: Caller, key_id: str) -> None:
    caller.check_unnarrowed()

    def write(tx: Tx) -> None:
        if (key := tx.catalog.all(caller.tenant, AccessKey).get(key_id)) is None:
            raise no_such("key", key_id)
        catalog.remove(tx, caller.tenant, AccessKey, key_id)
        memos.clear(tx, "key_used", caller.tenant, key_id)
        audit.record(tx, caller, "key.revoked", None, subject_key_id=key_id, name=key.name)

    await gateway.db.write(write, caller.tenant, exclusive=True)


async def list_tenants(gateway: Gateway, paging: Paging) -> views.View:
    # A tenant whose queues have all been deleted may not be in the catalog.
    with_events = await gateway.db.refresh_with(gateway.db.reach.narrowed(events.latest))
    names, cursor = page({*gateway.db.catalog.tenants(), *with_events}, str, paging)
    return {"tenants": [views.named(name, gateway.db.catalog.quotas(name)) for name in names], "next_cursor": cursor}


async def get_tenant(gateway: Gateway, caller: Caller, tenant: str) -> Tagged:
    """Returns a tenant's quotas and usage. Any name has an answer, since a tenant is made on first use."""
    if not caller.root and (tenant != caller.tenant or caller.queues is not None):
        raise Problem("forbidden", "A tenant's quotas need the root key, or that tenant's admin key for all queues.")
    totals = await gateway.db.refresh_with(lambda tx: counts.totals(tx, tenant))
    used = quotas.usage(known := gateway.db.catalog, tenant, totals)
    usage = {"waiting": used["max_waiting"], "queues": used["max_queues"]}
    return Tagged(views.named(tenant, known.quotas(tenant)) | {"usage": usage}, quotas_tag(known.quotas(tenant)))


async def change_tenant(
    gateway: Gateway, root: Caller, tenant: str, request: TenantChange, only_if: Precondition
) -> Tagged:
    def write(tx: Tx) -> None:
        only_if.check(f"The tenant {tenant}", quotas_tag(tx.catalog.quotas(tenant)))
        save_quotas(tx, root, tenant, request)

    await gateway.db.write(write, tenant, exclusive=True)
    return await get_tenant(gateway, root, tenant)


def save_quotas(tx: Tx, root: Caller, tenant: str, request: TenantChange) -> None:
    old = tx.catalog.quotas(tenant)
    if (new := patched(old, request)) != old:
        catalog.put(tx, tenant, "", new)
        changes = request.model_dump(exclude_unset=True)
        audit.record(tx, replace(root, tenant=tenant), "tenant.changed", None, changes=changes)
