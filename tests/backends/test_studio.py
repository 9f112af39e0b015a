"""A real Label Studio, started by `hjd-al studio`, with simulated annotators and a real browser."""

import stat
import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock

import psutil
import pytest
from playwright.sync_api import expect

from hjd_al.backends.label_studio import server
from hjd_al.backends.label_studio.installer import REQUIREMENTS_PATH
from hjd_al.errors import InputError, StudioError
from hjd_al.progress import Progress
from scripts.cli_helpers import write_jsonl
from scripts.simulated_annotators import SimulatedAnnotator, build_annotation_result, create_http_client
from tests.conftest import edit_settings, export_rows_by_id, export_vote_counts
from tests.fakes import TASK

pytestmark = [pytest.mark.real, pytest.mark.usefixtures("llm", "disabled_report")]
REPOSITORY_ROOT = Path(__file__).parents[2]


def test_private_server_binds_loopback_and_rejects_uninvited_sign_up(private_studio):
    project, links, _ = private_studio
    assert stat.S_IMODE((project.folder / "studio/credentials.json").stat().st_mode) == 0o600
    [launcher] = (child for child in psutil.Process().children() if str(project.folder) in child.cmdline())
    processes = [launcher, *launcher.children(recursive=True)]
    assert {c.laddr.ip for p in processes for c in p.net_connections() if c.status == "LISTEN"} == {"127.0.0.1"}
    with create_http_client(links.url) as anonymous_client:
        anonymous_client.get("/user/signup/")
        form = {
            "email": "x@example.com",
            "password": "long enough 12",
            "csrfmiddlewaretoken": anonymous_client.cookies["csrftoken"],
        }
        assert anonymous_client.post("/user/signup/", data=form).status_code == 403


def test_server_restart_reuses_host_port_and_public_url(tmp_path, monkeypatch):
    launches = []
    monkeypatch.setattr(server.subprocess, "Popen", lambda command, env, **_: launches.append((command, env)) or Mock())
    monkeypatch.setattr(server, "ensure_server_installed", lambda _: tmp_path)
    monkeypatch.setattr(server, "_wait_until_healthy", Mock())
    monkeypatch.setattr(server, "_probe_bind_error", lambda *_: "")

    def start_server(**options):
        with server.run_private_server(tmp_path, Progress(), **options) as (connection, _):
            command, environment = launches[-1]
            return (
                command[-1].partition(":")[0],
                connection.public_url,
                environment["LABEL_STUDIO_HOST"],
            )

    public_url = "https://label.example.org"
    assert (
        start_server(host="0.0.0.0", port=9123, public_url=public_url)
        == start_server()
        == ("0.0.0.0", public_url, public_url)
    )
    assert start_server(host="127.0.0.1", public_url="") == start_server() == ("127.0.0.1", "http://127.0.0.1:9123", "")


def test_second_server_for_same_project_is_rejected(private_studio):
    with pytest.raises(StudioError, match="already runs"), private_studio[0].studio():
        pass


def test_round_finds_private_server_and_dry_run_changes_nothing(private_studio):
    project, links, _ = private_studio
    project.add(write_jsonl(project.folder / "items.jsonl", [{"text": "one"}, {"text": "two"}]))
    annotator = SimulatedAnnotator.from_sign_up(links, "private")
    assert project.preview_round().sent == 2
    assert (annotator.fetch_next_task(), project.status().round) == (None, 0)
    assert project.round().status.link == links.labeling_link
    assert set(annotator.fetch_next_task()["data"]) == {"text"}


def test_browser_vote_and_skip_are_pulled_with_special_characters(make_project, open_as_new_member):
    task = TASK | {
        "labels": ["red", "US$5 <b>", "cost $text"],
        "guidelines": "Mind $text & <script>x</script>\nSecond line",
    }
    project = make_project(3, task=task, round__votes=1)
    project.round()
    page = open_as_new_member(project)
    item = page.locator(".hjd-field .lsf-richtext__line")
    voted_text = item.inner_text()
    page_text = page.locator(".hjd").inner_text().replace("\u2060", "")
    assert all(text in page_text for text in [task["question"], task["guidelines"], *task["labels"]])
    page.keyboard.press("2")
    page.fill("textarea[name=why]", "It says $5, <i>plainly</i>.")
    page.click("button[name=submit], button[aria-label^=Submit]")
    expect(item).not_to_have_text(voted_text)
    skipped_text = item.inner_text()
    page.keyboard.press("1")
    page.get_by_role("button", name="Skip").click()
    expect(item).not_to_have_text(skipped_text)

    assert project.round().pulled == {"vote": 1, "skip": 1}
    [row] = export_rows_by_id(project).values()
    assert (row["text"], row["votes"]) == (voted_text, {"red": 0, "US$5 <b>": 1, "cost $text": 0})
    assert row["explanations"] == [{"label": "US$5 <b>", "text": "It says $5, <i>plainly</i>.", "source": "human"}]


def test_task_stalled_by_duplicate_or_invalid_label_is_reopened(make_project, owner_api, make_members):
    project = make_project(1)
    project.round()
    ann, bo, cy, di, ed = make_members(project, 5)
    task_id = ann.fetch_next_task()["id"]
    ann.cast_vote(task_id, "red")
    ann.cast_vote(task_id, "green")
    bo.cast_vote(task_id, "mauve")
    assert cy.fetch_next_task() is None
    assert project.round().reopened == 1
    for annotator in (cy, di):
        annotator.cast_vote(annotator.fetch_next_task()["id"], "blue")
    assert project.round().status.due == "complete"
    assert (export_vote_counts(project), ed.fetch_next_task()) == ([{"green": 1, "blue": 2}], None)


def test_pulled_votes_survive_overwrite_and_deletion_on_server(make_project, owner_api, make_members):
    project = make_project(1)
    project.round()
    ann, bo, cy = make_members(project, 3)
    task_id = ann.fetch_next_task()["id"]
    overwritten_id, deleted_id, edited_id = (annotator.cast_vote(task_id, "red") for annotator in (ann, bo, cy))
    project.round()
    owner_api.patch(
        f"/api/annotations/{overwritten_id}/", json={"result": build_annotation_result("blue")}
    ).raise_for_status()
    owner_api.delete(f"/api/annotations/{deleted_id}/").raise_for_status()
    cy.http.patch(
        f"/api/annotations/{edited_id}/", json={"result": build_annotation_result("green")}
    ).raise_for_status()
    assert project.round().pulled == {"overwritten": 1, "deleted": 1, "vote": 1}
    assert bo.fetch_next_task() is None

    owner_api.delete(f"/api/projects/{ann.project_id}/").raise_for_status()
    with pytest.raises(StudioError, match="votes pulled so far are safe"):
        project.round()
    assert export_vote_counts(project) == [{"red": 2, "green": 1}]


def test_vote_created_by_api_on_behalf_of_member_counts(make_project, owner_api, make_members):
    project = make_project(1)
    project.round()
    [ann] = make_members(project, 1)
    vote = {
        "result": build_annotation_result("red"),
        "completed_by": ann.http.get("/api/current-user/whoami").json()["id"],
    }
    annotation = owner_api.post(f"/api/tasks/{ann.fetch_next_task()['id']}/annotations/", json=vote).json()
    assert annotation["completed_by"] != annotation["updated_by"]
    assert project.round().pulled == {"vote": 1}


def test_held_out_items_collect_holdout_vote_count(make_project, owner_api, make_members):
    project = make_project(2, round__votes=1, holdout__votes=2, holdout__share=0.5)
    project.round()
    for annotator in make_members(project, 3):
        while task := annotator.fetch_next_task():
            annotator.cast_vote(task["id"], "red")
    project.round()
    assert {row["split"]: row["votes"]["red"] for row in export_rows_by_id(project).values()} == {
        "train": 1,
        "holdout": 2,
    }


def test_project_without_stored_id_is_found_by_campaign_id(make_project, owner_api):
    project = make_project(2)
    with project.studio() as studio:
        project.store.db.execute("UPDATE campaigns SET project_id = NULL")
        assert project.round().status.link == studio.labelling_link


def test_edited_guidelines_update_label_config(make_project, owner_api, make_members):
    project = make_project(2)
    [ann] = make_members(project, 1)
    with edit_settings(project, 'guidelines = ""', 'guidelines = "Look closely."') as edited_project:
        edited_project.round()
    assert "Look closely." in owner_api.get(f"/api/projects/{ann.project_id}/").json()["label_config"]


def test_importing_export_of_same_campaign_adds_no_duplicate(make_project, owner_api, make_members):
    project = make_project(1)
    project.round()
    [ann] = make_members(project, 1)
    ann.cast_vote(ann.fetch_next_task()["id"], "red")
    for extension in ("json", "csv"):
        export = owner_api.get(f"/api/projects/{ann.project_id}/export", params={"exportType": extension.upper()})
        (project.folder / f"export.{extension}").write_bytes(export.content)
    assert project.add_votes(project.folder / "export.json").new == 1
    with pytest.raises(InputError, match="from this campaign"):
        project.add_votes(project.folder / "export.csv")
    assert project.round().status.votes == 1

    for extension in ("json", "csv"):
        other_project = make_project(1)
        other_project.add_votes(project.folder / f"export.{extension}")
        assert export_vote_counts(other_project) == [{"red": 1}]


def test_personal_token_is_accepted_and_invalid_token_error_names_remedy(
    make_project, owner_api, make_members, monkeypatch
):
    project = make_project(2)
    [ann] = make_members(project, 1)
    monkeypatch.setenv("LABEL_STUDIO_API_KEY", ann.http.post("/api/token/").json()["token"])
    assert project.round().sent == 2
    monkeypatch.setenv("LABEL_STUDIO_API_KEY", "0" * 40)
    with pytest.raises(StudioError, match="refused the token. Set LABEL_STUDIO_API_KEY"):  # noqa: RUF043
        project.round()


def test_built_wheel_runs_round_outside_checkout(owner_api, tmp_path):
    def run_python(*arguments):
        return subprocess.run(
            [sys.executable, *map(str, arguments)], cwd=tmp_path, capture_output=True, text=True, check=True
        ).stdout

    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=REPOSITORY_ROOT, check=True
    )
    run_python("-m", "pip", "install", "--no-deps", "--no-index", "--target", tmp_path, *tmp_path.glob("*.whl"))
    assert run_python("-c", "import labelstudio_config as templates; print(templates.__file__)").startswith(
        str(tmp_path)
    )
    assert (tmp_path / REQUIREMENTS_PATH.relative_to(REPOSITORY_ROOT)).read_text() == REQUIREMENTS_PATH.read_text()
    run_python("-m", "hjd_al", "init", "p", "--task", "nli", "--set", "selector.kind=random")
    run_python("-m", "hjd_al", "-C", "p", "add", REPOSITORY_ROOT / "scripts/sample.jsonl")
    assert "Sent 50 items" in run_python("-m", "hjd_al", "-C", "p", "round")
