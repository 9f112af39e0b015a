"""A round file swaps the texts of half of the pairs, and imported votes are mapped to the item's order."""

import pytest

from hjd_al.errors import InputError
from scripts.cli_helpers import write_jsonl
from tests.backends.test_files import read_round_file
from tests.conftest import export_rows_by_id
from tests.questions.test_pair import PAIR_TASK, make_pair_rows

pytestmark = pytest.mark.usefixtures("llm")


def send_first_round(make_project, items=None, **settings):
    project = make_project(task=PAIR_TASK, board__kind="files", **settings)
    project.add(items or make_pair_rows(20))
    project.round()
    return project, read_round_file(project, 1)


def get_red_field(row):
    return "a1" if "red" in row["a1"] else "a2"


def build_exported_task(row):
    result = {"from_name": "label", "type": "choices", "value": {"choices": [get_red_field(row)]}}
    return {"id": 1, "data": row, "annotations": [{"id": 1, "completed_by": 1, "result": [result]}]}


@pytest.mark.parametrize("layout", ["with texts", "ids alone", "wide", "export"])
def test_vote_on_swapped_pair_is_stored_for_selected_text(make_project, layout):
    project, sent_rows = send_first_round(make_project)
    assert 5 <= sum(get_red_field(row) == "a2" for row in sent_rows) <= 15
    if layout == "export":
        project.add_votes(write_jsonl(project.folder / "tasks.jsonl", map(build_exported_task, sent_rows)))
    elif layout == "wide":
        project.add_votes([row | {"ann": get_red_field(row)} for row in sent_rows], annotators=["ann"])
    else:
        columns = ["item_id"] if layout == "ids alone" else list(sent_rows[0])
        project.add_votes(
            [{key: row[key] for key in columns} | {"annotator": "a", "label": get_red_field(row)} for row in sent_rows]
        )
    assert [row["votes"] for row in export_rows_by_id(project, votes_only=True).values()] == [
        {"a1": 1, "a2": 0, "tie": 0}
    ] * 20
    swapped_texts = {
        voted_item.item.texts[1]
        for voted_item in project.store.ledger.list_voted_items()
        if voted_item.votes[0].swapped
    }
    assert swapped_texts == {row["a2"] for row in sent_rows if get_red_field(row) == "a2"}


def test_id_without_swap_suffix_requires_texts_in_item_order(make_project):
    project, sent_rows = send_first_round(make_project)
    row = next(row for row in sent_rows if get_red_field(row) == "a2")
    item_id = row["item_id"].removesuffix("~swapped")
    vote = {"item_id": item_id, "annotator": "a", "label": "a1"}
    with pytest.raises(InputError, match=f"sent only with its texts swapped, as '{item_id}~swapped'"):
        project.add_votes([vote])
    project.add_votes([vote | {"a1": row["a2"], "a2": row["a1"]}, row | {"annotator": "b", "label": "tie"}])
    assert export_rows_by_id(project, votes_only=True)[item_id]["votes"] == {"a1": 1, "a2": 0, "tie": 1}
    texts = {name: row[name] for name in PAIR_TASK["fields"]}
    for unmarked_row in (texts | {"item_id": item_id}, texts):
        with pytest.raises(InputError, match=r"another a1|which no item has"):
            project.add_votes([unmarked_row | {"annotator": "c", "label": "a2"}])


def test_adding_round_file_as_items_adds_no_item(make_project):
    project, sent_rows = send_first_round(make_project)
    vote_rows = [row | {"annotator": "a", "label": get_red_field(row)} for row in sent_rows]
    report = project.add(vote_rows)
    assert (report.rows, report.new) == (20, 0)
    project.add_votes(vote_rows)
    assert [row["votes"]["a1"] for row in export_rows_by_id(project, votes_only=True).values()] == [1] * 20
    edited_row = next(row for row in sent_rows if get_red_field(row) == "a2") | {"a1": "Another text."}
    with pytest.raises(InputError, match="belongs to another text"):
        project.add([edited_row])


def test_item_id_ending_in_swap_suffix_is_matched_literally(make_project):
    items = [*make_pair_rows(10), *(row | {"id": f"{n}~swapped"} for n, row in enumerate(make_pair_rows(10, 10)))]
    project, sent_rows = send_first_round(make_project, items)
    project.add_votes([{"item_id": row["item_id"], "annotator": "a", "label": get_red_field(row)} for row in sent_rows])
    assert [row["votes"]["a1"] for row in export_rows_by_id(project, votes_only=True).values()] == [1] * 20


@pytest.mark.parametrize("kind", ["pair", "choice"])
def test_secondary_question_is_unswapped_or_disables_swapping(make_project, kind):
    project, sent_rows = send_first_round(
        make_project, questions={"warm": {"kind": kind, "question": "?", "labels": ["a1", "a2"]}}
    )
    assert any(get_red_field(row) == "a2" for row in sent_rows) == (kind == "pair")
    project.add_votes([row | {"annotator": "a", "label": "tie", "warm": get_red_field(row)} for row in sent_rows])
    assert [r["questions"]["warm"]["votes"]["a1"] for r in export_rows_by_id(project, votes_only=True).values()] == [
        1
    ] * 20
