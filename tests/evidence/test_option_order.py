"""The judge's option letters never conflict with letters in the label names."""

import re
from itertools import permutations

import pytest

from hjd_al.evidence.scoring import JudgeQuery, score_queries
from hjd_al.prompts.option_order import resolve_option_order
from hjd_al.task import Item, Task
from tests.conftest import add_votes
from tests.fakes import TASK


def list_displayed_orders(labels, options=()):
    """Return every option order that the judge can be shown."""
    task = Task(**TASK | {"labels": labels, "options": bool(options)})
    item = Item(1, "1", ("text",), 1, options)
    orders = {resolve_option_order(task, item, order) for order in permutations(range(len(labels)))}
    return {tuple((options or labels)[label] for label in order) for order in orders}


@pytest.mark.parametrize(
    "expected",
    [
        ("A", "B", "tie"),
        ("model_a", "model_b", "tie"),
        ("A is better", "B is better", "neither"),
        ("Response (a)", "Response (b)"),
        ("none", "b"),
    ],
)
def test_label_named_after_letter_is_assigned_that_letter(expected):
    assert list_displayed_orders(expected) == list_displayed_orders(expected[::-1]) == {expected}


@pytest.mark.parametrize("labels", [("1", "2", "3", "4"), ("-1", "0", "+1"), ("5 stars", "1 star", "unsure")])
def test_numeric_labels_are_not_permuted(labels):
    assert list_displayed_orders(labels) == {labels}


def test_cross_referencing_options_are_not_permuted():
    assert list_displayed_orders(("A", "B", "C"), ("tea", "milk", "both A and B")) == {("tea", "milk", "both A and B")}


@pytest.mark.parametrize("options", [("A dog", "A cat", "a cow"), ("3", "12", "7"), ("x", "y", "I'd")])
def test_independent_options_take_every_permutation(options):
    assert len(list_displayed_orders(("A", "B", "C"), options)) == 6


def test_judge_scores_map_back_to_labels_with_fixed_letters(make_project, llm):
    project = make_project(task=TASK | {"labels": ["tie", "B", "A"]}, explainer__model="")
    project.add([{"id": "0", "text": "It is B."}])
    add_votes(project, [("0", "ann", "B")])
    project.update()
    assert {tuple(re.findall(r"^[A-C]\. .*", p.text, re.MULTILINE)) for p in llm.received_prompts} == {
        ("A. A", "B. B", "C. tie")
    }
    queries = [JudgeQuery(*project.store.items.iter_items(), order) for order in permutations(range(3))]
    scores, _ = score_queries(
        queries,
        project.settings,
        project._build_context(project.store).models.create_llm_client("judge", project.settings.judge),
    )
    assert scores.argmax(1).tolist() == [1] * 6
