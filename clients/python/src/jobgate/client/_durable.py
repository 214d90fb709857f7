"""The calls of a `Context` that make a job durable."""

import asyncio
import contextlib
import inspect
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping
from contextvars import ContextVar
from datetime import timedelta
from types import MappingProxyType
from typing import Any, TypeVar, overload

from pydantic import PydanticUserError, TypeAdapter

from jobgate.client._errors import WaitTimeout
from jobgate.client._fidelity import adapter_of, read_payload
from jobgate.client._jobs import plain_json
from jobgate.client._signatures import resolved
from jobgate.transport.errors import JobgateError
from jobgate.transport.raw_json import loads
from jobgate.worker_runtime.durable import DRAIN_SECONDS, Durable, checked_name, durable_of, unfit_checkpoint
from jobgate.worker_runtime.errors import Cancelled, Suspended
from jobgate.worker_runtime.leased_job import LeasedJob

T = TypeVar("T")
Seconds = float | timedelta
_in_once: ContextVar[LeasedJob | None] = ContextVar("jobgate_in_once", default=None)


class DurableCalls:
    _held: LeasedJob

    @property
    def checkpoints(self) -> Mapping[str, Any]:
        """What this run and earlier ones have saved, as plain data."""
        return MappingProxyType(_PlainData(durable_of(self._held).checkpoints))

    def checkpoint(self, name: str, value: object) -> None:
        """Saves a value in place of any earlier one, and returns once it is committed."""
        self._refuse_on_a_loop("checkpoint")
        self._go_on().commit({checked_name(name): _text_of(name, value)})

    async def checkpoint_async(self, name: str, value: object) -> None:
        async with self._ending_after_other_calls():
            await asyncio.to_thread(self._go_on().commit, {checked_name(name): _text_of(name, value)})

    def once(self, name: str, function: Callable[[], T], *, returns: type[T] | None = None) -> T:
        """Runs the function and saves its result, unless an earlier run has. Every run gets the saved result.

        That is read as `returns`, or else as the function's annotation says, or else as plain data.
        """
        self._refuse_on_a_loop("once")
        read: Callable[[str], T] = _reader(returns or _return_annotation(function))
        durable = self._claim(name)
        if name not in durable.checkpoints:
            with self._running(name):
                if inspect.iscoroutine(value := function()):
                    value.close()
                    raise TypeError(f"The function of {name} is async. Use await context.once_async().")
                durable.commit({name: _text_of(name, value)})
        return read(durable.checkpoints[name])

    async def once_async(self, name: str, function: Callable[[], Awaitable[T]], *, returns: type[T] | None = None) -> T:
        read: Callable[[str], T] = _reader(returns or _return_annotation(function))
        async with self._ending_after_other_calls():
            durable = self._claim(name)
        if name not in durable.checkpoints:
            with self._running(name):
                value = await called if inspect.isawaitable(called := function()) else called
                await asyncio.to_thread(durable.commit, {name: _text_of(name, value)})
        return read(durable.checkpoints[name])

    def sleep(self, name: str, seconds: Seconds) -> None:
        """Gives the job back until that long after the first time that it came here. It uses no attempt."""
        self._refuse_on_a_loop("sleep")
        self._timers().sleep(name, _in_seconds(seconds))

    async def sleep_async(self, name: str, seconds: Seconds) -> None:
        async with self._ending_after_other_calls():
            self._timers().sleep(name, _in_seconds(seconds))

    @overload
    def wait_for(self, name: str, timeout: Seconds, *, returns: type[T]) -> T: ...
    @overload
    def wait_for(self, name: str, timeout: Seconds) -> Any: ...
    def wait_for(self, name: str, timeout: Seconds, *, returns: Any = Any) -> Any:
        """Gives the job back until the signal comes, and returns its value. Or raises `WaitTimeout`, in every run."""
        self._refuse_on_a_loop("wait_for")
        return self._wait_for(name, timeout, returns)

    @overload
    async def wait_for_async(self, name: str, timeout: Seconds, *, returns: type[T]) -> T: ...
    @overload
    async def wait_for_async(self, name: str, timeout: Seconds) -> Any: ...
    async def wait_for_async(self, name: str, timeout: Seconds, *, returns: Any = Any) -> Any:
        async with self._ending_after_other_calls():
            return await asyncio.to_thread(self._wait_for, name, timeout, returns)

    def _wait_for(self, name: str, timeout: Seconds, returns: Any) -> Any:
        read = _reader(returns)
        if (text := self._timers().wait(name, _in_seconds(timeout))) is None:
            raise WaitTimeout(f"The signal {name} did not come in time.")
        return read(text)

    def _go_on(self) -> Durable:
        """A function that `once` has started may finish, even if another task has put the job to sleep meanwhile."""
        durable = durable_of(self._held)
        if _in_once.get() is not self._held:
            durable.raise_if_suspended()
        return durable

    def _claim(self, name: str) -> Durable:
        durable = self._go_on()
        durable.claim(checked_name(name))
        return durable

    def _timers(self) -> Durable:
        if "lease_token" not in self._held.fields:
            raise JobgateError("This job is running in place, so it cannot sleep or wait. Send it with enqueue().")
        self._refuse_in_once("sleep or wait", "it would then run again")
        return self._go_on()

    @contextlib.contextmanager
    def _running(self, name: str) -> Iterator[None]:
        if self._held.cancelled:
            raise Cancelled("The job was cancelled.")
        durable, outer = durable_of(self._held), _in_once.set(self._held)
        durable.running.add(name)
        try:
            yield
        except BaseException:
            durable.give_back(name)  # the handler may try again
            raise
        finally:
            durable.running.discard(name)
            _in_once.reset(outer)

    @contextlib.asynccontextmanager
    async def _ending_after_other_calls(self) -> AsyncIterator[None]:
        """The release ends the lease, so what other tasks have paid for is saved first."""
        try:
            yield
        except Suspended:
            await asyncio.sleep(0)
            while durable_of(self._held).running:
                await asyncio.sleep(DRAIN_SECONDS)
            raise

    def _refuse_in_once(self, what: str, why: str) -> None:
        if _in_once.get() is self._held:
            raise JobgateError(f"The function of once() cannot {what}, because {why}. Do that after it.")

    def _refuse_on_a_loop(self, method: str) -> None:
        with contextlib.suppress(RuntimeError):
            if self._held.transport and asyncio.get_running_loop():
                raise TypeError(f"In an async handler, use await context.{method}_async().")


class _PlainData(Mapping[str, Any]):
    """Only the value that is asked for is parsed, however much the job has saved."""

    def __init__(self, texts: dict[str, str]) -> None:
        self._texts = texts

    def __getitem__(self, name: str) -> Any:
        return loads(self._texts[name])

    def __iter__(self) -> Iterator[str]:
        return iter(self._texts)

    def __len__(self) -> int:
        return len(self._texts)

    def __repr__(self) -> str:
        return repr(dict(self))


def _in_seconds(length: Seconds) -> float:
    return length.total_seconds() if isinstance(length, timedelta) else length


def _text_of(name: str, value: object) -> str:
    try:
        return plain_json(value, name).text
    except ValueError as error:
        raise unfit_checkpoint(name, str(error).replace("The job was not sent, because ", "")) from None


def _return_annotation(function: Callable[[], object]) -> Any:
    if inspect.isclass(function):  # its signature is that of __init__
        return function
    try:
        annotation = inspect.signature(function).return_annotation
    except ValueError:  # some built-in functions have no signature
        return Any
    try:
        return Any if annotation is inspect.Signature.empty else resolved(function, annotation)
    except NameError as error:
        raise TypeError(f"The function's return type cannot be found ({error}). Give it as returns=.") from None


def _reader(annotation: Any) -> Callable[[str], Any]:
    if annotation in (Any, object):
        return loads
    try:
        adapter: TypeAdapter[Any] = adapter_of(annotation)
    except PydanticUserError:
        raise TypeError(f"A {annotation} cannot be read from JSON. Use plain data, a model or a dataclass.") from None
    return lambda text: read_payload(adapter, text)
