"""What the database held in a run, by id. With retention on it is read again and again, before each row goes."""

from collections import Counter

_ORPHANS = (
    "SELECT DISTINCT e.job_id FROM jobgate_entries e "
    "LEFT JOIN jobgate_jobs j ON j.tenant = e.tenant AND j.id = e.job_id WHERE j.id IS NULL"
)


class Archive:
    """Each thing stands as it was last seen, so a job that vanished before it had finished shows as unfinished."""

    def __init__(self, sql, api):
        self._sql, self._api = sql, api
        self.jobs, self.members, self.lines, self.workflows, self.events = {}, {}, {}, {}, {}
        self.orphans, self._present = set(), set()

    def read(self):
        rows = self._sql("SELECT id, queue, state, workflow_id, step FROM jobgate_jobs")
        self._present = {row[0] for row in rows}
        self.jobs |= {job_id: (queue, state) for job_id, queue, state, workflow, _ in rows if not workflow}
        self.members |= {job_id: (workflow, step, state) for job_id, _, state, workflow, step in rows if workflow}
        lines = self._sql("SELECT job_id, number, content FROM jobgate_entries WHERE kind = 'log'")
        self.lines |= {(job_id, number): line for job_id, number, line in lines}
        self.workflows |= {workflow["id"]: workflow for workflow in self._every("workflows")}
        self.events |= {event["id"]: event for event in self._every("events") if event["kind"] == "workflow.failed"}
        self.look_for_orphans()

    def look_for_orphans(self):
        self.orphans |= {job_id for [job_id] in self._sql(_ORPHANS)}

    def deleted(self):
        """How many jobs of each queue and state had gone by the last reading."""
        return Counter(place for job_id, place in self.jobs.items() if job_id not in self._present)

    def _every(self, things):
        page = {"next_cursor": ""}
        while page["next_cursor"] is not None and page.get(things) != []:
            page = self._api.get(f"/v1/{things}", limit=1000, cursor=page["next_cursor"])
            yield from page[things]
