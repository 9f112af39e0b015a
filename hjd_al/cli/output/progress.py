"""Progress on stderr: a bar in a terminal, and an occasional line in a log."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

lazy from rich import progress
lazy from rich.console import Console

from hjd_al.progress import Progress

_LOG_INTERVAL_SECONDS = 20


class TerminalProgress(Progress):
    def say(self, message: str) -> None:
        print(message, file=sys.stderr, flush=True)

    @contextmanager
    def step(self, name: str, total: int | None = None) -> Iterator[Callable[[int], None]]:
        if not sys.stderr.isatty():
            yield self._create_log_callback(name, total)
            return
        columns = [progress.SpinnerColumn(), progress.TextColumn("{task.description}", markup=False)]
        if total:
            columns += [progress.BarColumn(), progress.MofNCompleteColumn(), progress.TimeRemainingColumn()]
        with progress.Progress(*columns, console=Console(stderr=True), transient=True) as bar:
            task = bar.add_task(name, total=total)
            yield lambda increment: bar.advance(task, increment)

    def _create_log_callback(self, name: str, total: int | None) -> Callable[[int], None]:
        self.say(f"{name}: 0 of {total:,}" if total else name)
        completed_count = 0
        last_log_time = time.monotonic()

        def advance_progress(increment: int) -> None:
            nonlocal completed_count, last_log_time
            completed_count += increment
            if time.monotonic() - last_log_time > _LOG_INTERVAL_SECONDS:
                self.say(f"{name}: {completed_count:,} of {total:,}")
                last_log_time = time.monotonic()

        return advance_progress
