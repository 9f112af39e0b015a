"""The error from sampling few annotators from a crowd, and its reduction by additional annotators."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hjd_al.schemas import GuestRecommendation
from hjd_al.stats.posterior import normalize_rows
from hjd_al.util.arrays import Floats

VOTES_PER_GUEST = 10
DEFAULT_GUEST_COUNT = 10  # in a comparison where no guests are recommended
GUEST_COUNT_OPTIONS = range(5, 31, 5)
_RECOMMENDATION_THRESHOLD, _TARGET_ERROR_SHARE = 0.2, 0.1  # annotator sampling error as a fraction of the total KL
_DISCRIMINATION_SD = 0.4  # relative to the mean, among the raters of DICES-350's development half
_MIN_DISCRIMINATION = 0.15  # below this, an annotator's votes hardly enter the fit of the concentration


@dataclass(frozen=True)
class AnnotatorVariance:
    """Between-annotator variation. The defaults lie within the range of the development data sets.

    Attributes:
        annotator_kl: Expected KL between the crowd's distribution and a single annotator's.
        half_reliability_votes: Number of votes at which the estimate of an annotator's effect has a reliability of 1/2.
        prior_size: The number of annotators that the judge's level counts as.
    """

    annotator_kl: float = 0.15
    half_reliability_votes: float = 6.0
    prior_size: float = 0.0

    def compute_effective_size(self, vote_counts: Sequence[float]) -> float:
        """Return the effective sample size of annotators with `vote_counts`: the sum of their reliabilities."""
        return float(np.sum(np.divide(vote_counts, np.add(vote_counts, self.half_reliability_votes))))

    def compute_sampling_kl(self, vote_counts: Sequence[float]) -> float:
        """Return the excess KL per item of annotators with `vote_counts`, relative to a new annotator per vote."""
        return self.annotator_kl * (
            1 / (self.prior_size + self.compute_effective_size(vote_counts))
            - 1 / (self.prior_size + self.compute_effective_size([1]) * sum(vote_counts))
        )

    def plan_guests(self, vote_counts: Sequence[float], other_kl: float) -> GuestRecommendation | None:
        """Return the fewest guests that reduce the sampling error to `_TARGET_ERROR_SHARE` of the current total KL.

        `other_kl` is the KL from all other sources. Returns None if the share is at most `_RECOMMENDATION_THRESHOLD`.
        """
        current_kl = self.compute_sampling_kl(vote_counts)
        if current_kl <= _RECOMMENDATION_THRESHOLD * (current_kl + other_kl):
            return None
        for guest_count in GUEST_COUNT_OPTIONS:
            if (
                reduced_kl := self.compute_sampling_kl([*vote_counts, *[VOTES_PER_GUEST] * guest_count])
            ) < _TARGET_ERROR_SHARE * (current_kl + other_kl):
                break
        return GuestRecommendation(
            people=guest_count,
            votes_each=VOTES_PER_GUEST,
            error_cut=(current_kl - reduced_kl) / (current_kl + other_kl),
        )


def compute_concentration_error(label_counts: Floats) -> float:
    """Return the standard deviation of these annotators' log-concentration around a large crowd's.

    `label_counts` has shape (n_annotators, n_labels). The concentration is fitted to the covariance of two votes on an
    item, which is proportional to each annotator's discrimination: how strongly their votes depend on the item. That
    averages out only over many annotators. It is least certain for an annotator who gives one label far more often than
    the others do, because the surplus may be independent of the item.
    """
    label_counts = label_counts[label_counts.any(1)]
    if not len(label_counts):
        return 0.0
    crowd_shares = normalize_rows(normalize_rows(label_counts).mean(0) + 0.5 / label_counts.sum())
    annotator_shares = normalize_rows(label_counts + crowd_shares)
    min_discriminations = ((1 - annotator_shares) / (1 - crowd_shares)).min(1)
    sds = np.hypot(_DISCRIMINATION_SD, np.log(np.maximum(min_discriminations, _MIN_DISCRIMINATION)))
    return 2 * float(np.linalg.norm(normalize_rows(label_counts.sum(1)) * sds))
