"""Each action's request, what does it, and the scopes of which a key needs one."""

from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

from jobgate.service.views import View
from jobgate.sqs import move_tasks, queues, receiving, requests, sending
from jobgate.sqs.call import SqsCall
from jobgate.sqs.errors import SqsError
from jobgate.wire.access import Scope

_ANY: tuple[Scope, ...] = ("produce", "consume", "observe", "operate")


class Action(NamedTuple):
    request: type[requests.SqsRequest]
    run: Callable[[SqsCall, Any], Awaitable[View]]
    scopes: tuple[Scope, ...]


async def _refuse_policy(call: SqsCall, request: requests.SqsRequest) -> View:
    raise SqsError("UnsupportedOperation", "Jobgate has no policies. Make a key with the scopes and queues it needs.")


ACTIONS = {
    "SendMessage": Action(requests.SendMessage, sending.send, ("produce",)),
    "SendMessageBatch": Action(requests.Batch, sending.send_batch, ("produce",)),
    "ReceiveMessage": Action(requests.ReceiveMessage, receiving.receive, ("consume",)),
    "DeleteMessage": Action(requests.DeleteMessage, receiving.delete, ("consume",)),
    "DeleteMessageBatch": Action(requests.Batch, receiving.delete_batch, ("consume",)),
    "ChangeMessageVisibility": Action(requests.ChangeMessageVisibility, receiving.change_visibility, ("consume",)),
    "ChangeMessageVisibilityBatch": Action(requests.Batch, receiving.change_visibility_batch, ("consume",)),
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
