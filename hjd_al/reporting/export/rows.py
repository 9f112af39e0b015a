"""Build exported rows, in which votes and model estimates have separate columns."""

from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import batched, chain

import numpy as np

from hjd_al.config.settings import Settings
from hjd_al.progress import Progress
from hjd_al.questions import Question
from hjd_al.reporting.export.formats import Record
from hjd_al.reporting.export.perspectives import Perspective
from hjd_al.reporting.export.redaction import build_redactor
from hjd_al.reporting.export.schema import ExportOptions
from hjd_al.reporting.export.team_groups import TeamGroupEstimator
from hjd_al.reporting.question_results import QuestionResults, read_question_results
from hjd_al.stats.ordinal_basis import compute_mean_rating
from hjd_al.storage import Store
from hjd_al.task import (
    MAIN_QUESTION,
    MAIN_QUESTION_ALIAS,
    Explanation,
    Item,
    VotedItem,
    format_pseudonym,
    normalize_name,
)
lazy from hjd_al.pipeline.prediction import ItemPredictions, ItemPredictor

type Predictors = Mapping[str, ItemPredictor]  # by question
_PREDICTION_BATCH_SIZE = 2000


def iter_export_rows(
    settings: Settings, store: Store, options: ExportOptions, predictors: Predictors, progress: Progress
) -> Iterator[Record]:
    """Yield the rows of an export, with predictions from `predictors` where a question has no votes.

    A row may have more keys than the schema, which determines what is written.
    """
    if options.single_votes:
        yield from _iter_vote_rows(settings, store)
        return
    questions = read_question_results(settings, store)
    builders = {results.name: _QuestionRowBuilder(results, settings, store, options) for results in questions}
    voted_items = {voted_item.item.key: voted_item for results in questions for voted_item in results.voted_items}
    unvoted_items = (item for item in store.items.iter_items() if item.key not in voted_items) if predictors else ()
    rounds = store.reannotations.get_first_rounds()
    all_items = chain((voted_items[key].item for key in sorted(voted_items)), unvoted_items)
    for index, items in enumerate(batched(all_items, _PREDICTION_BATCH_SIZE, strict=False)):
        if predictors and index:  # the encoder's own progress covers only one batch
            progress.say(f"Exported {index * _PREDICTION_BATCH_SIZE:,} items so far.")
        rows_by_question = {name: builder.build_rows(items, predictors.get(name)) for name, builder in builders.items()}
        for item, row in zip(items, _merge_question_rows(rows_by_question), strict=True):
            yield {
                "id": item.id,
                "options": list(item.options),
                "group": item.group or None,
                "split": voted_items[item.key].split if item.key in voted_items else "pool",
                "round": rounds.get(item.key),
                "fixed_sample": item.key in voted_items and voted_items[item.key].in_fixed_sample,
                **row,
                **dict(zip(settings.task.fields, item.texts, strict=True)),
            }


def iter_unvoted_items(store: Store, question: str) -> Iterator[Item]:
    """Yield the items that get a prediction for `question` in an export."""
    voted_keys = store.for_question(question).ledger.get_voted_item_keys()
    return (item for item in store.items.iter_items() if item.key not in voted_keys)


def iter_prediction_rows(
    settings: Settings, items: Iterable[Item], predictors: Predictors, perspective: Perspective
) -> Iterator[Record]:
    specs = settings.question_specs
    annotator_key = perspective.annotator_key
    identity = {} if annotator_key is None else {"annotator": format_pseudonym(annotator_key)}

    def predict_question(name: str, batch: Sequence[Item]) -> list[Record]:
        question = specs[name].question
        predict = partial(predictors[name].predict_items, batch)
        rows = _build_prediction_rows(question, predict(annotator_key=annotator_key))
        for suffix, group in perspective.list_group_suffixes(name).items():
            for row, group_row in zip(rows, _build_prediction_rows(question, predict(group=group)), strict=True):
                row.update({key + suffix: value for key, value in group_row.items() if key != "prediction_sources"})
        return rows

    for batch in batched(items, _PREDICTION_BATCH_SIZE, strict=False):
        rows_by_question = {
            name: predict_question(name, batch) for name in predictors if name not in perspective.omitted_questions
        }
        yield from (
            {"id": item.id, **identity, **row}
            for item, row in zip(batch, _merge_question_rows(rows_by_question), strict=True)
        )


def list_exported_explanations(
    question: Question,
    voted_item: VotedItem,
    used_explanations: Iterable[Explanation],
    unfaithful: Container[tuple[int, Explanation]],
) -> list[Explanation]:
    """Return the votes' explanations, then the other `used_explanations`, without the `unfaithful` ones.

    The votes' explanations are included even if the estimator was configured to ignore them.
    """
    vote_explanations = sorted(
        (vote.to_explanation() for vote in voted_item.votes if vote.explanation),
        key=lambda e: (e.source, question.get_label_indices(e.label), e.text),
    )
    explanations = vote_explanations + [
        explanation for explanation in used_explanations if explanation not in vote_explanations
    ]
    return [explanation for explanation in explanations if (voted_item.item.key, explanation) not in unfaithful]


class _QuestionRowBuilder:
    """Builds one question's columns of each row."""

    def __init__(self, results: QuestionResults, settings: Settings, store: Store, options: ExportOptions) -> None:
        self.results = results
        self.question = results.question
        self.estimates = results.estimates if options.has_mjds else {}
        self.group_shifts = options.groups.get(results.name, {})
        self.redact = build_redactor(settings, store)
        self.unfaithful = store.reviews.get_unfaithful_explanations()
        self.group_estimator = None
        summary = store.results.get_summary() if self.group_shifts else None
        if summary and (summary := summary.questions.get(results.name, summary)).team_split:
            attribute = next(key for key in summary.groups if normalize_name(key) == normalize_name(options.by or ""))
            group_names = {key: values.get(attribute) for key, values in store.attributes.get_all().items()}
            self.group_estimator = TeamGroupEstimator(
                self.question, results.voted_items, group_names, summary.groups[attribute]
            )

    def build_rows(self, items: Sequence[Item], predictor: ItemPredictor | None) -> list[Record]:
        rows = {item.key: self._build_row(item.key) for item in items}
        unvoted_items = [item for item in items if item.key not in self.results.row_by_item_key]
        if predictor and unvoted_items:
            prediction_rows = _build_prediction_rows(self.question, predictor.predict_items(unvoted_items))
            for item, prediction_row in zip(unvoted_items, prediction_rows, strict=True):
                rows[item.key] |= {name: value for name, value in prediction_row.items() if name != "mean"}
        return list(rows.values())

    def _build_row(self, item_key: int) -> Record:
        question = self.question
        voted_item = self.results.find_voted_item(item_key)
        if voted_item is None:
            return {"votes": dict.fromkeys(question.labels, 0), "voters": 0, "explanations": []}
        row: Record = {"votes": dict(zip(question.labels, question.count_votes(voted_item), strict=True))}
        if estimate := self.estimates.get(item_key):
            row |= {"mjd": estimate.mjd, "mjd_interval": estimate.interval}
            row |= {"mean": estimate.mean[0], "mean_interval": estimate.mean[1:]} if estimate.mean else {}
            if self.group_estimator and estimate.mjd:
                distributions = self.group_estimator.compute_distributions(voted_item, estimate.mjd)
                row |= zip(self.group_shifts, distributions, strict=True)
            else:
                row |= {
                    name: estimate.mjd and question.apply_logit_offsets(estimate.mjd, shift)
                    for name, shift in self.group_shifts.items()
                }
        explanations = list_exported_explanations(
            question, voted_item, estimate.explanations if estimate else [], self.unfaithful
        )
        return row | {
            "voters": len(voted_item.votes),
            "explanations": [self._serialize_explanation(e, voted_item.item) for e in explanations],
        }

    def _serialize_explanation(self, explanation: Explanation, item: Item) -> Record:
        text = self.redact(explanation.text, item.content)
        record: Record = {"label": explanation.label, "text": text, "source": explanation.source}
        return record | {"swapped": explanation.swapped} if self.question.is_pairwise else record


def _build_prediction_rows(question: Question, predictions: ItemPredictions) -> list[Record]:
    scale = question.scale
    intervals = [None] * len(predictions.sources) if predictions.intervals is None else predictions.intervals.tolist()
    rows: list[Record] = [
        {
            "prediction": dict(zip(question.labels, probabilities, strict=True)),
            "prediction_interval": interval and dict(zip(question.labels, interval, strict=True)),
            "prediction_sources": list(sources),
        }
        for probabilities, interval, sources in zip(
            predictions.probabilities.tolist(), intervals, predictions.sources, strict=True
        )
    ]
    means = scale and compute_mean_rating(predictions.probabilities, np.array(scale)).tolist()
    optional_columns = {"mean": means, "explanation": predictions.explanations}
    for key, values in optional_columns.items():
        for row, value in zip(rows, values or (), strict=False):
            row[key] = value
    return rows


def _merge_question_rows(rows_by_question: Mapping[str, list[Record]]) -> Iterator[Record]:
    """Yield each item's row for the question in [task], with the other questions' rows under "questions"."""
    for index, row in enumerate(rows_by_question[MAIN_QUESTION]):
        secondary_rows = {name: rows[index] for name, rows in rows_by_question.items() if name != MAIN_QUESTION}
        yield row | {"questions": secondary_rows} if secondary_rows else row


def _iter_vote_rows(settings: Settings, store: Store) -> Iterator[Record]:
    redact = build_redactor(settings, store)
    unfaithful = store.reviews.get_unfaithful_explanations()
    for name in settings.question_names:
        origins = store.for_question(name).guidelines.read_history().origins
        for voted_item in store.for_question(name).ledger.list_voted_items():
            for vote in voted_item.votes:
                text = "" if (voted_item.item.key, vote.to_explanation()) in unfaithful else vote.explanation
                yield {
                    "item_id": voted_item.item.id,
                    "annotator": format_pseudonym(vote.annotator),
                    "question": name or MAIN_QUESTION_ALIAS,
                    "label": vote.label,
                    "explanation": redact(text, voted_item.item.content) or None,
                    "source": vote.explanation_source if text else None,
                    "swapped": vote.swapped,
                    "round": origins[vote.key].round,
                    "guideline_version": origins[vote.key].version,
                    "top_up": vote.is_top_up,
                }
