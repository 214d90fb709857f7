"""From a signed request to its caller."""

from typing import Annotated

from fastapi import Depends, Request

from jobgate.api.access import holder_of
from jobgate.api.dependencies import Call, open_gateway, resources_of
from jobgate.api.uploads import declared_length
from jobgate.rules.access import secret_access_key
from jobgate.sqs import signatures
from jobgate.sqs.errors import SqsError, invalid
from jobgate.sqs.requests import MAX_MESSAGE_BYTES

# In JSON an escape takes six bytes for one.
_MAX_BODY_BYTES = 7 * MAX_MESSAGE_BYTES


def region_of(request: Request) -> str:
    authorization = signatures.read_authorization(request.headers.get("authorization", ""))
    return authorization.region if authorization else "us-east-1"


async def _signed(request: Request) -> Call:
    """The body is read only for a key that is known."""
    gateway, authenticator = await open_gateway(request), resources_of(request.scope).authenticator
    if not gateway.db.catalog.site.closed:
        caller = await authenticator.identify(request)
        return Call(gateway, caller, request, await _body(request, caller.tenant))
    if "authorization" not in request.headers:
        raise SqsError("MissingAuthenticationToken", "Sign the request. `jobgate keys create --sqs` makes credentials.")
    if (authorization := signatures.read_authorization(request.headers["authorization"])) is None:
        raise SqsError("IncompleteSignature", "The Authorization header must be AWS Signature Version 4, for sqs.")
    if gateway.settings.sqs_secret is None:
        raise SqsError("InvalidClientTokenId", "This gateway takes no SQS credentials. Set JOBGATE_SQS_SECRET on it.")
    stamp = signatures.signing_time(authorization, request.headers, gateway.db.now())
    tenant, key = await authenticator.find_key(authorization.key_digest) or ("", None)
    if key is None or not key.sqs:
        raise SqsError("InvalidClientTokenId", "The access key id is not known, or its key has been revoked.")
    body = await _body(request, tenant)
    paths = signatures.paths_as_sent(request.scope["raw_path"], gateway.settings.public_url)
    signed = signatures.SignedRequest(paths, request.scope["query_string"], request.headers.raw, body)
    secret = secret_access_key(gateway.settings.sqs_secret.get_secret_value(), authorization.access_key_id)
    signatures.check_signature(authorization, stamp, signed, secret)
    return Call(gateway, holder_of(tenant, key), request, body)


async def _body(request: Request, tenant: str) -> bytes:
    if declared_length(request) <= _MAX_BODY_BYTES:
        body = await resources_of(request.scope).uploads.receive(request, tenant)
        if len(body) <= _MAX_BODY_BYTES:
            return body
    raise invalid(f"The request is too large. A message or a batch holds at most {MAX_MESSAGE_BYTES} bytes.")


Signed = Annotated[Call, Depends(_signed)]
