"""Enqueueing tasks, and reading their results."""

import json
import re
import uuid
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

from django.apps import apps
from django.core import checks
from django.core.exceptions import ImproperlyConfigured
from django.db import router
from django.utils import timezone
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from jobgate.client import ApiError, Client, Job, JobOptions
from jobgate.contrib.django.tasks._declared import Task, declare, declared, discover, type_of
from jobgate.contrib.django.tasks._framework import BaseTaskBackend, base, exceptions, normalize_json, signals
from jobgate.contrib.django.tasks._results import RESULT_ID, Result, Status, change, error_of, new_result, result_of
from jobgate.wire.fields import MaxAttempts

_APP = "jobgate.contrib.django"
_OUTBOX = "outbox-"
_RESULT_IDS = re.compile(f"({_OUTBOX})?[0-9a-f]{{32}}")


class Options(BaseModel):
    """The backend's OPTIONS, whose names are these in capitals."""

    model_config = ConfigDict(extra="forbid", alias_generator=str.upper)

    url: str | tuple[str, ...] | None = None
    key: str | None = Field(None, repr=False)
    tenant: str | None = None
    retry_seconds: float = Field(30, ge=0)
    max_attempts: MaxAttempts | None = None
    outbox: bool | str = False  # or the alias of a database
    modules: tuple[str, ...] = ()


@cache
def _shared_client(url: str | tuple[str, ...] | None, key: str | None, tenant: str | None, seconds: float) -> Client:
    """Django makes a backend for each thread, and under ASGI for each request."""
    return Client(url, key, tenant=tenant, retry_seconds=seconds)


class JobgateBackend(BaseTaskBackend):
    supports_defer = True
    supports_async_task = True
    supports_get_result = True
    supports_priority = True

    def __init__(self, alias: str, params: dict[str, Any]) -> None:
        super().__init__(alias, params)
        try:
            self.config = Options.model_validate(self.options)
        except ValidationError as error:
            first, known = error.errors()[0], ", ".join(map(str.upper, Options.model_fields))
            place = "".join(f"[{part!r}]" for part in (alias, "OPTIONS", *first["loc"][:1]))
            raise ImproperlyConfigured(f"TASKS{place}: {first['msg']}. The options are {known}.") from None

    @property
    def client(self) -> Client:
        """For what Django has no word for, as in `backend.client.cancel(result.id)`."""
        return _shared_client(self.config.url, self.config.key, self.config.tenant, self.config.retry_seconds)

    def check(self, **kwargs: Any) -> Iterator[checks.CheckMessage]:
        if self.config.outbox and not apps.is_installed(_APP):
            yield checks.Error(f'The option OUTBOX needs "{_APP}" in INSTALLED_APPS.', id="jobgate.E001")

    def validate_task(self, task: Task) -> None:
        """Django calls this for each task as it is declared."""
        super().validate_task(task)
        declare(task)

    def enqueue(self, task: Task, args: Sequence[Any], kwargs: dict[str, Any]) -> Result:
        self.validate_task(task)
        payload = normalize_json({"args": args, "kwargs": kwargs})
        run_at = task.run_after
        options: JobOptions = {
            "queue": task.queue_name,
            "priority": int(task.priority),
            "run_at": run_at and (run_at if timezone.is_aware(run_at) else timezone.make_aware(run_at)),
            "max_attempts": self.config.max_attempts,
        }
        if self.config.outbox:
            from jobgate.contrib.django import outbox  # a model, which can't be loaded before the apps are

            result_id = _OUTBOX + uuid.uuid4().hex
            options["metadata"] = {RESULT_ID: result_id}
            outbox.enqueue(type_of(task), payload, using=self._outbox_database(), **options)
        else:
            result_id = self.client.enqueue(type_of(task), payload, **options).id
        result = new_result(task, result_id, payload, timezone.now())
        signals.task_enqueued.send(type(self), task_result=result)
        return result

    def get_result(self, result_id: str) -> Result:
        if not _RESULT_IDS.fullmatch(result_id := str(result_id)):
            raise exceptions.TaskResultDoesNotExist(result_id)
        # The outbox comes first, because the relay deletes a row only once its job is stored.
        if result_id.startswith(_OUTBOX) and (waiting := self._in_outbox(result_id)):
            return waiting
        if (job := self._job(result_id)) is None:
            raise exceptions.TaskResultDoesNotExist(result_id)
        return result_of(self._task_of(result_id, job.type, job.queue, job.priority), result_id, job)

    def as_sent(self, task: Task, queue: str | None, priority: int | None = None) -> Task:
        """An operator may have given the job a queue or a priority that Django would refuse."""
        if self.queues and queue not in self.queues:
            queue = task.queue_name if task.queue_name in self.queues else min(self.queues)
        if priority is not None:
            priority = max(base.TASK_MIN_PRIORITY, min(priority, base.TASK_MAX_PRIORITY))
        return task.using(backend=self.alias, queue_name=queue, priority=priority)

    def _task_of(self, result_id: str, type_name: str, queue: str | None, priority: int | None) -> Task:
        if type_name not in declared:
            discover(self.config.modules)
        if type_name not in declared:
            raise exceptions.TaskResultDoesNotExist(f"{result_id} is a job of {type_name}, which is not a known task.")
        return self.as_sent(declared[type_name], queue, priority)

    def _job(self, result_id: str) -> Job | None:
        if result_id.startswith(_OUTBOX):
            query = {f"metadata.{RESULT_ID}": result_id, "include": "payload", "limit": 1}
            while True:
                page = self.client.request("GET", "/v1/jobs", query=query)
                if page["jobs"] or not page["next_cursor"]:
                    return Job.model_validate(page["jobs"][0]) if page["jobs"] else None
                query["cursor"] = page["next_cursor"]
        try:
            return self.client.get(result_id)
        except ApiError as error:
            if error.code != "not_found":
                raise
            return None

    def _outbox_database(self) -> str:
        named = self.config.outbox
        return named if isinstance(named, str) else router.db_for_write(apps.get_model("jobgate", "OutboxRow"))

    def _in_outbox(self, result_id: str) -> Result | None:
        if not apps.is_installed(_APP):
            return None
        rows = apps.get_model("jobgate", "OutboxRow").objects.using(self._outbox_database())
        if (row := rows.filter(metadata__contains=result_id).first()) is None:
            return None
        task = self._task_of(result_id, row.type, row.queue, json.loads(row.options).get("priority"))
        result = new_result(task, result_id, json.loads(row.payload), None)
        if row.refusal:
            change(result, status=Status.FAILED, errors=[error_of("refused", row.refusal)])
        return result
