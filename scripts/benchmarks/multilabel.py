"""Six emotions in Romanian texts, as one multi-label question and as six ratings.

MJDs are estimated from 3 votes per item, and scored on the other votes.
"""

import csv
from collections import defaultdict
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.stats import beta, betabinom, norm

from hjd_al.config.model_sets import MODEL_SETS
from hjd_al.project import Project
from hjd_al.questions import get_question
from hjd_al.stats.metrics import compute_kl_divergence, compute_subtask_mean
from hjd_al.stats.posterior import normalize_rows
from hjd_al.task import Task
from hjd_al.util.arrays import Floats, Ints
from scripts.benchmarks.harness import BenchmarkContext, main, print_row

EMOTIONS = ("bucurie", "tristete", "furie", "frica", "surpriza", "dezgust")
_SCALE_LABELS = ("0", "1", "2", "3")
_ITEM_COUNT = 600
_VOTES_PER_ITEM = 3
_DRAW_COUNT = 5

RatingsByAnnotator = dict[str, list[int]]  # one text's ratings, in the order of EMOTIONS


def read_texts(data_directory: Path, *, development: bool) -> dict[str, RatingsByAnnotator]:
    """Read a fixed sample of the texts with enough votes to score on. The first third is development data."""
    raw_ratings: dict[str, dict[str, dict[str, int]]] = defaultdict(lambda: defaultdict(dict))
    with (data_directory / "brighter" / "ron_individuals.csv").open(encoding="utf-8", newline="") as file:
        for row in csv.DictReader(file):
            text = row.pop("text")
            emotion = row.pop("emotion")
            for annotator in filter(row.get, row):
                raw_ratings[text][annotator][emotion] = int(float(row[annotator]))
    texts = list(raw_ratings)
    third = len(raw_ratings) // 3
    complete = {
        text: {
            annotator: [by_emotion[x] for x in EMOTIONS]
            for annotator, by_emotion in raw_ratings[text].items()
            if len(by_emotion) == len(EMOTIONS)
        }
        for text in (texts[:third] if development else texts[third:])
    }
    usable = [text for text, ratings in complete.items() if len(ratings) >= _VOTES_PER_ITEM + 2]
    return {usable[n]: complete[usable[n]] for n in np.random.default_rng(0).permutation(len(usable))[:_ITEM_COUNT]}


class MultilabelEncoding:
    """Asks one "multi" question. A rating above 0 selects the emotion."""

    name = "ticks"

    def build_questions(self) -> dict[str, dict[str, Any]]:
        return {"": {"kind": "multi", "question": "Ce emoții exprimă textul?", "labels": EMOTIONS}}

    def build_vote_fields(self, ratings: list[int]) -> dict[str, Any]:
        return {"label": [emotion for emotion, rating in zip(EMOTIONS, ratings, strict=True) if rating]}

    def to_label_indices(self, ratings: Ints) -> Ints:
        """Return the index of each of `ratings` among the labels of its subtask."""
        return np.where(ratings > 0, 0, 1)


class RatingEncoding(MultilabelEncoding):
    name = "six ratings"

    def build_questions(self) -> dict[str, dict[str, Any]]:
        return {
            name: {"kind": "rating", "question": f"Câtă {emotion} exprimă textul?", "labels": _SCALE_LABELS}
            for name, emotion in zip(("", *EMOTIONS[1:]), EMOTIONS, strict=True)
        }

    def build_vote_fields(self, ratings: list[int]) -> dict[str, Any]:
        return dict(zip(("label", *EMOTIONS[1:]), ratings, strict=True))

    def to_label_indices(self, ratings: Ints) -> Ints:
        return ratings


def evaluate_draw(
    bench: BenchmarkContext, encoding: MultilabelEncoding, texts: dict[str, RatingsByAnnotator], seed: int
) -> list[float]:
    """Return the baseline KL, the MJD KL, the relative reduction and the interval coverage."""
    rng = np.random.default_rng(seed)
    questions = encoding.build_questions()
    annotators = [rng.permutation(sorted(ratings)).tolist() for ratings in texts.values()]
    task = {"fields": ["text"], **questions.pop("")}
    settings = {"questions": questions, "encoder.model": MODEL_SETS["multilingual"]["sentences"]}
    with Project.create(
        bench.create_empty_directory("ticks"), task, models="multilingual", settings=settings
    ) as project:
        project.add([{"id": n, "text": text} for n, text in enumerate(texts)])
        project.add_votes(
            {"item_id": n, "annotator": annotator, **encoding.build_vote_fields(ratings[annotator])}
            for n, ratings in enumerate(texts.values())
            for annotator in annotators[n][:_VOTES_PER_ITEM]
        )
        project.update()
        stored = [project.store.for_question(name).results.get_estimates() for name in project.settings.question_names]
    question = get_question(Task(**task))
    rows = [[estimates[key] for key in sorted(estimates)] for estimates in stored]
    probabilities = np.array([[_list_values(e.mjd) for e in values] for values in rows])
    mjds = np.concatenate(list(map(question.split_by_subtask, probabilities)))
    intervals = np.array([[_list_values(e.interval) for e in values] for values in rows])

    def count_votes(span: slice) -> Ints:
        """Return label counts with shape (n_emotions, n_items, n_labels)."""
        votes = [
            np.array([ratings[annotator] for annotator in names[span]])
            for ratings, names in zip(texts.values(), annotators, strict=True)
        ]
        return np.stack(
            [np.eye(mjds.shape[-1], dtype=int)[encoding.to_label_indices(item_votes)].sum(0) for item_votes in votes],
            axis=1,
        )

    train_counts = count_votes(slice(_VOTES_PER_ITEM))
    held_out_counts = count_votes(slice(_VOTES_PER_ITEM, None))
    reference = normalize_rows(held_out_counts)
    smoothed = np.stack(list(map(question.smoother_class.smooth_with_oracle, train_counts, reference, strict=True)))
    baseline_kl, values = (
        float(compute_subtask_mean(compute_kl_divergence, reference, estimates).mean())
        for estimates in (smoothed, mjds)
    )
    test_counts = np.stack(
        [question.merge_subtasks(question_counts) for question_counts in np.split(held_out_counts, len(rows))]
    )
    return [
        baseline_kl,
        values,
        1 - values / baseline_kl,
        estimate_coverage(test_counts, held_out_counts[0].sum(1)[:, None], probabilities, intervals),
    ]


def estimate_coverage(test_counts: Ints, annotator_counts: Ints, probabilities: Floats, intervals: Floats) -> float:
    """Estimate how often the 90% intervals would contain a large crowd's share.

    Two test votes are too few to measure that directly. The share is modeled as beta-distributed around the MJD, with
    the width that its interval implies. One factor on all those widths is fitted to `test_counts` of
    `annotator_counts`.
    """
    low, high = np.moveaxis(intervals, -1, 0)
    concentration = probabilities * (1 - probabilities) * (2 * norm.ppf(0.95) / (high - low)) ** 2

    def compute_shapes(log_factor: float) -> tuple[Floats, Floats]:
        return np.exp(log_factor) * concentration * probabilities, np.exp(log_factor) * concentration * (
            1 - probabilities
        )

    optimum = minimize_scalar(
        lambda x: -betabinom.logpmf(test_counts, annotator_counts, *compute_shapes(x)).sum(), bounds=(-4, 4)
    )
    return float((beta.cdf(high, *compute_shapes(optimum.x)) - beta.cdf(low, *compute_shapes(optimum.x))).mean())


def _list_values(by_label: dict[str, Any] | None) -> list[Any]:
    return list((by_label or {}).values())


def _compare_encodings(bench: BenchmarkContext, *, development: bool) -> None:
    texts = read_texts(bench.data_directory, development=development)
    print_row("Asked as", "Texts", "KL of smoothed votes", "KL of the MJDs", "Lower by", "90% intervals hold")
    for encoding in (MultilabelEncoding(), RatingEncoding()):
        results = np.array([evaluate_draw(bench, encoding, texts, seed) for seed in range(_DRAW_COUNT)])
        print_row(
            encoding.name,
            len(texts),
            *(f"{column.mean():.3f} ± {column.std(ddof=1):.3f}" for column in results.T),
        )


if __name__ == "__main__":
    main(
        __doc__,
        {
            "test": partial(_compare_encodings, development=False),
            "development": partial(_compare_encodings, development=True),
        },
    )
