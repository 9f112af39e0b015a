"""Tests of how `add_scores` parses numbers, scales and item ids."""

import numpy as np
import pytest

from hjd_al.errors import InputError
from tests.fakes import TASK
from tests.importers.helpers import write_project_file

PROBABILITIES = [[1, 0, 0], [0.1, 0.2, 0.7]]


def write_scores(project, rows):
    lines = [f"{index};{row}" for index, row in enumerate(rows)]
    return write_project_file(project, "scores.csv", "\n".join(["item_id;red;green;blue", *lines]))


def get_stored_scores(project, item_ids):
    keys = [project.store.items.get_key(str(item_id)) for item_id in item_ids]
    score_set = project.store.scores.get_score_set("m", keys)
    return np.array([score_set.rows[key] for key in keys]), score_set.are_logits


@pytest.mark.parametrize(
    ("kind", "rows", "expected", "are_logits"),
    [
        ("choice", ["1.0000001;0;-1e-9", "0.1;0.2;0.7"], PROBABILITIES, False),
        ("choice", ["1;0;0", "0,1;0,2;7,0E-1"], PROBABILITIES, False),
        ("choice", ["100;0;0", "10;20;70"], PROBABILITIES, False),
        ("choice", ["100%;0%;0%", "10 %;20,0%;70%"], PROBABILITIES, False),
        ("choice", ["33;33;33"] * 3 + ["50;40;0"], [[0.33] * 3] * 3 + [[0.5, 0.4, 0]], False),
        ("choice", ["35;33;32", "28;30;25"], [[35, 33, 32], [28, 30, 25]], True),
        ("choice", ["\N{MINUS SIGN}1,5;2;0", "0.1;0.2;0.7"], [[-1.5, 2, 0], [0.1, 0.2, 0.7]], True),
        ("multi", ["1.0000001;1;0"], [[1, 1, 0]], False),
        ("multi", ["90;80;5"], [[0.9, 0.8, 0.05]], False),
        ("multi", ["3;2;0.5"], [[3, 2, 0.5]], True),
        ("multi", ["0.5;0.4;0"] * 3 + ["-0.1;0.2;0"], [[0.5, 0.4, 0]] * 3 + [[-0.1, 0.2, 0]], True),
    ],
)
def test_add_scores_infers_scale(make_project, kind, rows, expected, are_logits):
    project = make_project(len(rows), task=TASK | {"kind": kind})
    result = project.add_scores(write_scores(project, rows), "m")
    scores, stored_as_logits = get_stored_scores(project, range(len(rows)))
    assert scores == pytest.approx(np.array(expected))
    assert stored_as_logits == (result.read_as == "logits") == are_logits


@pytest.mark.parametrize("kind", ["choice", "multi"])
@pytest.mark.parametrize(
    ("row", "outlier"), [("0.1;0.2;0.7", "-99;0.5;0.5"), ("0.1;0.2;0.7", "10;20;70"), ("10;20;70", "999;0;0")]
)
def test_add_scores_rejects_outlier_instead_of_inferring_logits(make_project, kind, row, outlier):
    project = make_project(4, task=TASK | {"kind": kind})
    with pytest.raises(InputError, match="line 4 has a score outside 0 to 1"):
        project.add_scores(write_scores(project, [row, row, outlier, row]), "m")
    assert project.store.scores.list_names() == []


def test_add_scores_matches_id_variants_and_restores_swapped_pairs(make_project):
    project = make_project(task={"kind": "pair", "labels": ["A", "B", "tie"], "fields": ["a", "b"], "question": "?"})
    item_ids = ["1", "2", "3.0", "-4", "5~swapped"]
    project.add({"id": item_id, "a": f"first {item_id}", "b": "second"} for item_id in item_ids)
    file_ids = ["1~swapped", "2.0", "3", "'-4", "5~swapped", "6~swapped"]
    result = project.add_scores([{"item_id": item_id, "A": 0.7, "B": 0.2, "tie": 0.1} for item_id in file_ids], "m")
    assert get_stored_scores(project, item_ids)[0].tolist() == [[0.2, 0.7, 0.1]] + [[0.7, 0.2, 0.1]] * 4
    assert [(skipped.count, skipped.reason) for skipped in result.left_out] == [(1, "no item has its id")]
