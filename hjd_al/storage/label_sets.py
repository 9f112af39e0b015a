"""The set of labels offered when each vote was cast. A vote is no evidence about a label that was added later."""

import json

from sqlite_utils import Database

from hjd_al.storage.label_codes import ANSWER_EXPRESSION, get_names_by_code
from hjd_al.task import VoteKey, split_selected_labels
from hjd_al.util.hashing import derive_seed


class LabelSetRepository:
    """Each ledger row refers to one label set in the `offers` table."""

    def __init__(self, db: Database) -> None:
        self.db = db

    def register_current_set(self, server: str, *, from_file: bool) -> int:
        """Store the label set for responses that arrive now, and return its key.

        A backend shows a new label only after a round has pulled the votes that were cast without it. Imported votes
        are assumed to have had the task's labels, even if they correct or extend a vote from a backend.
        """
        is_backend = self.db.execute("SELECT 1 FROM campaigns WHERE marker = ?", [server]).fetchone()
        is_offered_by_code = dict(self.db.execute("SELECT code, offered FROM labels"))
        offered_codes = [code for code in is_offered_by_code if is_offered_by_code[code]]
        codes = sorted(offered_codes if is_backend and offered_codes and not from_file else is_offered_by_code)
        key = derive_seed(codes)  # the same in every copy of the database
        self.db.execute("INSERT OR IGNORE INTO offers VALUES (?, ?)", [key, json.dumps(codes)])
        return key

    def get_unoffered_labels(self, question: str) -> dict[tuple[VoteKey, str], tuple[str, ...]]:
        """Return the labels that a vote was not offered, by (vote key, chosen label), if there were any.

        The label set is the one under which the annotator first chose that label, so adding an explanation has no
        effect.
        """
        names = get_names_by_code(self.db, question)
        label_sets = {key: set(json.loads(codes)) for key, codes in self.db.execute("SELECT key, labels FROM offers")}
        missing_codes = {key: [code for code in names if code not in codes] for key, codes in label_sets.items()}
        # An answered question was shown, even if a restored database has no record of that.
        missing_codes = {key: codes for key, codes in missing_codes.items() if 0 < len(codes) < len(names)}
        if not missing_codes:
            return {}
        first_votes = self.db.execute(
            f"""SELECT item, annotator, annotation_pass, {ANSWER_EXPRESSION}, offer, min(sequence) FROM ledger
                WHERE kind = 'vote' GROUP BY 1, 2, 3, 4""",
            {"question": question},
        )
        return {
            ((item, annotator, annotation_pass), names[answer]): tuple(
                names[c] for c in missing_codes[label_set_key] if c not in split_selected_labels(answer)
            )
            for item, annotator, annotation_pass, answer, label_set_key, _ in first_votes
            if answer and label_set_key in missing_codes
        }
