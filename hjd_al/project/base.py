"""An open project: its database, its write lock, and the status and the report that follow every change."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self

lazy from filelock import FileLock

from hjd_al.config.paths import (
    DATABASE_FILE,
    LOCK_FILE,
    REPORT_FILE,
    SETTINGS_FILE,
    acquire_write_lock,
    require_project,
)
from hjd_al.errors import HjdError, InputError
from hjd_al.models.cache import ModelOutputCache
from hjd_al.progress import Progress
from hjd_al.settings_file import create_settings, initialize_project_directory, read_settings
from hjd_al.storage import Store, snapshots
lazy from hjd_al.analysis.status import read_status
lazy from hjd_al.campaign.erasure import finish_erasure
lazy from hjd_al.reporting.html import freshness
lazy from hjd_al.reporting.html.page import write_report
lazy from hjd_al.runtime.context import ProjectContext, create_context
lazy from hjd_al.schemas import ProjectStatus

CACHE_ENVIRONMENT_VARIABLE = "HJD_AL_CACHE"
_MAX_VOTES_FOR_QUICK_REPORT = 5_000  # rendering a larger report would make a quick command slow


class ProjectBase:
    def __init__(
        self, folder: str | Path = ".", progress: Progress | None = None, *, plugins: Mapping[str, Any] | None = None
    ) -> None:
        self.folder = Path(folder)
        self.progress = progress or Progress()
        self.plugins = plugins or {}
        require_project(self.folder)
        self.settings = read_settings(self.folder / SETTINGS_FILE)
        database = self.folder / DATABASE_FILE
        # A read-only project is used through a copy, with its cache and its lock in a temporary directory.
        self._temporary_directory = None if snapshots.is_writable(database) else TemporaryDirectory(prefix="hjd-al-")
        writable_directory = Path(self._temporary_directory.name) if self._temporary_directory else self.folder
        self.store = Store.create_temporary(database) if self._temporary_directory else Store.open(database)
        self.store.labels.validate_tasks(self.settings.tasks)
        self.cache = ModelOutputCache(Path(os.environ.get(CACHE_ENVIRONMENT_VARIABLE) or writable_directory / "cache"))
        self._lock_path = writable_directory / LOCK_FILE

    @classmethod
    def create(
        cls,
        folder: str | Path,
        task: Mapping[str, Any],
        *,
        models: str = "default",
        settings: Mapping[str, Any] | None = None,
        progress: Progress | None = None,
        plugins: Mapping[str, Any] | None = None,
    ) -> Self:
        """Create a project in `folder`.

        `task` has the keys of the [task] table, and `settings` has dotted keys such as "round.size".
        """
        initialize_project_directory(Path(folder), create_settings(task, models, settings or {}))
        project = cls(folder, progress, plugins=plugins)
        with project._lock_for_writing():  # stores the labels
            return project

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.store.close()
        self.cache.close()
        if self._temporary_directory:
            self._temporary_directory.cleanup()

    def status(self) -> ProjectStatus:
        with self.store.transaction():  # one snapshot, even while a round writes
            return read_status(self.settings, self.store)

    def report(self, out: str | Path | None = None) -> Path:
        """Write the HTML report from the latest update. It runs no model."""
        with self.store.transaction():
            return write_report(
                self.settings, self.store, Path(out or self.folder / REPORT_FILE), self.folder.resolve().name
            )

    def sync_report(self) -> None:
        """Bring an existing report up to date, as every method that changes the project does."""
        with acquire_write_lock(self._lock):
            self._sync_report()

    @cached_property
    def _lock(self) -> FileLock:
        return FileLock(self._lock_path)

    def _refresh_report(self) -> None:
        try:
            self.report()
        except InputError as error:  # a foreign file at the report's path must not stop a campaign
            self.progress.say(str(error))

    def _sync_report(self, *, always_render: bool = False) -> None:
        """Rewrite an existing report that no longer matches the project.

        The report of a large project is only marked as outdated, unless `always_render` is set.
        """
        path = self.folder / REPORT_FILE
        try:
            if self._temporary_directory or not freshness.is_report(path):
                return
            status = self.status()
            if freshness.read_fingerprint(path) == freshness.compute_fingerprint(self.settings, self.store, status):
                return
            if always_render or status.votes <= _MAX_VOTES_FOR_QUICK_REPORT:
                self._refresh_report()
            else:
                freshness.mark_outdated(path)
        except OSError as error:  # the command's own change is stored, so it has not failed
            self.progress.say(f"{path} is out of date and could not be rewritten: {error}. Run `hjd-al report`.")

    def _build_question_context(self, question: str | None) -> ProjectContext:
        return self._build_context(self.store).for_question(self.settings.resolve_question_name(question))

    def _require_question_votes(self, question: str | None) -> ProjectContext:
        """Return the context for `question`, or raise `InputError` if it has no counted vote."""
        if not (context := self._build_question_context(question)).store.ledger.has_votes():
            raise InputError(
                f"No vote answers the question {question or 'task'!r} yet. Collect some with `hjd-al round`, "
                "or choose another question with --question."
            )
        return context

    def _build_context(self, store: Store) -> ProjectContext:
        return create_context(self.settings, store, self.cache, self.progress, self.folder, self.plugins)

    @contextmanager
    def _lock_for_writing(
        self, *, results_only: bool = False, calls_llms: bool = False, sync_report: bool = True
    ) -> Iterator[ProjectContext]:
        """Hold the project's lock, and yield its context.

        Args:
            results_only: Nothing has to persist, so a read-only project is accepted.
            calls_llms: The block prompts the LLMs. If their replies are paid for, they must persist.
            sync_report: Bring the report up to date after the block.
        """
        is_nested = self._lock.is_locked
        if not (is_nested or results_only):
            self._require_writable()
        with acquire_write_lock(self._lock):
            if not is_nested:  # a notebook or a wait can outlast an edit of the settings
                self.settings = read_settings(self.folder / SETTINGS_FILE)
                self.store.labels.sync_tasks(self.settings.tasks)
                if self.store.is_erasing and not self._temporary_directory:
                    finish_erasure(self._build_context(self.store))
            if calls_llms and not self.settings.are_llms_local:
                self._require_writable()
            yield self._build_context(self.store)
            if sync_report and not is_nested:
                self._sync_report()

    def _require_writable(self) -> None:
        if self._temporary_directory:
            raise HjdError(
                f"{self.folder.resolve()} is read-only, and this has to change the project. "
                "Make the folder and its files writable, or work on a copy of it."
            )

    def _require_items(self) -> None:
        if not self.store.items.count_items():
            raise InputError("The pool is empty. Add items with `hjd-al add FILE`.")

    def _require_votes(self) -> None:
        if not self.store.ledger.get_version():
            raise InputError(
                "There are no votes yet that count. Collect some with `hjd-al round`, or run `hjd-al add-votes FILE`."
            )
