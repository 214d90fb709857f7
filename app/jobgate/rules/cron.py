"""When a schedule ticks."""

from collections.abc import Iterator
from functools import cache
from itertools import islice, takewhile
from zoneinfo import ZoneInfo, available_timezones

from cronsim import CronSim, CronSimError
from msgspec import Struct

from jobgate.rules.errors import at, nearest, quoted
from jobgate.rules.times import MINUTE, SECOND, from_datetime, to_datetime
from jobgate.wire.schedules import Missed

MOST_CAUGHT_UP = 1000
MISSED_AFTER = 2 * SECOND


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


@cache
def _zones() -> frozenset[str]:
    return frozenset(available_timezones() - {"localtime"})


def first_tick(cron: str, timezone: str, now: int) -> int:
    """Refuses an expression or a zone that could never tick."""
    if timezone not in _zones():
        close = nearest(timezone, _zones(), cutoff=0.6)
        raise at("/timezone", f"{quoted(timezone)} is no IANA time zone. Use a name such as {close or 'Europe/Paris'}.")
    try:
        return next(ticks_after(cron, timezone, now))
    except (CronSimError, ValueError) as error:
        cause = str(error).lower() if isinstance(error, CronSimError) else "bad number"
    except StopIteration:
        cause = "no date matches it"
    raise at("/cron", f"cron is not valid: {cause}. Give five fields, as in '30 2 * * 1-5', or six with seconds first.")


def ticks_after(cron: str, timezone: str, moment: int) -> Iterator[int]:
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


def ticks_to_run(schedule: Schedule, now: int) -> list[int]:
    """The ticks since the schedule last ran that should each make a job, oldest first."""
    first = schedule.next_run_at
    if first is None or first > now:
        return []
    # Looking back over a window that doubles keeps a year of missed seconds from being listed one by one.
    window = MOST_CAUGHT_UP * SECOND
    wanted = MOST_CAUGHT_UP if schedule.missed == "all" else 1
    while True:
        start = max(first - 1, now - window)
        due = list(takewhile(lambda tick: tick <= now, ticks_after(schedule.cron, schedule.timezone, start)))
        if len(due) >= wanted or start < first:
            break
        window *= 2
    if schedule.missed == "all":
        return due[-MOST_CAUGHT_UP:]
    on_time = [tick for tick in due if now - tick <= MISSED_AFTER]
    return on_time or (due[-1:] if schedule.missed == "latest" else [])


def next_runs(schedule: Schedule, now: int, count: int = 5) -> list[int]:
    return list(islice(ticks_after(schedule.cron, schedule.timezone, now), count))
