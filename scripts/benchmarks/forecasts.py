"""Check the advice of `status` and `plan` on recorded crowds: who votes, the votes for a target, and more items."""

from collections import Counter
from dataclasses import replace

import numpy as np

from hjd_al.config.sources import ENCODER_OUTPUTS
from hjd_al.estimation.estimates import Estimates, compute_mjd_precision
from hjd_al.estimation.fitting import estimate_calibrated
from hjd_al.models.encoders import stack_features
from hjd_al.predictors.doubling_gain import estimate_doubling_gain
from hjd_al.predictors.holdout_evaluation import compute_learning_curve
from hjd_al.predictors.ridge_head import HeadTrainer
from hjd_al.schemas import UpdateSummary
from hjd_al.stats.error_forecast import compare_next_votes, forecast_error_from_kl, forecast_kl
from hjd_al.stats.metrics import compute_cross_entropy
from hjd_al.stats.significance import should_collect_more_votes
from hjd_al.stats.smoothing import draw_vote_subsample
from hjd_al.util.arrays import Floats
from scripts.benchmarks.corpora import Corpus
from scripts.benchmarks.crowds import CROWDS
from scripts.benchmarks.harness import BenchmarkContext, main, print_row
from scripts.benchmarks.worth import Experiment, create_experiment, encode_corpus_votes

VOTES_PER_ITEM = 3
TEAM_ITEMS = 150
PILOT_ITEMS = 100
FIRST_SEED = 100  # of `more-items`; the rule for its verdict was changed after a run on lower seeds
TRAINING_ITEMS, HELD_OUT_ITEMS = 255, 45  # a campaign of 900 votes


def summarize_fit(experiment: Experiment, drawn: Corpus, *, forecast: bool = False) -> tuple[UpdateSummary, Estimates]:
    """Fit the votes of `drawn`. The forecasts come with the cross-validation, which two folds keep short."""
    evidence = replace(experiment.evidence, votes=encode_corpus_votes(drawn))
    estimates = estimate_calibrated(evidence, np.arange(len(drawn.records)) % 2 if forecast else None)
    summary = UpdateSummary(
        items=len(drawn.records),
        votes=int(evidence.counts.sum()),
        estimator="calibrated",
        explanations={},
        kl_by_votes=estimates.kl_by_votes,
        team=estimates.team,
        precision=compute_mjd_precision(estimates),
    )
    return summary, estimates


def measure_error(mjds: Floats, reference: Floats) -> float:
    return float(np.abs(mjds - reference)[np.arange(len(mjds)), mjds.argmax(1)].mean())


def format_mean(values: Floats) -> str:
    return f"{values.mean():.2f} ± {values.std(ddof=1) / np.sqrt(len(values)):.2f}"


def compare_who_votes(bench: BenchmarkContext) -> None:
    """Compare the forecast and the measured fall of the error in points, with standard errors, on DICES-350."""
    dices = create_experiment(bench, CROWDS["dices"](bench.data_directory), use_judge=True)
    print_row("Team", "Votes", "Team: forecast", "measured", "Guests: forecast", "measured")
    for team_size in (6, 12):
        results = []
        for seed in range(bench.draw_count):
            experiment = dices.sample_items(TEAM_ITEMS, seed)
            base = experiment.corpus.with_team(team_size, VOTES_PER_ITEM, seed)
            summary, estimates = summarize_fit(experiment, base, forecast=True)
            comparison = compare_next_votes(summary)
            assert comparison
            with_guests = experiment.corpus.with_team(team_size, VOTES_PER_ITEM, seed, comparison.guests)
            # With the same seed, each item's team votes are a prefix of these.
            complete = experiment.corpus.with_team(team_size, team_size, seed).records
            vote_counts = VOTES_PER_ITEM + np.diff(comparison.votes * np.arange(TEAM_ITEMS + 1) // TEAM_ITEMS)
            with_team = base.with_records(
                [replace(r, votes=r.votes[:count]) for r, count in zip(complete, vote_counts, strict=True)]
            )
            reference = with_guests.compute_reference()
            team_error, guest_error = (
                measure_error(summarize_fit(experiment, drawn)[1].mjds, reference) for drawn in (with_team, with_guests)
            )
            error = measure_error(estimates.mjds, reference)
            results.append(
                (
                    comparison.votes / 100,
                    comparison.error - comparison.team_error,
                    error - team_error,
                    comparison.error - comparison.guest_error,
                    error - guest_error,
                )
            )
        print_row(team_size, *map(format_mean, 100 * np.transpose(results)))


def check_target_votes(bench: BenchmarkContext) -> None:
    """Take a pilot's forecast error at 7 votes as the target, and compare it with the error at 7 votes."""
    print_row("Crowd", "Forecast", "Expected error then", "True error", "Expected error within 15% of the forecast")
    for name in ("chen", "dices"):
        full = create_experiment(bench, CROWDS[name](bench.data_directory), use_judge=True)
        results = []
        for seed in range(bench.draw_count):
            experiment = full.sample_items(PILOT_ITEMS, seed)
            pilot, _ = summarize_fit(
                experiment, experiment.corpus.with_drawn_votes(VOTES_PER_ITEM, seed), forecast=True
            )
            drawn = experiment.corpus.with_drawn_votes(7, seed)
            final, estimates = summarize_fit(experiment, drawn)
            assert final.precision
            true_error = measure_error(estimates.mjds, drawn.compute_reference())
            results.append((forecast_error_from_kl(pilot, forecast_kl(pilot, 7)), final.precision.error, true_error))
        forecasts, expected_errors, true_errors = 100 * np.transpose(results)
        close_count = (abs(expected_errors / forecasts - 1) <= 0.15).sum()
        print_row(
            name, *map(format_mean, (forecasts, expected_errors, true_errors)), f"{close_count} of {len(results)}"
        )


def check_more_items(bench: BenchmarkContext) -> None:
    """Count the verdicts by cross-validation and by the held-out set. Shuffled texts have nothing to teach.

    The true gain is the mean over the draws, on the whole crowd of the items that are not training items.
    """
    print_row("Crowd", "True gain", "Estimate", "Cross-validation: yes, no, unclear", "Held-out: yes, no, unclear")
    for name in ("chen", "dices", "vader"):
        experiment = create_experiment(bench, CROWDS[name](bench.data_directory), use_judge=False)
        features = stack_features({k: v for k, v in experiment.evidence.features.items() if k in ENCODER_OUTPUTS})
        crowd_counts = experiment.corpus.count_reference_votes()
        for is_shuffled in (False, True):
            verdicts = Counter[tuple[str, bool | None]]()
            gains = []
            for seed in range(FIRST_SEED, FIRST_SEED + bench.draw_count):
                rng = np.random.default_rng(seed)
                rows = rng.permutation(len(features))
                x = features[rng.permutation(rows) if is_shuffled else rows]
                counts = draw_vote_subsample(crowd_counts[rows], VOTES_PER_ITEM, rng)[None]
                ids = np.arange(TRAINING_ITEMS + HELD_OUT_ITEMS)
                train = ids[:TRAINING_ITEMS]
                doubling = estimate_doubling_gain(x[train], counts[:, train], counts[:, train], train, train % 5)
                step = compute_learning_curve(x[ids], counts[:, ids], ids, ids < len(train), ids, by_option=False)[
                    -1
                ].step
                assert doubling
                assert step
                verdicts["cv", should_collect_more_votes(doubling.gain)] += 1
                verdicts["held-out", should_collect_more_votes(step)] += 1
                reference = experiment.corpus.compute_reference()[rows[TRAINING_ITEMS:]]
                half_loss, full_loss = (
                    compute_cross_entropy(
                        reference, HeadTrainer(x[part], part).fit_votes(counts[0, part]).predict(x[TRAINING_ITEMS:])
                    ).mean()
                    for part in (train[: len(train) // 2], train)
                )
                gains.append((half_loss - full_loss, doubling.gain.value))
            true_gains, estimates = np.transpose(gains)
            print_row(
                name + " shuffled" * is_shuffled,
                f"{true_gains.mean():.3f} ± {true_gains.std(ddof=1) / np.sqrt(len(gains)):.3f}",
                f"{estimates.mean():.3f}, SD {estimates.std(ddof=1):.3f}",
                *(
                    ", ".join(str(verdicts[key, verdict]) for verdict in (True, False, None))
                    for key in ("cv", "held-out")
                ),
            )


if __name__ == "__main__":
    main(__doc__, {"who-votes": compare_who_votes, "target": check_target_votes, "more-items": check_more_items})
