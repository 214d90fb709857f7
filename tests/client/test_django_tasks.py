"""Django's Tasks, and Django's TestCase, in a project that has Jobgate only in its settings."""

import json
import sys
from pathlib import Path

import pytest

from tests.client.support import JOBGATE, finish, one_engine

pytestmark = one_engine
PROJECT = Path(__file__).with_name("django_project")


@pytest.fixture
def manage(connected, spawn, tmp_path):
    def run(*arguments, code=0, **environment):
        command = sys.executable, PROJECT / "manage.py", *arguments
        return finish(spawn(*command, DATABASE=f"{tmp_path}/shop.db", **environment), code)

    return run


def test_a_projects_own_tests_run_its_tasks_and_handlers_in_their_thread(manage):
    assert "Ran 15 tests" in manage("test", "shop")[1]


def test_the_command_runs_declared_tasks_and_imports_nothing_that_a_job_names(manage, api, tmp_path):
    declared = ["shop.tasks.add", "shop.views.from_a_view", "shop.later.listed", "shop.tasks.of_another_backend"]
    others = ["shop.unlisted.never", "shop.tasks.plain", "os.mkdir"]
    ids = {name: api.enqueue(name, payload={"args": [1, 2]}) for name in declared + others}
    in_mail = api.enqueue("shop.tasks.add", queue="mail", payload={"args": [3], "kwargs": {"b": 4}})
    malformed = api.enqueue("shop.tasks.add", payload={"args": "12"})
    manage("jobgate_work", "--stop-when-empty", "--processes", "2", JOBGATE_KEY=api.with_key("consume").key)
    assert [api.job(ids[name])["result"] for name in declared] == [3] * 4
    assert [(api.state(ids[name]), api.job(ids[name])["attempt"]) for name in others] == [("ready", 0)] * 3
    assert not (tmp_path / "imported").exists()
    assert api.job(in_mail)["result"] == 7
    assert (api.state(malformed), api.job(malformed)["errors"][0]["code"]) == ("failed", "invalid_payload")


def test_a_task_goes_through_the_outbox_only_if_its_transaction_commits(manage, api, spawn, tmp_path):
    result_id, status = manage("send_in_transactions")[0].split()
    assert (status, api.get("/v1/jobs")["jobs"]) == ("READY", [])
    finish(spawn(*JOBGATE, "relay", "--stop-when-empty", JOBGATE_OUTBOX_URL=f"sqlite:///{tmp_path}/shop.db"))
    assert api.counts() == {"ready": 1}
    status, returned = json.loads(manage("work_and_show", result_id)[0])
    assert (status, returned["id"]) == ("SUCCESSFUL", result_id)


def test_the_app_can_be_searched_for_tasks_where_django_has_none(spawn):
    """As Celery's `autodiscover_tasks` does."""
    without = "import sys; sys.modules['django_tasks'] = sys.modules['django.tasks'] = None"
    finish(spawn(sys.executable, "-c", f"{without}; import jobgate.contrib.django.tasks"))
