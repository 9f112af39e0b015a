"""Mappings between label names and the codes under which answers are stored."""

from sqlite_utils import Database

from hjd_al.task import join_selected_labels, split_selected_labels

# SQL for a ledger row's answer to the question in the parameter :question.
ANSWER_EXPRESSION = "iif(:question = '', coalesce(label, ticks), json_extract(further, '$.' || :question || '[0]'))"


class LabelMapping(dict[str, str]):
    """Maps single labels. An answer with zero or several selected labels is mapped and cached on first lookup."""

    def __missing__(self, answer: str) -> str:
        selected_labels = split_selected_labels(answer)
        if len(selected_labels) == 1:
            raise KeyError(answer)
        return self.setdefault(answer, join_selected_labels(self[label] for label in selected_labels))


def get_names_by_code(db: Database, question: str) -> LabelMapping:
    return LabelMapping(db.execute("SELECT code, name FROM labels WHERE question = ? ORDER BY rowid", [question]))


def get_codes_by_name(db: Database, question: str) -> LabelMapping:
    return LabelMapping((name, code) for code, name in get_names_by_code(db, question).items())
