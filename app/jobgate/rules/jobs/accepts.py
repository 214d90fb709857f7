"""Which types and versions a worker takes."""

from collections.abc import Sequence

from jobgate.rules.jobs.job import JobKind
from jobgate.wire.work import Accept

ANY_VERSION = 0
Accepts = frozenset[JobKind] | None  # None takes everything


def accepts_of(declared: Sequence[Accept] | None) -> Accepts:
    if not declared:
        return None
    whole = {accept.type for accept in declared if not accept.versions}
    return frozenset(
        (accept.type, version)
        for accept in declared
        for version in ([ANY_VERSION] if accept.type in whole else accept.versions or ())
    )


def takes(accepts: Accepts, kind: JobKind) -> bool:
    name, _ = kind
    return accepts is None or kind in accepts or (name, ANY_VERSION) in accepts


def describe(accepts: Accepts) -> list[dict[str, object]] | None:
    if accepts is None:
        return None
    versions: dict[str, list[int]] = {}
    for name, version in sorted(accepts):
        versions.setdefault(name, []).append(version)
    return [{"type": name, "versions": None if ANY_VERSION in listed else listed} for name, listed in versions.items()]
