"""The routes of SQS's protocol. Every action goes to the same paths, and every error has SQS's shape."""

from collections.abc import Callable, Coroutine
from types import ModuleType
from typing import Any

import structlog
from fastapi import APIRouter, Request, Response
from fastapi.routing import APIRoute
from starlette.convertors import StringConvertor, register_url_convertor
from starlette.requests import ClientDisconnect

from jobgate.rules.errors import Problem, quoted
from jobgate.sqs import json_protocol, query_protocol
from jobgate.sqs.access import Signed, region_of
from jobgate.sqs.actions import ACTIONS
from jobgate.sqs.call import SqsCall
from jobgate.sqs.errors import SqsError, of_problem, validated

log = structlog.get_logger()


def _protocol(request: Request) -> ModuleType:
    is_json = "x-amz-target" in request.headers or "json" in request.headers.get("content-type", "")
    return json_protocol if is_json else query_protocol


class _SqsRoute(APIRoute):
    """Answers for its dependencies' refusals too, which the application would turn into problem documents."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def respond(request: Request) -> Response:
            request.state.sqs_action = "unknown"
            try:
                response = await handle(request)
            except ClientDisconnect:
                raise
            except Exception as error:
                response = _protocol(request).refusal(_as_sqs_error(request, error), request.state.request_id)
            response.headers["x-amzn-requestid"] = request.state.request_id
            return response

        return respond


def _as_sqs_error(request: Request, error: Exception) -> SqsError:
    if isinstance(error, SqsError):
        return error
    if isinstance(error, Problem):
        return of_problem(error)
    log.exception("A request failed", request_id=request.state.request_id, route=f"sqs:{request.state.sqs_action}")
    return SqsError("InternalFailure", "The gateway has a fault. Its log has the details under this request's id.")


class _Account(StringConvertor):
    regex = "[0-9]{1,12}"


register_url_convertor("aws_account", _Account())
router = APIRouter(route_class=_SqsRoute, include_in_schema=False)


@router.post("/")
@router.post("/{account:aws_account}/{queue}")
@router.post("/{account:aws_account}/{queue}/")
async def act(call: Signed) -> Response:
    gateway, caller, request = call.gateway, call.caller, call.request
    caller.check_still_valid(gateway.db.catalog)  # a body may take minutes to arrive
    protocol = _protocol(request)
    name, fields = protocol.read(request, call.body)
    if (action := ACTIONS.get(name)) is None:
        raise SqsError("InvalidAction", f"{quoted(name)} is not an action of SQS. The native API is under /v1.")
    request.state.sqs_action = name
    caller.check_scopes(name, action.scopes)
    if queue := request.path_params.get("queue"):
        fields.setdefault("QueueUrl", queue)
    origin = gateway.settings.public_url or f"{request.scope['scheme']}://{request.headers.get('host', '')}"
    sqs_call = SqsCall(gateway, caller, origin, region_of(request), len(call.body), call.peer)
    result = await action.run(sqs_call, validated(action.request, fields))
    response: Response = protocol.reply(name, result, request.state.request_id)
    return response
