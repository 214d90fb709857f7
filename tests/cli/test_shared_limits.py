"""Shared limits and costs in `apply`, in commands and in exports."""

import json

from tests.client.support import one_engine

pytestmark = one_engine


def test_a_file_makes_a_limit_before_its_queues_and_an_export_keeps_a_cost(jobgate, api, tmp_path):
    (tmp_path / "f").write_text('[queues.a]\nlimits = ["v"]\n[limits.v]\nrate_limit = { units = 9, per_seconds = 60 }')
    assert jobgate("apply", "f").out.splitlines() == ["create limit v", "create queue a", "Made 2 changes."]
    assert jobgate("apply", "f").out == "Nothing to change.\n"
    jobgate("enqueue", "t", "--queue", "a", "--cost", "4")
    (tmp_path / "export").write_text(json.dumps(api.job(api.reserve_one("a")["id"])))
    jobgate("enqueue", "--file", "export")
    api.reserve_one("a")
    assert jobgate("limits").out.splitlines()[1].split()[-3:] == ["9/60", "8", "a"]
