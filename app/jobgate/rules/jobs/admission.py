"""Where a new job goes, and whether the registry lets it in."""

from msgspec import Struct
from msgspec.structs import replace

from jobgate.rules.catalog import Catalog, JobType, Limit, Schema
from jobgate.rules.errors import Problem, invalid_field, quoted
from jobgate.rules.times import SECOND, from_datetime, micros
from jobgate.wire.fields import TEN_YEARS
from jobgate.wire.jobs import NewJob

_MOST_REMEMBERED = 10_000


class Destination(Struct, frozen=True):
    """What the catalog says of one type, version and queue. A refusal waits here, because a repeat overrides it."""

    type: str
    queue: str
    sensitive: bool
    schema: Schema | None
    refusal: Problem | None

    def same_as(self, other: "Destination") -> bool:
        return replace(self, refusal=other.refusal) == other and str(self.refusal) == str(other.refusal)


def _alias_chain(catalog: Catalog, tenant: str, name: str) -> list[str]:
    """The name, then each that it stands for in turn. Aliases never loop: that is refused when one is saved."""
    names = [name]
    while (entry := catalog.job_type(tenant, names[-1])) and entry.alias_of:
        names.append(entry.alias_of)
    return names


def resolve_alias(catalog: Catalog, tenant: str, name: str) -> str:
    return _alias_chain(catalog, tenant, name)[-1]


def address(catalog: Catalog, tenant: str, sent_type: str, sent_queue: str | None) -> tuple[str, str]:
    """The type and the queue that a job is stored under."""
    names = _alias_chain(catalog, tenant, sent_type)
    routes = (entry.queue for name in reversed(names) if (entry := catalog.job_type(tenant, name)) and entry.queue)
    return names[-1], sent_queue or next(routes, "default")


def destination(catalog: Catalog, tenant: str, job: NewJob) -> Destination:
    """A destination with no refusal is remembered for as long as the catalog lasts."""
    key = tenant, job.type, job.version, job.queue, job.group is not None
    found: Destination | None = catalog.destinations.get(key)
    if found is None:
        found = destination_of(catalog, *key)
        if found.refusal is None and len(catalog.destinations) < _MOST_REMEMBERED:
            catalog.destinations[key] = found
    return found


def destination_of(
    catalog: Catalog, tenant: str, sent_type: str, version: int, sent_queue: str | None, grouped: bool
) -> Destination:
    name, queue = address(catalog, tenant, sent_type, sent_queue)
    entry = catalog.job_type(tenant, name)
    refusal = version_refusal(name, entry, version) or queue_refusal(catalog, tenant, queue, name, grouped)
    registered = catalog.version(tenant, name, version)
    sensitive = any(catalog.is_sensitive(tenant, one) for one in _alias_chain(catalog, tenant, sent_type))
    return Destination(name, queue, sensitive, registered.schema if registered else None, refusal)


def version_refusal(name: str, entry: JobType | None, version: int) -> Problem | None:
    if entry is None or not entry.versions:
        return None
    registered = entry.versions.get(version)
    if registered is not None and registered.status == "active":
        return None
    active = ", ".join(str(number) for number, v in sorted(entry.versions.items()) if v.status == "active") or "none"
    if registered is None:
        return invalid_field(
            "/version", f"{name} has no version {version}. Its active versions: {active}.", "unknown_version"
        )
    detail = f"Version {version} of {name} is {registered.status} and takes no new jobs. Active versions: {active}."
    return invalid_field("/version", detail, "version_closed")


def is_retired(catalog: Catalog, tenant: str, name: str, version: int) -> bool:
    return (registered := catalog.version(tenant, name, version)) is not None and registered.status == "retired"


def queue_refusal(catalog: Catalog, tenant: str, queue: str, type_name: str, grouped: bool) -> Problem | None:
    settings = catalog.queue(tenant, queue)
    if settings.strict_types and catalog.job_type(tenant, type_name) is None:
        close = catalog.type_names(tenant).nearest(type_name, cutoff=0.7)
        hint = f"Did you mean {quoted(close)}?" if close else f"Register it with PUT /v1/types/{type_name}."
        return invalid_field(
            "/type", f"The queue {queue} has strict_types, and {type_name} is unknown. {hint}", "unknown_type"
        )
    if grouped and not any(settings.group_settings):
        return invalid_field(
            "/group",
            f"The queue {queue} has no group_running, group_concurrency, group_rate_limit or group_ready, so it takes "
            f'no job with a group. Set one, as in PATCH /v1/queues/{queue} {{"group_running": 5}} for a share of the '
            'workers, or {"group_concurrency": 1} for order.',
        )
    return None


def check_cost(catalog: Catalog, tenant: str, queue: str, cost: int) -> None:
    for name in catalog.queue(tenant, queue).limits:
        if (rate := catalog.all(tenant, Limit)[name].rate_limit) and cost > rate.jobs:
            raise invalid_field(
                "/cost",
                f"A cost of {cost:,} could never fit: {queue} has the limit {name}, which allows {rate.jobs:,} units "
                f"in {rate.per_seconds:g} seconds. Split the job, or raise the limit.",
            )


def check_debounce(job: NewJob) -> None:
    if job.on_duplicate == "keep":
        if job.max_delay_seconds:
            raise invalid_field(
                "/max_delay_seconds", 'max_delay_seconds bounds a debounce. Add "on_duplicate": "replace".'
            )
    elif job.unique_key is None:
        raise invalid_field(
            "/unique_key", "on_duplicate is replace, so give a unique_key that says which job to replace."
        )
    elif job.unique_while == "unfinished" and "unique_while" in job.model_fields_set:
        raise invalid_field(
            "/unique_while",
            "on_duplicate is replace, which holds the key only while the job waits. Leave out unique_while.",
        )


def check_unique_for(job: NewJob) -> None:
    if job.unique_key is None:
        raise invalid_field("/unique_key", "unique_for_seconds says how long a key is held, so give a unique_key.")
    if job.on_duplicate == "replace":
        raise invalid_field(
            "/unique_for_seconds",
            "unique_for_seconds drops every repeat, and on_duplicate replace keeps the last. Give only one of them.",
        )


def start_time(job: NewJob, now: int) -> int:
    if job.run_at is None:
        asked = now + micros(job.delay_seconds) if job.delay_seconds else now
    elif job.delay_seconds:
        raise invalid_field("/run_at", "Give delay_seconds or run_at, not both.")
    elif (asked := from_datetime(job.run_at)) > now + TEN_YEARS * SECOND:
        raise invalid_field("/run_at", "run_at must be at most 10 years from now.")
    return min(asked, now + micros(job.max_delay_seconds)) if job.max_delay_seconds else asked
