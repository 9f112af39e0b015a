"""A paid study on the private server. Redirects to the platform are inspected, and never followed."""

import csv

import httpx
import pytest

from hjd_al.errors import SettingsError
from hjd_al.settings_file import create_settings, read_settings
from hjd_al.storage.invitations import Participant
from scripts.simulated_annotators import SimulatedAnnotator, create_http_client
from scripts.study_load_test import run_study
from tests.backends.test_access_control import invite_annotator, submit_all_votes
from tests.conftest import add_votes, edit_settings, export_rows_by_id, export_vote_counts
from tests.fakes import TASK
from tests.studio_fixtures import make_unique_name

pytestmark = pytest.mark.usefixtures("llm", "disabled_report")

CHECK_TEXT = "To show that you are reading, choose green."
STUDY_SETTINGS = {
    "crowd__places": 2,
    "crowd__items": 3,
    "crowd__consent": "We keep your <answers>.",
    "crowd__code": "C0DE42",
    "crowd__checks": [{"text": CHECK_TEXT, "answer": "green"}],
    "crowd__questions": [{"name": "age", "text": "How old are you?", "choices": ["under 40", "40 or more"]}],
}


def build_study_link(project, participant_id, study_id=None):
    """Without `study_id`, the link keeps the placeholders of the study's and the submission's ids."""
    link = project.study_link().replace("{{%PROLIFIC_PID%}}", participant_id)
    if study_id:
        return link.replace("{{%STUDY_ID%}}", study_id).replace("{{%SESSION_ID%}}", f"{study_id}.{participant_id}")
    return link


def answer_items(annotator, item_count):
    """Vote on `item_count` items, and on the attention checks before them."""
    while item_count:
        task = annotator.fetch_next_task()
        annotator.cast_vote(task["id"], "green")
        item_count -= task["data"]["text"] != CHECK_TEXT


def read_payment_report(project, cli):
    cli("-C", project.folder, "annotators", "--out", output_path := project.folder / "pay.csv")
    return {row["id"]: row for row in csv.DictReader(output_path.read_text().splitlines())}


def fetch_error_page(link):
    response = create_http_client(link).get(link)
    assert response.is_client_error
    return response.text


def test_settings_file_preserves_study_settings(make_project):
    project = make_project(**STUDY_SETTINGS)
    assert read_settings(project.folder / "hjd-al.toml").crowd.checks[0].text == CHECK_TEXT


@pytest.mark.parametrize(
    ("change", "remedy"),
    [
        ({"consent": " "}, "set crowd.consent"),
        ({"code": ""}, "set crowd.code or crowd.redirect"),
        ({"redirect": "javascript:alert(1)"}, "begins with https"),
        ({"checks": [{"text": "x", "answer": "mauve"}]}, "choose one of task.labels"),
        ({"checks": [{"text": "x", "answer": "red", "options": ["a"]}]}, "as many options"),
        ({"questions": STUDY_SETTINGS["crowd__questions"] * 2}, "same name"),
    ],
)
def test_invalid_study_settings_are_rejected(change, remedy):
    crowd = {key.removeprefix("crowd__"): value for key, value in STUDY_SETTINGS.items()} | change
    with pytest.raises(SettingsError, match=remedy):
        create_settings(TASK, "small", {"crowd": crowd})


@pytest.mark.real
def test_study_limits_capacity_and_registers_each_participant_once(make_private_project, cli):
    redirect_url = "http://127.0.0.1/complete?who={id}"
    project = make_private_project(9, **STUDY_SETTINGS | {"crowd__code": "", "crowd__redirect": redirect_url})
    ids = [make_unique_name("P") for _ in range(3)]
    first_link, second_link, third_link = (build_study_link(project, name) for name in ids)
    assert "lacks your participant id" in fetch_error_page(project.study_link())
    assert "cut short" in fetch_error_page(first_link.replace("key=", "key=0"))
    assert "Nothing about you" in create_http_client(third_link).post(third_link, data={"consent": "no"}).text
    assert create_http_client(third_link).get(third_link).status_code == 200  # the consent form uses no slot

    ann = SimulatedAnnotator.from_link(first_link, age="not a choice")
    bo = SimulatedAnnotator.from_link(second_link)
    assert "places in this study are taken" in fetch_error_page(third_link)
    assert len(submit_all_votes(ann)) == 4
    bo.cast_vote(bo.fetch_next_task()["id"], "", skip=True)
    returning_annotator = SimulatedAnnotator.from_link(first_link.replace(ids[0], ids[0].lower()))
    assert (returning_annotator.fetch_next_task(), returning_annotator.open_page().headers["Location"]) == (
        None,
        redirect_url.format(id=ids[0]),
    )
    assert bo.open_page().status_code == 200

    rows = read_payment_report(project, cli)
    results = {
        name: [row[key] for key in ("votes", "skips", "checks_failed", "finished")] for name, row in rows.items()
    }
    assert results == {ids[0]: ["3", "0", "1", "True"], ids[1]: ["0", "1", "0", "False"]}
    assert project.store.attributes.get_all() == {}

    project.erase(ids[0])
    project.round()
    assert ids[0].casefold() not in "".join(project.store.db.conn.iterdump()).casefold()
    assert "access has ended" in fetch_error_page(first_link)
    assert create_http_client(third_link).get(third_link).status_code == 200  # the erased person's slot is free


@pytest.mark.real
def test_idle_participant_can_resume_only_while_study_slot_is_free(make_private_project, simulate_idle_timeout):
    project = make_private_project(9, **STUDY_SETTINGS | {"crowd__places": 1, "annotators__idle_minutes": 3})
    first_link, second_link = (build_study_link(project, make_unique_name("p")) for _ in range(2))
    ann = SimulatedAnnotator.from_link(first_link)
    task_id = ann.fetch_next_task()["id"]
    simulate_idle_timeout(project)
    ann.cast_vote(task_id, "red")
    task_id = ann.fetch_next_task()["id"]
    simulate_idle_timeout(project)
    bo = SimulatedAnnotator.from_link(second_link)
    assert len(submit_all_votes(bo)) == 4
    assert (ann.submit_annotation(task_id, "red").status_code, ann.fetch_next_task()) == (403, None)
    assert ("C0DE42" in bo.open_page().text, "C0DE42" in ann.open_page().text) == (True, False)
    assert ("has ended for you" in ann.open_page().text, "refresh" in ann.open_page().text) == (True, False)
    assert project.round().status.votes == 4


@pytest.mark.real
def test_draft_renews_slot_and_nearly_complete_participant_gets_code_in_closed_study(
    make_private_project, simulate_idle_timeout
):
    project = make_private_project(9, **STUDY_SETTINGS | {"crowd__places": 1, "crowd__items": 5})
    participant_id = make_unique_name("p")
    link = build_study_link(project, participant_id)
    ann = SimulatedAnnotator.from_link(link)
    task_id = ann.fetch_next_task()["id"]
    with edit_settings(project, "places = 1", "places = 0") as closed_project:
        assert closed_project.round().status.study.working == 1
        for _ in range(2):
            simulate_idle_timeout(closed_project, minutes=6)
            ann.save_draft(task_id, "red").raise_for_status()
        answer_items(ann, 4)
        simulate_idle_timeout(closed_project)
        submit_all_votes(ann)
        closed_project.round()
        closed_project.exclude(participant_id)
        closed_project.round()
        assert closed_project.status().votes == 5
    assert all("C0DE42" in annotator.open_page().text for annotator in (ann, SimulatedAnnotator.from_link(link)))


@pytest.mark.real
def test_replacement_takes_slot_of_participant_who_left_or_withdrew(make_private_project, simulate_idle_timeout):
    project = make_private_project(5, **STUDY_SETTINGS | {"crowd__places": 1, "round__votes": 1})
    links = [build_study_link(project, make_unique_name("p")) for _ in range(3)]
    ann = SimulatedAnnotator.from_link(links[0])
    simulate_idle_timeout(project, minutes=1)
    bo = SimulatedAnnotator.from_link(links[1])
    assert (ann.open_page().status_code, "are taken" in fetch_error_page(links[2])) == (429, True)

    answer_items(bo, 1)
    second_tab = create_http_client(links[1])
    response = second_tab.post(links[1], data={"consent": "no"}, follow_redirects=True)
    assert "your answers so far are stored" in response.text
    assert "You have withdrawn" in second_tab.post(response.url, data={"withdraw": "yes"}).text
    assert len(submit_all_votes(SimulatedAnnotator.from_link(links[2]))) == 4
    project.export(project.folder / "votes.csv", votes_only=True)  # pulls the withdrawal
    assert (export_vote_counts(project), project.status().votes_out) == ([{"red": 1}] * 3, 2)
    project.round()
    assert "You have withdrawn" in bo.open_page().text


@pytest.mark.real
def test_pilot_and_main_study_have_separate_submissions_codes_and_skip_limits(make_private_project, cli):
    project = make_private_project(9, **STUDY_SETTINGS | {"crowd__checks": []})
    participant_id = make_unique_name("p")
    pilot_link = build_study_link(project, participant_id, "pilot")
    ann = SimulatedAnnotator.from_link(pilot_link)
    ann.cast_vote(skipped_id := ann.fetch_next_task()["id"], "", skip=True)
    task = ann.fetch_next_task()
    assert "no skips left" in ann.submit_annotation(task["id"], "", skip=True).text
    assert ann.withdraw_vote(ann.cast_vote(task["id"], "red"), "red").status_code == 403
    pilot_task_ids = {skipped_id, task["id"], *submit_all_votes(ann)}

    with edit_settings(project, "C0DE42", "MAIN99") as main_project:
        main_link = build_study_link(main_project, participant_id, "main")
        assert (
            "earlier study are still stored"
            in create_http_client(main_link).post(main_link, data={"consent": "no"}).text
        )
        ann = SimulatedAnnotator.from_link(main_link)
        assert "MAIN99" not in ann.open_page().text
        assert len(set(submit_all_votes(ann)) - pilot_task_ids) == 3
        assert ("MAIN99" in ann.open_page().text, "C0DE42" in ann.http.get(pilot_link).text) == (True, True)
        assert "are taken" in fetch_error_page(build_study_link(main_project, make_unique_name("p"), "main"))

        row = {"Submission id": f"main.{participant_id}", "Participant id": participant_id, "Status": "REJECTED"}
        main_project.add_annotators([row])
        SimulatedAnnotator.from_link(main_link.replace(participant_id, make_unique_name("replacement")))
        cli("-C", project.folder, "annotators", "--out", output_path := project.folder / "pay.csv")
    rows = list(csv.DictReader(output_path.read_text().splitlines()))[:2]
    assert [[row[key] for key in ("study_id", "votes", "skips", "status")] for row in rows] == [
        ["pilot", "2", "1", ""],
        ["main", "3", "0", "REJECTED"],
    ]


@pytest.mark.real
def test_preview_stores_no_vote_and_takes_no_slot(make_private_project, cli):
    project = make_private_project(3, **STUDY_SETTINGS | {"crowd__places": 1, "round__votes": 1})
    preview_link = cli("-C", project.folder, "invite", "--preview").strip()
    assert "cut short" in fetch_error_page(project.study_link().replace("/study?", "/preview?"))
    researcher = SimulatedAnnotator.from_link(preview_link)
    assert researcher.fetch_next_task()["data"]["hjd_al_progress"] == "Preview: Item 1 of 4"
    assert (len(submit_all_votes(researcher, "blue")), "C0DE42" in researcher.open_page().text) == (4, True)
    participant_id = make_unique_name("p")
    submit_all_votes(SimulatedAnnotator.from_link(build_study_link(project, participant_id)))
    assert (list(read_payment_report(project, cli)), export_vote_counts(project)) == (
        [participant_id],
        [{"red": 1}] * 3,
    )


@pytest.mark.real
def test_participant_without_full_quota_is_rejected_until_next_round(make_private_project):
    project = make_private_project(10, **STUDY_SETTINGS | {"round__size": 5, "round__votes": 1})
    first_link, second_link = (build_study_link(project, make_unique_name("p")) for _ in range(2))
    ann = SimulatedAnnotator.from_link(first_link)
    assert "too few items" in fetch_error_page(second_link)
    submit_all_votes(ann)
    assert project.round().sent == 5  # though only 3 of 5 votes are in
    assert len(submit_all_votes(SimulatedAnnotator.from_link(second_link))) == 4


@pytest.mark.real
def test_participant_cannot_enter_other_project_or_use_member_name(private_studio, make_private_project):
    project = make_private_project(3, **STUDY_SETTINGS)
    name = make_unique_name("member")
    SimulatedAnnotator.from_link(project.invite(name).link)
    assert "cannot be used" in fetch_error_page(build_study_link(project, name))
    ann = SimulatedAnnotator.from_link(build_study_link(project, make_unique_name("p")))
    ann.project_id = private_studio[1].project_id
    with pytest.raises(httpx.HTTPStatusError, match="403"):
        ann.fetch_next_task()


@pytest.mark.real
def test_guest_study_serves_only_items_completed_by_team(make_private_project):
    project = make_private_project(
        6, **STUDY_SETTINGS | {"crowd__guests": True, "round__votes": 1, "budget__votes": 10}
    )
    first_link, second_link = (build_study_link(project, make_unique_name("p")) for _ in range(2))
    assert "too few items" in fetch_error_page(first_link)
    assert len(submit_all_votes(invite_annotator(project))) == 4
    assert project.round().status.due == "collect"
    for link in (first_link, second_link):
        submit_all_votes(SimulatedAnnotator.from_link(link), "blue")
    status = project.round().status
    assert (status.votes, status.due) == (10, "complete")
    assert sorted(votes["blue"] for votes in export_vote_counts(project)) == [1, 1, 2, 2]


def test_export_redacts_participant_id_in_explanation(make_project):
    project = make_project(1)
    add_votes(project, [("0", "ann", "red", "My id is 5f3a09c1, and I am 42.")])
    for key, participant_id in enumerate(["5F3A09C1", "42"]):
        annotator = project.store.annotators.get_or_create_key("study", str(key))
        project.store.invites.save_participant(Participant(annotator, False, True, participant_id, 1, 0, 0))
    [explanation] = export_rows_by_id(project, votes_only=True)["0"]["explanations"]
    assert explanation["text"] == "My id is [id removed], and I am 42."


@pytest.mark.real
def test_short_study_load_test_finds_no_inconsistency(migrated_directory):
    result = run_study(migrated_directory, participant_count=6, items_per_participant=4, round_count=1, seed=0)
    assert (result.problems, result.vote_count) == ([], 24)
