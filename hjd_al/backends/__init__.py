"""Annotation backends, which deliver items to annotators and return their responses."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from hjd_al.backends.base import Backend, ConfigurableBackend
from hjd_al.backends.files import FilesBackend
from hjd_al.backends.label_studio.task_cache import TaskCache
from hjd_al.config.settings import Settings
from hjd_al.storage import Store
lazy from hjd_al.backends.label_studio.backend import StudioBackend

BackendFactory = Callable[[Settings, Store], Backend]


def open_backend(
    settings: Settings, store: Store, project_directory: Path, task_cache: TaskCache | None = None
) -> ConfigurableBackend:
    """Return the backend that `settings.board.kind` selects. It connects on first use."""
    if settings.board.kind == "files":
        return FilesBackend(settings, store, project_directory)
    return StudioBackend(settings, store, project_directory, task_cache=task_cache)


def make_polling_backend_factory(project_directory: Path) -> BackendFactory:
    """Return a factory whose backends share one task cache.

    Each poll opens a new backend, because the settings may change. The cache avoids listing unchanged tasks again.
    """
    return partial(open_backend, project_directory=project_directory, task_cache=TaskCache())
