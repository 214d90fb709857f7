"""Schema checks that cannot stall the gateway: in place where the cost has a small bound, otherwise in a child."""

import asyncio
import contextlib
import json
import sys
import time
from asyncio.subprocess import DEVNULL, PIPE, Process
from collections.abc import Sequence
from typing import Any

import msgspec

from jobgate.rules import schemas
from jobgate.rules.catalog import Schema
from jobgate.rules.errors import Problem, invalid_field

# Bounds on a schema's weight times a payload's length.
_CHECK_IN_PLACE, _EXPLAIN_IN_PLACE = 2_000_000, 100_000
_TURN_SECONDS = 0.01
_CHILDREN, _MOST_WAITING = 2, 256
_decode = msgspec.json.decode


class SchemaChecker:
    def __init__(self) -> None:
        self._idle: list[Process] = []
        self._places = asyncio.Semaphore(_CHILDREN)
        self._waiting = 0

    async def vet(self, text: str) -> Schema:
        answers = await self._ask("vet", text, [], 1)
        if not answers or "unfit" in answers[0]:
            why = answers[0]["unfit"] if answers else "it takes too long to compile, or its references loop"
            raise invalid_field("/schema", f"The schema cannot be used: {why}.")
        return Schema(text, answers[0]["weight"])

    async def unfit(self, schema: Schema, payloads: Sequence[str]) -> dict[int, bool]:
        """The indexes of the payloads that do not pass: True if they fail, False if the check ran out of time."""
        failed: dict[int, bool] = {}
        costly: list[int] = []
        longest = _CHECK_IN_PLACE // schema.weight if schema.weight else -1
        if sum(map(len, payloads)) <= longest:  # the usual batch is cheap as a whole, and passes
            with contextlib.suppress(ValueError):
                if all(map(schemas.validator(schema.text).is_valid, map(_decode, payloads))):
                    return failed
        turn_ends = time.monotonic() + _TURN_SECONDS
        for index, payload in enumerate(payloads):
            try:
                if len(payload) > longest:
                    costly.append(index)
                elif not schemas.validator(schema.text).is_valid(_decode(payload)):
                    failed[index] = True
            except ValueError:  # a number that no float holds, or a member's name that the library cannot take
                costly.append(index)
            if time.monotonic() > turn_ends:
                await asyncio.sleep(0)
                turn_ends = time.monotonic() + _TURN_SECONDS
        if costly:
            verdicts = await self._ask("check", schema.text, [payloads[index] for index in costly], len(costly))
            failed |= {index: True for index, valid in zip(costly, verdicts, strict=False) if not valid}
            failed |= dict.fromkeys(costly[len(verdicts) :], False)
        return failed

    async def explain(self, schema: Schema, payload: str, subject: str) -> Problem:
        """Why a payload fails. Finding that out can cost far more than the verdict did, so it may stay unsaid."""
        found: list[tuple[str, str]] | None = None
        if schema.weight and schema.weight * len(payload) <= _EXPLAIN_IN_PLACE:
            with contextlib.suppress(ValueError):
                found = schemas.misfits(schema.text, _decode(payload))
        if found is None:
            found = next(iter(await self._ask("explain", schema.text, [payload], 1)), [])
        errors = [(f"/payload{pointer}", rule) for pointer, rule in found] or [("/payload", "does not fit the schema")]
        first = f"{errors[0][0]}: {errors[0][1]}"
        return Problem("invalid_payload", f"The payload does not fit the schema of {subject}. {first}.", errors)

    async def _ask(self, task: str, schema: str, payloads: list[str], count: int) -> list[Any]:
        """Fewer answers than `count` mean that the child was killed at the next one."""
        if self._waiting >= _MOST_WAITING:
            raise Problem("overloaded", "Too many payloads are waiting for a costly schema check. Try again shortly.")
        self._waiting += 1
        try:
            async with self._places:
                return await self._converse(await self._child(), msgspec.json.encode([task, schema, payloads]), count)
        finally:
            self._waiting -= 1

    async def _child(self) -> Process:
        while self._idle:
            if (child := self._idle.pop()).returncode is None:
                return child
        command = (sys.executable, "-P", "-m", "jobgate.service.catalog.schema_process")
        return await asyncio.create_subprocess_exec(*command, stdin=PIPE, stdout=PIPE, stderr=DEVNULL, limit=1 << 22)

    async def _converse(self, child: Process, question: bytes, count: int) -> list[Any]:
        assert child.stdin and child.stdout
        answers: list[Any] = []
        try:
            child.stdin.write(question + b"\n")
            while len(answers) < count and (line := await child.stdout.readline()).endswith(b"\n"):
                answers.append(json.loads(line))
        finally:
            if len(answers) == count:
                self._idle.append(child)
            else:
                await _end(child)
        return answers

    async def close(self) -> None:
        while self._idle:
            await _end(self._idle.pop())


async def _end(child: Process) -> None:
    with contextlib.suppress(ProcessLookupError):
        child.kill()
    await child.wait()
