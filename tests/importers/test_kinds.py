"""Tests of importing votes for each question kind, and for several questions at once."""

import csv
import io
import itertools

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hjd_al.errors import InputError
from tests.fakes import TASK
from tests.importers.helpers import summarize_skipped, write_project_file

SECONDARY_QUESTIONS = {
    "questions__tone": {"kind": "rating", "question": "How loud?", "labels": ["-1", "0", "1", "2", "3"]},
    "questions__topics": {"kind": "multi", "question": "About what?", "labels": ["price", "size", "look"]},
}
ALL_ANSWERS = {"": [("red", "Warm.")], "tone": [("3", "Capitals.")], "topics": [("price|size", "")]}


def get_stored_answers(project):
    """Return each vote's (label, explanation), by question."""
    voted_items_by_question = {
        name: project.store.for_question(name).ledger.list_voted_items() for name in project.settings.question_names
    }
    votes_by_question = {
        name: [(v.label, v.explanation) for voted_item in voted_items for v in voted_item.votes]
        for name, voted_items in voted_items_by_question.items()
    }
    return {name: votes for name, votes in votes_by_question.items() if votes}


def build_export(*results, annotation_id=1):
    result_objects = [{"from_name": name, "type": kind, "value": value} for name, kind, value in results]
    return [
        {
            "id": 9,
            "data": {"item_id": "0"},
            "annotations": [{"id": annotation_id, "completed_by": 1, "result": result_objects}],
        }
    ]


@pytest.fixture
def multi_question_project(make_project):
    return make_project(2, **SECONDARY_QUESTIONS)


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        ("red|blue", "blue|red"),
        (" Blue | red | blue", "blue|red"),
        ('["red", "blue"]', "blue|red"),
        ('{"choices": ["red", "blue"]}', "blue|red"),
        (np.array(["red", "blue"]), "blue|red"),
        ("green", "green"),
        ("[]", "[]"),
        ([], "[]"),
        ("nothing", "[]"),
    ],
    ids=str,
)
def test_add_votes_parses_multilabel_notations_and_skips_blank(make_project, cell, expected):
    project = make_project(2, task=TASK | {"kind": "multi"})
    rows = pd.DataFrame(
        [{"item_id": 0, "annotator": "a", "label": cell}, {"item_id": 1, "annotator": "a", "label": ""}]
    )
    assert summarize_skipped(project.add_votes(rows, label_map={"nothing": "[]"})) == [(1, "row", "row 2")]
    assert get_stored_answers(project) == {"": [(expected, "")]}


@pytest.mark.parametrize(("cell", "error"), [("red|pink", "the label 'pink'"), ("red|[]", "beside a label")])
def test_add_votes_rejects_invalid_multilabel_answer(make_project, cell, error):
    with pytest.raises(InputError, match=error):
        make_project(1, task=TASK | {"kind": "multi"}).add_votes([{"item_id": 0, "annotator": "a", "label": cell}])


def test_add_votes_matches_rating_by_numeric_value(make_project):
    project = make_project(1, task=TASK | {"kind": "rating", "labels": ["-1", "0", "+1", "3"]})
    cells = ["3.0", "+3", "3.00", 1, "'+1", "\u22121", "-0.0", '[{"rating": 0}]']
    project.add_votes([{"item_id": 0, "annotator": n, "label": cell} for n, cell in enumerate(cells)])
    assert [label for label, _ in get_stored_answers(project)[""]] == ["3", "3", "3", "+1", "+1", "-1", "0", "0"]
    with pytest.raises(InputError, match=r"the label '2\.5'"):
        project.add_votes([{"item_id": 0, "annotator": "a", "label": 2.5}])


@pytest.mark.parametrize(
    ("name", "content", "options"),
    [
        (
            "a.csv",
            "item_id,annotator,label,explanation,Tone,tone_explanation,topics\n0,1,red,Warm.,3,Capitals.,size|price",
            {},
        ),
        (
            "a.csv",
            "item_id,annotator,question,label,explanation\n"
            "0,1,task,red,Warm.\n0,1,How loud?,3,Capitals.\n0,1,topics,size|price,",
            {},
        ),
        (
            "a.json",
            [
                {"item_id": "0", "annotator": 1, "annotation_id": 4, "label": "red", "why": "Warm."}
                | {"stars": [{"rating": 3}], "note": "Capitals.", "topics": {"choices": ["size", "price"]}}
            ],
            {"columns": {"tone": "stars", "tone_explanation": "note"}},
        ),
        (
            "a.json",
            build_export(
                ("colour", "choices", {"choices": ["red"]}),
                ("comment", "textarea", {"text": ["Warm."]}),
                ("stars", "rating", {"rating": 3}),
                ("why_tone", "textarea", {"text": ["Capitals."]}),
                ("topics", "choices", {"choices": ["size", "price"]}),
            ),
            {"columns": {"tone": "stars"}},
        ),
    ],
    ids=["a column each", "a row each", "JSON-MIN", "JSON"],
)
def test_add_votes_combines_answers_into_one_vote_in_every_layout(multi_question_project, name, content, options):
    result = multi_question_project.add_votes(write_project_file(multi_question_project, name, content), **options)
    assert (result.new, result.left_out, get_stored_answers(multi_question_project)) == (1, [], ALL_ANSWERS)
    version = multi_question_project.store.ledger.get_version()
    assert multi_question_project.add_votes(multi_question_project.folder / name, **options).new == 0
    assert multi_question_project.store.ledger.get_version() == version


def test_add_votes_reads_annotator_columns_for_named_question(multi_question_project):
    multi_question_project.add_votes([{"item_id": 0, "question": "topics", "a": "[]", "b": ""}], annotators=["a", "b"])
    multi_question_project.add_votes([{"item_id": 0, "a": 2, "b": 0}], annotators=["*"], question="tone")
    assert get_stored_answers(multi_question_project) == {"tone": [("2", ""), ("0", "")], "topics": [("[]", "")]}
    assert multi_question_project.store.ledger.count_votes() == (2, 1, 2)


@given(st.lists(st.sets(st.sampled_from(range(3)), min_size=1), min_size=1, max_size=5))
def test_add_votes_merges_answers_across_files_in_any_order(make_project, files):
    project = make_project(1, **SECONDARY_QUESTIONS)
    seen_indices = set()
    rows = [
        {"item_id": 0, "annotator": "a", "question": name, "label": label, "explanation": explanation}
        for name, [(label, explanation)] in ALL_ANSWERS.items()
    ]
    for row_indices in files:
        result = project.add_votes([rows[n] for n in row_indices])
        assert (result.new, result.extended, result.replaced) == (
            not seen_indices,
            bool(seen_indices and row_indices - seen_indices),
            0,
        )
        seen_indices |= row_indices
    assert get_stored_answers(project) == dict(
        itertools.compress(ALL_ANSWERS.items(), (n in seen_indices for n in range(3)))
    )
    assert project.store.ledger.count_votes() == (1, 1, 1)


def test_add_votes_is_idempotent_for_one_export_per_question(multi_question_project):
    first_path = write_project_file(
        multi_question_project, "a.json", build_export(("colour", "choices", {"choices": ["red"]}))
    )
    second_path = write_project_file(
        multi_question_project, "b.json", build_export(("topics", "choices", {"choices": []}), annotation_id=2)
    )
    assert [
        multi_question_project.add_votes(path).extended for path in (first_path, second_path, first_path, second_path)
    ] == [0, 1, 0, 0]
    assert get_stored_answers(multi_question_project) == {"": [("red", "")], "topics": [("[]", "")]}


def test_add_votes_replaces_only_answered_questions(multi_question_project):
    vote = {"item_id": 0, "annotator": "a"}
    multi_question_project.add_votes([vote | {"label": "red", "explanation": "Warm.", "tone": 1}])
    with pytest.raises(InputError, match="--replace"):
        multi_question_project.add_votes([vote | {"tone": 2, "topics": "size"}])
    for tone in (2, 1, 2):
        assert multi_question_project.add_votes([vote | {"tone": tone}], replace=True).replaced == 1
        assert get_stored_answers(multi_question_project) == {"": [("red", "Warm.")], "tone": [(str(tone), "")]}


def test_add_votes_reports_skipped_answers_and_questions(multi_question_project):
    row = {"item_id": 0, "annotator": "a", "label": "red", "tone": [1, 2], "topics_explanation": "Of nothing."}
    assert [skipped.unit for skipped in multi_question_project.add_votes([row]).left_out] == ["explanation", "answer"]
    tasks = build_export(("label", "choices", {"choices": ["red"]}), ("sure", "rating", {"rating": 5}))
    assert summarize_skipped(
        multi_question_project.add_votes(write_project_file(multi_question_project, "a.json", tasks))
    ) == [(1, "question", "'sure'")]


@pytest.mark.parametrize(
    ("row", "error"),
    [
        ({"question": "mood", "label": "red"}, "the question 'mood'. Change it to one of: task, tone, topics"),
        ({"tone": "red"}, "row 1, for the question 'tone', has the label 'red'"),
        ({"question": "tone", "label": 1, "tone": 2}, "two answers to the question 'tone'"),
        ({"colour": "red"}, "no column 'label'"),
    ],
)
def test_add_votes_rejects_row_that_matches_no_question(multi_question_project, row, error):
    with pytest.raises(InputError, match=error):
        multi_question_project.add_votes([{"item_id": 0, "annotator": "a"} | row])


def test_add_votes_allows_field_named_question(make_project):
    project = make_project(task=TASK | {"fields": ["question"]}, **SECONDARY_QUESTIONS)
    project.add([{"id": 0, "question": "Why?"}])
    project.add_votes([{"question": "Why?", "annotator": "a", "label": "red"}])
    project.add_votes([{"item_id": 0, "question": "tone", "annotator": "a", "label": 2}])
    assert get_stored_answers(project) == {"": [("red", "")], "tone": [("2", "")]}


def test_round_file_has_column_for_each_question(make_project, llm):
    project = make_project(1, board__kind="files", round__votes=1, **SECONDARY_QUESTIONS)
    project.round()
    [row] = csv.DictReader(io.StringIO((project.folder / "rounds/round-0001.csv").read_text()))
    assert list(row)[3:] == ["annotator", "label", "tone", "topics"]
    project.add_votes([row | {"annotator": "a", "label": "red", "tone": "0", "topics": "[]"}])
    assert get_stored_answers(project) == {"": [("red", "")], "tone": [("0", "")], "topics": [("[]", "")]}
