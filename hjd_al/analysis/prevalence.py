"""Prevalence of each label among all items, for all annotators and for each annotator group."""

from dataclasses import replace
from functools import partial

import numpy as np

from hjd_al.analysis.sampling_weights import MIN_SAMPLE_SIZE, compute_sampling_weights
from hjd_al.errors import InputError
from hjd_al.estimation.vote_encoding import build_target_population
from hjd_al.messages import format_count
from hjd_al.predictors.cross_fitting import MIN_TRAINING_TEXTS, predict_centered_out_of_fold
from hjd_al.predictors.registry import compute_head_features
from hjd_al.questions import Question
from hjd_al.runtime.context import ProjectContext
from hjd_al.schemas import GroupPrevalence, IntervalEstimate, PrevalenceReport
from hjd_al.selection.sampling import sample_stable_keys
from hjd_al.stats.ordinal_basis import compute_mean_rating
from hjd_al.stats.prediction_powered import PoolSample, estimate_pool_shares
from hjd_al.stats.vote_arrays import VoteArrays, build_membership_matrix
from hjd_al.storage.attributes import AttributeRepository
from hjd_al.task import VotedItem, drop_top_up_votes, normalize_name
from hjd_al.util.arrays import Floats, Ints, Mask
from hjd_al.util.hashing import derive_seed

# Ten predictions per voted text give 90% of the gain from predicting all of a large pool.
_PREDICTIONS_PER_VOTED_TEXT = 10
_MAX_PREDICTIONS = 20_000
_MIN_RATED_SHARE = 1e-6  # below it, every vote is off the scale and there is no mean rating


class _Estimands:
    """The quantities averaged over the pool: an indicator per label and, on a scale, the rating rescaled to [0, 1]."""

    def __init__(self, question: Question, voted_items: list[VotedItem]) -> None:
        self.labels = question.labels
        self.scale = question.scale
        self.simplex_size = 0 if question.is_multilabel else len(self.labels)
        self.matrix: Floats = np.eye(len(self.labels))  # (n_labels, n_estimands)
        if self.scale:
            self.scale_min = np.nanmin(self.scale)
            self.scale_range = np.nanmax(self.scale) - np.nanmin(self.scale)
            positions = (np.array(self.scale) - self.scale_min) / self.scale_range
            # The mean rating is a ratio. Giving off-scale votes the value of the sample mean linearises it.
            self.center = float(
                compute_mean_rating(question.count_subtask_votes(voted_items)[0].sum(0) + 1e-9, positions)
            )
            self.matrix = np.column_stack([self.matrix, np.nan_to_num(positions, nan=self.center)])

    def get_label_shares(self, estimates: list[IntervalEstimate]) -> dict[str, IntervalEstimate]:
        return dict(zip(self.labels, estimates, strict=False))

    def estimate_mean_rating(self, estimates: list[IntervalEstimate]) -> IntervalEstimate | None:
        if not self.scale:
            return None
        if (
            rated_share := np.isfinite(self.scale) @ [estimate.value for estimate in estimates[:-1]]
        ) < _MIN_RATED_SHARE:
            return None
        positions = {key: self.center + (value - self.center) / rated_share for key, value in estimates[-1]}
        return IntervalEstimate(
            **{key: self.scale_min + np.clip(value, 0, 1) * self.scale_range for key, value in positions.items()}
        )


def estimate_prevalence(context: ProjectContext, by: str | None) -> PrevalenceReport:
    store = context.store
    question = context.settings.main_question
    is_team = context.settings.population == "team"
    group_by_annotator = _read_annotator_groups(store.attributes, by) if by else {}
    all_voted_items = store.ledger.list_voted_items()
    voted_items = drop_top_up_votes(all_voted_items)
    estimands = _Estimands(question, voted_items)
    if not (votes := VoteArrays.from_voted_items(voted_items, question.labels, question.get_selected_labels)):
        raise InputError("Every vote is from before a label was added. Collect more with `hjd-al round`.")
    votes, sample, sample_size, notes = _build_sample(context, voted_items, votes, estimands.matrix)
    if outdated_count := sum(bool(vote.not_offered) for voted_item in voted_items for vote in voted_item.votes):
        notes.append(f"Left out: {format_count(outdated_count, 'vote')} from before a label was added.")
    if top_up_count := sum(vote.is_top_up for voted_item in all_voted_items for vote in voted_item.votes):
        notes.append(
            f"Left out: {format_count(top_up_count, 'top-up vote')}. "
            "Items got them because of their earlier votes, which would bias the shares."
        )
    estimate = partial(
        estimate_pool_shares, sample=sample, team_is_population=is_team, simplex_size=estimands.simplex_size
    )

    groups = {}
    for name in sorted(set(group_by_annotator.values())):
        group_votes = votes.select_rows(
            np.isin(votes.annotator_keys, [key for key, group in group_by_annotator.items() if group == name])
        )
        estimates = estimate(group_votes)[0] if len(np.unique(group_votes.item_keys)) >= MIN_SAMPLE_SIZE else None
        groups[name] = GroupPrevalence(
            annotators=len(np.unique(group_votes.annotator_keys)),
            votes=len(group_votes),
            shares=estimands.get_label_shares(estimates) if estimates else None,
            mean=estimands.estimate_mean_rating(estimates) if estimates else None,
        )
    votes, annotator_weights, population_notes = _apply_population_weights(context, votes)
    assisted, votes_only = estimate(votes, annotator_weights=annotator_weights)
    return PrevalenceReport(
        shares=estimands.get_label_shares(assisted),
        from_votes_alone=estimands.get_label_shares(votes_only),
        mean=estimands.estimate_mean_rating(assisted),
        items=sample.pool_size,
        sampled_items=sample_size,
        votes=len(votes),
        annotators=len(np.unique(votes.annotator_keys)),
        population="team" if is_team else "crowd" if annotator_weights is None else "weighted",
        groups=groups,
        notes=notes + population_notes,
    )


def _apply_population_weights(
    context: ProjectContext, votes: VoteArrays
) -> tuple[VoteArrays, Floats | None, list[str]]:
    """Apply the setting [population], if it is a table of group shares.

    Returns:
        The votes of the annotators in its groups, their weights or None, and notes on targets that cannot be met.
    """
    annotators = np.unique(votes.annotator_keys)
    population, notes = build_target_population(
        context.settings.population, annotators.tolist(), set(annotators.tolist()), context.store.attributes.get_all()
    )
    if (weights := population.weights) is None:
        return votes, None, ["The shares are not weighted to [population]: nobody is in its groups."] if notes else []
    votes = votes.select_rows(np.isin(votes.annotator_keys, annotators[weights > 0]))
    if len(np.unique(votes.item_keys)) < MIN_SAMPLE_SIZE:
        raise InputError(
            f"The groups in [population] have voted on fewer than {MIN_SAMPLE_SIZE} of the sampled items. "
            "Collect more of their votes, or remove that table from the settings."
        )
    return votes, weights[weights > 0] / weights.sum(), notes


def _read_annotator_groups(attribute_repository: AttributeRepository, attribute: str) -> dict[int, str]:
    attributes = attribute_repository.get_all()
    group_by_annotator = {
        key: value
        for key, values in attributes.items()
        for name, value in values.items()
        if normalize_name(name) == normalize_name(attribute)
    }
    if not group_by_annotator:
        names = ", ".join(sorted({name for values in attributes.values() for name in values})) or "none"
        raise InputError(
            f"No annotator has the attribute {attribute!r}. Known: {names}. Add it with `hjd-al add-annotators FILE`."
        )
    return group_by_annotator


def _build_sample(
    context: ProjectContext, voted_items: list[VotedItem], votes: VoteArrays, estimand_matrix: Floats
) -> tuple[VoteArrays, PoolSample, int, list[str]]:
    """Build the weighted sample of voted texts.

    Returns:
        The counted votes with text indices as their items, the sample, the number of randomly drawn texts, and notes.
    """
    keys, originals = context.store.sampling.get_population_keys()
    text_by_item = dict(
        zip(votes.item_keys.tolist(), originals[np.searchsorted(keys, votes.item_keys)].tolist(), strict=True)
    )
    texts, by_text = build_membership_matrix(
        np.array([text_by_item[key] for key in votes.item_keys.tolist()], dtype=np.int64)
    )
    exit_by_item = context.store.sampling.get_last_eligible_rounds()
    counted_items = [voted_item for voted_item in voted_items if voted_item.item.key in text_by_item]
    is_selected = np.isin(
        texts, [text_by_item[key] for key in context.store.sampling.list_selected_items() if key in text_by_item]
    )
    train_mask = np.isin(
        texts, [text_by_item[voted_item.item.key] for voted_item in counted_items if voted_item.split == "train"]
    )
    exit_rounds = np.full(len(texts), np.iinfo(np.int64).max)
    np.minimum.at(
        exit_rounds, np.searchsorted(texts, list(text_by_item.values())), [exit_by_item[key] for key in text_by_item]
    )
    sampling = compute_sampling_weights(context.store, texts, ~is_selected, exit_rounds, ~train_mask)

    pool_keys = keys[originals <= sampling.last_item_key]
    notes = sampling.notes
    if mirror_count := context.store.clusters.count_redundant_mirrors():
        notes.append(f"Left out: {format_count(mirror_count, 'pair')} whose mirror is in the pool or has votes.")
    if late_count := len(keys) - len(pool_keys):
        notes.append(
            f"Left out: {format_count(late_count, 'item')} added after the last round that has votes on drawn items."
        )
    question = context.settings.main_question
    counts = question.split_by_subtask(by_text @ votes.indicators, by_text.sum(1)).astype(np.int64)
    predictions, mean_variance = _predict_centered(context, texts, counts, train_mask, pool_keys, estimand_matrix)
    copy_counts = np.bincount(originals).astype(float)
    squared_copies = float(np.square(np.maximum(copy_counts[: sampling.last_item_key + 1] - 1, 0)).sum())
    sample = PoolSample(
        len(pool_keys),
        sampling.weights,
        copy_counts[texts],
        predictions,
        mean_variance,
        squared_copies,
        sampling.clusters,
    )
    votes = replace(
        votes,
        item_keys=(by_text.T @ np.arange(len(texts))).astype(np.int64),
        indicators=votes.indicators @ estimand_matrix,
    )
    return votes.select_rows(sampling.weights[votes.item_keys] > 0), sample, sampling.sample_size, notes


def _predict_centered(
    context: ProjectContext, text_keys: Ints, counts: Ints, train_mask: Mask, pool_keys: Ints, estimand_matrix: Floats
) -> tuple[Floats, Floats]:
    """Return cross-fitted predictions minus the pool's mean prediction, and the sampling variance of that mean.

    The shapes are (n_texts, n_estimands) and (n_estimands,).
    """
    if train_mask.sum() < MIN_TRAINING_TEXTS:
        return np.zeros((len(text_keys), estimand_matrix.shape[1])), np.zeros(estimand_matrix.shape[1])
    settings = context.settings
    size = min(_MAX_PREDICTIONS, _PREDICTIONS_PER_VOTED_TEXT * len(text_keys))
    subsample = sample_stable_keys(pool_keys, size, derive_seed(settings.seed, "shares"))  # not the selectors' window
    keys = np.concatenate([np.setdiff1d(text_keys, subsample), subsample])
    features = compute_head_features(context, context.store.items.get_items(keys.tolist()))
    context.models.encoders.release_models()
    order = np.argsort(keys)
    voted_features = features[order[np.searchsorted(keys, text_keys, sorter=order)]]
    pool_features = features[-len(subsample) :]
    subtask_predictions = predict_centered_out_of_fold(
        voted_features, counts, train_mask, pool_features, by_option=settings.task.options
    )
    centered, pool_predictions = (
        settings.main_question.merge_subtasks(predictions) @ estimand_matrix for predictions in subtask_predictions
    )
    return centered, pool_predictions.var(0) * (1 / len(subsample) - 1 / len(pool_keys))
