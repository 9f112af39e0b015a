import pytest

from hjd_al.project import Project
from hjd_al.storage import read_cache
from tests.conftest import add_votes


@pytest.fixture
def project(make_project):
    project = make_project(3)
    add_votes(project, [("0", "ann", "red"), ("1", "ann", "blue")])
    return project


def list_voted_ids(project):
    return [voted_item.item.id for voted_item in project.store.ledger.list_voted_items()]


def test_unchanged_database_is_read_once_and_callers_get_their_own_list(project):
    first_items = project.store.ledger.list_voted_items()
    first_item = first_items.pop(0)
    assert project.store.for_question("").ledger.list_voted_items()[0] is first_item


def test_write_by_this_or_another_connection_invalidates_the_cache(project):
    assert list_voted_ids(project) == ["0", "1"]
    project.store.items.withdraw_items([1])
    assert list_voted_ids(project) == ["1"]
    with Project(project.folder) as other_project:
        add_votes(other_project, [("2", "ann", "red")])
    assert list_voted_ids(project) == ["1", "2"]


def test_rollback_invalidates_the_cache(project):
    def withdraw_and_fail():
        with project.store.transaction():
            project.store.items.withdraw_items([1])
            assert list_voted_ids(project) == ["1"]
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        withdraw_and_fail()
    assert list_voted_ids(project) == ["0", "1"]


def test_result_expires(project, monkeypatch):
    first_item = project.store.ledger.list_voted_items()[0]
    monkeypatch.setattr(read_cache, "_MAX_AGE_SECONDS", -1)
    assert project.store.ledger.list_voted_items()[0] is not first_item
