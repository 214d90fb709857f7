"""Claim, send, delete. A relay killed between any two steps sends the same keys again, and the gateway knows them."""

import asyncio
import logging
import time
from collections.abc import Sequence
from typing import Any

from jobgate.relay.database import DatabaseAway
from jobgate.relay.outbox import Outbox, Row
from jobgate.transport.calls import AsyncTransport, Call, Gateways, backoff
from jobgate.transport.errors import ApiError, JobgateError, OutcomeUnknown, Unreachable
from jobgate.transport.keys import with_keys_as_text
from jobgate.transport.raw_json import RawJson, checked, dumps, loads_verbatim, refuse_lone_surrogates

log = logging.getLogger("jobgate.relay")
_KEY_SECONDS = 23 * 3600  # the gateway remembers a key for 24 hours; the rest allows for clocks
_BATCH_BYTES, _ROW_BYTES = 4 * 1024 * 1024, 9 * 1024 * 1024
_ABOUT_A_ROW = (400, 403, 409, 413, 422)


async def forward(database: str, table: str, interval: float, stop_when_empty: bool) -> None:
    gateway = AsyncTransport(Gateways(retry_seconds=30 if stop_when_empty else 0))
    outbox, failures, started = Outbox(database, table), 0, False
    try:
        while True:
            try:
                if failures or not started:
                    await _check_key(gateway)  # before any row is claimed, and its 23 hours begin
                rows = await outbox.claim()
                await _forward(gateway, outbox, rows)
            except (DatabaseAway, Unreachable, OutcomeUnknown, ApiError) as error:
                if stop_when_empty or (isinstance(error, ApiError) and _is_final(error, started)):
                    raise
                if not failures:
                    log.warning("%s Trying again.", error)
                failures += 1
                await asyncio.sleep(backoff(failures))
                continue
            if failures or not started:
                log.info("Relaying from %s", table)
            failures, started = 0, True
            if not rows:
                if stop_when_empty:
                    return
                await asyncio.sleep(interval)
    finally:
        await gateway.close()
        await outbox.close()


def _is_final(error: ApiError, started: bool) -> bool:
    return error.status < 500 and error.code != "quota_exceeded" and not (started and error.code == "unexpected_reply")


async def _check_key(gateway: AsyncTransport) -> None:
    """Or every row would be set aside for a fault that is not its own."""
    if not {"produce", "admin"} & set((await gateway.send(Call("GET", "/v1/whoami")))["scopes"]):
        raise JobgateError("The relay's key (JOBGATE_KEY) needs the scope produce.")


async def _forward(gateway: AsyncTransport, outbox: Outbox, rows: Sequence[Row]) -> None:
    jobs = []
    for row in rows:
        try:
            jobs.append((row, _job(row)))
        except ValueError as error:
            await _set_aside(outbox, row, str(error))
    await _send(gateway, outbox, jobs)


def _job(row: Row) -> RawJson:
    if time.time() - row["claimed_at"] > _KEY_SECONDS:
        raise ValueError(
            "outcome_unknown: A relay took this row over 23 hours ago and never learned whether it was enqueued. "
            "Sending it now could make a second job."
        )
    fields: dict[str, Any] = {"version": row["version"] if isinstance(row["version"], int | None) else "not a number"}
    for name in ("type", "queue", "payload", "metadata", "options"):
        try:
            text = row[name].decode() if isinstance(row[name], bytes) else row[name]
            fields[name] = checked(text) if text and name not in ("type", "queue") else text or None
            if text and name == "options":
                refuse_lone_surrogates(text)
        except ValueError as error:
            cause = "UTF-8" if isinstance(error, UnicodeError) else f"JSON ({error})"
            raise ValueError(f"malformed_json: {name} is not valid {cause}.") from None
    options = fields.pop("options")
    options = (options and loads_verbatim(options.text)) or {}
    if not isinstance(options, dict):
        raise ValueError("invalid_request: options must be a JSON object.")
    job = with_keys_as_text(options) | {name: value for name, value in fields.items() if value is not None}
    text = dumps(job | {"idempotency_key": job.get("idempotency_key") or f"outbox:{row['relay_key']}"})
    if len(text.encode()) > _ROW_BYTES:
        raise ValueError("too_large: The row is larger than any gateway takes.")
    return RawJson(text)


async def _send(gateway: AsyncTransport, outbox: Outbox, jobs: list[tuple[Row, RawJson]]) -> None:
    """A batch is all or nothing, so one that is refused is halved until the row at fault stands alone."""
    if not jobs:
        return
    rows, bodies = [row for row, _ in jobs], [body for _, body in jobs]
    if len(jobs) == 1 or sum(len(body.text.encode()) for body in bodies) <= _BATCH_BYTES:
        path, body = ("/v1/jobs", bodies[0]) if len(jobs) == 1 else ("/v1/jobs/batch", {"jobs": bodies})
        try:
            await gateway.send(Call("POST", path, body))
        except ApiError as error:
            may_fit_in_parts = error.code == "quota_exceeded" and len(jobs) > 1
            about_a_row = error.status in _ABOUT_A_ROW and (error.code != "unexpected_reply" or error.status == 413)
            if not (about_a_row or may_fit_in_parts):
                raise
            if len(jobs) == 1:
                await _set_aside(outbox, rows[0], f"{error.code}: {error.detail}")
                return
        else:
            await outbox.remove(rows)
            return
    await _send(gateway, outbox, jobs[: len(jobs) // 2])
    await _send(gateway, outbox, jobs[len(jobs) // 2 :])


async def _set_aside(outbox: Outbox, row: Row, reason: str) -> None:
    await outbox.set_aside(row, reason)
    log.warning("Row %s was set aside: %r", row["id"], reason)
