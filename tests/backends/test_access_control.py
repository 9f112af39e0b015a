"""Access control on the private server: annotators can only annotate, and each slot is leased once."""

import json
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import datetime
from itertools import combinations

import httpx
import pytest
from playwright.sync_api import expect

from hjd_al.backends.label_studio.client import StudioClient
from hjd_al.backends.label_studio.credentials import Credentials
from hjd_al.backends.label_studio.server import build_server_environment
from hjd_al.campaign import recovery
from hjd_al.errors import InputError
from hjd_al.progress import Progress
from scripts.simulated_annotators import SimulatedAnnotator, StudioLinks, build_annotation_result, create_http_client
from tests.conftest import edit_settings, export_vote_counts
from tests.studio_fixtures import copy_session, make_unique_name

pytestmark = [pytest.mark.real, pytest.mark.usefixtures("llm", "disabled_report")]

# Prints a path for each route in Label Studio's URL configuration, with NUMBER for each parameter.
LIST_ROUTES_SCRIPT = """
import gc; gc.disable()
import json, sys, django, label_studio
sys.path.insert(0, label_studio.__path__[0])
django.setup()
from django.urls import get_resolver
from django.utils.regex_helper import normalize

def walk(patterns, prefix):
    for entry in patterns:
        template, names = normalize(entry.pattern.regex.pattern)[0]
        path = prefix + template % {name: "json" if name == "format" else "NUMBER" for name in names}
        yield from walk(entry.url_patterns, path) if hasattr(entry, "url_patterns") else [path]

print(json.dumps(sorted(set(walk(get_resolver().url_patterns, "/")))))
"""
SHORTEN_ACTIVITY_INTERVAL = """{
    const nativeSetTimeout = setTimeout;
    window.setTimeout = (callback, ms, ...rest) => nativeSetTimeout(callback, ms === 20_000 ? 300 : ms, ...rest);
}"""
PUBLIC_PATHS = {"/health/", "/sw.js", "/sw-fallback.js", "/static/fonts/roboto/roboto.css", "/api/token/refresh/"}
ANNOTATOR_PATHS = {
    "GET": {
        *("/api/current-user/whoami", "/api/users/", "/api/version/", "/api/ml/", "/api/label_links/", "/api/tasks/"),
        *("/api/dm/actions/", "/api/dm/columns/", "/api/dm/project/", "/api/dm/views/", "/api/dm/views/NUMBER/"),
        *("/api/projects/NUMBER/", "/api/projects/NUMBER/label-stream-history/", "/api/tasks/NUMBER/"),
    },
    "POST": {
        *("/api/dm/views/", "/api/tasks/NUMBER/annotations/"),
        *("/api/tasks/NUMBER/drafts", "/api/tasks/NUMBER/annotations/NUMBER/drafts"),
    },
    "PATCH": {"/api/dm/views/NUMBER/", "/api/annotations/NUMBER/", "/api/drafts/NUMBER/"},
    "PUT": set(),
    "DELETE": {"/api/drafts/NUMBER/"},
}


def invite_annotator(project, **options):
    return SimulatedAnnotator.from_link(project.invite(make_unique_name("person"), **options).link)


def submit_all_votes(annotator, label="red"):
    """Vote `label` on every available task, and return the task ids."""
    task_ids = []
    while task := annotator.fetch_next_task():
        annotator.cast_vote(task["id"], label)
        task_ids.append(task["id"])
    return task_ids


def read_server_log(private_studio):
    return (private_studio[0].folder / "studio/server.log").read_text()


def test_annotator_reaches_only_labeling_routes_and_only_their_data(private_studio, make_private_project, tmp_path):
    project = make_private_project(2)
    ann = invite_annotator(project)
    bo = SimulatedAnnotator.from_link(project.invite("colleague@example.com").link)
    other_annotation_ids = {
        task: bo.cast_vote(task, "blue", "SECRET")
        for task in iter(lambda: (bo.fetch_next_task() or {}).get("id"), None)
    }
    annotation_id = ann.cast_vote(shared_task_id := ann.fetch_next_task()["id"], "red")
    [unseen_task_id] = set(other_annotation_ids) - {shared_task_id}
    environment = {"DJANGO_SETTINGS_MODULE": "label_studio.core.settings.label_studio", "BASE_DATA_DIR": str(tmp_path)}
    environment |= {"LATEST_VERSION_CHECK": "false", "SENTRY_DSN": "", "COLLECT_ANALYTICS": "false"}
    result = subprocess.run(
        [sys.executable, "-c", LIST_ROUTES_SCRIPT],
        env=build_server_environment(Progress()) | environment,
        capture_output=True,
        check=True,
        timeout=300,
    )
    routes = [route for route in json.loads(result.stdout.splitlines()[-1]) if not route.startswith("/logout")]
    assert len(routes) > 250

    def is_allowed(http, method, route, task, annotation):
        ids_by_prefix = {"annotations/": annotation, "tasks/": task, "drafts/": task}
        path = route
        for prefix, object_id in ids_by_prefix.items():
            path = path.replace(f"{prefix}NUMBER", f"{prefix}{object_id}")
        path = path.replace("NUMBER", str(ann.project_id))
        body = None if method == "GET" else {"result": build_annotation_result("red")}
        response = http.request(method, path, params={"project": ann.project_id}, json=body)
        assert not [x for x in ("SECRET", "colleague", "owner@", "hjd-al-", '"overlap"') if x in response.text], path
        assert response.status_code < 500, path
        if response.is_redirect:
            assert response.headers["Location"].startswith(("/user/login/", "/projects/", "/static/")) or (
                route.startswith("/user/") and response.headers["Location"] == "/"
            ), path
        return not response.is_redirect and response.status_code not in (401, 403) and route not in PUBLIC_PATHS

    for method, expected in ANNOTATOR_PATHS.items():
        assert {
            route for route in routes if is_allowed(ann.http, method, route, shared_task_id, annotation_id)
        } == expected
        allowed_for_other_user = {
            route
            for route in expected
            if is_allowed(ann.http, method, route, unseen_task_id, other_annotation_ids[shared_task_id])
        }
        assert not [
            route
            for route in allowed_for_other_user
            if any(x in route for x in ("tasks/N", "annotations/N", "drafts/N"))
        ]
    anonymous_client = create_http_client(private_studio[1].url)
    assert {r for r in routes if is_allowed(anonymous_client, "GET", r, shared_task_id, annotation_id)} == {
        "/user/login/",
        "/user/signup/",
    }
    assert ann.http.post(f"/api/dm/actions?id=delete_tasks&project={ann.project_id}", json={}).status_code == 403
    project.round()
    assert sorted(export_vote_counts(project), key=len) == [{"blue": 1}, {"red": 1, "blue": 1}]
    assert "OUTBOUND" not in read_server_log(private_studio)


def test_concurrent_browsers_on_labeling_link_stay_within_budget(
    private_studio, make_private_project, page, phone_page
):
    project = make_private_project(3, round__votes=1, budget__votes=3)
    links = StudioLinks(private_studio[1].invite_link, project.status().link)
    pages = [page, phone_page]  # with separate cookies
    for page in pages:
        copy_session(SimulatedAnnotator.from_sign_up(links, make_unique_name("browser")), page)
        page.goto(links.labeling_link, wait_until="commit")
    item_selector = ".hjd-field .lsf-richtext__container"
    rejected_texts = []
    texts = [item.texts[0] for item in project.store.items.iter_items()]
    while pages:  # all have an item open before any of them answers
        for page in pages:
            page.locator(f"{item_selector}, #hjd-notice").first.wait_for()
        pages = [page for page in pages if page.locator(item_selector).count()]
        for page in pages:
            text = page.locator(item_selector).inner_text()
            assert text in texts
            page.keyboard.press("1")
            with page.expect_response("**/annotations?*") as response:
                page.click("button[name=submit]")
            rejected_texts += [] if response.value.ok else [text]
            expect(page.locator(item_selector).filter(has_text=text)).to_have_count(0)
    assert (rejected_texts, project.round().status.due, export_vote_counts(project)) == (
        [],
        "complete",
        [{"red": 1}] * 3,
    )


def test_concurrent_annotators_fill_each_slot_once_with_varied_overlap(make_private_project):
    project = make_private_project(24, round__votes=2, annotators__max_votes=8)
    annotators = [invite_annotator(project) for _ in range(8)]
    with ThreadPoolExecutor(8) as executor:
        task_id_lists = list(executor.map(submit_all_votes, annotators))
    assert set(Counter(task_id for task_ids in task_id_lists for task_id in task_ids).values()) == {2}
    assert (project.round().status.votes, max(map(len, task_id_lists)) <= 8) == (48, True)
    assert (
        sum(bool(set(first_ids) & set(second_ids)) for first_ids, second_ids in combinations(task_id_lists, 2)) > 8
    )  # 4 with fixed pairs


def test_answer_on_expired_lease_is_accepted_only_if_slot_is_free(make_private_project, simulate_idle_timeout):
    project = make_private_project(2, round__votes=1, annotators__idle_minutes=3)
    ann, bo, cy = (invite_annotator(project) for _ in range(3))
    annotators_by_task = {annotator.fetch_next_task()["id"]: annotator for annotator in (ann, bo)}
    simulate_idle_timeout(project)
    late_annotator = annotators_by_task.pop(reassigned_task_id := cy.fetch_next_task()["id"])
    response = late_annotator.submit_annotation(reassigned_task_id, "green")
    assert (response.status_code, "no longer has a place" in response.text) == (403, True)
    cy.cast_vote(reassigned_task_id, "red")
    [(free_task_id, annotator)] = annotators_by_task.items()
    annotator.cast_vote(free_task_id, "red")
    project.round()
    assert export_vote_counts(project) == [{"red": 1}] * 2


def test_open_page_renews_lease_while_it_is_in_use(make_private_project, simulate_idle_timeout, page):
    project = make_private_project(1, round__votes=1)
    page.add_init_script(SHORTEN_ACTIVITY_INTERVAL)
    page.goto(project.invite(make_unique_name("reader")).link)
    page.locator(".hjd").wait_for()
    simulate_idle_timeout(project)
    for _ in range(2):  # the first may have been sent before the lease expired
        page.wait_for_event("response", lambda response: "/api/activity/" in response.url)
    assert invite_annotator(project).fetch_next_task() is None


def test_slots_stay_consistent_on_reload_double_submit_skip_and_update(make_private_project):
    project = make_private_project(1, round__votes=2)
    ann, bo, cy, di = (invite_annotator(project) for _ in range(4))
    task_id = ann.fetch_next_task()["id"]
    assert (ann.fetch_next_task()["id"], bo.fetch_next_task()["id"], cy.fetch_next_task()) == (task_id, task_id, None)
    assert cy.submit_annotation(task_id, "red").status_code == 403
    with ThreadPoolExecutor(2) as executor:
        responses = list(executor.map(lambda _: ann.submit_annotation(task_id, "red"), range(2)))
    assert sorted(response.status_code for response in responses) == [201, 409]
    vote_url = f"/api/annotations/{max(response.json().get('id', 0) for response in responses)}"
    ann.http.patch(vote_url, json={"result": build_annotation_result("green"), "completed_by": 1}).raise_for_status()
    assert ann.http.delete(vote_url).status_code == 403

    bo.http.delete(f"/api/annotations/{bo.cast_vote(task_id, '', skip=True)}").raise_for_status()
    assert cy.fetch_next_task() is None
    skip_url = f"/api/annotations/{bo.cast_vote(task_id, '', skip=True)}"
    cy.cast_vote(cy.fetch_next_task()["id"], "blue")
    assert bo.http.delete(skip_url).status_code == 403
    assert bo.http.patch(skip_url, json={"result": build_annotation_result("red"), "was_cancelled": False}).json()[
        "was_cancelled"
    ]
    assert (di.fetch_next_task(), project.round().pulled) == (None, {"vote": 2, "skip": 1})
    assert export_vote_counts(project) == [{"green": 1, "blue": 1}]


def test_private_server_lists_same_tasks_and_users_as_label_studio(private_studio, make_private_project):
    ann = invite_annotator(make_private_project(3))
    ann.cast_vote(ann.fetch_next_task()["id"], "red", "A reason.")
    ann.cast_vote(ann.fetch_next_task()["id"], "", skip=True)
    connection = Credentials.read_file(private_studio[0].folder / "studio").connection
    client, generic_client = (StudioClient(replace(connection, is_private=flag)) for flag in (True, False))
    tasks = client.list_tasks(ann.project_id)
    generic_tasks = sorted(generic_client.list_tasks(ann.project_id), key=lambda task: task["id"])
    assert tasks == [{key: task[key] for key in tasks[0]} for task in generic_tasks]
    assert (client.fetch_emails(), client.count_tasks(ann.project_id)[0]) == (generic_client.fetch_emails(), 3)
    first_vote_time = min(datetime.fromisoformat(a["created_at"]) for task in tasks for a in task["annotations"])
    assert len(client.list_tasks(ann.project_id, changed_since=first_vote_time)) == 2


def test_malformed_annotation_is_rejected_and_keeps_lease(make_private_project):
    ann = invite_annotator(make_private_project(1))
    task_id = ann.fetch_next_task()["id"]
    for body in ["{", "[]", '{"result": [1]}', '{"lead_time": NaN}', "[" * 50_000, " " * 200_000]:
        assert ann.http.post(f"/api/tasks/{task_id}/annotations", content=body).status_code in (400, 413), body[:20]
    assert submit_all_votes(ann) == [task_id]


def test_personal_link_has_vote_limit_and_can_be_revoked(private_studio, make_private_project, cli):
    project = make_private_project(6, annotators__max_votes=1)
    name = make_unique_name("Ann Lee")
    link = json.loads(cli("-C", project.folder, "invite", name, "--votes", 2, "--json"))["link"]
    ann = SimulatedAnnotator.from_link(link)
    assert (len(submit_all_votes(ann)), len(submit_all_votes(invite_annotator(project)))) == (2, 1)
    assert project.round().status.stalled == list("012345")
    assert cli("-C", project.folder, "invite", name, "--votes", 4).strip() == link
    ann.cast_vote(ann.fetch_next_task()["id"], "red")

    project.store.create_snapshot("with-the-link")
    cli("-C", project.folder, "invite", name, "--revoke")
    recovery.restore_snapshot(project.folder, "with-the-link")
    project.round()
    assert create_http_client(link).get(link).status_code == 403
    reinvited_annotator = SimulatedAnnotator.from_link(project.invite(name).link)
    assert (ann.open_page().status_code, len(submit_all_votes(reinvited_annotator))) == (403, 1)
    project.round()
    assert {annotator.name: annotator.votes for annotator in project.annotators().people}[name.casefold()] == 4
    assert link.partition("=")[2] not in read_server_log(private_studio)


def test_personal_link_reuses_member_account_and_rejects_owner(private_studio, make_private_project):
    project = make_private_project(2)
    name = make_unique_name("member")
    member = SimulatedAnnotator.from_sign_up(StudioLinks(private_studio[1].invite_link, project.status().link), name)
    member.cast_vote(member.fetch_next_task()["id"], "red")
    assert member.http.get("/", follow_redirects=True).url.query == b"labeling=1"
    assert len(submit_all_votes(SimulatedAnnotator.from_link(project.invite(f"{name}@example.com").link))) == 1
    assert (project.round().status.votes, project.status().annotators) == (2, 1)
    with pytest.raises(httpx.HTTPStatusError, match="403"):
        SimulatedAnnotator.from_link(project.invite(private_studio[2]["email"]).link)


def test_excluded_or_erased_annotator_is_blocked(private_studio, make_private_project):
    project = make_private_project(2)
    names = [make_unique_name("gone") for _ in range(2)]
    annotators = [SimulatedAnnotator.from_link(project.invite(name).link) for name in names]
    for annotator in annotators:
        annotator.cast_vote(annotator.fetch_next_task()["id"], "red")
    project.round()
    project.exclude(names[0])
    project.erase(names[1])
    project.round()
    assert [annotator.open_page().status_code for annotator in annotators] == [403, 403]
    assert names[1] not in "".join(project.store.db.conn.iterdump())
    users_response = create_http_client(private_studio[1].url, private_studio[2]["token"]).get("/api/users/")
    assert [name in users_response.text for name in names] == [True, False]
    with pytest.raises(InputError, match="was erased"):
        project.invite(names[1])


def test_member_removed_in_label_studio_is_blocked(private_studio, make_private_project):
    ann = invite_annotator(make_private_project(1))
    membership_url = f"/api/organizations/1/memberships/{ann.http.get('/api/users').json()[0]['id']}/"
    create_http_client(private_studio[1].url, private_studio[2]["token"]).delete(membership_url).raise_for_status()
    assert ann.open_page().status_code == 403


def test_guests_answer_completed_items_within_budget(make_private_project):
    project = make_private_project(8, round__size=4, round__votes=1, budget__votes=9)
    member = invite_annotator(project)
    guests = [invite_annotator(project, votes=2, guest=True) for _ in range(2)]
    assert (guests[0].fetch_next_task(), project.status().budget_left, project.status().votes_out) == (None, 1, 8)
    with pytest.raises(InputError, match=r"Raise budget\.votes to 10"):
        invite_annotator(project, votes=2, guest=True)
    completed_task_ids = submit_all_votes(member)
    assert project.round().sent == 1
    assert sorted(task_id for guest in guests for task_id in submit_all_votes(guest, "blue")) == sorted(
        completed_task_ids
    )
    submit_all_votes(member)
    status = project.round().status
    assert (status.votes, status.budget_left, status.due) == (9, 0, "complete")
    assert sorted(export_vote_counts(project), key=len) == [{"red": 1}] + [{"red": 1, "blue": 1}] * 4


def test_lowered_budget_limits_guest_votes(make_private_project):
    project = make_private_project(3, round__votes=1, budget__votes=6)
    submit_all_votes(invite_annotator(project))
    guest = invite_annotator(project, votes=3, guest=True)
    with edit_settings(project, "votes = 6", "votes = 4") as edited_project:
        edited_project.round()
        assert (len(submit_all_votes(guest)), edited_project.round().status.due) == (1, "complete")


def test_owner_token_works_with_legacy_tokens_disabled(private_studio, owner_api):
    owner_api.post("/api/jwt/settings", json={"api_tokens_enabled": True, "legacy_api_tokens_enabled": False})
    assert owner_api.get("/api/jwt/settings").json()["legacy_api_tokens_enabled"] is False


def test_invite_fails_on_external_server(make_project, owner_api):
    with pytest.raises(InputError, match="Only the private server"):
        make_project(1).invite("ann")
