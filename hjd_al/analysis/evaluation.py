"""Evaluate the MJDs, the predictor and their baselines against a reference crowd.

Counts and probabilities have shape (n_subtasks, n_items, n_labels), where n_labels is per subtask. Each metric is
the mean over the subtasks.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from hjd_al.analysis.label_metrics import score_labels
from hjd_al.errors import InputError
from hjd_al.estimation.cross_validation import MJD, RAW
from hjd_al.importers.votes.reference import CrowdItem, stack_crowd_counts
from hjd_al.pipeline.cv_splits import select_cross_validation_groups
from hjd_al.pipeline.prediction import ItemPredictions
from hjd_al.questions import Question, get_question
from hjd_al.questions.pair_sides import swap_item_texts
from hjd_al.schemas import SMOOTHED_VOTES, EvaluationResult, IntervalEstimate, PredictorEvaluation
from hjd_al.stats import metrics
from hjd_al.stats.posterior import normalize_rows
from hjd_al.stats.smoothing import compute_label_shares, measure_smoothed_kl, smooth_nominal_with_oracle
from hjd_al.stats.vote_arrays import compute_votes_per_item, select_typical_items
from hjd_al.storage import Store
from hjd_al.storage.items import ItemRepository
from hjd_al.task import Item, Task, VotedItem, drop_top_up_votes
from hjd_al.util.arrays import Floats, Ints
from hjd_al.util.text import normalize_text, strip_non_alphanumeric

type PredictItems = Callable[[Sequence[Item]], ItemPredictions]
BEST_SMOOTHED = "smoothed votes, best amount"
_BOOTSTRAP_RESAMPLES = 500
_MAX_DISTANCE_ITEMS = 3000  # distance correlation is quadratic in the item count
_MIN_REFERENCE_VOTES = 20
_BASELINE_SAMPLE_SIZE = 20_000
_PREDICTION_BATCH_SIZE = 5000  # bounds the memory used by the items' features


@dataclass(frozen=True)
class CrowdMatch:
    """The project's items, each paired with the reference votes that it is scored on."""

    voted: list[tuple[VotedItem, CrowdItem]]
    unvoted: list[tuple[Item, CrowdItem]]  # neither their texts nor their groups are in the training data
    excluded_vote_count: int  # reference votes by an annotator who also voted on that item in the project
    unscored_item_count: int  # items with no text to predict from, or with no vote by another annotator


def match_crowd(task: Task, store: Store, crowd: Sequence[CrowdItem]) -> CrowdMatch:
    """Match the items of `crowd` to the project's items.

    Items are matched by text, and by id where `crowd` has no texts or the project has duplicate texts.
    """
    voted_items = store.ledger.list_voted_items()
    annotator_names = {annotator.key: normalize_text(annotator.name) for annotator in store.annotators.list_all()}
    question = get_question(task)
    voted_texts = {_get_text_key(voted_item.item) for voted_item in voted_items}
    if question.is_pairwise:  # training on a pair is equivalent to training on its swapped pair
        voted_texts |= {_get_text_key(swap_item_texts(voted_item.item)) for voted_item in voted_items}
    items_with_text = [
        (crowd_item.item, crowd_item)
        for crowd_item in (_fill_stored_text(crowd_item, store.items) for crowd_item in crowd)
        if crowd_item.item
    ]
    by_id = {(crowd_item.id, _get_text_key(item)): crowd_item for item, crowd_item in items_with_text}
    by_text = {_get_text_key(item): crowd_item for item, crowd_item in items_with_text}
    pairs = []
    excluded_vote_count = 0
    matched_ids = set()
    for voted_item in voted_items:
        if crowd_item := by_id.get((voted_item.item.id, key := _get_text_key(voted_item.item))) or by_text.get(key):
            remaining = crowd_item.exclude_annotators(
                {annotator_names[vote.annotator] for vote in voted_item.votes}, question
            )
            excluded_vote_count += crowd_item.vote_count - remaining.vote_count
            if remaining.vote_count:
                pairs.append((voted_item, remaining))
                matched_ids.add(crowd_item.id)
    if (excluded_vote_count and not pairs) or (
        pairs and not excluded_vote_count and _is_copy_of_project_votes(pairs, question)
    ):
        raise InputError(
            "it holds the project's own votes, which would flatter every estimate. Give a separate crowd, "
            "or see `hjd-al status`, which tests on left-out votes."
        )
    related_items = _list_items_in_training_groups(store, voted_items)
    seen_texts = voted_texts | set(map(_get_text_key, related_items))
    seen_groups = {item.group for item in related_items if item.group}
    unvoted = [
        (item, crowd_item)
        for item, crowd_item in items_with_text
        if _get_text_key(item) not in seen_texts and item.group not in seen_groups
    ]
    if max(len(pairs), len(unvoted)) < 2:
        raise InputError(
            "it shares fewer than two items with the project. Give it the project's ids, "
            f"or the columns {list(task.fields)} so that the predictor can be scored."
            + (" Items in a group that it learnt from do not count." if seen_groups else "")
        )
    return CrowdMatch(pairs, unvoted, excluded_vote_count, len(crowd) - len(matched_ids) - len(unvoted))


def _list_items_in_training_groups(store: Store, voted_items: Sequence[VotedItem]) -> list[Item]:
    """Return the items that share a group with a training item, on which the predictor's score is optimistic.

    The result is empty if there are too few groups to test on unseen ones.
    """
    train_items = [voted_item.item for voted_item in voted_items if voted_item.split == "train"]
    clusters = (
        select_cross_validation_groups(store, train_items, np.ones(len(train_items), bool))[0] if train_items else None
    )
    return [] if clusters is None else train_items + store.items.get_items(store.clusters.list_members(clusters))


def _fill_stored_text(crowd_item: CrowdItem, item_repository: ItemRepository) -> CrowdItem:
    key = None if crowd_item.item else item_repository.get_key(crowd_item.id)
    return replace(crowd_item, item=item_repository.get_items([key])[0]) if key else crowd_item


def _get_text_key(item: Item) -> str | int:
    """Return the key that matches a text regardless of punctuation, in which published copies differ.

    A text without letters is keyed by its hash.
    """
    return strip_non_alphanumeric(item.content) or item.text_hash


def _is_copy_of_project_votes(pairs: list[tuple[VotedItem, CrowdItem]], question: Question) -> bool:
    project_counts = question.count_subtask_votes([voted_item for voted_item, _ in pairs])
    reference_counts = stack_crowd_counts(question, [crowd_item for _, crowd_item in pairs])
    return bool(
        (reference_counts <= project_counts).all() or (reference_counts == project_counts).all((0, 2)).mean() > 0.98
    )


def evaluate_against_crowd(
    task: Task, store: Store, matched: CrowdMatch, predict: PredictItems | None
) -> EvaluationResult:
    """Evaluate the MJDs on the items that have votes, and the predictor on the other items."""
    question = get_question(task)
    estimates = store.results.get_estimates()
    train_counts = question.count_subtask_votes(
        drop_top_up_votes(voted_item for voted_item in store.ledger.list_voted_items() if voted_item.split == "train")
    )
    rows = [
        (voted_item, crowd, estimates[voted_item.item.key])
        for voted_item, crowd in matched.voted
        if estimates[voted_item.item.key].mjd
    ]
    result = EvaluationResult(items=0, votes_per_item=0, methods={}, kl_gain=None, worth=None, coverage=None)
    if len(rows) >= 2:
        voted_items, crowd, item_estimates = zip(*rows, strict=True)
        mjds = np.array([[(estimate.mjd or {})[label] for label in task.labels] for estimate in item_estimates])
        intervals = np.array(
            [[estimate.interval[label] for label in task.labels] for estimate in item_estimates if estimate.interval]
        )
        result = _score_mjds(
            question,
            stack_crowd_counts(question, crowd),
            voted_items,
            train_counts,
            mjds,
            intervals,
        )
    if predict and len(matched.unvoted) >= 2:
        result.predictor = _score_predictor(question, matched.unvoted, predict, train_counts)
    if not (result.items or result.predictor):
        raise InputError("Fewer than two of these items have an MJD or a prediction. See `hjd-al status` for why.")
    scored_item_count = result.items + (result.predictor.items if result.predictor else 0)
    result.reading = question.score_note
    result.own_votes = matched.excluded_vote_count
    result.unscored = matched.unscored_item_count + len(matched.voted) + len(matched.unvoted) - scored_item_count
    return result


def _score_predictor(
    question: Question, unvoted: list[tuple[Item, CrowdItem]], predict: PredictItems, train_counts: Ints
) -> PredictorEvaluation:
    items, crowd = zip(*unvoted, strict=True)
    reference = normalize_rows(stack_crowd_counts(question, crowd))
    baseline = np.stack(
        [np.tile(compute_label_shares(subtask_counts), (len(items), 1)) for subtask_counts in train_counts]
    )
    batches = [
        predict(items[start : start + _PREDICTION_BATCH_SIZE]) for start in range(0, len(items), _PREDICTION_BATCH_SIZE)
    ]
    probabilities = np.vstack([batch.probabilities for batch in batches])
    intervals = [batch.intervals for batch in batches if batch.intervals is not None]
    methods = {"overall label shares": baseline, "predictor": (predicted := question.split_by_subtask(probabilities))}
    return PredictorEvaluation(
        items=len(items),
        methods={name: _compute_question_metrics(question, reference, estimate) for name, estimate in methods.items()},
        accuracy=metrics.estimate_proportion(
            metrics.compute_subtask_mean(metrics.compute_item_accuracy, reference, predicted)
        ),
        kl_gain=metrics.estimate_mean(_compute_item_kls(reference, baseline) - _compute_item_kls(reference, predicted)),
        coverage=_compute_coverage(question, reference, np.vstack(intervals)) if intervals else None,
        items_by_source=Counter(name for batch in batches for names in batch.sources for name in names),
        labels=score_labels(question, reference, predicted),
    )


def _score_mjds(
    question: Question,
    reference_counts: Ints,
    voted_items: Sequence[VotedItem],
    train_counts: Ints,
    mjds: Floats,
    intervals: Floats,
) -> EvaluationResult:
    """Score `mjds` and the raw and smoothed vote baselines against `reference_counts`.

    `mjds` has shape (n_items, n_labels) and `intervals` (n_items, n_labels, 2), over all the question's labels.
    """
    reference = normalize_rows(reference_counts)
    counts = question.count_subtask_votes(voted_items)
    first_counts = question.count_subtask_votes(drop_top_up_votes(voted_items))
    totals = counts.sum(-1, keepdims=True)
    smoothed = np.stack(
        [
            question.smoother_class(subtask_train_counts).smooth_votes(subtask_counts)
            for subtask_train_counts, subtask_counts in zip(train_counts, counts, strict=True)
        ]
    )
    methods = {
        RAW: np.where(
            totals > 0, counts / np.maximum(totals, 1), smoothed
        ),  # a label may be newer than an item's votes
        SMOOTHED_VOTES: smoothed,
        BEST_SMOOTHED: np.stack(
            list(map(question.smoother_class.smooth_with_oracle, counts, reference, first_counts, strict=True))
        ),
        MJD: question.split_by_subtask(mjds),
    }
    kl = _compute_item_kls(reference, methods[MJD])
    vote_counts = totals.max(0)[:, 0]
    first_vote_counts = first_counts.sum(-1).max(0)
    is_typical = select_typical_items(vote_counts, first_vote_counts)
    return EvaluationResult(
        items=len(mjds),
        votes_per_item=compute_votes_per_item(vote_counts, first_vote_counts),
        methods={name: _compute_question_metrics(question, reference, estimate) for name, estimate in methods.items()},
        kl_gain=metrics.estimate_mean(_compute_item_kls(reference, methods[BEST_SMOOTHED]) - kl),
        worth=measure_equivalent_votes(
            reference_counts[:, is_typical], kl[is_typical], question.smoother_class.smooth_with_oracle
        ),
        coverage=_compute_coverage(question, reference, intervals) if len(intervals) else None,
        labels=score_labels(question, reference, methods[MJD]),
    )


def _compute_coverage(question: Question, reference: Floats, intervals: Floats) -> float:
    """Return the fraction of `intervals`, shape (n_items, n_labels, 2), that contain the reference share."""
    shares = question.merge_subtasks(reference)
    return float(((intervals[..., 0] <= shares) & (shares <= intervals[..., 1])).mean())


def _compute_question_metrics(question: Question, reference: Floats, estimate: Floats) -> dict[str, IntervalEstimate]:
    distances = question.compute_extra_metrics(question.merge_subtasks(reference), question.merge_subtasks(estimate))
    return compute_common_metrics(reference, estimate) | {
        name: metrics.estimate_positive_mean(values) for name, values in distances.items()
    }


def compute_common_metrics(reference: Floats, estimate: Floats) -> dict[str, IntervalEstimate]:
    """Return the metrics that apply to every question kind, each with its 95% interval.

    Both arrays have shape (n_subtasks, n_items, n_labels), or (n_items, n_labels) for a single subtask. Metrics that
    are not a mean over the items get a bootstrap interval, with the same resamples for all methods.
    """
    reference = _ensure_subtask_axis(reference)
    estimate = _ensure_subtask_axis(estimate)
    rng = np.random.default_rng(0)
    item_count = reference.shape[1]
    average_subtasks = partial(metrics.compute_subtask_mean, reference=reference, estimate=estimate)
    f1 = average_subtasks(partial(metrics.compute_weighted_f1, weights=_draw_bootstrap_weights(item_count, rng)))
    sampled_rows = rng.permutation(item_count)[:_MAX_DISTANCE_ITEMS]
    actual, predicted = (
        np.concatenate(probabilities[:, sampled_rows], axis=1) for probabilities in (reference, estimate)
    )
    correlation = metrics.compute_distance_correlation(
        actual, predicted, _draw_bootstrap_weights(len(sampled_rows), rng)
    )
    return {
        "kl": metrics.estimate_positive_mean(average_subtasks(metrics.compute_kl_divergence)),
        "js_distance": metrics.estimate_proportion(average_subtasks(metrics.compute_js_distance)),
        "tvd": metrics.estimate_proportion(average_subtasks(metrics.compute_total_variation)),
        "cross_entropy": metrics.estimate_positive_mean(average_subtasks(metrics.compute_cross_entropy)),
        "weighted_f1": metrics.build_proportion_interval(f1[0], metrics.Z_95 * f1[1:].std(), item_count),
        "distance_correlation": metrics.build_correlation_interval(correlation),
    }


def measure_equivalent_votes(
    reference_counts: Ints, kls: Floats, smooth: Callable[[Ints, Floats], Floats] = smooth_nominal_with_oracle
) -> float | None:
    """Return the number of smoothed votes per item, by other annotators, whose mean KL equals that of `kls`.

    The result is None if fewer than half of the items have a large enough crowd.

    Args:
        reference_counts: Shape ([n_subtasks,] n_items, n_labels). Must not contain the estimates' input votes.
        kls: Shape (n_items,). KL divergence of each estimate, measured against `reference_counts`.
        smooth: Maps vote counts and a reference to the optimally smoothed votes.
    """
    reference_counts = _ensure_subtask_axis(reference_counts)
    crowd_sizes = reference_counts[0].sum(1)
    rng = np.random.default_rng(0)
    is_large = crowd_sizes >= max(_MIN_REFERENCE_VOTES, np.median(crowd_sizes) / 2)
    if is_large.mean() < 0.5:
        return None
    repeat_count = max(1, _BASELINE_SAMPLE_SIZE // len(reference_counts) // is_large.sum())
    max_votes = min(50, crowd_sizes[is_large].min() // 2)
    curves = [
        measure_smoothed_kl(subtask_counts, max_votes, smooth, rng)
        for subtask_counts in np.tile(reference_counts[:, is_large], (1, repeat_count, 1))
    ]
    curve = {
        vote_count: float(np.mean([subtask_curve[vote_count] for subtask_curve in curves])) for vote_count in curves[0]
    }
    return metrics.compute_equivalent_votes(float(kls[is_large].mean()), curve)


def _compute_item_kls(reference: Floats, estimate: Floats) -> Floats:
    return metrics.compute_subtask_mean(metrics.compute_kl_divergence, reference, estimate)


def _ensure_subtask_axis(array: Floats) -> Floats:
    return array.reshape(-1, *array.shape[-2:])


def _draw_bootstrap_weights(item_count: int, rng: np.random.Generator) -> Floats:
    """Return each item's multiplicity, shape (1 + n_resamples, n_items). The first row is all ones."""
    return np.vstack(
        [np.ones(item_count), rng.multinomial(item_count, np.full(item_count, 1 / item_count), _BOOTSTRAP_RESAMPLES)]
    )
