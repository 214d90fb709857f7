"""When a schedule ticks."""

from collections.abc import Iterator
from functools import cache
from itertools import islice, takewhile
from typing import NamedTuple
from zoneinfo import ZoneInfo, available_timezones

from cronsim import CronSim, CronSimError
from msgspec import Struct

from jobgate.rules import cron_dialects
from jobgate.rules.errors import invalid_field, nearest, quoted
from jobgate.rules.times import HOUR, MINUTE, SECOND, from_datetime, to_datetime
from jobgate.wire.schedules import Missed

MOST_CAUGHT_UP = 1000
MOST_COUNTED = 100_000  # of the ticks that are dropped in one gap
_RUNS_SHOWN = 5
MISSED_AFTER = 2 * SECOND
# A schedule waits out a smaller step back of the clock, and so makes no tick twice.
STEP_WAITED_OUT = MINUTE
_STEP_WAITED_OUT_AT_FIXED_TIMES = 3 * HOUR


class Schedule(Struct):
    tenant: str
    name: str
    cron: str
    timezone: str
    missed: Missed
    job: str  # a NewJob, as JSON
    revision: int
    next_run_at: int | None  # None while it is paused
    last_run_at: int | None
    paused: bool
    planned_at: int | None = None  # what the clock said when `next_run_at` was worked out
    last_error: str | None = None  # why its last tick was refused: a wire.schedules.TickError, as JSON
    changed_at: int = 0  # rises with each change of its settings, and with no tick


class Outline(NamedTuple):
    """A schedule without the bulk of its job, for whoever needs to know only where that goes."""

    tenant: str
    name: str
    job_type: str
    job_version: int
    job_queue: str | None
    paused: bool
    last_error: str | None


class Timing(NamedTuple):
    """All that a schedule's ticks depend on. Schedules that fall due together mostly share it."""

    cron: str
    timezone: str
    missed: Missed
    next_run_at: int


class Gap(NamedTuple):
    """Ticks in a row that make no job."""

    first: int
    ticks: int


class Due(NamedTuple):
    ticks: list[int]  # each makes a job; oldest first
    dropped: Gap | None
    following: int | None


@cache
def _zones() -> frozenset[str]:
    return frozenset(available_timezones() - {"localtime"})


def check_meaning(cron: str) -> None:
    """For a new expression. One that is already stored goes on as it has been read so far."""
    for objection in cron_dialects.objections(cron):
        raise invalid_field("/cron", f"cron is not valid: {objection}.")


def first_tick(cron: str, timezone: str, now: int) -> int:
    """Refuses an expression or a zone that could never tick."""
    if timezone not in _zones():
        close = nearest(timezone, _zones(), cutoff=0.6)
        raise invalid_field(
            "/timezone", f"{quoted(timezone)} is no IANA time zone. Use a name such as {close or 'Europe/Paris'}."
        )
    try:
        return next(ticks_after(cron, timezone, now))
    except (CronSimError, ValueError) as error:
        cause = str(error).lower() if isinstance(error, CronSimError) else "bad number"
    except StopIteration:
        cause = "no date matches it"
    raise invalid_field("/cron", f"cron is not valid: {cause}. {cron_dialects.FORMS}.")


def ticks_after(cron: str, timezone: str, moment: int) -> Iterator[int]:
    cron = cron_dialects.standard(cron)
    zone, fields = ZoneInfo(timezone), cron.split()
    parsed = CronSim(cron, to_datetime(moment).astimezone(zone))
    ticks: Iterator[int] = map(from_datetime, parsed)
    if len(fields) == 6:
        # Only for five fields does cronsim fire a fixed time once on the days that the clock changes.
        minutes = CronSim(" ".join(fields[1:]), to_datetime(moment - MINUTE).astimezone(zone))
        seconds = sorted(parsed.seconds)
        ticks = (minute + second * SECOND for minute in map(from_datetime, minutes) for second in seconds)
    # In the hour that a clock repeats, cronsim offers a fixed time's first occurrence although it has passed.
    return (tick for tick in ticks if tick > moment)


def due(timing: Timing, now: int, watched_since: int) -> Due:
    """What to do about the ticks up to now. None is missed that fell due while a gateway was watching."""
    first = timing.next_run_at
    earliest = first if timing.missed == "all" else max(first, watched_since - MISSED_AFTER)
    ticks = _last_ticks(timing, earliest, now, MOST_CAUGHT_UP)
    if not ticks and timing.missed == "latest":
        ticks = _last_ticks(timing, first, now, 1)
    dropped = sum(1 for _ in islice(_between(timing, first, ticks[0] - 1 if ticks else now), MOST_COUNTED))
    following = next(ticks_after(timing.cron, timing.timezone, now), None)
    return Due(ticks, Gap(first, dropped) if dropped else None, following)


def _between(timing: Timing, first: int, last: int) -> Iterator[int]:
    return takewhile(lambda tick: tick <= last, ticks_after(timing.cron, timing.timezone, first - 1))


def _last_ticks(timing: Timing, first: int, last: int, count: int) -> list[int]:
    """Looking back over a window that doubles keeps a year of missed seconds from being listed one by one."""
    window = count * SECOND
    while True:
        start = max(first, last - window)
        found = list(_between(timing, start, last))
        if len(found) >= count or start == first:
            return found[-count:]
        window *= 2


def after_a_step_back(schedule: Schedule, now: int) -> int | None:
    """The next tick, once the clock has been set back. As in crontab, a fixed time that has just run does not again."""
    ran = schedule.last_run_at or now
    waits = cron_dialects.is_fixed_time(schedule.cron) and now < ran <= now + _STEP_WAITED_OUT_AT_FIXED_TIMES
    return next(ticks_after(schedule.cron, schedule.timezone, ran if waits else now), None)


def next_runs(schedule: Schedule, now: int) -> list[int]:
    return list(islice(ticks_after(schedule.cron, schedule.timezone, now), _RUNS_SHOWN))
