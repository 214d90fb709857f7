"""Field types and base classes that every request is built from."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Annotated, Any, ClassVar, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, WithJsonSchema, WrapValidator
from pydantic_core.core_schema import CoreSchema, ValidationInfo, with_info_before_validator_function

KIB = 1024
MIB = 1024 * KIB
MAX_JOBS = 1000
MAX_STEPS = 200
MAX_CHECKPOINTS = 1000
MAX_SIGNALS = 100
MAX_SAVED_BYTES = 8 * MIB  # of one job's checkpoints and signals together
MAX_BODY_BYTES = 16 * MIB
TEN_YEARS = 3653 * 86400

NAME_PATTERN = r"^\.*[A-Za-z0-9_-][A-Za-z0-9._-]*$"
TYPE_PATTERN = r"^[A-Za-z0-9._:\\-]+$"
KEY_PATTERN = r"^[^\x00-\x1f\x7f-\x9f]*$"
ID_PATTERN = r"^[A-Za-z0-9_-]{1,80}$"
GLOB_PATTERN = r"^[A-Za-z0-9._*?!\[\]-]+$"
PATTERN_MEANINGS = {
    NAME_PATTERN: "may hold only ASCII letters, digits, '.', '_' and '-', and not dots alone",
    TYPE_PATTERN: "may hold only ASCII letters, digits, '.', '_', ':', '\\' and '-'",
    KEY_PATTERN: "must not hold control characters",
    ID_PATTERN: "must be a job id, as an enqueue returned it",
    GLOB_PATTERN: "must be a queue name, in which '*', '?' and '[...]' may stand for parts",
}

_TIME = re.compile(
    r"\d{4}-\d\d-\d\d[Tt ]\d\d:\d\d(:\d\d([.,]\d+)?)? ?(?P<offset>[Zz]|UTC|[+-]\d\d(:?\d\d)?)?", re.ASCII
)


def _read_time(value: object) -> datetime:
    text = value.isoformat() if isinstance(value, datetime) else value
    match = _TIME.fullmatch(text) if isinstance(text, str) else None
    if match is None:
        raise ValueError("must be an RFC 3339 time, such as 2030-01-31T09:00:00Z (in a query, write + as %2B)")
    if not match["offset"]:
        raise ValueError("has no UTC offset; add Z or one such as +01:00")
    offset = "Z" if match["offset"].isalpha() else match["offset"]
    try:
        return datetime.fromisoformat(match[0][: match.start("offset")].rstrip().upper() + offset).astimezone(UTC)
    except (ValueError, OverflowError):
        raise ValueError("is not a real date and time") from None


def _digits_as_text(value: object) -> object:
    return str(value) if type(value) is int else value


def _as_list(value: object) -> object:
    return [value] if isinstance(value, str) else value


def _refuse_zero(value: int) -> int:
    if value == 0:
        raise ValueError("must be between 1 and 1000000, or -1 for no limit; got 0")
    return value


@dataclass(frozen=True)
class Verbatim:
    """Marks a field that is data: the gateway keeps its JSON text, and `None` means that it was not sent.

    The reader of a body validates with a function as the context, which turns a slice of the body into that text.
    """

    kind: Literal["payload", "metadata", "progress", "log", "definition", "checkpoints", "signal"]

    def __get_pydantic_core_schema__(self, source: Any, schema_of: Callable[[Any], CoreSchema]) -> CoreSchema:
        return with_info_before_validator_function(self._text, schema_of(source))

    def _text(self, value: object, info: ValidationInfo) -> object:
        return read(info.field_name, self.kind, value) if (read := info.context) else value


def _keep_items(value: object, validate: Callable[[object], object]) -> object:
    already_read = isinstance(value, list) and dict not in map(type, value)
    return value if already_read else validate(value)


# Marks a list in which a bad item is refused by itself, while the others go ahead. Its reader may have checked each
# item, and put something else in the place of a bad one.
StandsAlone = WrapValidator(_keep_items)
OneOrMany = BeforeValidator(_as_list)
State = Literal["delayed", "ready", "blocked", "reserved", "succeeded", "failed", "cancelled"]
Name = Annotated[str, Field(min_length=1, max_length=128, pattern=NAME_PATTERN)]
TypeName = Annotated[str, Field(min_length=1, max_length=200, pattern=TYPE_PATTERN)]
Key = Annotated[str, Field(min_length=1, max_length=255, pattern=KEY_PATTERN), BeforeValidator(_digits_as_text)]
SavedName = Annotated[str, Field(min_length=1, max_length=128, pattern=KEY_PATTERN), BeforeValidator(_digits_as_text)]
Line = Annotated[str, Field(max_length=2000, pattern=KEY_PATTERN)]
JobId = Annotated[str, Field(pattern=ID_PATTERN)]
Version = Annotated[int, Field(ge=1, le=2**31 - 1)]
Priority = Annotated[int, Field(ge=-1000, le=1000)]
MaxAttempts = Annotated[int, Field(ge=-1, le=1_000_000), AfterValidator(_refuse_zero)]
Wait = Annotated[float, Field(ge=0, le=60)]
Lease = Annotated[float, Field(ge=0.1, le=12 * 3600)]
Timeout = Annotated[float, Field(ge=0.1, le=7 * 86400)]
Delay = Annotated[float, Field(ge=0, le=TEN_YEARS)]
Time = Annotated[datetime, BeforeValidator(_read_time)]
Payload = Annotated[str | None, Verbatim("payload"), WithJsonSchema({})]
Progress = Annotated[str | None, Verbatim("progress"), WithJsonSchema({})]
_ANY_OBJECT = WithJsonSchema({"type": "object", "additionalProperties": True})
Metadata = Annotated[str | None, Verbatim("metadata"), _ANY_OBJECT]
Checkpoints = Annotated[dict[str, str] | None, Verbatim("checkpoints"), _ANY_OBJECT]  # each value is JSON text
SignalValue = Annotated[str | None, Verbatim("signal"), WithJsonSchema({})]


class Request(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, defer_build=True)
    zero_is_absent: ClassVar[bool] = False


class WorkRequest(Request):
    """A request of a producer or a worker, which languages without optional fields fill with zero values."""

    zero_is_absent: ClassVar[bool] = True


class Paging(Request):
    limit: int = Field(100, ge=1, le=1000)
    cursor: str | None = Field(None, max_length=2000, description="The `next_cursor` of the page before.")


class Freshness(Request):
    fresh: bool = Field(False, description="Count now, whatever is cached.")


class FreshPaging(Paging, Freshness):
    pass


class Reply(BaseModel):
    """Replies may gain fields, so a reader ignores those that it doesn't know."""

    model_config = ConfigDict(defer_build=True)


class Listing(Reply):
    next_cursor: str | None


class FieldError(Reply):
    pointer: str
    detail: str


class ProblemDocument(Reply):
    """An RFC 9457 problem. Programs should act on `code` and `retryable`."""

    type: str
    title: str
    status: int
    code: str
    detail: str
    retryable: bool
    request_id: str
    errors: list[FieldError] = []
    quota: str | None = Field(None, description="With `quota_exceeded`, the quota that has no room.")


def example(value: Any) -> ConfigDict:
    return ConfigDict(json_schema_extra={"examples": [value]})
