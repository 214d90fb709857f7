"""One attempt at a batch. It runs as one job does, and then each member gets a settlement of its own."""

import asyncio
import dataclasses
from collections.abc import Callable
from functools import partial
from time import monotonic
from typing import Any

from jobgate.transport.tracing import mark_failed
from jobgate.worker_runtime.attempts import Attempts, encoded
from jobgate.worker_runtime.batches.leased_batch import LeasedBatch, Verdict
from jobgate.worker_runtime.errors import Cancelled, Snooze
from jobgate.worker_runtime.job_logs import current_job
from jobgate.worker_runtime.leased_job import LeasedJob
from jobgate.worker_runtime.settlements import AttemptFailed, Settlement, ack, sole_cause
from jobgate.worker_runtime.workload import Handler, Workload


def _with_first_member(middleware: Callable[[LeasedJob], Any], held: LeasedJob) -> Any:
    return middleware(held.members[0] if isinstance(held, LeasedBatch) else held)


class BatchAttempts(Attempts):
    def __init__(self, workload: Workload, loop: asyncio.AbstractEventLoop, log_exceptions: bool) -> None:
        middleware = [partial(_with_first_member, each) for each in workload.middleware]
        super().__init__(dataclasses.replace(workload, middleware=middleware), loop, log_exceptions)

    def in_thread(self, held: LeasedJob) -> Settlement:
        return self._with_parts(super().in_thread(held))

    async def in_task(self, held: LeasedJob, handler: Handler) -> Settlement:
        outcome = await super().in_task(held, handler)
        if isinstance(held, LeasedBatch) and self._workload.error_hooks:  # which may block
            return await asyncio.to_thread(self._with_parts, outcome)
        return self._with_parts(outcome)

    def failed_in_thread(self, held: LeasedJob, raised: BaseException, span: Any = None) -> Settlement:
        return self._with_parts(super().failed_in_thread(held, raised, span))

    def _failed(self, held: LeasedJob, raised: BaseException, span: Any) -> tuple[Settlement, BaseException | None]:
        """A batch's failure is only noted. It is logged, and given to the hooks, as that of each member."""
        if not isinstance(held, LeasedBatch):
            return super()._failed(held, raised, span)
        self._end_a_fork(raised.code if isinstance(raised, SystemExit) else 1)
        held.raised = sole_cause(raised)
        if span and not isinstance(held.raised, Snooze):
            mark_failed(span, type(held.raised).__name__)
        return Settlement("fail", held, ""), None

    def _with_parts(self, outcome: Settlement) -> Settlement:
        if not isinstance(batch := outcome.held, LeasedBatch) or outcome.parts:
            return outcome
        batch.share_stops(monotonic())
        raised = batch.raised if outcome.verb == "fail" else None
        # As when the handler calls `raise_if_cancelled` of one member. That is no fault of the others.
        stopped_for_some = isinstance(raised, Cancelled) and any(member.cancelled for member in batch.members)
        parts = []
        for member in batch.members:
            verdict = batch.verdicts.get(member, Verdict())
            shared = Snooze(0) if stopped_for_some and not member.cancelled else raised
            parts.append(self._part(member, verdict.result, shared if verdict.error is None else verdict.error))
        return outcome._replace(parts=parts)

    def _part(self, member: LeasedJob, result: object, error: BaseException | None) -> Settlement:
        current_job.set(member)
        if error is None:
            try:
                return ack(
                    member, encoded(self._workload.find(member.fields["type"], member.fields["version"]), result)
                )
            except AttemptFailed as unfit:
                error = unfit
        return super().failed_in_thread(member, error)
