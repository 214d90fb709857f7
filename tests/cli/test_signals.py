"""Durable jobs on the command line."""

from tests.client.support import one_engine

pytestmark = one_engine


def test_a_waiting_job_is_found_signalled_and_started_over(api, jobgate, tmp_path):
    job_id, _ = api.enqueue_many([{}, {"delay_seconds": 3600}])
    api.settle("release", api.reserve_one(), checkpoints={"draft": 1}, until_signal="a/b?", delay_seconds=3600)
    found = jobgate("jobs", "list", "--waiting-for", "a/b?", "--format", "json").json["jobs"]
    assert [job["id"] for job in found] == [job_id]

    assert "not valid JSON" in jobgate("jobs", "signal", job_id, "a/b?", "{", code=1).err
    assert "has the signal. It is ready" in jobgate("jobs", "signal", job_id, "a/b?", '{"n":1.50}').out
    assert "keeps its first value" in jobgate("jobs", "signal", job_id, "a/b?").out
    assert 'value={"n":1.50}' in jobgate("jobs", "history", job_id).out

    api.settle("fail", api.reserve_one(), permanent=True)
    assert "takes no new signal" in jobgate("jobs", "signal", job_id, "late", code=1).err
    assert "1 job had saved work" in jobgate("failed", "list", "--export", str(tmp_path / "jobs.jsonl")).err
    for command in ("jobs", "failed"):
        jobgate(command, "retry", job_id, "--from-start")
        job = api.reserve_one()
        assert not {"checkpoints", "signals"} & job.keys()
        api.settle("fail", job, permanent=True, checkpoints={"draft": 2})
