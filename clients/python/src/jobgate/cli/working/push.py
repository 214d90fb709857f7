"""`jobgate work --push`: one POST for each job, to a function that cannot poll."""

import asyncio
import contextlib
import json
import logging
import os
import re
import time
from collections.abc import Sequence
from datetime import UTC
from email.utils import parsedate_to_datetime
from typing import Any
from urllib.parse import quote

import httpx

from jobgate.cli.output import CommandError
from jobgate.cli.working.durable import follow, invalid_answer, keep_checkpoints, read_answer, state_of
from jobgate.cli.working.outside import accepts_of, as_it_is, envelope_of, first_of
from jobgate.cli.working.push_replies import Reply, why_no_reply
from jobgate.transport.calls import Gateways
from jobgate.transport.network import http_options
from jobgate.transport.raw_json import RawJson, dumps
from jobgate.version import __version__
from jobgate.wire.webhooks import signing_key, webhook_headers
from jobgate.worker_runtime.config import RunConfig
from jobgate.worker_runtime.errors import Snooze
from jobgate.worker_runtime.leased_job import LeasedJob
from jobgate.worker_runtime.runner import Runner
from jobgate.worker_runtime.settlements import AttemptFailed
from jobgate.worker_runtime.workload import Handler, Workload

log = logging.getLogger("jobgate.worker")
_DEFAULT_TIMEOUT_SECONDS = 300
_LONGEST_DELAY_SECONDS = 7 * 86400
_SHORTEST_KEY_BYTES = 16


def run_push_worker(
    url: str, unsigned: bool, envelope: bool, timeout: float | None, types: Sequence[str], options: dict[str, Any]
) -> None:
    endpoint = _Endpoint(_checked_url(url), None if unsigned else _key(), envelope, timeout)
    handler = Handler(endpoint.deliver, True, as_it_is)
    Runner(
        Gateways(), RunConfig(**options), Workload.of(handler, accepts_of(types), lifespan=lambda: endpoint.http)
    ).run()


def _checked_url(text: str) -> httpx.URL:
    with contextlib.suppress(httpx.InvalidURL, UnicodeError):
        url = httpx.URL(text.strip())
        if url.scheme in ("http", "https") and url.host and (url.port or 0) < 65536:
            return url
    raise CommandError("--push must be a URL such as https://example.com/jobs.")


def _key() -> bytes:
    if not (secret := os.environ.get("JOBGATE_PUSH_SECRET", "").strip()):
        raise CommandError(
            "Set JOBGATE_PUSH_SECRET, so that the endpoint can tell your deliveries from anyone else's. "
            "If it checks them in another way, add --unsigned."
        )
    if len(key := signing_key(secret)) < _SHORTEST_KEY_BYTES:
        raise CommandError(
            "JOBGATE_PUSH_SECRET must be 16 bytes or more in base64, as `openssl rand -base64 32` prints."
        )
    return key


class _Endpoint:
    def __init__(self, url: httpx.URL, key: bytes | None, envelope: bool, timeout: float | None) -> None:
        self._url, self._key, self._envelope, self._timeout = url, key, envelope, timeout
        self.http = httpx.AsyncClient(**http_options(url), timeout=None)

    async def deliver(self, held: LeasedJob) -> RawJson | None:
        job = held.fields
        reply = await self._exchange(job, await self._body(held))
        head = reply.head
        if reply.is_envelope and head.is_success:
            return await self._follow(reply.whole_body(), held)
        if reply.is_envelope:
            with contextlib.suppress(AttemptFailed):
                await asyncio.to_thread(keep_checkpoints, reply.whole_body(), held)
        if head.is_success:
            return first_of(reply.results(job["id"]), held)
        permanent = head.headers.get("jobgate-retry", "").strip().lower() == "never"
        delay = _delay(head.headers.get("retry-after", "")) if head.status_code in (429, 503) else None
        if delay and not permanent:
            log.info("The endpoint answered %d, and asked for a pause of %.0f s", head.status_code, delay)
            raise Snooze(delay, delay_group=job["group"] is not None)
        raise AttemptFailed(f"http_{head.status_code}", reply.message(), permanent=permanent)

    async def _body(self, held: LeasedJob) -> str:
        payload: str = held.fields["payload"]
        if not self._envelope:
            return payload
        return dumps({"payload": RawJson(payload)} | await asyncio.to_thread(state_of, held))

    async def _follow(self, body: bytes, held: LeasedJob) -> RawJson | None:
        answer = read_answer(body)
        if answer.needs_state and not self._envelope:
            raise invalid_answer("The endpoint would never see what it saves or waits for. Add --envelope to work.")
        return await asyncio.to_thread(follow, answer, held)

    async def _exchange(self, job: dict[str, Any], body: str) -> Reply:
        timeout = self._timeout or (None if job.get("timeout_seconds") else _DEFAULT_TIMEOUT_SECONDS)
        reply = None
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                reply = Reply(await self._post(job, body.encode()))
                await reply.read()
        if reply is None:
            raise AttemptFailed("timeout", f"The endpoint took more than {timeout:g} s.")
        return reply

    async def _post(self, job: dict[str, Any], body: bytes) -> httpx.Response:
        headers = _headers(job) | webhook_headers(job["id"], int(time.time()), body, self._key)
        # Not the client's own `post`, which would send the cookies that earlier jobs were given.
        request = httpx.Request("POST", self._url, headers=headers, content=body)
        try:
            return await self.http.send(request, stream=True)
        except httpx.HTTPError as error:
            raise AttemptFailed("no_reply", why_no_reply(error)) from None


def _headers(job: dict[str, Any]) -> dict[str, str]:
    """A header holds only printable ASCII, so the group is percent-encoded and the metadata uses JSON's escapes."""
    envelope = envelope_of(job)
    envelope["group"] = quote(envelope["group"], safe="")
    on_one_line = re.sub(r"[\t\r\n]", " ", envelope["metadata"])
    envelope["metadata"] = re.sub(r"[^ -~]+", lambda found: json.dumps(found[0])[1:-1], on_one_line)
    headers = {"User-Agent": f"jobgate/{__version__}", "Accept-Encoding": "identity"}
    headers["traceparent"] = envelope.pop("traceparent")
    headers |= {f"Jobgate-Job-{name.title().replace('_', '-')}": value for name, value in envelope.items()}
    return {name: value for name, value in headers.items() if value}


def _delay(retry_after: str) -> float | None:
    """It is in seconds, or is a date. A second is the least, so that no endpoint is called in a tight loop."""
    try:
        if re.fullmatch(r"\d+(\.\d+)?", retry_after := retry_after.strip()):
            seconds = float(retry_after)
        else:
            moment = parsedate_to_datetime(retry_after)
            seconds = moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() - time.time()
    except (ValueError, OverflowError):
        return None
    return min(max(seconds, 1), _LONGEST_DELAY_SECONDS)
