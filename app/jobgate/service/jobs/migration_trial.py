"""A migration's dry run, which tries it on the oldest jobs and says what would become of them."""

from operator import itemgetter

from msgspec import Raw

from jobgate.rules.catalog import Catalog
from jobgate.rules.errors import Problem, quoted
from jobgate.rules.jobs import admission
from jobgate.rules.jobs.filters import JobFilter
from jobgate.rules.jobs.job import Job
from jobgate.service.gateway import Gateway
from jobgate.service.jobs.bulk import in_chunks
from jobgate.service.jobs.migration_target import FAILS_SCHEMA, Prepared, Target, prepare
from jobgate.service.views import View
from jobgate.store.jobs import search

_MOST_TRIED = 1000


async def try_out(gateway: Gateway, matching: JobFilter, target: Target) -> View:
    rows = await gateway.db.scan(lambda tx: search.oldest(tx, matching, None, _MOST_TRIED), target.tenant)
    tried, fit, example = 0, 0, None
    causes: dict[str, View] = {}
    for ids in in_chunks(rows):
        prepared = await prepare(gateway, target, ids)
        catalog = await gateway.db.refresh()
        for job_id, job in sorted(prepared.jobs.items()):
            tried += 1
            hidden = _is_sensitive(catalog, job, target)
            refusal = admission.queue_refusal(catalog, job.tenant, job.queue, target.type, grouped=False)
            if problem := prepared.unfit.get(job_id) or refusal:
                cause = problem.code if problem.code == "too_large" else problem.detail  # each has its own size
                if cause not in causes:
                    detail = problem.detail if hidden else await _explained(gateway, prepared, job, problem)
                    causes[cause] = {"code": problem.code, "detail": detail, "count": 0, "sample_id": job_id}
                causes[cause]["count"] += 1
                continue
            fit += 1
            if example is None and not hidden:
                example = {"id": job_id, "before": Raw(job.payload or "null"), "after": Raw(prepared.payloads[job_id])}
    unfit = sorted(causes.values(), key=itemgetter("count"), reverse=True)
    warnings = _unknown_types(gateway.db.catalog, matching.conditions.type, target, bool(rows))
    return {"tried": tried, "fit": fit, "unfit": unfit, "example": example, "warnings": warnings}


def _is_sensitive(catalog: Catalog, job: Job, target: Target) -> bool:
    return job.sensitive or any(catalog.is_sensitive(job.tenant, name) for name in (job.type, target.type))


async def _explained(gateway: Gateway, prepared: Prepared, job: Job, problem: Problem) -> str:
    """Adds the rule of the schema that the job breaks, which may name a member of its payload."""
    if prepared.schema is None or problem.detail != FAILS_SCHEMA:
        return problem.detail
    place, rule = (await gateway.schemas.explain(prepared.schema, prepared.payloads[job.id], "the target")).errors[0]
    return f"{FAILS_SCHEMA} In the sample, {place}: {rule}."


def _unknown_types(catalog: Catalog, source: str | None, target: Target, has_jobs: bool) -> list[str]:
    """A type need not be registered, so this only warns. The jobs that were found vouch for their own type."""
    warnings = []
    for name in dict.fromkeys((source, target.type)):
        if name and catalog.job_type(target.tenant, name) is None and not (name == source and has_jobs):
            close = catalog.type_names(target.tenant).nearest(name, cutoff=0.7)
            hint = f"Did you mean {quoted(close)}?" if close else "Check its spelling."
            warnings.append(f"{quoted(name)} is not a registered type. {hint}")
    return warnings
