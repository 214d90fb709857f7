"""A group's own settings, from the command line, a file and the library."""

import asyncio

from jobgate.client import AsyncClient, Client
from tests.client.support import one_engine

pytestmark = one_engine
NAME = "acme/東京"
MANIFEST = f"""
[queues.renders]
group_running = 1

[queues.renders.groups."{NAME}"]
group_rate_limit = {{ jobs = 600, per_seconds = 60 }}
"""


def test_apply_replaces_a_groups_limits_and_keeps_its_pause(api, jobgate, tmp_path):
    (tmp_path / "f").write_text(MANIFEST)
    assert f"create queue renders group {NAME}" in jobgate("apply", "f").out
    assert "Nothing to change" in jobgate("apply", "f").out
    jobgate("groups", "pause", "renders", NAME)
    changed = jobgate("groups", "set", "renders", NAME, "group_running=7", "--format", "json").json
    assert changed["group_rate_limit"] == {"jobs": 600, "per_seconds": 60}
    assert f"change queue renders group {NAME}: group_running" in jobgate("apply", "f").out
    [group] = jobgate("groups", "list", "renders", "--format", "json").json["groups"]
    assert (group["name"], group["group_running"], group["paused"]) == (NAME, None, True)
    jobgate("groups", "reset", "renders", NAME)
    assert api.get("/v1/queues/renders/groups")["groups"] == []


def test_both_clients_limit_and_pause_a_group(api):
    options = {"url": str(api.http.base_url), "key": api.key, "tenant": api.tenant}

    async def resume():
        async with AsyncClient(**options) as client:
            await client.resume_group("renders", "..")
            return await client.get_group("renders", "..")

    with Client(**options) as client:
        client.configure_queue("renders", group_running=1)
        assert client.set_group("renders", "..", group_running=20).in_force.group_running == 20
        assert client.pause_group("renders", "..").held_by == "paused"
        group = asyncio.run(resume())
        assert (group.name, group.paused, group.group_running) == ("..", False, 20)
        assert client.set_group("renders", "..").in_force.group_running == 1
