"""What a batch handler is given."""

import inspect
import typing
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, Generic, NoReturn, TypeVar

from jobgate.client._context import Context
from jobgate.transport.errors import JobgateError
from jobgate.worker_runtime.batches.leased_batch import LeasedBatch, Verdict
from jobgate.worker_runtime.leased_job import LeasedJob
from jobgate.worker_runtime.settlements import AttemptFailed

Payload = TypeVar("Payload")


class BatchJob(Context, Generic[Payload]):
    """One job of a batch: its `payload`, and all that a `Context` has. It succeeds when the handler returns."""

    def __init__(self, held: LeasedJob, payload: Payload, verdict: Verdict) -> None:
        super().__init__(held)
        self.payload, self._verdict = payload, verdict

    def set_result(self, value: object) -> None:
        """The result that this job has if it succeeds."""
        self._verdict.result = value

    def fail(self, error: BaseException | str) -> None:
        """Ends this job alone as if its handler had raised `error`, which may be a `PermanentFailure` or a `Snooze`."""
        self._verdict.error = error if isinstance(error, BaseException) else AttemptFailed("error", str(error))

    def _timers(self) -> NoReturn:
        raise JobgateError("A job of a batch cannot sleep or wait, since that would end the others' run. Use @handler.")


def payload_annotation(annotation: Any, name: str) -> Any:
    """The `X` of `list[BatchJob[X]]`."""
    if annotation in (inspect.Parameter.empty, list):
        return inspect.Parameter.empty
    if typing.get_origin(annotation) in (list, Sequence):
        [member] = typing.get_args(annotation)
        if (typing.get_origin(member) or member) is BatchJob:
            return next(iter(typing.get_args(member)), inspect.Parameter.empty)
    raise TypeError(f"The first parameter of the batch handler {name} must be a list[BatchJob[YourJobClass]].")


def call_with_batch(call: Callable[[list[Any]], Any], hydrate: Callable[[str], Any], batch: LeasedJob) -> Any:
    """Leaves out each job whose payload does not fit. Returns what is to be awaited, if anything."""
    assert isinstance(batch, LeasedBatch)
    jobs = []
    for member in batch.members:
        verdict = batch.verdicts[member] = Verdict()
        try:
            jobs.append(BatchJob(member, hydrate(member.fields["payload"]), verdict))
        except Exception as error:
            verdict.error = error
    returned = call(jobs) if jobs else None
    return _then(returned, lambda: None) if inspect.isawaitable(returned) else None


async def await_with_batch(call: Callable[[LeasedJob], Any], batch: LeasedJob) -> None:
    if awaitable := call(batch):
        await awaitable


def call_with_one(call: Callable[[LeasedJob], Any], held: LeasedJob) -> Any:
    """Runs a job in place as a batch of one, and ends as a handler of single jobs would."""
    batch = LeasedBatch.of([held])

    def result() -> object:
        if (error := batch.verdicts[held].error) is not None:
            raise error
        return batch.verdicts[held].result

    return _then(awaitable, result) if (awaitable := call(batch)) else result()


async def _then(awaitable: Awaitable[object], result: Callable[[], object]) -> object:
    await awaitable
    return result()
