"""From a refusal to its HTTP reply: an RFC 9457 problem document."""

from http import HTTPStatus

import msgspec

from jobgate.api.replies import Reply
from jobgate.rules.errors import Code, Problem

_CODES: dict[int, tuple[Code, ...]] = {
    400: ("malformed_json", "malformed_http"),
    401: ("unauthenticated",),
    403: ("forbidden",),
    404: ("not_found",),
    405: ("method_not_allowed",),
    409: (
        "lease_lost",
        "wrong_state",
        "unique_conflict",
        "version_in_use",
        "schema_incompatible",
        "queue_not_empty",
        "no_active_worker",
    ),
    413: ("too_large",),
    422: (
        "invalid_request",
        "invalid_payload",
        "unknown_type",
        "unknown_version",
        "version_closed",
        "idempotency_key_reused",
    ),
    500: ("internal_error",),
    503: ("database_unavailable", "overloaded", "shutting_down"),
}
STATUS = {code: status for status, codes in _CODES.items() for code in codes}
MEDIA_TYPE = "application/problem+json"
_HEADERS = {401: ((b"www-authenticate", b"Bearer"),), 503: ((b"retry-after", b"1"),)}


def problem_reply(problem: Problem, request_id: str) -> Reply:
    status = STATUS[problem.code]
    document: dict[str, object] = {
        "type": "about:blank",
        "title": HTTPStatus(status).phrase,
        "status": status,
        "code": problem.code,
        "detail": problem.detail,
        "retryable": status == 503,
        "request_id": request_id,
    }
    if problem.errors:
        document["errors"] = [{"pointer": pointer, "detail": detail} for pointer, detail in problem.errors]
    return Reply(msgspec.json.encode(document), status, _HEADERS.get(status, ()), MEDIA_TYPE.encode())
