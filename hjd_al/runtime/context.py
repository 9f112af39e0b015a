"""The dependencies that every stage of a round shares."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from hjd_al.config.settings import Settings
from hjd_al.models.cache import ModelOutputCache
from hjd_al.progress import Progress
from hjd_al.runtime.model_provider import ModelProvider
from hjd_al.storage import Store
from hjd_al.storage.replies import ReplyRepository


@dataclass
class ProjectContext:
    settings: Settings
    store: Store
    models: ModelProvider
    progress: Progress
    directory: Path

    def for_question(self, name: str) -> ProjectContext:
        """Return a view in which question `name` is the only task."""
        return replace(self, settings=self.settings.for_question(name), store=self.store.for_question(name))

    @property
    def question_display_name(self) -> str | None:
        """The question's name, or None if the project has only one question."""
        return self.store.labels.question if self.settings.secondary_spec or self.settings.questions else None


def create_context(
    settings: Settings,
    store: Store,
    cache: ModelOutputCache,
    progress: Progress,
    directory: Path,
    plugins: Mapping[str, Any] | None = None,
    *,
    paid_replies: ReplyRepository | None = None,
) -> ProjectContext:
    """Return a context with a new `ModelProvider`. Pass `paid_replies` to keep those of a temporary `store`."""
    models = ModelProvider(
        cache,
        progress,
        store.labels,
        local_replies=store.replies,
        paid_replies=paid_replies or store.replies,
        plugins=plugins or {},
        allows_int8=settings.estimator.kind == "calibrated",  # no other estimator fits a judge's weight to the votes
    )
    return ProjectContext(settings, store, models, progress, directory)
