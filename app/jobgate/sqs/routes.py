"""The route that SQS's clients call, and the table of its actions. Every error leaves it in SQS's shape."""

from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, NamedTuple

import structlog
from fastapi import APIRouter, Request, Response
from fastapi.routing import APIRoute
from starlette.convertors import StringConvertor, register_url_convertor
from starlette.requests import ClientDisconnect

from jobgate.api.dependencies import open_gateway
from jobgate.api.routes.jobs import traceparent
from jobgate.rules.errors import Problem, quoted
from jobgate.service.views import View
from jobgate.sqs import delivery, move_tasks, queues, requests
from jobgate.sqs.access import Signed, SqsCall, origin_of, region_of, trace_header_of
from jobgate.sqs.errors import SqsError, of_problem, validated
from jobgate.sqs.protocols import protocol_of
from jobgate.wire.access import Scope

log = structlog.get_logger()
_ANY: tuple[Scope, ...] = ("produce", "consume", "observe", "operate")


class Action(NamedTuple):
    request: type[requests.SqsRequest]
    run: Callable[[SqsCall, Any], Awaitable[View]]
    scopes: tuple[Scope, ...]  # a key needs one of them


async def _refuse_policy(call: SqsCall, request: requests.SqsRequest) -> View:
    raise SqsError("UnsupportedOperation", "Jobgate has no policies. Make a key with the scopes and queues it needs.")


ACTIONS = {
    "SendMessage": Action(requests.SendMessage, delivery.send, ("produce",)),
    "SendMessageBatch": Action(requests.Batch, delivery.send_batch, ("produce",)),
    "ReceiveMessage": Action(requests.ReceiveMessage, delivery.receive, ("consume",)),
    "DeleteMessage": Action(requests.DeleteMessage, delivery.delete, ("consume",)),
    "DeleteMessageBatch": Action(requests.Batch, delivery.delete_batch, ("consume",)),
    "ChangeMessageVisibility": Action(requests.ChangeMessageVisibility, delivery.change_visibility, ("consume",)),
    "ChangeMessageVisibilityBatch": Action(requests.Batch, delivery.change_visibility_batch, ("consume",)),
    "CreateQueue": Action(requests.CreateQueue, queues.create, ("produce", "consume")),
    "GetQueueUrl": Action(requests.GetQueueUrl, queues.get_url, _ANY),
    "ListQueues": Action(requests.ListQueues, queues.list_queues, _ANY),
    "ListDeadLetterSourceQueues": Action(requests.ListDeadLetterSourceQueues, queues.list_dead_letter_sources, _ANY),
    "GetQueueAttributes": Action(requests.GetQueueAttributes, queues.get_attributes, _ANY),
    "ListQueueTags": Action(requests.OnQueue, queues.list_tags, _ANY),
    "SetQueueAttributes": Action(requests.SetQueueAttributes, queues.set_attributes, ("admin",)),
    "TagQueue": Action(requests.TagQueue, queues.tag, ("admin",)),
    "UntagQueue": Action(requests.UntagQueue, queues.untag, ("admin",)),
    "PurgeQueue": Action(requests.OnQueue, queues.purge, ("admin",)),
    "DeleteQueue": Action(requests.OnQueue, queues.delete, ("admin",)),
    "StartMessageMoveTask": Action(requests.StartMessageMoveTask, move_tasks.start, ("operate",)),
    "CancelMessageMoveTask": Action(requests.CancelMessageMoveTask, move_tasks.cancel, ("operate",)),
    "ListMessageMoveTasks": Action(requests.ListMessageMoveTasks, move_tasks.list_tasks, ("observe", "operate")),
    "AddPermission": Action(requests.SqsRequest, _refuse_policy, _ANY),
    "RemovePermission": Action(requests.SqsRequest, _refuse_policy, _ANY),
}


class _SqsRoute(APIRoute):
    """A route that answers every error in SQS's format, including those that its dependencies raise."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def respond(request: Request) -> Response:
            request.state.sqs_action = "unknown"
            try:
                response = await handle(request)
            except ClientDisconnect:
                raise
            except Exception as error:
                response = protocol_of(request).refusal(_as_sqs_error(request, error), request.state.request_id)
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
    caller.check_still_valid(gateway.db.catalog, gateway.db.now())  # a body may take minutes to arrive
    protocol = protocol_of(request)
    name, fields = protocol.read(request, call.body)
    if (action := ACTIONS.get(name)) is None:
        raise SqsError("InvalidAction", f"{quoted(name)} is not an action of SQS. The native API is under /v1.")
    request.state.sqs_action = name
    caller.check_scopes(name, action.scopes)
    if gateway.closing and name == "ReceiveMessage":  # some workers, such as Celery's, do not survive a 503 to it
        return protocol.reply(name, {}, request.state.request_id)
    await open_gateway(request)
    if queue := request.path_params.get("queue"):
        fields.setdefault("QueueUrl", queue)
    origin = gateway.settings.public_url or origin_of(request)
    traces = trace_header_of(request), traceparent(call)
    sqs_call = SqsCall(gateway, caller, origin, region_of(request), len(call.body), call.peer, *traces)
    result = await action.run(sqs_call, validated(action.request, fields))
    return protocol.reply(name, result, request.state.request_id)
