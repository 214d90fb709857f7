"""AWS JSON 1.0, which current SDKs speak."""

from typing import Any

import msgspec
from fastapi import Request, Response

from jobgate.api.responses import Json
from jobgate.service.views import View
from jobgate.sqs.errors import SqsError, invalid

MEDIA_TYPE = "application/x-amz-json-1.0"


def read(request: Request, body: bytes) -> tuple[str, dict[str, Any]]:
    try:
        fields = msgspec.json.decode(body or b"{}", type=dict[str, Any])
    except (ValueError, msgspec.DecodeError, RecursionError):
        raise invalid("The body must be a JSON object in UTF-8.") from None
    action = request.headers.get("x-amz-target", "").removeprefix("AmazonSQS.")
    return action, {name: value for name, value in fields.items() if value is not None}


def reply(action: str, result: View, request_id: str) -> Response:
    return Json(result, media_type=MEDIA_TYPE)


def refusal(error: SqsError, request_id: str) -> Response:
    document = {"__type": f"com.amazonaws.sqs#{error.shape}", "message": error.message}
    return Json(document, error.status, {"x-amzn-query-error": f"{error.code};{error.at_fault}"}, MEDIA_TYPE)
