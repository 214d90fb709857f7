"""What is shown of a tenant with very many queues or failed jobs, and to a key that is limited to some queues."""

import pytest

from jobgate.rules import errors
from jobgate.rules.errors import Names
from tests.support.operating import heartbeat


@pytest.mark.parametrize(
    "slip", ["custmer-4711-mail", "customer-4711-mial", "Customer-4711-mail", "customer_4711-mail"]
)
def test_the_name_that_was_meant_is_found_among_ten_thousand_by_comparing_a_few(slip, monkeypatch):
    compared, compare = [], errors.get_close_matches
    monkeypatch.setattr(
        errors, "get_close_matches", lambda word, known, **how: compared.extend(known) or compare(word, known, **how)
    )
    assert Names([f"customer-{n}-mail" for n in range(10_000)]).nearest(slip) == "customer-4711-mail"
    assert 0 < len(compared) < 30


def test_a_limited_key_does_not_see_the_types_that_a_worker_takes_from_other_queues(api):
    api.enqueue("post.publish", queue="public")
    api.put("/v1/types/post.draft", {"queue": "public"})
    api.enqueue("hr.dismiss", queue="hr")
    heartbeat(
        api, "both", "public", "hr", reads={"post.publish": [1], "post.draft": [], "hr.dismiss": [], "hr.new": []}
    )
    heartbeat(api, "one", "public", reads={"post.new": []})
    limited = api.with_key("observe", queues=["pub*"])
    [queue] = limited.get("/v1/topology", fresh=True)["queues"]
    for workers in (queue["workers"], limited.get("/v1/workers")["workers"]):
        accepted = {worker["id"]: [accept["type"] for accept in worker["accepts"]] for worker in workers}
        assert accepted == {"both": ["post.draft", "post.publish"], "one": ["post.new"]}
    assert len(api.get("/v1/workers")["workers"][0]["accepts"]) == 4
