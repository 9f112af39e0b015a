"""Every question kind on the labeling page, separately and combined."""

import json
import re
from collections import Counter
from xml.etree.ElementTree import fromstring

import pytest
from hypothesis import given
from hypothesis import strategies as st
from playwright.sync_api import expect

from hjd_al.backends.label_studio.backend import StudioBackend
from hjd_al.backends.label_studio.hotkeys import assign_page_hotkeys
from hjd_al.backends.label_studio.label_config import LabelConfigBuilder
from hjd_al.campaign.recovery import rename_project_label
from hjd_al.errors import InputError
from hjd_al.label_studio_format.submissions import SubmissionParser
from hjd_al.questions import get_question
from hjd_al.task import MAIN_QUESTION, Task
from scripts.simulated_annotators import SimulatedAnnotator, build_annotation_result
from tests.backends.test_page import assert_notice
from tests.backends.test_study import STUDY_SETTINGS, build_study_link, read_payment_report
from tests.conftest import edit_settings, export_rows_by_id
from tests.fakes import TASK, get_main_answer
from tests.importers.helpers import write_project_file
from tests.importers.test_kinds import get_stored_answers
from tests.studio_fixtures import PHONE_VIEWPORT, make_unique_name

pytestmark = pytest.mark.usefixtures("llm", "disabled_report")

PAIR_TASK = {
    "kind": "pair",
    "question": "Which is better?",
    "fields": ["reply_a", "reply_b"],
    "labels": ["A", "B", "tie"],
}
SECONDARY_QUESTIONS = {
    "questions__colour": {"question": "Which colour?", "labels": ["red", "US$5 <b>"]},
    "questions__tone": {"kind": "rating", "question": "How loud?", "labels": list("01234")},
    "questions__ease": {"kind": "rating", "question": "How easy?", "labels": ["hard", "fair", "easy"]},
    "questions__topics": {"kind": "multi", "question": "About what?", "labels": ["price", "size", "look"]},
}
PAIR_ROWS = [{"id": n, "reply_a": f"Reply {n} is good.", "reply_b": f"Reply {n} is poor."} for n in range(4, 10)]
# Its zoom animation starts late, and would move the button away during a click.
OPENED_DIALOG = ".ant-modal:not([class*=ant-zoom])"


def make_config_builder(project):
    return LabelConfigBuilder(project.settings.tasks, project.store)


def parse_submission(project, codes, **meta):
    task = {"meta": meta, "annotations": [{"result": build_annotation_result(codes)}]}
    [response] = SubmissionParser(project.settings.tasks, project.store).iter_responses(task, 1)
    return response


def invite_simulated_annotator(project):
    return SimulatedAnnotator.from_link(project.invite(make_unique_name("scripted")).link)


def select_choice(page, name):
    """Click the choice `name`. Its text on the page is followed by its hotkey in brackets."""
    page.locator(".hjd-choices label").filter(has_text=re.compile(rf"^{re.escape(name)}\[")).click()


def get_nonzero_votes(row):
    return {label: n for label, n in row["votes"].items() if n}


@given(
    st.lists(
        st.tuples(
            st.sampled_from(["choice", "rating", "multi", "pair"]),
            st.sampled_from([["a", "b", "c"], ["1", "2", "3"], ["-1", "0", "+1"]]),
        ),
        min_size=1,
        max_size=12,
    )
)
def test_page_hotkeys_are_unique(questions):
    tasks = [Task(**TASK | {"kind": kind, "labels": labels}) for kind, labels in questions]
    keys = assign_page_hotkeys({str(n or MAIN_QUESTION): get_question(task) for n, task in enumerate(tasks)})
    assert max(Counter(key for question_keys in keys.values() for key in question_keys if key).values(), default=1) == 1


@pytest.mark.parametrize(
    ("codes", "kind"),
    [
        ({MAIN_QUESTION: "A"}, "vote"),  # from before the page had the other questions
        ({MAIN_QUESTION: "A", "topics": "[]"}, "vote"),
        ({MAIN_QUESTION: "A", "topics": "[]|topics.size"}, "invalid"),
        ({MAIN_QUESTION: "A", "topics": "topics.size|weight"}, "invalid"),
        ({MAIN_QUESTION: "A", "tone": "1|2"}, "invalid"),
        ({MAIN_QUESTION: "A", "tone": "[]"}, "invalid"),
        ({"tone": "1"}, "invalid"),
        ({}, "invalid"),
    ],
)
def test_submission_is_vote_only_if_all_answers_are_valid(make_project, codes, kind):
    assert parse_submission(make_project(task=PAIR_TASK, **SECONDARY_QUESTIONS), codes).kind == kind


def test_multilabel_submission_without_selection_is_invalid(make_project):
    project = make_project(task=TASK | {"kind": "multi"})
    assert (parse_submission(project, {}).kind, parse_submission(project, "[]").kind) == ("invalid", "vote")


@pytest.mark.parametrize(("labels", "first_choice"), [(["A", "B"], "B"), (["left", "right"], "left")])
def test_first_pair_choice_refers_to_first_displayed_text(make_project, labels, first_choice):
    project = make_project(task=PAIR_TASK | {"labels": labels})
    project.add(PAIR_ROWS[:1])
    data = make_config_builder(project).build_task_data(next(iter(project.store.items.iter_items())), swapped=True)
    assert (data["reply_a"], data["hjd_al_label_1"]) == (PAIR_ROWS[0]["reply_b"], first_choice)
    votes = [parse_submission(project, "shown.1", swapped=swapped) for swapped in (False, True)]
    assert [(get_main_answer(vote).label, vote.swapped) for vote in votes] == [(labels[0], False), (labels[1], True)]


@pytest.mark.parametrize(
    ("old", "new", "expected_codes"),
    [
        ('html="price"', 'html="cost"', set()),
        ('html="price"', 'html="size"', {"topics.price"}),
        ('html="price"', 'html="None of these"', {"topics.price"}),
        ('html="None of these"', 'html="look"', {"[]"}),
        ("$hjd_al_label_1", "$hjd_al_label_2", {"A", "B"}),
    ],
)
def test_find_misleading_codes_detects_choice_named_as_another_label(make_project, old, new, expected_codes):
    builder = make_config_builder(make_project(task=PAIR_TASK, **SECONDARY_QUESTIONS))
    assert old in builder.render_config()
    assert builder.find_misleading_codes(builder.render_config().replace(old, new)) == expected_codes


def test_per_item_options_keep_digit_hotkeys_beside_rating(make_project):
    project = make_project(task=TASK | {"options": True}, questions__tone=SECONDARY_QUESTIONS["questions__tone"])
    keys = [choice.get("hotkey") for choice in fromstring(make_config_builder(project).render_config()).iter("Choice")]
    assert keys == [f"shift+{n}" for n in range(5)]


def test_single_vote_export_transfers_every_question_to_another_project(make_project):
    source, target = (make_project(2, **SECONDARY_QUESTIONS) for _ in range(2))
    vote = {"item_id": 0, "annotator": "a", "label": "red", "tone": 0, "tone_explanation": "=quiet", "topics": []}
    source.add_votes([vote])
    source.export(path := source.folder / "votes.csv", single_votes=True)
    assert (target.add_votes(path).new, get_stored_answers(target)) == (1, get_stored_answers(source))
    with pytest.raises(InputError, match="own votes"):
        source.add_votes(path)


@pytest.mark.real
def test_page_with_all_question_kinds_stores_submitted_answers(make_private_project, page):
    project = make_private_project(0, task=PAIR_TASK, round__votes=1, rows=PAIR_ROWS[:4], **SECONDARY_QUESTIONS)
    page.goto(project.invite(make_unique_name("invited")).link)
    texts = page.locator(".hjd-pair .hjd-field")
    expected = {}
    orders = set()
    expect(texts).to_have_count(2)
    left_box, right_box = (text.bounding_box() for text in texts.all())
    assert (left_box["y"], left_box["x"] + left_box["width"] <= right_box["x"]) == (right_box["y"], True)
    assert len({point.bounding_box()["y"] for point in page.locator(".hjd-scale").first.locator("label").all()}) == 1

    for index in range(4):
        displayed_text = texts.first.inner_text()
        number = displayed_text.split("Reply ")[-1][0]
        good_is_first = "good" in displayed_text
        orders.add(good_is_first)
        if index == 0:  # by hotkeys; "None of these" clears a selected label, and the next label clears it
            for key in ("q" if good_is_first else "w", "t", "0", "Shift+3", "s", "g", "d", "f"):
                page.keyboard.press(key)
            expected[number] = [{"A": 1}, {"red": 1}, {"0": 1}, {"easy": 1}, {"size": 1, "look": 1}]
        else:
            page.set_viewport_size(PHONE_VIEWPORT)
            for name in ("B", "US$5 <b>", str(index), "hard"):
                select_choice(page, name)
            page.click("button[name=submit]")
            page.locator(OPENED_DIALOG, has_text="About what?").get_by_role("button", name="OK").click()
            for name in ("price", "None of these"):
                select_choice(page, name)
            assert texts.last.bounding_box()["y"] > texts.first.bounding_box()["y"]
            assert page.locator(".hjd").evaluate("page => page.scrollWidth") <= PHONE_VIEWPORT["width"]
            expected[number] = [{"B": 1}, {"US$5 <b>": 1}, {str(index): 1}, {"hard": 1}, {}]
        page.fill("textarea[name=why_tone]", f"Because of {number}.")
        page.keyboard.press("Control+Enter")
        expect(texts.filter(has_text=f"Reply {number}")).to_have_count(0)
    assert_notice(page, "no further round")

    project.round()
    rows = export_rows_by_id(project, votes_only=True)
    assert orders == {True, False}
    assert {n: list(map(get_nonzero_votes, [row, *row["questions"].values()])) for n, row in rows.items()} == expected
    for number, row in rows.items():
        assert [e["text"] for e in row["questions"]["tone"]["explanations"]] == [f"Because of {number}."]
        assert (row["explanations"], row["questions"]["topics"]["voters"]) == ([], 1)
    voted_items = project.store.ledger.list_voted_items()
    assert [voted_item.votes[0].swapped for voted_item in voted_items] == [
        make_config_builder(project).should_swap(voted_item.item) for voted_item in voted_items
    ]


@pytest.mark.real
def test_open_tab_shows_pair_question_added_mid_campaign(make_private_project, page):
    task = {"question": "How good?", "fields": PAIR_TASK["fields"], "labels": ["1", "2", "3"]}
    project = make_private_project(0, task=task, round__votes=1, rows=PAIR_ROWS[:2])
    page.goto(project.invite(make_unique_name("invited")).link)
    page.get_by_text("How good?").wait_for()

    pair_toml = '[questions.best]\nkind = "pair"\nquestion = "Which?"\nlabels = ["mine", "yours"]\n\n[round]'
    edit_settings(project, 'kind = "choice"', 'kind = "rating"').close()
    with edit_settings(project, "[round]", pair_toml) as edited_project:
        edited_project.round()
        page.keyboard.press("1")
        page.click("button[name=submit]")
        select_choice(page, "yours")
        select_choice(page, "3")
        page.click("button[name=submit]")
        assert_notice(page, "no further round")
        edited_project.round()
        assert {name: sorted(votes) for name, votes in get_stored_answers(edited_project).items()} == {
            MAIN_QUESTION: [("1", ""), ("3", "")],
            "best": [("yours", "")],
        }


@pytest.mark.real
def test_pair_supports_label_rename_review_and_export_import(make_private_project, owner_api, monkeypatch):
    monkeypatch.delenv("LABEL_STUDIO_URL")
    monkeypatch.delenv("LABEL_STUDIO_API_KEY")
    project = make_private_project(0, task=PAIR_TASK | {"labels": ["A", "B"]}, round__votes=1, rows=PAIR_ROWS)
    rename_project_label(project.folder, "A", "this one")
    with edit_settings(project, '"B"]', '"B", "tie"]') as edited_project:
        edited_project.round()
        annotator = invite_simulated_annotator(edited_project)
        while task := annotator.fetch_next_task():
            side = 1 if "good" in task["data"]["reply_a"] else 2
            assert task["data"][f"hjd_al_label_{side}"] == "this one"
            annotator.cast_vote(task["id"], f"shown.{side}")
        export = owner_api.get(f"/api/projects/{annotator.project_id}/export", params={"exportType": "JSON"})
        assert edited_project.add_votes(
            write_project_file(edited_project, "export.json", json.dumps(export.json()))
        ).new == len(PAIR_ROWS)
        edited_project.round()
        assert get_stored_answers(edited_project) == {MAIN_QUESTION: [("this one", "")] * len(PAIR_ROWS)}
        assert edited_project.review(2).sent == 2


@pytest.mark.real
def test_multilabel_study_scores_attention_checks_and_rejects_review(make_private_project, cli):
    study = STUDY_SETTINGS | {
        "crowd__checks": [{"text": "Tick red and blue.", "answer": "Red|blue"}],
        "crowd__items": 2,
    }
    project = make_private_project(4, task=TASK | {"kind": "multi"}, round__votes=1, **study)
    for name, selected_labels in (("careful", "red|blue"), ("hasty", "red")):
        annotator = SimulatedAnnotator.from_link(build_study_link(project, make_unique_name(name)))
        while task := annotator.fetch_next_task():
            annotator.cast_vote(task["id"], selected_labels if "Tick" in task["data"]["text"] else "[]")
    project.round()
    assert [row["checks_passed"] for row in read_payment_report(project, cli).values()] == ["1", "0"]
    assert get_stored_answers(project) == {MAIN_QUESTION: [("[]", "")] * 4}
    with pytest.raises(InputError, match='cannot serve the "multi" question'):
        project.review(1)


@pytest.mark.real
def test_new_task_is_withheld_until_its_overlap_is_set(make_private_project, monkeypatch):
    project = make_private_project(1, round__votes=2)
    team = [invite_simulated_annotator(project) for _ in range(2)]
    original_post = StudioBackend.post_items

    def submit_team_votes():
        for annotator in team:
            while task := annotator.fetch_next_task():
                annotator.cast_vote(task["id"], "red")

    def post_then_vote(backend, items):
        original_post(backend, items)
        backend.policy_client.push_policy()  # as `invite` does after a killed round
        submit_team_votes()

    submit_team_votes()
    project.add([{"id": "new", "text": "A later text."}])
    monkeypatch.setattr(StudioBackend, "post_items", post_then_vote)
    with edit_settings(project, "votes = 2", "votes = 1") as edited_project:
        assert edited_project.round().sent == 1
        submit_team_votes()
        edited_project.round()
        assert {n: get_nonzero_votes(row) for n, row in export_rows_by_id(edited_project).items()} == {
            "0": {"red": 2},
            "new": {"red": 1},
        }
