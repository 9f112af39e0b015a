"""Exports and predictions of every kind of question, and of several at once."""

import csv

import datasets
import pytest

from hjd_al.errors import SettingsError
from hjd_al.storage.ledger import QuestionAnswer, Response
from scripts.cli_helpers import read_jsonl
from tests.conftest import export_rows_by_id
from tests.fakes import TASK, build_answers, make_color_text

QUESTIONS = {
    "size": {"kind": "rating", "question": "How big?", "labels": ["s", "m", "l"]},
    "tags": {"kind": "multi", "question": "Which apply?", "labels": ["old", "new"]},
    "better": {"kind": "pair", "question": "Which is better?", "labels": ["A", "B"]},
}


@pytest.fixture
def project(make_project, llm):
    """Item 0 was voted on before the secondary questions were added, and item 3 not at all."""
    project = make_project(task=TASK | {"fields": ["one", "two"]}, questions=QUESTIONS)
    project.add({"id": n, "one": make_color_text(n), "two": f"Other {n}.", "group": f"g{n}"} for n in range(4))
    answers = {
        "ann": {
            "size": QuestionAnswer("size.l", "Vast."),
            "tags": QuestionAnswer("tags.new|tags.old"),
            "better": QuestionAnswer("better.A", "Clear."),
        },
        "bo": {"size": QuestionAnswer("size.m"), "tags": QuestionAnswer("[]"), "better": QuestionAnswer("better.A")},
    }
    votes = [
        Response(f"{n} {annotator}", n, annotator, "vote", build_answers("red") | (answers[annotator] if n > 1 else {}))
        for n in (1, 2, 3)
        for annotator in answers
    ]
    project.store.ledger.record_responses("file", votes)
    return project


def test_export_columns_match_question_kind(project):
    rows = export_rows_by_id(project, everything=True)
    size, tags, better = rows["1"]["questions"].values()
    assert list(rows["1"]) == [
        "id",
        "one",
        "two",
        "group",
        "split",
        "round",
        "votes",
        "mjd",
        "mjd_interval",
        "explanations",
        "questions",
    ]
    assert size["votes"] == {"s": 0, "m": 1, "l": 1}
    assert size["mean"] == pytest.approx(
        sum(n * probability for n, probability in enumerate(size["mjd"].values(), 1)), abs=0.01
    )
    assert size["mean_interval"][0] < size["mean"] < size["mean_interval"][1]
    assert size["explanations"] == [{"label": "l", "text": "Vast.", "source": "human"}]
    assert (tags["votes"], tags["voters"], "mean" in tags) == ({"old": 1, "new": 1}, 2, False)
    assert better["explanations"] == [{"label": "A", "text": "Clear.", "source": "human", "swapped": False}]
    assert list(rows["0"]["questions"]["size"]) == [
        "votes",
        "prediction",
        "prediction_interval",
        "prediction_sources",
        "explanations",
    ]
    assert "prediction" not in rows["0"]
    assert (rows["3"]["split"], list(rows["3"]["questions"]["tags"]["prediction"])) == ("pool", ["old", "new"])


def test_export_formats_have_equal_content(project, tmp_path):
    expected = export_rows_by_id(project)["1"]["questions"]
    project.export(tmp_path / "set")
    project.export(tmp_path / "set.csv")
    loaded = datasets.load_dataset(str(tmp_path / "set"), split="train", cache_dir=tmp_path / "cache")
    assert loaded[1]["questions"] == project.dataset()[1]["questions"] == expected
    row = list(csv.DictReader((tmp_path / "set.csv").open()))[1]
    assert float(row["questions.size.mean_interval.low"]) == expected["size"]["mean_interval"][0]
    assert (row["questions.tags.voters"], row["questions.better.votes.A"]) == ("2", "2")


def test_single_vote_export_has_question_column(project, tmp_path):
    project.export(tmp_path / "votes.jsonl", single_votes=True)
    rows = [row for row in read_jsonl(tmp_path / "votes.jsonl") if row["item_id"] == "1"]
    assert [(row["question"], row["label"]) for row in rows if row["annotator"] == "annotator-1"] == [
        ("task", "red"),
        ("size", "l"),
        ("tags", "new|old"),
        ("better", "A"),
    ]


def test_predictions_cover_every_question(project):
    [row] = project.predictions([{"id": "new", "one": "Rather red.", "two": "Other."}])
    assert list(row["questions"]) == list(QUESTIONS)
    assert 2 < row["questions"]["size"]["mean"] < 3


def test_field_named_mean_is_rejected_only_for_rating_task(make_project):
    make_project(task=TASK | {"fields": ["mean"]})
    with pytest.raises(SettingsError, match="call the field otherwise"):
        make_project(task=TASK | {"fields": ["mean"], "kind": "rating"})
