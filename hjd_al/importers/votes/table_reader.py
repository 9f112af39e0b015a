"""Match the votes of a file to the project's items, annotators and labels."""

from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from hjd_al.errors import InputError
from hjd_al.importers.nested import read_nested_table
from hjd_al.importers.tables import Table
from hjd_al.importers.tables.columns import format_cell
from hjd_al.importers.votes.context import VoteImportContext
from hjd_al.importers.votes.label_studio_export import load_export_tasks, read_export_votes
from hjd_al.importers.votes.layouts import create_layout
from hjd_al.importers.votes.layouts.base import VOTE_COLUMNS, VoteRow
from hjd_al.importers.votes.pass_ids import format_pass_suffix
from hjd_al.storage.allocation import IMPORTED_TOP_UP_RAW
from hjd_al.storage.imports import SourcedResponse
from hjd_al.storage.ledger import Response
from hjd_al.task import normalize_name
from hjd_al.util.hashing import compute_digest
from hjd_al.util.text import normalize_text


def read_votes(table: Table, context: VoteImportContext) -> list[SourcedResponse]:
    """Return the votes in `table`. Of one annotator's annotations of an item, the newest comes last."""
    options = context.options
    import_log = context.import_log
    layout = create_layout(context.parsers, context.question, options, import_log, context.matcher.find_column_item)
    if tasks := load_export_tasks(table, layout):
        return read_export_votes(tasks, layout, context)
    rows = read_nested_table(table, layout.build_column_spec(table), import_log, options.split, options.config)
    votes = _match_votes((vote for location, cells in rows for vote in layout.convert_row(location, cells)), context)
    layout.record_absent_questions()
    if any(vote.response.raw for vote in votes):
        import_log.notes["top-ups"] = (
            "The file marks some votes as top-ups. The MJDs use them; agreement and label shares leave them out."
        )
    return votes


def _match_votes(rows: Iterable[VoteRow], context: VoteImportContext) -> list[SourcedResponse]:
    matcher = context.matcher
    # A field with the name of a vote column may hold either, so it is not checked against `item_id`.
    vote_columns = () if context.options.annotators else set(map(normalize_name, VOTE_COLUMNS))
    ambiguous_fields = {name for name in context.task.fields if normalize_name(name) in vote_columns}
    sent_tasks = {(str(task_id), item) for task_id, item in context.store.campaign.get_sent_tasks()}
    votes = []
    annotation_votes = []
    id_rows = []
    previous_cells = None
    for location, unit, cells, name, row_email, row_answers, is_top_up in rows:
        if cells is not previous_cells:  # the votes from one row of the file share its cells
            previous_cells = cells
            annotation_id = format_cell(cells.get("annotation_id", ""))
            # In Label Studio's tables, `id` is the task's.
            task_id = format_cell(cells.pop("id", "")) if annotation_id else ""
            item_cells = cells
            if ambiguous_fields and "item_id" in cells:
                item_cells = {column: cell for column, cell in cells.items() if column not in ambiguous_fields}
            item, swapped, annotation_pass = matcher.match_row(item_cells, location, task_id)
            if (task_id, item) in sent_tasks:
                raise InputError(f"{location} is from this campaign. `hjd-al round` pulls it; or add the JSON export.")
        annotator, email = context.resolve_account(name, row_email)
        answers = row_answers
        if ambiguous_fields:
            texts = set(map(normalize_text, context.store.items.get_items([item])[0].texts))
            answers = [
                answer._replace(explanation="") if normalize_text(answer.explanation) in texts else answer
                for answer in answers
            ]
        reference = (
            compute_digest(item, annotation_id, format_cell(cells.get("created_at")))
            if annotation_id
            else compute_digest(item, annotator)
        ) + format_pass_suffix(annotation_pass)
        encoded_answers = context.encode_answers(answers, location, item, swapped=swapped)
        response = Response(
            reference,
            item,
            annotator,
            "vote",
            encoded_answers,
            raw=IMPORTED_TOP_UP_RAW if is_top_up else None,
            email=email,
            swapped=swapped,
            annotation_pass=annotation_pass,
        )
        vote = SourcedResponse(response, context.server, location, unit)
        if annotation_id:
            annotation_votes.append(((_parse_timestamp(cells), annotation_id.zfill(20)), vote))
        else:
            votes.append(vote)
        if unit == "row" and "id" in cells and "item_id" not in cells:
            id_rows.append((format_cell(cells["id"]), item, matcher.has_texts(cells)))
    _reject_row_number_ids(id_rows, context)
    return votes + [vote for _, vote in sorted(annotation_votes, key=lambda pair: pair[0])]


def _reject_row_number_ids(rows: list[tuple[str, int, bool]], context: VoteImportContext) -> None:
    """Raise `InputError` if `id` never repeats and may number the rows rather than identify the items.

    `rows` holds (`id` value, item key, whether the row has the texts) for each row.
    """
    if len(rows) < 2 or len({row_id for row_id, _, _ in rows}) < len(rows):
        return
    if not all(has_texts for _, _, has_texts in rows):
        raise InputError(
            "its column 'id' never repeats, so it may number the rows and not name the items. "
            "Pass --map item_id=id, or name the column that does."
        )
    items = context.store.items.get_items({item for _, item, _ in rows})
    if len(items) == len(rows) and len({item.texts + item.options for item in items}) <= len(rows) * 2 / 3:
        raise InputError(
            "its column 'id' never repeats while its texts do, so it may number the rows, and each vote would go to "
            "another copy of its text. Remove that column, or pass --map item_id=id if the copies are different items."
        )


def _parse_timestamp(cells: dict[str, Any]) -> datetime:
    """Return the annotation's time, or the minimum if a spreadsheet reformatted it, so that ids set the order."""
    with suppress(ValueError):
        timestamp = datetime.fromisoformat(format_cell(cells.get("updated_at")) or format_cell(cells.get("created_at")))
        return timestamp if timestamp.tzinfo else timestamp.replace(tzinfo=UTC)
    return datetime.min.replace(tzinfo=UTC)
