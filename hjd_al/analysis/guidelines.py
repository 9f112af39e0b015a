"""Agreement and label shares by round and by version of the guidelines, and what changed between the versions."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from hjd_al.analysis.annotators import compute_mean_alpha
from hjd_al.config.settings import Settings
from hjd_al.estimation.guideline_effects import VersionedVotes, VersionPair, select_training_votes
from hjd_al.questions import Question, get_question
from hjd_al.schemas import AnnotatorReport, GuidelineChange, IntervalEstimate, VersionDifference, VoteGroupStats
from hjd_al.stats.version_contrast import MIN_ITEMS, estimate_contrast
from hjd_al.storage import Store
from hjd_al.storage.guidelines import GuidelineHistory, VoteOrigin
from hjd_al.storage.ledger import drop_superseded_votes
from hjd_al.task import Task, VotedItem, drop_top_up_votes
from hjd_al.util.arrays import Floats
lazy from hjd_al.estimation.estimators import create_estimator

_FALSE_ALARM_RATE = 0.05  # for all labels of one comparison together


def add_round_stats(report: AnnotatorReport, settings: Settings, store: Store, *, compare: bool) -> AnnotatorReport:
    """Return a copy of `report` with the figures by round and by version. `settings` are those of one question."""
    rounds, versions = compute_round_stats(settings.task, store)
    changes = compare_versions(settings, store) if compare else []
    return report.model_copy(update={"rounds": rounds, "guideline_versions": versions, "guideline_changes": changes})


def compute_round_stats(
    task: Task, store: Store, *, max_rounds: int | None = None
) -> tuple[list[VoteGroupStats], list[VoteGroupStats]]:
    """Return the figures of each round and of each version, from the first votes, including superseded ones.

    With `max_rounds`, the rounds in the middle are omitted. Imported votes form a last group if there is another.
    """
    if not (history := store.guidelines.read_history()).origins:  # every vote was imported
        return [], []
    voted_items = drop_top_up_votes(store.ledger.list_voted_items(include_superseded=True))
    round_groups = _group_votes(voted_items, history, lambda origin: origin.round)
    if max_rounds and len(round_groups) > max_rounds:
        round_groups = round_groups[: max_rounds // 2] + round_groups[-max_rounds // 2 :]
    version_groups = _group_votes(voted_items, history, lambda origin: origin.version)
    return (
        [_summarize_group(task, number, group, history) for number, group in round_groups],
        [_summarize_group(task, number, group, history) for number, group in version_groups],
    )


def compare_versions(settings: Settings, store: Store) -> list[GuidelineChange]:
    """Compare each earlier version that has counted votes with a later one. `settings` are those of one question."""
    if len(store.guidelines.get_versions()) < 2:
        return []
    history = store.guidelines.read_history()
    question = get_question(settings.task)
    voted_items = store.ledger.list_voted_items(include_superseded=True)
    versioned_votes = VersionedVotes(question, voted_items, history)
    training_votes = select_training_votes(question, voted_items, history)
    passes = store.reannotations.get_current_passes()
    requests = store.campaign.list_requests()
    is_reannotating = any(request.annotation_pass > 1 and request.missing_votes for request in requests)
    round_by_pass = {(request.item, request.annotation_pass): request.round for request in requests}
    current_votes = defaultdict(list)
    for voted_item in voted_items:
        for vote in drop_superseded_votes(voted_item.votes):
            current_votes[history.origins[vote.key].version].append(vote)
    changes = []
    for version in versioned_votes.versions[:-1]:
        linked_version = versioned_votes.find_linked_version(version)
        newer_version = linked_version or versioned_votes.versions[-1]
        pair = versioned_votes.build_pair(version, newer_version)
        gap = estimate_difference(question, pair)
        common_pair = pair.select_common_items()
        effect = estimate_difference(question, common_pair)
        # A round's last votes often arrive under the next version. They alone rarely settle the effect.
        is_reannotated = len(passes.keys() & common_pair.votes.item_keys.tolist()) >= MIN_ITEMS
        is_measured = bool(effect and gap and (is_reannotated or _get_width(effect) <= _get_width(gap)))
        round_counts = Counter(
            filter(None, (round_by_pass.get((vote.item, vote.annotation_pass)) for vote in current_votes[version]))
        )
        can_advise = round_counts and not (is_measured or is_reannotating)
        changes.append(
            GuidelineChange(
                version=version,
                newer_version=newer_version,
                votes=len(current_votes[version]),
                gap=gap,
                effect=effect,
                is_measured=is_measured,
                is_adjusted=create_estimator(settings).uses_annotator_effects
                and training_votes.find_linked_version(version) is not None,
                round_to_reannotate=round_counts.most_common(1)[0][0] if can_advise else None,
            )
        )
    return changes


def describe_pooled_versions(store: Store) -> list[str]:
    """Return a note for figures that rest on the votes alone, if the votes that count have several versions."""
    if len(store.guidelines.get_versions()) < 2:
        return []
    origins = store.guidelines.read_history().origins
    versions = {
        origins[vote.key].version for voted_item in store.ledger.list_voted_items() for vote in voted_item.votes
    }
    note = "These figures pool the votes of several versions of the guidelines. `hjd-al annotators` compares them."
    return [note] if len(versions - {None}) > 1 else []


def _group_votes(
    voted_items: Sequence[VotedItem], history: GuidelineHistory, get_number: Callable[[VoteOrigin], int | None]
) -> list[tuple[int | None, list[VotedItem]]]:
    """Split the votes by `get_number`, in ascending order. Within a group, a later pass supersedes an earlier one."""
    groups = defaultdict(list)
    for voted_item in voted_items:
        votes_by_number = defaultdict(list)
        for vote in voted_item.votes:
            votes_by_number[get_number(history.origins[vote.key])].append(vote)
        for number, votes in votes_by_number.items():
            groups[number].append(replace(voted_item, votes=tuple(drop_superseded_votes(votes))))
    return [] if set(groups) == {None} else sorted(groups.items(), key=lambda group: group[0] or np.inf)


def _summarize_group(
    task: Task, number: int | None, voted_items: Sequence[VotedItem], history: GuidelineHistory
) -> VoteGroupStats:
    question = get_question(task)
    votes = [vote for voted_item in voted_items for vote in voted_item.votes]
    origins = {history.origins[vote.key] for vote in votes}
    counts = question.count_subtask_votes(voted_items).sum(1, keepdims=True)  # (n_subtasks, 1, n_subtask_labels)
    shares = question.merge_subtasks(counts / np.maximum(counts.sum(2, keepdims=True), 1))[0]
    mean_rating = None
    if question.scale and shares[is_on_scale := np.isfinite(question.scale)].any():
        mean_rating = float(np.average(np.array(question.scale)[is_on_scale], weights=shares[is_on_scale]))
    never_offered = set.intersection(*(set(vote.not_offered) for vote in votes))
    return VoteGroupStats(
        number=number,
        rounds=sorted({origin.round for origin in origins if origin.round}),
        guideline_versions=sorted({origin.version for origin in origins if origin.version}),
        items=len(voted_items),
        votes=len(votes),
        annotators=len({vote.annotator for vote in votes}),
        alpha=compute_mean_alpha(task, voted_items),
        shares={
            label: share
            for label, share in zip(task.labels, shares.tolist(), strict=True)
            if label not in never_offered
        },
        mean=mean_rating,
    )


def estimate_difference(question: Question, pair: VersionPair) -> VersionDifference | None:
    """Test the label shares with Bonferroni's correction. A mean rating gets half of the error rate."""
    if (contrast := estimate_contrast(pair.votes, pair.is_new)) is None:
        return None
    labels = np.array(question.labels)[pair.is_offered].tolist()
    test_count = 1 if len(labels) == 2 and not question.is_multilabel else len(labels)
    error_rate = _FALSE_ALARM_RATE / (2 if question.scale else 1)
    margins = contrast.compute_margins(error_rate / test_count)
    shares = list(map(_build_interval, contrast.differences, margins, strict=True))
    mean = _estimate_mean_difference(np.array(question.scale), pair, error_rate) if question.scale else None
    return VersionDifference(
        items=contrast.item_count,
        shares=dict(zip(labels, shares, strict=True)),
        mean=mean,
        differs=any(estimate.low > 0 or estimate.high < 0 for estimate in filter(None, [*shares, mean])),
    )


def _estimate_mean_difference(scale: Floats, pair: VersionPair, error_rate: float) -> IntervalEstimate | None:
    """Compare the ratings on the scale. `scale` has shape (n_labels,), with NaN for an off-scale label."""
    scale_range = np.nanmax(scale) - np.nanmin(scale)
    ratings = ((scale - np.nanmin(scale)) / scale_range)[pair.is_offered][pair.votes.indicators.argmax(1)]
    rated = replace(pair, votes=replace(pair.votes, indicators=ratings[:, None])).select_rows(np.isfinite(ratings))
    if (contrast := estimate_contrast(rated.votes, rated.is_new)) is None:
        return None
    return _build_interval(scale_range * contrast.differences[0], scale_range * contrast.compute_margins(error_rate)[0])


def _build_interval(difference: float, margin: float) -> IntervalEstimate:
    return IntervalEstimate(value=difference, low=difference - margin, high=difference + margin)


def _get_width(difference: VersionDifference) -> float:
    return sum(estimate.high - estimate.low for estimate in difference.shares.values())
