"""Read votes from a Label Studio JSON export."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

from hjd_al.errors import InputError
from hjd_al.importers.nested import read_nested_table
from hjd_al.importers.tables import JSON_SUFFIXES, Table
from hjd_al.importers.tables.columns import ColumnSpec, format_cell
from hjd_al.importers.tables.files import get_format_suffix
from hjd_al.importers.tables.records import Record, is_label_studio_task, read_json_records
from hjd_al.importers.votes.context import ParsedAnswer, VoteImportContext
from hjd_al.importers.votes.labels import Choices
from hjd_al.importers.votes.layouts.base import VoteLayout, VoteRow, list_explanation_columns, parse_annotator
from hjd_al.label_studio_format.annotations import (
    ANSWER_KEYS,
    extract_campaign_id,
    extract_control_values,
    extract_explanation,
    extract_results,
    format_explanation_control,
    format_label_control,
    match_tasks_to_items,
    read_responses,
)
from hjd_al.label_studio_format.submissions import SubmissionParser
from hjd_al.questions import get_question
from hjd_al.storage.imports import SourcedResponse
from hjd_al.storage.ledger import Response
from hjd_al.task import MAIN_QUESTION, normalize_name
from hjd_al.util.hashing import compute_digest

# Other keys, such as reviews, may name other annotators, whose data could not be erased from this vote.
_STORED_ANNOTATION_KEYS = ("id", "result", "was_cancelled", "created_at", "updated_at", "lead_time")
_SKIP_REASONS = {
    "skip": "it is a skip",
    "invalid": "it has no valid answer",
    "overwritten": "someone other than its annotator edited it",
}
_ANSWER_TYPES = ("choices", "rating", "number", "pairwise")
ControlNames = dict[str, tuple[str, str]]  # by question: (answer control, explanation control)


def load_export_tasks(source: Table, layout: VoteLayout) -> list[Record]:
    """Return the tasks if `source` is a Label Studio JSON export, and otherwise an empty list."""
    if not (
        isinstance(source, str | Path) and get_format_suffix(str(source)) in JSON_SUFFIXES and Path(source).is_file()
    ):
        return []
    records = read_json_records(str(Path(source).absolute()), import_log=layout.import_log)
    first_records = list(islice(records, 1))
    if not (first_records and is_label_studio_task(first_records[0][1]) and "annotations" in first_records[0][1]):
        return []
    if layout.options.annotator_name or layout.options.item_columns:
        raise InputError("a Label Studio export names its annotators. Omit --annotator-name and --item-columns.")
    return [*first_records, *records]


def read_export_votes(tasks: list[Record], layout: VoteLayout, context: VoteImportContext) -> list[SourcedResponse]:
    store = context.store
    campaigns = dict(store.bindings.list_campaign_urls())
    votes: list[SourcedResponse] = []
    with _translate_errors():
        campaign_tasks = {location: task for location, task in tasks if extract_campaign_id(task) in campaigns}
        item_keys = dict(
            zip(campaign_tasks, match_tasks_to_items(list(campaign_tasks.values()), store.items), strict=True)
        )
        controls = _match_controls([task for location, task in tasks if not item_keys.get(location)], layout)
        submissions = SubmissionParser(context.tasks, store)
        for location, task in tasks:
            if not task["annotations"]:
                context.import_log.record_skipped(location, "it has no annotations", "task")
            elif item_key := item_keys.get(location):
                votes += _iter_campaign_votes(task, location, submissions.iter_responses(task, item_key), context)
            else:
                votes += _iter_external_votes(task, location, controls, layout, context)
    return votes


def convert_export_to_rows(tasks: list[Record], layout: VoteLayout, question: str) -> Iterator[VoteRow]:
    """Yield each account's newest answer to `question` on each task, without reference to a project's items."""
    with _translate_errors():
        controls = _match_controls([task for _, task in tasks], layout, question)
        for location, task in tasks:
            cells = {"id": task.get("id")} | _parse_item_cells(task, location, layout)
            newest_rows: dict[str, VoteRow] = {}
            for _, row in _convert_annotations(task, location, cells, 0, controls, layout):
                if row.annotator in newest_rows:
                    layout.import_log.record_skipped(
                        location, "its account has a later annotation of that item", "annotation"
                    )
                newest_rows[row.annotator] = row
            yield from newest_rows.values()


@contextmanager
def _translate_errors() -> Iterator[None]:
    try:
        yield
    except (KeyError, TypeError, AttributeError, ValueError) as error:
        raise InputError(f"it is not a whole Label Studio export ({error!r}). Export it again, as JSON.") from error


def _iter_campaign_votes(
    task: dict[str, Any], location: str, responses: Iterator[Response], context: VoteImportContext
) -> Iterator[SourcedResponse]:
    """Yield the `responses` to a task of this project's campaign as a pull would store them, including skips."""
    for response in responses:
        parse_annotator(response.annotator, location)  # checks the length limit
        if response.kind != "vote":
            context.import_log.record_skipped(location, _SKIP_REASONS[response.kind], "annotation")
        filtered_response = replace(response, raw=_filter_raw_annotation(response))
        yield SourcedResponse(filtered_response, extract_campaign_id(task) or "", location, "annotation")


def _parse_item_cells(task: dict[str, Any], location: str, layout: VoteLayout) -> dict[str, Any]:
    names = layout.item_identifiers
    mapping = {name: layout.mapping[normalize_name(name)] for name in names if normalize_name(name) in layout.mapping}
    try:
        rows = list(read_nested_table([task["data"]], ColumnSpec([], names, mapping), layout.import_log))
    except InputError as error:
        raise InputError(f"in {location}, {error}") from None
    return rows[0][1] if rows else {}


def _convert_annotations(
    task: dict[str, Any],
    location: str,
    cells: dict[str, Any],
    item_key: int,
    controls: ControlNames,
    layout: VoteLayout,
) -> Iterator[tuple[Response, VoteRow]]:
    """Yield a response and a row for each valid annotation.

    An annotation that a reviewer edited counts here, because the export has no other version of that vote.
    """
    for response in read_responses(task, item_key, lambda _: {}):
        annotation = response.raw or {}
        answers = [
            ParsedAnswer(
                name,
                layout.parsers[name].filter_choices(_extract_choices(annotation, label_control)),
                extract_explanation(annotation, explanation_control),
                layout.source,
            )
            for name, (label_control, explanation_control) in controls.items()
        ]
        if response.kind == "skip":
            layout.import_log.record_skipped(location, _SKIP_REASONS["skip"], "annotation")
        elif answers := layout.select_valid_answers(answers, location, "annotation"):
            _, email = parse_annotator(annotation.get("completed_by"), location)
            annotator = response.annotator or email or f"unknown {response.reference[:100]}"
            yield response, VoteRow(location, "annotation", cells, annotator, email, answers)


def _iter_external_votes(
    task: dict[str, Any], location: str, controls: ControlNames, layout: VoteLayout, context: VoteImportContext
) -> Iterator[SourcedResponse]:
    cells = _parse_item_cells(task, location, layout)
    item_key, swapped, annotation_pass = context.matcher.match_row(cells, location, format_cell(task.get("id")))
    for response, row in _convert_annotations(task, location, cells, item_key, controls, layout):
        annotator, email = context.resolve_account(row.annotator, row.email)
        vote = Response(
            reference=compute_digest(item_key, response.reference, format_cell((response.raw or {}).get("created_at"))),
            item=item_key,
            annotator=annotator,
            kind="vote",
            answers=context.encode_answers(row.answers, location, item_key, swapped=swapped),
            email=email,
            raw=_filter_raw_annotation(response),
            swapped=swapped,
            annotation_pass=annotation_pass,
        )
        yield SourcedResponse(vote, context.server, location, "annotation")


def _filter_raw_annotation(response: Response) -> dict[str, Any]:
    return {key: value for key, value in (response.raw or {}).items() if key in _STORED_ANNOTATION_KEYS}


def _extract_choices(annotation: dict[str, Any], control: str) -> Choices:
    """Return the choices in `control`: an empty list for "none of these", or None if it has no result.

    Label Studio omits the result of a control that the annotator did not use.
    """
    values = [result["value"] for result in extract_results(annotation) if result.get("from_name") == control]
    keys = [key for key in ANSWER_KEYS if any(value.get(key) is not None for value in values)]
    return extract_control_values(annotation, control, keys[0]) if keys else None


def _match_controls(tasks: list[dict[str, Any]], layout: VoteLayout, question: str = MAIN_QUESTION) -> ControlNames:
    """Return the answer control and the explanation control of each question.

    Secondary questions are matched by name. If exactly one control remains, it answers the main question.
    `question` is the project's name for the layout's main question. It differs from `MAIN_QUESTION` when
    reference votes are read for a secondary question.
    """
    results = [result for task in tasks for annotation in task["annotations"] for result in extract_results(annotation)]
    answer_controls = {str(result.get("from_name")) for result in results if result.get("type") in _ANSWER_TYPES}
    text_areas = {str(result.get("from_name")) for result in results if result.get("type") == "textarea"}
    if not results:
        return {layout.question: ("", "")}
    mapping = layout.mapping
    # If there are choices too, a rating or a number is usually auxiliary, such as a confidence.
    is_ordinal = get_question(layout.parsers[layout.question].task).scale is not None
    choice_controls = {str(result.get("from_name")) for result in results if result.get("type") == "choices"}
    preferred_controls = answer_controls if is_ordinal else choice_controls
    controls = {}
    mapped_controls = set(mapping.values())
    for name in layout.secondary_questions:
        label_control = _find_control(name, [name, format_label_control(name)], answer_controls, mapping, "questions")
        explanation_control = _find_control(
            f"{name}_explanation", list_explanation_columns(name), text_areas, mapping, "text boxes"
        )
        if label_control:
            controls[name] = label_control, explanation_control
    used_controls = mapped_controls.union(*controls.values())
    label_control = _find_control(
        "label", [question, format_label_control(question)], answer_controls, mapping, "questions"
    )
    label_control = label_control or _get_single_control(
        (preferred_controls - used_controls) or (answer_controls - used_controls)
    )
    explanation_control = _find_control(
        "explanation", [format_explanation_control(question)], text_areas, mapping, "text boxes"
    )
    if not explanation_control and (question == MAIN_QUESTION or len(answer_controls) == 1):
        explanation_control = _get_single_control(text_areas - used_controls)
    if label_control:
        controls[layout.question] = label_control, explanation_control
    elif not controls or (answer_controls - used_controls and layout.question not in controls):
        raise InputError(f"its questions are {sorted(answer_controls)}. Choose one with --map label=NAME.")
    matched_controls = {control for control, _ in controls.values()}
    for unmatched_control in sorted(answer_controls - matched_controls):
        layout.import_log.record_skipped(
            repr(unmatched_control), "no question of this project is mapped to it", "question"
        )
    return controls


def _find_control(name: str, spellings: Sequence[str], controls: set[str], mapping: dict[str, str], kind: str) -> str:
    """Return the control that `mapping` gives for `name`, else an unmapped one among `spellings`, else ""."""
    if mapped_control := mapping.get(normalize_name(name)):
        if mapped_control not in controls:
            raise InputError(f"its {kind} are {sorted(controls)}. Choose one with --map {name}=NAME.")
        return mapped_control
    unmapped_controls = sorted(controls - set(mapping.values()))
    return next(
        (control for control in unmapped_controls if normalize_name(control) in map(normalize_name, spellings)), ""
    )


def _get_single_control(controls: set[str]) -> str:
    return next(iter(controls)) if len(controls) == 1 else ""
