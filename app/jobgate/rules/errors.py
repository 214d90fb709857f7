"""Everything that the gateway can refuse, by its stable code, and helpers for wording a refusal."""

import re
from bisect import bisect
from collections.abc import Collection, Iterable, Sequence
from difflib import get_close_matches
from typing import Annotated, Literal, get_args

from jobgate.startup import StartupError as StartupError

# The codes, by their HTTP status.
Code = (
    Annotated[Literal["malformed_json", "malformed_http"], 400]
    | Annotated[Literal["unauthenticated"], 401]
    | Annotated[Literal["forbidden"], 403]
    | Annotated[Literal["not_found"], 404]
    | Annotated[Literal["method_not_allowed"], 405]
    | Annotated[
        Literal[
            "lease_lost",
            "wrong_state",
            "unique_conflict",
            "version_in_use",
            "schema_incompatible",
            "queue_not_empty",
            "limit_in_use",
            "no_active_worker",
        ],
        409,
    ]
    | Annotated[Literal["changed_meanwhile"], 412]
    | Annotated[Literal["too_large"], 413]
    | Annotated[
        Literal[
            "invalid_request",
            "invalid_payload",
            "unknown_type",
            "unknown_version",
            "version_closed",
            "idempotency_key_reused",
        ],
        422,
    ]
    | Annotated[Literal["quota_exceeded"], 429]
    | Annotated[Literal["internal_error"], 500]
    | Annotated[Literal["database_unavailable", "overloaded", "shutting_down"], 503]
)
STATUS: dict[Code, int] = {code: status for codes, status in map(get_args, get_args(Code)) for code in get_args(codes)}
_NEIGHBOURS = 6


class Problem(Exception):
    """A refusal. `errors` pairs a JSON pointer into the request with what is wrong there."""

    def __init__(self, code: Code, detail: str, errors: Sequence[tuple[str, str]] = ()) -> None:
        super().__init__(detail)
        self.code: Code = code
        self.detail = detail
        self.errors = list(errors)
        self.skip_code: str = code  # what a bulk call lists the job under, which may say more than `code`

    def under(self, prefix: str) -> "Problem":
        """The same problem, for a part that sits at `prefix` in a larger request."""
        if not prefix:
            return self
        errors = [(prefix + pointer, detail) for pointer, detail in self.errors] or [(prefix, self.detail)]
        rest = self.detail.removeprefix("At ") if self.detail.startswith("At /") else f": {self.detail}"
        return Problem(self.code, f"At {prefix}{rest}", errors)


class Unavailable(Problem):
    """The database did not do the work, or did not say whether it had."""

    def __init__(self, cause: str) -> None:
        super().__init__(
            "database_unavailable",
            f"The database is unavailable: {cause}. Try again shortly. A write may have happened, "
            "so resend only a settlement, or an enqueue that has an idempotency_key.",
        )
        self.cause = cause


class Superseded(Problem):
    """The database is in another format than this gateway's, so the gateway must not touch it."""

    def __init__(self) -> None:
        super().__init__(
            "shutting_down",
            "Another version of Jobgate has migrated the database, so this gateway has stood down. Nothing was done; "
            "try again on a gateway of that version.",
        )


def invalid_field(pointer: str, detail: str, code: Code = "invalid_request") -> Problem:
    return Problem(code, detail, [(pointer, detail)])


def no_such(thing: str, name: str) -> Problem:
    return Problem("not_found", f"There is no {thing} {quoted(name)} in this tenant.")


def no_such_job(job_id: str) -> Problem:
    advice = "If there was, it has been purged, or deleted after its retention."
    if re.fullmatch(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", job_id):
        advice = f"If that is an SQS MessageId, leave out the dashes: {job_id.replace('-', '')}."
    return Problem("not_found", f"There is no job {quoted(job_id)} in this tenant. {advice}")


def quoted(text: str) -> str:
    """A caller's word, made safe to repeat in a message."""
    return repr(text if len(text) <= 80 else text[:77] + "...")


def pointer_to(path: Iterable[object]) -> str:
    return "".join("/" + str(part)[:200].replace("~", "~0").replace("/", "~1") for part in path)


def nearest(word: str, known: Iterable[str], cutoff: float = 0) -> str | None:
    return next(iter(get_close_matches(word[:200], list(known), n=1, cutoff=cutoff)), None)


class Names:
    """Finds the name that someone may have meant, among very many.

    A typo leaves a word's start or its end alone, so only its neighbours in those two orders are compared.
    """

    def __init__(self, names: Collection[str]) -> None:
        self._by_start = sorted(names)
        self._by_end = sorted(name[::-1] for name in names)

    def nearest(self, word: str, cutoff: float = 0) -> str | None:
        """Never the word itself."""
        likely = {*_around(word, self._by_start), *(name[::-1] for name in _around(word[::-1], self._by_end))}
        return nearest(word, likely - {word}, cutoff)


def _around(word: str, ordered: list[str]) -> list[str]:
    first = max(0, min(bisect(ordered, word) - _NEIGHBOURS, len(ordered) - 2 * _NEIGHBOURS))
    return ordered[first : first + 2 * _NEIGHBOURS]
