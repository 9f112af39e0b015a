"""The conversion between a response's answers and the ledger's columns."""

from contextlib import closing

import pytest

from hjd_al.storage import Store
from hjd_al.storage.ledger import QuestionAnswer, Response
from hjd_al.task import MAIN_QUESTION, Item, Task
from tests.fakes import TASK

SIZE_ANSWER = QuestionAnswer("size.big", "Vast.", "model")
SIZE_JSON = '{"size": ["size.big", "Vast.", "model"]}'
COLUMNS_QUERY = "SELECT label, ticks, explanation, further FROM ledger"


@pytest.fixture
def store():
    size_task = Task(question="How big?", fields=["text"], labels=["small", "big"])
    with closing(Store.create_temporary()) as store:
        store.labels.sync_tasks({MAIN_QUESTION: Task(**TASK, kind="multi"), "size": size_task})
        store.items.add_items([Item(0, "0", ("text",), 0)])
        yield store


@pytest.mark.parametrize(
    ("answers", "expected_columns"),
    [
        ({MAIN_QUESTION: QuestionAnswer("red", "So red.")}, ("red", None, "So red.", None)),
        ({MAIN_QUESTION: QuestionAnswer("[]")}, (None, "[]", "", None)),
        ({MAIN_QUESTION: QuestionAnswer("blue|red"), "size": SIZE_ANSWER}, (None, "blue|red", "", SIZE_JSON)),
        ({"size": SIZE_ANSWER}, (None, None, "", SIZE_JSON)),
    ],
)
def test_answers_round_trip_through_stored_columns(store, answers, expected_columns):
    response = Response("1", 1, "ann", "vote", answers)
    store.ledger.record_responses("file", [response])
    assert store.db.execute(COLUMNS_QUERY).fetchall() == [expected_columns]
    assert [vote.response for vote in store.imports.get_counted_votes().values()] == [response]
    assert not store.ledger.record_responses("file", [response])


def test_answer_without_label_stores_only_main_explanation(store):
    answers = {MAIN_QUESTION: QuestionAnswer("", "Unsure."), "size": QuestionAnswer("", "Hard to say.")}
    store.ledger.record_responses("file", [Response("1", 1, "ann", "invalid", answers)])
    assert store.db.execute(COLUMNS_QUERY).fetchall() == [(None, None, "Unsure.", None)]


def test_question_store_lists_only_votes_on_its_question(store):
    store.ledger.record_responses("file", [Response("1", 1, "ann", "vote", {"size": SIZE_ANSWER})])
    [voted_item] = store.for_question("size").ledger.list_voted_items()
    assert [(vote.label, vote.explanation) for vote in voted_item.votes] == [("big", "Vast.")]
    assert not store.ledger.has_votes()
