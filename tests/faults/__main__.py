"""The long run, behind scripts/faults."""

import argparse
import contextlib
import pickle
import sys
import tempfile

from tests.faults import growth
from tests.faults.checker import check
from tests.faults.failovers import CLUSTERS
from tests.faults.run import Run
from tests.support.servers import ENGINES

_SECONDS_PER_FAULT = 3
_FAULTS_TO_LEVEL_OFF = 300


def run_on(engine, options):
    """Returns the engine's column of the table, and whether every promise held."""

    count = options.failovers if engine in CLUSTERS else options.faults

    def tell(number, name):
        progress = f"{run.failovers} of {count} failovers" if engine in CLUSTERS else f"fault {number} of {count}"
        print(f"{engine}: {progress}, {name}", file=sys.stderr)

    pace = options.jobs / (count * _SECONDS_PER_FAULT)
    with contextlib.closing(Run(engine, options.seed, options.jobs, pace, options.retention)) as run:
        history = run.suffer(count, rest_seconds=1.2, on_fault=tell)
        verdict = check(history)
        verdict.violations["exceptions logged"] = run.exceptions()
    if options.retention:
        print_growth(run.growth.samples)
        verdict.violations["still growing"] = growth.still_growing(run.growth.samples)
    if broken := verdict.broken():
        with tempfile.NamedTemporaryFile(prefix=f"jobgate-history-{engine}-", suffix=".pickle", delete=False) as kept:
            pickle.dump(history, kept)
        for kind, found in broken.items():
            print(f"{engine}: {kind}: {found[:5]}", file=sys.stderr)
        print(f"{engine}: the history is in {kept.name}", file=sys.stderr)
    column = {name: f"{count:,}" for name, count in verdict.seen.items()}
    if engine in CLUSTERS:
        column["failovers"] = f"{run.failovers:,}"
    elif engine != "citus":
        column["slowest topology call as Redis went"] = f"{run.slowest_without_redis:.2f} s"
        column["slowest return to Redis"] = f"{run.slowest_return:.2f} s"
    column |= {kind: f"{len(found):,}" for kind, found in verdict.violations.items()}
    return column | {"result": "FAILED" if broken else "passed"}, not broken


def print_growth(samples):
    print("The mean in each quarter of the run")
    for (name, unit), values in sorted(samples.items()):
        print(f"{name:28}{unit:>5}" + "".join(f"{value:12,.1f}" for value in growth.quarters(values)))


def positive(text):
    if (number := int(text)) < 1:
        raise argparse.ArgumentTypeError(f"must be 1 or more; got {number}")
    return number


def main():
    parser = argparse.ArgumentParser("scripts/faults", description="Checks the gateway's promises under faults.")
    parser.add_argument(
        "engine", nargs="?", choices=[*ENGINES, *CLUSTERS, "citus"], help="by default each engine in turn"
    )
    parser.add_argument("--jobs", type=positive, default=100_000, help="at least this many (%(default)s)")
    parser.add_argument("--faults", type=positive, default=50, help="(%(default)s)")
    parser.add_argument("--failovers", type=positive, default=30, help="in place of faults, on a cluster (%(default)s)")
    parser.add_argument("--seed", type=int, default=1, help="fixes the order of the faults (%(default)s)")
    parser.add_argument("--retention", action="store_true", help="delete what has finished, and check for growth")
    options = parser.parse_args()
    if options.retention and options.faults < _FAULTS_TO_LEVEL_OFF:
        parser.error(
            f"--retention needs --faults {_FAULTS_TO_LEVEL_OFF} or more, or the tables have no time to level off"
        )
    if options.retention and options.engine not in (None, *ENGINES):
        parser.error("--retention runs on sqlite, postgresql or mysql")
    engines = [options.engine] if options.engine else list(ENGINES)
    columns, held = zip(*(run_on(engine, options) for engine in engines), strict=True)
    rows = [["", *engines], *([name, *(column[name] for column in columns)] for name in columns[0])]
    for name, *cells in rows:
        print(f"{name:36}" + "".join(f"{cell:>12}" for cell in cells))
    return 0 if all(held) else 1


sys.exit(main())
