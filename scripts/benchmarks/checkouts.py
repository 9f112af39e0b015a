"""The checkouts that the speed benchmarks compare: this one, and the baseline commit from its Git history."""

import io
import subprocess
import tarfile
from pathlib import Path

from scripts.benchmarks.harness import BenchmarkContext

BASELINE_COMMIT = "f4fbbe2"
REPOSITORY = Path(__file__).resolve().parents[2]


def unpack_baseline(bench: BenchmarkContext) -> Path:
    directory = bench.create_empty_directory(BASELINE_COMMIT).resolve()
    archive = subprocess.check_output(["git", "-C", REPOSITORY, "archive", BASELINE_COMMIT])  # noqa: S607
    with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
        tar.extractall(directory, filter="data")
    return directory
