"""Aggregation of the estimates for a question's subtasks.

A statistic of the question is the mean of the subtasks' statistics, and so are the bounds of its interval. That
interval is exact if the subtasks' errors are perfectly correlated, and conservative otherwise.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from statistics import fmean

import numpy as np

from hjd_al.estimation.data import Evidence
from hjd_al.estimation.estimates import Estimates
from hjd_al.questions import Question
from hjd_al.schemas import (
    CalibrationBin,
    CrossValidation,
    IntervalEstimate,
    MethodScores,
    TeamCoverage,
    TeamSamplingError,
)
from hjd_al.stats.annotator_sampling_error import AnnotatorVariance
from hjd_al.stats.metrics import combine_estimates
from hjd_al.util.arrays import Floats


def merge_subtask_estimates(question: Question, subtasks: Sequence[Estimates], evidence: Evidence) -> Estimates:
    """Combine the estimates of `subtasks`.

    `evidence` may be that of any subtask: they share items and annotators.
    """
    if len(subtasks) == 1:
        return subtasks[0]
    votes = evidence.votes
    kl_forecasts = [subtask.kl_by_votes for subtask in subtasks]
    votes_per_item = len(votes.item_indices) / len(np.unique(votes.item_indices))
    expected_kls = np.array([np.interp(votes_per_item, list(kls), list(kls.values())) for kls in kl_forecasts if kls])
    cross_validations = _get_if_complete([subtask.cross_validation for subtask in subtasks])
    team_errors = _get_if_complete([subtask.team for subtask in subtasks])
    vote_counts = [
        count for count in np.bincount(votes.annotator_indices, evidence.train[votes.item_indices]).tolist() if count
    ]
    return Estimates(
        question.merge_subtasks([subtask.mjds for subtask in subtasks]),
        question.merge_subtasks(_get_if_complete([subtask.intervals for subtask in subtasks])),
        np.mean(_get_if_complete([subtask.next_vote_gains for subtask in subtasks]), axis=0),
        expected_errors=question.merge_subtasks(_get_if_complete([subtask.expected_errors for subtask in subtasks])),
        score_weights={
            name: fmean(values)
            for name, values in _group_by_key([subtask.score_weights for subtask in subtasks]).items()
        },
        population=subtasks[0].population,
        cross_validation=_merge_cross_validations(cross_validations, expected_kls) if cross_validations else None,
        kl_by_votes={count: fmean(kls) for count, kls in _group_by_key(kl_forecasts).items()},
        team=_merge_sampling_errors(team_errors, expected_kls, vote_counts) if team_errors else None,
        group_shifts={
            attribute: {
                group: question.merge_subtasks([shift[None] - shift[-1] for shift in shifts])[0]
                for group, shifts in _group_by_key(groups).items()
                if len(shifts) == len(subtasks)
            }
            for attribute, groups in _group_by_key([subtask.group_shifts for subtask in subtasks]).items()
        },
        notes=list(dict.fromkeys(note for subtask in subtasks for note in subtask.notes)),
        models=[model for subtask in subtasks for model in subtask.models],
        level_effects=[effect for subtask in subtasks for effect in subtask.level_effects],
        team_split=_merge_team_splits(_get_if_complete([subtask.team_split for subtask in subtasks])),
    )


def _merge_team_splits(subtasks: Sequence[TeamCoverage]) -> TeamCoverage | None:
    if not subtasks:
        return None
    errors_by_votes = _group_by_key([subtask.error_by_votes for subtask in subtasks])
    return subtasks[0].model_copy(
        update={"error_by_votes": {count: fmean(values) for count, values in errors_by_votes.items()}}
    )


def _merge_cross_validations(subtasks: Sequence[CrossValidation], expected_kls: Floats) -> CrossValidation:
    methods = _group_by_key([{method.name: method for method in subtask.methods} for subtask in subtasks])
    bins = _group_by_key(
        [
            {min(int(10 * calibration_bin.predicted), 9): calibration_bin for calibration_bin in subtask.calibration}
            for subtask in subtasks
        ]
    )
    explanations_gains = _get_if_complete([subtask.explanations_gain for subtask in subtasks])
    # A rarely selected label has no equivalent votes and almost no error, so the other labels decide.
    equivalent_vote_ranges = [subtask.worth_range for subtask in subtasks if subtask.worth_range]
    has_equivalent_votes = [bool(subtask.worth_range) for subtask in subtasks]
    equivalent_votes = (
        _merge_equivalent_votes(equivalent_vote_ranges, expected_kls[has_equivalent_votes])
        if 2 * expected_kls[has_equivalent_votes].sum() > expected_kls.sum()
        else None
    )
    return CrossValidation(
        items=subtasks[0].items,
        votes_per_item=subtasks[0].votes_per_item,
        methods=list(map(_merge_method_scores, methods.values())),
        models_gain=combine_estimates([subtask.models_gain for subtask in subtasks]),
        model_gains={
            name: combine_estimates(gains)
            for name, gains in _group_by_key([subtask.model_gains for subtask in subtasks]).items()
        },
        calibration=[
            CalibrationBin(
                predicted=fmean(member.predicted for member in members),
                observed=combine_estimates([member.observed for member in members]),
            )
            for _, members in sorted(bins.items())
        ],
        explanations_gain=combine_estimates(explanations_gains) if explanations_gains else None,
        worth=equivalent_votes and equivalent_votes.value,
        worth_range=equivalent_votes,
    )


def _merge_method_scores(subtasks: Sequence[MethodScores]) -> MethodScores:
    losses = _get_if_complete([subtask.log_loss for subtask in subtasks])
    gains = _get_if_complete([subtask.log_loss_gain for subtask in subtasks])
    return MethodScores(
        name=subtasks[0].name,
        log_loss=fmean(losses) if losses else None,
        brier=fmean(subtask.brier for subtask in subtasks),
        log_loss_gain=combine_estimates(gains) if gains else None,
        brier_gain=combine_estimates([subtask.brier_gain for subtask in subtasks]),
    )


def _merge_equivalent_votes(subtasks: Sequence[IntervalEstimate], expected_kls: Floats) -> IntervalEstimate:
    """Return the harmonic mean weighted by `expected_kls`, so that a rarely selected label cannot inflate it."""
    equivalent_votes = np.maximum([(subtask.value, subtask.low, subtask.high) for subtask in subtasks], 1e-9)
    value, low, high = expected_kls.sum() / (expected_kls @ (1 / equivalent_votes))
    return IntervalEstimate(value=value, low=low, high=high)


def _merge_sampling_errors(
    subtasks: Sequence[TeamSamplingError], expected_kls: Floats, vote_counts: list[float]
) -> TeamSamplingError:
    sampling_kl = fmean(subtask.kl for subtask in subtasks)
    total_kl = fmean(
        subtask.kl / subtask.error_share if subtask.error_share else fallback_kl
        for subtask, fallback_kl in zip(subtasks, expected_kls, strict=True)
    )
    variance = AnnotatorVariance(
        fmean(subtask.person_kl for subtask in subtasks),
        fmean(subtask.half_known_after for subtask in subtasks),
        fmean(subtask.level_people for subtask in subtasks),
    )
    annotator_count = max(subtask.people for subtask in subtasks)
    guests = variance.plan_guests(vote_counts, total_kl - sampling_kl) if annotator_count == len(vote_counts) else None
    return TeamSamplingError(
        people=annotator_count,
        kl=sampling_kl,
        error_share=sampling_kl / total_kl,
        guests=guests,
        person_kl=variance.annotator_kl,
        half_known_after=variance.half_reliability_votes,
        level_people=variance.prior_size,
        people_by_votes=max(subtasks, key=lambda subtask: subtask.people).people_by_votes,
    )


def _get_if_complete[Value](values: Sequence[Value | None]) -> list[Value]:
    """Return `values` as a list, or an empty list if any of them is None."""
    non_null_values = [value for value in values if value is not None]
    return non_null_values if len(non_null_values) == len(values) else []


def _group_by_key[Key, Value](mappings: Sequence[Mapping[Key, Value]]) -> dict[Key, list[Value]]:
    values_by_key = defaultdict(list)
    for mapping in mappings:
        for key, value in mapping.items():
            values_by_key[key].append(value)
    return values_by_key
