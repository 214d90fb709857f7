"""Receiving request bodies within a bound for each, and a bound for all of them together."""

import gc
from typing import Any

from starlette.requests import Request

from jobgate.rules.errors import Problem
from jobgate.rules.shared_limit import SharedLimit
from jobgate.wire.fields import KIB, MAX_BODY_BYTES, MIB

# Reading a body makes several copies of it, so this stands for a few times as much memory.
_SHARED_BYTES = 96 * MIB
# Smaller bodies do not count, so that acks get through while large enqueues are being turned away.
_SMALL_BYTES = 128 * KIB
# A refusal's traceback keeps its body in a reference cycle, and the collector counts objects, however large they are.
_BYTES_BETWEEN_COLLECTIONS = 64 * MIB
_ONE_JOB = ("/v1/jobs", "/v1/jobs/raw", "/v1/schedules/{name}")
_UNENCODED = ("identity", "utf-8", "utf8", "")


def declared_length(request: Request) -> int:
    return int(request.headers.get("content-length", "").lstrip("0") or 0)


class Uploads:
    def __init__(self, payload_limit: int) -> None:
        self._payload_limit = payload_limit
        self._held = SharedLimit(_SHARED_BYTES)
        self._uncollected = 0

    async def receive(self, request: Request, tenant: str) -> bytes:
        """The request holds its share of the bound until `release`."""
        if request.headers.get("content-encoding", "").lower() not in _UNENCODED:
            raise Problem("malformed_json", "The body has a Content-Encoding. Send it uncompressed, as JSON in UTF-8.")
        self._make_room(request, tenant, declared_length(request))
        chunks, size = [], 0
        async for chunk in request.stream():
            chunks.append(chunk)
            size += len(chunk)
            self._make_room(request, tenant, size)
        return b"".join(chunks)

    def _make_room(self, request: Request, tenant: str, size: int) -> None:
        if size <= _SMALL_BYTES or size <= (share := request.scope["state"].get("upload_bytes", 0)):
            return
        if size > MAX_BODY_BYTES:
            raise self._too_large(request)
        if not self._held.has_room(tenant, size - share):
            raise Problem("overloaded", "Too many large requests are in progress. Nothing was done; try again.")
        self._held.add(tenant, size - share)
        request.scope["state"].update(upload_bytes=size, upload_tenant=tenant)

    def _too_large(self, request: Request) -> Problem:
        """The body is not read, so only the route can tell whether it holds one job or many."""
        detail = (
            f"The body is over the limit of {MAX_BODY_BYTES} bytes, and a payload or a result may have at most "
            f"{self._payload_limit}. Store large data elsewhere and send a reference."
        )
        if request.scope["route"].path not in _ONE_JOB:
            detail += " If each job is within its limit, send fewer jobs at once."
        return Problem("too_large", detail)

    def release(self, state: dict[str, Any]) -> None:
        """Takes the state of a request that has been answered."""
        if size := state.pop("upload_bytes", 0):
            self._held.add(state["upload_tenant"], -size)
            self._uncollected += size
            if self._uncollected >= _BYTES_BETWEEN_COLLECTIONS:
                self._uncollected = 0
                gc.collect()
