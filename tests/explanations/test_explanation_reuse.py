"""A large project's update reuses the explanations of unchanged items. The size limit is lowered to fit."""

import sqlite3
from contextlib import closing

import pytest

from hjd_al.llm.base import Reply
from hjd_al.pipeline import explanation_collection, explanation_reuse
from tests.conftest import add_votes, edit_settings, export_rows_by_id, sample_crowd_votes

ITEM_COUNT = 6
NEW_VOTES = [("0", "d", "blue"), (str(ITEM_COUNT), "d", "red")]


@pytest.fixture
def explained_ids(monkeypatch):
    """The ids of the items whose explanations were derived from replies, since the list was last cleared."""
    item_ids = []
    generate = explanation_reuse.generate_explanations

    def record_item_ids(voted_items, *arguments):
        item_ids.extend(voted_item.item.id for voted_item in voted_items)
        return generate(voted_items, *arguments)

    monkeypatch.setattr(explanation_collection, "MIN_ITEMS_FOR_REUSE", 0)
    monkeypatch.setattr(explanation_reuse, "generate_explanations", record_item_ids)
    return item_ids


@pytest.fixture
def project(make_project, llm, explained_ids):
    project = make_project(ITEM_COUNT + 1, judge__model="")
    add_votes(project, sample_crowd_votes(ITEM_COUNT))
    return project


def read_results(project):
    return {item_id: (row["mjd"], row["explanations"]) for item_id, row in export_rows_by_id(project).items()}


def test_second_update_explains_only_changed_items_and_equals_one_update(project, explained_ids):
    project.update()
    add_votes(project, NEW_VOTES)
    explained_ids.clear()
    [usage] = project.update().llms
    assert sorted(explained_ids) == ["0", str(ITEM_COUNT)]
    results = read_results(project)
    assert all(explanations for _, explanations in results.values())

    with project.store.transaction():
        project.store.results.invalidate_all()
    explained_ids.clear()
    [exact_usage] = project.update().llms
    assert len(explained_ids) == ITEM_COUNT + 1
    assert read_results(project) == results
    assert usage.prompts == pytest.approx(exact_usage.prompts, abs=2)


def test_changed_explainer_reuses_nothing(project, explained_ids):
    project.update()
    project.close()
    explained_ids.clear()
    with edit_settings(project, "[explainer]\n", "[explainer]\nmax_tokens = 33\n") as edited_project:
        edited_project.update()
    assert len(explained_ids) == ITEM_COUNT


def test_item_with_failed_prompt_is_retried(project, llm, explained_ids, monkeypatch):
    write = llm.write

    def fail_first_prompt(prompts, *arguments):
        monkeypatch.setattr(llm, "write", write)
        yield [(0, Reply(failure="busy", transient=True))]
        yield from (batch for batch in write(prompts, *arguments) if batch[0][0])

    monkeypatch.setattr(llm, "write", fail_first_prompt)
    assert project.update().explanations == {"model": 3 * ITEM_COUNT - 1}
    explained_ids.clear()
    assert project.update().explanations == {"model": 3 * ITEM_COUNT}
    assert len(explained_ids) == 1


def test_erase_discards_receipts_and_keeps_required_replies(project, llm, tmp_path):
    def count_receipts():
        [path] = tmp_path.rglob("cache.sqlite")
        with closing(sqlite3.connect(path)) as connection:
            return sum(value.startswith(b'{"prompts"') for (value,) in connection.execute("SELECT value FROM entries"))

    add_votes(project, NEW_VOTES)
    project.update()
    assert count_receipts() == ITEM_COUNT + 1
    project.erase("d")
    assert count_receipts() == 0
    llm.received_prompts.clear()
    project.update()
    assert llm.received_prompts == []
