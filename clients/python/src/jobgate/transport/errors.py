"""What a call to a gateway raises."""

from collections.abc import Mapping, Sequence
from typing import Any


class JobgateError(Exception):
    """The base of every error that a call raises."""


class ApiError(JobgateError):
    """The gateway refused the call. `code` is stable; `errors` holds a `pointer` and a `detail` for each bad field."""

    def __init__(self, status: int, problem: Mapping[str, Any]) -> None:
        super().__init__(status, problem)
        self.status = status
        self.code: str = problem["code"]
        self.detail: str = problem["detail"]
        self.request_id: str | None = problem.get("request_id")
        self.quota: str | None = problem.get("quota")  # with the code `quota_exceeded`
        self.retry_after = 0.0  # the seconds that the reply's Retry-After asked for
        self.errors: Sequence[Mapping[str, str]] = problem.get("errors", ())

    @property
    def turned_away(self) -> bool:
        """Whether a gateway itself said to come back later. Its own words then tell what was done."""
        return self.code in ("shutting_down", "overloaded")

    def __str__(self) -> str:
        return f"{self.detail} ({self.code})"


class Unreachable(JobgateError):
    """No connection could be made, so nothing was sent."""


class OutcomeUnknown(JobgateError):
    """A request was sent and no clear answer came. Sending it again with `idempotency_key` is safe."""

    idempotency_key: str | None = None
