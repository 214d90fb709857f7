import re

from tests.client.support import one_engine

pytestmark = one_engine
MIGRATE = ("jobs", "migrate", "--type", "t", "--version", "1")


def test_a_patch_in_place_survives_a_lost_reply_and_a_second_run_with_its_key(jobgate, api, middleman, monkeypatch):
    job_id = api.enqueue(payload=["h", "a", "b"])
    monkeypatch.setenv("JOBGATE_URL", middleman.url)
    losses = iter([False, True])  # the count, and then the migration itself
    middleman.loses = lambda path: next(losses, False)
    command = (*MIGRATE, "--patch", '[{"op": "remove", "path": "/0"}]')
    ran = jobgate(*command)
    again = jobgate(*command, *re.search(r"--idempotency-key \w+", ran.err)[0].split())
    assert ran.out == again.out == "Migrated 1 job.\n"
    assert api.job(job_id)["payload"] == ["a", "b"]


def test_a_dry_run_shows_its_outcome_and_fails_unless_every_job_fits(jobgate, api):
    api.post("/v1/jobs/raw", '{"to": 1.10}', type="t")
    patch = '[{"op": "move", "from": "/to", "path": "/recipient"}]'
    out = jobgate(*MIGRATE, "--to-type", "u", "--patch", patch, "--dry-run").out
    assert "1 of the 1 tried" in out and '{"recipient":1.10}' in out and "not a registered type" in out
    mistyped = (*MIGRATE, "--to-version", "2", "--patch", patch.replace("/to", "/too"), "--dry-run")
    assert "/too" in jobgate(*mistyped, code=1).out
    assert jobgate(*mistyped, "--format", "json", code=1).json["trial"]["fit"] == 0
