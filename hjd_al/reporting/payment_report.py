"""The payment report. Unlike an export, it identifies annotators."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from hjd_al.reporting.export.formats import WRITERS, ColumnType, Record, TableSchema
from hjd_al.reporting.export.output_paths import write_export_file
from hjd_al.storage import Store
from hjd_al.storage.ledger import FinalAnswer
from hjd_al.task import format_pseudonym

_COLUMNS: dict[str, ColumnType] = {
    "id": "string",
    "pseudonym": "string",
    "votes": "integer",
    "skips": "integer",
    "minutes": "float",
    "checks_passed": "integer",
    "checks_failed": "integer",
    "finished": "boolean",
    "excluded": "boolean",
    "withdrawn": "boolean",
    "study_id": "string",
    "session_id": "string",
    "status": "string",
}


def write_payment_report(store: Store, output_path: Path) -> int:
    with store.transaction():  # one snapshot, even while a round writes
        rows = list(_iter_payment_rows(store))
    with write_export_file(output_path, store.results) as temporary_path:
        return WRITERS[output_path.suffix.lower()](temporary_path, rows, TableSchema(_COLUMNS))


def _iter_payment_rows(store: Store) -> Iterator[Record]:
    """Yield a row for each submission to the paid study, and for each other annotator who has answered.

    A participant's minutes run from consent to their last request. Anyone else's are the time spent on items.
    """
    submissions_by_annotator = defaultdict(list)
    for participant in store.invites.list_participants():
        submissions_by_annotator[participant.annotator].append(participant)
    answers_by_annotator: dict[int, list[FinalAnswer]] = defaultdict(list)
    for answer in store.ledger.list_answers(include_superseded=True):
        answers_by_annotator[answer.annotator].append(answer)
    for annotator in store.annotators.list_all():
        answers = answers_by_annotator[annotator.key]
        submissions = submissions_by_annotator[annotator.key]
        vote_count = sum(answer.label is not None for answer in answers)
        row = {
            "id": annotator.name,
            "pseudonym": format_pseudonym(annotator.key),
            "votes": vote_count,
            "skips": len(answers) - vote_count,
            "minutes": round(sum(answer.seconds or 0 for answer in answers) / 60, 2),
            "excluded": annotator.excluded,
        }
        for participant in submissions:
            # The ledger does not know to which of a person's submissions an answer belongs.
            counts = {"votes": participant.votes, "skips": participant.skips} if len(submissions) > 1 else {}
            yield (
                row
                | counts
                | {
                    "id": participant.id,
                    "minutes": round(participant.minutes, 2),
                    "checks_passed": participant.checks_passed,
                    "checks_failed": participant.checks_failed,
                    "finished": bool(participant.finished),
                    "withdrawn": bool(participant.withdrawn),
                    "study_id": participant.study_id,
                    "session_id": participant.session_id,
                    "status": participant.status,
                }
            )
        if answers and not submissions:
            yield row
