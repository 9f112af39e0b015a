"""Measure the errors of the comparison of annotator groups, and predictions for single annotators."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from hjd_al.analysis.annotator_groups import compare_annotator_groups, find_divisive_items
from hjd_al.config.model_sets import SENTENCE_MODEL
from hjd_al.pipeline.prediction import ItemPredictor
from hjd_al.pipeline.update import Update
from hjd_al.project import Project
from hjd_al.questions import Question, get_question
from hjd_al.runtime.context import create_context
from hjd_al.stats.linear_mixed_model import LabelBiasModel
from hjd_al.stats.vote_arrays import VoteArrays
from hjd_al.storage import Store
from hjd_al.task import Task, normalize_name
from hjd_al.util.arrays import Floats, Ints
from scripts.benchmarks import corpora, crowds, lewidi, ratings
from scripts.benchmarks.corpora import Corpus, CorpusRecord
from scripts.benchmarks.harness import BenchmarkContext, build_model_settings, main, print_row

_PLANTED_ITEM_COUNT = 20
_PLANTED_VOTE_SHARE = 0.7
_GROUPED_CROWDS: dict[str, Callable[[Path], Corpus]] = {
    "dices": corpora.read_dices,
    "commonsense": crowds.read_commonsense,
    "popquorn": ratings.read_popquorn_ratings,
}


def measure_false_discoveries(context: BenchmarkContext) -> None:
    """Split real annotators into two groups, and count the listed items on which no division was planted.

    The groups are random, or they follow each person's mean vote plus noise, which gives them a large usual gap. On a
    planted item, most votes are replaced by the first label in one group and by the second or last in the other.
    """
    print_row("crowd", "groups", "planted", "draws", "false discovery rate", "SE", "planted items found")
    draw_count = 5 * context.draw_count
    for name, read_corpus in _GROUPED_CROWDS.items():
        question, votes = _encode_corpus(read_corpus(context.data_directory))
        label_count = len(question.labels)
        residuals = (
            votes.indicators[:, 0] - _compute_group_means(votes.item_keys, votes.indicators[:, 0])[votes.item_keys]
        )
        annotator_biases = _compute_group_means(votes.annotator_keys, residuals)
        for has_gap, planted_count in ((False, 0), (True, 0), (True, _PLANTED_ITEM_COUNT)):
            rng = np.random.default_rng(0)
            false_shares, found_counts = [], []
            for _ in range(draw_count):
                order = has_gap * annotator_biases / annotator_biases.std() + rng.normal(size=len(annotator_biases))
                is_member = order > np.median(order)
                planted_items = rng.permutation(votes.item_keys.max() + 1)[:planted_count]
                is_replaced = np.isin(votes.item_keys, planted_items) & (rng.random(len(votes)) < _PLANTED_VOTE_SHARE)
                labels = np.where(is_member[votes.annotator_keys], 0, -1 if question.scale else 1)
                indicators = np.where(is_replaced[:, None], np.eye(label_count)[labels], votes.indicators)
                groups = {"group": dict(enumerate(map(str, is_member)))}
                found = find_divisive_items(question, replace(votes, indicators=indicators), groups)["group"][1]
                found_counts.append(np.isin(planted_items, list(found)).sum())
                false_shares.append((len(found) - found_counts[-1]) / max(len(found), 1))
            rates = np.mean(false_shares), np.std(false_shares) / np.sqrt(draw_count), np.mean(found_counts)
            print_row(name, "with a gap" if has_gap else "random", planted_count, draw_count, *rates)


def measure_false_gaps(context: BenchmarkContext) -> None:
    """Count how often any of four random groups of POPQUORN's annotators is said to differ."""
    question, votes = _encode_corpus(ratings.read_popquorn_ratings(context.data_directory))
    model = LabelBiasModel(votes, same_items=True)
    rng = np.random.default_rng(0)
    draw_count = 20 * context.draw_count
    attributes = {
        key: {str(draw): str(group) for draw, group in enumerate(rng.choice(4, draw_count, p=[0.7, 0.15, 0.1, 0.05]))}
        for key in np.unique(votes.annotator_keys).tolist()
    }
    comparisons = compare_annotator_groups(question, votes, model, attributes, Store.create_temporary().items).values()
    print_row("draws", "false alarm rate")
    print_row(draw_count, np.mean([any(group.differs for group in c.groups.values()) for c in comparisons]))


def measure_perspectivist_error(context: BenchmarkContext, name: str, fold_count: int) -> None:
    """Cross-validate LeWiDi's perspectivist task over its train and dev items, with MiniLM and no LLM.

    The error is the distance of a distribution's median from a person's rating, divided by the points on the scale.
    """
    corpus = {"paraphrase": lewidi.read_paraphrase, "csc": lewidi.read_csc}[name](context.data_directory)
    records = corpus.sample_items(len(corpus.records)).records
    print_row("fold", "votes", "for the crowd", "for each annotator")
    for fold in range(fold_count):
        directory = context.create_empty_directory(f"{name}-{fold}")
        settings = build_model_settings(corpus, use_judge=False, encoder_model=SENTENCE_MODEL)
        with Project.create(directory, corpus.task, settings=settings) as project:
            project.add({"id": record.id, **record.fields} for record in records)
            project.add_votes(
                {"item_id": record.id, "annotator": vote.annotator, "label": vote.label}
                for index, record in enumerate(records)
                if index % fold_count != fold
                for vote in record.reference_votes
            )
            errors = _compute_absolute_errors(project, records[fold::fold_count]) / len(corpus.labels)
        print_row(fold, len(errors), *errors.mean(0).tolist())


def _compute_absolute_errors(project: Project, records: Sequence[CorpusRecord]) -> Floats:
    """Return the errors of the crowd's and of the annotator's prediction for each vote, shape (n_votes, 2)."""
    store = project.store
    context = create_context(project.settings, store, project.cache, project.progress, project.folder)
    Update(context, cross_validate=False).run()
    predictor = ItemPredictor.load(context)
    assert predictor is not None
    items = [store.items.get_items([store.items.get_key(record.id) or 0])[0] for record in records]
    votes_by_annotator = defaultdict(list)
    for row, record in enumerate(records):
        for vote in record.reference_votes:
            votes_by_annotator[vote.annotator].append((row, project.settings.task.labels.index(vote.label)))
    keys = {normalize_name(annotator.name): annotator.key for annotator in store.annotators.list_all()}
    crowd_probabilities = predictor.predict_items(items).probabilities
    errors = []
    for name, votes in votes_by_annotator.items():
        rows, labels = np.transpose(votes)
        own_probabilities = predictor.predict_items(
            [items[row] for row in rows], annotator_key=keys.get(normalize_name(name))
        )
        medians = (np.stack([crowd_probabilities[rows], own_probabilities.probabilities]).cumsum(-1) < 0.5).sum(-1)
        errors.append(np.abs(medians - labels).T)
    return np.vstack(errors, dtype=float)


def _encode_corpus(corpus: Corpus) -> tuple[Question, VoteArrays]:
    rows = [
        (row, vote.annotator, corpus.labels.index(vote.label))
        for row, record in enumerate(corpus.records)
        for vote in record.reference_votes
    ]
    items, names, labels = map(np.array, zip(*rows, strict=True))
    votes = VoteArrays(items, np.unique(names, return_inverse=True)[1], np.eye(len(corpus.labels))[labels])
    return get_question(Task(**corpus.task)), votes


def _compute_group_means(indices: Ints, values: Floats) -> Floats:
    return np.asarray(np.bincount(indices, values) / np.bincount(indices))


if __name__ == "__main__":
    main(
        __doc__,
        {
            "discoveries": measure_false_discoveries,
            "gaps": measure_false_gaps,
            "paraphrase": partial(measure_perspectivist_error, name="paraphrase", fold_count=5),
            "csc": partial(measure_perspectivist_error, name="csc", fold_count=3),
        },
    )
