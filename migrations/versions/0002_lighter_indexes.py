"""On PostgreSQL, the busiest indexes lead with a hash, and pages keep room for a job's later versions."""

from alembic import op

revision = "0002"
down_revision = "0001"

_QUEUE = "hashtextextended(queue, hashtextextended(tenant, 0))"
_INDEXES = {
    "ready": f"({_QUEUE}, neg_priority, run_at, id) WHERE state = 'ready' AND attempt >= 0",
    "ready_by_type": (
        f"(hashtextextended(type, {_QUEUE} # version), neg_priority, run_at, id) "
        "WHERE state = 'ready' AND revision >= 0"
    ),
    "finished": f"(hashtextextended(state, {_QUEUE}), finished_at) WHERE finished_at IS NOT NULL",
}


def upgrade() -> None:
    if op.get_bind().dialect.name != "postgresql":
        return
    # Taken first: raising a weaker lock to this one, as DROP INDEX would, can deadlock with a running gateway.
    op.execute("LOCK TABLE jobgate_jobs IN ACCESS EXCLUSIVE MODE")
    for name, definition in _INDEXES.items():
        op.execute(f"CREATE INDEX jobgate_jobs_{name}_hashed ON jobgate_jobs {definition}")
        op.execute(f"DROP INDEX jobgate_jobs_{name}")
    op.execute("ALTER INDEX jobgate_jobs_pkey SET (fillfactor = 30)")
    op.execute("ALTER TABLE jobgate_jobs SET (fillfactor = 50)")
