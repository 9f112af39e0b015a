"""Skip, Cancel skip and unsaved edits on a previous answer: the stored vote matches what the page shows."""

import pytest
from playwright.sync_api import expect

from scripts.simulated_annotators import SimulatedAnnotator, build_annotation_result, parse_project_id
from tests.backends.test_access_control import invite_annotator, submit_all_votes
from tests.backends.test_kinds import PAIR_ROWS, PAIR_TASK, SECONDARY_QUESTIONS, get_nonzero_votes
from tests.backends.test_page import assert_item_changed, assert_notice, expect_toast, find_item
from tests.backends.test_study import CHECK_TEXT, STUDY_SETTINGS, build_study_link, read_payment_report
from tests.conftest import add_votes, export_rows_by_id, export_vote_counts, sample_crowd_votes
from tests.studio_fixtures import make_unique_name

pytestmark = [pytest.mark.real, pytest.mark.usefixtures("llm", "disabled_report")]

SKIP_BUTTON = "[data-testid=bottombar-skip-button]"


def select_labels(page, *labels):
    for label in labels:
        page.locator(".hjd-choices").get_by_text(label, exact=True).tap()


def assert_selected(page, *labels):
    selected = page.locator(".hjd-choices label:has(:checked)")
    expect(selected).to_have_text(list(labels), use_inner_text=True)


def open_previous_answer(page, button="Update"):
    page.get_by_test_id("prev-task").tap()
    page.locator(".lsf-controls").get_by_text(button).wait_for()


def test_skip_on_previous_answer_withdraws_vote_and_can_be_canceled(make_private_project, phone_page):
    project = make_private_project(2, round__votes=2)
    phone_page.goto(project.invite(make_unique_name("person")).link)
    text = find_item(phone_page).inner_text()
    select_labels(phone_page, "blue")
    phone_page.tap("button[name=submit]")
    assert_item_changed(phone_page, text)
    project.round()
    assert export_vote_counts(project) == [{"blue": 1}]

    open_previous_answer(phone_page)
    select_labels(phone_page, "red")
    phone_page.tap(SKIP_BUTTON)
    assert_item_changed(phone_page, text)
    assert (project.round().status.votes, project.store.ledger.list_voted_items()) == (0, [])

    open_previous_answer(phone_page, "Cancel skip")
    assert_selected(phone_page)
    phone_page.get_by_text("Cancel skip").tap()
    phone_page.get_by_test_id("bottombar-submit-button").wait_for()
    select_labels(phone_page, "green")
    phone_page.tap("button[name=submit]")
    assert_item_changed(phone_page, text)
    project.round()
    assert export_vote_counts(project) == [{"green": 1}]

    open_previous_answer(phone_page)
    assert_selected(phone_page, "green")
    phone_page.tap(SKIP_BUTTON)
    assert_item_changed(phone_page, text)
    submit_all_votes(invite_annotator(project))
    submit_all_votes(invite_annotator(project))
    open_previous_answer(phone_page, "Cancel skip")
    phone_page.get_by_text("Cancel skip").tap()
    assert_notice(phone_page, "The skip was not cancelled")
    project.round()
    assert sorted(votes["red"] for votes in export_vote_counts(project) if set(votes) == {"red"}) == [1, 2]


def test_navigation_discards_unsaved_edit_for_every_question_kind(make_private_project, phone_page):
    project = make_private_project(0, task=PAIR_TASK, round__votes=1, rows=PAIR_ROWS[:2], **SECONDARY_QUESTIONS)
    phone_page.goto(project.invite(make_unique_name("person")).link)
    submitted_labels = ("tie", "red", "3", "hard", "size")
    edited_labels = ("tie", "US$5 <b>", "3", "easy", "size", "look")
    submit_button = phone_page.get_by_test_id("bottombar-submit-button")
    select_labels(phone_page, *submitted_labels)
    submit_button.tap()
    assert_selected(phone_page)

    def update_previous_answer():
        open_previous_answer(phone_page)
        expect(phone_page.locator(".hjd-choices label:has(:checked)")).to_contain_text(list(submitted_labels))
        expect(phone_page.locator(".hjd-choices :checked")).to_have_count(len(submitted_labels))
        select_labels(phone_page, *(label for label in edited_labels if label not in submitted_labels))

    update_previous_answer()
    phone_page.get_by_test_id("next-task").tap()
    submit_button.wait_for()
    update_previous_answer()
    with expect_toast(phone_page, "Your change was not saved"):
        phone_page.get_by_test_id("next-task").tap()
    project.round()
    [row] = export_rows_by_id(project, votes_only=True).values()
    assert [get_nonzero_votes(question) for question in (row, *row["questions"].values())] == [
        {label: 1} for label in submitted_labels
    ]

    submit_button.wait_for()
    update_previous_answer()
    with expect_toast(phone_page, "Annotation updated"):
        phone_page.tap("button[name=submit]")
    phone_page.get_by_test_id("next-task").tap()
    submit_button.wait_for()
    expect(phone_page.get_by_text("was not saved")).to_have_count(0, timeout=5000)  # short, as a toast expires
    project.round()
    [row] = export_rows_by_id(project, votes_only=True).values()
    assert get_nonzero_votes(row["questions"]["topics"]) == {"size": 1, "look": 1}


def test_draft_saved_after_submission_is_not_served(make_private_project):
    ann = invite_annotator(make_private_project(1))
    task_id = ann.fetch_next_task()["id"]
    draft = {"result": build_annotation_result("green")}
    ann.http.post(f"/api/tasks/{task_id}/drafts", json=draft).raise_for_status()
    assert ann.fetch_next_task()["drafts"][0]["result"] == draft["result"]
    ann.cast_vote(task_id, "red")
    ann.http.patch(f"/api/drafts/{task_id}", json=draft).raise_for_status()
    assert ann.http.get(f"/api/tasks/{task_id}").json()["drafts"] == []


def test_withdrawn_vote_reopens_full_task_immediately(make_private_project):
    project = make_private_project(1, round__votes=2, budget__votes=2)
    ann, bo, cy, di = (invite_annotator(project) for _ in range(4))
    annotation_id = ann.cast_vote(ann.fetch_next_task()["id"], "blue")
    submit_all_votes(bo)
    assert project.round().status.due == "complete"
    assert ann.withdraw_vote(annotation_id, "green").json()["result"] == []
    assert (ann.fetch_next_task(), len(submit_all_votes(cy)), submit_all_votes(di)) == (None, 1, [])
    assert (project.round().status.due, export_vote_counts(project)) == ("complete", [{"red": 2}])


@pytest.mark.parametrize("pull_each_step", [False, True])
@pytest.mark.parametrize(("last_step", "expected"), [("leave", {}), ("skip", {}), ("vote", {"green": 1})])
def test_cancel_skip_does_not_restore_withdrawn_vote(make_private_project, pull_each_step, last_step, expected):
    project = make_private_project(1)
    ann = invite_annotator(project)
    annotation_id = ann.cast_vote(task_id := ann.fetch_next_task()["id"], "blue")
    submit_all_votes(invite_annotator(project))
    project.round()
    for step in (lambda: ann.withdraw_vote(annotation_id, "blue"), lambda: ann.cancel_skip(annotation_id)):
        step().raise_for_status()
        if pull_each_step:
            project.round()
    if last_step != "leave":
        ann.cast_vote(task_id, "green", skip=last_step == "skip")
    project.round()
    assert export_vote_counts(project) == [{"red": 1} | expected]


def test_withdrawn_guest_vote_returns_to_guest_quota(make_private_project):
    project = make_private_project(2, round__votes=1, budget__votes=3)
    submit_all_votes(invite_annotator(project))
    guest = invite_annotator(project, votes=1, guest=True)
    annotation_id = guest.cast_vote(guest.fetch_next_task()["id"], "blue")
    project.round()
    guest.withdraw_vote(annotation_id, "blue").raise_for_status()
    assert (
        project.round().status.votes,
        submit_all_votes(invite_annotator(project)),
        len(submit_all_votes(guest, "green")),
    ) == (2, [], 1)
    assert project.round().status.due == "complete"
    assert sorted(export_vote_counts(project), key=len) == [{"red": 1}, {"red": 1, "green": 1}]


def test_participant_can_withdraw_vote_and_attention_check(make_private_project, cli):
    project = make_private_project(5, crowd__skip_share=1, **STUDY_SETTINGS)
    participant_id = make_unique_name("p")
    ann = SimulatedAnnotator.from_link(build_study_link(project, participant_id))
    annotation_ids = {}
    for _ in range(3):  # the check is the second or third page
        task = ann.fetch_next_task()
        annotation_ids[task["data"]["text"] == CHECK_TEXT] = ann.cast_vote(task["id"], "green")
    project.round()
    for annotation_id in annotation_ids.values():
        ann.withdraw_vote(annotation_id, "green").raise_for_status()
    assert len(submit_all_votes(ann)) == 1
    row = read_payment_report(project, cli)[participant_id]
    assert [row[key] for key in ("votes", "skips", "checks_failed", "finished")] == ["2", "1", "1", "True"]


def test_reviewer_can_withdraw_pulled_review(make_private_project):
    project = make_private_project(1)
    add_votes(project, sample_crowd_votes(1))
    reviewer = invite_annotator(project)
    reviewer.project_id = parse_project_id(project.review(1).link)
    [label] = build_annotation_result("red")
    result = [label, label | {"from_name": "faithful", "value": {"choices": ["no"]}}]
    response = reviewer.http.post(f"/api/tasks/{reviewer.fetch_next_task()['id']}/annotations", json={"result": result})
    assert (project.review(0).rates.answered, len(project.store.reviews.get_unfaithful_explanations())) == (1, 1)
    reviewer.withdraw_vote(response.json()["id"], "red").raise_for_status()
    assert (project.review(0).rates.answered, project.store.reviews.get_unfaithful_explanations()) == (0, set())
