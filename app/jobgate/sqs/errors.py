"""SQS's errors. Each has two names, and clients differ in which one they read."""

from collections.abc import Mapping
from typing import Any, Literal, TypeVar

from pydantic import BaseModel, ValidationError

from jobgate.rules.errors import Problem, quoted

M = TypeVar("M", bound=BaseModel)
Shape = Literal[
    "AccessDeniedException",
    "BatchEntryIdsNotDistinct",
    "BatchRequestTooLong",
    "EmptyBatchRequest",
    "IncompleteSignature",
    "InternalFailure",
    "InvalidAction",
    "InvalidAttributeName",
    "InvalidAttributeValue",
    "InvalidBatchEntryId",
    "InvalidClientTokenId",
    "InvalidMessageContents",
    "InvalidParameterValueException",
    "MissingAuthenticationToken",
    "MissingRequiredParameterException",
    "OverLimit",
    "QueueDoesNotExist",
    "QueueNameExists",
    "ReceiptHandleIsInvalid",
    "ResourceNotFoundException",
    "ServiceUnavailable",
    "SignatureDoesNotMatch",
    "TooManyEntriesInBatchRequest",
    "UnsupportedOperation",
]
_PREFIX = "AWS.SimpleQueueService."
_LEGACY_CODES: dict[Shape, str] = {
    "AccessDeniedException": "AccessDenied",
    "BatchEntryIdsNotDistinct": _PREFIX + "BatchEntryIdsNotDistinct",
    "BatchRequestTooLong": _PREFIX + "BatchRequestTooLong",
    "EmptyBatchRequest": _PREFIX + "EmptyBatchRequest",
    "InvalidBatchEntryId": _PREFIX + "InvalidBatchEntryId",
    "InvalidParameterValueException": "InvalidParameterValue",
    "MissingRequiredParameterException": "MissingParameter",
    "QueueDoesNotExist": _PREFIX + "NonExistentQueue",
    "QueueNameExists": "QueueAlreadyExists",
    "TooManyEntriesInBatchRequest": _PREFIX + "TooManyEntriesInBatchRequest",
    "UnsupportedOperation": _PREFIX + "UnsupportedOperation",
}
_STATUSES: dict[Shape, int] = {
    "AccessDeniedException": 403,
    "InvalidClientTokenId": 403,
    "MissingAuthenticationToken": 403,
    "OverLimit": 403,
    "SignatureDoesNotMatch": 403,
    "ResourceNotFoundException": 404,
    "InternalFailure": 500,
    "ServiceUnavailable": 503,
}
_OF_PROBLEMS: dict[str, Shape] = {
    "unauthenticated": "InvalidClientTokenId",
    "forbidden": "AccessDeniedException",
    "not_found": "QueueDoesNotExist",
    "quota_exceeded": "OverLimit",
    "internal_error": "InternalFailure",
    "database_unavailable": "ServiceUnavailable",
    "overloaded": "ServiceUnavailable",
    "shutting_down": "ServiceUnavailable",
}


class SqsError(Exception):
    """`shape` is the error's name in the JSON protocol, and `code` its name in the older Query protocol."""

    def __init__(self, shape: Shape, message: str) -> None:
        super().__init__(message)
        self.shape, self.message = shape, message
        self.code = _LEGACY_CODES.get(shape, shape)
        self.status = _STATUSES.get(shape, 400)
        self.at_fault = "Sender" if self.status < 500 else "Receiver"


def of_problem(problem: Problem) -> SqsError:
    return SqsError(_OF_PROBLEMS.get(problem.code, "InvalidParameterValueException"), problem.detail)


def invalid(message: str) -> SqsError:
    return SqsError("InvalidParameterValueException", message)


def missing(parameter: str) -> SqsError:
    return SqsError("MissingRequiredParameterException", f"The request must contain the parameter {parameter}.")


def validated(model: type[M], values: Mapping[str, Any]) -> M:
    try:
        return model.model_validate(values)
    except ValidationError as errors:
        error = errors.errors()[0]
    parameter = quoted(".".join(map(str, error["loc"])))
    raise missing(parameter) if error["type"] == "missing" else invalid(f"{parameter} is invalid: {error['msg']}.")
