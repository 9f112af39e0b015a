"""Tests that `add-votes` and `read_crowd` read the same votes from every file layout."""

import json

import pytest

from hjd_al.errors import InputError
from hjd_al.importers.votes.context import VoteOptions
from hjd_al.importers.votes.labels import LabelParser
from hjd_al.importers.votes.reference import read_crowd
from hjd_al.task import MAX_NAME_CHARS, Task, join_selected_labels
from tests.fakes import TASK
from tests.importers.helpers import build_annotation, summarize_skipped, write_project_file

MULTILABEL_TASK = TASK | {"kind": "multi"}
ITEMS = [{"id": "1", "text": "Loud kettle."}, {"id": "2", "text": "Broken lamp."}]
TONE_QUESTION = {"kind": "rating", "question": "How loud?", "labels": ["1", "2", "3"]}
QUALTRICS_HEADER = (
    "Status,ResponseId,Q1,Q2\nResponse Type,Response ID,{},{}\n"
    '"{{""ImportId"":""status""}}","{{""ImportId"":""_recordId""}}","{{""ImportId"":""QID1""}}","{{}}"\n'
)


@pytest.fixture
def project_factory(make_project):
    def create_project(task=TASK, **settings):
        project = make_project(task=task, **settings)
        project.add(ITEMS)
        return project

    return create_project


def get_votes(project, question=""):
    """Return {(item id, annotator name): answer}."""
    names = {annotator.key: annotator.name for annotator in project.store.annotators.list_all()}
    voted_items = project.store.for_question(question).ledger.list_voted_items()
    return {
        (voted_item.item.id, names[vote.annotator]): vote.label
        for voted_item in voted_items
        for vote in voted_item.votes
    }


def save_votes(project, content):
    return write_project_file(project, "votes.csv" if isinstance(content, str) else "votes.json", content)


def parse_answer(cell, labels=TASK["labels"], label_map=None):
    parser = LabelParser(Task(**MULTILABEL_TASK | {"labels": labels}), label_map or {})
    choices = parser.parse_cell(cell, "line 2")
    return None if choices is None else join_selected_labels(parser.find_label(choice, "line 2") for choice in choices)


def build_mturk_cell(answer):
    return json.dumps([{"colour": answer}])


LAYOUTS = {
    "annotator to label": (
        {"1": {"votes": {"ann": "red", "bo": "blue"}}, "2": {"votes": {"ann": "green"}}},
        {"columns": {"label": "votes"}},
    ),
    "annotator to label, with a list of names": (
        {"1": {"who": "ann,bo", "what": {"bo": "blue", "ann": "red"}}, "2": {"who": "ann", "what": {"ann": "green"}}},
        {"columns": {"annotator": "who", "label": "what"}},
    ),
    "parallel strings under a path": (
        {"1": {"who": "ann,bo", "a": {"b c": "0,2"}}, "2": {"who": "ann", "a": {"b c": "1"}}},
        {"columns": {"annotator": "who", "label": "a.b c"}, "label_map": {"0": "red", "1": "green", "2": "blue"}},
    ),
    "parallel lists from pandas and datasets": (
        "item_id,annotator,label\n1,\"['ann', 'bo']\",['red' 'blue']\n2,['ann'],['green']\n",
        {},
    ),
    "vote objects": (
        [
            {"id": 1, "r": {"q": [{"user_id": "ann", "value": "red"}, {"user_id": "bo", "value": "blue"}]}},
            {"id": 2, "r": {"q": [{"annotator": "ann", "label": "green"}]}},
        ],
        {"columns": {"label": "r.q"}},
    ),
    "Argilla": (
        [
            {"id": n, "q.responses": labels, "q.responses.users": ["ann", "bo"], "q.responses.status": statuses}
            for n, labels, statuses in [
                (1, ["red", "blue"], ["submitted", "submitted"]),
                (2, ["green", "red"], ["submitted", "discarded"]),
            ]
        ],
        {"columns": {"label": "q.responses", "annotator": "q.responses.users"}},
    ),
    "Prodigy": (
        [
            {"item_id": n, "_annotator_id": name, "accept": accept, "answer": answer}
            for n, name, accept, answer in [
                (1, "ann", ["red"], "accept"),
                (1, "bo", ["blue"], "accept"),
                (1, "cy", ["red"], "reject"),
                (2, "ann", ["green"], "accept"),
                (2, "bo", [], "ignore"),
            ]
        ],
        {"columns": {"annotator": "_annotator_id", "label": "accept"}},
    ),
    "Mechanical Turk": (
        [
            {"Input.id": 1, "WorkerId": "ann", "Answer.taskAnswers": build_mturk_cell({"label": "red"})},
            {"Input.id": 1, "WorkerId": "bo", "Answer.taskAnswers": build_mturk_cell({"red": False, "blue": True})},
            {"Input.id": 2, "WorkerId": "ann", "Answer.taskAnswers": build_mturk_cell({"labels": ["green"]})},
        ],
        {"columns": {"item_id": "Input.id", "annotator": "WorkerId", "label": "Answer.taskAnswers"}},
    ),
    "a column for each label": ("item_id,annotator,red,green,blue\n1,ann,1,0,0\n1,bo,,,x\n2,ann,no,TRUE,0.0\n", {}),
    "a column for each annotator": (
        "id,ann,bo\n1,red,blue\n2,green,-99.0\n",
        {"annotators": ["ann", "bo"], "label_map": {"-99": ""}},
    ),
    "Qualtrics": (
        QUALTRICS_HEADER.format("First", "Second")
        + "Survey Preview,me,red,red\nIP Address,ann,red,green\n0,bo,blue,\n",
        {"item_columns": ["Q*"]},
    ),
    "annotator to item to label": (
        {"ann": {"1": "red", "2": "green"}, "bo": {"1": "blue"}},
        {"columns": {"annotator": "id"}, "item_columns": ["*"]},
    ),
    "Label Studio": (
        [
            {
                "data": {"item_id": 1},
                "annotations": [build_annotation(1, "ann", "red"), build_annotation(2, "bo", "blue")],
            },
            {
                "data": {"item_id": 2},
                "annotations": [build_annotation(3, "ann", "red"), build_annotation(4, "ann", "green")],
            },
        ],
        {},
    ),
}


@pytest.mark.parametrize("task", [TASK, MULTILABEL_TASK], ids=["choice", "multi"])
def test_add_votes_and_read_crowd_agree_on_every_layout(project_factory, task):
    expected = {("1", "ann"): "red", ("1", "bo"): "blue", ("2", "ann"): "green"}
    project = project_factory(task)
    for name, (content, options) in LAYOUTS.items():
        if task is MULTILABEL_TASK and name.startswith("parallel strings"):
            continue  # ambiguous, and rejected in the next test
        path = save_votes(project, content)
        # Each later file must repeat the stored votes exactly, or it would change these.
        result = project.add_votes(path, replace=True, **options)
        assert (name, result.rows, get_votes(project)) == (name, 3, expected)
        crowd = read_crowd(path, project.settings.task, options.get("columns", {}), options=VoteOptions(**options))
        crowd_answers = {
            (crowd_item.id, annotator): label
            for crowd_item in crowd
            for annotator, label in crowd_item.answers_by_annotator.items()
        }
        assert (name, crowd_answers) == (name, expected)


@pytest.mark.parametrize(
    ("task", "row", "options", "message"),
    [
        (
            MULTILABEL_TASK,
            {"annotator": "Doe, Jane", "label": "red,blue"},
            {},
            "one person's labels or 2 people's votes",
        ),
        (TASK, {"annotator": "a,b,c", "label": "red,blue"}, {}, "lists 3 annotators, but the list in 'label' has"),
        (TASK, {"annotator": ["a", "b"], "label": ["red"]}, {}, "lists 2 annotators"),
        (TASK, {"n": {"red": 3}}, {"columns": {"label": "n"}}, "counts by label or votes by annotator"),
        (TASK, {"annotator": "a", "label": [{"q1": "red", "q2": "blue"}]}, {}, "label=COLUMN.KEY"),
        (TASK, {"annotator": "a", "x": {"y": "red"}}, {"columns": {"label": "x.z"}}, "no row has a value at 'x.z'"),
        (MULTILABEL_TASK, {"annotator": "a", "red": 3, "green": 0, "blue": 1}, {}, "the value '3' for the label 'red'"),
        (TASK, {"annotator": "a", "label": "red"}, {"annotator_name": "b"}, "but --annotator-name is 'b'"),
        (TASK, {"label": "red"}, {}, "no column 'annotator'.*--annotator-name"),
        (TASK, {"annotator": "a", "Q9": "red"}, {"item_columns": ["Q*"]}, "the column 'Q9' matches --item-columns"),
        (TASK, {"a": "red"}, {"annotators": ["a"], "annotator_name": "a"}, "different layouts"),
    ],
)
def test_add_votes_rejects_ambiguous_row_with_cause(project_factory, task, row, options, message):
    with pytest.raises(InputError, match=message):
        project_factory(task).add_votes([{"item_id": 1} | row], **options)


@pytest.mark.parametrize(
    "cell",
    [
        "red#blue",
        "red,blue",
        "Red; blue",
        "['red', 'blue']",
        "['red' 'blue']",
        "['red'\n \"blue\"]",
        "('blue', 'red')",
        [1, 0, 1],
        [True, False, True],
        "[1. 0. 1.]",
        {"red": 1, "green": 0, "blue": "yes"},
        build_mturk_cell({"labels": ["red", "blue"]}),
    ],
    ids=repr,
)
def test_label_parser_reads_every_multilabel_notation(cell):
    assert parse_answer(cell) == "blue|red"


def test_label_parser_allows_separator_inside_label():
    labels = ["Yes, often", "Yes", "C#", "it's"]
    assert parse_answer("Yes, often,C#", labels) == "C#|Yes, often"
    assert parse_answer("C##Yes", labels) == "C#|Yes"
    assert parse_answer("[\"it's\" 'Yes, often']", labels) == "Yes, often|it's"
    with pytest.raises(InputError, match="the label 'No'"):
        parse_answer("Yes,No", labels)


def test_label_parser_distinguishes_multi_hot_vector_from_numeric_labels():
    labels = ["0", "1", "2"]
    assert [parse_answer(cell, labels) for cell in ([0, 0, 1], [0, 0, 0], [0, 1], [1])] == ["2", "[]", "0|1", "1"]
    for cell, names in (([0, 0, 0, 1], labels), ([1, 1], ["0", "1"])):
        with pytest.raises(InputError, match="could be labels or a multi-hot vector"):
            parse_answer(cell, names)


def test_label_map_maps_spelling_to_no_answer_and_blank_to_label():
    label_map = {"-99": "", "": "[]"}
    cells = (-99, "-99.0", "red|-99", "", None)
    assert [parse_answer(cell, label_map=label_map) for cell in cells] == [None, None, "red", "[]", "[]"]


def test_empty_annotation_is_empty_selection_only_with_label_map(project_factory):
    project = project_factory(MULTILABEL_TASK)
    annotations = [
        build_annotation(1, 1, result=[]),
        build_annotation(2, 2, "red"),
        build_annotation(3, 3, result=[], was_cancelled=True),
    ]
    path = save_votes(project, [{"id": 9, "data": {"text": "Loud kettle."}, "annotations": annotations}])
    assert project.add_votes(path).new == 1
    project.add_votes(path, label_map={"": "[]"})
    assert get_votes(project) == {("1", "1"): "[]", ("1", "2"): "red"}


def test_mapped_blank_does_not_answer_question_without_column(project_factory):
    project = project_factory(MULTILABEL_TASK, questions__tone=TONE_QUESTION)
    project.add_votes([{"item_id": 1, "annotator": "a", "tone": 2}], label_map={"": "[]"})
    assert (get_votes(project), get_votes(project, "tone")) == ({}, {("1", "a"): "2"})


def test_add_votes_command_reads_one_file_per_annotator(project_factory, cli):
    project = project_factory(MULTILABEL_TASK)
    for name, labels in (("ann", ["red#blue", "-99"]), ("bo", ["green", "red"])):
        path = save_votes(project, f"id,text,label\n71,Loud kettle.,{labels[0]}\n72,Broken lamp.,{labels[1]}\n")
        cli("-C", project.folder, "add-votes", path, "--annotator-name", name, "--map-label=-99=")
    assert get_votes(project) == {("1", "ann"): "blue|red", ("1", "bo"): "green", ("2", "bo"): "red"}


def test_survey_question_text_takes_precedence_over_column_number(project_factory, cli):
    project = project_factory()
    header = QUALTRICS_HEADER.format("Which colour? - Broken lamp.", '"Rate this: ""Loud kettle."""')
    cli("-C", project.folder, "add-votes", save_votes(project, header + "0,R_1,red,blue\n"), "--item-columns", "Q*")
    assert get_votes(project) == {("2", "r_1"): "red", ("1", "r_1"): "blue"}


def test_survey_column_number_is_rejected_if_other_column_contradicts_it(project_factory):
    project = project_factory()
    path = save_votes(project, QUALTRICS_HEADER.format("Colour? \u2013 Broken lamp.", "Other") + "0,R_1,red,blue\n")
    with pytest.raises(InputError, match="no item has the question text of the column 'Q2'"):
        project.add_votes(path, item_columns=["Q*"])


def test_add_votes_treats_reject_as_label_in_binary_prodigy_task(project_factory):
    project = project_factory()
    rows = [{"item_id": 1, "_view_id": "x", "annotator": a, "answer": a} for a in ("accept", "reject", "ignore")]
    result = project.add_votes(rows, columns={"label": "answer"}, label_map={"accept": "green", "reject": "red"})
    assert get_votes(project) == {("1", "accept"): "green", ("1", "reject"): "red"}
    assert summarize_skipped(result) == [(1, "row", "row 3")]


def test_add_votes_reads_argilla_annotators_per_question(project_factory):
    project = project_factory(questions__tone=TONE_QUESTION)
    row = {"id": 1, "c.responses": ["red", "blue"], "c.responses.users": ["a", "b"]}
    row |= {"t.responses": [3, 1], "t.responses.users": ["b", "a"], "t.responses.status": ["submitted", "draft"]}
    row |= {"w.responses": ["Cold."], "w.responses.users": ["b"]}
    columns = {"label": "c.responses", "tone": "t.responses", "explanation": "w.responses"}
    assert project.add_votes([row], columns=columns).new == 2
    assert get_votes(project, "tone") == {("1", "b"): "3"}
    [voted_item] = project.store.ledger.list_voted_items()
    assert {vote.label: vote.explanation for vote in voted_item.votes} == {"red": "", "blue": "Cold."}


def test_read_crowd_selects_named_question_in_label_studio_export(project_factory):
    two_question_annotation = build_annotation(1, "ann", "red")
    two_question_annotation["result"].append(
        two_question_annotation["result"][0] | {"from_name": "shade", "value": {"choices": ["blue"]}}
    )
    path = save_votes(project_factory(), [{"data": {"item_id": 1}, "annotations": [two_question_annotation]}])
    crowds = [read_crowd(path, Task(**TASK), {}, question_name=name) for name in ("", "shade")]
    assert [crowd_item.answers_by_annotator for [crowd_item] in crowds] == [{"ann": "red"}, {"ann": "blue"}]


def test_add_votes_reports_question_without_column(project_factory):
    project = project_factory(questions__tone=TONE_QUESTION)
    vote = {"item_id": 1, "annotator": "a", "label": "red"}
    [note] = project.add_votes([vote | {"tone_rating": 2}]).notes
    assert "No column answered the question 'tone'" in note
    assert project.add_votes([vote | {"tone_rating": 2}], columns={"tone": "tone_rating"}).notes == []


def test_add_reads_nested_fields(make_project):
    project = make_project(task=TASK | {"fields": ["context", "reply"]})
    path = write_project_file(project, "items.json", {"7": {"text": {"Context": "Hello.", "turns": ["Hi.", "Bye."]}}})
    project.add(path, columns={"context": "text.context", "reply": "text.turns.1"})
    assert [(item.id, item.texts) for item in project.store.items.iter_items()] == [("7", ("Hello.", "Bye."))]


def test_add_deduplicates_items_in_prodigy_file(make_project):
    assert make_project().add([{"text": "Loud kettle.", "_annotator_id": name} for name in ("ann", "bo")]).new == 1


def test_add_votes_limits_annotator_name_length(project_factory):
    project = project_factory()
    name = "x" * (MAX_NAME_CHARS + 1)
    sources = [
        ([{"item_id": 1, "annotator": name, "label": "red"}], {}),
        ([{"item_id": 1, "annotator": {"id": 1, "email": name}, "label": "red"}], {}),
        ([{"item_id": 1, name: "red"}], {"annotators": ["x*"]}),
        ([{"item_id": 1, "votes": {name: "red"}}], {"columns": {"label": "votes"}}),
        ([{"item_id": 1, "label": "red"}], {"annotator_name": name}),
        ([{"data": {"item_id": 1}, "annotations": [build_annotation(1, name, "red")]}], {}),
    ]
    for content, options in sources:
        with pytest.raises(InputError, match=str(MAX_NAME_CHARS)):
            project.add_votes(save_votes(project, content), **options)
    assert project.add_votes([{"item_id": 1, "annotator": name[1:], "label": "red"}]).new == 1
