"""Import annotator attributes, and the statuses of a paid study's submissions, from a table, atomically."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from hjd_al.errors import InputError
from hjd_al.importers.submission_statuses import (
    PARTICIPANT_COLUMN,
    STATUS_COLUMN,
    SUBMISSION_COLUMN,
    SUBMISSION_COLUMNS,
    SubmissionStatusReader,
)
from hjd_al.importers.tables import Table, annotate_read_errors, read_table
from hjd_al.importers.tables.columns import PATTERN_PREFIX, ColumnSpec, format_cell, strip_float_suffix
from hjd_al.importers.tables.skipped_rows import ImportLog
from hjd_al.schemas import AnnotatorImportResult
from hjd_al.storage import Store
from hjd_al.storage.annotators import AnnotatorRecord
from hjd_al.task import MAX_NAME_CHARS, normalize_name
from hjd_al.util.text import normalize_text

MAX_ATTRIBUTES = 100
_ANNOTATOR_COLUMN = "annotator"
_PROLIFIC_PLACEHOLDERS = {"consent revoked": "CONSENT_REVOKED", "data expired": "DATA_EXPIRED"}  # keys are normalized


def import_attributes(
    store: Store, source: Table, mapping: Mapping[str, str], only: Sequence[str]
) -> AnnotatorImportResult:
    """Import each column other than `annotator` as an attribute, or just those in `only` if there are any."""
    annotators_by_identifier = store.annotators.index_by_identifier(_normalize_value)
    canonicalize = _AttributeCanonicalizer(store.attributes.get_all())
    attributes_by_key = defaultdict[int, dict[str, str]](dict)
    row_count = 0
    unknown_names = []
    import_log = ImportLog()
    status_reader = SubmissionStatusReader(store.invites.list_participants())
    columns = ColumnSpec(
        [_ANNOTATOR_COLUMN, *only],
        mapping=mapping,
        patterns=[] if only else ["*"],
        implicit=[PARTICIPANT_COLUMN, SUBMISSION_COLUMN, *([STATUS_COLUMN] if only else [])],
        alternatives={_ANNOTATOR_COLUMN: [[PARTICIPANT_COLUMN]]},
    )
    with annotate_read_errors(source):
        for location, cells in read_table(source, columns, import_log):
            row_count += 1
            annotator_name = format_cell(cells.pop(_ANNOTATOR_COLUMN, cells.get(PARTICIPANT_COLUMN))).strip()
            annotator = _match_annotator(annotator_name, annotators_by_identifier, location)
            if annotator is None:
                unknown_names.append(annotator_name)
                continue
            texts = {column.removeprefix(PATTERN_PREFIX): format_cell(cell) for column, cell in cells.items()}
            has_status = status_reader.read_row(annotator.key, {normalize_name(c): text for c, text in texts.items()})
            ignored_columns = SUBMISSION_COLUMNS if has_status or SUBMISSION_COLUMN in cells else {PARTICIPANT_COLUMN}
            for column in only or [column for column in texts if normalize_name(column) not in ignored_columns]:
                name, value = canonicalize(column, texts.get(column, ""), location)
                if placeholder := _PROLIFIC_PLACEHOLDERS.get(normalize_name(value)):
                    import_log.record_skipped(
                        f"{location}, column {name!r}", f"it holds {placeholder} in place of a value", "cell"
                    )
                    value = ""
                # Prolific has a row for each submission, so an annotator may have a returned and an approved one.
                previous_value = attributes_by_key[annotator.key].get(name)
                attributes_by_key[annotator.key][name] = previous_value or value
                if previous_value and value and previous_value != value:
                    raise InputError(
                        f"{location} gives {annotator_name!r} a second value for {name!r}. Keep one, or name the "
                        "columns that describe the person with --only."
                    )
        names = sorted({name for values in attributes_by_key.values() for name in values})
        participants = status_reader.list_updated_participants()
        if not (names or participants):
            raise InputError(
                "it has no attribute of anyone who has answered. Give it a column for each attribute, and call "
                "people by the names or pseudonyms that `hjd-al annotators` lists."
            )
    with store.transaction():
        for key, values in attributes_by_key.items():
            store.attributes.set_values(key, values)
        for participant in participants:
            store.invites.save_participant(participant)
    return AnnotatorImportResult(
        rows=row_count,
        annotators=sum(any(values.values()) for values in attributes_by_key.values()),
        attributes=names,
        unknown=unknown_names,
        left_out=import_log.list_skipped(),
        notes=list(import_log.notes.values()),
        submissions=len(participants),
    )


def _match_annotator(
    name: str, annotators_by_identifier: Mapping[str, list[AnnotatorRecord]], location: str
) -> AnnotatorRecord | None:
    """Return the annotator that `name` identifies, or None. Raise `InputError` if it is invalid or ambiguous."""
    if not name:
        raise InputError(f"{location} has no annotator. Fill it in, or remove the row.")
    if len(name) > MAX_NAME_CHARS:
        raise InputError(f"{location} has an annotator's name of over {MAX_NAME_CHARS} characters. Shorten it.")
    matches = annotators_by_identifier.get(_normalize_value(name), [])
    if len(matches) > 1:
        raise InputError(f"{location}: {name!r} could be several people. Write #N for the pseudonym annotator-N.")
    return matches[0] if matches else None


def _normalize_value(value: str) -> str:
    """Return the form in which annotator names and attribute values are compared, so that 7.0 equals 7."""
    return strip_float_suffix(normalize_text(value))


class _AttributeCanonicalizer:
    """Maps attribute names and values that differ only in case or whitespace to their first spelling."""

    def __init__(self, stored_attributes: dict[int, dict[str, str]]) -> None:
        pairs = [pair for values in stored_attributes.values() for pair in values.items()]
        self.names = {normalize_name(name): name for name, _ in pairs}
        self.values = {(name, _normalize_value(value)): value for name, value in pairs}

    def __call__(self, name: str, value: str, location: str) -> tuple[str, str]:
        if max(len(name), len(value)) > MAX_NAME_CHARS:
            raise InputError(
                f"{location} has over {MAX_NAME_CHARS} characters in the column {name[:40]!r}. Shorten it, or name "
                "the other columns with --only."
            )
        name = self.names.setdefault(normalize_name(name), " ".join(name.split()))
        if len(self.names) > MAX_ATTRIBUTES:
            raise InputError(f"a project takes {MAX_ATTRIBUTES} attributes. Name the columns to read with --only.")
        return name, self.values.setdefault((name, _normalize_value(value)), " ".join(value.split()))
