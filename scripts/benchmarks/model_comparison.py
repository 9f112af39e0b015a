"""Check `compare-models` against published figures, and its intervals and worth against other voters."""

import csv
import json
import resource
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from hjd_al.analysis.model_comparison import MIN_PROBABILITY, ModelComparer
from hjd_al.estimation.data import EncodedVotes
from hjd_al.project import Project
from hjd_al.questions import Question, get_question
from hjd_al.stats.calibration import build_calibration_features, calibrate_out_of_fold
from hjd_al.stats.metrics import compute_cross_entropy, compute_equivalent_votes
from hjd_al.stats.posterior import normalize_rows
from hjd_al.stats.smoothing import draw_vote_subsample, measure_smoothed_kl, smooth_counts
from hjd_al.stats.vote_arrays import VoteArrays
from hjd_al.task import Task
from hjd_al.util.arrays import Floats, Ints
from scripts.benchmarks import crowds
from scripts.benchmarks.corpora import Corpus
from scripts.benchmarks.harness import BenchmarkContext, main, print_row
from scripts.cli_helpers import run_hjd_al, run_hjd_al_json, write_jsonl

_VOTES_PER_ITEM = 3
_SAMPLE_SIZE = 250
_MIN_CROWD_SIZE = 20
_COMMONSENSE_LABELS = ["disagree", "agree"]
# The winning rate and the advantage probability at epsilon 0.1, from Calderon, Reichart and Dror (2025).
_PUBLISHED_MODELS = ("gemini_flash", "gemini_pro", "gpt-4o", "llama-31", "gpt-4o-mini", "mistral-v03")
_PUBLISHED_FIGURES = {
    "wax": ((0.38, 0.69), (0.50, 0.74), (0.50, 0.73), (0.00, 0.57), (0.00, 0.59), (0.00, 0.50)),
    "cebab_stars": ((0.60, 0.82), (0.80, 0.87), (0.90, 0.90), (0.60, 0.85), (0.90, 0.89), (0.50, 0.83)),
}


def run_alt_test(context: BenchmarkContext) -> None:
    print_row("set", "model", "winning rate", "published", "advantage probability", "published")
    for name, figures in _PUBLISHED_FIGURES.items():
        people, models = (
            json.loads((context.data_directory / f"alt-test/{name}/{source}_annotations.json").read_text("utf-8"))
            for source in ("human", "llm")
        )
        labels = sorted({str(label) for answers in (*people.values(), *models.values()) for label in answers.values()})
        item_ids = sorted({item_id for answers in people.values() for item_id in answers})
        directory = _create_project(context, name, labels, "rating" if name == "cebab_stars" else "choice")
        items = ({"id": item_id, "text": item_id} for item_id in item_ids)  # the sets have no texts
        run_hjd_al("-C", directory, "add", write_jsonl(directory / "items.jsonl", items))
        votes = (
            {"item_id": item_id, "annotator": annotator, "label": label}
            for annotator, answers in people.items()
            for item_id, label in answers.items()
        )
        run_hjd_al("-C", directory, "add-votes", write_jsonl(directory / "votes.jsonl", votes))
        for model, answers in models.items():
            rows = ({"item_id": item_id, "label": label} for item_id, label in answers.items())
            run_hjd_al("-C", directory, "add-scores", write_jsonl(directory / "labels.jsonl", rows), "--name", model)
        results = run_hjd_al_json("-C", directory, "compare-models")["models"]
        for model, (winning_rate, advantage) in zip(_PUBLISHED_MODELS, figures, strict=True):
            result = results[model]
            print_row(name, model, result["winning_rate"], winning_rate, result["advantage_probability"], advantage)


def measure_speed(context: BenchmarkContext) -> None:
    """Time the command on all votes and all 44 models of the commonsense set."""
    corpus, probabilities_by_model = _read_commonsense(context.data_directory)
    directory = _create_project(context, "commonsense", _COMMONSENSE_LABELS)
    with Project(directory) as project:
        project.add({"id": record.id, "text": record.fields["statement"]} for record in corpus.records)
        project.add_votes(
            {"item_id": record.id, "annotator": vote.annotator, "label": vote.label}
            for record in corpus.records
            for vote in record.reference_votes
        )
        for name, probabilities in probabilities_by_model.items():
            rows = (
                {"item_id": record.id, **dict(zip(corpus.labels, row, strict=True))}
                for record, row in zip(corpus.records, probabilities.tolist(), strict=True)
            )
            project.add_scores(rows, name)
    start = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    result = run_hjd_al_json("-C", directory, "compare-models")
    seconds = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - start
    print_row("models", "items", "votes", "CPU seconds")
    print_row(len(result["models"]), result["items"], result["votes"], seconds)


def measure_coverage(context: BenchmarkContext) -> None:
    """Draw items and votes from the commonsense set, and count the paired intervals that hold the true difference.

    The true difference is that on all items and votes, with the calibration fitted to them too.
    """
    corpus, probabilities_by_model = _read_commonsense(context.data_directory)
    question = _get_question(corpus)
    counts = corpus.count_reference_votes()
    models = {name: values[None] for name, values in probabilities_by_model.items() if np.isfinite(values).all()}
    truth = _create_comparer(question, counts).compare_models(models).models
    print_row("items", "draws", "log-loss", "accuracy", "calibrated log-loss", "calibrated accuracy")
    draw_count = 10 * context.draw_count
    for item_count in (50, _SAMPLE_SIZE):
        rng = np.random.default_rng(item_count)
        is_covered = []
        for _ in range(draw_count):
            rows = rng.integers(len(counts), size=item_count)
            pair = {name: models[name][:, rows] for name in rng.choice(list(models), 2, replace=False).tolist()}
            comparer = _create_comparer(question, draw_vote_subsample(counts[rows], _VOTES_PER_ITEM, rng))
            (best_name, _), (name, scores) = comparer.compare_models(pair).models.items()
            is_covered.append(
                [
                    interval.low <= getattr(truth[name], metric) - getattr(truth[best_name], metric) <= interval.high
                    for metric, interval in (scores.against_best or {}).items()
                ]
            )
        print_row(item_count, draw_count, *np.mean(is_covered, axis=0).tolist())


def measure_worth(context: BenchmarkContext) -> None:
    """Compare the reported worth and ceiling, from 3 votes per item, with those measured on the other voters.

    The worth is measured against the best smoothing: by squared error, as it is defined, and by KL, as in `status`.
    """
    print_row("crowd", "model", "by KL", "by squared error", "reported quartiles", "in interval", "ceiling", "crowd's")
    for name, corpus, stated in _iter_scored_crowds(context.data_directory):
        question = _get_question(corpus)
        counts = corpus.count_reference_votes()
        reference = normalize_rows(counts)
        entropy = compute_cross_entropy(reference, reference).mean()
        rng = np.random.default_rng(0)
        max_votes = min(50, int(counts.sum(1).min()) * 3 // 4)
        smooth = question.smoother_class.smooth_with_oracle
        baseline = measure_smoothed_kl(np.tile(counts, (20, 1)), max_votes, smooth, rng)
        baseline_errors = {
            vote_count: _measure_smoothed_error(np.tile(counts, (20, 1)), vote_count, rng) for vote_count in baseline
        }
        models = {"stated": stated, "plain labels": np.eye(stated.shape[1])[stated.argmax(1)]}
        for model, probabilities in models.items():
            features = build_calibration_features(np.log(np.maximum(probabilities, MIN_PROBABILITY)), None)
            kls, errors, worths, ceilings = [], [], [], []
            for _ in range(context.draw_count):
                drawn = draw_vote_subsample(counts, _VOTES_PER_ITEM, rng)
                comparison = _create_comparer(question, drawn).compare_models({model: probabilities[None]})
                calibrated = calibrate_out_of_fold(features, normalize_rows(drawn), np.arange(len(drawn)) % 5)
                kls.append(compute_cross_entropy(normalize_rows(counts - drawn), calibrated).mean() - entropy)
                errors.append(_compute_squared_error(counts - drawn, calibrated))
                worth, ceiling = comparison.models[model].worth, comparison.ceiling
                assert worth is not None
                assert ceiling is not None
                worths.append([worth.low, worth.value, worth.high])
                ceilings.append([ceiling.log_loss, ceiling.accuracy])
            by_kl = compute_equivalent_votes(float(np.mean(kls)), baseline) or np.inf
            measured = compute_equivalent_votes(float(np.mean(errors)), baseline_errors) or np.inf
            low, value, high = np.transpose(worths)
            coverage = ((low <= measured) & (measured <= high)).mean()
            crowd_ceiling = [entropy, reference.max(1).mean()]
            ceiling_cells = np.round([np.mean(ceilings, 0), crowd_ceiling], 3)
            print_row(
                name, model, by_kl, measured, np.percentile(value, [25, 50, 75]).round(1), coverage, *ceiling_cells
            )


def _measure_smoothed_error(counts: Ints, vote_count: int, rng: np.random.Generator) -> float:
    """Return the squared error of `vote_count` smoothed votes on the other voters, with the best concentration."""
    drawn = draw_vote_subsample(counts, vote_count, rng)
    shares = normalize_rows(counts).mean(0)
    return min(
        _compute_squared_error(counts - drawn, smooth_counts(drawn, shares, concentration))
        for concentration in np.geomspace(0.1, 30, 20)
    )


def _compute_squared_error(counts: Ints, probabilities: Floats) -> float:
    """Return an unbiased estimate of the mean squared distance from the distributions behind `counts`."""
    shares = normalize_rows(counts)
    return float((((probabilities - shares) ** 2).sum(1) - (1 - (shares**2).sum(1)) / (counts.sum(1) - 1)).mean())


def _iter_scored_crowds(data_directory: Path) -> Iterator[tuple[str, Corpus, Floats]]:
    for name in crowds.STATED_SCORE_FILES:
        corpus = crowds.split_development_items(crowds.CROWDS[name](data_directory))[1]
        corpus = corpus.with_records([r for r in corpus.records if sum(r.reference_counts.values()) >= _MIN_CROWD_SIZE])
        scores = crowds.read_stated_scores(data_directory, name)
        yield name, corpus, normalize_rows(np.array([scores[record.id] for record in corpus.records]))


def _read_commonsense(data_directory: Path) -> tuple[Corpus, dict[str, Floats]]:
    """Return all statements, and each model's (n_items, 2) probabilities, which are NaN where it gave none."""
    corpus = crowds.read_commonsense(data_directory, scored_only=False)
    with (data_directory / "commonsense/model_probabilities.csv").open(encoding="utf-8", newline="") as file:
        rows = {row.pop("statement_id"): row for row in csv.DictReader(file)}
    values = np.array([[cell or "nan" for cell in rows[record.id].values()] for record in corpus.records], float)
    return corpus, dict(zip(next(iter(rows.values())), np.stack([1 - values.T, values.T], -1), strict=True))


def _get_question(corpus: Corpus) -> Question:
    return get_question(Task(question="Which label?", fields=("text",), labels=corpus.labels))


def _create_comparer(question: Question, counts: Ints) -> ModelComparer:
    votes = EncodedVotes.from_counts(counts)
    arrays = VoteArrays(votes.item_indices, votes.annotator_indices, np.eye(counts.shape[1])[votes.label_indices])
    return ModelComparer(question, arrays, np.arange(len(counts)), epsilon=0.1, seed=0)


def _create_project(context: BenchmarkContext, name: str, labels: list[str], kind: str = "choice") -> Path:
    directory = context.create_empty_directory(name)
    task = ["--kind", kind, "--labels", ",".join(labels), "--fields", "text", "--question", "Which label?"]
    run_hjd_al("init", directory, *task, "--set=judge.model=", "--set=explainer.model=")
    return directory


if __name__ == "__main__":
    main(
        __doc__,
        {"alt-test": run_alt_test, "speed": measure_speed, "coverage": measure_coverage, "worth": measure_worth},
    )
