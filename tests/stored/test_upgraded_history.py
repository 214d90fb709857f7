"""What the latest release stored shows in a job's history."""

from tests.stored.test_upgrading import ERROR, old  # noqa: F401


def test_errors_from_before_an_upgrade_show_and_the_history_goes_on(old, start_gateway):  # noqa: F811
    before = old.api()
    path = f"/v1/jobs/{before.enqueue(max_attempts=1)}"
    before.settle("fail", before.reserve_one(), error=ERROR)
    old.stop()
    after = start_gateway(old.database_url).api(before.tenant)
    first = after.get(f"{path}/history")
    assert [entry["kind"] for entry in first["entries"]] == ["enqueued", "attempt_failed", "failed"]
    assert first["entries"][1]["error"] == ERROR and first["finished"] and first["dropped"] == 0
    assert after.post(f"{path}/retry")["errors"][0]["code"] == ERROR["code"]
    rest = after.get(f"{path}/history", cursor=first["next_cursor"])["entries"]
    assert [entry["kind"] for entry in rest] == ["retried"]
    assert after.get(f"{path}/history")["entries"] == first["entries"] + rest
