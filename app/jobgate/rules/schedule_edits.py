"""What a PUT, a PATCH, a pause or a resume makes of a schedule."""

from typing import Any, NamedTuple

from msgspec.structs import replace

from jobgate.rules import cron
from jobgate.rules.cron import Schedule
from jobgate.rules.errors import invalid_field, no_such
from jobgate.wire.schedules import NewSchedule, ScheduleChange

_ONLY_ONCE = {
    "run_at": "use delay_seconds",
    "expires_at": "leave it out",
    "idempotency_key": "each tick already makes exactly one job, and unique_key keeps runs from overlapping",
}


class Edit(NamedTuple):
    tenant: str
    name: str
    settings: dict[str, Any]  # those that are to change, in the form in which they are stored
    creates: bool

    def applied_to(self, old: Schedule | None, now: int) -> Schedule:
        """Returns `old` itself if nothing changes."""
        if old is None and not self.creates:
            raise no_such("schedule", self.name)
        before = old or Schedule(self.tenant, self.name, "", "", "latest", "", 0, None, None, paused=False)
        new = replace(before, **self.settings)
        if new == before:
            return before
        if new.cron != before.cron:
            cron.check_meaning(new.cron)
        # With its timing unchanged, a tick that is due at this moment must not be passed over.
        if (new.cron, new.timezone) != (before.cron, before.timezone) or (before.paused and not new.paused):
            new.next_run_at, new.planned_at = cron.first_tick(new.cron, new.timezone, now), now
        if new.paused:
            new.next_run_at = new.planned_at = None
        if new.job != before.job:
            new.last_error = None
        new.revision = new.changed_at = max(now, before.revision + 1)  # never one that a deleted namesake had
        return new

    def needs_its_job_taken(self, old: Schedule | None, new: Schedule) -> bool:
        """A schedule can always be paused, above all when its job is no longer taken."""
        if old is None or old.job != new.job:
            return True
        return not new.paused and (old.paused or "job" in self.settings)


def edit_of(tenant: str, name: str, request: NewSchedule | ScheduleChange) -> Edit:
    whole = isinstance(request, NewSchedule)
    settings = {field: value for field, value in request if value is not None}
    for field in request.model_fields_set & {"timezone", "missed"}:
        settings.setdefault(field, NewSchedule.model_fields[field].default)
    if request.job:
        for field, advice in _ONLY_ONCE.items():
            if getattr(request.job, field) is not None:
                detail = f"A schedule's job cannot have {field}, which suits only one tick; {advice}."
                raise invalid_field(f"/job/{field}", detail)
        settings["job"] = request.job.model_dump_json(exclude_defaults=True)
    return Edit(tenant, name, settings, creates=whole)
