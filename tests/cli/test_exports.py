"""Whatever is exported can be enqueued again, in its order and with its fields."""

import random

import pytest

from tests.cli.test_failed import PURGE, fail_all

FIELDS = ("type", "version", "payload", "metadata", "queue", "priority", "max_attempts", "timeout_seconds", "group")
FIELDS += ("unique_key", "unique_while", "on_duplicate", "max_delay_seconds", "expires_at")


def stored(api):
    return api.get("/v1/jobs", include="payload", limit=1000)["jobs"][::-1]


def fields(jobs):
    return [{name: job[name] for name in FIELDS} for job in jobs]


def purge_and_enqueue(jobgate, count, *options):
    jobgate(*PURGE, "--all", "--count", count, "--export", "f")
    return jobgate("enqueue", "--file", "f", *options)


def any_job(chance, number):
    options = [
        {"version": chance.randint(1, 3)},
        {"payload": chance.choice([None, 0, "", "é\u2028\n", [number], {"id": number, "state": "x"}, 2**70])},
        {"metadata": {"tags": ["a"], "n": number}},
        {"priority": chance.randint(-1000, 1000)},
        {"max_attempts": chance.choice([-1, 1, 7])},
        {"timeout_seconds": chance.choice([100.5, 86400])},
        {"expires_at": "2099-01-01T00:00:00Z"},
        {"queue": "ordered", "group": chance.choice(["0", "é", 7])},
        {"unique_key": str(number)}
        | chance.choice(
            [{}, {"unique_while": "waiting"}, *({"on_duplicate": "replace", "max_delay_seconds": n} for n in (0, 1.5))]
        ),
    ]
    return {name: value for option in options if chance.random() < 0.5 for name, value in option.items()}


@pytest.mark.parametrize("seed", range(3))
def test_any_export_comes_back_in_its_order_and_with_its_fields(jobgate, api, seed):
    chance = random.Random(seed)
    for queue in ("default", "ordered"):
        dead = chance.choice([None, "dead"])
        api.patch(f"/v1/queues/{queue}", {"dead_letter_queue": dead, "group_concurrency": 3})
    api.enqueue_many([any_job(chance, number) for number in range(40)])
    before = stored(api)
    for queue in ("default", "ordered", "dead"):
        fail_all(api, queue)
    purge_and_enqueue(jobgate, 40)
    assert fields(stored(api)) == fields(before)


def test_a_groups_dead_letters_run_again_in_their_order_where_they_failed(jobgate, api):
    api.patch("/v1/queues/default", {"dead_letter_queue": "dead", "group_concurrency": 1})
    api.enqueue_many([{"group": "g", "payload": number} for number in (1, 2, 3)])
    fail_all(api)
    fail_all(api, "dead")
    purge_and_enqueue(jobgate, 3)
    for number in (1, 2, 3):
        [job] = api.reserve(max_jobs=3)
        assert job["payload"] == number
        api.settle("ack", job)


@pytest.mark.parametrize(("options", "payload"), [((), 3), (("--on-duplicate", "keep"), 1)])
def test_of_debounced_jobs_the_newest_payload_runs(jobgate, api, options, payload):
    for number in (1, 2, 3):
        api.enqueue(payload=number, unique_key="k", on_duplicate="replace", max_delay_seconds=60)
        fail_all(api)
    purge_and_enqueue(jobgate, 3, *options)
    assert [job["payload"] for job in stored(api)] == [payload]


def test_a_listed_job_keeps_its_time_unless_an_option_gives_another(jobgate, api, tmp_path):
    api.enqueue(delay_seconds=3600)
    (tmp_path / "f").write_text(jobgate("jobs", "list", "--payloads", "--format", "json").out)
    jobgate("enqueue", "--file", "f")
    jobgate("enqueue", "--file", "f", "--delay", "60")
    first, same, sooner = (job["run_at"] for job in stored(api))
    assert sooner < first == same


def test_a_job_that_has_expired_runs_only_if_that_is_ignored(jobgate, api):
    api.wait_for(api.enqueue(expires_at="2020-01-01T00:00:00Z"), "failed")
    assert "--ignore-expiry" in purge_and_enqueue(jobgate, 1).err
    assert api.reserve() == []
    jobgate("enqueue", "--file", "f", "--ignore-expiry")
    assert len(api.reserve()) == 1


def test_the_export_of_a_purge_holds_no_job_that_it_had_to_leave(jobgate, api):
    steps = {"a": {"jobs": [{"type": "a"}]}, "b": {"jobs": [{"type": "b", "queue": "other"}]}}
    api.post("/v1/workflows", {"steps": steps})
    api.enqueue()
    fail_all(api)
    ran = jobgate(*PURGE, "--all", "--count", 2, "--export", "f", code=1)
    assert "Purged 1 job" in ran.out and "also holds" not in ran.err
    jobgate("enqueue", "--file", "f")
    assert [job["type"] for job in api.reserve(max_jobs=9)] == ["t"]


def test_a_job_comes_back_although_its_key_is_still_held_for_it(jobgate, api):
    first = jobgate("enqueue", "t", "1", "--unique-key", "k", "--unique-for", "600").out.strip()
    fail_all(api)
    assert purge_and_enqueue(jobgate, 1, "--idempotency-key", "import").out == "Enqueued 1 job.\n"
    jobgate("enqueue", "--file", "f", "--idempotency-key", "import")
    assert api.enqueue(unique_key="k") == first
    jobgate("enqueue", "--file", "f", "--queue", "new")
    assert [(job["payload"], job["unique_for_seconds"]) for job in stored(api)] == [(1, None), (1, 600)]


def test_a_job_with_saved_work_is_neither_purged_for_an_export_nor_started_over_unasked(jobgate, api):
    paid, _ = api.enqueue_many([{"payload": "paid"}, {"payload": "plain"}])
    api.settle("fail", api.reserve_one(), permanent=True, checkpoints={"charged": True})
    fail_all(api)
    jobgate("failed", "list", "--export", "both")
    ran = jobgate(*PURGE, "--all", "--count", 2, "--export", "f", "--format", "json", code=1)
    assert [(job["id"], job["code"]) for job in ran.json["skipped"]] == [(paid, "has_saved_work")]
    assert "--from-start" in jobgate("enqueue", "--file", "both", code=1).err
    assert [job["id"] for job in stored(api)] == [paid]
    assert jobgate("enqueue", "--file", "f").out == "Enqueued 1 job.\n"
    assert jobgate("enqueue", "--file", "both", "--from-start").out == "Enqueued 2 jobs.\n"
