"""The selectors and their traits. All built-in ones except "coverage" and "target-label" are from Yao et al."""

from collections.abc import Callable
from dataclasses import dataclass
from math import inf

import numpy as np

from hjd_al.config.round_settings import TARGET_LABEL_SELECTOR
from hjd_al.runtime.context import ProjectContext
from hjd_al.selection.pool import Pool
from hjd_al.selection.sampling import sample_systematically, select_by_variance_reduction
from hjd_al.selection.target_label import TargetLabelSearch, compares_fields
from hjd_al.util.arrays import Ints

_MAX_SIMILARITY_CANDIDATES = 20_000
_MAX_MODEL_CANDIDATES = 1000  # for a selector that runs a large model on every candidate
_MAX_EMBEDDED_FIELDS = 40_000  # bounds the memory of "target-label", which embeds each field
_MAX_LABELED_ITEMS = 1500  # bounds the kernel matrix
_MIN_EXPLANATIONS = 12  # the ranking uses only their mean embedding


@dataclass(frozen=True)
class SelectorSpec:
    """A selector and its traits. The defaults suit one that runs the predictor."""

    select: Callable[[Pool, int, np.random.Generator], Ints]
    max_candidates: int = _MAX_MODEL_CANDIDATES  # the default of `selector.candidates`
    has_equal_probabilities: bool = False  # whether every candidate has the same inclusion probability
    needs_mjds: bool = True  # whether the MJDs and the predictor must be stored before it
    min_explanations: float = 0  # it waits for the explainer only while the training items have fewer
    has_input: Callable[[Pool], bool] = lambda _: True  # if false, the selector uses its cold-start method


def select_by_explanation(pool: Pool, count: int, rng: np.random.Generator) -> Ints:
    return sample_systematically(pool.similarity_to(pool.explanations), count, rng)


def select_by_content(pool: Pool, count: int, rng: np.random.Generator) -> Ints:
    return sample_systematically(pool.similarity_to([voted_item.item.content for voted_item in pool.voted]), count, rng)


def select_randomly(pool: Pool, count: int, rng: np.random.Generator) -> Ints:
    return rng.choice(len(pool), count, replace=False)


def select_by_least_confidence(pool: Pool, count: int, rng: np.random.Generator) -> Ints:
    probabilities = pool.predict_parts(pool.items)
    if probabilities is None:
        return select_randomly(pool, count, rng)
    return np.argsort(probabilities.max(-1).mean(0), kind="stable")[:count]


def select_by_coverage(pool: Pool, count: int, rng: np.random.Generator) -> Ints:
    """Select by Gaussian process variance reduction, weighted by the Gini impurity of each item's prediction."""
    labeled_items = [pool.voted[row].item for row in rng.permutation(len(pool.voted))[:_MAX_LABELED_ITEMS]]
    probabilities = pool.predict_parts(labeled_items + pool.items)
    features = pool.features(labeled_items + pool.items)
    uncertainty = (
        np.ones(len(features))
        if probabilities is None
        else np.maximum(1 - np.square(probabilities).sum(-1).mean(0), 1e-3)
    )
    labeled_count = len(labeled_items)
    return select_by_variance_reduction(features[:labeled_count], features[labeled_count:], uncertainty, count)


# Systematic sampling starts at a random offset, so the inclusion probability does not depend on the rank.
BUILT_IN_SELECTORS = {
    "explanation": SelectorSpec(
        select_by_explanation,
        _MAX_SIMILARITY_CANDIDATES,
        has_equal_probabilities=True,
        needs_mjds=False,
        min_explanations=_MIN_EXPLANATIONS,
        has_input=lambda pool: bool(pool.explanations),
    ),
    "content": SelectorSpec(
        select_by_content,
        _MAX_SIMILARITY_CANDIDATES,
        has_equal_probabilities=True,
        needs_mjds=False,
        has_input=lambda pool: bool(pool.voted),
    ),
    "random": SelectorSpec(select_randomly, _MAX_SIMILARITY_CANDIDATES, has_equal_probabilities=True, needs_mjds=False),
    "least-confidence": SelectorSpec(select_by_least_confidence, has_input=lambda pool: pool.has_predictor),
    "coverage": SelectorSpec(select_by_coverage, has_input=lambda pool: pool.has_predictor),
}


def get_selector_spec(context: ProjectContext) -> SelectorSpec:
    """Return the spec of `selector.kind`. A plug-in is looked up only when it has to select."""
    kind = context.settings.selector.kind
    if kind == TARGET_LABEL_SELECTOR:
        return _create_target_label_spec(context)

    def select_with_plugin(pool: Pool, count: int, rng: np.random.Generator) -> Ints:
        return np.asarray(context.models.get_plugin(kind)(pool, count, rng))

    return BUILT_IN_SELECTORS.get(kind) or SelectorSpec(select_with_plugin, min_explanations=inf)


def _create_target_label_spec(context: ProjectContext) -> SelectorSpec:
    def select_by_target_label(pool: Pool, count: int, rng: np.random.Generator) -> Ints:
        return TargetLabelSearch.from_context(context).select_items(pool.items, count, rng)

    task = context.settings.tasks[context.settings.resolve_target_label()[0]]
    if compares_fields(task):  # the predictor ranks the candidates
        return SelectorSpec(select_by_target_label)
    max_candidates = min(_MAX_SIMILARITY_CANDIDATES, _MAX_EMBEDDED_FIELDS // len(task.fields))
    return SelectorSpec(select_by_target_label, max_candidates, needs_mjds=False)
