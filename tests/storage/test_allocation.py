import pytest

from hjd_al.errors import SettingsError
from hjd_al.settings_file import create_settings
from tests.allocation_helpers import mark_allocation
from tests.conftest import add_votes
from tests.fakes import TASK


def get_unconditional_labels(project):
    return [[vote.label for vote in item.unconditional_votes] for item in project.store.ledger.list_voted_items()]


def test_top_up_votes_follow_arrival_order_and_keep_their_rank_after_an_exclusion(make_project):
    project = make_project(2, holdout__share=0)
    add_votes(project, [("0", "a", "red"), ("0", "b", "green"), ("0", "c", "blue")])
    add_votes(project, [("1", "c", "blue"), ("1", "b", "green"), ("1", "a", "red")])
    assert get_unconditional_labels(project) == [["red", "green", "blue"]] * 2
    mark_allocation(project, 2)
    assert get_unconditional_labels(project) == [["red", "green"], ["green", "blue"]]
    project.store.annotators.set_excluded(2, True)
    assert get_unconditional_labels(project) == [["red"], ["blue"]]


def test_fixed_sample_is_marked(make_project):
    project = make_project(2, holdout__share=0)
    add_votes(project, [(item_id, annotator, "red") for item_id in "01" for annotator in "abc"])
    mark_allocation(project, 1, fixed_sample_ids={"1"})
    voted_items = project.store.ledger.list_voted_items()
    assert [(item.in_fixed_sample, len(item.unconditional_votes)) for item in voted_items] == [(False, 1), (True, 3)]


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ({"votes": "3", "top_up": "0.2"}, (3, 3, 3)),
        ({"votes": 3.0, "top_up": "auto"}, (3, 2, 3)),
        ({"votes": "2.5", "top_up": "auto", "min_votes": 1}, (2.5, 1, 3)),
        ({"votes": 1.5, "top_up": "auto"}, (1.5, 1, 2)),
    ],
)
def test_round_settings_derive_vote_counts(values, expected):
    settings = create_settings(TASK, "default", {f"round.{key}": value for key, value in values.items()}).round
    assert repr((settings.votes, settings.initial_votes, settings.fixed_votes)) == repr(expected)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"votes": 2.5, "top_up": 0}, "is a mean"),
        ({"votes": "nan"}, "from 1 to 1000"),
        ({"votes": 0}, "from 1 to 1000"),
        ({"top_up": "yes"}, '"auto" or a number'),
        ({"top_up": 1}, '"auto" or a number'),
        ({"top_up": "auto", "min_votes": 4}, "must not exceed"),
        ({"top_up": "auto", "max_votes": 2}, "must not be below"),
    ],
)
def test_invalid_round_settings_are_rejected(values, message):
    with pytest.raises(SettingsError, match=message):
        create_settings(TASK, "default", {f"round.{key}": value for key, value in values.items()})
