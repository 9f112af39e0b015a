"""Compare encoders by the head's error on items without votes, as means and standard deviations over draws.

The estimator and the head run in-process on arrays. Designs were chosen on every third record, which is not scored.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from hjd_al.config.model_sets import INSTRUCTED_ENCODER, SENTENCE_MODEL
from hjd_al.estimation.data import Evidence
from hjd_al.estimation.hierarchical_model import fit_hierarchical_model
from hjd_al.estimation.posterior_summary import PosteriorPredictive
from hjd_al.estimation.target_population import AnnotatorSample
from hjd_al.evidence.encoder import stack_encoder_features
from hjd_al.predictors.ridge_head import HeadTrainer
from hjd_al.stats.metrics import compute_kl_divergence, compute_wasserstein_distance
from hjd_al.util.arrays import Floats, Ints, Mask
from scripts.benchmarks.corpora import Corpus
from scripts.benchmarks.crowds import CROWDS, read_stated_scores
from scripts.benchmarks.harness import BenchmarkContext, main, print_row
from scripts.benchmarks.lewidi import LEWIDI_SAMPLES
from scripts.benchmarks.worth import Experiment, create_experiment, encode_corpus_votes, select_evidence_rows

VOTED_ITEM_COUNT = 150
SMALL_VOTED_ITEM_COUNT = 50
DICES_ITEM_COUNT = 180
VOTES_PER_ITEM = 3
FOLD_COUNT = 5
ENCODERS = (SENTENCE_MODEL, INSTRUCTED_ENCODER)


def load_experiment(bench: BenchmarkContext, corpus: Corpus, encoder: str, *, use_judge: bool) -> Experiment:
    """Run the models, and restore the order of the records."""
    experiment = create_experiment(bench, corpus, use_judge=use_judge, encoder_model=encoder)
    row_by_id = {record.id: row for row, record in enumerate(experiment.corpus.records)}
    rows = np.array([row_by_id[record.id] for record in corpus.records])
    experiment.corpus = corpus
    experiment.evidence = select_evidence_rows(experiment.evidence, rows)
    return experiment


def remove_comparison(evidence: Evidence) -> Evidence:
    return replace(evidence, features={name: x for name, x in evidence.features.items() if name != "comparison"})


def estimate_mjds(evidence: Evidence, voted_corpus: Corpus, rows: Ints) -> Floats:
    """Return the MJDs of `rows`. The first of them are the records of `voted_corpus`, and the others have no votes."""
    train_mask = np.arange(len(rows)) < len(voted_corpus.records)
    evidence = replace(select_evidence_rows(evidence, rows), votes=encode_corpus_votes(voted_corpus), train=train_mask)
    model = fit_hierarchical_model(evidence)
    prior = model.adjust_for_population(model.fit)
    predictive = PosteriorPredictive(model.design, prior, AnnotatorSample(model).population, (), 0)
    return predictive.compute_mjds(np.arange(len(rows)))


def predict_rows(evidence: Evidence, mjds: Floats, rows: Ints, test_rows: Ints) -> Floats:
    """Fit the head to the `mjds` of `rows`, and return its predictions for `test_rows`."""
    features = stack_encoder_features(evidence)
    return HeadTrainer(features[rows], evidence.text_hashes[rows]).fit_mjds(mjds).predict(features[test_rows])


def get_scored_mask(corpus: Corpus) -> Mask:
    return np.arange(len(corpus.records)) % 3 > 0


def draw_split(corpus: Corpus, voted_count: int, seed: int) -> tuple[Corpus, Ints, Ints]:
    """Return the voted records, the rows of those and then of the pool, and the test rows."""
    rng = np.random.default_rng(seed)
    test_rows = rng.choice(np.flatnonzero(get_scored_mask(corpus)), len(corpus.records) // 5, replace=False)
    rows = rng.permutation(np.setdiff1d(np.arange(len(corpus.records)), test_rows))
    voted_corpus = corpus.with_records([corpus.records[row] for row in rows[:voted_count]])
    return voted_corpus.with_drawn_votes(VOTES_PER_ITEM, seed), rows, test_rows


def format_draws(values: Floats, format_spec: str = ".3f") -> str:
    return f"{values.mean():{format_spec}} ± {values.std(ddof=1):{format_spec}}"


def compare_encoders(name: str, bench: BenchmarkContext) -> None:
    """The head learns from up to 150 voted items, and from the default judge on up to as many others."""
    corpus = CROWDS[name](bench.data_directory)
    if name == "dices":  # its texts are long
        corpus = corpus.sample_items(DICES_ITEM_COUNT)
    voted_count = min(VOTED_ITEM_COUNT, len(corpus.records) // 2)
    reference = corpus.compute_reference()
    minilm, instructed = (load_experiment(bench, corpus, encoder, use_judge=True).evidence for encoder in ENCODERS)
    variants = {"MiniLM, fields concatenated": remove_comparison(minilm), "the default": instructed}
    if "comparison" in minilm.features:
        variants["MiniLM, fields compared"] = minilm
    errors_by_variant = {}
    for variant, evidence in variants.items():
        errors = []
        for seed in range(bench.draw_count):
            voted_corpus, rows, test_rows = draw_split(corpus, voted_count, seed)
            rows = rows[: 2 * voted_count]
            mjds = estimate_mjds(evidence, voted_corpus, rows)
            predictions = predict_rows(evidence, mjds, rows, test_rows)
            has_reference = np.array([bool(record.reference_counts) for record in voted_corpus.records])
            scored_corpus = voted_corpus.with_records([r for r in voted_corpus.records if r.reference_counts])
            mjd_kl = compute_kl_divergence(scored_corpus.compute_reference(), mjds[:voted_count][has_reference])
            errors.append((compute_kl_divergence(reference[test_rows], predictions).mean(), mjd_kl.mean()))
        errors_by_variant[variant] = kl, mjd_kls = np.transpose(errors)
        change = kl / next(iter(errors_by_variant.values()))[0] - 1
        print_row(name, variant, format_draws(kl), format_draws(change, ".0%"), f"voted items {mjd_kls.mean():.3f}")


def compare_distillation(name: str, bench: BenchmarkContext) -> None:
    """With 50 voted items and stated scores for the pool, distill on 50 other items or on 300, as an update would."""
    corpus = CROWDS[name](bench.data_directory)
    reference = corpus.compute_reference()
    evidence = load_experiment(bench, corpus, INSTRUCTED_ENCODER, use_judge=False).evidence
    stated_scores = read_stated_scores(bench.data_directory, name)
    scores = np.array([stated_scores[record.id] / stated_scores[record.id].sum() for record in corpus.records])
    evidence = replace(evidence, scores={"stated": np.log(np.maximum(scores, 1e-4))})
    errors = []
    for seed in range(bench.draw_count):
        voted_corpus, rows, test_rows = draw_split(corpus, SMALL_VOTED_ITEM_COUNT, seed)
        mjds = estimate_mjds(evidence, voted_corpus, rows)
        counts = [SMALL_VOTED_ITEM_COUNT * factor for factor in (1, 2, 6)]
        predictions = [predict_rows(evidence, mjds[:count], rows[:count], test_rows) for count in counts]
        errors.append([compute_kl_divergence(reference[test_rows], values).mean() for values in predictions])
    print_row(name, "distilled on 0, 50 and 250 items", *map(format_draws, np.transpose(errors)))


def cross_validate_ratings(name: str, encoder: str, bench: BenchmarkContext) -> None:
    """Cross-validate with every rating of the training items and no LLM. The spread is that over the folds."""
    corpus = LEWIDI_SAMPLES[name](bench.data_directory)
    reference = corpus.compute_reference()
    folds = np.random.default_rng(0).permutation(len(reference)) % FOLD_COUNT
    full_evidence = load_experiment(bench, corpus, encoder, use_judge=False).evidence
    variants = {"fields compared": full_evidence}
    if encoder == SENTENCE_MODEL:
        variants["fields concatenated"] = remove_comparison(full_evidence)
    for variant, evidence in variants.items():
        assert evidence.scale is not None
        distances = []
        for fold in range(FOLD_COUNT):
            rows = np.flatnonzero(folds != fold)
            test_rows = np.flatnonzero((folds == fold) & get_scored_mask(corpus))
            records = [replace(corpus.records[row], votes=corpus.records[row].reference_votes) for row in rows]
            mjds = estimate_mjds(evidence, corpus.with_records(records), rows)
            predictions = predict_rows(evidence, mjds, rows, test_rows)
            distances.append(compute_wasserstein_distance(reference[test_rows], predictions, evidence.scale).mean())
        print_row(name, encoder, variant, format_draws(np.array(distances), ".2f"))


if __name__ == "__main__":
    main(
        __doc__,
        {name: partial(compare_encoders, name) for name in ("vader", "commonsense", "convabuse", "dices")}
        | {f"distil-{name}": partial(compare_distillation, name) for name in ("vader", "commonsense")}
        | {name: partial(cross_validate_ratings, name, INSTRUCTED_ENCODER) for name in LEWIDI_SAMPLES}
        | {f"{name}-minilm": partial(cross_validate_ratings, name, SENTENCE_MODEL) for name in LEWIDI_SAMPLES},
    )
