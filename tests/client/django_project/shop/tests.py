import sys
import threading
from datetime import datetime, timedelta

from django.conf import settings
from django.contrib.auth.models import Group
from django.core.management import CommandError, call_command
from django.db import transaction
from django.test import TestCase
from django.utils import timezone

from jobgate.client import Client, JobgateError, Worker
from jobgate.contrib.django.models import OutboxRow
from jobgate.contrib.django.tasks import task_worker
from jobgate.testing import empty_tenant, enqueued, skip_delays, temporary_gateway
from shop import tasks
from shop.framework import exceptions, signals


def work(*arguments):
    call_command("jobgate_work", "--stop-when-empty", *arguments)


class Shop(TestCase):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        cls.gateway = cls.enterClassContext(temporary_gateway())

    def setUp(self):
        self.jobs = self.enterContext(empty_tenant(self.gateway))
        Group.objects.create(name="the test's")

    def test_handlers_and_hooks_run_in_the_tests_thread(self):
        worker, threads = Worker(concurrency=3), []

        def look(*_):
            threads.append(threading.current_thread())
            return Group.objects.count()

        async def look_async(_):
            return await Group.objects.acount()

        worker.on_startup(lambda: look())
        worker.on_error(lambda error: look())
        worker.handler("sync")(lambda _: look())
        worker.handler("async")(look_async)
        worker.handler("decorated")(lambda _: look_async(None))
        worker.handler("fails")(lambda _: 1 / 0)
        worker.batch_handler("batch", max_jobs=1)(lambda jobs: jobs[0].set_result(look()))
        sent = [self.jobs.enqueue(name) for name in ("sync", "async", "decorated", "batch", "fails")]
        assert worker.run(stop_when_empty=True) == 4
        assert [self.jobs.get(job).result for job in sent] == [1, 1, 1, 1, None]
        assert threads == [threading.current_thread()] * 4
        assert Group.objects.count() == 1  # the test's connection is still open

    def test_middleware_shares_its_handlers_transaction(self):
        worker = Worker()
        worker.middleware(lambda: transaction.atomic())
        worker.handler("t")(lambda name: 1 / len(Group.objects.create(name=name).name))
        for name in ("", "kept"):
            self.jobs.enqueue("t", name)
        assert worker.run(stop_when_empty=True) == 1
        assert {group.name for group in Group.objects.all()} == {"the test's", "kept"}

    async def test_an_async_test_runs_both_kinds_of_task(self):
        counted, made = await tasks.count_groups.aenqueue(), await tasks.größe.aenqueue("new")
        assert await task_worker().run_async(stop_when_empty=True, queues=["default", "mail"]) == 2
        await counted.arefresh()
        assert (counted.return_value, (await tasks.größe.aget_result(made.id)).return_value) == (1, ["new", 2])

    def test_a_result_follows_its_task(self):
        result = tasks.größe.enqueue(name="é")
        assert (result.status, result.attempts) == ("READY", 0)
        work()
        found = tasks.größe.get_result(result.id)
        assert (found.status, found.return_value, found.attempts) == ("SUCCESSFUL", ["é", 2], 1)
        assert (found.kwargs, found.task.queue_name, found.task.priority) == ({"name": "é"}, "mail", 5)
        assert found.enqueued_at <= found.started_at <= found.finished_at

    def test_a_higher_priority_goes_first(self):
        results = [tasks.größe.using(priority=n).enqueue(str(n)) for n in (-100, 100, 0)]
        work("--queue", "mail")
        assert [self.jobs.result(result.id)[1] for result in results] == [4, 2, 3]

    def test_run_after_with_and_without_time_zones(self):
        tomorrow = timezone.now().replace(microsecond=0) + timedelta(days=1)
        tasks.describe.using(run_after=tomorrow).enqueue()
        with self.settings(USE_TZ=False, TIME_ZONE="Asia/Tokyo"):
            result = tasks.describe.using(run_after=timezone.make_naive(tomorrow)).enqueue()
            assert tasks.describe.get_result(result.id).enqueued_at <= datetime.now()
        assert [(job.state, job.run_at) for job in enqueued(self.jobs)] == [("delayed", tomorrow)] * 2
        skip_delays(self.jobs)
        work()
        result.refresh()
        assert result.return_value == {"id": result.id, "attempt": 1, "status": "RUNNING"}

    def test_a_failure_is_retried_and_each_attempt_sends_signals(self):
        seen = []

        def note(task_result, **_):
            seen.append(task_result.status)

        for signal in (signals.task_enqueued, signals.task_started, signals.task_finished):
            signal.connect(note)
            self.addCleanup(signal.disconnect, note)
        result = tasks.sell.enqueue()
        for status in ("READY", "FAILED"):
            skip_delays(self.jobs)
            work("--backend", "twice")
            result.refresh()
            assert result.status == status
        assert seen == ["READY", "RUNNING", "READY", "RUNNING", "FAILED"]
        assert [error.exception_class for error in result.errors] == [tasks.OutOfStock] * 2
        assert "attempt 2 of 2" in result.errors[1].traceback

    def test_a_dead_letter_a_cancel_and_an_unfit_return_value_are_failures(self):
        self.jobs.configure_queue("mail", max_attempts=1, dead_letter_queue="dead")
        results = [tasks.add.using(queue_name="mail").enqueue(1, "a"), tasks.add.enqueue(1, 2), tasks.unfit.enqueue()]
        self.jobs.cancel(results[1].id)
        work()
        for result, cause in zip(results, (TypeError, JobgateError, TypeError), strict=True):
            result.refresh()
            assert (result.status, [error.exception_class for error in result.errors]) == ("FAILED", [cause])
            assert result.finished_at
        assert [result.attempts for result in results] == [1, 0, 1]

    def test_a_value_that_cannot_be_stored_is_signalled_as_a_failure(self):
        seen = []

        def note(task_result, **_):
            seen.append(task_result.status)

        signals.task_finished.connect(note)
        self.addCleanup(signals.task_finished.disconnect, note)
        result = tasks.average.enqueue()
        work()
        result.refresh()
        assert (seen, result.status, result.errors[0].exception_class) == (["FAILED"], "FAILED", ValueError)

    def test_a_task_that_sleeps_is_ready_and_has_no_error(self):
        seen = []

        def note(task_result, **_):
            seen.append((task_result.status, len(task_result.errors)))

        signals.task_finished.connect(note)
        self.addCleanup(signals.task_finished.disconnect, note)
        result = tasks.remind.enqueue()
        work()
        skip_delays(self.jobs)
        work()
        result.refresh()
        assert (result.return_value, seen) == ("reminded", [("READY", 0), ("SUCCESSFUL", 0)])

    def test_a_key_that_only_produces_reads_the_outcome(self):
        key = self.jobs.request("POST", "/v1/keys", {"name": "web", "scopes": ["produce"]})["key"]
        good, bad = tasks.add.enqueue(1, 2), tasks.add.enqueue(1, "a")
        work()
        with self.settings(TASKS={"default": {"BACKEND": settings.BACKEND, "OPTIONS": {"KEY": key}}}):
            good, bad = tasks.add.get_result(good.id), tasks.add.get_result(bad.id)
        assert (good.return_value, good.args, bad.errors[0].exception_class) == (3, [], TypeError)

    def test_reading_a_result_imports_nothing_that_its_job_names(self):
        for unknown in (self.jobs.enqueue("shop.unlisted.never").id, "0" * 32, f"outbox-{'0' * 32}", "count", ""):
            with self.assertRaises(exceptions.TaskResultDoesNotExist):
                tasks.add.get_result(unknown)
        result = tasks.add.using(queue_name="mail").enqueue(1, 2)
        with Client() as other:
            [job] = other.request("POST", "/v1/reserve", {"queues": ["mail"]})["jobs"]
            report = {"lease_token": job["lease_token"], "error": {"code": "shop.unlisted.Error"}}
            other.request("POST", f"/v1/jobs/{job['id']}/fail", report)
        result.refresh()
        assert result.errors[0].exception_class is JobgateError
        assert "shop.unlisted" not in sys.modules

    def test_arguments_that_json_cannot_hold_are_refused(self):
        for value in (timezone.now(), float("nan")):
            with self.assertRaises((TypeError, ValueError)):
                tasks.add.enqueue(value, 1)
        assert enqueued(self.jobs) == []

    def test_a_row_that_the_relay_set_aside_is_a_failure(self):
        result = tasks.add.using(backend="outbox").enqueue(1, 2)
        OutboxRow.objects.update(refusal="forbidden: not this queue")
        result.refresh()
        assert result.status == "FAILED" and "not this queue" in result.errors[0].traceback

    def test_mistakes_are_named(self):
        for arguments, cause in ((["--backend=immediate"], "is not"), (["--concurrency=0"], "--concurrency")):
            with self.assertRaisesMessage(CommandError, cause):
                work(*arguments)
        misspelt = self.settings(TASKS={"default": {"BACKEND": settings.BACKEND, "OPTIONS": {"OUTBOKS": True}}})
        with misspelt, self.assertRaisesMessage(CommandError, "OUTBOKS"):
            work()
