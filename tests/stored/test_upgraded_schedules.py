"""Schedules that the latest release stored."""

from tests.stored.test_upgrading import old  # noqa: F401


def test_they_keep_their_queues_and_versions_and_get_tags(old, start_gateway):  # noqa: F811
    before = old.api()
    before.put("/v1/schedules/plain", {"cron": "@yearly", "job": {"type": "t"}})
    before.put("/v1/schedules/full", {"cron": "@yearly", "job": {"type": "a\\b", "version": 2, "queue": "q"}})
    api = start_gateway(old.database_url).api(before.tenant)
    fed = {queue["name"]: queue["schedules"] for queue in api.get("/v1/topology")["queues"]}
    assert fed == {"default": ["plain"], "q": ["full"]}
    api.refused("version_in_use", "PUT", "/v1/types/a%5Cb/versions/2", {"status": "retired"})
    read = {"If-Match": api.send("GET", "/v1/schedules/full").headers["etag"]}
    replies = [api.send("PATCH", "/v1/schedules/full", {"missed": "all"}, read) for _ in range(2)]
    assert [reply.status_code for reply in replies] == [200, 412]
