"""A job's history, over HTTP."""

import json

import pytest

from tests.support.api import in_background
from tests.support.operating import events, failed_job
from tests.support.processes import eventually

on_sqlite = pytest.mark.engines("sqlite")


def lines(first, last):
    return [{"n": n, "message": f"line {n}"} for n in range(first, last + 1)]


class Reader:
    """Follows the cursor, and keeps all that it has got."""

    def __init__(self, api, job_id):
        self.api, self.path, self.entries, self.page = api, f"/v1/jobs/{job_id}/history", [], {"next_cursor": ""}

    def read(self, **query):
        self.page = self.api.get(self.path, cursor=self.page["next_cursor"], **query)
        self.entries += self.page["entries"]
        return [entry["kind"] for entry in self.page["entries"]]

    def rest(self, **query):
        while self.read(**query):
            pass
        return self.entries


def history(api, job_id):
    return Reader(api, job_id).rest()


def logged(entries):
    return [entry["message"] for entry in entries if entry["kind"] == "log"]


def test_a_cursor_misses_and_repeats_nothing_as_implied_entries_become_stored(api):
    reader = Reader(api, job_id := api.enqueue(max_attempts=1))
    assert reader.read() == ["enqueued"]
    job = api.reserve_one(worker_id="w1")
    assert reader.read() == ["started"]
    for _ in range(2):
        api.settle("extend", job, log=lines(1, 2))
    assert reader.read() == ["log", "log"]
    api.settle("release", job, log=lines(2, 3))
    job = api.reserve_one(worker_id="w2")
    assert reader.read() == ["log", "released", "started"]
    api.settle("fail", job, error={"code": "smtp", "message": "no"}, log=lines(1, 1))
    assert reader.read() == ["log", "attempt_failed", "failed"] and reader.page["finished"]
    operator = api.with_key("operate", name="ops")
    operator.post(f"/v1/jobs/{job_id}/retry")
    job = api.reserve_one(worker_id="w3")
    assert reader.read() == ["retried", "started"] and not reader.page["finished"]
    for _ in range(2):
        api.settle("ack", job, log=[{"n": 1, "level": "warning", "message": "done"}])
    assert reader.read() == ["log", "succeeded"] and reader.page["finished"] and reader.page["dropped"] == 0
    assert reader.entries == history(api, job_id) == Reader(api, job_id).rest(limit=2)
    assert logged(reader.entries) == ["line 1", "line 2", "line 3", "line 1", "done"]
    by_kind = {entry["kind"]: entry for entry in reader.entries}
    assert [entry["worker_id"] for entry in reader.entries if entry["kind"] == "started"] == ["w1", "w2", "w3"]
    assert by_kind["attempt_failed"]["error"] == {"code": "smtp", "message": "no", "trace": None}
    assert (by_kind["retried"]["key_name"], by_kind["log"]["level"], by_kind["log"]["attempt"]) == ("ops", "warning", 1)
    api.refused("invalid_request", "GET", f"/v1/jobs/{api.enqueue()}/history", cursor=reader.page["next_cursor"])


@on_sqlite
def test_dead_letters_moves_migrations_and_cancels_show(api):
    api.configure(dead_letter_queue="dead", max_attempts=1)
    job_id = api.enqueue()
    api.settle("fail", api.reserve_one())
    api.post("/v1/jobs/move", {"filter": {"queue": "dead"}, "all": True})
    api.post("/v1/jobs/migrate", {"filter": {"type": "t", "version": 1}, "to": {"version": 2}})
    api.post(f"/v1/jobs/{job_id}/cancel")
    *_, dead, back, migrated, cancelled = history(api.with_key("observe", queues=["default"]), job_id)
    assert [(it["kind"], it["from_queue"], it["to_queue"]) for it in (dead, back)] == [
        ("moved", "default", None),
        ("moved", None, "default"),
    ]
    assert (migrated["kind"], migrated["version"], cancelled["kind"]) == ("migrated", 2, "cancelled")


def test_logs_ride_on_a_bulk_settle_and_on_a_reserve_in_a_queue_with_groups(api):
    api.configure(group_concurrency=1)
    ids = api.enqueue_many([{"group": "a"}, {"group": "b"}, {"group": "a"}])
    first, second = (
        {"id": job["id"], "lease_token": job["lease_token"], "log": lines(1, 2)} for job in api.reserve(max_jobs=2)
    )
    api.post("/v1/settle", {"extend": [second], "ack": [second | {"log": lines(2, 3), "enqueue": []}]})
    assert api.reserve_one(settle={"ack": [first]})["id"] == ids[2]
    assert [len(logged(history(api, job_id))) for job_id in ids] == [2, 3, 0]
    assert api.counts() == {"succeeded": 2, "reserved": 1}


def test_the_first_and_last_lines_stay_and_the_rest_are_counted(api):
    reader, job = Reader(api, api.enqueue()), api.reserve_one()
    for first in (1, 501, 1001):
        api.settle("extend", job, log=lines(first, first + 499))
    api.settle("ack", job, log=lines(1511, 1511))
    assert logged(reader.rest()) == [f"line {n}" for n in (*range(1, 101), *range(602, 1501), 1511)]
    assert reader.page["dropped"] == 511


MALFORMED = {
    '"plain"': ["plain"],
    "7": ["7"],
    "null": [],
    '{"message": "alone"}': ["alone"],
    '[{"n": 1, "message": "a\\u0000b\\ud83d"}]': ["a\ufffdb\ufffd"],
    '[{"message": "a"}, {"n": -1, "message": {"b": 1}, "level": 3}, {"n": 1e999}]': ["a", '{"b": 1}', '{"n": 1e999}'],
    '[{"n": 99999999999999999999999, "message": "a", "level": "LOUD", "more": 1}]': ["a"],
    json.dumps([{"n": 1, "message": "é" * 5000}]): ["é" * 2048],
    json.dumps(lines(1, 1200)): [f"line {n}" for n in (*range(1, 101), *range(801, 1201))],
    json.dumps([0] * 200_000): ["0"] * 500,
}


@pytest.mark.parametrize("verb", ["extend", "ack", "fail", "release"])
def test_a_malformed_log_costs_no_settlement(api, verb):
    api.enqueue_many(len(MALFORMED))
    for job, (log, expected) in zip(api.reserve(max_jobs=100), MALFORMED.items(), strict=True):
        api.post(f"/v1/jobs/{job['id']}/{verb}", f'{{"lease_token": "{job["lease_token"]}", "log": {log}}}')
        assert logged(history(api, job["id"])) == expected


def test_control_characters_stay_in_their_line_and_their_job(api):
    for odd in ("a\x1fb\x1f", "\x1e", "".join(map(chr, range(1, 160)))):
        sent = dict(zip(api.enqueue_many(2), ([odd, "NULL"], ["of the second", ""]), strict=True))
        jobs = api.reserve(max_jobs=2)
        acks = [{"id": job["id"], "lease_token": job["lease_token"], "log": sent[job["id"]]} for job in jobs]
        api.post("/v1/settle", {"ack": acks})
        assert {job_id: logged(history(api, job_id)) for job_id in sent} == sent
    assert api.counts() == {"succeeded": 6}


@on_sqlite
def test_a_follower_is_told_that_its_job_has_ended_and_is_not_kept(api):
    api.configure(keep_succeeded_seconds=0)
    reader, job = Reader(api, api.enqueue()), api.reserve_one()
    reader.read()
    api.settle("ack", job, log=lines(1, 1))
    problem = api.refused("not_found", "GET", reader.path, cursor=reader.page["next_cursor"])
    assert "keep_succeeded_seconds" in problem["detail"]


@on_sqlite
def test_a_lost_lease_logs_nothing(api):
    job_id, job = api.enqueue(), api.reserve_one()
    for verb in ("extend", "ack", "fail", "release"):
        api.lost(verb, job | {"lease_token": "other"}, log=lines(1, 1))
    assert [entry["kind"] for entry in history(api, job_id)] == ["enqueued", "started"]


def test_text_is_shown_by_scope_and_goes_when_the_type_is_marked_sensitive(api):
    job_id = api.enqueue()
    api.settle("fail", api.reserve_one(worker_id="w"), error="secret", log=lines(1, 1), delay_seconds=0.001)
    for scope, expected in {
        "operate": ("line 1", "secret"),
        "produce": ("line 1", None),
        "observe": (None, None),
    }.items():
        *_, line, failure = history(api.with_key(scope), job_id)
        assert (line["message"], failure["error"]["message"]) == expected
    api.put("/v1/types/t", {"sensitive": True})
    assert "line 1" not in str(shown := history(api, job_id)) and "secret" not in str(shown)
    api.settle("ack", api.reserve_one(wait_seconds=20), log=lines(1, 5))
    reader = Reader(api, job_id)
    eventually(lambda: reader.read() is not None and reader.page["dropped"] == 1)  # deleted, and no other was stored
    assert [entry["kind"] for entry in reader.entries][1:] == ["started", "attempt_failed", "started", "succeeded"]
    assert reader.entries[1]["worker_id"] == "w"


def test_a_retry_takes_a_corrected_payload_that_fits_the_schema(api):
    api.put("/v1/types/t/versions/1", {"schema": {"type": "object", "required": ["to"]}})
    failed_job(api, payload={"to": "wrong"})
    [job] = api.get("/v1/jobs")["jobs"]
    path = f"/v1/jobs/{job['id']}/retry"
    api.refused("invalid_payload", "POST", path, {"payload": {}})
    assert api.state(job["id"]) == "failed"
    api.post(path, {"payload": {"to": "right"}})
    assert history(api, job["id"])[-1]["payload_changed"] and events(api, "jobs.retried")[0]["payload_changed"]
    api.settle("fail", held := api.reserve_one(), permanent=True)
    assert held["payload"] == api.post(path, {"payload": None})["payload"] == {"to": "right"}


def test_a_follower_gets_each_line_once_though_the_workers_gateway_is_killed(api, gateway, start_gateway):
    doomed = start_gateway(gateway.database_url)
    worker, reader = doomed.api(api.tenant), Reader(api, api.enqueue())

    def follow():
        while reader.read(wait_seconds=60) and not reader.page["finished"]:
            pass

    following = in_background(follow)
    job = worker.reserve_one(lease_seconds=600)
    for n in range(1, 31, 10):
        worker.settle("extend", job, log=lines(n, n + 9))
        eventually(lambda n=n: len(logged(reader.entries)) == n + 9)
    in_flight = in_background(lambda: worker.settle("extend", job, log=lines(31, 60)))
    doomed.kill()
    in_flight.exception()
    api.settle("ack", job, log=lines(31, 70))
    following.result(30)
    assert logged(reader.entries) == [f"line {n}" for n in range(1, 71)] and reader.page["finished"]
