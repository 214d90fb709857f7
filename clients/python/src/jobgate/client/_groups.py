"""The calls on one group of a queue."""

from typing import TypedDict

from jobgate.client._operations import Operation
from jobgate.transport.calls import Call, path_of
from jobgate.wire.groups import Group


class GroupSettings(TypedDict, total=False):
    """For a limit that is left out or None, the queue's holds. If `paused` is left out, it stays as it is."""

    group_running: int | None
    group_concurrency: int | None
    group_rate_limit: dict[str, float] | None
    paused: bool


def call(method: str, queue: str, group: str | int, *verb: str, body: object = None) -> Operation[Group]:
    if group == "":
        raise ValueError("A group's name must not be empty.")
    path = path_of("queues", queue, "groups", group, *verb)
    return Group.model_validate((yield Call(method, path, body, repeatable=True)))
