"""More calls at once than the process may open files."""

import socket
import sys

import pytest

from tests.client.support import finish, one_engine
from tests.support.processes import program

pytestmark = one_engine
FILES, CALLS = 330, 400
# Each enqueues, and then waits for the job, which nobody runs. It prints how the calls ended.
ASYNCIO = """
import asyncio, sys
from jobgate.client import AsyncClient

client = AsyncClient(retry_seconds=0, timeout=float(sys.argv[2]))

async def all_of(calls):
    ends = await asyncio.gather(*calls, return_exceptions=True)
    print(*sorted({type(end).__name__ for end in ends}))
    return [end for end in ends if not isinstance(end, Exception)]

async def main():
    sent = await all_of(client.enqueue("t") for _ in range(int(sys.argv[1])))
    await all_of(client.wait(job, timeout=1) for job in sent)

asyncio.run(main())
"""
THREADS = """
import sys, threading
from concurrent.futures import ThreadPoolExecutor
from jobgate.client import Client

client = Client(retry_seconds=0, timeout=float(sys.argv[2]))

def all_of(call, values):
    together = threading.Barrier(len(values))
    with ThreadPoolExecutor(len(values) or 1) as threads:
        calls = [threads.submit(lambda value: (together.wait(), call(value))[1], value) for value in values]
    ends = [call.exception() or call.result() for call in calls]
    print(*sorted({type(end).__name__ for end in ends}))
    return [end for end in ends if not isinstance(end, Exception)]

all_of(lambda job: client.wait(job, timeout=1), all_of(client.enqueue, ["t"] * int(sys.argv[1])))
"""
PROMISES = """
import { Client } from "jobgate";

const client = new Client({ retrySeconds: 0, requestSeconds: Number(process.argv[2]) });

async function allOf(calls) {
  const ends = await Promise.allSettled(calls);
  console.log([...new Set(ends.map((end) => end.reason?.name ?? "Enqueued"))].sort().join(" "));
  return ends.flatMap((end) => end.value ?? []);
}

const sent = await allOf(Array.from({ length: Number(process.argv[1]) }, () => client.enqueue("t")));
await allOf(sent.map((job) => client.wait(job, { timeoutSeconds: 1 })));
"""


@pytest.fixture(params=["asyncio", "threads", "promises"])
def call_at_once(request, spawn, project_with):
    def run(timeout, **environment):
        if request.param == "promises":
            command = program("node"), "--input-type=module", "-e", PROMISES
            environment["cwd"] = project_with("typescript")
        else:
            command = sys.executable, "-c", ASYNCIO if request.param == "asyncio" else THREADS
        limited = "bash", "-c", f'ulimit -n {FILES} && exec "$@"', "bash"
        return finish(spawn(*limited, *command, str(CALLS), str(timeout), **environment))[0].splitlines()

    return run


def test_every_enqueue_is_stored_and_every_wait_is_answered(connected, api, call_at_once):
    assert call_at_once(timeout=60) == ["Enqueued", "WaitTimeout"]
    assert api.counts() == {"ready": CALLS}


def test_calls_that_wait_behind_unanswered_ones_are_given_up_unsent(call_at_once):
    with socket.create_server(("127.0.0.1", 0), backlog=CALLS) as silent:
        ends = call_at_once(timeout=0.3, JOBGATE_URL=f"http://127.0.0.1:{silent.getsockname()[1]}")
        assert "Unreachable" in ends[0]
        silent.setblocking(False)
        with pytest.raises(BlockingIOError):
            for _ in range(CALLS // 2):
                silent.accept()[0].close()
