"""KL and interval coverage for items without votes, by the sources that scored them.

In each draw, 150 items get 3 votes each and every source's scores, and 100 others are predicted. The stated scores are
model-labelled. The estimator runs in-process on arrays, and no vote on a predicted item is an input.
"""

from collections import defaultdict
from dataclasses import replace
from functools import partial

import numpy as np

from hjd_al.estimation.data import Evidence, LevelSources
from hjd_al.estimation.fitted_model import FittedModel
from hjd_al.estimation.fitting import estimate_calibrated
from hjd_al.estimation.hierarchical_model import DesignData
from hjd_al.estimation.unvoted_items import UnvotedItemModel, select_unvoted_rows
from hjd_al.models.encoders import stack_features
from hjd_al.predictors.ridge_head import HeadTrainer
from hjd_al.stats.metrics import compute_kl_divergence
from hjd_al.stats.posterior import normalize_rows
from hjd_al.util.arrays import Floats, Ints
from scripts.benchmarks.corpora import Corpus
from scripts.benchmarks.crowds import CROWDS, STATED_SCORE_FILES, read_stated_scores, split_development_items
from scripts.benchmarks.harness import BenchmarkContext, main, print_row
from scripts.benchmarks.worth import VOTES_PER_ITEM, create_experiment, encode_corpus_votes, select_evidence_rows

VOTED_ITEM_COUNT = 150
PREDICTED_ITEM_COUNT = 100
STATED = "stated"
TEXT_SOURCES = ("encoder", "characters")
SOURCE_SETS = {
    "the text alone": TEXT_SOURCES,
    "with the judge": (*TEXT_SOURCES, "judge"),
    "with stated scores": (*TEXT_SOURCES, STATED),
}
_SIMULATED_CROWDS = 80
_MIN_STATED_PROBABILITY = 0.005  # a stated 0% would give an infinite KL


def add_stated_scores(bench: BenchmarkContext, name: str, corpus: Corpus, evidence: Evidence) -> Evidence:
    scores_by_id = read_stated_scores(bench.data_directory, name)
    probabilities = normalize_rows(np.array([scores_by_id[record.id] for record in corpus.records]))
    return replace(evidence, scores=evidence.scores | {STATED: np.log(np.maximum(probabilities, 1e-4))})


def list_scored_rows(bench: BenchmarkContext, name: str, corpus: Corpus, *, development: bool) -> Ints:
    """Return the rows of `corpus` in the development third, or else in the other two thirds."""
    part = split_development_items(CROWDS[name](bench.data_directory))[0 if development else 1]
    return np.flatnonzero(np.isin([record.id for record in corpus.records], [record.id for record in part.records]))


def score_draw(
    corpus: Corpus, evidence: Evidence, scored_rows: Ints, seed: int, team_size: int = 0
) -> dict[str, tuple[float, ...]]:
    """Return, by method, the KL and, with intervals, the measured and the simulated coverage, and the two errors."""
    rng = np.random.default_rng(seed)
    test_rows = rng.permutation(scored_rows)[:PREDICTED_ITEM_COUNT]
    other_rows = rng.permutation(np.setdiff1d(np.arange(len(corpus.records)), test_rows))[: 2 * VOTED_ITEM_COUNT]
    drawn = (
        corpus.with_team(team_size, VOTES_PER_ITEM, seed)
        if team_size
        else corpus.with_drawn_votes(VOTES_PER_ITEM, seed)
    )
    reference_counts = (drawn if team_size else corpus).count_reference_votes()[test_rows]
    reference, reference_sizes = normalize_rows(reference_counts), reference_counts.sum(1)
    # As in an update, the head is also distilled on as many items without votes as there are with votes.
    training = replace(
        select_evidence_rows(evidence, other_rows),
        votes=encode_corpus_votes(drawn.with_records([drawn.records[row] for row in other_rows[:VOTED_ITEM_COUNT]])),
        train=np.arange(len(other_rows)) < VOTED_ITEM_COUNT,
        level_sources=LevelSources(("judge", STATED)),
    )
    estimates = estimate_calibrated(training, None)
    model = UnvotedItemModel(estimates.models[0])
    features = stack_features({name: evidence.features[name] for name in TEXT_SOURCES if name in evidence.features})
    head = HeadTrainer(features[other_rows], training.text_hashes).fit_mjds(estimates.mjds)
    head_mjds = head.predict(features[test_rows])

    def score_sources(sources: tuple[str, ...], *, refit: bool = True) -> tuple[float, ...]:
        test_evidence = select_unvoted_rows(evidence, test_rows, sources)
        summary = (model if refit else model.model).predict_mjds(test_evidence)
        mjds = model.combine_with_predictor(test_evidence, head_mjds) if refit else summary.mjds
        low, high = np.minimum(summary.intervals[..., 0], mjds), np.maximum(summary.intervals[..., 1], mjds)
        fitted_model = model.restrict_to_sources(model.list_item_sources(test_evidence)[0]) if refit else model.model
        simulated = simulate_crowds(fitted_model, test_evidence, reference_sizes, rng)
        cells = np.arange(len(mjds)), mjds.argmax(1)
        return (
            float(compute_kl_divergence(reference, mjds).mean()),
            *(float(((low <= shares) & (shares <= high)).mean()) for shares in (reference, simulated)),
            float(summary.expected_errors[cells].mean()),
            float(abs(mjds - reference)[cells].mean()),
        )

    stated = normalize_rows(np.maximum(np.exp(evidence.scores[STATED][test_rows]), _MIN_STATED_PROBABILITY))
    return {
        "stated scores, uncalibrated": (float(compute_kl_divergence(reference, stated).mean()),),
        **{name: score_sources(sources) for name, sources in SOURCE_SETS.items()},
        "with the judge, not refitted": score_sources(SOURCE_SETS["with the judge"], refit=False),
    }


def simulate_crowds(model: FittedModel, evidence: Evidence, crowd_sizes: Ints, rng: np.random.Generator) -> Floats:
    """Draw the label shares of finite crowds from the posterior, shape (n_draws, n_items, n_labels).

    The intervals are for a large crowd, so even calibrated ones cover a small crowd's shares less often than 90%.
    """
    no_effects = np.zeros(evidence.votes.is_offered.shape)
    design = DesignData.from_transform(evidence, model.transform, model.neutral_shares, no_effects)
    mjd_draws = model.build_posteriors(design, evidence.votes)[0].draw_mjds(
        np.arange(len(crowd_sizes)), _SIMULATED_CROWDS
    )
    return normalize_rows(rng.multinomial(crowd_sizes, np.concatenate(mjd_draws)))


def print_scores(name: str, draws: list[dict[str, tuple[float, ...]]]) -> None:
    scores_by_method = defaultdict(list)
    for draw in draws:
        for method, scores in draw.items():
            scores_by_method[method].append(scores)
    for method, rows in scores_by_method.items():
        columns = zip(np.transpose(rows), (".3f", ".1%", ".1%", ".1%", ".1%"), strict=False)
        print_row(name, method, *(f"{values.mean():{spec}} ± {values.std(ddof=1):{spec}}" for values, spec in columns))


def compare_sources(name: str, bench: BenchmarkContext, *, team_size: int = 0, development: bool = False) -> None:
    experiment = create_experiment(bench, CROWDS[name](bench.data_directory), use_judge=True)
    corpus, evidence = experiment.corpus, experiment.evidence
    evidence = add_stated_scores(bench, name, corpus, evidence)
    rows = list_scored_rows(bench, name, corpus, development=development)
    print_row("Crowd", "Estimate", "KL", "90% intervals cover", "If calibrated", "Expected error", "Measured error")
    print_scores(name, [score_draw(corpus, evidence, rows, seed, team_size) for seed in range(bench.draw_count)])


if __name__ == "__main__":
    main(
        __doc__,
        {name: partial(compare_sources, name) for name in STATED_SCORE_FILES}
        | {"dices-team": partial(compare_sources, "dices", team_size=3)}
        | {f"{name}-development": partial(compare_sources, name, development=True) for name in STATED_SCORE_FILES},
    )
