"""A job's keys are sent as strings, because the gateway refuses the number 0, which may also mean no key."""

from collections.abc import Mapping
from decimal import Decimal
from typing import Any

_KEYS = ("idempotency_key", "unique_key", "group")


def key_as_text(key: Any) -> Any:
    """What is not a number stays as it is, for the gateway to judge."""
    return str(key) if isinstance(key, int | Decimal) and not isinstance(key, bool) else key


def with_keys_as_text(job: Mapping[str, Any]) -> dict[str, Any]:
    return {name: key_as_text(value) if name in _KEYS else value for name, value in job.items()}
