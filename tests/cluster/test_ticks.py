"""Schedules need no leader."""

from datetime import datetime, timedelta

from tests.support.processes import eventually


def test_three_gateways_one_restarted_across_a_tick_make_one_job_per_tick(api, other_api, gateway, start_gateway):
    third = start_gateway(gateway.database_url)
    schedule = {"cron": "* * * * * *", "missed": "all", "job": {"type": "tick"}}
    third.api(api.tenant).put("/v1/schedules/second", schedule)

    def ticks():
        jobs = api.get("/v1/jobs", limit=1000)["jobs"]
        return sorted(datetime.fromisoformat(job["metadata"]["scheduled_for"]) for job in jobs)

    def wait_for_ticks(more):
        wanted = len(ticks()) + more
        eventually(lambda: len(ticks()) >= wanted, seconds=60, every=0.1)

    wait_for_ticks(2)
    third.kill()
    wait_for_ticks(1)
    third.start()
    wait_for_ticks(2)
    other_api.delete("/v1/schedules/second")
    made = ticks()
    assert made == [made[0] + timedelta(seconds=number) for number in range(len(made))]
