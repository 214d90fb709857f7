"""What large request bodies leave behind."""

import asyncio
import gc
import weakref

from starlette.requests import Request

from jobgate.api.uploads import Uploads
from jobgate.rules.errors import Problem
from jobgate.wire.fields import MIB


def refuse_a_body(uploads):
    """Returns a weak reference to a refusal that holds the body, and is kept alive only by its own traceback."""

    async def receive():
        return {"type": "http.request", "body": bytes(16 * MIB)}

    request = Request({"type": "http", "headers": [], "state": {}}, receive)
    body = asyncio.run(uploads.receive(request, "shop"))
    try:
        raise Problem("quota_exceeded", f"There is no room for {len(body)} bytes.")
    except Problem as problem:
        refusal = problem
    uploads.release(request.scope["state"])
    return weakref.ref(refusal)


def test_refused_bodies_are_freed_by_their_size_although_they_are_too_few_to_start_the_collector():
    uploads = Uploads(MIB)
    gc.disable()
    try:
        refusals = [refuse_a_body(uploads) for _ in range(10)]
        assert [refusal() is not None for refusal in refusals] == [False] * 7 + [True] * 3
    finally:
        gc.enable()
