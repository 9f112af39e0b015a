"""Queries on stored score sets."""

from hjd_al.storage.scores import ScoreSet
from tests.fakes import LABELS


def test_plain_labels_are_scanned_once_per_version_of_a_set(make_project):
    store = make_project(1).store
    statements = []
    store.db.conn.set_trace_callback(statements.append)
    for row, are_logits, expected in [
        ([1, 0, 0], False, True),
        ([1, 0, 0], True, False),
        ([0.5, 0.5, 0], False, False),
    ]:
        store.scores.save_score_set("mine", ScoreSet(LABELS, are_logits, {1: row}))
        assert [store.scores.has_plain_labels("mine") for _ in range(3)] == [expected] * 3
    assert sum("json_each(scores.scores)" in statement for statement in statements) == 2
