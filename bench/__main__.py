"""Measures Jobgate beside its peers and its targets, and prints Markdown."""

import argparse
import os
import resource
import signal
import sys
import time
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path

from bench import machine
from bench.options import Options
from bench.report import Table, note
from bench.revisions import WORKING_TREE, commit_of
from bench.rig import Rig
from bench.sections import (
    backlog,
    burst,
    customers,
    cycle,
    durable,
    failover,
    fifo,
    groups,
    latency,
    limits,
    logs,
    neighbours,
    operators,
    overload,
    parked,
    redis,
    schedules,
    single,
    snapshot,
    soak,
    sqs,
    width,
    worker,
    workflows,
)
from tests.support.servers import ENGINES

_MODULES = (
    cycle,
    single,
    logs,
    latency,
    backlog,
    burst,
    snapshot,
    parked,
    overload,
    neighbours,
    redis,
    failover,
    operators,
    groups,
    limits,
    customers,
    schedules,
    width,
    worker,
    workflows,
    durable,
    sqs,
    fifo,
    soak,
)
SECTIONS: dict[str, Callable[[Rig, str], Iterator[Table]]] = {
    module.__name__.rpartition(".")[2]: module.measure for module in _MODULES
}
# These choose their engines themselves, so they run once however many are named.
_ONCE = ("cycle", "failover", "redis", "snapshot")
# With --against, the first compare the revisions themselves, and the others run once for each revision.
_PAIRED, _FOR_EACH_REVISION = ("cycle", "single", "fifo"), ("parked", "overload")


def _positive(kind: type) -> Callable[[str], float]:
    def number(text: str) -> float:
        if not 0 < (value := kind(text)) < float("inf"):
            raise argparse.ArgumentTypeError(f"must be above 0; got {text}")
        return value

    return number


def _read_arguments() -> tuple[list[str], Options]:
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    add = parser.add_argument
    add("sections", nargs="*", metavar="section", help=f"{', '.join(SECTIONS)} (default: all but soak)")
    add("--rounds", type=_positive(int), default=3, help="turns for each system or case (default: 3)")
    add("--scale", type=_positive(float), default=1.0, help="multiplies counts and durations (default: 1)")
    add("--engine", dest="engines", action="append", default=[], choices=ENGINES, help="may be repeated")
    add("--no-peers", dest="peers", action="store_false", help="leave out the other queues")
    add("--producers", type=_positive(int), default=4, help="concurrent producers of batches (default: 4)")
    add("--workers", type=_positive(int), default=4, help="concurrent workers on batches (default: 4)")
    add("--profile", type=Path, metavar="FILE", help="write the gateway's folded stacks, from cycle and single")
    add("--against", action="append", default=[], metavar="REV", help="compare with a git revision; may be repeated")
    given = vars(parser.parse_intermixed_args())
    comparable = [*_PAIRED, *_FOR_EACH_REVISION]
    names = given.pop("sections") or (comparable if given["against"] else [name for name in SECTIONS if name != "soak"])
    if unknown := [name for name in names if name not in SECTIONS]:
        parser.error(f"there is no section {unknown[0]}; choose from {', '.join(SECTIONS)}")
    if given["against"] and (others := [name for name in names if name not in comparable]):
        parser.error(f"--against works with {', '.join(comparable)}; got {others[0]}")
    try:
        commits = {revision: commit_of(revision) for revision in given["against"]}
    except ValueError as error:
        parser.error(f"--against: {error}")
    given["against"] = {c if name.startswith(c) else f"{name} ({c})": c for name, c in commits.items()}
    if given["profile"]:
        given["profile"] = os.environ.get("BENCH_CALLED_FROM", ".") / given["profile"]
        try:
            given["profile"].write_text("")
        except OSError as error:
            parser.error(f"cannot write the profile to {error.filename}: {error.strerror}")
    return names, Options(**given)


def _run(rig: Rig, name: str, engine: str, revision: str) -> bool:
    started = time.monotonic()
    whose = f" ({revision})" if rig.options.against and name in _FOR_EACH_REVISION else ""
    try:
        with rig.serving(revision):
            for table in SECTIONS[name](rig, engine):
                table.title += whose
                print(table, flush=True)
    except Exception as error:
        traceback.print_exc()
        while isinstance(error, ExceptionGroup):
            error = error.exceptions[0]
        print(f"**{name}{whose} failed:** {type(error).__name__}: {error!s:.500}\n", flush=True)
        return False
    finally:
        note(f"{name}{whose} took {time.monotonic() - started:.0f} s")
    return True


def main() -> int:
    names, options = _read_arguments()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the servers are stopped
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    print(machine.describe(options), flush=True)
    engines = options.engines or ["postgresql"]
    with Rig(options) as rig:
        ran = [
            _run(rig, name, engine, revision)
            for name in names
            for engine in (engines[:1] if name in _ONCE else engines)
            for revision in (rig.revisions if name in _FOR_EACH_REVISION else [WORKING_TREE])
        ]
    return 0 if all(ran) else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(130)
