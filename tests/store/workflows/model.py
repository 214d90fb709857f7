"""One workflow as docs/workflows.md describes it. It shares no code with the gateway.

Nothing is decided until `decide` is called, as in the gateway, where other calls may come between an ack and that.
"""

from dataclasses import dataclass, field

UNFINISHED = ("blocked", "ready", "reserved")


@dataclass
class Job:
    id: str
    step: "Step"
    state: str = "blocked"  # "skipped" is a cancelled job that may come back
    started: bool = False
    stop_asked: bool = False
    purged: bool = False


@dataclass(eq=False)
class Step:
    name: str
    after: list["Step"]
    when: str
    open: bool
    allows_retry: bool = False
    handles: list["Step"] = field(default_factory=list)  # those whose failure started it
    state: str = "blocked"
    for_failure: bool = False  # of a skipped step
    jobs: list[Job] = field(default_factory=list)

    def comes_after(self, other):
        return any(earlier is other or earlier.comes_after(other) for earlier in self.after)

    def watched(self):
        """All the steps before it, as far back as another handler."""
        return self.after + [each for earlier in self.after if earlier.when != "failed" for each in earlier.watched()]

    def shows_failure(self):
        return self.state == "failed" or (self.state == "skipped" and self.for_failure)


class Model:
    def __init__(self, steps):
        self.steps, self.state, self.failures = steps, "running", 0

    def jobs(self):
        return sorted((job for step in self.steps for job in step.jobs), key=lambda job: job.id)

    def add(self, step, job_id):
        step.jobs.append(job := Job(job_id, step))
        self.follow(job)

    def follow(self, job):
        state = job.step.state
        if job.purged:
            return
        if state == "cancelled" and job.state == "reserved":
            job.stop_asked = True
        elif state == "cancelled" and job.state in ("blocked", "ready", "skipped"):
            job.state = "cancelled"
        elif job.state in ("blocked", "skipped"):
            job.state = {"running": "ready", "skipped": "skipped", "blocked": "blocked"}[state]
            job.started = state == "running"

    def decide(self):
        for step in self.steps:
            awaited = step.watched() if step.when == "failed" else step.after
            if step.state == "blocked" and all(each.state not in ("blocked", "running") for each in awaited):
                step.for_failure = any(each.shows_failure() for each in awaited)
                step.handles = [each for each in awaited if each.state == "failed" and step.when == "failed"]
                all_well = all(each.state == "succeeded" for each in step.after)
                runs = step.when == "finished" or (step.for_failure if step.when == "failed" else all_well)
                step.state = "running" if runs else "skipped"
            for job in step.jobs:
                self.follow(job)
            if step.state == "running" and not step.open and all(job.state not in UNFINISHED for job in step.jobs):
                step.state = "succeeded" if all(job.state == "succeeded" for job in step.jobs) else "failed"
        if self.state == "running" and all(step.state not in ("blocked", "running") for step in self.steps):
            self.state = "failed" if any(step.state == "failed" for step in self.steps) else "succeeded"
            self.failures += self.state == "failed"

    def may_add(self, job, step):
        return (step is job.step or step.comes_after(job.step)) and step.state not in ("succeeded", "failed")

    def give_up(self, job):
        job.state = "cancelled" if job.stop_asked else "failed"

    def cancel(self, job):
        if job.state == "reserved":
            job.stop_asked = True
        elif job.state in UNFINISHED or job.state == "skipped":
            job.state = "cancelled"
        return job.state not in ("succeeded", "failed")

    def purge(self, job):
        job.purged, job.state = True, "cancelled" if job.state in UNFINISHED else job.state
        return True

    def is_handled(self, job):
        return any(job.step in step.handles and not step.allows_retry for step in self.steps)

    def retry(self, job, resume_handled=False):
        if job.state not in ("failed", "cancelled", "skipped") or self.state == "cancelled":
            return False
        if job.step.state == "skipped" or (self.is_handled(job) and not resume_handled):
            return False
        if job.step.state == "failed":
            self.state = job.step.state = "running"
            self._wait_again(job.step)
        job.state, job.stop_asked = "ready" if job.started else "blocked", False
        self.follow(job)
        return True

    def _wait_again(self, reopened):
        for step in self.steps:
            if step.state == "skipped" and step.for_failure and reopened in step.after:
                step.state = "blocked"
                self._wait_again(step)

    def cancel_all(self):
        self.state = "cancelled"
        for step in self.steps:
            step.state = "cancelled" if step.state in ("blocked", "running") else step.state
