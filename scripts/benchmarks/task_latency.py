"""Measure the wait for the next item when a paid study's participants all arrive at once, during an update.

`round --follow` runs the default models meanwhile. The wait runs from the click on Submit until the next item has
arrived, and excludes the browser's rendering. Each participant sends the requests of a browser with an empty cache.
They run on the same machine and compete for its processors.
"""

import argparse
import random
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import psutil

from hjd_al import Project
from scripts.cli_helpers import HJD_AL_COMMAND
from scripts.postgresql import add_postgresql_option, run_postgresql
from scripts.simulated_annotators import SimulatedAnnotator, run_studio_process
from scripts.study_load_test import COMPLETION_CODE, LABELS, build_participant_link, create_study_project

_MODEL_MEGABYTES = 1000  # a process with this much memory has loaded one of the default models
# What Chromium requests for the labeling page, apart from two fonts, an icon and jQuery: 2.1 MB.
_ASSET_NAMES = (
    *("main.css", "runtime.js", "vendor.js", "main.js", "855.css", "167.css", "358.css"),
    *("594.js", "855.js", "167.js", "288.js", "358.js", "99.js"),
)


def simulate_participant(link: str, seconds: float, seed: int) -> list[float]:
    """Return the latency of each item in seconds. That of the first is measured from opening `link`."""
    rng = random.Random(seed)
    started = time.perf_counter()
    annotator = SimulatedAnnotator.from_link(link)
    _load_page(annotator)
    latencies = []
    while task := annotator.fetch_next_task():
        latencies.append(time.perf_counter() - started)
        time.sleep(seconds * rng.uniform(0.5, 1.5))
        label = rng.choice(LABELS)
        annotator.save_draft(task["id"], label).raise_for_status()  # the page saves one when a label is chosen
        started = time.perf_counter()
        annotator.cast_vote(task["id"], label)
    if COMPLETION_CODE not in annotator.open_page().text:
        raise RuntimeError("A participant got no completion code.")
    return latencies


def _load_page(annotator: SimulatedAnnotator) -> None:
    annotator.open_page().raise_for_status()
    for name in _ASSET_NAMES:
        with annotator.http.stream("GET", f"/react-app/{name}") as response:
            for _ in response.raise_for_status().iter_raw():  # decompression is the participant's work
                pass
    annotator.http.get(f"/api/projects/{annotator.project_id}/label-stream-history").raise_for_status()


@contextmanager
def _run_follow(project: Project, *, uses_models: bool) -> Iterator[psutil.Process]:
    """Yield the process of `round --follow` once it has sent the items and, with `uses_models`, loaded a model."""
    min_megabytes = _MODEL_MEGABYTES if uses_models else 0
    log_path = project.folder / "follow.log"
    command = [*HJD_AL_COMMAND, "-C", str(project.folder), "round", "--follow"]
    with log_path.open("w") as log_file, subprocess.Popen(command, stdout=log_file, stderr=log_file) as process:
        try:
            follow = psutil.Process(process.pid)
            while "Sent" not in log_path.read_text() or _sum_memory_megabytes([follow]) < min_megabytes:
                if process.poll() is not None:
                    sys.exit(log_path.read_text())
                time.sleep(0.2)
            yield follow
        finally:
            process.kill()


def _sum_cpu_seconds(processes: list[psutil.Process]) -> float:
    return float(sum(process.cpu_times().user + process.cpu_times().system for process in processes))


def _sum_memory_megabytes(processes: list[psutil.Process]) -> float:
    """Return the resident memory. It counts the pages that forked workers share several times."""
    return float(sum(process.memory_info().rss for process in processes)) / 1e6


def run_benchmark(project: Project, participant_count: int, seconds: float, *, uses_models: bool) -> None:
    with run_studio_process(project.folder) as (_, studio_process):
        study_link = project.study_link()
        server_processes = psutil.Process(studio_process.pid).children(recursive=True)
        with (
            _run_follow(project, uses_models=uses_models) as follow,
            ThreadPoolExecutor(participant_count) as executor,
        ):
            groups = {"the server": server_processes, "`round --follow`": [follow], "participants": [psutil.Process()]}
            initial_cpu_seconds = {name: _sum_cpu_seconds(processes) for name, processes in groups.items()}
            memory = [_sum_memory_megabytes(server_processes)]
            started = time.perf_counter()
            futures = [
                executor.submit(simulate_participant, build_participant_link(study_link, f"p{n}"), seconds, n)
                for n in range(participant_count)
            ]
            while wait(futures, timeout=1).not_done:
                memory.append(_sum_memory_megabytes(server_processes))
            duration = time.perf_counter() - started
            for name, processes in groups.items():
                print(f"CPU time of {name}: {_sum_cpu_seconds(processes) - initial_cpu_seconds[name]:.1f} s")
    print(f"In {duration:.0f} s, the server's memory went from {memory[0]:.0f} MB to at most {max(memory):.0f} MB.")
    errors = [repr(error) for future in futures if (error := future.exception())]
    results = [future.result() for future in futures if not future.exception()]
    print(f"{len(results)} participants got the code, and {len(errors)} an error.", *set(errors), sep="\n")
    subsequent = [latency for latencies in results for latency in latencies[1:]]
    percentiles = [*np.percentile(subsequent, [50, 95, 100]), np.percentile([r[0] for r in results], 95)]
    print("| Waits | Median | 95th percentile | Longest | First item, 95th percentile |\n|---|---|---|---|---|")
    print(f"| {len(subsequent)} | {' | '.join(f'{percentile:.2f} s' for percentile in percentiles)} |")


def create_benchmark_project(directory: Path, participant_count: int, item_count: int, *, uses_models: bool) -> Project:
    """Create a study. With `uses_models`, a round of imported votes starts an update."""
    project = create_study_project(
        directory, participant_count, item_count, round_count=1, idle_minutes=10, uses_models=uses_models
    )
    if uses_models:
        item_count = project.settings.round.size
        texts = {f"imported-{n}": f"Earlier thing {n} is rather {LABELS[n % 3]}." for n in range(item_count)}
        project.add({"id": item_id, "text": text} for item_id, text in texts.items())
        rng = random.Random(0)
        project.add_votes(
            {"item_id": item_id, "annotator": name, "label": rng.choice(LABELS)} for item_id in texts for name in "abc"
        )
    return project


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--people", type=int, default=100, help="who all arrive at once")
    parser.add_argument("--items", type=int, default=12, help="for each of them")
    parser.add_argument("--seconds", type=float, default=5, help="spent on an item, on average")
    parser.add_argument("--no-models", action="store_true", help="run no LLM, and no update at the start")
    add_postgresql_option(parser)
    arguments = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that Label Studio is stopped too
    uses_models = not arguments.no_models
    with (
        run_postgresql(arguments.postgresql),
        TemporaryDirectory() as name,
        create_benchmark_project(Path(name), arguments.people, arguments.items, uses_models=uses_models) as project,
    ):
        run_benchmark(project, arguments.people, arguments.seconds, uses_models=uses_models)


if __name__ == "__main__":
    main()
