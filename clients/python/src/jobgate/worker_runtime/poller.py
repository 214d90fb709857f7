"""A worker's calls: one thread reserves, and another renews leases, so no handler can hold either up."""

import contextlib
import queue
import secrets
import threading
import time
from collections.abc import Sequence
from typing import Any

from jobgate.transport.calls import Call, Gateways, PollTransport, Transport, backoff, path_of
from jobgate.transport.errors import ApiError, JobgateError, OutcomeUnknown
from jobgate.transport.raw_json import RawJson, dumps, loads_reserved
from jobgate.worker_runtime.buffer import JobBuffer
from jobgate.worker_runtime.config import RunConfig
from jobgate.worker_runtime.leased_job import LeasedJob
from jobgate.worker_runtime.settlements import (
    AttemptFailed,
    Settlement,
    after_error,
    after_log,
    by_verb,
    log,
    refused_follow_ups,
    second_try,
    settle_body,
    unfit_result,
)

_TICK_SECONDS = 0.02
_POLL_SECONDS = 20
_HANG_UP_SECONDS = 2
_NEXT_STEP_SECONDS = 2  # a workflow's step starts just after the last ack, or a second later if a gateway dies
_BAD_BODY = (400, 413, 422)


def _is_permanent(error: JobgateError) -> bool:
    """Whether trying again is useless. A proxy may say anything while the gateway behind it restarts."""
    return isinstance(error, ApiError) and error.status < 500 and error.code != "unexpected_reply"


class Poller:
    def __init__(
        self, gateways: Gateways, config: RunConfig, buffer: JobBuffer, accepts: list[dict[str, Any]] | None
    ) -> None:
        gateways = gateways.in_force()
        self._gateways, self._config, self._buffer, self._accepts = gateways, config, buffer, accepts
        self._polls, self._calls = PollTransport(gateways), Transport(gateways)
        self._for_handlers = Transport(gateways)  # so that no renewal waits its turn behind their calls
        self._instance = secrets.token_hex(8)
        self._id = config.id
        self._error: BaseException | None = None
        self._down_since: float | None = None
        self._answered = self._rate_limited = False
        self._last_wait = config.wait_seconds or 0  # of a poll that ends the run if it finds nothing

    @property
    def in_touch(self) -> bool:
        """Whether a gateway has answered the last call. Every call has a timeout, so that was lately."""
        return self._answered and self._down_since is None

    def run(self) -> None:
        """Returns when every job is settled, or raises what stopped the worker."""
        fetcher = threading.Thread(target=self._fetch, name="jobgate-reserve", daemon=True)
        fetcher.start()
        try:
            self._renew_and_settle()
            if self._id and self.in_touch:
                deregister = Call("DELETE", path_of("workers", self._id), query={"instance": self._instance})
                deregister.retry_seconds = 0
                with contextlib.suppress(JobgateError):
                    self._calls.send(deregister)
        finally:
            self._buffer.stop()
            self._buffer.wake_all()
            self._polls.hang_up()
            self._calls.close()
            self._for_handlers.close()
        if self._error:
            raise self._error

    def _fetch(self) -> None:
        try:
            self._reserve_until_done()
        except BaseException as error:
            self._error = error
            self._buffer.stop()
        finally:
            self._polls.close()
            self._buffer.complete = True
            self._buffer.wake_all()
            self._buffer.wakeups.put(None)

    def _reserve_until_done(self) -> None:
        config, buffer = self._config, self._buffer
        failures, had_jobs = 0, True
        while wanted := buffer.wait_for_room(ahead=had_jobs):
            was_idle = buffer.idle  # a settlement on its way may yet admit the next job of a group
            unsent = buffer.take_unsent()
            wait = 0 if unsent else self._wait_seconds(had_jobs, was_idle)
            try:
                jobs = self._reserve(1 if config.once else wanted, wait, unsent, self._accepts)
            except JobgateError as error:
                if buffer.stopping:
                    return
                self._raise_unless_transient(error, ends=config.once or config.stop_when_empty)
                failures += 1
                until = time.monotonic() + backoff(failures)
                while time.monotonic() < until and not buffer.stopping:
                    time.sleep(_TICK_SECONDS)
                continue
            failures, had_jobs = 0, bool(jobs)
            if jobs:
                self._receive(jobs)
                self._top_up()
            waited = wait == self._last_wait
            if config.once or (config.stop_when_empty and jobs == [] and was_idle and waited and buffer.idle):
                return

    def _receive(self, jobs: list[dict[str, Any]]) -> None:
        if jobs:
            self._buffer.receive(jobs, self._rate_limited, self._for_handlers)
        if self._config.stop_when_empty and any(job.get("workflow") for job in jobs):
            self._last_wait = max(self._last_wait, _NEXT_STEP_SECONDS)

    def _top_up(self) -> None:
        """Fills batches with jobs that are ready, and with no other kind, for which there might be no place."""
        for wanted, accepts in self._buffer.top_ups():
            with contextlib.suppress(JobgateError):  # the batch runs as it is, and the next poll reports the trouble
                self._receive(self._reserve(wanted, 0, [], accepts) or [])

    def _wait_seconds(self, had_jobs: bool, idle: bool) -> float:
        """A poll that may park carries no settlement, so hanging up on it loses nothing."""
        config = self._config
        if config.once or (config.stop_when_empty and idle):
            return self._last_wait
        if had_jobs or not self.in_touch:  # an answer at once shows that the gateway is back
            return 0
        return 0.25 if config.stop_when_empty else config.wait_seconds or _POLL_SECONDS

    def _reserve(
        self, wanted: int, wait: float, unsent: list[Settlement], accepts: list[dict[str, Any]] | None
    ) -> list[dict[str, Any]] | None:
        config, lists = self._config, by_verb(unsent)
        if self._id is None:
            tenant = self._gateways.tenant or self._polls.send(Call("GET", "/v1/whoami", retry_seconds=0))["tenant"]
            self._id = f"{tenant}.{next(iter(config.queues))}.{config.slot}"
        body = {
            "queues": config.queue_order(),
            "accepts": RawJson(dumps(accepts)),
            "worker_id": self._id,
            "instance": self._instance,
            "max_jobs": wanted,
            "wait_seconds": wait,
            "lease_seconds": config.lease_seconds,
            "settle": settle_body(lists) or None,
        }
        self._buffer.parked = wait > 0
        try:
            # Not repeatable here: the loop tries again, after it has looked whether the worker is stopping.
            call = Call("POST", "/v1/reserve", body, wait=wait, repeatable=False, retry_seconds=0, parse=loads_reserved)
            reply = self._polls.send(call)
        except JobgateError as error:
            if unsent and isinstance(error, ApiError) and error.status in _BAD_BODY:
                self._settle(unsent)
                return None
            self._buffer.add_unsent(unsent)
            raise
        finally:
            self._buffer.parked = False
        if not self._answered:
            log.info("Worker %s is taking jobs from %s", self._id, ", ".join(config.queues))
        self._recovered()
        self._read_answers(lists, reply.get("settled", {}))
        self._rate_limited = reply.get("rate_limited", False)
        jobs: list[dict[str, Any]] = reply["jobs"]
        return jobs

    def _raise_unless_transient(self, error: JobgateError, ends: bool) -> None:
        """Raises unless the trouble may pass. A run that has an end does not wait for ever."""
        if _is_permanent(error) or (isinstance(error, ApiError) and error.status < 500 and not self._answered):
            raise error
        if (since := self._down_since) is None:
            self._down_since = time.monotonic()
            if isinstance(error, ApiError) and error.turned_away:
                log.warning("The gateway answered %s, so the worker will try again.", error.code)
            else:
                log.warning("%s Trying again.", error)
        elif ends and time.monotonic() - since > self._gateways.retry_seconds:
            raise error

    def _recovered(self) -> None:
        if self._down_since is not None:
            log.info("The gateway is answering again")
        self._down_since, self._answered = None, True

    def _renew_and_settle(self) -> None:
        buffer = self._buffer
        failures, stopped_at = 0, None
        while True:
            fetched = buffer.complete
            if buffer.stopping:
                if stopped_at is None:
                    stopped_at = time.monotonic()
                    buffer.wake_all()
                    if buffer.held:
                        log.info("Stopping once the running jobs are finished")
                if buffer.parked:
                    self._polls.hang_up()
                    fetched |= time.monotonic() - stopped_at > _HANG_UP_SECONDS
            if fetched and buffer.idle:
                return
            if items := buffer.due():
                try:
                    self._settle(items)
                    failures = 0
                    continue
                except JobgateError as error:
                    try:
                        self._raise_unless_transient(error, ends=buffer.over and not buffer.held)
                    except JobgateError:
                        self._abandon(error)
                    failures += 1
                    time.sleep(min(backoff(failures), 0.5))
                finally:
                    buffer.settling = False
            with contextlib.suppress(queue.Empty):
                buffer.wakeups.get(timeout=1 if buffer.idle and not buffer.stopping else _TICK_SECONDS)

    def _abandon(self, error: JobgateError) -> None:
        """Running handlers still finish. Their jobs come back when the leases lapse."""
        self._error = (
            error if _is_permanent(error) else OutcomeUnknown(f"Some jobs are not settled, and will rerun. {error}")
        )
        self._buffer.stop()
        while self._buffer.take_unsent():
            pass

    def _settle(self, items: Sequence[Settlement]) -> None:
        """What gets no answer is sent again, except for plain renewals, which fall due by themselves."""
        lists = by_verb(items)
        try:
            answers = self._calls.send(Call("POST", "/v1/settle", settle_body(lists), retry_seconds=0))
        except JobgateError as error:
            if not (isinstance(error, ApiError) and error.status in _BAD_BODY):
                for one in lists.get("extend", ()):
                    one.held.renewed_at, one.held.reported = 0, None
                self._buffer.add_unsent([one for one in items if one.verb != "extend" or one.then])
                raise
            if len(items) == 1:
                self._refused(items[0], error.code, error.detail)
                return
            half = len(items) // 2  # one item has spoilt the body, or a proxy finds it too large
            try:
                self._settle(items[:half])
            except JobgateError:
                self._buffer.add_unsent(items[half:])
                raise
            self._settle(items[half:])
        else:
            self._recovered()
            self._read_answers(lists, answers)

    def _read_answers(self, lists: dict[str, list[Settlement]], answers: dict[str, list[dict[str, Any]]]) -> None:
        for verb, items in lists.items():
            for one, answer in zip(items, answers[verb], strict=True):
                if not answer["ok"]:
                    self._refused(one, answer["code"], answer.get("detail", ""))
                    continue
                if verb == "extend" and answer["cancel_requested"]:
                    one.held.cancelled = True
                if one.logged:
                    self._go_on_after_log(one, refused=False)

    def _go_on_after_log(self, one: Settlement, refused: bool) -> None:
        if following := after_log(one, refused):
            self._buffer.add_unsent([following])

    def _refused(self, one: Settlement, code: str, detail: str) -> None:
        gone = code in ("lease_lost", "not_found", "forbidden")
        if one.then or (one.logged and code not in ("lease_lost", "not_found")):
            self._go_on_after_log(one, refused=True)
        elif one.verb == "extend" and gone:
            one.held.lost = one.held.cancelled = True
        elif not gone and (plainer := second_try(one)):
            self._buffer.add_unsent([plainer])
        elif one.verb == "ack":
            self._ack_refused(one.held, code, detail, gone)
        elif one.verb == "release" and one.held.suspension and not gone:
            one.held.suspension = None
            self._buffer.add_unsent([after_error(one.held, AttemptFailed(code, detail))])
        elif not (gone and one.held.cancelled):  # the gateway has ended that attempt itself
            log.warning("The %s of job %s was refused with %s", one.verb, one.held.fields["id"], code)

    def _ack_refused(self, held: LeasedJob, code: str, detail: str, gone: bool) -> None:
        self._buffer.uncount_success()
        if held.follow_ups and code not in ("lease_lost", "not_found"):
            self._buffer.add_unsent([after_error(held, refused_follow_ups(code, detail))])
        elif not gone:
            self._buffer.add_unsent([after_error(held, unfit_result(detail))])
        else:
            log.warning("The ack of job %s was refused with %s", held.fields["id"], code)
