"""The headers of conditional writes: ETag in a reply, and If-Match and If-None-Match in a request."""

from typing import Annotated

from fastapi import Depends, Header, Response

from jobgate.api.replies import Json
from jobgate.rules.preconditions import Precondition, Tagged

_IF_MATCH = Header(
    alias="If-Match",
    description="Write only if this is still the `ETag`, even if a proxy has made it weak. The tag changes with the "
    "settings, of which `paused` is one, and not with ticks, jobs or counts. A call that cannot make the thing is "
    "`not_found` if it is gone, whatever this header says.",
)
_IF_NONE_MATCH = Header(alias="If-None-Match", description="With `*`, write only if there is no such thing yet.")


async def _read(
    if_match: Annotated[str | None, _IF_MATCH] = None, if_none_match: Annotated[str | None, _IF_NONE_MATCH] = None
) -> Precondition:
    return Precondition(if_match, if_none_match)


OnlyIf = Annotated[Precondition, Depends(_read)]


def tagged(found: Tagged) -> Response:
    """The tag covers the settings, and not the counts or times beside them, so no cache may go by it."""
    return Json(found.view, headers={"etag": f'"{found.tag}"', "cache-control": "no-store"} if found.tag else None)
