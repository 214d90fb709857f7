"""The hand-out and the ack. Each is declared once here, and is applied to a set of jobs in one statement.

The rarer transitions are functions of a loaded job, in rules/jobs/transitions.py.
"""

from sqlalchemy import ColumnElement, Text, case, func, literal, null

from jobgate.rules.jobs.job import Acked
from jobgate.rules.jobs.transitions import ERASED_PAYLOAD, GIVEN_UP_AT_FINISH, SQS_ENVELOPE
from jobgate.store.dialects.base import JobUpdate, Names
from jobgate.store.schema.columns import among_sent, sent, state_is
from jobgate.store.schema.tables import jobs

_job = jobs.c
LEASE = ("lease_token", "leased_at", "lease_length", "due_at", "times_out_at", "worker_id", "worker_instance")

# For jobs that the reserve has locked. A blocked one is handed out when its group's turn comes within that reserve.
HAND_OUT = JobUpdate(
    guard=[state_is(_job.state, "ready", "blocked")],
    assignments={
        "state": literal("reserved"),
        "attempt": _job.attempt + 1,
        "first_leased_at": func.coalesce(_job.first_leased_at, _job.leased_at),
        "lease_ended_by": null(),
        "waiting_for": null(),
        "lease_lines": null(),
        "unique_lock": case((_job.unique_while == "waiting", null()), else_=_job.unique_lock),
        **{name: sent(_job[name]) for name in LEASE},
    },
)

# A type that has just been marked counts at once, though its stored jobs get their flag from a backfill.
_IS_SENSITIVE = _job.sensitive | among_sent(_job.type, "sensitive_types")
# A statement is compiled to a format string, in which a brace is written twice.
_HAS_ENVELOPE = func.substr(_job.metadata.cast(Text), 1, len(SQS_ENVELOPE)) == SQS_ENVELOPE.replace("{", "{{")


def _ack(*guard: ColumnElement[bool], also: Names = (), returning: Names = Acked.__struct_fields__) -> JobUpdate:
    assignments = {
        "state": literal("succeeded"),
        "lease_ended_by": literal("ack"),
        "finished_at": sent(_job.finished_at),
        "result": sent(_job.result),
        "payload": case((_IS_SENSITIVE, ERASED_PAYLOAD), else_=_job.payload),
        "payload_size": case((_IS_SENSITIVE, len(ERASED_PAYLOAD)), else_=_job.payload_size),
        "metadata": case((_IS_SENSITIVE & _HAS_ENVELOPE, null()), else_=_job.metadata),
        **dict.fromkeys(GIVEN_UP_AT_FINISH, null()),
        **{name: sent(_job[name]) for name in also},
    }
    return JobUpdate(guard, assignments, returning)


_HOLDS_THE_LEASE = state_is(_job.state, "reserved"), _job.lease_token == sent(_job.lease_token)
ACK = _ack(*_HOLDS_THE_LEASE)
ACK_IN_QUEUES = _ack(*_HOLDS_THE_LEASE, among_sent(_job.queue, "queues"))  # for a narrowed key
# For a job that was read and found fit to ack, which it also is after a lapse.
# It also writes the columns that the ack's log has changed, so that the row is written once.
CHANGED_BY_A_LOG = ("last_entry", "log_lines", "lease_lines", "lines_missed")
ACK_AS_READ = _ack(_job.revision == sent(_job.revision), also=CHANGED_BY_A_LOG, returning=())
