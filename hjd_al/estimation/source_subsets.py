"""The prior for an item that only some of the sources scored.

Sources are correlated, so each weight of the fitted prior is conditional on all other sources. With one of them
missing, the remaining weights are too small and the concentration is too high. The prior is therefore fitted again for
each subset of the sources (pattern submodels). There are 2 ** n_sources subsets, so that is done on demand.
"""

from collections.abc import Set
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from hjd_al.estimation.data import Evidence
from hjd_al.estimation.hierarchical_model import HierarchicalModel, PriorFit, shrink_head_weights
from hjd_al.estimation.population import POSTERIOR_DRAW_COUNT
from hjd_al.estimation.prior import LikelihoodFamily, PriorParameters, sample_prior_parameters
from hjd_al.estimation.scores import MIN_HEAD_ITEMS
from hjd_al.estimation.sufficient_statistics import SufficientStatistics
from hjd_al.schemas import HEAD_PREFIX
from hjd_al.stats.posterior import Posterior
from hjd_al.util.arrays import Floats, Ints, Mask

_MIN_VOTES = 30  # with fewer, the weights' prior bounds their error
_MIN_COMPLETE_ITEMS = 100  # with fewer, and less than half of all items, the fit also uses the incomplete items


def compute_scored_masks(evidence: Evidence) -> dict[str, Mask]:
    """Return, by source name, a mask of shape (n_items,) of the items for which all of its outputs are finite."""
    masks: dict[str, Mask] = {}
    for name, values in (*evidence.scores.items(), *evidence.features.items()):
        masks[name] = masks.get(name, True) & np.isfinite(values).all(1)
    return masks


@dataclass(frozen=True)
class CalibrationSample:
    """The training items to which the prior was fitted, without their texts, features or annotators.

    Attributes:
        scores: Shape (n_items, n_labels, n_scores). Standardized, in the order of `score_names`.
        scored_masks: By source name, shape (n_items,). Sources that scored too few items to be calibrated are omitted.
        interaction_variance: See `shrink_head_weights`.
    """

    statistics: SufficientStatistics
    score_names: tuple[str, ...]
    scores: Floats
    scored_masks: dict[str, Mask]
    interaction_variance: float

    @classmethod
    def from_model(cls, model: HierarchicalModel) -> Self:
        design = model.design
        items = design.truncate_items(np.flatnonzero(design.evidence.train))
        masks = {name: mask[items] for name, mask in compute_scored_masks(design.evidence).items()}
        return cls(
            design.item_statistics[items],
            model.fit.score_names,
            design.stack_scores(items, model.fit.score_names),
            {name: mask for name, mask in masks.items() if mask.sum() >= min(MIN_HEAD_ITEMS, max(1, len(items)))},
            model.interaction_variance,
        )

    def refit_prior(
        self, full_prior: PriorFit, family: LikelihoodFamily, sources: Set[str]
    ) -> tuple[PriorFit, tuple[PriorParameters, ...]]:
        """Return the maximum a posteriori prior given only `sources`, and samples of its parameters' posterior."""
        columns = [n for n, name in enumerate(self.score_names) if name.removeprefix(HEAD_PREFIX) in sources]
        rows = np.ones(len(self.scores), bool)
        for name in sources:
            rows &= self.scored_masks[name]
        if rows.sum() < min(_MIN_COMPLETE_ITEMS, len(rows) / 2):
            rows[:] = True
        statistics = self.statistics[rows]
        scores = self.scores[rows][..., columns]
        full_parameters = full_prior.parameters
        warm_start = replace(full_parameters, weights=full_parameters.weights[columns])
        parameters = family.fit_parameters(statistics, scores, warm_start)
        parameters = replace(parameters, concentration_error=full_parameters.concentration_error)
        prior = PriorFit(parameters, tuple(self.score_names[column] for column in columns))
        prior = shrink_head_weights(prior, scores, self.interaction_variance)
        return prior, tuple(sample_prior_parameters(prior.parameters, statistics, scores))

    def compute_item_priors(self, prior: PriorFit, rows: Ints) -> Posterior:
        """Return the distribution of the items in `rows` given the scores that `prior` uses, and no votes."""
        scores = self.scores[rows][..., [self.score_names.index(name) for name in prior.score_names]]
        return prior.parameters.compute_posterior(
            SufficientStatistics.from_counts(np.zeros(scores.shape[:2], int)), scores
        )

    @property
    def parameter_kl(self) -> float:
        """The expected KL that the sampling error of one fitted parameter adds to a prediction."""
        return 1 / (2 * max(int(self.statistics.counts.sum()), _MIN_VOTES))

    def draw_weight_errors(self, weight_count: int) -> Floats:
        """Draw the logit errors, shape (n_draws, n_labels), that fitting `weight_count` weights causes on a new item.

        As in Akaike's final prediction error, each weight adds `parameter_kl` twice: it has a sampling
        error, and it absorbs as much of the training items' dispersion. With votes on the item, this is negligible.
        """
        label_count = self.scores.shape[1]
        variance = 4 * weight_count * self.parameter_kl * label_count / (label_count - 1)
        return np.random.default_rng(3).normal(0, np.sqrt(variance), (POSTERIOR_DRAW_COUNT, label_count))
