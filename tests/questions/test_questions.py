"""Kinds of question and secondary questions: their settings, their storage and their updates."""

import pytest

from hjd_al.campaign import recovery
from hjd_al.errors import InputError, SettingsError
from hjd_al.project import Project
from hjd_al.storage.ledger import QuestionAnswer, Response
from hjd_al.task import Explanation
from tests.conftest import add_votes, edit_settings
from tests.fakes import TASK, build_answers

SIZE_QUESTION = {"size": {"question": "How big?", "kind": "rating", "labels": ["red", "big", "huge"]}}


def record_answers_to_both_questions(project, item_count):
    responses = [
        Response(
            f"{item} {annotator}",
            item,
            annotator,
            "vote",
            build_answers("red") | ({"size": QuestionAnswer("size.huge", "Vast.")} if item > 1 else {}),
        )
        for item in range(1, item_count + 1)
        for annotator in "ab"
    ]
    return project.store.ledger.record_responses("file", responses)


def test_one_submission_yields_results_for_each_question(make_project, llm):
    project = make_project(6, questions=SIZE_QUESTION)
    record_answers_to_both_questions(project, 6)
    assert not record_answers_to_both_questions(project, 6)
    summary = project.update()
    assert (project.status().votes, summary.votes, summary.questions["size"].votes) == (12, 12, 10)
    assert summary.questions["size"].explanations == {"human": 10}
    color_mjd, size_mjd = (project.store.for_question(name).results.get_estimates()[2].mjd for name in ("", "size"))
    assert (max(color_mjd, key=color_mjd.get), max(size_mjd, key=size_mjd.get)) == ("red", "huge")
    assert project.status().up_to_date


def test_secondary_question_supports_rename_and_erase_but_not_removal(make_project, llm):
    project = make_project(2, questions=SIZE_QUESTION)
    record_answers_to_both_questions(project, 2)
    recovery.rename_project_label(project.folder, "huge", "vast", "Size")
    project.erase("a")
    assert [vote.label for vote in project.store.for_question("size").ledger.list_voted_items()[0].votes] == ["vast"]
    assert (project.folder / "hjd-al.sqlite").read_bytes().count(b"Vast.") == 1
    with pytest.raises(InputError, match="Choose from: task, size"):
        recovery.rename_project_label(project.folder, "red", "pink", "shape")
    with pytest.raises(SettingsError, match=r"\[questions.size\] is gone"):
        edit_settings(project, "[questions.size]", "[questions.other]")


def test_ledger_stores_any_number_of_selected_labels(make_project):
    project = make_project(1, task=TASK | {"kind": "multi"})
    answers = {"a": "[]", "b": "red", "c": "blue|red"}
    project.store.ledger.record_responses(
        "file",
        [Response(annotator, 1, annotator, "vote", build_answers(answer)) for annotator, answer in answers.items()],
    )
    assert [vote.label for vote in project.store.ledger.list_voted_items()[0].votes] == list(answers.values())


def test_kind_changes_only_between_choice_and_rating_after_votes(make_project):
    project = make_project(1)
    add_votes(project, [("0", "ann", "red")])
    with edit_settings(project, 'kind = "choice"', 'kind = "rating"') as rating_project:
        assert rating_project.status().votes == 1
    with pytest.raises(SettingsError, match="can be exchanged"):
        edit_settings(project, 'kind = "rating"', 'kind = "multi"')


@pytest.mark.parametrize(
    ("task", "settings", "message"),
    [
        ({"kind": "pair"}, {}, "last two fields"),
        ({"kind": "rating", "labels": ["1", "3", "2"]}, {}, "order of their numbers"),
        ({"kind": "multi", "labels": ["a|b", "c"]}, {}, "rename the label"),
        ({"kind": "multi"}, {"estimator__kind": "paper"}, 'set estimator.kind = "calibrated"'),
        ({"kind": "multi"}, {"predictor__kind": "fine-tune"}, 'set predictor.kind = "head"'),
        ({}, {"questions": {"text": SIZE_QUESTION["size"]}}, "needs another name"),
        ({}, {"questions": {"size": SIZE_QUESTION["size"] | {"labels": ["one"]}}}, "questions.size.labels"),
        ({}, {"questions": {"size": SIZE_QUESTION["size"] | {"lables": []}}}, "Did you mean questions.size.labels"),
    ],
)
def test_settings_reject_invalid_question(make_project, task, settings, message):
    with pytest.raises(SettingsError, match=message):
        make_project(task=TASK | task, **settings)


@pytest.mark.parametrize(
    ("options", "kind", "labels"),
    [
        (["--labels", "2,1,10,-3"], "rating", ("-3", "1", "2", "10")),
        (["--labels", "5,4,3,2,1"], "rating", ("5", "4", "3", "2", "1")),
        (["--labels", "0,1,2"], "choice", ("0", "1", "2")),
        (["--labels", "1,2,3,4", "--kind", "choice"], "choice", ("1", "2", "3", "4")),
    ],
)
def test_init_infers_rating_from_four_numeric_labels(cli, tmp_path, options, kind, labels):
    output = cli("init", tmp_path, "--question", "How good?", *options)
    with Project(tmp_path) as project:
        assert (project.settings.task.kind, project.settings.task.labels) == (kind, labels)
    assert ("rating scale" in output) == (kind == "rating")


def test_reviewed_explanation_applies_only_to_its_question(make_project, llm):
    project = make_project(1, questions=SIZE_QUESTION)
    project.add_votes([{"item_id": "0", "annotator": "a", "label": "red", "size": "red"}])
    project.store.reviews.add_reviews([(1, Explanation("red", "It says red.", "model"))])
    project.store.reviews.record_answers([(1, True, "red")])
    summary = project.update()
    assert (summary.explanations, summary.questions["size"].explanations) == ({"model": 1}, {})


def test_plan_succeeds_with_only_secondary_votes(make_project, llm):
    project = make_project(9, questions=SIZE_QUESTION)
    project.add_votes([{"item_id": "0", "annotator": "a", "label": "big"}], question="size")
    assert project.plan(8).for_predictor.new_items == 8
