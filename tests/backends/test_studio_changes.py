"""Changes that users make on a real Label Studio during a campaign."""

import itertools
import json
import re
import time
import uuid
from contextlib import suppress
from datetime import timedelta
from pathlib import Path

import pytest
from playwright.sync_api import expect

from hjd_al.backends import make_polling_backend_factory
from hjd_al.backends.label_studio import client, retry, task_cache
from hjd_al.campaign import recovery
from hjd_al.errors import InputError, StudioError
from hjd_al.project import Project
from scripts.mock_servers import FaultyProxy, run_mock_server
from scripts.simulated_annotators import build_annotation_result
from tests.campaign.test_admin import advance_clock_two_hours
from tests.conftest import add_votes, export_rows_by_id, export_vote_counts, sample_crowd_votes
from tests.fakes import get_main_answer
from tests.studio_fixtures import copy_session

pytestmark = [pytest.mark.real, pytest.mark.usefixtures("llm")]


def cast_all_votes(annotator, label="red"):
    while task := annotator.fetch_next_task():
        annotator.cast_vote(task["id"], label)


def test_move_resends_only_open_items_and_matches_annotators_by_email(make_project, owner_api, make_members):
    project = make_project(2, round__votes=2)
    project.round()
    ann, bo = make_members(project, 2)
    cast_all_votes(ann)
    bo.cast_vote(bo.fetch_next_task()["id"], "red")
    project.round()
    with pytest.raises(InputError, match="can go on where it is"):
        project.move()
    owner_api.delete(f"/api/projects/{ann.project_id}/").raise_for_status()
    project.move()
    assert project.round().sent == 1
    ann.project_id = bo.project_id = project.store.bindings.get_binding().project_id
    cast_all_votes(ann, "green")  # the new project does not know that she has voted
    assert project.round().reopened == 1
    cast_all_votes(bo)
    status = project.round().status
    assert (status.votes, status.annotators, status.due) == (4, 2, "complete")


def test_pull_fails_when_user_id_has_another_email(make_project, owner_api, make_members):
    project = make_project(1)
    project.round()
    cast_all_votes(*make_members(project, 1))
    project.round()
    with project.store.db.atomic():
        project.store.db.execute("UPDATE annotators SET email = 'on-the-old-server@example.com'")
    with pytest.raises(StudioError, match="belong to other people"):
        project.round()


def test_edited_config_is_restored_and_votes_on_swapped_names_are_ambiguous(make_project, owner_api, make_members):
    project = make_project(1)
    project.round()
    ann, bo, cy = make_members(project, 3)
    task_id = ann.fetch_next_task()["id"]
    url = f"/api/projects/{ann.project_id}/"
    ann.cast_vote(task_id, "red")
    assert project.round().notes == []
    original_config = owner_api.get(url).json()["label_config"]
    swapped_config = (
        original_config.replace('html="red"', 'html="?"')
        .replace('html="green"', 'html="red"')
        .replace('html="?"', 'html="green"')
    )
    owner_api.patch(url, json={"label_config": swapped_config}).raise_for_status()
    bo.cast_vote(task_id, "red")
    cy.cast_vote(task_id, "blue")
    report = project.round()
    assert (report.pulled, report.reopened, len(report.notes)) == ({"ambiguous": 1, "vote": 1}, 1, 1)
    assert owner_api.get(url).json()["label_config"] == original_config
    assert (project.round().pulled, export_vote_counts(project)) == ({}, [{"red": 1, "blue": 1}])


def test_stale_lock_is_bypassed_and_draft_is_not_counted(make_project, owner_api, make_members):
    project = make_project(2, round__size=1, round__votes=1, holdout__share=0)
    project.round()
    ann, bo = make_members(project, 2)
    locked_task_id = ann.fetch_next_task()["id"]
    ann.http.post(f"/api/tasks/{locked_task_id}/drafts", json={"result": [], "lead_time": 1}).raise_for_status()
    project.round(now=True)
    cast_all_votes(bo)
    assert project.round().status.votes == 1
    advance_clock_two_hours(project)
    project.round()
    assert bo.fetch_next_task()["id"] == locked_task_id


def test_withdrawn_task_is_not_served(make_project, owner_api, make_members):
    project = make_project(1)
    project.round()
    project.withdraw("0")
    project.round()
    assert make_members(project, 1)[0].fetch_next_task() is None


def test_deleted_user_keeps_votes_and_erased_user_loses_them_on_server(make_project, owner_api, make_members):
    project = make_project(1)
    project.round()
    ann, bo, cy = make_members(project, 3)
    for annotator in (ann, bo, cy):
        cast_all_votes(annotator)
    project.round()
    deleted_user, erased_user = (annotator.http.get("/api/current-user/whoami").json() for annotator in (ann, bo))
    project.erase(erased_user["email"])
    for user in (deleted_user, erased_user):
        owner_api.delete(f"/api/users/{user['id']}/").raise_for_status()
    assert (project.round().status.votes, export_vote_counts(project)) == (2, [{"red": 2}])
    [task] = owner_api.get(f"/api/projects/{ann.project_id}/export?exportType=JSON").json()
    assert len(task["annotations"]) == 2


def test_votes_match_items_by_text_after_restore(make_project, owner_api, make_members):
    project = make_project(1, round__votes=1, holdout__share=0.5)
    project.round()
    late_rows = [{"id": "a", "text": "Late and blue."}, {"id": "b", "text": "Late and green."}]
    project.add(late_rows)
    project.round(now=True)
    [ann] = make_members(project, 1)
    while task := ann.fetch_next_task():
        ann.cast_vote(task["id"], task["data"]["text"].split()[-1].strip("."))
    splits = {project.store.items.get_items([r.item])[0].id: r.split for r in project.store.campaign.list_requests()}
    assert {splits["a"], splits["b"]} == {"train", "holdout"}
    recovery.restore_snapshot(project.folder, "round-0001")
    with Project(project.folder) as restored_project:
        assert "2 tasks whose items are not here" in restored_project.round().notes[0]
        restored_project.add(reversed(late_rows))
        assert restored_project.round().sent == 0
        assert export_vote_counts(restored_project) == [{"red": 1}, {"green": 1}, {"blue": 1}]
        assert {key: row["split"] for key, row in export_rows_by_id(restored_project).items()} == splits


def test_lost_responses_duplicate_no_project_or_task(make_project, owner_api, monkeypatch):
    monkeypatch.setattr(client, "_PENDING_REQUEST_SECONDS", 0.1)
    project = make_project(3)
    proxy = FaultyProxy(str(owner_api.base_url), 0)
    dropped_paths = []
    proxy.is_faulty = False
    initial_count = owner_api.get("/api/projects/").json()["count"]

    def drop_each_first_post(request, body):
        response = proxy(request, body)
        return (
            dropped_paths.append(request.path)
            if request.command == "POST" and request.path not in dropped_paths
            else response
        )

    with run_mock_server(drop_each_first_post) as url:
        monkeypatch.setenv("LABEL_STUDIO_URL", url)
        for _ in range(3):
            with suppress(StudioError):
                project.round()
    assert (len(dropped_paths), project.status().due, owner_api.get("/api/projects/").json()["count"]) == (
        2,
        "collect",
        initial_count + 1,
    )
    assert owner_api.get(f"/api/projects/{project.store.bindings.get_binding().project_id}/").json()["task_number"] == 3


def test_browser_review_removes_only_unfaithful_explanations(make_project, open_as_new_member, cli):
    project = make_project(4)
    add_votes(project, sample_crowd_votes(4))
    page = open_as_new_member(project, project.review(3).link)
    rejected_text = None
    for faithful, supported_label in (("no", "none of them"), ("yes", "none of them"), ("yes", "red")):
        explanation = page.locator(".hjd-field .lsf-richtext__line").last
        displayed_text = explanation.inner_text()
        rejected_text = rejected_text or displayed_text
        page.locator(".hjd-choices").first.get_by_text(faithful).first.click()
        page.locator(".hjd-choices").last.get_by_text(supported_label).click()
        with page.expect_response("**/annotations*"):
            page.click("button[name=submit], button[aria-label^=Submit]")
        expect(page.get_by_text(displayed_text, exact=True)).to_have_count(0)
    report = json.loads(cli("-C", project.folder, "review", "--json"))
    assert (report["sent"], report["rates"]["answered"], report["rates"]["faithful"]) == (0, 3, 2)
    exported_texts = [e["text"] for row in export_rows_by_id(project).values() for e in row["explanations"]]
    assert (len(exported_texts), rejected_text in exported_texts) == (11, False)
    assert "2 (67%) are faithful" in cli("-C", project.folder, "status")


def post_annotation(owner_api, task_id, result, user_id=None):
    """Create an annotation with the owner's token, on behalf of `user_id` if set. Return its id."""
    body = {"result": result} | ({"completed_by": user_id} if user_id else {})
    return owner_api.post(f"/api/tasks/{task_id}/annotations/", json=body).raise_for_status().json()["id"]


def create_users(owner_api, count):
    emails = [f"{uuid.uuid4().hex}@example.com" for _ in range(count)]
    return [owner_api.post("/api/users/", json={"email": email, "username": email}).json()["id"] for email in emails]


def list_task_ids(owner_api, project, purpose="votes"):
    query = {"project": project.store.bindings.get_binding(purpose).project_id, "include": "id"}
    return sorted(task["id"] for task in owner_api.get("/api/tasks/", params=query).json()["tasks"])


def test_removed_members_keep_votes_and_remain_distinct_annotators(make_project, owner_api):
    project = make_project(1)
    project.round()
    [task_id] = list_task_ids(owner_api, project)
    (ann, bo, cy) = create_users(owner_api, 3)
    post_annotation(owner_api, task_id, build_annotation_result("red"), ann)
    project.round()
    for user_id in (bo, cy):  # they are removed before their votes are pulled
        post_annotation(owner_api, task_id, build_annotation_result("blue"), user_id)
    organization = owner_api.get("/api/current-user/whoami").json()["active_organization"]
    for user_id in (ann, bo, cy):
        owner_api.delete(f"/api/organizations/{organization}/memberships/{user_id}/").raise_for_status()
    assert (project.round().status.annotators, export_vote_counts(project)) == (3, [{"red": 1, "blue": 2}])


def test_review_no_overrides_later_yes_only_from_another_reviewer(make_project, owner_api):
    project = make_project(1)
    add_votes(project, sample_crowd_votes(1))
    project.review(2)
    (disputed_id, corrected_id) = list_task_ids(owner_api, project, "review")
    (ann, bo) = create_users(owner_api, 2)
    for task_id, user_id, verdict in (
        (disputed_id, ann, "no"),
        (disputed_id, bo, "yes"),
        (corrected_id, ann, "no"),
        (corrected_id, ann, "yes"),
    ):
        [label] = build_annotation_result("red")
        post_annotation(
            owner_api, task_id, [label, label | {"from_name": "faithful", "value": {"choices": [verdict]}}], user_id
        )
    rates = project.review().rates
    assert (rates.answered, rates.faithful) == (2, 1)


def test_poll_lists_only_changed_tasks_and_detects_every_change(make_project, owner_api, monkeypatch):
    monkeypatch.setattr(task_cache, "_COMMIT_LAG", timedelta(0))
    project = make_project(5)
    backend_factory = make_polling_backend_factory(Path())
    project.round()
    remote_ids = list_task_ids(owner_api, project)
    listed_tasks = []
    list_tasks = client.StudioClient.list_tasks
    edited_id, deleted_id = (
        post_annotation(owner_api, task_id, build_annotation_result("red")) for task_id in remote_ids[:2]
    )

    def record_listed_tasks(*arguments, **options):
        listed_tasks.extend(result := list_tasks(*arguments, **options))
        return result

    def poll_backend():
        time.sleep(1 - time.time() % 1)  # until the next whole second, the resolution of the server's Date header
        listed_tasks.clear()
        remote_tasks = backend_factory(project.settings, project.store).fetch_tasks()
        return len(listed_tasks), [
            [get_main_answer(response).label for response in remote_task.responses] for remote_task in remote_tasks
        ]

    monkeypatch.setattr(client.StudioClient, "list_tasks", record_listed_tasks)
    assert poll_backend() == (5, [["red"], ["red"], [], [], []])
    assert poll_backend() == (0, [["red"], ["red"], [], [], []])
    owner_api.patch(
        f"/api/annotations/{edited_id}/", json={"result": build_annotation_result("blue")}
    ).raise_for_status()
    owner_api.delete(f"/api/annotations/{deleted_id}/").raise_for_status()
    post_annotation(owner_api, remote_ids[2], build_annotation_result("green"))
    assert poll_backend() == (3, [["blue"], [], ["green"], [], []])
    owner_api.delete(f"/api/tasks/{remote_ids[0]}/").raise_for_status()
    assert poll_backend()[1] == [[], ["green"], [], []]


def test_rate_limited_requests_are_retried_without_duplicate_tasks(make_project, owner_api, monkeypatch):
    monkeypatch.setattr(retry, "_RETRY_DELAYS", (0,))
    project = make_project(3)
    proxy = FaultyProxy(str(owner_api.base_url), 0)
    rejections = itertools.cycle([True, False])
    proxy.is_faulty = False
    with run_mock_server(lambda request, body: (429, b"{}") if next(rejections) else proxy(request, body)) as url:
        monkeypatch.setenv("LABEL_STUDIO_URL", url)
        assert project.round().sent == 3
    assert len(list_task_ids(owner_api, project)) == 3


def test_external_server_link_hides_tasks_ignores_filters_and_uses_locks(make_project, make_members, owner_api, page):
    project = make_project(3)
    link = project.round().status.link
    (_, _, last_task_id) = list_task_ids(owner_api, project)
    id_filter = {"filter": "filter:tasks:id", "operator": "equal", "type": "Number", "value": last_task_id}
    view = {"title": "Default", "filters": {"conjunction": "and", "items": [id_filter]}}
    project_id = project.store.bindings.get_binding().project_id
    owner_api.post("/api/dm/views/", json={"project": project_id, "data": view}).raise_for_status()
    page.route(re.compile("heidi-tips"), lambda route: route.abort())  # the server would send an outbound request
    copy_session(make_members(project, 1)[0], page)
    page.goto(link)
    page.get_by_text("No tasks found").wait_for()
    with page.expect_request("**/api/dm/actions*next_task*") as request_info:
        page.get_by_role("button", name="Label All Tasks", exact=True).click()
    # With any filter, order or selection in this request, the server would ignore the locks.
    assert set(request_info.value.post_data_json) == {"project"}
    assert request_info.value.response().json()["id"] != last_task_id
