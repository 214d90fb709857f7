"""One run's view of a durable job: its checkpoints, its signals and its timers, with every value as JSON text.

A sleep or a wait keeps its deadline in a checkpoint, which rides on the release. All three libraries write it alike.
"""

import re
import threading
from datetime import UTC, datetime
from time import monotonic, sleep
from typing import Any, NoReturn

from jobgate.transport.calls import Call, path_of
from jobgate.transport.errors import ApiError
from jobgate.transport.raw_json import RawJson, dumps, loads, members
from jobgate.worker_runtime.errors import Cancelled, PermanentFailure, Suspended
from jobgate.worker_runtime.leased_job import LeasedJob

SLEEP, WAIT = "sleep:", "wait:"  # what the names of timers' checkpoints start with
SKIP = "jobgate:skip:"  # a signal whose name starts so puts the job's clock forward, by its value in seconds
_LONGEST_NAME = 128
_LONGEST_SECONDS = 3650 * 86400
_SHORTEST_DELAY_SECONDS = 0.001
DRAIN_SECONDS = 0.01  # between looks at the calls that a sleep waits for
_UNFIT_IN_A_NAME = re.compile("[\x00-\x1f\x7f-\x9f\ud800-\udfff]")
_making = threading.Lock()


def durable_of(held: LeasedJob) -> "Durable":
    """It is made at its first use, so that other jobs pay nothing."""
    with _making:
        held.durable = held.durable or Durable(held)
        return held.durable


def await_other_threads(held: LeasedJob) -> None:
    """For a job that is to sleep. The release ends the lease, so what other threads have paid for is saved first."""
    while held.suspension and durable_of(held).running and not held.cancelled:
        sleep(DRAIN_SECONDS)


def checked_name(name: object, prefix: str = "") -> str:
    most = _LONGEST_NAME - len(prefix)
    if not (isinstance(name, str) and 0 < len(name) <= most) or _UNFIT_IN_A_NAME.search(name):
        raise ValueError(f"A name must be a string of 1 to {most} characters, none of them a control character.")
    return prefix + name


def unfit_checkpoint(name: str, cause: object) -> PermanentFailure:
    """For good, because the work is done and another attempt would do it again."""
    return PermanentFailure(f"The checkpoint {name} cannot be stored. {cause}", code="invalid_checkpoint")


class Durable:
    def __init__(self, held: LeasedJob) -> None:
        self._held = held
        self.checkpoints = _by_name(held.fields.get("checkpoints"))
        signals = _by_name(held.fields.get("signals"))
        self.signals = {name: value for name, value in signals.items() if not name.startswith(SKIP)}
        self._skipped = sum(float(value) for name, value in signals.items() if _is_skip(name, value))
        self._used: set[str] = set()
        self._lock = threading.Lock()
        self.running: set[str] = set()  # the names of the `once` calls whose results are not committed yet

    def claim(self, name: str) -> None:
        """A name that came again would skip its work, as in a loop."""
        with self._lock:
            if name in self._used:
                raise ValueError(f"The name {name} is used twice in one run. In a loop, add the item's id to it.")
            self._used.add(name)

    def give_back(self, name: str) -> None:
        self._used.discard(name)

    def raise_if_suspended(self) -> None:
        if self._held.suspension:
            self._held.cancelled |= not self.running  # a handler that goes on regardless is stopped like any other
            raise Suspended("The job is to be given back, so its handler must end.")

    def commit(self, values: dict[str, str]) -> None:
        """One call, which is safe to send again. A job that runs in place has no gateway, and only remembers."""
        held = self._held
        if held.transport:
            body = {"lease_token": held.fields["lease_token"], "checkpoints": as_raw(values)}
            try:
                reply = held.transport.send(Call("POST", path_of("jobs", held.fields["id"], "extend"), body))
            except ApiError as error:
                self._refused(", ".join(values)[:500], error)
            held.cancelled |= reply["cancel_requested"]
        self.checkpoints |= values

    def _refused(self, names: str, error: ApiError) -> NoReturn:
        if error.code in ("lease_lost", "not_found"):
            self._held.lost = self._held.cancelled = True
            raise Cancelled("The job no longer belongs to this worker.") from error
        if error.status in (400, 413, 422):
            raise unfit_checkpoint(names, error) from error
        raise error

    def sleep(self, name: str, seconds: float) -> None:
        timer = self._timer(SLEEP, name, seconds)
        if SLEEP + name not in self.checkpoints or _deadline(timer) > self._now():
            self._suspend(SLEEP + name, timer)

    def wait(self, name: str, seconds: float) -> str | None:
        """The signal's value, or None after the time-out. Only that needs saving, since a signal never changes."""
        timer = self._timer(WAIT, name, seconds)
        if timer.get("timed_out"):
            return None
        if name in self.signals:
            return self.signals[name]
        # The signals are those of the hand-out, so a deadline that has passed since then proves nothing.
        if WAIT + name not in self.checkpoints or _deadline(timer) > self._handed_out_at():
            self._suspend(WAIT + name, timer, until_signal=name)
        self.commit({WAIT + name: dumps(timer | {"timed_out": True})})
        return None

    def claim_timer(self, prefix: str, name: str, seconds: float) -> str:
        key = checked_name(name, prefix)
        if not (isinstance(seconds, int | float) and 0 <= seconds <= _LONGEST_SECONDS):
            raise ValueError(f"A job can sleep or wait for 0 seconds to 10 years; got {seconds!r}.")
        self.claim(key)
        return key

    def _timer(self, prefix: str, name: str, seconds: float) -> dict[str, Any]:
        if (key := self.claim_timer(prefix, name, seconds)) in self.checkpoints:
            return dict(loads(self.checkpoints[key]))
        until = datetime.fromtimestamp(self._now() + seconds, UTC)
        return {"until": until.isoformat(timespec="milliseconds").replace("+00:00", "Z")}

    def _suspend(self, key: str, timer: dict[str, Any], **release: str) -> None:
        new = {} if key in self.checkpoints else {"checkpoints": {key: timer}}

        def fields() -> dict[str, Any]:  # the handler may take long to end, and that is part of the sleep
            return {"delay_seconds": max(_deadline(timer) - self._now(), _SHORTEST_DELAY_SECONDS), **new, **release}

        self._held.suspension = self._held.suspension or fields
        raise Suspended(f"The job is given back until {timer['until']}.")

    def _handed_out_at(self) -> float:
        """On the gateway's clock, so that workers' own clocks do not have to agree."""
        job = self._held.fields
        return datetime.fromisoformat(job["lease_expires_at"]).timestamp() - float(job["lease_seconds"]) + self._skipped

    def _now(self) -> float:
        return self._handed_out_at() + monotonic() - self._held.received_at


def as_raw(values: dict[str, str]) -> dict[str, RawJson]:
    return {name: RawJson(text) for name, text in values.items()}


def is_timer(name: str, text: str) -> bool:
    """Whether a checkpoint is a sleep's or a wait's, and not only named like one."""
    try:
        return name.startswith((SLEEP, WAIT)) and _deadline(loads(text)) > 0
    except (KeyError, TypeError, ValueError):
        return False


def _by_name(raw: Any) -> dict[str, str]:
    return {} if raw is None else members(str(raw, "utf-8"))


def _is_skip(name: str, value: str) -> bool:
    return name.startswith(SKIP) and value.isdecimal()


def _deadline(timer: dict[str, Any]) -> float:
    return datetime.fromisoformat(timer["until"]).timestamp()
