import pytest

from hjd_al.questions.display_order import build_display_order
from hjd_al.task import MAIN_QUESTION, Item, Task


def make_pair_task(labels=("A", "B", "tie"), fields=("topic", "text_a", "text_b")):
    return Task(kind="pair", question="Which is better?", fields=fields, labels=labels)


def make_item(first_text="one", second_text="two"):
    return Item(0, "", ("topic", first_text, second_text), 0)


def test_display_order_swaps_half_of_pairs_regardless_of_input_order():
    tasks = {MAIN_QUESTION: make_pair_task()}
    orders = [build_display_order(tasks, make_item(f"good {n}", f"bad {n}")) for n in range(1000)]
    reversed_input_orders = [build_display_order(tasks, make_item(f"bad {n}", f"good {n}")) for n in range(1000)]
    assert 450 < sum(order.swapped for order in orders) < 550
    for order, reversed_input_order in zip(orders, reversed_input_orders, strict=True):
        assert [field.text for field in order.fields] == [field.text for field in reversed_input_order.fields]


def test_swapped_text_keeps_its_heading_and_label():
    order = build_display_order({MAIN_QUESTION: make_pair_task()}, make_item(), swapped=True)
    assert order.fields == [("Topic", "topic"), ("Text b", "two"), ("Text a", "one")]
    assert list(order.labels[MAIN_QUESTION].items()) == [("B", "B"), ("A", "A"), ("tie", "tie")]


@pytest.mark.parametrize(("left_label", "right_label"), [("left", "right"), ("The first", "The second"), ("左", "右")])
def test_positional_label_keeps_position_and_maps_to_swapped_text(left_label, right_label):
    order = build_display_order(
        {MAIN_QUESTION: make_pair_task((left_label, right_label), ("topic", "x", "y"))}, make_item(), swapped=True
    )
    assert order.fields[1:] == [(f"Y ({left_label})", "two"), (f"X ({right_label})", "one")]
    assert list(order.labels[MAIN_QUESTION].items()) == [(left_label, right_label), (right_label, left_label)]


@pytest.mark.parametrize(
    ("question_text", "expects_swap"), [("Is text A rude?", True), ("Is the first text rude?", False)]
)
def test_secondary_pair_swaps_unless_another_question_names_position(question_text, expects_swap):
    tasks = {
        MAIN_QUESTION: Task(question=question_text, fields=make_pair_task().fields, labels=("yes", "no")),
        "better": make_pair_task(),
    }
    orders = [build_display_order(tasks, make_item(str(n))) for n in range(20)]
    assert any(order.swapped for order in orders) == expects_swap
    assert all(list(order.labels[MAIN_QUESTION].items()) == [("yes", "yes"), ("no", "no")] for order in orders)
