"""Redaction of ids and names."""

import pytest

from hjd_al.reporting.export.redaction import build_redactor
from hjd_al.storage.invitations import Participant
from tests.conftest import add_votes, export_rows_by_id

PARTICIPANT_ID = "5f8a1c2b9d3e4f0012ab34cd"
NAMES = [
    "ann",
    "7",
    "will",
    "b",
    "red",
    "Maria García",
    "张伟",
    "rater12",
    "person 2",
    "A2XK9Q7ZL1",
    "j.doe@example.com",
]
REDACTIONS = {
    f"PID_{PARTICIPANT_ID}": "PID_[id removed]",
    f"myid{PARTICIPANT_ID.upper()}thanks": "myid[id removed]thanks",
    f"我的编号是{PARTICIPANT_ID}。": "我的编号是[id removed]。",
    "workera2xk9q7zl1x": "worker[id removed]x",
    "Ann's right, ask ann_2 or IamAnn.": "[name removed]'s right, ask [name removed]_2 or Iam[name removed].",
    "我同意ann和张伟的看法": "我同意[name removed]和[name removed]的看法",
    "MARIA GARCÍA, or García": "[name removed], or [name removed]",
    "As annotator 7, like rater #7": "As annotator [id removed], like rater #[id removed]",
    "I agree with Will, and rater B.": "I agree with [name removed], and rater [name removed].",
    "rater12 and j.doe": "[id removed] and [name removed]",
    "请写信到x@example.org谢谢": "请写信到[address removed]谢谢",
}
ORDINARY_TEXTS = [
    "The annual planning cannot annoy Anna or Joanna.",
    "I rate it 7 of 10, after 17 or 7.5 days, like annotator-7.",
    'Will it work? A worker will choose b, and the answer is "Red".',
    "rater123 is someone else.",
    "In the dialogue, person 2 is rude.",
]


@pytest.fixture
def project(make_project):
    project = make_project()
    project.add([{"id": "0", "text": "It rains."}, {"id": "1", "text": "Ann sold the car."}])
    add_votes(project, [("0", name, "red") for name in NAMES])
    with project.store.db.atomic():
        key = project.store.annotators.get_or_create_key("study", "1")
    project.store.invites.save_participant(Participant(key, False, True, PARTICIPANT_ID, 1, 0, 0))
    return project


def test_redactor_removes_ids_and_names_but_not_ordinary_words(project):
    redact = build_redactor(project.settings, project.store)
    assert {text: redact(text) for text in REDACTIONS} == REDACTIONS
    assert list(map(redact, ORDINARY_TEXTS)) == ORDINARY_TEXTS


def test_export_retains_name_that_occurs_in_item(project):
    add_votes(project, [(item, "cy", "red", "Ann said so.") for item in "01"])
    texts = [row["explanations"][0]["text"] for row in export_rows_by_id(project, votes_only=True).values()]
    assert texts == ["[name removed] said so.", "Ann said so."]


@pytest.mark.usefixtures("llm")
def test_export_redacts_erased_names(project):
    add_votes(project, [("0", "cy", "red", "Like Maria García and id_A2XK9Q7ZL1.")])
    for name in ("Maria García", "A2XK9Q7ZL1"):
        project.erase(name)
    [explanation] = export_rows_by_id(project, votes_only=True)["0"]["explanations"]
    assert explanation["text"] == "Like [name removed] and id_[id removed]."
