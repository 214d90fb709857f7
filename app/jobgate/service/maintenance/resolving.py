"""The two duties that move workflows on: one for what has just committed here, and one for all the rest."""

import random
from collections import defaultdict
from collections.abc import Iterable
from functools import partial

import structlog

from jobgate.rules.errors import Problem
from jobgate.rules.jobs.effects import Effects, StepId
from jobgate.rules.times import SECOND
from jobgate.rules.workflows.workflow import WorkflowId
from jobgate.service.duty import Duty, tenant_batches
from jobgate.service.maintenance.held_up import HeldUp
from jobgate.store.db.database import Database
from jobgate.store.records import step_counts
from jobgate.store.transaction import Tx
from jobgate.store.workflows import resolver, rows

log = structlog.get_logger()
_SWEEP_SECONDS = 1.0
_PASSED_OVER_SECONDS = 0.05  # another gateway's resolver, or a page of jobs, holds a workflow for about this long
_MOST_SWEPT = 1000


class Resolving:
    def __init__(self, database: Database) -> None:
        self._db = database
        self._to_decide: set[StepId] = set()
        self._suspects: set[WorkflowId] = set()  # those of a transaction that met a lock, as on one of their jobs
        self._held_up: HeldUp[str] = HeldUp()
        self._deciding = Duty("decide steps", self._decide, least_gap=0.01)
        self._sweeping = Duty("sweep workflows", self._sweep, least_gap=0.005)
        self.duties = [self._deciding, self._sweeping]
        database.on_commit.append(self._note)

    def _note(self, effects: Effects) -> None:
        if effects.steps_to_decide:
            self._to_decide |= effects.steps_to_decide
            self._deciding.wake()
        if (seconds := (effects.next_workflow_due - self._db.now()) / SECOND) < _SWEEP_SECONDS:
            self._sweeping.wake(seconds)

    async def _decide(self) -> float:
        """Moves on the workflows in which a step's last job has just finished here.

        Most acks are not their step's last, which a read without a lock shows. A sweep later counts those as seen.
        """
        steps = defaultdict(set)
        for tenant, workflow_id, step in self._to_decide:
            steps[tenant].add((workflow_id, step))
        self._to_decide = set()

        def drained(tx: Tx) -> list[WorkflowId]:
            return [(tenant, each) for tenant, own in steps.items() for each in step_counts.drained(tx, tenant, own)]

        if steps and not await self._resolve(await self._db.read(drained)):
            self._sweeping.wake(_PASSED_OVER_SECONDS)
        return 3600

    async def _sweep(self) -> float:
        """Finds steps with unseen finishes, such as those of a gateway that has died, and workflows that are due."""

        def find(tx: Tx) -> tuple[list[WorkflowId], list[WorkflowId]]:
            tx.dialect.begin_indexed_read(tx.connection)
            return step_counts.with_unseen_finishes(tx, _MOST_SWEPT), rows.due(tx, _MOST_SWEPT)

        unseen, due = await self._db.survey(find)
        self._suspects &= {*unseen, *due}
        done = await self._resolve([*unseen, *due])
        return 0 if done and _MOST_SWEPT in (len(unseen), len(due)) else _SWEEP_SECONDS

    async def _resolve(self, workflows: Iterable[WorkflowId]) -> bool:
        """Moves the workflows on, and says whether all went well. One tenant's trouble does not hold up the next."""
        troubled: set[str] = set()
        had_all = True
        for tenant, ids in self._batches(set(workflows)):
            if tenant in troubled or ((tenant, ids[0]) in self._suspects and self._held_up.passes_over(tenant)):
                had_all = False
                continue
            try:
                work = partial(resolver.resolve_free, tenant=tenant, ids=ids)
                with self._held_up.trying(tenant):
                    had_all &= await self._db.write(work, tenant, waits_for_locks=False)
                if tenant in self._held_up:  # the finishes stay unseen, so a later sweep tries again
                    self._suspects |= {(tenant, each) for each in ids}
                    troubled.add(tenant)
                else:
                    self._suspects -= {(tenant, each) for each in ids}
            except Problem:  # an outage
                troubled.add(tenant)
            except Exception:
                log.exception("Workflows could not be moved on", tenant=tenant)
                troubled.add(tenant)
        return had_all and not troubled

    def _batches(self, workflows: set[WorkflowId]) -> list[tuple[str, list[str]]]:
        """Suspects go last, alone and in a new order each time, so that the one with the lock cannot stall the rest."""
        alone = [(tenant, [workflow_id]) for tenant, workflow_id in workflows & self._suspects]
        random.shuffle(alone)
        return [*tenant_batches(sorted(workflows - self._suspects), resolver.MOST_WORKFLOWS), *alone]
