"""What an endpoint answered to `work --push`, or why it did not."""

import contextlib
import logging
import os
import ssl
import zlib
from collections.abc import Iterator

import httpx

from jobgate.cli.working.outside import results_of
from jobgate.transport.raw_json import RawJson
from jobgate.worker_runtime.settlements import LARGEST_RESULT, AttemptFailed, sendable

log = logging.getLogger("jobgate.worker")
_MESSAGE_BYTES = 2000
_GZIP_OR_DEFLATE = zlib.MAX_WBITS | 32


class Reply:
    """The status decides what becomes of the job, whatever then goes wrong with the body."""

    def __init__(self, head: httpx.Response) -> None:
        self.head = head
        self._body = bytearray()
        self._fault: str | None = "it did not arrive whole"

    @property
    def is_envelope(self) -> bool:
        """Only a header says so, since any body may be some endpoint's result."""
        return bool(self.head.headers.get("jobgate-reply", "").strip().lower() == "envelope")

    def whole_body(self) -> bytes:
        if self._fault:
            raise AttemptFailed("invalid_reply", f"The reply's envelope cannot be read, because {self._fault}.")
        return bytes(self._body)

    async def read(self) -> None:
        encoding = self.head.headers.get("content-encoding", "").strip().lower() or "identity"
        most = LARGEST_RESULT if self.head.is_success or self.is_envelope else _MESSAGE_BYTES
        async with contextlib.aclosing(self.head):
            if encoding not in ("identity", "gzip", "x-gzip", "deflate"):
                self._fault = "its Content-Encoding is not gzip or deflate"
                return
            with contextlib.suppress(httpx.HTTPError, zlib.error):
                await self._read_at_most(most, compressed=encoding != "identity")

    async def _read_at_most(self, most: int, compressed: bool) -> None:
        """httpx's own decoding has no bound, and a small chunk may hold a thousand times its size."""
        inflater = zlib.decompressobj(_GZIP_OR_DEFLATE)
        async for chunk in self.head.aiter_raw():
            self._body += inflater.decompress(chunk, most + 1) if compressed else chunk
            if len(self._body) > most:
                self._fault = "it is too large"
                return
        if not compressed or inflater.eof or not self.head.num_bytes_downloaded:
            self._fault = None

    def message(self) -> str:
        if self.is_envelope:
            return "The reply was an envelope, which holds no error."
        return self._text(self._body[:_MESSAGE_BYTES]).strip() or "The reply had no body."

    def results(self, job_id: str) -> Iterator[RawJson | None]:
        """The last is no result at all, which a gateway always takes."""
        if self._body and not self._fault:
            yield from (form for form in results_of(self._text(self._body)) if _fits(form))
        if self._body or self._fault:
            why = self._fault or "it is too large"
            log.warning("Job %s succeeds without a result. The reply's body is left out, because %s", job_id, why)
        yield None

    def _text(self, body: bytearray) -> str:
        try:
            return sendable(body.decode(self.head.charset_encoding or "utf-8", errors="replace"))
        except (LookupError, ValueError):
            return body.decode(errors="replace")


def _fits(result: RawJson) -> bool:
    return len(result.text.encode()) <= LARGEST_RESULT


def why_no_reply(error: httpx.HTTPError) -> str:
    """Uses the system's words and not httpx's, which may quote a URL that holds a secret."""
    why = type(error).__name__
    cause: BaseException | None = error
    while cause:
        if isinstance(cause, ssl.SSLCertVerificationError):
            return (
                f"The endpoint's certificate was refused: {cause.verify_message.rstrip('.')}. "
                "To trust a private authority, set SSL_CERT_FILE to its certificate."
            )
        if isinstance(cause, OSError) and cause.errno and cause.strerror:
            # asyncio puts its own words in place of the system's. Name lookups and TLS have numbers of their own.
            why = os.strerror(cause.errno) if isinstance(cause, ConnectionError) else cause.strerror
        grouped = cause.exceptions[0] if isinstance(cause, BaseExceptionGroup) else None
        cause = grouped or cause.__cause__ or cause.__context__
    return f"The endpoint gave no reply ({why})."
