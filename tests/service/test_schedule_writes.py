"""What is written together with a schedule, and with a run of one."""

import pytest

from tests.support.operating import events


def schedule(queue):
    return {"cron": "@yearly", "job": {"type": "t", "queue": queue}}


def test_saving_a_schedule_makes_its_queue_so_that_no_other_takes_its_room(api):
    api.patch(f"/v1/tenants/{api.tenant}", {"max_queues": 1})
    api.call("PUT", "/v1/schedules/s", schedule("tried"), dry_run=True)
    api.put("/v1/schedules/s", schedule("reports"))
    api.refused("quota_exceeded", "PUT", "/v1/schedules/other", schedule("other"))
    api.refused("quota_exceeded", "POST", "/v1/jobs", {"type": "t"})
    assert api.post("/v1/schedules/s/run")["queue"] == "reports"


@pytest.mark.engines("postgresql")  # each row there names the transaction that wrote it
def test_a_run_by_hand_stores_its_job_and_its_event_in_one_transaction(api, server, gateway):
    api.put("/v1/schedules/s", schedule("reports"))
    job_id = api.post("/v1/schedules/s/run")["id"]
    assert [event["job_id"] for event in events(api, "schedule.run")] == [job_id]

    def writer(table, condition):
        query = f"SELECT xmin::text FROM jobgate_{table} WHERE tenant = '{api.tenant}' AND {condition}"
        [(transaction,)] = server.sql(query, gateway.database_url)
        return transaction

    assert writer("jobs", f"id = '{job_id}'") == writer("events", "kind = 'schedule.run'")
