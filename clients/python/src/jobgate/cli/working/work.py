"""`jobgate work`: runs a Python worker, or makes any program or HTTP endpoint one."""

import contextlib
import importlib
import logging
import math
import os
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Option

from jobgate.cli.output import CommandError, log_to_stderr
from jobgate.cli.working import supervisor
from jobgate.cli.working.health_reports import report_health
from jobgate.installation import require
from jobgate.transport.calls import Call, Gateways, Transport
from jobgate.worker_runtime.errors import HandlersHung

if TYPE_CHECKING:
    from jobgate.client import Worker

_EXIT_SECONDS = 3


def work(
    target: Annotated[str | None, typer.Argument(metavar="[MODULE:WORKER]", help="Where the Worker is.")] = None,
    queue: Annotated[list[str] | None, Option(help="Repeat it for several: in order, or as NAME=WEIGHT.")] = None,
    slot: Annotated[
        int | None, Option(min=0, help="The id is <tenant>.<queue>.<slot>. By default host and pid.")
    ] = None,
    id: Annotated[str | None, Option(help="<tenant>.<queue>.<slot>, in place of --queue and --slot.")] = None,
    concurrency: Annotated[int | None, Option(min=1, max=1000, help="Jobs run at once. By default 1.")] = None,
    processes: Annotated[int, Option(min=1, max=256, help="Worker processes, each with that concurrency.")] = 1,
    grace: Annotated[float | None, Option(min=0, help="Seconds for which a stop waits for running jobs.")] = None,
    max_hung: Annotated[int | None, Option(min=1, help="Hung handlers at which the process is replaced (4).")] = None,
    reload: Annotated[bool, Option("--reload", help="Start again when a Python file here changes.")] = False,
    log_exceptions: Annotated[bool, Option("--log-exceptions", help="Log failures' text and tracebacks.")] = False,
    health_port: Annotated[int | None, Option(min=1, max=65535, help="Serve /healthz and /readyz here.")] = None,
    once: Annotated[bool, Option("--once", help="Poll once for one job, settle it and exit.")] = False,
    max_jobs: Annotated[int | None, Option(min=1, help="Exit after this many successes.")] = None,
    stop_when_empty: Annotated[bool, Option("--stop-when-empty", help="Exit when no job is ready.")] = False,
    sleep: Annotated[float | None, Option(min=0, max=86400, help="Seconds to rest after a failure.")] = None,
    wait: Annotated[float | None, Option(min=0, max=60, help="Seconds for which a poll waits for a job.")] = None,
    lease: Annotated[float | None, Option(min=0.1, max=43200, help="Seconds. By default the queue's.")] = None,
    prefetch: Annotated[int | None, Option(min=0, max=1000, help="Most short jobs reserved ahead.")] = None,
    command: Annotated[str | None, Option("--exec", help="A shell command to run for each job.")] = None,
    log_stderr: Annotated[bool, Option("--log-stderr", help="--exec: send standard error to the job's log.")] = False,
    push: Annotated[str | None, Option(metavar="URL", help="POST each job to this URL.")] = None,
    unsigned: Annotated[bool, Option("--unsigned", help="--push: deliver without a signature.")] = False,
    envelope: Annotated[bool, Option("--envelope", help="--push: send checkpoints and signals too.")] = False,
    type: Annotated[list[str] | None, Option(help="--exec, --push: only TYPE or TYPE@VERSION.")] = None,
    timeout: Annotated[float | None, Option(min=0.01, help="--exec, --push: seconds for a job.")] = None,
) -> None:
    """Run a worker: a Python one, any program with --exec, or an HTTP endpoint with --push.

    The worker's id has the first queue's name. With --processes, a slot or an id
    that you give gets -1, -2 and so on, and the other options hold for each
    process.

    --once exits with 0 whether the job succeeded, failed or did not exist.
    --stop-when-empty does not wait for delayed or rate-limited jobs. With either
    of them --wait is 0 by default, and otherwise it is 20. --prefetch is 500 by
    default, or 0 with --exec.

    As process 1 of a container, this command runs the worker as its child, and
    reaps the processes that jobs leave behind. Without --processes or --reload,
    it ends when that child does, with the child's exit code.
    """
    if [target, command, push].count(None) != 2 or not (target or command or push or "").strip():
        raise typer.BadParameter("Give either MODULE:WORKER, --exec COMMAND or --push URL.")
    if target and (timeout or type):
        raise typer.BadParameter("--timeout and --type go with --exec or --push.")
    if log_stderr and not command:
        raise typer.BadParameter("--log-stderr goes with --exec.")
    if unsigned and not push:
        raise typer.BadParameter("--unsigned goes with --push.")
    if envelope and not push:
        raise typer.BadParameter("--envelope goes with --push.")
    if any(seconds and math.isnan(seconds) for seconds in (sleep, wait, lease, timeout, grace)):
        raise typer.BadParameter("Seconds must be a number.")
    if id and slot is not None:
        raise typer.BadParameter("--id names the slot already.")
    given: dict[str, Any] = {
        "queues": weighted(queue) if queue else None,
        "slot": None if slot is None else str(slot),
        "id": id,
        "grace_seconds": grace,
        "max_hung": max_hung,
        "log_exceptions": log_exceptions or None,
        "health_port": health_port,
        "concurrency": concurrency,
        "once": once or None,
        "max_jobs": max_jobs,
        "stop_when_empty": stop_when_empty or None,
        "sleep": sleep,
        "wait_seconds": wait,
        "lease_seconds": lease,
        "prefetch": prefetch,
    }
    given = {name: value for name, value in given.items() if value is not None}
    if reload:
        require("watchfiles", "reload", "--reload")
    child = supervisor.child_number()
    if child is None and (processes > 1 or reload or os.getpid() == 1):  # process 1 has to reap what jobs leave behind
        log_to_stderr()
        with _ended_by_a_second_signal():
            raise typer.Exit(supervisor.Supervisor(processes, reload, health_port).run())
    with supervisor.as_child() if child else contextlib.nullcontext():
        folder, worker = os.getcwd(), _load(target) if target else None
        options: Any = {**(worker.options if worker else {"queues": ["default"], "prefetch": 0}), **given}
        if id and not queue:
            options["queues"] = [_queue_in(id, options)]
        if processes > 1:
            options |= {name: f"{options[name]}-{child}" for name in ("slot", "id") if name in options}
        if child:
            options["report_health"] = partial(report_health, supervisor.health_pipe())
        run: Callable[[], object]
        if worker:
            run = partial(worker.run, **options)
        elif command:
            from jobgate.cli.working.programs import run_program_worker

            run = partial(run_program_worker, command, timeout, type or [], options, log_stderr)
        elif push:
            from jobgate.cli.working.push import run_push_worker

            run = partial(run_push_worker, push, unsigned, envelope, timeout, type or [], options)
        _run(run, folder, options.get("max_jobs"))
    if options.get("grace_seconds") is not None:
        # At exit Python waits for threads, such as one that a cancelled handler left in `asyncio.to_thread`.
        timer = threading.Timer(_EXIT_SECONDS, os._exit, [0])
        timer.daemon = True
        timer.start()


def _run(run: Callable[[], object], folder: str, max_jobs: int | None) -> None:
    log_to_stderr()
    try:
        with _ended_by_a_second_signal():
            run()
    except HandlersHung as error:
        logging.getLogger("jobgate.worker").error("%s This process is being replaced.", error)
        if max_jobs is None:
            supervisor.replace_this_process(folder)
        elif max_jobs > error.successes:
            supervisor.replace_this_process(folder, "--max-jobs", str(max_jobs - error.successes))


@contextlib.contextmanager
def _ended_by_a_second_signal() -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:  # without waiting for the threads that handlers have started
        os._exit(130)


def weighted(texts: list[str]) -> list[str] | dict[str, float]:
    if not any("=" in text for text in texts):
        return texts
    weights = {}
    for text in texts:
        name, found, weight = text.partition("=")
        if found and not (weight.strip().isdecimal() and 1 <= float(weight) <= 1e6):
            raise typer.BadParameter(f"A queue's weight is a whole number from 1 to 1000000, as in mail=3; got {text}.")
        weights[name.strip()] = float(weight or 1)
    return weights


def _queue_in(worker_id: str, options: dict[str, Any]) -> str:
    """Tenants and queues may both hold dots, so the id alone does not say where one ends."""
    gateways = Gateways(options.get("url"), options.get("key"), options.get("tenant"))
    tenant = gateways.tenant or Transport(gateways).send(Call("GET", "/v1/whoami"))["tenant"]
    queue, _, slot = worker_id.removeprefix(f"{tenant}.").rpartition(".")
    if not (worker_id.startswith(f"{tenant}.") and queue and slot):
        raise CommandError(
            f"--id must be {tenant}.<queue>.<slot>, since the tenant is {tenant}; got {worker_id}. "
            "For another tenant, set JOBGATE_KEY or JOBGATE_TENANT."
        )
    return queue


def _load(target: str) -> "Worker":
    from jobgate.client import Worker

    module_name, _, name = target.partition(":")
    folder = os.getcwd()
    if module_name.endswith(".py"):
        folder, module_name = os.path.split(os.path.abspath(module_name.removesuffix(".py")))
    if not all(module_name.split(".")):
        raise CommandError(f"{target} is not MODULE:WORKER, as in myapp.jobs:worker.")
    sys.path.insert(0, folder)
    try:
        module = importlib.import_module(module_name)
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and f"{module_name}.".startswith(f"{error.name}."):
            raise CommandError(f"There is no module {module_name} in {folder} or on Python's path.") from None
        traceback.print_exc()  # the fault is in the user's own code, so they need to see where
        raise CommandError(f"Importing {module_name} failed.") from None
    worker = getattr(module, name or "worker", None)
    if not isinstance(worker, Worker):
        others = [f"{module_name}:{key}" for key, value in vars(module).items() if isinstance(value, Worker)]
        hint = f" Did you mean {others[0]}?" if others else ""
        raise CommandError(f"{module_name} has no jobgate.client.Worker named {name or 'worker'}.{hint}")
    return worker
