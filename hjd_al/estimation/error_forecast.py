"""Simulation from the fitted model: the MJDs' expected KL, its forecast, and the equivalent votes."""

from functools import partial

import numpy as np
from scipy.special import softmax

from hjd_al.estimation.hierarchical_model import DesignData, PriorFit
from hjd_al.estimation.posterior_summary import PosteriorPredictive
from hjd_al.schemas import IntervalEstimate
from hjd_al.stats.error_forecast import estimate_kl_at
from hjd_al.stats.metrics import compute_equivalent_votes, compute_kl_divergence
from hjd_al.stats.smoothing import draw_vote_subsample, simulate_smoothed_kl
from hjd_al.stats.vote_arrays import select_typical_items
from hjd_al.util.arrays import Floats, Ints, hash_rows

SIMULATED_CROWD_SIZE = 100
FORECAST_VOTE_COUNTS = (0, 1, 2, 3, 5, 7, 10, 15, 25)
_FORECAST_CELLS = 6000
_EQUIVALENCE_CELLS = 1500
_BASELINE_CELLS = 4000
_MIN_MINORITY_VOTES = 10  # with fewer votes outside the most common label, every estimate has a KL near 0
# These two were tuned on the development data, so that the median equivalent votes match the measured ones.
# The MJD is optimal for crowds drawn from its own model, so this share of its gain is lost on real ones.
_GAIN_DISCOUNT = 0.15
# The hyperprior favors low concentrations. Importance weights of concentration ** this offset that.
_CONCENTRATION_TILT = 0.8


def forecast_kl_by_votes(predictive: PosteriorPredictive) -> dict[int, float]:
    """Return the expected KL from a large crowd, by votes per item, by posterior predictive simulation.

    Draws a crowd for each item, subsamples votes from it, and estimates the crowd's distribution from them. The error
    from sampling few annotators is not included.
    """
    rng = np.random.default_rng(0)
    counts = predictive.evidence.counts
    average_annotators = predictive.population.average_over_types
    items = np.resize(rng.permutation(np.flatnonzero(counts.any(1))), max(100, _FORECAST_CELLS // counts.shape[1]))
    crowd_counts = rng.multinomial(
        SIMULATED_CROWD_SIZE,
        predictive.fit.compute_posterior_from_counts(predictive.design, items, counts[items]).draw_samples(rng, 1)[0],
    )

    def estimate_mjds(drawn_counts: Ints) -> Floats:
        """Compute each distinct (item, counts) row once, because most rows are duplicates in a small project."""
        row_hashes = hash_rows(np.column_stack([items, drawn_counts]))
        _, rows, inverse_indices = np.unique(row_hashes, return_index=True, return_inverse=True)
        posterior = predictive.fit.compute_posterior_from_counts(predictive.design, items[rows], drawn_counts[rows])
        return np.asarray(posterior.compute_mean()[inverse_indices])

    estimates = {
        vote_count: estimate_mjds(draw_vote_subsample(crowd_counts, vote_count, rng))
        for vote_count in FORECAST_VOTE_COUNTS
    }
    return {
        vote_count: float(
            compute_kl_divergence(
                average_annotators(crowd_counts / SIMULATED_CROWD_SIZE), average_annotators(mjds)
            ).mean()
        )
        for vote_count, mjds in estimates.items()
    }


def estimate_kl_and_equivalent_votes(
    predictive: PosteriorPredictive, mjds: Floats, votes_per_item: float, fit: PriorFit
) -> tuple[float, IntervalEstimate | None]:
    """Return the expected KL from a large crowd, and how many smoothed votes by new annotators have that KL.

    Each posterior draw has its own concentration, offset between the annotators and the crowd, and error of the gain.
    The equivalent number of votes is the median over the draws, with a 95% interval. It is None if nearly all votes are
    for one label.

    Args:
        mjds: Shape (n_items, n_labels).
        fit: The fit to the annotators' votes, before the adjustment for the target population.
    """
    counts = predictive.evidence.counts
    rng = np.random.default_rng(0)
    label_count = counts.shape[1]
    first_design = predictive.design.drop_top_up_votes()
    typical_items = np.flatnonzero(select_typical_items(counts.sum(1), first_design.evidence.counts.sum(1)))
    items = typical_items[: max(30, _EQUIVALENCE_CELLS // label_count)]
    mjd_draws = predictive.draw_mjds(items)
    kls = compute_kl_divergence(np.moveaxis(mjd_draws, 3, 1), mjds[items].T[:, None]).mean(-1)  # it sums over axis 1
    if counts.sum() - counts.sum(0).max() < _MIN_MINORITY_VOTES:
        return float(kls.mean()), None

    optimism, standard_error = _estimate_optimism(first_design, fit, typical_items)
    max_votes = max(50, round(20 * votes_per_item))
    equivalent_votes = []
    corrected_kls = kls + rng.normal(optimism, standard_error, kls.shape)
    for draws, draw_kls in zip(mjd_draws, corrected_kls, strict=True):
        sample = draws.reshape(-1, label_count)[: max(len(items), _BASELINE_CELLS // label_count)]
        baseline_kls = simulate_smoothed_kl(
            sample,
            partial(rng.multinomial, pvals=sample),
            max_votes,
            predictive.design.family.smoother_class.smooth_with_oracle,
        )
        gains = np.maximum(estimate_kl_at(baseline_kls, votes_per_item) - draw_kls, 0)
        vote_counts = (compute_equivalent_votes(kl, baseline_kls) for kl in draw_kls + _GAIN_DISCOUNT * gains)
        equivalent_votes += [max_votes if vote_count is None else vote_count for vote_count in vote_counts]
    weights = softmax([_CONCENTRATION_TILT * parameters.log_concentration for parameters in predictive.prior_samples])
    # The quantile of the expected KL. It is near the median, except for a small team, whose KL has a long tail.
    level = weights @ (corrected_kls > corrected_kls.mean(1, keepdims=True)).mean(1)
    low, value, high = np.quantile(
        equivalent_votes, [0.025, level, 0.975], weights=weights.repeat(kls.shape[1]), method="inverted_cdf"
    )
    return float(kls.mean()), IntervalEstimate(value=value, low=low, high=high)


def _estimate_optimism(design: DesignData, fit: PriorFit, items: Ints) -> tuple[float, float]:
    """Return by how much the model overstates its log-loss gain over smoothed votes, and the standard error of that.

    It is the gain that the model expects on left-out votes of `items`, minus the observed gain. The observed gain is
    in-sample, so it loses one unit of log-likelihood for each fitted weight, as in Akaike's criterion.
    """
    items = design.truncate_items(items)
    vote_indices = design.get_vote_indices(items)
    predictions = fit.predict_votes(design, vote_indices)
    effects = design.vote_effects[vote_indices]
    smoothed = design.family.smoother_class(design.evidence.counts[items]).smooth_votes(
        design.leave_one_out_statistics.counts[vote_indices]
    )
    log_ratios = predictions.compute_log_probabilities(effects.mean(0)) - np.log(smoothed)
    residuals = (
        np.exp(predictions.compute_log_probabilities(effects)) - np.eye(smoothed.shape[1])[predictions.label_indices]
    )
    differences = (residuals * log_ratios).sum(1)
    optimism = (differences.sum() + np.count_nonzero(fit.parameters.weights)) / len(vote_indices)
    return float(optimism), float(differences.std() / np.sqrt(len(vote_indices)))
