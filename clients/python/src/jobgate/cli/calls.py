"""Calling the gateway from a command. Payloads in replies stay as text, so that their digits survive."""

import secrets
import time
from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any

from jobgate.cli.output import complain
from jobgate.transport.calls import Call, Gateways, Transport
from jobgate.transport.errors import ApiError, OutcomeUnknown, Unreachable
from jobgate.transport.raw_json import loads_verbatim


@cache
def transport() -> Transport:
    # A person is waiting, so a gateway that is away is reported soon. Bulk calls may take long to answer.
    return Transport(Gateways(timeout=120, retry_seconds=2))


def call(method: str, path: str, body: object = None, repeatable: bool | None = None, **query: object) -> Any:
    repeatable = method != "POST" if repeatable is None else repeatable
    return transport().send(Call(method, path, body, given(query), repeatable=repeatable, parse=loads_verbatim))


def get_patiently(path: str, **query: Any) -> Any:
    """For a command that follows something. It says once that no gateway answers, and waits until one does."""
    away = False
    while True:
        try:
            return call("GET", path, **query)
        except (Unreachable, OutcomeUnknown, ApiError) as error:
            if isinstance(error, ApiError) and not error.turned_away:
                raise
            if not away:
                complain(error)
            away = True
            time.sleep(1)


def post_once(path: str, body: object = None) -> Any:
    """A call that makes something. Its idempotency key lets it be sent again when the answer is lost."""
    headers = {"Idempotency-Key": secrets.token_hex(16)}
    return transport().send(Call("POST", path, body, headers=headers, parse=loads_verbatim))


def pages(
    name: str, query: Mapping[str, Any] | None = None, most: int | None = None, path: str | None = None
) -> Iterator[dict[str, Any]]:
    """Every item of the listing at `path`, which by default is `/v1/<name>`, or the first `most`."""
    cursor = None
    while most is None or most > 0:
        page = call(
            "GET", path or f"/v1/{name}", **{"limit": min(most or 1000, 1000), **(query or {}), "cursor": cursor}
        )
        yield from page[name]
        if (cursor := page["next_cursor"]) is None:
            return
        most = most and most - len(page[name])


def given(fields: Mapping[str, Any]) -> dict[str, Any]:
    """Leaves out the options that were not given. An empty one stays, to be refused and not to widen a filter."""
    return {name: value for name, value in fields.items() if value is not None}
