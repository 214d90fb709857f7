"""A job as its worker gets it."""

from msgspec import Raw, Struct


class Handout(Struct, gc=False):
    """Made in the shape of the reply (`wire.work.ReservedJob`), since there is one for every attempt."""

    id: str
    queue: str
    type: str
    version: int
    payload: Raw
    metadata: Raw
    attempt: int
    max_attempts: int
    group: str | None
    traceparent: str | None
    created_at: str
    lease_token: str
    lease_seconds: float
    lease_expires_at: str
