"""What SQS's calls on a whole queue do to a workflow's jobs and to expiry."""

import pytest
from botocore.exceptions import ClientError

from tests.support.processes import eventually
from tests.support.sqs import SqsQueue


def test_a_purge_leaves_a_running_workflows_job_and_a_refused_delete_takes_nothing(api, queue):
    api.post("/v1/workflows", {"steps": {"a": {"jobs": [{"type": "t", "queue": "mail"}]}}})
    queue.send()
    with pytest.raises(ClientError, match="workflow"):
        queue.delete_queue()
    assert api.counts("mail") == {"ready": 2}
    queue.purge_queue()
    assert api.reserve_one("mail", max_jobs=2)["type"] == "t"


def test_a_move_task_starts_a_messages_retention_again_and_gives_another_job_its_first_expiry(api, sqs):
    dead, far = SqsQueue(sqs, "dead"), "2099-01-01T00:00:00.000Z"
    message = SqsQueue(sqs, "mail", RedrivePolicy=dead.redrive_policy("1")).send()
    native, lasting = api.enqueue(queue="mail", expires_at=far), api.enqueue(queue="mail")
    first_expiry = api.job(message)["expires_at"]
    for job in api.reserve("mail", max_jobs=3):
        api.settle("fail", job, permanent=True)
    sqs.start_message_move_task(SourceArn=dead.arn)
    eventually(lambda: not api.counts("dead"))
    assert first_expiry < api.job(message)["expires_at"] < api.job(native)["expires_at"] == far
    assert api.job(lasting)["expires_at"] is None
