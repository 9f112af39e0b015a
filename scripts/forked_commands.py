"""Run hjd-al commands in processes that can be killed, and that are forked from one that has made the slow imports."""

import multiprocessing
import os
import sys
from collections.abc import Mapping, Sequence
from multiprocessing.process import BaseProcess
from pathlib import Path

from hjd_al.cli import main

_PRELOADED_MODULES = [
    *("__main__", __name__, "hjd_al.project", "hjd_al.campaign.continuous_runner", "hjd_al.reporting.html.page"),
    *("hjd_al.backends.label_studio.backend", "hjd_al.llm.remote.client", "hjd_al.estimation.hierarchical_model"),
]


def start_command(
    arguments: Sequence[str], environment: Mapping[str, str] | None = None, stderr_path: Path | None = None
) -> BaseProcess:
    """Start `hjd-al ARGUMENTS`, and discard its stdout. Without `stderr_path`, stderr is inherited."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(_PRELOADED_MODULES)
    process = context.Process(
        target=_run_command, args=(arguments, dict(environment or os.environ), stderr_path), daemon=True
    )
    process.start()
    return process


def _run_command(arguments: Sequence[str], environment: Mapping[str, str], stderr_path: Path | None) -> None:
    os.environ.clear()
    os.environ.update(environment)
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    if stderr_path:
        os.dup2(os.open(stderr_path, os.O_WRONLY), sys.stderr.fileno())
    sys.argv = ["hjd-al", *arguments]
    main()
