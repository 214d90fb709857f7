"""Jobs that go to one call of a handler."""

from dataclasses import dataclass, field

from jobgate.worker_runtime.leased_job import LeasedJob


@dataclass(slots=True)
class Verdict:
    """What a handler has said of one member."""

    result: object = None
    error: BaseException | None = None


@dataclass(slots=True, eq=False)
class LeasedBatch(LeasedJob):
    """The runner and the watchdog treat it as one job, with one place. Its members have the leases."""

    members: list[LeasedJob] = field(default_factory=list)
    verdicts: dict[LeasedJob, Verdict] = field(default_factory=dict)
    raised: BaseException | None = None  # by its handler or its middleware

    @classmethod
    def of(cls, members: list[LeasedJob]) -> "LeasedBatch":
        fields = members[0].fields | {"batch": [member.fields for member in members]}
        return cls(fields, members[0].received_at, members=members)

    @property
    def deadline(self) -> float:
        return max(member.deadline for member in self.members)

    def share_stops(self, now: float) -> None:
        """The handler is told to stop only when no member has a use for it. Its own stop is every member's."""
        for member in self.members:
            if self.cancelled or now >= member.deadline:
                member.out_of_grace, member.cancelled = self.out_of_grace, True
        self.cancelled |= all(member.cancelled for member in self.members)
        self.lost = all(member.lost for member in self.members)
