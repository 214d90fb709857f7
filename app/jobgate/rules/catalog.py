"""What operators have set up: queues, types, producers, keys and quotas, as an immutable snapshot."""

from collections.abc import Iterable, Mapping
from typing import Any, TypeVar

from msgspec import Struct, field
from msgspec.structs import replace
from pydantic import BaseModel

from jobgate.rules.errors import Names
from jobgate.wire.access import Scope
from jobgate.wire.queues import QUEUE_DEFAULTS
from jobgate.wire.types import Status


class Backoff(Struct, frozen=True):
    initial_seconds: float = QUEUE_DEFAULTS["retry"]["initial_seconds"]
    factor: float = QUEUE_DEFAULTS["retry"]["factor"]
    max_seconds: float = QUEUE_DEFAULTS["retry"]["max_seconds"]
    jitter: float = QUEUE_DEFAULTS["retry"]["jitter"]
    priority: int | None = None


class Rate(Struct, frozen=True):
    jobs: int
    per_seconds: float


class Limit(Struct, frozen=True):
    """One that queues share. Its rate counts units of cost."""

    concurrency: int | None = None
    rate_limit: Rate | None = None


class SqsSettings(Struct, frozen=True):
    """What SQS keeps for a queue and the native API has no setting for. Only calls in SQS's protocol read it."""

    created_at: int = 0
    modified_at: int = 0
    delay_seconds: int = 0
    wait_seconds: int = 0
    max_message_bytes: int = 1024 * 1024
    retention_seconds: int | None = None
    deduplicate_by_content: bool = False
    deduplication_scope: str = "queue"
    throughput_limit: str = "perQueue"
    tags: dict[str, str] = field(default_factory=dict)
    emptied_at: int = 0  # no message is a repeat of one that was sent before
    echoed: dict[str, str] = field(default_factory=dict)  # attributes that ask for nothing, kept to be read back


class Queue(Struct, frozen=True):
    paused: bool = False
    lease_seconds: float = QUEUE_DEFAULTS["lease_seconds"]
    timeout_seconds: float | None = None
    max_attempts: int = QUEUE_DEFAULTS["max_attempts"]
    retry: Backoff = Backoff()
    keep_succeeded_seconds: float = QUEUE_DEFAULTS["keep_succeeded_seconds"]
    keep_failed_seconds: float | None = None
    strict_types: bool = QUEUE_DEFAULTS["strict_types"]
    expected_workers: int = QUEUE_DEFAULTS["expected_workers"]
    max_waiting: int | None = None
    max_wait_seconds: float = 600
    concurrency: int | None = None
    rate_limit: Rate | None = None
    limits: tuple[str, ...] = ()
    group_running: int | None = None
    group_concurrency: int | None = None
    group_rate_limit: Rate | None = None
    group_ready: int | None = None
    dead_letter_queue: str | None = None
    sqs: SqsSettings = SqsSettings()

    def without_dead_letter_queue(self) -> "Queue":
        """For a queue that CreateQueue made, the limit on attempts was part of its RedrivePolicy."""
        return replace(self, dead_letter_queue=None, max_attempts=-1 if self.sqs.created_at else self.max_attempts)

    def keeps(self, finished_state: str) -> float | None:
        if finished_state == "cancelled":  # for long enough that a cancel can be undone
            return max(self.keep_succeeded_seconds, 3600)
        return self.keep_failed_seconds if finished_state == "failed" else self.keep_succeeded_seconds

    @property
    def limited(self) -> bool:
        """Whether a reserve may have to leave ready jobs where they are, for the sake of the queue's limits."""
        return self.concurrency is not None or self.rate_limit is not None or bool(self.limits)

    @property
    def group_settings(self) -> tuple[int | None, int | None, Rate | None, int | None]:
        """A queue takes grouped jobs if it has any of them."""
        return self.group_running, self.group_concurrency, self.group_rate_limit, self.group_ready


class Schema(Struct, frozen=True):
    text: str
    # A bound on the steps per byte of payload that a check can take; None if there is no useful one.
    weight: int | None


class Version(Struct, frozen=True):
    status: Status = "active"
    schema: Schema | None = None


class JobType(Struct, frozen=True):
    title: str | None = None
    queue: str | None = None
    link: str | None = None
    sensitive: bool = False
    alias_of: str | None = None
    timeout_seconds: float | None = None
    versions: dict[int, Version] = field(default_factory=dict)


class Producer(Struct, frozen=True):
    queue: str
    types: list[str]
    active: bool
    link: str | None


class AccessKey(Struct, frozen=True):
    name: str
    digest: str
    scopes: list[Scope]
    queues: list[str] | None
    created_at: int
    sqs: bool = False
    expires_at: int | None = None


class FiledKey(Struct, frozen=True):
    tenant: str
    id: str
    key: AccessKey


class Quotas(Struct, frozen=True):
    """A tenant's own, filed under the empty name."""

    max_waiting: int | None = None
    max_queues: int | None = None


class Site(Struct, frozen=True):
    """The deployment as a whole. It is filed under the empty tenant and name."""

    id: str = ""
    closed: bool = False
    pruned_through: int = 0  # the entries that were deleted up to this revision have left no row
    redis_scope: str = ""  # see `_renew_redis_scope` in service/lifecycle.py


Entry = Queue | Limit | JobType | Producer | AccessKey | Quotas | Site
E = TypeVar("E", bound=Entry)
S = TypeVar("S", bound=Struct)
Change = tuple[str, type[Entry], str, Entry | None]
KINDS: dict[str, type[Entry]] = {
    "queue": Queue,
    "limit": Limit,
    "type": JobType,
    "producer": Producer,
    "key": AccessKey,
    "quotas": Quotas,
    "site": Site,
}
DEFAULT_QUEUE = Queue()
_NO_QUOTAS = Quotas()
_NOTHING: dict[str, Any] = {}


class Catalog:
    """Never changed once made, so that transactions on other threads can read it freely."""

    def __init__(self, revision: int = 0, entries: dict[tuple[str, type], dict[str, Any]] | None = None) -> None:
        self.revision = revision
        self._entries = entries or {}
        self._keys: dict[str, FiledKey] | None = None
        self._type_names: dict[str, Names] = {}
        self._sensitive_types: dict[str, list[str]] = {}
        self._sharers: dict[str, dict[str, list[str]]] = {}
        self.queues_by_key: dict[object, list[str]] = {}  # worked out by rules/access.py
        self.destinations: dict[object, Any] = {}  # worked out by rules/jobs/admission.py
        self.site: Site = self.all("", Site).get("", Site())

    def all(self, tenant: str, kind: type[E]) -> Mapping[str, E]:
        return self._entries.get((tenant, kind), _NOTHING)

    def queue(self, tenant: str, name: str) -> Queue:
        """A queue's settings; the defaults if it does not exist yet."""
        queue: Queue = self._entries.get((tenant, Queue), _NOTHING).get(name, DEFAULT_QUEUE)
        return queue

    def has_queue(self, tenant: str, name: str) -> bool:
        return name in self.all(tenant, Queue)

    def sharers(self, tenant: str) -> Mapping[str, list[str]]:
        """For each limit that any queue names, those queues."""
        if not self.all(tenant, Limit):
            return _NOTHING
        if tenant not in self._sharers:
            found: dict[str, list[str]] = {}
            for name, queue in sorted(self.all(tenant, Queue).items()):
                for limit in queue.limits:
                    found.setdefault(limit, []).append(name)
            self._sharers[tenant] = found
        return self._sharers[tenant]

    def quotas(self, tenant: str) -> Quotas:
        return self.all(tenant, Quotas).get("", _NO_QUOTAS)

    def job_type(self, tenant: str, name: str) -> JobType | None:
        return self._entries.get((tenant, JobType), _NOTHING).get(name)

    def version(self, tenant: str, name: str, number: int) -> Version | None:
        """None unless that version of the type is registered."""
        entry = self.job_type(tenant, name)
        return entry.versions.get(number) if entry else None

    def type_names(self, tenant: str) -> Names:
        if tenant not in self._type_names:
            self._type_names[tenant] = Names(self.all(tenant, JobType))
        return self._type_names[tenant]

    def is_sensitive(self, tenant: str, name: str) -> bool:
        return (entry := self.job_type(tenant, name)) is not None and entry.sensitive

    def sensitive_types(self, tenant: str) -> list[str]:
        if tenant not in self._sensitive_types:
            self._sensitive_types[tenant] = [
                name for name, entry in self.all(tenant, JobType).items() if entry.sensitive
            ]
        return self._sensitive_types[tenant]

    def key(self, digest: str) -> FiledKey | None:
        """The key that a secret's digest belongs to."""
        if self._keys is None:
            self._keys = {
                key.digest: FiledKey(tenant, key_id, key)
                for tenant in self.tenants()
                for key_id, key in self.all(tenant, AccessKey).items()
            }
        return self._keys.get(digest)

    def tenants(self) -> list[str]:
        return sorted({tenant for tenant, _ in self._entries if tenant})

    def updated(self, revision: int, changes: Iterable[Change]) -> "Catalog":
        copied: dict[tuple[str, type], dict[str, Any]] = {}
        for tenant, kind, name, entry in changes:
            if (tenant, kind) not in copied:
                copied[tenant, kind] = dict(self.all(tenant, kind))
            if entry is None:
                copied[tenant, kind].pop(name, None)
            else:
                copied[tenant, kind][name] = entry
        return Catalog(revision, {key: named for key, named in (self._entries | copied).items() if named})


def patched(current: S, change: BaseModel, **instead: Any) -> S:
    """Changes the fields given, and `null` restores a field's default."""
    default = type(current)()
    given = {name: instead.get(name, getattr(change, name)) for name in change.model_fields_set}
    return replace(
        current, **{name: getattr(default, name) if value is None else value for name, value in given.items()}
    )
