"""The settings that a client's methods take as keywords."""

from typing import TypedDict


class QueueSettings(TypedDict, total=False):
    """None restores a default."""

    lease_seconds: float | None
    timeout_seconds: float | None
    max_attempts: int | None
    retry: dict[str, float | None] | None
    dead_letter_queue: str | None
    keep_succeeded_seconds: float | None
    keep_failed_seconds: float | None
    strict_types: bool | None
    expected_workers: int | None
    max_waiting: int | None
    max_wait_seconds: float | None
    concurrency: int | None
    rate_limit: dict[str, float] | None
    limits: list[str] | None
    group_running: int | None
    group_concurrency: int | None
    group_rate_limit: dict[str, float] | None
    group_ready: int | None


class TypeSettings(TypedDict, total=False):
    """None restores a default."""

    title: str | None
    queue: str | None
    link: str | None
    sensitive: bool | None
    alias_of: str | None
    timeout_seconds: float | None


class Quotas(TypedDict, total=False):
    """None removes a quota."""

    max_waiting: int | None
    max_queues: int | None


class GroupSettings(TypedDict, total=False):
    """For a limit that is left out or None, the queue's holds. If `paused` is left out, it stays as it is."""

    group_running: int | None
    group_concurrency: int | None
    group_rate_limit: dict[str, float] | None
    paused: bool
