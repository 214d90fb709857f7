"""Finds out who sent an SQS request, by checking its AWS Signature Version 4, and gives the action its `SqsCall`."""

import hmac
import re
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from datetime import datetime
from hashlib import sha256
from typing import Annotated, NamedTuple
from urllib.parse import quote, urlsplit

from fastapi import Depends, Request

from jobgate.api.dependencies import Call, resources_of
from jobgate.api.uploads import declared_length
from jobgate.rules.access import Caller, key_digest_in, secret_access_key
from jobgate.rules.catalog import Queue
from jobgate.rules.times import MINUTE, from_datetime, rfc3339
from jobgate.service.catalog.queues import existing
from jobgate.service.gateway import Gateway
from jobgate.service.waiting.waiters import Peer
from jobgate.sqs.errors import SqsError, invalid
from jobgate.sqs.queue_attributes import name_in
from jobgate.sqs.requests import MAX_MESSAGE_BYTES

# In JSON an escape takes six bytes for one.
_MAX_BODY_BYTES = 7 * MAX_MESSAGE_BYTES
_ALGORITHM = "AWS4-HMAC-SHA256"
_OVER_TLS = re.compile(r'([^,]*; *)?proto="?https\b', re.IGNORECASE)
_MOST_SKEW = 15 * MINUTE
_AUTHORIZATION = re.compile(
    rf"{_ALGORITHM} +Credential=([^/,]+)/(\d{{8}})/([\w-]{{1,64}})/sqs/aws4_request, *"
    r"SignedHeaders=([^, ]+), *Signature=([0-9a-f]{64})",
    re.ASCII,
)


class Authorization(NamedTuple):
    access_key_id: str
    date: str
    region: str
    signed_headers: str
    signature: str


def region_of(request: Request) -> str:
    authorization = _read_authorization(request.headers.get("authorization", ""))
    return authorization.region if authorization else "us-east-1"


def origin_of(request: Request) -> str:
    """Where the client sent the request. A proxy's word on the scheme shapes only this caller's own reply."""
    headers = request.headers
    first_hop = f"proto={headers['x-forwarded-proto']}" if "x-forwarded-proto" in headers else headers.get("forwarded")
    scheme = "https" if first_hop and _OVER_TLS.match(first_hop) else request.scope["scheme"]
    return f"{scheme}://{headers.get('host', '')}"


def trace_header_of(request: Request) -> str | None:
    """One that no SDK would send is ignored."""
    sent = request.headers.get("x-amzn-trace-id", "")
    return sent if 0 < len(sent) <= 1024 and sent.isascii() and sent.isprintable() else None


async def _signed(request: Request) -> Call:
    """Authenticates a request and receives its body. An unknown key is refused before the body is read."""
    gateway, authenticator = resources_of(request.scope).gateway, resources_of(request.scope).authenticator
    if not gateway.db.catalog.site.closed:
        caller = await authenticator.identify(request)
        return Call(gateway, caller, request, await _body(request, caller.tenant))
    if "authorization" not in request.headers:
        raise SqsError("MissingAuthenticationToken", "Sign the request. `jobgate keys create --sqs` makes credentials.")
    if (authorization := _read_authorization(request.headers["authorization"])) is None:
        raise SqsError("IncompleteSignature", "The Authorization header must be AWS Signature Version 4, for sqs.")
    if gateway.settings.sqs_secret is None:
        raise SqsError("InvalidClientTokenId", "This gateway takes no SQS credentials. Set JOBGATE_SQS_SECRET on it.")
    stamp = _signing_time(authorization, request.headers, gateway.db.now())
    found = await authenticator.find_key(key_digest_in(authorization.access_key_id))
    if found is None or not found.key.sqs:
        raise SqsError("InvalidClientTokenId", "The access key id is not known, or its key has been revoked.")
    body = await _body(request, found.tenant)
    secret = secret_access_key(gateway.settings.sqs_secret.get_secret_value(), authorization.access_key_id)
    paths = _paths_as_sent(request.scope["raw_path"], gateway.settings.public_url)
    texts = (_canonical(request, path, body, authorization.signed_headers.encode("latin-1")) for path in paths)
    expected = (_signature(authorization, stamp, text, secret) for text in texts)
    if not any(hmac.compare_digest(each, authorization.signature) for each in expected):
        raise SqsError(
            "SignatureDoesNotMatch",
            "The signature does not match. Check the secret access key, that no proxy changes the Host, "
            "and that JOBGATE_PUBLIC_URL has any path prefix that a proxy takes off.",
        )
    return Call(gateway, authenticator.admit(found), request, body)


async def _body(request: Request, tenant: str) -> bytes:
    if declared_length(request) <= _MAX_BODY_BYTES:
        body = await resources_of(request.scope).uploads.receive(request, tenant)
        if len(body) <= _MAX_BODY_BYTES:
            return body
    raise invalid(f"The request is too large. A message or a batch holds at most {MAX_MESSAGE_BYTES} bytes.")


Signed = Annotated[Call, Depends(_signed)]


def _read_authorization(header: str) -> Authorization | None:
    match = _AUTHORIZATION.fullmatch(header.strip())
    return Authorization(*match.groups()) if match else None


def _signing_time(authorization: Authorization, headers: Mapping[str, str], now: int) -> str:
    """Returns when the request was signed, after the checks that do not need its body."""
    needed = {"host", "x-amz-date", *({"x-amz-target"} & set(headers))}
    if unsigned := needed.difference(authorization.signed_headers.split(";")):
        raise SqsError("IncompleteSignature", f"The header {min(unsigned)} must be among the SignedHeaders.")
    stamp = headers.get("x-amz-date", "")
    try:
        signed_at = from_datetime(datetime.fromisoformat(stamp))
    except (ValueError, TypeError):
        raise SqsError("IncompleteSignature", "X-Amz-Date must be a time such as 20300131T090000Z.") from None
    if abs(signed_at - now) > _MOST_SKEW or not stamp.startswith(authorization.date):
        why = f"It is now {rfc3339(now)}, and a signature holds for 15 minutes. Check the caller's clock."
        raise SqsError("SignatureDoesNotMatch", f"Signature expired. {why}")
    return stamp


def _paths_as_sent(path: bytes, public_url: str | None) -> list[bytes]:
    """Lists the paths that the client may have signed.

    A proxy may have taken off the public URL's prefix. An SDK sends the bare prefix if its endpoint ends with it.
    """
    if not (prefix := urlsplit(public_url or "").path.encode()):
        return [path]
    return [prefix + path, path, *([prefix] if path == b"/" else [])]


def _signature(authorization: Authorization, stamp: str, canonical: bytes, secret: str) -> str:
    scope = [authorization.date, authorization.region, "sqs", "aws4_request"]
    key = f"AWS4{secret}".encode()
    for part in (*scope, "\n".join([_ALGORITHM, stamp, "/".join(scope), sha256(canonical).hexdigest()])):
        key = hmac.digest(key, part.encode(), "sha256")
    return key.hex()


def _canonical(request: Request, path: bytes, body: bytes, signed_headers: bytes) -> bytes:
    """Writes the parts of a request that its signature covers, in the form that the client signed."""
    values: dict[bytes, list[bytes]] = {}
    for name, value in request.headers.raw:
        values.setdefault(name, []).append(b" ".join(value.split()))
    parameters = sorted(pair.partition(b"=")[::2] for pair in request.scope["query_string"].split(b"&") if pair)
    lines = [
        b"POST",
        quote(path).encode(),
        b"&".join(map(b"=".join, parameters)),
        *(name + b":" + b",".join(values.get(name, ())) for name in dict.fromkeys(signed_headers.split(b";"))),
        b"",
        signed_headers,
        sha256(body).hexdigest().encode(),
    ]
    return b"\n".join(lines)


@dataclass(slots=True)
class SqsCall:
    """What every action gets: the gateway, the caller, and a way to find a queue."""

    gateway: Gateway
    caller: Caller
    origin: str  # of the queues' URLs
    region: str  # of their ARNs
    size: int
    peer: Callable[[], AbstractContextManager[Peer]]
    trace_header: str | None
    traceparent: str | None

    async def queue(self, address: str, fresh: bool = False) -> tuple[str, Queue]:
        """The name and settings of the queue at a URL or an ARN. Another gateway may have made it a moment ago."""
        name, catalog = name_in(address), self.gateway.db.catalog
        if fresh or not catalog.has_queue(self.caller.tenant, name):
            catalog = await self.gateway.db.refresh()
        return name, existing(catalog, self.caller, name)
