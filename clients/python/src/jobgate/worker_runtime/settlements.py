"""How a handler's end becomes an item of a settle call."""

import contextlib
import logging
import os
import re
import sys
import traceback
from collections.abc import Iterable, Sequence
from typing import Any, Literal, NamedTuple, NoReturn

from jobgate.transport.raw_json import RawJson, dumps
from jobgate.worker_runtime.errors import Cancelled, PermanentFailure, Snooze, StopProcess, TimedOut
from jobgate.worker_runtime.leased_job import LeasedJob

log = logging.getLogger("jobgate.worker")
Verb = Literal["ack", "fail", "release", "extend"]
STOPPED = 70  # EX_SOFTWARE
LARGEST_RESULT = 8 * 1024 * 1024  # no gateway can be set to take more
_CODES: dict[type, str] = {Cancelled: "cancelled", TimedOut: "timed_out"}
_SURROGATE = re.compile("[\ud800-\udfff]")


class Settlement(NamedTuple):
    verb: Verb
    held: LeasedJob
    text: str
    code: str | None = None  # of a failure
    parts: Sequence["Settlement"] = ()  # of a batch, which is settled through its members
    logged: int = 0  # the number of the last log line that it carries
    bare: "Settlement | None" = None  # itself without those lines
    then: "Settlement | None" = None  # what waits for its answer, if it is sent only to carry lines


class AttemptFailed(Exception):
    """A failure that is described already, and for which a Python traceback would say nothing."""

    def __init__(self, code: str, message: str, trace: str | None = None, permanent: bool = False) -> None:
        super().__init__(message)
        self.code, self.trace, self.permanent = code, trace, permanent


def settlement(verb: Verb, held: LeasedJob, **fields: object) -> Settlement:
    return Settlement(verb, held, dumps({"id": held.fields["id"], "lease_token": held.fields["lease_token"], **fields}))


def ack(held: LeasedJob, result: RawJson | None) -> Settlement:
    if held.suspension:
        return settlement("release", held, **held.suspension())
    if result is None and not held.follow_ups:  # ids and tokens need no escaping, and this is the worker's hottest line
        return Settlement("ack", held, f'{{"id":"{held.fields["id"]}","lease_token":"{held.fields["lease_token"]}"}}')
    if result and len(result.text.encode()) > LARGEST_RESULT:
        raise unfit_result("It is larger than 8 MiB.")
    if not held.follow_ups:
        return settlement("ack", held, result=result)
    added = {step: jobs for step, jobs in held.follow_ups.items() if step is not None}
    return settlement("ack", held, result=result, enqueue=held.follow_ups.get(None), add=added)


def with_log(bare: Settlement, apart: bool = False) -> Settlement:
    """Adds the job's unsent lines. Those that its last call has no room for go ahead of it, a call at a time."""
    if not (bare.held.lines and (page := bare.held.lines.page())):
        return bare
    if apart or (page.more and bare.verb != "extend"):
        return settlement("extend", bare.held, log=RawJson(page.text))._replace(logged=page.last, then=bare)
    return bare._replace(text=f'{bare.text[:-1]},"log":{page.text}}}', logged=page.last, bare=bare)


def after_log(answered: Settlement, refused: bool) -> Settlement | None:
    """What to send next. A refused call is sent again in two parts, so that neither can spoil the other."""
    if refused and answered.bare:
        return with_log(answered.bare, apart=True) if answered.held.lines else answered.bare
    assert answered.held.lines is not None
    answered.held.lines.forget(answered.logged)
    then = answered.then
    return with_log(then) if then and then.verb != "extend" else then


def second_try(refused: Settlement) -> Settlement | None:
    """The same item without what the gateway may have refused it for, if the job can do without that."""
    held = refused.held
    if refused.verb == "extend" and refused != (plain := settlement("extend", held)):
        return plain
    if refused.verb == "ack":
        return next((settlement("ack", held, result=spare) for spare in held.spare_results or ()), None)
    return None


def refused_follow_ups(code: str, detail: str) -> AttemptFailed:
    """For good, like a result that cannot be stored, unless the cause may pass by itself."""
    message = f"The handler finished, but its ack and its new jobs were refused. {detail}"
    return AttemptFailed(code, message, permanent=code not in ("no_active_worker", "overloaded"))


def unfit_result(cause: str) -> AttemptFailed:
    """For good, because the work is done and another attempt would do it again."""
    message = f"The handler finished, but its result cannot be stored. {cause}"
    return AttemptFailed("invalid_result", message, permanent=True)


def end_process(held: LeasedJob, reason: str) -> NoReturn:
    log.critical("Job %s stopped the process: %r", held.fields["id"], reason)
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(Exception):
            stream.flush()
    os._exit(STOPPED)


def sole_cause(error: BaseException) -> BaseException:
    """What one task of a TaskGroup raises means what it would mean from the handler itself."""
    while isinstance(error, BaseExceptionGroup) and len(error.exceptions) == 1:
        error = error.exceptions[0]
    return error


def after_error(held: LeasedJob, error: BaseException, log_exception: bool = False) -> Settlement:
    if stop := _stop_in(error):
        end_process(held, str(stop))
    if held.suspension:
        return settlement("release", held, **held.suspension())
    if isinstance(error, Snooze):
        whole_group = {"delay_group": True} if error.delay_group else {}
        return settlement("release", held, delay_seconds=error.seconds, **whole_group)
    if isinstance(error, AttemptFailed):
        code, trace, permanent = error.code, error.trace, error.permanent
    else:
        code = _CODES.get(type(error), type(error).__name__)
        trace, permanent = "".join(traceback.format_exception(error))[-30_000:], False
        if isinstance(error, PermanentFailure):
            code, permanent = str(error.code), True
    try:
        message = str(error)[:4096]
    except Exception:
        message = "The exception could not be turned into text."
    # By default the text stays out of the log: the worker can't tell whether the type is sensitive.
    job, shown = held.fields, error if log_exception else None
    log.warning(
        "Job %s (%s) failed on attempt %d with %r", job["id"], job["type"], job["attempt"], code[:128], exc_info=shown
    )
    report = {"code": sendable(code[:128]), "message": sendable(message), "trace": trace and sendable(trace)}
    return settlement("fail", held, error=report, permanent=permanent)._replace(code=code)


def sendable(text: str) -> str:
    """Replaces surrogates, for which the gateway would refuse the report. An undecodable file name has them."""
    return _SURROGATE.sub("\ufffd", text)


def _stop_in(error: BaseException) -> BaseException | None:
    if isinstance(error, BaseExceptionGroup):  # raised inside a TaskGroup
        return next(filter(None, map(_stop_in, error.exceptions)), None)
    return error if isinstance(error, StopProcess) else None


def by_verb(items: Iterable[Settlement]) -> dict[str, list[Settlement]]:
    lists: dict[str, list[Settlement]] = {}
    for one in items:
        lists.setdefault(one.verb, []).append(one)
    return lists


def settle_body(lists: dict[str, list[Settlement]]) -> dict[str, Any]:
    return {verb: RawJson(f"[{','.join([one.text for one in items])}]") for verb, items in lists.items()}
