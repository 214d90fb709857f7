"""Durable jobs within a transaction: the checkpoints and waits that ride on settlements, and signals."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

from jobgate.rules.jobs import durable
from jobgate.rules.jobs.job import Job
from jobgate.store.jobs import changes, saved
from jobgate.store.transaction import Tx
from jobgate.wire.work import Ack, Extend, Fail, Release


class Saving:
    """What some settlements need to know of their jobs' checkpoints and signals, which is only the names they give."""

    def __init__(self, tx: Tx, tenant: str, settlements: Iterable[tuple[Job, Ack | Fail | Release | Extend]]) -> None:
        self._tx, self._tenant = tx, tenant
        checkpoints, signals = defaultdict[str, set[str]](set), defaultdict[str, set[str]](set)
        for job, action in settlements:
            if job.saved_size and not isinstance(action, Ack) and action.checkpoints:
                checkpoints[job.id].update(action.checkpoints)
            if job.saved_size and isinstance(action, Release) and action.until_signal:
                signals[job.id].add(action.until_signal)
        self._checkpoints = saved.named(tx, tenant, "checkpoint", checkpoints)
        self._signals = saved.named(tx, tenant, "signal", signals)
        self._replaced: dict[str, list[int]] = defaultdict(list)

    def has_signal(self, job: Job, name: str | None) -> bool:
        return name in self._signals.get(job.id, ())

    def check_room(self, job: Job, values: Mapping[str, str]) -> None:
        durable.check_room(job, values, self._checkpoints[job.id])

    def save(self, job: Job, values: Mapping[str, str]) -> None:
        self._replaced[job.id] += durable.save_checkpoints(job, values, self._checkpoints[job.id], self._tx.now())
        self._tx.effects.activity[job.tenant, job.queue].checkpoints += len(values)

    def drop_replaced(self) -> None:
        """Call it once the jobs are written."""
        saved.drop(self._tx, self._tenant, self._replaced)


def signal(tx: Tx, job: Job, name: str, value: str, by: str) -> bool:
    """Takes a loaded job. Returns False if it had the signal already."""
    if name in (others := saved.signal_names(tx, job)):
        return False
    durable.signal(job, name, value, len(others), by, tx.now())
    changes.save(tx, [job])
    tx.effects.activity[job.tenant, job.queue].signals += 1
    return True
