"""Which jobs a search or a bulk call is about."""

from dataclasses import dataclass, field
from typing import Any

import msgspec

from jobgate.rules.access import Caller
from jobgate.rules.catalog import Catalog
from jobgate.rules.errors import Problem, invalid_field
from jobgate.rules.jobs.job import Job
from jobgate.wire.fields import State
from jobgate.wire.operations import BulkRequest, Conditions, Scalar, SearchQuery


@dataclass(slots=True)
class JobFilter:
    tenant: str
    conditions: Conditions
    states: frozenset[State] | None
    # For a narrowed key that named no queue: the queues that it may see.
    queues: list[str] | None = None
    # A key matches if its value equals any of these.
    metadata: dict[str, list[Scalar]] = field(default_factory=dict)
    # Jobs that arrived or finished after this are spared.
    cutoff: int | None = None
    # Jobs in this queue are left out.
    but_queue: str | None = None

    def still_matches(self, job: Job) -> bool:
        """Checks again the conditions that need none of the job's documents."""
        wanted = self.conditions
        return (
            (self.states is None or job.state in self.states)
            and (self.queues is None or job.queue in self.queues)
            and wanted.queue in (None, job.queue)
            and job.queue != self.but_queue
            and wanted.type in (None, job.type)
            and wanted.version in (None, job.version)
            and wanted.error_code in (None, job.error_code)
            and (self.cutoff is None or (job.finished_at or 0) <= self.cutoff)
        )


def search_filter(caller: Caller, catalog: Catalog, query: SearchQuery) -> JobFilter:
    metadata = {name.removeprefix("metadata."): _readings(text) for name, text in (query.model_extra or {}).items()}
    return _filter(caller, catalog, query, metadata, "")


def bulk_filter(
    caller: Caller, catalog: Catalog, request: BulkRequest, default: frozenset[State], allowed: frozenset[State]
) -> JobFilter:
    given = request.filter
    if not request.all and given.model_fields_set <= {"state"}:
        raise invalid_field(
            "/filter", 'The filter names nothing but a state. Narrow it, or send "all": true to mean every job.'
        )
    if refused := sorted(set(given.state or ()) - allowed):
        raise invalid_field(
            "/filter/state", f"This call takes jobs that are {', '.join(sorted(allowed))}; not {refused[0]}."
        )
    matching = _filter(caller, catalog, given, {k: [v] for k, v in (given.metadata or {}).items()}, "/filter")
    matching.states = matching.states or default
    return matching


def _filter(
    caller: Caller, catalog: Catalog, given: Conditions, metadata: dict[str, list[Any]], pointer: str
) -> JobFilter:
    if any("\x00" in str(part) for name, values in metadata.items() for part in (name, *values)):
        raise invalid_field(
            f"{pointer}/metadata", "metadata never holds a NUL character, so it cannot be searched for one."
        )
    if any(type(value) is int and abs(value) >= 2**64 for values in metadata.values() for value in values):
        raise invalid_field(
            f"{pointer}/metadata", "metadata never holds an integer beyond 64 bits; search for it as a string."
        )
    if given.error_line is not None and not caller.has("operate"):
        raise Problem("forbidden", "A search by error_line reads errors' text, and so needs the scope operate.")
    queues = None
    if given.queue is not None:
        caller.check_queue(given.queue)
    else:
        queues = caller.own_queues(catalog)
    return JobFilter(caller.tenant, given, frozenset(given.state) if given.state else None, queues, metadata)


def _readings(text: str) -> list[Scalar]:
    """A query has only text, so `5` finds both the number and the string."""
    try:
        value = msgspec.json.decode(text, type=bool | int | float)
    except msgspec.DecodeError:
        return [text]
    return [text, value] if abs(value) < 2**64 else [text]
