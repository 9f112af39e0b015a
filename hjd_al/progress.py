"""Progress reporting for long-running steps. The library prints nothing unless it is given a reporter."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager


class Progress:
    """Progress reporter that discards all reports. The command line overrides both methods."""

    def say(self, message: str) -> None:
        """Report `message` to the user during a running operation."""

    @contextmanager
    def step(self, name: str, total: int | None = None) -> Iterator[Callable[[int], None]]:
        """Start a step of `total` units, and yield a callback that takes the number of newly completed units."""
        yield lambda completed_count: None
