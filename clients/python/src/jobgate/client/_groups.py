"""The calls on one group of a queue."""

from jobgate.client._operations import Operation
from jobgate.transport.calls import Call, path_of
from jobgate.wire.groups import Group


def call(method: str, queue: str, group: str | int, *verb: str, body: object = None) -> Operation[Group]:
    if group == "":
        raise ValueError("A group's name must not be empty.")
    path = path_of("queues", queue, "groups", group, *verb)
    return Group.model_validate((yield Call(method, path, body, repeatable=True)))
