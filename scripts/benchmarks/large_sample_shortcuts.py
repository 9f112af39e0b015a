"""Compare the approximations that large projects use with the exact computations, on 3,707 VADER sentences.

Each draw takes 3 of a sentence's 20 ratings, and is scored on the other 17. The features are hashed character n-grams.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from unittest.mock import patch

import numpy as np
from sklearn.feature_extraction.text import HashingVectorizer

from hjd_al.estimation.data import EncodedVotes, Evidence
from hjd_al.estimation.fitting import estimate_calibrated
from hjd_al.predictors.cross_fitting import predict_centered_out_of_fold
from hjd_al.predictors.ridge_head import HeadTrainer
from hjd_al.stats.metrics import compute_kl_divergence
from hjd_al.stats.posterior import normalize_rows
from hjd_al.stats.prediction_powered import PoolSample, estimate_pool_shares
from hjd_al.stats.smoothing import draw_vote_subsample
from hjd_al.stats.vote_arrays import VoteArrays
from hjd_al.util.arrays import Floats, Ints
from scripts.benchmarks.corpora import read_vader_signs
from scripts.benchmarks.harness import BenchmarkContext, main, print_row

FEATURE_COUNT = 512
VOTES_PER_ITEM = 3
TEST_ITEM_COUNT = 500
SHARES_SAMPLE_SIZE = 1000
_SIZE_LIMITS = (
    "hjd_al.estimation.hierarchical_model._MAX_PRELIMINARY_CELLS",
    "hjd_al.estimation.cross_validation._MAX_ITEMS",
    "hjd_al.estimation.cross_validation._MAX_SMALL_PROJECT_ITEMS",
    "hjd_al.stats.ridge._MAX_FLOAT64_SIZE",
    "hjd_al.stats.ridge._MIN_POOLED_LEVERAGE_ROWS",
)


def compare_updates(bench: BenchmarkContext) -> None:
    features, crowd_counts = _load_sentences(bench)
    names = ("KL of the MJDs", "KL of the predictor", "cross-validated gain of the models")
    results = np.zeros((2, bench.draw_count, len(names)))
    for seed in range(bench.draw_count):
        rng = np.random.default_rng(seed)
        order = rng.permutation(len(features))
        counts = draw_vote_subsample(crowd_counts[order], VOTES_PER_ITEM, rng)
        reference = normalize_rows(crowd_counts[order] - counts)
        with _remove_size_limits():
            results[0, seed] = _score_update(features[order], counts, reference)
        results[1, seed] = _score_update(features[order], counts, reference)
    print_row("", "exact", "approximate", "difference ± standard error")
    for name, exact, approximate in zip(names, *results.mT, strict=True):
        print_row(name, f"{exact.mean():.4f}", f"{approximate.mean():.4f}", _format_mean(approximate - exact, ".5f"))


def compare_shares(bench: BenchmarkContext) -> None:
    """Use the fewest folds already at 1,000 items, where they cost more than at the sizes that use them."""
    features, crowd_counts = _load_sentences(bench)
    true_shares = normalize_rows(crowd_counts).mean(0)
    print_row("folds", "coverage of the 95% intervals", "mean width")
    for fold_count in (10, 2):
        with patch("hjd_al.predictors.cross_fitting._MAX_FOLD_COUNT", fold_count):
            limits = np.array([_draw_share_limits(features, crowd_counts, seed) for seed in range(bench.draw_count)])
        is_covered = (limits[..., 0] <= true_shares) & (true_shares <= limits[..., 1])
        print_row(fold_count, _format_mean(is_covered.mean(1), ".1%"), f"{np.diff(limits).mean():.4f}")


def _score_update(features: Floats, counts: Ints, reference: Floats) -> tuple[float, float, float]:
    train_count = len(features) - TEST_ITEM_COUNT
    rows = np.arange(train_count)
    votes = EncodedVotes.from_counts(counts[rows])
    evidence = Evidence(votes, rows, np.ones(train_count, bool), features={"encoder": features[rows]})
    estimates = estimate_calibrated(evidence, rows % 5)
    assert estimates.cross_validation
    predictions = HeadTrainer(features[rows], rows).fit_mjds(estimates.mjds).predict(features[train_count:])
    return (
        compute_kl_divergence(reference[rows], estimates.mjds).mean(),
        compute_kl_divergence(reference[train_count:], predictions).mean(),
        estimates.cross_validation.models_gain.value,
    )


def _draw_share_limits(features: Floats, crowd_counts: Ints, seed: int) -> list[tuple[float, float]]:
    rng = np.random.default_rng(seed)
    rows = rng.choice(len(features), SHARES_SAMPLE_SIZE, replace=False)
    counts = rng.multinomial(VOTES_PER_ITEM, normalize_rows(crowd_counts[rows]))
    [predictions], _ = predict_centered_out_of_fold(features[rows], counts[None], np.ones(len(rows), bool), features)
    encoded = EncodedVotes.from_counts(counts)
    votes = VoteArrays(encoded.item_indices, encoded.annotator_indices, np.eye(3)[encoded.label_indices])
    sample = PoolSample(len(features), np.ones(len(rows)), np.ones(len(rows)), predictions, np.zeros(3))
    return [(share.low, share.high) for share in estimate_pool_shares(votes, sample)[0]]


def _load_sentences(bench: BenchmarkContext) -> tuple[Floats, Ints]:
    corpus = read_vader_signs(bench.data_directory)
    vectorizer = HashingVectorizer(analyzer="char_wb", ngram_range=(3, 5), n_features=FEATURE_COUNT, dtype=np.float32)
    features = vectorizer.transform([record.fields["text"] for record in corpus.records]).toarray()
    return features, corpus.count_reference_votes()


@contextmanager
def _remove_size_limits() -> Iterator[None]:
    with ExitStack() as stack:
        for name in _SIZE_LIMITS:
            stack.enter_context(patch(name, 10**9))
        yield


def _format_mean(values: Sequence[float] | Floats, number_format: str) -> str:
    return f"{np.mean(values):{number_format}} ± {np.std(values, ddof=1) / np.sqrt(len(values)):{number_format}}"


if __name__ == "__main__":
    main(__doc__, {"update": compare_updates, "shares": compare_shares})
