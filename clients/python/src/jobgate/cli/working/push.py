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
from jobgate.cli.working.outside import accepts_of, envelope_of, result_of
from jobgate.transport.calls import Gateways
from jobgate.transport.network import http_options
from jobgate.version import __version__
from jobgate.wire.webhooks import signing_key, webhook_headers
from jobgate.worker_runtime.config import RunConfig
from jobgate.worker_runtime.errors import Snooze
from jobgate.worker_runtime.leased_job import LeasedJob
from jobgate.worker_runtime.runner import Runner
from jobgate.worker_runtime.settlements import LARGEST_RESULT, AttemptFailed
from jobgate.worker_runtime.workload import Handler, Workload

log = logging.getLogger("jobgate.worker")
_DEFAULT_TIMEOUT_SECONDS = 300
_LONGEST_DELAY_SECONDS = 7 * 86400
_MESSAGE_BYTES = 2000
_SHORTEST_KEY_BYTES = 16


def run_push_worker(url: str, timeout: float | None, types: Sequence[str], options: dict[str, Any]) -> None:
    endpoint = _Endpoint(_checked_url(url), _key(), timeout)
    handler = Handler(endpoint.deliver, True, result_of)
    Runner(
        Gateways(), RunConfig(**options), Workload.of(handler, accepts_of(types), lifespan=lambda: endpoint.http)
    ).run()


def _checked_url(text: str) -> httpx.URL:
    with contextlib.suppress(httpx.InvalidURL, UnicodeError):
        url = httpx.URL(text.strip())
        if url.scheme in ("http", "https") and url.host and (url.port or 0) < 65536:
            return url
    raise CommandError("--push must be a URL such as https://example.com/jobs.")


def _key() -> bytes | None:
    if not (secret := os.environ.get("JOBGATE_PUSH_SECRET", "").strip()):
        log.warning("Deliveries will not be signed, because JOBGATE_PUSH_SECRET is not set")
        return None
    if len(key := signing_key(secret)) < _SHORTEST_KEY_BYTES:
        raise CommandError(
            "JOBGATE_PUSH_SECRET must be 16 bytes or more in base64, as `openssl rand -base64 32` prints."
        )
    return key


class _Endpoint:
    def __init__(self, url: httpx.URL, key: bytes | None, timeout: float | None) -> None:
        self._url, self._key, self._timeout = url, key, timeout
        self.http = httpx.AsyncClient(**http_options(url), timeout=None)

    async def deliver(self, held: LeasedJob) -> bytes | None:
        job = held.fields
        timeout = self._timeout or (None if job.get("timeout_seconds") else _DEFAULT_TIMEOUT_SECONDS)
        try:
            async with asyncio.timeout(timeout):
                reply, body = await self._post(job)
        except TimeoutError:
            raise AttemptFailed("timeout", f"The endpoint took more than {timeout:g} s.") from None
        except httpx.HTTPError as error:  # without its text, since the URL may hold a secret
            raise AttemptFailed("no_reply", f"The endpoint gave no reply ({type(error).__name__}).") from None
        if reply.is_success:
            return body or None
        permanent = reply.headers.get("jobgate-retry", "").strip().lower() == "never"
        delay = _delay(reply.headers.get("retry-after", "")) if reply.status_code in (429, 503) else None
        if delay and not permanent:
            log.info("The endpoint answered %d, and asked for a pause of %.0f s", reply.status_code, delay)
            raise Snooze(delay, delay_group=job["group"] is not None)
        message = body[:_MESSAGE_BYTES].decode(errors="replace").strip() or "The reply had no body."
        raise AttemptFailed(f"http_{reply.status_code}", message, permanent=permanent)

    async def _post(self, job: dict[str, Any]) -> tuple[httpx.Response, bytes]:
        payload = job["payload"].encode()
        headers = _headers(job) | webhook_headers(job["id"], int(time.time()), payload, self._key)
        # Not the client's own `post`, which would send the cookies that earlier jobs were given.
        reply = await self.http.send(httpx.Request("POST", self._url, headers=headers, content=payload), stream=True)
        body, most = bytearray(), LARGEST_RESULT if reply.is_success else _MESSAGE_BYTES
        async with contextlib.aclosing(reply):
            async for chunk in reply.aiter_raw():
                body += chunk
                if len(body) > most:
                    break
        return reply, bytes(body)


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
