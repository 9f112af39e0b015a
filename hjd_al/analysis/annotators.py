"""Per-annotator statistics: vote counts, response times, agreement and quality flags."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cache, lru_cache
from statistics import fmean, median

import numpy as np
from scipy.special import bdtr

from hjd_al.estimation.vote_encoding import is_unanimous
from hjd_al.questions import Question, get_question
from hjd_al.questions.subtasks import Subtask
from hjd_al.schemas import AnnotatorFlag, AnnotatorReport, AnnotatorStats, IntervalEstimate
from hjd_al.stats.metrics import combine_estimates, estimate_proportion, estimate_wilson_proportion
from hjd_al.stats.peer_model import AnnotatorResponses, PeerModel
from hjd_al.stats.response_patterns import MIN_VOTES_TO_FLAG, classify_responses
from hjd_al.storage import Store
from hjd_al.storage.ledger import FinalAnswer
from hjd_al.task import Task, VotedItem, drop_top_up_votes, format_pseudonym
from hjd_al.util.arrays import Floats, Ints, Mask

_MIN_RESPONSE_SECONDS = 1.0
_MAX_CHARS_PER_SECOND = 150  # about 1,500 words a minute
_MAX_READ_CHARS = 1500  # annotators may read only the decisive part of a long item
_MIN_SAMPLE_SIZE = 6


def compute_mean_alpha(task: Task, voted_items: Sequence[VotedItem]) -> IntervalEstimate | None:
    """Return the mean Krippendorff's alpha of the first votes over the subtasks for which it is defined, or None."""
    question = get_question(task)
    counts = question.count_subtask_votes(drop_top_up_votes(voted_items))
    alphas = list(filter(None, map(question.compute_alpha, counts)))
    return combine_estimates(alphas) if alphas else None


class _PeerComparison:
    """Compares first votes on one subtask with the other counted first votes on the same items.

    `votes` are the first votes on `voted_items`, also those of excluded annotators, and `is_counted` marks the others.
    """

    def __init__(
        self,
        question: Question,
        subtask: Subtask,
        voted_items: Sequence[VotedItem],
        votes: Sequence[FinalAnswer],
        is_counted: Mask,
    ) -> None:
        get_label_index = cache(lambda answer: subtask.labels.index(subtask.get_label(answer)))
        counted_votes = []
        not_offered_votes = set()
        for row, voted_item in enumerate(voted_items):
            for vote in voted_item.votes:
                if subtask.is_answered_by(vote):
                    counted_votes.append((row, vote.annotator, get_label_index(vote.label)))
                else:
                    not_offered_votes.add((vote.item, vote.annotator))
        self._model = PeerModel(
            np.array(counted_votes, int).reshape(-1, 3),
            len(voted_items),
            len(subtask.labels),
            is_ordinal=bool(question.scale),
        )
        row_by_item = {voted_item.item.key: row for row, voted_item in enumerate(voted_items)}
        self._rows = np.array([row_by_item[vote.item] for vote in votes], int)
        self._labels = np.array([get_label_index(vote.label) for vote in votes], int)
        self._is_offered = np.array([(vote.item, vote.annotator) not in not_offered_votes for vote in votes], bool)
        # For each of `votes`, the share of the peers' votes that equal it, or NaN.
        self.agreement = np.where(
            self._is_offered, self._model.compute_agreement(self._rows, self._labels, is_counted), np.nan
        )
        self.mean_agreement = self._model.compute_mean_agreement()

    def get_responses(self, vote_indices: Ints, *, is_counted: bool) -> AnnotatorResponses:
        """Return the responses of the annotator who cast `vote_indices`."""
        indices = vote_indices[self._is_offered[vote_indices]]
        return self._model.compare_votes(self._rows[indices], self._labels[indices], is_counted=is_counted)[1]


def compute_annotator_stats(
    task: Task, store: Store, voted_items: Sequence[VotedItem], answers: Sequence[FinalAnswer]
) -> AnnotatorReport:
    """Return the figures of everyone in `answers`. It and `voted_items` are those of `store.ledger`."""
    question = get_question(task)
    annotators = store.annotators.list_all()
    excluded_keys = {annotator.key for annotator in annotators if annotator.excluded}
    voted_keys = {voted_item.item.key for voted_item in voted_items}
    first_votes = [answer for answer in answers if answer.label and not answer.is_top_up and answer.item in voted_keys]
    is_counted = np.array([vote.annotator not in excluded_keys for vote in first_votes], bool)
    first_voted_items = drop_top_up_votes(voted_items)
    comparisons = [
        _PeerComparison(question, subtask, first_voted_items, first_votes, is_counted) for subtask in question.subtasks
    ]
    mean_agreement = fmean(comparison.mean_agreement for comparison in comparisons)
    vote_agreement = np.ma.masked_invalid([comparison.agreement for comparison in comparisons]).mean(0).filled(np.nan)

    answers_by_annotator = defaultdict(list)
    for answer in answers:
        answers_by_annotator[answer.annotator].append(answer)
    vote_indices_by_annotator = defaultdict(list)
    for index, vote in enumerate(first_votes):
        vote_indices_by_annotator[vote.annotator].append(index)
    timed_items = store.items.get_items({answer.item for answer in answers if answer.seconds})
    reading_seconds = {
        item.key: min(len(item.content), _MAX_READ_CHARS) / _MAX_CHARS_PER_SECOND for item in timed_items
    }

    stats = []
    for annotator in (annotator for annotator in annotators if annotator.key in answers_by_annotator):
        annotator_answers = answers_by_annotator[annotator.key]
        votes = [answer for answer in annotator_answers if answer.label]
        vote_indices = np.array(vote_indices_by_annotator[annotator.key], int)
        agreement = _estimate_agreement(vote_agreement[vote_indices])
        pattern = None
        if len(vote_indices) >= MIN_VOTES_TO_FLAG:
            pattern = classify_responses(
                [
                    comparison.get_responses(vote_indices, is_counted=not annotator.excluded)
                    for comparison in comparisons
                ]
            )
        flags: list[AnnotatorFlag] = [pattern] if pattern and pattern != "consistent" else []
        stats.append(
            AnnotatorStats(
                pseudonym=format_pseudonym(annotator.key),
                name=annotator.name,
                votes=len(votes),
                skips=len(annotator_answers) - len(votes),
                skip_share=estimate_wilson_proportion(len(annotator_answers) - len(votes), len(annotator_answers)),
                seconds=_estimate_median([vote.seconds for vote in votes if vote.seconds]),
                agreement=agreement,
                flags=[*flags, "too fast"] if _is_too_fast(votes, reading_seconds) else flags,
                own_view=pattern == "consistent" and agreement is not None and agreement.high < mean_agreement,
                excluded=annotator.excluded,
            )
        )
    alpha = compute_mean_alpha(task, voted_items)
    return AnnotatorReport(
        people=stats, alpha=alpha, alpha_kind=question.alpha_kind, is_unanimous=is_unanimous(voted_items)
    )


def _estimate_agreement(vote_agreement: Floats) -> IntervalEstimate | None:
    """Return the mean of `vote_agreement`, shape (n_votes,), without its NaNs."""
    values = vote_agreement[~np.isnan(vote_agreement)]
    return estimate_proportion(values) if len(values) >= _MIN_SAMPLE_SIZE else None


def _is_too_fast(votes: Sequence[FinalAnswer], reading_seconds: dict[int, float]) -> bool:
    is_fast = [vote.seconds < max(_MIN_RESPONSE_SECONDS, reading_seconds[vote.item]) for vote in votes if vote.seconds]
    return len(is_fast) >= MIN_VOTES_TO_FLAG and sum(is_fast) > len(is_fast) / 2


def _estimate_median(values: list[float]) -> IntervalEstimate | None:
    """Return the median with a 95% interval from order statistics, or None for too few `values`."""
    if len(values) < _MIN_SAMPLE_SIZE:
        return None
    sorted_values = sorted(values)
    rank = _find_lower_median_rank(len(values))
    return IntervalEstimate(value=median(sorted_values), low=sorted_values[rank], high=sorted_values[-1 - rank])


@lru_cache(maxsize=1024)  # many annotators have the same count
def _find_lower_median_rank(sample_size: int) -> int:
    """Return the index of the order statistic below the 2.5% quantile of a fair binomial distribution."""
    return max(0, int(np.searchsorted(bdtr(np.arange(sample_size), sample_size, 0.5), 0.025)) - 1)
