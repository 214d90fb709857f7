"""How queues take turns at the limits that they share.

A reserve that a limit refuses leaves a claim in that limit's line. Later reserves leave room for the claims ahead of
them, so neither a queue nor a costly job is overtaken for ever. A claim that is not taken up soon after there is room
for it lapses, so a queue whose workers have gone holds up no other.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

from msgspec import Struct
from msgspec.structs import replace

from jobgate.rules.catalog import Limit
from jobgate.rules.jobs import rates
from jobgate.rules.jobs.accepts import Accepts, takes
from jobgate.rules.jobs.job import JobKind
from jobgate.rules.jobs.rates import UNLIMITED, Allowance, Window
from jobgate.rules.times import NEVER, SECOND

GRACE = 3 * SECOND


class Claim(Struct, frozen=True, order=True, array_like=True):
    """The wait of a queue's first job. `since` is the same in all its lines, so two never wait for each other."""

    since: int
    queue: str
    kind: JobKind
    cost: int
    asked_at: int
    lapses_at: int = NEVER


class Use(Struct, frozen=True):
    """What is stored of a limit."""

    handouts: Window = []
    line: list[Claim] = []


@dataclass(slots=True)
class Shared:
    """A limit as it stands. It keeps no line if it has no rate and only one kind of job wants it."""

    limit: Limit
    reserved: int
    handouts: Window
    line: list[Claim]
    keeps_line: bool

    def units(self, cost: int) -> int:
        """A job that costs more than the whole rate needs an empty window."""
        return min(cost, self.limit.rate_limit.jobs) if self.limit.rate_limit else 0

    def places(self) -> int:
        return UNLIMITED if self.limit.concurrency is None else max(0, self.limit.concurrency - self.reserved)

    def window_seconds(self) -> float:
        return self.limit.rate_limit.per_seconds if self.limit.rate_limit else 0

    def allowance(self, now: int) -> Allowance:
        return rates.allowance(self.handouts, self.limit.rate_limit, now)

    def with_offers(self, line: Sequence[Claim], now: int) -> list[Claim]:
        """Puts a line in order, and starts the grace of each claim for which there is room."""
        places, units, offered = self.places(), self.allowance(now).jobs, []
        for claim in sorted(line):
            places, units = places - 1, units - self.units(claim.cost)
            fits = places >= 0 and units >= 0
            offered.append(replace(claim, lapses_at=min(claim.lapses_at, now + GRACE) if fits else NEVER))
        return offered


class Turn:
    """Where the workers that accept some kinds of a queue's jobs stand with all of its limits."""

    def __init__(self, limits: Sequence[Shared], queue: str, accepts: Accepts, now: int) -> None:
        self._limits, self._queue, self._accepts, self._now = limits, queue, accepts, now
        claims = [claim for shared in limits for claim in shared.line]
        self._claim = min(filter(self._owns, claims), default=None)
        self._since = self._claim.since if self._claim else max([now, *(claim.since + 1 for claim in claims)])
        self._queue_waits = any(claim.queue == queue for claim in claims)

    def _owns(self, claim: Claim) -> bool:
        return claim.queue == self._queue and takes(self._accepts, claim.kind)

    def _others(self, shared: Shared) -> list[Claim]:
        return [claim for claim in shared.line if not self._owns(claim)]

    def worth_reading(self) -> int:
        """How many jobs could go at best. Where none could, the first is still needed for a claim."""
        most = min(min(shared.places(), shared.allowance(self._now).jobs) for shared in self._limits)
        return most or int(any(shared.keeps_line for shared in self._limits))

    def fitting(self, costs: Sequence[int]) -> int:
        """How many of the jobs with these costs may go now, from the front."""
        return min(self._fitting(shared, costs) for shared in self._limits)

    def _left(self, shared: Shared) -> tuple[int, int]:
        """The places and the units that the claims ahead leave."""
        ahead = [claim for claim in self._others(shared) if (claim.since, claim.queue) <= (self._since, self._queue)]
        saved = sum(shared.units(claim.cost) for claim in ahead)
        return shared.places() - len(ahead), shared.allowance(self._now).jobs - saved

    def _fitting(self, shared: Shared, costs: Sequence[int]) -> int:
        """Beyond its first job, a reserve takes no more than an equal share with those who wait."""
        (places, units), sharing = self._left(shared), len(self._others(shared)) + 1
        own_places, own_units = shared.places() // sharing, shared.allowance(self._now).jobs // sharing
        for count, spent in enumerate(accumulate(map(shared.units, costs))):
            if count >= places or spent > units or (count and (count >= own_places or spent > own_units)):
                return count
        return len(costs)

    def take(self, costs: Sequence[int], now: int) -> None:
        for shared in self._limits:
            shared.reserved += len(costs)
            if rate := shared.limit.rate_limit:
                shared.handouts = rates.with_handouts(shared.handouts, rate, sum(costs), now)
            shared.line = shared.with_offers(self._others(shared), now)

    def wait(self, kind: JobKind, cost: int) -> None:
        """Leaves a claim with each limit that refuses this job."""
        lines = [self._line_with(shared, kind, cost) for shared in self._limits]
        for shared, line in zip(self._limits, lines, strict=True):
            shared.line = line

    def _line_with(self, shared: Shared, kind: JobKind, cost: int) -> list[Claim]:
        line, now = shared.line, self._now
        if shared.keeps_line and not self._fitting(shared, [cost]):
            # A costly claim is renewed each second, since its job may have been cancelled or outranked.
            old = self._claim
            asked_at = old.asked_at if old and (cost == 1 or now - old.asked_at < SECOND) else now
            line = [*self._others(shared), Claim(self._since, self._queue, kind, cost, asked_at)]
        elif self._is_worth_holding(shared, cost):
            stale = {claim for claim in line if self._owns(claim) and claim.lapses_at < now + GRACE - SECOND}
            line = [replace(claim, lapses_at=NEVER) if claim in stale else claim for claim in line]
        return shared.with_offers(line, now)

    def _is_worth_holding(self, shared: Shared, cost: int) -> bool:
        """A turn is kept while the job waits for another limit, unless that is a rate with a longer window."""
        slower = (other for other in self._limits if other.window_seconds() > shared.window_seconds())
        return all(self._left(other)[1] >= other.units(cost) for other in slower)

    def worth_waking(self, kind: JobKind, ready: int) -> Allowance:
        """For how many ready jobs to wake parked polls. One is also woken if its reserve would change a line."""
        cost, now = self._claim.cost if self._claim else 1, self._now
        jobs = self.fitting([cost] * ready)
        for shared in () if jobs else self._limits:
            # The poll that has the queue's claim may take this kind too, and would be woken again and again.
            claims = self._claim or not self._queue_waits
            line = self._line_with(shared, kind, cost) if claims else shared.with_offers(shared.line, now)
            jobs |= line != shared.line
        changes = [shared.allowance(now).grows_at for shared in self._limits]
        return Allowance(jobs, min(changes + [claim.lapses_at for shared in self._limits for claim in shared.line]))
