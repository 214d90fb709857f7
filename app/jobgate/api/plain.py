"""A short cut for the two things that arrive by the thousand: new jobs and acks, written the plain way.

These decode in C straight to objects with the attributes of their models. Anything lenient,
unusual or wrong fails here and is read the long way, which alone words the errors. A test holds the two together.
"""

from collections.abc import Callable
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Raw, Struct

from jobgate.wire.fields import KEY_PATTERN, NAME_PATTERN, TEN_YEARS, TYPE_PATTERN
from jobgate.wire.jobs import NewJob
from jobgate.wire.work import AckItem

ABSENT = Raw()
_Type = Annotated[str, Meta(max_length=200, pattern=TYPE_PATTERN[:-1] + r"\Z")]
_Name = Annotated[str, Meta(max_length=128, pattern=NAME_PATTERN[:-1] + r"\Z")]
_Key = Annotated[str, Meta(min_length=1, max_length=255, pattern=KEY_PATTERN[:-1] + r"\Z")]


class _Job(Struct, forbid_unknown_fields=True, gc=False):
    type: _Type
    version: Annotated[int, Meta(ge=1, le=2**31 - 1)] = 1
    payload: Raw = ABSENT
    metadata: Raw = ABSENT
    queue: _Name | None = None
    priority: Annotated[int, Meta(ge=-1000, le=1000)] = 0
    delay_seconds: Annotated[float, Meta(gt=0, le=TEN_YEARS)] | None = None
    run_at: None = None
    expires_at: None = None
    max_attempts: Annotated[int, Meta(ge=1, le=1_000_000)] | None = None
    idempotency_key: _Key | None = None
    unique_key: _Key | None = None
    unique_while: Literal["unfinished", "waiting"] = "unfinished"
    group: _Key | None = None
    require_worker: bool = False


class _Ack(Struct, forbid_unknown_fields=True, gc=False):
    id: str
    lease_token: Annotated[str, Meta(min_length=1, max_length=255)]
    result: Raw = ABSENT


# For each model, a decoder of a list of them. Its `Raw` fields are still to be checked and turned into text.
DECODERS: dict[type, Callable[[Any], list[Any]]] = {
    NewJob: msgspec.json.Decoder(list[_Job]).decode,
    AckItem: msgspec.json.Decoder(list[_Ack]).decode,
}
