"""How many attempts a job gets, how long each may last, and how long it waits between them."""

import math
import random

from jobgate.rules.catalog import Backoff, Catalog, Queue
from jobgate.rules.jobs.job import Job
from jobgate.rules.times import micros


def backoff_seconds(policy: Backoff, attempt: int) -> float:
    # The exponent is capped so that no number of attempts overflows a float.
    growth = math.exp(min((attempt - 1) * math.log(policy.factor), 100))
    delay = min(policy.initial_seconds * growth, policy.max_seconds)
    return min(delay * (1 + random.uniform(-policy.jitter, policy.jitter)), policy.max_seconds)


def attempts_allowed(own: int | None, queue: Queue) -> int:
    return own or queue.max_attempts


def default_time_limit(catalog: Catalog, tenant: str, queue: str, type_name: str) -> int | None:
    """The time limit of a job that has none of its own: its type's, or else its queue's."""
    entry = catalog.job_type(tenant, type_name)
    seconds = (entry and entry.timeout_seconds) or catalog.queue(tenant, queue).timeout_seconds
    return micros(seconds) if seconds else None


def time_limit(job: Job, catalog: Catalog) -> int | None:
    """A running job keeps the limit that it was handed out with."""
    if job.state == "reserved":
        return job.times_out_at and job.times_out_at - (job.leased_at or 0)
    return job.timeout or default_time_limit(catalog, job.tenant, job.queue, job.type)


def lease_end(wanted: int, times_out_at: int | None) -> int:
    """No lease outlasts its attempt's time limit."""
    return min(wanted, times_out_at) if times_out_at else wanted
