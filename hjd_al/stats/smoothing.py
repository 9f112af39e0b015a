"""Smoothed vote counts: the `votes` estimator, and the baseline for the other estimators."""

from collections.abc import Callable

import numpy as np
from scipy.special import gammaln
lazy from scipy.optimize import minimize, minimize_scalar

from hjd_al.stats.metrics import compute_cross_entropy, compute_kl_divergence
from hjd_al.stats.posterior import Posterior, normalize_rows
from hjd_al.stats.ridge import aggregate_duplicates
from hjd_al.stats.scaled_dirichlet import ScaledDirichlet
from hjd_al.util.arrays import Floats, Ints, hash_rows

DEFAULT_CONCENTRATION = 5.0  # randomly sampled votes give 1 to 11 on the development data
_LOG_CONCENTRATION_SD = 1.0
_CONCENTRATION_BOUNDS = (0.1, 200)
# For ordinal smoothing: the kernel bandwidth in ranks, and the concentration.
_LOG_DEFAULTS = np.log([0.8, 1.0])
_LOG_BOUNDS = np.log([(0.2, 30), (0.01, 200)])
_MAX_SMOOTHED_VOTES = 3  # further votes add no mass to neighboring labels, so the smoothing vanishes
_VOTE_GRID_SIZE = 8  # 1 / KL is nearly linear in the votes per item, so a coarse grid interpolates well


def compute_label_shares(counts: Ints) -> Floats:
    """Return the overall label shares, (n_labels,), with the Jeffreys pseudo-count of 0.5 so that none is 0."""
    totals = counts.sum(0) + 0.5
    return np.asarray(totals / totals.sum())


def smooth_counts(counts: Ints, prior: Floats, concentration: float) -> Floats:
    """Return the Dirichlet posterior mean given `counts`, (n_items, n_labels), and the prior mean `prior`."""
    return np.asarray((counts + concentration * prior) / (counts.sum(1, keepdims=True) + concentration))


def smooth_ordinal_counts(counts: Ints, prior: Floats, bandwidth: float, concentration: float) -> Floats:
    """Smooth `counts`, (n_items, n_labels), with a `prior`-weighted Gaussian kernel and shrink toward `prior`."""
    ranks = np.arange(counts.shape[1])
    kernel = np.exp(-(((ranks[:, None] - ranks) / bandwidth) ** 2) / 2) - np.eye(len(ranks))
    kernel_weight = _MAX_SMOOTHED_VOTES / np.maximum(counts.sum(1, keepdims=True), _MAX_SMOOTHED_VOTES)
    scaled_counts = counts / (prior + kernel_weight * (prior @ kernel))
    return normalize_rows(prior * (scaled_counts + kernel_weight * (scaled_counts @ kernel) + concentration))


class DirichletSmoother:
    """Shrinks vote counts toward the overall label shares, with a concentration fitted by empirical Bayes."""

    def __init__(self, counts: Ints) -> None:
        self.label_shares = compute_label_shares(counts)

        def compute_loss(log_concentration: float) -> float:
            concentration = np.exp(log_concentration)
            log_likelihood = (
                gammaln(counts + concentration * self.label_shares) - gammaln(concentration * self.label_shares)
            ).sum()
            log_likelihood -= (gammaln(counts.sum(1) + concentration) - gammaln(concentration)).sum()
            return float(
                ((log_concentration - np.log(DEFAULT_CONCENTRATION)) / _LOG_CONCENTRATION_SD) ** 2 / 2 - log_likelihood
            )

        self.concentration = float(np.exp(minimize_scalar(compute_loss, bounds=(-3, 7), method="bounded").x))
        self.is_concentration_fixed = bool(len(counts)) and has_unanimity_deficit(
            counts, self.compute_posterior(np.zeros_like(counts))
        )
        if self.is_concentration_fixed:
            self.concentration = DEFAULT_CONCENTRATION

    def smooth_votes(self, counts: Ints, prior_shares: Floats | None = None) -> Floats:
        """Return smoothed probabilities for `counts`, shape (n_items, n_labels).

        `prior_shares`, shape (n_labels,) or (n_items, n_labels), replaces the overall label shares.
        """
        return smooth_counts(counts, self.label_shares if prior_shares is None else prior_shares, self.concentration)

    @staticmethod
    def smooth_with_oracle(counts: Ints, reference: Floats, first_counts: Ints | None = None) -> Floats:
        """Smooth `counts` with the parameters that minimize the cross-entropy against `reference`."""
        return smooth_nominal_with_oracle(counts, reference, first_counts)

    def compute_posterior(self, counts: Ints) -> Posterior:
        means = np.broadcast_to(self.label_shares, counts.shape)
        return ScaledDirichlet(counts, np.log(means), self.concentration * means)


class OrdinalSmoother(DirichletSmoother):
    """Kernel smoothing of ordinal votes, with bandwidth and concentration fitted by leave-one-out likelihood."""

    def __init__(self, counts: Ints) -> None:
        super().__init__(counts)
        items, labels = np.nonzero(counts)
        other_counts = counts[items] - np.eye(counts.shape[1], dtype=int)[labels]

        def compute_loss(log_parameters: Floats) -> float:
            probabilities = smooth_ordinal_counts(other_counts, self.label_shares, *np.exp(log_parameters))[
                np.arange(len(items)), labels
            ]
            return float(
                ((log_parameters - _LOG_DEFAULTS) ** 2).sum() / 2 - counts[items, labels] @ np.log(probabilities)
            )

        log_parameters = (
            _LOG_DEFAULTS
            if self.is_concentration_fixed
            else minimize(compute_loss, _LOG_DEFAULTS, bounds=_LOG_BOUNDS).x
        )
        self.bandwidth, self.kernel_concentration = map(float, np.exp(log_parameters))

    def smooth_votes(self, counts: Ints, prior_shares: Floats | None = None) -> Floats:
        return smooth_ordinal_counts(
            counts,
            self.label_shares if prior_shares is None else prior_shares,
            self.bandwidth,
            self.kernel_concentration,
        )

    @staticmethod
    def smooth_with_oracle(counts: Ints, reference: Floats, first_counts: Ints | None = None) -> Floats:
        return smooth_ordinal_with_oracle(counts, reference, first_counts)


def has_unanimity_deficit(counts: Ints, prior: Posterior, heterogeneity_factors: Floats | float = 1.0) -> bool:
    """Return whether far fewer items are unanimous than `prior` predicts (a prior predictive check).

    That indicates items selected by their votes, as in a data set of disputed items. Such votes agree less than any
    crowd does, so they cannot identify the concentration.

    Args:
        counts: Shape (n_items, n_labels).
        heterogeneity_factors: Shape (n_items, n_labels), or a scalar. Lowers the probability of unanimity where the
            annotators' effects differ.
    """
    vote_counts = counts.sum(1)
    has_multiple_votes = vote_counts > 1
    probabilities = normalize_rows(prior.draw_samples(np.random.default_rng(0), 20) * prior.exposure)
    unanimity_by_label: Floats = heterogeneity_factors * probabilities ** vote_counts[:, None]
    unanimity_probabilities = unanimity_by_label.mean(0).sum(1)[has_multiple_votes]
    unanimous_count = (counts.max(1) == vote_counts)[has_multiple_votes].sum()
    return bool(
        unanimous_count
        < min(
            unanimity_probabilities.sum() / 3,
            unanimity_probabilities.sum()
            - 2.5 * np.sqrt((unanimity_probabilities * (1 - unanimity_probabilities)).sum()),
        )
    )


def draw_vote_subsample(crowd_counts: Ints, vote_count: int, rng: np.random.Generator) -> Ints:
    """Draw `vote_count` votes per item from `crowd_counts`, shape (n_items, n_labels), without replacement."""
    drawn_counts = np.zeros_like(crowd_counts)
    for label in range(crowd_counts.shape[1]):
        drawn_counts[:, label] = rng.hypergeometric(
            crowd_counts[:, label], crowd_counts[:, label + 1 :].sum(1), vote_count - drawn_counts.sum(1)
        )
    return drawn_counts


def smooth_nominal_with_oracle(counts: Ints, reference: Floats, first_counts: Ints | None = None) -> Floats:
    """Smooth `counts` with the concentration that minimizes the cross-entropy against `reference`.

    Both have shape (n_items, n_labels). This uses the reference, so it is a baseline and never an estimate.
    `first_counts`, the same without top-up votes, gives the overall label shares.
    """
    shares = compute_label_shares(counts if first_counts is None else first_counts)
    distinct_counts, reference_sums = _sum_by_counts(counts, reference)

    def compute_loss(log_concentration: float) -> float:
        estimates = smooth_counts(distinct_counts, shares, np.exp(log_concentration))
        return float(-np.vdot(reference_sums, np.log(estimates)))

    result = minimize_scalar(
        compute_loss, bounds=np.log(_CONCENTRATION_BOUNDS), method="bounded", options={"xatol": 0.05}
    )
    return smooth_counts(counts, shares, np.exp(result.x))


def smooth_ordinal_with_oracle(counts: Ints, reference: Floats, first_counts: Ints | None = None) -> Floats:
    """Smooth `counts` with the bandwidth and concentration that minimize cross-entropy against `reference`.

    Both have shape (n_items, n_labels). This uses the reference, so it is a baseline and never an estimate.
    `first_counts`, the same without top-up votes, gives the overall label shares.
    """
    shares = compute_label_shares(counts if first_counts is None else first_counts)
    distinct_counts, reference_sums = _sum_by_counts(counts, reference)

    def compute_loss(log_parameters: Floats) -> float:
        estimates = smooth_ordinal_counts(distinct_counts, shares, *np.exp(log_parameters))
        return float(compute_cross_entropy(reference_sums, estimates).sum() / len(counts))

    result = minimize(compute_loss, _LOG_DEFAULTS, bounds=_LOG_BOUNDS, options={"gtol": 1e-4})
    return smooth_ordinal_counts(counts, shares, *np.exp(result.x))


def _sum_by_counts(counts: Ints, reference: Floats) -> tuple[Ints, Floats]:
    """Return the distinct rows of `counts`, and `reference` summed for each. Few votes give few distinct rows."""
    first_rows, _, reference_sums = aggregate_duplicates(hash_rows(counts), reference)
    return counts[first_rows], reference_sums


def simulate_smoothed_kl(
    reference: Floats,
    draw_counts: Callable[[int], Ints],
    max_votes: int,
    smooth: Callable[[Ints, Floats], Floats] = smooth_nominal_with_oracle,
) -> dict[int, float]:
    """Return the mean KL of smoothed votes from `reference`, shape (n_items, n_labels), by votes per item.

    Args:
        draw_counts: Maps a number of votes per item, up to `max_votes`, to vote counts.
        smooth: Maps those counts and `reference` to estimates.
    """
    estimates = {0: reference.mean(0)[None]} | {
        vote_count: smooth(draw_counts(vote_count), reference) for vote_count in _build_vote_count_grid(max_votes)
    }
    return {
        vote_count: float(compute_kl_divergence(reference, estimate).mean())
        for vote_count, estimate in estimates.items()
    }


def measure_smoothed_kl(
    crowd_counts: Ints, max_votes: int, smooth: Callable[[Ints, Floats], Floats], rng: np.random.Generator
) -> dict[int, float]:
    """Return the expected KL from a crowd of 0 to `max_votes` smoothed votes per item by annotators outside it.

    The votes are drawn from `crowd_counts`, shape (n_items, n_labels), so they are scored on its remaining votes. That
    cross-entropy has the same expectation as the cross-entropy of independent votes on the whole crowd.
    """
    reference = normalize_rows(crowd_counts)
    entropy = compute_cross_entropy(reference, reference).mean()
    kl_by_votes = {0: float(compute_kl_divergence(reference, reference.mean(0)[None]).mean())}
    for vote_count in _build_vote_count_grid(max_votes):
        drawn_counts = draw_vote_subsample(crowd_counts, vote_count, rng)
        remaining_shares = normalize_rows(crowd_counts - drawn_counts)
        kl_by_votes[vote_count] = float(
            compute_cross_entropy(remaining_shares, smooth(drawn_counts, remaining_shares)).mean() - entropy
        )
    return kl_by_votes


def _build_vote_count_grid(max_votes: int) -> list[int]:
    return sorted({round(count) for count in np.geomspace(1, max_votes, _VOTE_GRID_SIZE)})
