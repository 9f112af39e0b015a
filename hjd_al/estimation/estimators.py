"""The estimators that the setting estimator.kind selects. Each computes MJDs from the votes and the sources' scores."""

from abc import ABC, abstractmethod

from hjd_al.config.llm_settings import MAX_JUDGED_LABELS
from hjd_al.config.settings import Settings
from hjd_al.estimation.data import JUDGE, Evidence
from hjd_al.estimation.estimates import Estimates
from hjd_al.estimation.fitting import estimate_calibrated, estimate_smoothed
from hjd_al.questions import get_question
from hjd_al.task import Task
from hjd_al.util.arrays import Ints


class Estimator(ABC):
    is_incremental = True  # replies obtained before all votes arrive remain valid
    uses_annotator_effects = False
    fits_dispersion = True  # requires some items with several votes

    def __init__(self, task: Task) -> None:
        self.task = task

    @abstractmethod
    def estimate_mjds(self, evidence: Evidence, folds: Ints | None) -> Estimates:
        """Estimate each item's MJD. `folds` has shape (n_items,); if it is None, cross-validation is skipped."""


class SmoothedVotesEstimator(Estimator):
    def estimate_mjds(self, evidence: Evidence, folds: Ints | None) -> Estimates:
        return estimate_smoothed(evidence)


class CalibratedEstimator(Estimator):
    uses_annotator_effects = True

    def estimate_mjds(self, evidence: Evidence, folds: Ints | None) -> Estimates:
        estimates = estimate_calibrated(evidence, folds)
        if has_too_many_judge_options(self.task):
            note = f"The judge picks a letter, so it takes at most {MAX_JUDGED_LABELS} options. It was left out."
            estimates.notes.append(note)
        return estimates


class PaperEstimator(Estimator):
    """The estimator of Chen et al. (2025): the judge's averaged label probabilities are the MJDs."""

    is_incremental = False
    fits_dispersion = False

    def estimate_mjds(self, evidence: Evidence, folds: Ints | None) -> Estimates:
        return Estimates(evidence.scores[JUDGE])


def has_too_many_judge_options(task: Task) -> bool:
    return len(get_question(task).judge_options) > MAX_JUDGED_LABELS


def create_estimator(settings: Settings) -> Estimator:
    estimator_classes: dict[str, type[Estimator]] = {
        "calibrated": CalibratedEstimator,
        "votes": SmoothedVotesEstimator,
        "paper": PaperEstimator,
    }
    return estimator_classes[settings.estimator.kind](settings.task)
