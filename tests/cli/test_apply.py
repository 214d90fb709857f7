import pytest

from tests.client.support import one_engine
from tests.support.api import ROOT

pytestmark = one_engine
EXAMPLE = ROOT / "examples/jobgate.toml"


def test_a_dry_run_shows_what_applying_then_does_and_a_second_time_changes_nothing(jobgate, api):
    planned = jobgate("apply", EXAMPLE, "--dry-run", "--format", "json").json["changes"]
    assert len(planned) == 5 and api.get("/v1/events")["events"] == []
    assert jobgate("apply", EXAMPLE, "--format", "json").json["changes"] == planned
    assert api.get("/v1/queues/greetings")["rate_limit"] == {"jobs": 100, "per_seconds": 60}
    assert api.get("/v1/schedules/good-morning")["job"]["payload"] == {"name": "Zoé"}
    assert api.get("/v1/producers")["producers"][0]["types"] == ["greeting.send"]
    api.refused("invalid_payload", "POST", "/v1/jobs", {"type": "greeting.send", "payload": {}})
    assert jobgate("apply", EXAMPLE).out == "Nothing to change.\n"


def test_only_what_differs_is_changed_and_an_operators_pause_stays(jobgate, api, tmp_path):
    jobgate("apply", EXAMPLE)
    jobgate("schedules", "pause", "good-morning")
    edited = EXAMPLE.read_text().replace("0 7", "0 8").replace("{ jobs = 100, per_seconds = 60 }", '"default"')
    edited = edited.replace("max_attempts = 5", 'max_attempts = "5"')
    (tmp_path / "f").write_bytes(edited.replace("\n", "\r\n").encode("utf-16"))
    lines = jobgate("apply", "f").out.splitlines()
    assert lines == ["change queue greetings: rate_limit", "change schedule good-morning: cron", "Made 2 changes."]
    assert api.get("/v1/queues/greetings")["rate_limit"] is None
    assert api.get("/v1/schedules/good-morning")["paused"] is True


def test_a_dead_letter_queue_is_set_by_a_file_and_by_a_command(jobgate, api, tmp_path):
    (tmp_path / "f").write_text('[queues.mail]\ndead_letter_queue = "dead"\n[queues.dead]\nexpected_workers = 0')
    jobgate("apply", "f")
    assert jobgate("apply", "f").out == "Nothing to change.\n"
    assert api.get("/v1/queues/mail")["dead_letter_queue"] == "dead"
    jobgate("queues", "set", "mail", "dead_letter_queue=default")
    assert api.get("/v1/queues/mail")["dead_letter_queue"] is None


def test_a_schema_file_is_found_beside_the_manifest_and_digits_are_kept(jobgate, api, tmp_path):
    (tmp_path / "in").mkdir()
    (tmp_path / "in/t.json").write_text('{"type": "array"}')
    (tmp_path / "in/f").write_text("""
        types.t.versions.1.schema_file = "t.json"
        schedules.s = { cron = "0 0 1 1 *", job = { type = "t", payload = [0.10000000000000000001, 2030-01-31] } }
    """)
    jobgate("apply", "in/f")
    assert api.get("/v1/types/t")["versions"][0]["schema"] == {"type": "array"}
    assert '[0.10000000000000000001,"2030-01-31"]' in api.send("GET", "/v1/schedules/s").text


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        ("[queues.b]\nmax_atempts = 3", "Did you mean max_attempts?"),
        ("[queues.b]\nconcurrency = 0", "queues.b.concurrency"),
        ("[queue.b]", "The sections are"),
        ("[[producers]]\nname = 'p'", "one table for each name"),
        ("[types.email.send]\ntitle = 'x'", "needs quotes"),
        ("[types.t.versions.one]", "types.t.versions.one"),
        ("[types.t.versions.1]\nschema_file = 'nowhere.json'", "Cannot read nowhere.json"),
        ("[queues.'a b']", "only ASCII letters"),
        ("[schedules.s]\ncron = '* * * * *'\njob = { type = 't', payload = nan }", "NaN is not JSON"),
        ("[queues.b", "line 2"),
    ],
)
def test_a_fault_in_the_file_is_named_and_nothing_is_changed(jobgate, api, tmp_path, bad, cause):
    (tmp_path / "f").write_text(f"[queues.a]\n{bad}\n")
    assert cause in jobgate("apply", "f", code=1).err
    assert api.get("/v1/queues")["queues"] == []


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        ("[schedules.s]\ncron = '0 25 * * *'\njob.type = 't'", "schedule s"),
        ("[schedules.s]\ncron = '0 5 * * *'\ntimezone = 'Mars/Olympus'\njob.type = 't'", "Mars/Olympus"),
        ("[schedules.s]\ncron = '0 5 * * *'\njob = { type = 't', group = 'g' }", "group_concurrency"),
        ("[types.t.versions.1]\nschema.type = 'objekt'", "type t version 1"),
        ("[types.t]\nalias_of = 'u'\n[types.u]\nalias_of = 't'", "type u"),
        ("[types.t.versions.1]\nschema.type = 'object'\n[schedules.s]\ncron = '0 5 * * *'\njob.type = 't'", "payload"),
    ],
)
def test_what_the_gateway_would_refuse_is_found_before_anything_is_changed(jobgate, api, tmp_path, bad, cause):
    (tmp_path / "f").write_text(f"[queues.a]\n{bad}\n")
    for flags in (["--dry-run"], []):
        error = jobgate("apply", "f", *flags, code=1).err
        assert cause in error and "Nothing was changed" in error
    assert api.get("/v1/queues")["queues"] == api.get("/v1/events")["events"] == []


def test_check_exits_with_1_on_drift_and_needs_only_a_key_that_reads(jobgate, api, tmp_path, monkeypatch):
    (tmp_path / "f").write_text("""
        queues.a = { max_attempts = "default", retry = { factor = "default", jitter = 0.1 } }
        queues.b.retry = "default"
        types.t.sensitive = true
        schedules.s = { cron = "0 0 1 1 *", job = { type = "t", payload = "hidden from every key" } }
    """)
    jobgate("apply", "f", "--check", code=1)
    jobgate("apply", "f")
    assert jobgate("apply", "f", "--check").out == "Nothing to change.\n"
    api.configure("a", max_attempts=3)
    monkeypatch.setenv("JOBGATE_KEY", api.with_key("observe").key)
    drift = jobgate("apply", "f", "--check", code=1)
    assert drift.out == "change queue a: max_attempts\nWould make 1 change.\n" and "scope admin" in drift.err
    assert api.get("/v1/queues/a")["max_attempts"] == 3


def test_prune_removes_only_the_schedules_and_producers_that_the_file_lacks(jobgate, api, tmp_path):
    jobgate("apply", EXAMPLE)
    api.put("/v1/schedules/old", {"cron": "0 0 1 1 *", "job": {"type": "old", "queue": "old"}})
    api.put("/v1/producers/old", {"queue": "old"})
    api.configure("old")
    (tmp_path / "f").write_text(EXAMPLE.read_text() + "\n[types.old.versions.1]\nstatus = 'retired'")
    assert "made by the schedule old" in jobgate("apply", "f", code=1).err
    planned = jobgate("apply", "f", "--prune", "--check", code=1).out.splitlines()
    assert planned[:2] == ["delete schedule old", "delete producer old"]
    assert jobgate("apply", "f", "--prune").out.splitlines()[:-1] == planned[:-1]
    assert [len(api.get(f"/v1/{kind}")[kind]) for kind in ("schedules", "producers", "queues")] == [1, 1, 2]
    jobgate("apply", "f", "--prune", "--check")


def test_prune_refuses_an_empty_file_and_takes_an_empty_section(jobgate, api, tmp_path):
    api.put("/v1/producers/old", {"queue": "old"})
    (tmp_path / "f").write_text("# generated\n")
    assert "is empty" in jobgate("apply", "f", "--prune", code=1).err
    assert len(api.get("/v1/producers")["producers"]) == 1
    (tmp_path / "f").write_text("[producers]")
    jobgate("apply", "f", "--prune")
    assert api.get("/v1/producers")["producers"] == []


def test_the_number_zero_is_a_key_of_a_schedules_job(jobgate, api, tmp_path):
    (tmp_path / "f").write_text("""
        queues.default.group_concurrency = 1
        schedules.s = { cron = "0 0 1 1 *", job = { type = "t", unique_key = 0, group = 0 } }
    """)
    jobgate("apply", "f")
    job = api.get("/v1/schedules/s")["job"]
    assert (job["unique_key"], job["group"]) == ("0", "0")
    assert jobgate("apply", "f").out == "Nothing to change.\n"


def test_part_of_a_schedule_is_changed(jobgate, api):
    before = api.put("/v1/schedules/s", {"cron": "@yearly", "job": {"type": "t", "payload": 1}})
    jobgate("schedules", "change", "s", "--missed", "skip")
    assert api.get("/v1/schedules/s") == before | {"missed": "skip"}


def test_setting_a_schedule_again_leaves_it_paused(jobgate, api):
    jobgate("schedules", "set", "s", "0 7 * * *", "t")
    jobgate("schedules", "pause", "s")
    jobgate("schedules", "set", "s", "0 8 * * *", "t")
    assert api.get("/v1/schedules/s")["paused"] is True
