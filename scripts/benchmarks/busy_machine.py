"""Time an update with the libraries' own thread settings and with hjd-al's, alone and beside busy processes."""

import argparse
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import cycle, islice
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

from hjd_al import Project
from scripts.benchmarks.harness import print_row
from scripts.benchmarks.timing import ResourceUsage, measure_command
from scripts.cli_helpers import HJD_AL_COMMAND, read_jsonl

_SAMPLE_PATH = Path(__file__).parents[1] / "sample.jsonl"
_CORE_COUNT = os.process_cpu_count() or 1
_VARIABLES_BY_POLICY = {
    "the libraries' defaults": {
        "GOMP_SPINCOUNT": "300000",
        "OPENBLAS_THREAD_TIMEOUT": "26",
        "OPENBLAS_NUM_THREADS": str(_CORE_COUNT),
    },
    "hjd-al's defaults": {},
}
_CLEARED_PREFIXES = ("OMP_", "GOMP_", "OPENBLAS_", "MKL_", "HJD_AL_")


@contextmanager
def run_busy_processes(process_count: int) -> Iterator[None]:
    with ExitStack() as stack:
        for _ in range(process_count):
            process = stack.enter_context(subprocess.Popen([sys.executable, "-c", "while True: pass"]))
            stack.callback(process.kill)
        yield


def measure_update(models: str, item_count: int, variables: dict[str, str]) -> ResourceUsage:
    """Return the resource usage of the first update of a new project, with 3 votes on each item."""
    rows = list(islice(cycle(read_jsonl(_SAMPLE_PATH)), item_count))
    environment = {name: value for name, value in os.environ.items() if not name.startswith(_CLEARED_PREFIXES)}
    with TemporaryDirectory() as directory, patch.dict(os.environ, environment | variables, clear=True):
        with Project.create(directory, {"preset": "nli"}, models=models) as project:
            project.add(
                {"id": n, "premise": f"{n}. {row['premise']}", "hypothesis": row["hypothesis"]}
                for n, row in enumerate(rows)
            )
            project.add_votes(
                {"item_id": n, "annotator": name, "label": max(row["votes"], key=row["votes"].get)}
                for n, row in enumerate(rows)
                for name in "abc"
            )
        return measure_command([*HJD_AL_COMMAND, "-C", directory, "update"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", default="small", help="a model set of `hjd-al init`")
    parser.add_argument("--items", type=int, default=30)
    parser.add_argument("--busy", type=int, nargs="+", default=[0, _CORE_COUNT], help="numbers of busy processes")
    arguments = parser.parse_args()
    print_row("Busy processes", "Thread settings", "CPU seconds", "Seconds")
    for process_count in arguments.busy:
        for policy, variables in _VARIABLES_BY_POLICY.items():
            with run_busy_processes(process_count):
                usage = measure_update(arguments.models, arguments.items, variables)
            print_row(process_count, policy, f"{usage.cpu_seconds:.1f}", f"{usage.seconds:.1f}")


if __name__ == "__main__":
    main()
