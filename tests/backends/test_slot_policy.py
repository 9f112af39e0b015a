"""The study slot decisions and the skip limit, without a server."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hjd_al.backends.label_studio.server_app.slot_policy import SlotPolicy, SubmissionState, is_nearly_complete
from hjd_al.config.annotator_settings import CrowdSettings

IDLE_TIMEOUT_SECONDS = 600


@pytest.mark.parametrize(
    ("submission", "expected"),
    [
        (SubmissionState(1, 599), True),
        (SubmissionState(1, 600), False),
        (SubmissionState(1, 9999, finished=True), True),
        (SubmissionState(1, 0, displaced=True), False),
        (SubmissionState(1, 0, finished=True, displaced=True), True),  # followed by a later submission
        (SubmissionState(1, 0, finished=True, withdrawn=True), False),
        (SubmissionState(7, 0, finished=True), False),
    ],
)
def test_slot_is_held_by_active_or_finished_submission_that_is_not_released(submission, expected):
    assert SlotPolicy(1, IDLE_TIMEOUT_SECONDS, frozenset([7])).holds_slot(submission) is expected


@pytest.mark.parametrize(
    ("capacity", "idle_seconds", "applicant_idle_seconds", "expected"),
    [
        (3, [200, 300], None, []),
        (2, [10, 59], None, None),
        (3, [70, 200, 10], None, [1]),
        (2, [70, 200, 10], None, [1, 0]),
        (2, [70, 10, 10], None, None),
        (1, [70], 100, [0]),
        (1, [70], 600, None),
        (0, [], None, None),
    ],
)
def test_full_study_displaces_longest_idle_submission(capacity, idle_seconds, applicant_idle_seconds, expected):
    submissions = [SubmissionState(*pair) for pair in enumerate(idle_seconds)]
    applicant = applicant_idle_seconds and SubmissionState(9, applicant_idle_seconds, displaced=True)
    assert SlotPolicy(capacity, IDLE_TIMEOUT_SECONDS).find_slot(submissions, applicant) == expected


@given(
    st.integers(0, 5), st.lists(st.tuples(st.integers(0, 900), st.booleans(), st.booleans(), st.booleans()), max_size=8)
)
def test_admission_stays_within_capacity_and_never_displaces_finished_submission(capacity, rows):
    policy = SlotPolicy(capacity, IDLE_TIMEOUT_SECONDS)
    submissions = [SubmissionState(index, *row) for index, row in enumerate(rows)]
    if (displaced_ids := policy.find_slot(submissions)) is not None:
        assert sum(policy.holds_slot(s) and s.submission_id not in displaced_ids for s in submissions) < capacity
        assert not any(submissions[index].finished for index in displaced_ids)
        assert not policy.is_closed(submissions)


def test_four_fifths_of_items_are_nearly_complete():
    assert [is_nearly_complete(count, 10) for count in (7, 8)] == [False, True]


@pytest.mark.parametrize(
    ("skip_share", "item_count", "expected"),
    [(0.2, 20, 4), (0.2, 3, 1), (0.2, 1, 0), (0.07, 100, 7), (0.99, 5, 4), (0, 5, 0), (1, 5, None)],
)
def test_skip_limit_rounds_up_and_leaves_an_item_to_answer(skip_share, item_count, expected):
    assert CrowdSettings(skip_share=skip_share, items=item_count).max_skips == expected
