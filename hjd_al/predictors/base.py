"""The input and output types that all predictors share."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from hjd_al.config.llm_settings import LLMSettings
from hjd_al.config.settings import Settings
from hjd_al.llm.cached_client import CachedLLMClient
from hjd_al.progress import Progress
from hjd_al.task import Explanation, Item
from hjd_al.util.arrays import Floats


@dataclass(frozen=True)
class PredictorContext:
    """A predictor's dependencies besides its training set. They give no access to votes on held-out items."""

    settings: Settings
    project_directory: Path
    progress: Progress
    create_llm_client: Callable[[str, LLMSettings], CachedLLMClient]


@dataclass(frozen=True)
class TrainingSet:
    """The items that are not held out."""

    items: list[Item]
    mjds: Floats
    explanations: list[Sequence[Explanation]]


@dataclass(frozen=True)
class Predictions:
    probabilities: Floats  # (n_items, n_labels)
    explanations: list[str] | None = None


PredictFunction = Callable[[Sequence[Item]], Predictions]
