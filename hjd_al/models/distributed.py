"""Under `accelerate launch`, the main process runs the command and the worker processes join it for fine-tuning."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from functools import cache
from typing import Any

lazy from accelerate import Accelerator
lazy from accelerate.utils import DistributedDataParallelKwargs, InitProcessGroupKwargs, broadcast_object_list

from hjd_al.progress import Progress

DistributedJob = Callable[[Progress], None]
_PROCESS_GROUP_TIMEOUT = timedelta(days=30)  # the workers block while the main process waits for votes


def run_on_main_process(command: Callable[[], None]) -> None:
    """Run `command` on the main process. Worker processes run the jobs that it broadcasts."""
    if not _is_distributed():
        command()
    elif get_accelerator().is_main_process:
        with _stop_workers_on_exit():
            command()
    else:
        while job := _broadcast_job(None):
            job(Progress())


def run_on_all_processes(job: DistributedJob, progress: Progress) -> None:
    if _is_distributed():
        _broadcast_job(job)
    job(progress)


@cache
def get_accelerator() -> Any:
    handlers = [
        InitProcessGroupKwargs(timeout=_PROCESS_GROUP_TIMEOUT),
        DistributedDataParallelKwargs(find_unused_parameters=True),
    ]
    return Accelerator(kwargs_handlers=handlers)


def _is_distributed() -> bool:
    return "LOCAL_RANK" in os.environ and int(os.environ.get("WORLD_SIZE", "1")) > 1


@contextmanager
def _stop_workers_on_exit() -> Iterator[None]:
    """Broadcast `None` to stop the workers after a successful exit.

    After an exception or a non-zero exit code they may be inside a job, so `accelerate launch` terminates them.
    """
    try:
        yield
    except SystemExit as system_exit:
        if system_exit.code:
            raise
    _broadcast_job(None)


def _broadcast_job(job: DistributedJob | None) -> DistributedJob | None:
    received_job: DistributedJob | None = broadcast_object_list([job])[0]
    return received_job
