from jobgate.rules.catalog import Backoff, Queue
from jobgate.rules.jobs.attempts import backoff_seconds


def test_every_delay_is_within_the_cap_however_often_a_job_fails():
    policy = Backoff(factor=10, jitter=1)
    assert all(0 <= backoff_seconds(policy, attempt) <= 3600 for attempt in (*range(1, 1101), 2**31))


def test_delays_grow_by_the_factor():
    assert [round(backoff_seconds(Backoff(jitter=0, max_seconds=30), n), 6) for n in range(1, 6)] == [5, 10, 20, 30, 30]


def test_the_defaults_retry_for_about_fifteen_hours():
    total = sum(backoff_seconds(Backoff(jitter=0), attempt) for attempt in range(1, Queue().max_attempts))
    assert round(total / 3600) == 15


def test_jitter_spreads_delays_at_the_cap_too():
    assert len({backoff_seconds(Backoff(), 50) for _ in range(100)}) > 10
