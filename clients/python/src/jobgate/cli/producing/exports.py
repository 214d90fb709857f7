"""Turning exported jobs into new ones."""

from datetime import UTC, datetime
from typing import Any

# What makes an exported job the same job again. Its id, state, attempts and errors belong to the old one.
_RESTORED = (
    "type",
    "version",
    "payload",
    "metadata",
    "queue",
    "priority",
    "run_at",
    "expires_at",
    "max_attempts",
    "timeout_seconds",
    "unique_key",
    "unique_while",
    "unique_for_seconds",
    "on_duplicate",
    "max_delay_seconds",
    "group",
    "cost",
)


def is_exported(value: object) -> bool:
    return isinstance(value, dict) and "id" in value and "state" in value


def oldest_first(values: list[tuple[int, Any]]) -> list[tuple[int, Any]]:
    """Puts a file's exported jobs in their order of arrival, which is that of their ids. Other lines stay in place."""
    exported = iter(sorted((line for line in values if is_exported(line[1])), key=lambda line: str(line[1]["id"])))
    return [next(exported) if is_exported(line[1]) else line for line in values]


def restored(exported: dict[str, Any], overrides: dict[str, Any]) -> dict[str, Any]:
    """Leaves out the fields that would contradict `overrides`. A dead letter goes back to where it failed."""
    job = {name: exported[name] for name in _RESTORED if exported.get(name) is not None or name == "payload"}
    if source := exported.get("dead_letter_source"):
        job["queue"] = source
    if expires_at := exported.get("first_expires_at"):
        job["expires_at"] = expires_at
    replaces = (job | overrides).get("on_duplicate") == "replace"
    job.pop("unique_while" if replaces else "max_delay_seconds", None)
    if replaces:
        job.pop("unique_for_seconds", None)
    if "delay_seconds" in overrides:
        job.pop("run_at", None)
    return job


def without_unique_key(job: dict[str, Any]) -> dict[str, Any]:
    """Its idempotency key is another too, since the first now stands for the repeat."""
    keyed = "unique_key", "unique_while", "unique_for_seconds", "on_duplicate", "max_delay_seconds"
    rest = {name: value for name, value in job.items() if name not in keyed}
    return rest | {"idempotency_key": f"{job['idempotency_key']}:again"}


def has_expired(job: dict[str, Any]) -> bool:
    """What is not a time is left for the gateway to refuse."""
    try:
        return datetime.fromisoformat(job["expires_at"]) <= datetime.now(UTC)
    except (KeyError, TypeError, ValueError):
        return False
