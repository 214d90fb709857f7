from tests.client.support import one_engine

pytestmark = one_engine


def test_jobs_are_moved_and_dead_letters_sent_back(jobgate, api):
    job_id = api.enqueue()
    api.configure("slow", dead_letter_queue="dead")
    assert "Moved 1 job" in jobgate("jobs", "move", "--queue", "default", "--to-queue", "slow").out
    api.settle("fail", api.reserve_one("slow"), permanent=True)
    assert "Moved 1 job" in jobgate("jobs", "move", "--queue", "dead").out
    assert api.reserve_one("slow")["id"] == job_id
