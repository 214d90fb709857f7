"""Where a narrowed key meets workflows and dead-letter queues, which reach beyond its own queues."""

import pytest

from tests.support.operating import ids_of
from tests.support.processes import eventually
from tests.support.workflows import submit

EMPTY = {"steps": {"s": {"open": True, "jobs": []}}}


@pytest.mark.parametrize("globs", [["payroll.*"], ["payroll.*", "blog.*"], None])
def test_a_workflow_without_jobs_belongs_to_keys_as_wide_as_its_maker(api, globs):
    owner, blog = api.with_key("admin", queues=globs), api.with_key("admin", queues=["blog.*"])
    path = f"/v1/workflows/{owner.post('/v1/workflows', EMPTY)['id']}"
    blog.refused("forbidden", "GET", path)
    blog.refused("forbidden", "POST", f"{path}/cancel")
    blog.refused("forbidden", "POST", f"{path}/steps/s/close")
    blog.refused("forbidden", "POST", f"{path}/steps/s/jobs", {"jobs": [{"type": "t", "queue": "blog.a"}]})
    assert blog.get("/v1/workflows")["workflows"] == []
    assert api.get(path) == api.with_key("observe", queues=globs).get(path) == owner.get(path)
    owner.post(f"{path}/steps/s/jobs", {"jobs": [{"type": "t", "queue": "payroll.a"}]})
    assert api.with_key("consume", queues=["payroll.a"]).get(path)["state"] == "running"


def test_only_a_key_for_the_whole_workflow_operates_on_a_member(api):
    blog = api.with_key("admin", queues=["blog.*"])
    flow = submit(api, post={"jobs": [{"queue": "blog.a"}]}, pay={"after": ["post"], "jobs": [{"queue": "payroll"}]})
    [own] = flow.ids["post"]

    def is_skipped(verb, **fields):
        reply = blog.post(f"/v1/jobs/{verb}", {"filter": {"ids": [own]}, **fields})
        return reply["affected"] == 0 and [(one["id"], one["code"]) for one in reply["skipped"]] == [(own, "forbidden")]

    blog.refused("forbidden", "POST", f"/v1/jobs/{own}/cancel")
    assert is_skipped("cancel")
    blog.settle("fail", blog.reserve_one("blog.a"), permanent=True)
    assert flow.end() == "failed"
    blog.refused("forbidden", "POST", f"/v1/jobs/{own}/retry")
    assert is_skipped("retry") and is_skipped("purge", reason="test")
    assert flow.states() == {"post": "failed", "pay": "skipped"}
    assert api.with_key("operate", queues=["blog.*", "payroll"]).post(f"/v1/jobs/{own}/retry")["state"] == "ready"


def test_a_worker_settles_its_job_after_it_has_gone_to_a_dead_letter_queue(api):
    api.configure("mail", max_attempts=1, dead_letter_queue="dead")
    worker = api.with_key("consume", queues=["mail"])
    api.enqueue_many([{"queue": "mail"}] * 2)
    failed, late = worker.reserve_one("mail"), worker.reserve_one("mail", lease_seconds=1)
    assert worker.settle("fail", failed) == worker.settle("fail", failed)
    eventually(lambda: api.job(late["id"])["queue"] == "dead")
    assert worker.settle("ack", late)["state"] == worker.settle("ack", late)["state"] == "succeeded"
    again = api.reserve("dead", max_jobs=2)
    assert ids_of(again) == [failed["id"]]
    worker.lost("fail", failed)
    worker.refused("forbidden", "POST", f"/v1/jobs/{failed['id']}/ack", {"lease_token": again[0]["lease_token"]})


def test_a_key_cannot_delete_the_dead_letter_queue_of_a_queue_beyond_it(api):
    api.configure("payroll", dead_letter_queue="blog.dead")
    problem = api.with_key("admin", queues=["blog.*"]).refused("forbidden", "DELETE", "/v1/queues/blog.dead")
    assert "payroll" not in problem["detail"]
    assert api.get("/v1/queues/payroll")["dead_letter_queue"] == "blog.dead"
