"""Time a call or a command."""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from hjd_al import Project
from hjd_al.backends.replay import ReplayBackend
from hjd_al.importers.votes.reference import CrowdItem
from hjd_al.questions import get_question
from scripts.benchmarks.harness import print_row

# A child's peak memory starts at its parent's, so a small process in between does the measuring.
_MEASURE_SCRIPT = (
    "import resource, subprocess as s, sys, time; t = time.perf_counter(); s.run(sys.argv[1:], stdout=s.DEVNULL, "
    "stderr=s.DEVNULL, check=True); r = resource.getrusage(resource.RUSAGE_CHILDREN); "
    "print(time.perf_counter() - t, r.ru_maxrss * 1024 / 1e9, r.ru_utime + r.ru_stime)"
)


class ResourceUsage(NamedTuple):
    seconds: float
    peak_gigabytes: float  # valid on Linux only
    cpu_seconds: float


def measure_call[Result](run: Callable[[], Result]) -> tuple[float, Result]:
    start = time.perf_counter()
    result = run()
    return time.perf_counter() - start, result


def measure_median_seconds(run: Callable[[], object], repeats: int = 5) -> float:
    return float(np.median([measure_call(run)[0] for _ in range(repeats)]))


def measure_command(
    command: Sequence[str | Path], working_directory: Path | None = None, checkout: Path | None = None
) -> ResourceUsage:
    """Run `command` and return its resource usage. It imports from `checkout`, or else from `working_directory`."""
    import_directory = checkout or working_directory
    environment = os.environ | {"PYTHONPATH": str(import_directory)} if import_directory else None
    wrapper = [sys.executable, "-c", _MEASURE_SCRIPT, *map(str, command)]
    output = subprocess.check_output(wrapper, text=True, cwd=working_directory, env=environment)
    return ResourceUsage(*map(float, output.split()))


def print_speedup(name: str, our_seconds: float, baseline_seconds: float, *notes: object) -> None:
    print_row(
        name,
        f"ours {our_seconds:.3g} s",
        f"peer {baseline_seconds:.4g} s",
        f"{baseline_seconds / our_seconds:.2f}x",
        *notes,
    )


def create_replay_backend(project: Project, counts: Mapping[str, Sequence[int]]) -> ReplayBackend:
    """Return a backend that replays `counts`, the reference vote counts by item id."""
    codes = {label: project.store.labels.get_codes()[label] for label in project.settings.task.labels}
    crowd = {item_id: CrowdItem(item_id, None, list(votes), []) for item_id, votes in counts.items()}
    return ReplayBackend(get_question(project.settings.task), crowd, codes, project.settings.round.fixed_votes, seed=0)
