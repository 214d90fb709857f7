"""What `--exec` and `--push` tell outside code of a durable job, and what that code may ask for in its reply."""

import codecs
import contextlib
from typing import Any

import msgspec

from jobgate.transport.errors import JobgateError
from jobgate.transport.raw_json import RawJson
from jobgate.worker_runtime.durable import SLEEP, WAIT, as_raw, durable_of, is_timer
from jobgate.worker_runtime.errors import Cancelled, PermanentFailure
from jobgate.worker_runtime.leased_job import LeasedJob
from jobgate.worker_runtime.settlements import AttemptFailed

_Job = dict[str, msgspec.Raw]  # the gateway checks its fields


class _Sleep(msgspec.Struct, forbid_unknown_fields=True):
    name: str
    seconds: float


class _Wait(msgspec.Struct, forbid_unknown_fields=True):
    name: str
    timeout_seconds: float


class Answer(msgspec.Struct, forbid_unknown_fields=True):
    result: msgspec.Raw = msgspec.Raw()
    checkpoints: dict[str, msgspec.Raw] | None = None
    sleep: _Sleep | None = None
    wait_for: _Wait | None = None
    enqueue: list[_Job] | None = None
    add: dict[str, list[_Job]] | None = None

    @property
    def needs_state(self) -> bool:
        return bool(self.checkpoints or self.sleep or self.wait_for)


def invalid_answer(cause: object) -> AttemptFailed:
    """For good, because the work is done and another attempt would do it again."""
    return AttemptFailed("invalid_reply", f"The reply cannot be followed. {cause}", permanent=True)


def state_of(held: LeasedJob) -> dict[str, Any]:
    """Outside code needs no clock: its timers are decided here, and if one is not over the job goes back to sleep."""
    durable = durable_of(held)
    saved, signals = {}, dict(durable.signals)
    slept, timed_out = [], []
    for name, text in list(durable.checkpoints.items()):
        if not is_timer(name, text):
            saved[name] = text
        elif name.startswith(SLEEP):
            durable.sleep(name.removeprefix(SLEEP), 0)
            slept.append(name.removeprefix(SLEEP))
        elif durable.wait(signal := name.removeprefix(WAIT), 0) is None:
            signals.pop(signal, None)
            timed_out.append(signal)
    return {"checkpoints": as_raw(saved), "signals": as_raw(signals), "slept": slept, "timed_out": timed_out}


def read_answer(text: bytes) -> Answer:
    try:
        answer = msgspec.json.decode(text.removeprefix(codecs.BOM_UTF8).decode(), type=Answer, strict=False)
    except (ValueError, RecursionError, msgspec.DecodeError) as error:
        raise invalid_answer(error) from None
    ends = [answer.sleep, answer.wait_for, answer.enqueue or answer.add or _result_of(answer)]
    if sum(map(bool, ends)) > 1:
        raise invalid_answer("It may have a sleep, or a wait, or what goes with an ack, but only one of those.")
    return answer


def follow(answer: Answer, held: LeasedJob) -> RawJson | None:
    """For a run that ended well. Raises `Suspended` if the job is to sleep or wait, and else gives its result."""
    _save(answer, held)
    durable = durable_of(held)
    try:
        if answer.sleep:
            durable.sleep(answer.sleep.name, answer.sleep.seconds)
        if answer.wait_for:
            durable.wait(answer.wait_for.name, answer.wait_for.timeout_seconds)
            raise ValueError(f"It waits for the signal {answer.wait_for.name}, which it was given.")
    except ValueError as error:
        raise invalid_answer(error) from None
    steps: dict[str | None, list[_Job]] = {None: answer.enqueue or []}
    steps.update((answer.add or {}).items())
    held.follow_ups = {step: [as_raw(_texts(job)) for job in jobs] for step, jobs in steps.items() if jobs}
    return _result_of(answer)


def keep_checkpoints(text: bytes, held: LeasedJob) -> None:
    """For a run that failed. Its own error says more than any trouble with what it left."""
    with contextlib.suppress(AttemptFailed, PermanentFailure, Cancelled, JobgateError):
        _save(read_answer(text), held)


def _save(answer: Answer, held: LeasedJob) -> None:
    if answer.checkpoints:
        durable_of(held).commit(_texts(answer.checkpoints))


def _result_of(answer: Answer) -> RawJson | None:
    return None if bytes(answer.result) in (b"", b"null") else RawJson(str(answer.result, "utf-8"))


def _texts(values: dict[str, msgspec.Raw]) -> dict[str, str]:
    return {name: str(raw, "utf-8") for name, raw in values.items()}
