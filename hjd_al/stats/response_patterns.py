"""Classify one annotator's labels as dependent on the item, constant or random.

Every test of dependence conditions on the annotator's own label counts, so it is valid for a high or low threshold.
Uniform counts are evidence of random clicking only as far as no threshold explains them. The evidence of a question's
subtasks is pooled.
"""

from collections.abc import Sequence
from typing import Literal

import numpy as np
from scipy.special import bdtr, chdtrc, gammaln, logsumexp, ndtr, ndtri

from hjd_al.stats.peer_model import AnnotatorResponses
from hjd_al.util.arrays import Floats

type ResponsePattern = Literal["random", "one label", "consistent"]

MIN_VOTES_TO_FLAG = 20
_ONE_LABEL_SHARE = 0.95
_STRICT_LEVEL = 0.01
_LENIENT_LEVEL = 0.05
# Log Bayes factors for the flag: random clicking with any label shares, and with uniform ones.
_MIN_INDEPENDENCE_EVIDENCE = 2.0
_MIN_UNIFORM_EVIDENCE = 3.9
# An attentive annotator's dependence on the item, as a multiple of the peers' mean, which careless peers lower.
_STRENGTHS = np.array([-0.5, 0.2, 0.4, 0.7, 1.0, 1.3, 1.7, 2.2])
# Priors over `_STRENGTHS`: for any label shares, for typical ones and for atypical ones.
_GENERAL_PRIOR = np.array([2, 2, 3, 3, 3, 3, 2, 2]) / 20
_TYPICAL_PRIOR = np.array([0, 0, 0, 1, 1, 1, 1, 1]) / 5
_ATYPICAL_PRIOR = np.array([0, 0, 1, 1, 1, 1, 0, 0]) / 4
_SHIFTS = np.array([-1, -0.5, 0.5, 0.75, 1, 1.25, 1.5])  # of an annotator's thresholds, in standard deviations
_SHARE_PRIOR = (0.6, 0.3, 0.1)  # an attentive annotator's label shares are typical, shifted or arbitrary
_TYPICAL_CONCENTRATION, _SHIFTED_CONCENTRATION = 10.0, 200.0  # of the Dirichlet priors around those shares
_SCALING_ITERATIONS = 15


def classify_responses(subtasks: Sequence[AnnotatorResponses]) -> ResponsePattern | None:
    """Return the pattern of one annotator's votes, or None if the evidence is inconclusive."""
    subtasks = [subtask for subtask in subtasks if len(subtask.indicators) >= MIN_VOTES_TO_FLAG]
    if not subtasks:
        return None
    p_value = min(_compute_agreement_p_value(subtasks), _compute_association_p_value(subtasks))
    if p_value < _LENIENT_LEVEL:
        return "consistent" if p_value < _STRICT_LEVEL else None
    if _is_nearly_constant(subtasks):
        return "one label"
    log_likelihood_ratios = np.sum([_compute_log_likelihood_ratios(subtask) for subtask in subtasks], axis=0)
    is_random = (
        -logsumexp(log_likelihood_ratios, b=_GENERAL_PRIOR) > _MIN_INDEPENDENCE_EVIDENCE
        or _compute_uniform_evidence(subtasks, log_likelihood_ratios) > _MIN_UNIFORM_EVIDENCE
    )
    return "random" if is_random else None


def _compute_agreement_p_value(subtasks: Sequence[AnnotatorResponses]) -> float:
    """One-sided permutation test of the chosen labels' total score, by the normal approximation."""
    total = variance = 0.0
    for subtask in subtasks:
        indicators = subtask.indicators - subtask.indicators.mean(0)
        centered = subtask.scores - subtask.scores.mean(0)
        total += (indicators * centered).sum()
        variance += (indicators.T @ indicators * (centered.T @ centered)).sum() / (len(indicators) - 1)
    return float(ndtr(-total / np.sqrt(variance))) if variance > 1e-12 else 1.0


def _compute_association_p_value(subtasks: Sequence[AnnotatorResponses]) -> float:
    """Permutation test of any association with the peers' votes, by Satterthwaite's chi-squared approximation.

    It detects an annotator who systematically takes the minority's side.
    """
    statistic = mean = variance = 0.0
    for subtask in subtasks:
        is_used = subtask.label_counts > 0
        centered = subtask.item_effects - subtask.item_effects.mean(0)
        covariance = centered.T @ centered / (len(centered) - 1)
        degrees = is_used.sum() - 1
        statistic += (np.square(subtask.indicators.T @ centered).sum(1)[is_used] / subtask.label_counts[is_used]).sum()
        mean += degrees * np.trace(covariance)
        variance += 2 * degrees * np.square(covariance).sum()
    return float(chdtrc(2 * mean**2 / variance, 2 * mean * statistic / variance)) if mean > 1e-12 else 1.0


def _is_nearly_constant(subtasks: Sequence[AnnotatorResponses]) -> bool:
    """Test for almost no exceptions from the most frequent label, and clearly under a third of the peers' rate."""
    exception_count = int(sum(len(subtask.indicators) - subtask.label_counts.max() for subtask in subtasks))
    vote_counts = [len(subtask.indicators) for subtask in subtasks]
    peer_rate = sum((1 - subtask.peer_shares[:, subtask.label_counts.argmax()]).sum() for subtask in subtasks) / sum(
        vote_counts
    )
    return bool(
        exception_count <= (1 - _ONE_LABEL_SHARE) * max(vote_counts)
        and bdtr(exception_count, sum(vote_counts), peer_rate / 3) < _STRICT_LEVEL
    )


def _compute_log_likelihood_ratios(subtask: AnnotatorResponses) -> Floats:
    """Return the profile log-likelihood of each of `_STRENGTHS`, relative to a strength of 0.

    The annotator's weight for each label is fitted to their label counts by iterative scaling.
    """
    is_used = subtask.label_counts > 0
    indicators = subtask.indicators[:, is_used]
    counts = subtask.label_counts[is_used]
    probabilities = np.exp(_STRENGTHS[:, None, None] * subtask.scores[:, is_used])
    for _ in range(_SCALING_ITERATIONS):
        probabilities *= counts / probabilities.sum(1, keepdims=True)
        probabilities /= probabilities.sum(2, keepdims=True)
    return np.asarray(np.log((probabilities * indicators).sum(2)).sum(1) - counts @ np.log(counts / len(indicators)))


def _compute_uniform_evidence(subtasks: Sequence[AnnotatorResponses], log_likelihood_ratios: Floats) -> float:
    """Return the log Bayes factor of uniform clicking against attentive voting, from label counts and dependence.

    Uniform counts are weak evidence where the typical shares, or a shift of them, are nearly uniform too.
    """
    uniform = typical = arbitrary = 0.0
    shifted = np.zeros(len(_SHIFTS))
    for subtask in subtasks:
        counts = subtask.label_counts
        uniform -= counts.sum() * np.log(len(counts))
        typical += _compute_log_evidence(counts, _TYPICAL_CONCENTRATION * subtask.typical_shares + 0.1)
        shifted += [
            _compute_log_evidence(counts, _SHIFTED_CONCENTRATION * row + 0.1)
            for row in _compute_shifted_shares(subtask)
        ]
        arbitrary += _compute_log_evidence(counts, np.ones(len(counts)))
    count_evidence = [typical, logsumexp(shifted, b=1 / len(_SHIFTS)), arbitrary]
    dependence_evidence = logsumexp(log_likelihood_ratios, b=[_TYPICAL_PRIOR, _ATYPICAL_PRIOR, _ATYPICAL_PRIOR], axis=1)
    return float(uniform - logsumexp(count_evidence + dependence_evidence, b=_SHARE_PRIOR))


def _compute_shifted_shares(subtask: AnnotatorResponses) -> Floats:
    """Return the typical shares after each of `_SHIFTS` in a probit model: up the scale, or toward rarer labels."""
    shares = subtask.typical_shares
    order = np.arange(len(shares)) if subtask.is_ordinal else np.argsort(-shares)
    cumulative_shares = ndtr(ndtri(shares[order].cumsum()[:-1]) - _SHIFTS[:, None])
    return np.asarray(np.diff(cumulative_shares, prepend=0, append=1)[:, np.argsort(order)])


def _compute_log_evidence(counts: Floats, concentrations: Floats) -> float:
    """Return the log-probability of a sequence with these label `counts` under a Dirichlet prior."""
    total = concentrations.sum()
    return float(
        (gammaln(counts + concentrations) - gammaln(concentrations)).sum()
        + gammaln(total)
        - gammaln(total + counts.sum())
    )
