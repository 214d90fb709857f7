"""Building a workflow, and the calls that submit, feed and read one."""

import uuid
from collections.abc import Iterable, Mapping
from functools import partial
from itertools import count, islice
from typing import Any

from jobgate.client._jobs import bodies_of, plain_json
from jobgate.client._operations import Operation, batch_key, keyed, send_batch, until_finished
from jobgate.transport.calls import Call, path_of
from jobgate.transport.keys import key_as_text
from jobgate.transport.tracing import trace_headers
from jobgate.wire.fields import MAX_JOBS
from jobgate.wire.jobs import Enqueued
from jobgate.wire.workflows import When, Workflow, WorkflowResult


class NewWorkflow:
    """A workflow to submit, built one step at a time."""

    def __init__(
        self,
        name: str | None = None,
        *,
        metadata: Mapping[str, Any] | None = None,
        idempotency_key: str | int | None = None,
        keep_seconds: float | None = None,
    ) -> None:
        self._steps: dict[str, dict[str, Any]] = {}
        self._fields = {
            "name": name,
            "metadata": None if metadata is None else plain_json(dict(metadata), "metadata"),
            "idempotency_key": key_as_text(idempotency_key),
            "keep_seconds": keep_seconds,
        }

    def step(
        self,
        name: str,
        jobs: object = (),
        *,
        after: str | Iterable[str] = (),
        when: When = "succeeded",
        open: bool = False,
        open_seconds: float | None = None,
        allows_retry: bool = False,
    ) -> str:
        """Adds a step of one job or several, and returns its name for use in a later step's `after`."""
        if not isinstance(name, str):
            raise TypeError('A step needs its name first, as in step("charge", Charge(order=7)).')
        if name in self._steps:
            raise ValueError(f"The workflow has a step {name} already. Give all of its jobs in one call.")
        earlier = [after] if isinstance(after, str) else list(after)
        step = {"jobs": list(bodies_of(jobs)), "after": earlier, "when": when}
        self._steps[name] = step | {"open": open, "open_seconds": open_seconds, "allows_retry": allows_retry}
        return name


def _path(workflow: Workflow | str, *rest: str) -> str:
    if isinstance(workflow, NewWorkflow):
        raise TypeError("Give the workflow that `submit` returned, or its id.")
    return path_of("workflows", workflow if isinstance(workflow, str) else workflow.id, *rest)


def submit(workflow: NewWorkflow) -> Operation[Workflow]:
    key = str(workflow._fields["idempotency_key"] or uuid.uuid4().hex)
    body = workflow._fields | {"steps": workflow._steps, "idempotency_key": key}
    return Workflow.model_validate(
        (yield from keyed(Call("POST", "/v1/workflows", body, headers=trace_headers()), key))
    )


def add_to_step(
    workflow: Workflow | str, step: str, jobs: object, given_key: str | int | None
) -> Operation[list[Enqueued]]:
    path, bodies, key = _path(workflow, "steps", step, "jobs"), bodies_of(jobs), batch_key(given_key)
    receipts: list[Enqueued] = []
    for number in count():
        if not (page := list(islice(bodies, MAX_JOBS))):
            break
        receipts += yield from send_batch(path, page, key, f" page {number}")
    return receipts


def act(workflow: Workflow | str, *action: str) -> Operation[Workflow]:
    return Workflow.model_validate((yield Call("POST", _path(workflow, *action))))


def get(workflow: Workflow | str, wait: float = 0) -> Operation[Workflow]:
    call = Call("GET", _path(workflow), query={"wait_seconds": f"{wait:.3f}"}, wait=wait)
    return Workflow.model_validate((yield call))


def wait(workflow: Workflow | str, timeout: float | None) -> Operation[Workflow]:
    return until_finished("Workflow", partial(get, workflow), timeout)


def results(workflow: Workflow | str, step: str | None) -> Operation[list[WorkflowResult]]:
    query: dict[str, Any] = {"limit": MAX_JOBS} | ({} if step is None else {"step": step})
    found: list[WorkflowResult] = []
    while True:
        page = yield Call("GET", _path(workflow, "results"), query=query)
        found += map(WorkflowResult.model_validate, page["results"])
        if page["next_cursor"] is None:
            return found
        query = query | {"cursor": page["next_cursor"]}
