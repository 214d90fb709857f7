"""`manage.py jobgate_work`: `jobgate work` for the project's tasks, with the same flags."""

import sys
from typing import Any

import typer
from django.core.exceptions import ImproperlyConfigured
from django.core.management.base import BaseCommand, CommandError, CommandParser

from jobgate.cli.working.work import weighted, work
from jobgate.client import JobgateError, Worker

_NOT_FOR_TASKS = ("target", "command", "push", "unsigned", "type", "timeout")
_IN_A_CALL = ("queue", "concurrency", "once", "max_jobs", "stop_when_empty", "log_exceptions")
worker: Worker  # where `work` finds it


def _work_command() -> Any:
    app = typer.Typer(add_completion=False)
    app.command()(work)
    return typer.main.get_command(app)


def _flags() -> list[Any]:
    return [flag for flag in _work_command().params if flag.name not in _NOT_FOR_TASKS]


class Command(BaseCommand):
    help = "Runs the project's tasks."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("--backend", default="default", help="Its name in TASKS.")
        for flag in _flags():
            action = "store_true" if flag.is_flag else "append" if flag.multiple else "store"
            parser.add_argument(*flag.opts, dest=flag.name, action=action, help=flag.help)

    def handle(self, *args: Any, **options: Any) -> None:
        global worker
        try:
            from jobgate.contrib.django.tasks import task_worker

            given = _checked(options)
            worker = task_worker(options["backend"])
            if self._called_from_command_line:  # type: ignore[attr-defined]
                work(f"{__name__}:worker", **given)
            else:
                _run_here(worker, given)
        except typer.Exit as end:
            sys.exit(end.exit_code)
        except typer.BadParameter as error:
            raise CommandError(error.format_message()) from None
        except (ImproperlyConfigured, JobgateError) as error:
            raise CommandError(str(error)) from None


def _checked(options: dict[str, Any]) -> dict[str, Any]:
    """The flags that were given, as `jobgate work` reads them."""
    words, names = [], []
    for flag in _flags():
        if (value := options[flag.name]) is not None and value is not False:
            values = value if isinstance(value, list | tuple) else [value]
            words += [flag.opts[0] if flag.is_flag else f"{flag.opts[0]}={each}" for each in values]
            names.append(flag.name)
    read = _work_command().make_context("jobgate_work", words).params
    return {name: read[name] for name in names}


def _run_here(worker: Worker, given: dict[str, Any]) -> None:
    """Under `call_command` the process is the caller's, so it is never started again, replaced or ended."""
    if others := given.keys() - _IN_A_CALL:
        raise CommandError(f"{min(others)} works only on the command line. In code, use task_worker().run(...).")
    if "queue" in given:
        given["queues"] = weighted(list(given.pop("queue")))
    worker.run(**given)
