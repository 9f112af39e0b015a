"""estimator.use_judge_level in whole projects: every kind of question, the messages, and what must not use it."""

import numpy as np
import pytest
from scipy.special import expit, softmax

from hjd_al.messages.status import build_status_messages, filter_message_texts
from hjd_al.pipeline.update import Update
from tests.conftest import add_votes, edit_settings, export_rows_by_id
from tests.fakes import TASK

VOTED_ITEM_COUNT = 48
LOGITS = np.random.default_rng(0).normal(0, 1.5, (VOTED_ITEM_COUNT + 4, 3))
EFFECTS = {"ann": 0.0, "bo": 1.5, "cy": 3.0}  # on the logit of the last label
NO_LLMS = {"judge__model": "", "explainer__model": ""}
SET_NAME = "private-name"
TASKS = {
    "rating": TASK | {"kind": "rating", "labels": ["1", "2", "3"]},
    "multi": TASK | {"kind": "multi"},
    "pair": {
        "kind": "pair",
        "labels": ["A", "B", "tie"],
        "fields": ["first", "second"],
        "question": "Which is better?",
    },
    "options": {"options": True, "labels": ["A", "B", "C"], "fields": ["text"], "question": "Which is best?"},
}


def fill_project(project, score_shift=0.0, effects=EFFECTS, question=None):
    """Add the votes of a team that favors the last label, and scores that are exact but for `score_shift`."""
    task = project.settings.for_question(question).task if question else project.settings.task
    labels = np.array(task.labels)
    fields = [*project.settings.task.fields, *(f"option_{label}" for label in labels if task.options)]
    project.add({"id": str(n)} | {field: f"{field} {n}" for field in fields} for n in range(len(LOGITS)))
    rng = np.random.default_rng(1)

    def compute_probabilities(shift):
        logits = LOGITS + np.array([0, 0, shift])
        return expit(logits) if task.kind == "multi" else softmax(logits, axis=1)

    def draw_answer(probabilities):
        if task.kind == "multi":
            return "|".join(labels[rng.random(3) < probabilities]) or "[]"
        return str(rng.choice(labels, p=probabilities))

    votes = [
        (str(n), annotator, draw_answer(probabilities))
        for annotator, effect in effects.items()
        for n, probabilities in enumerate(compute_probabilities(effect)[:VOTED_ITEM_COUNT])
    ]
    add_votes(project, votes, question=question)
    rows = (dict(zip(task.labels, row, strict=True)) for row in compute_probabilities(score_shift).tolist())
    project.add_scores(({"item_id": str(n)} | row for n, row in enumerate(rows)), SET_NAME, question=question)
    return project


def run_update(project):
    """Update without the cross-validation, which takes most of the time."""
    return Update(project._build_context(project.store), cross_validate=False).run()


def get_messages(project, topic):
    return " ".join(filter_message_texts(build_status_messages(project.status()), topic, ""))


def test_level_moves_items_with_and_without_votes_but_not_shares(make_project, embeddings):
    project = fill_project(make_project(**NO_LLMS))
    shares = run_update(project).judge_level.shares["blue"]
    assert shares.sources < shares.estimate < shares.votes - 0.03
    assert f"the scores of {SET_NAME}. That moved the mean share of “blue” most" in get_messages(project, "quality")
    assert f"from {shares.votes:.1%} to {shares.estimate:.1%}" in get_messages(project, "quality")
    assert "more than chance" not in get_messages(project, "warning")
    rows_on = export_rows_by_id(project, everything=True)
    prevalence = project.shares()

    # The settings file of an older project lacks the key.
    with edit_settings(project, "use_judge_level = true", "") as project:
        assert run_update(project).judge_level is None
        rows_off = export_rows_by_id(project, everything=True)
        assert project.shares() == prevalence
    for item_id, row in rows_on.items():
        key = "mjd" if int(item_id) < VOTED_ITEM_COUNT else "prediction"
        assert row[key]["blue"] < rows_off[item_id][key]["blue"]


def test_team_population_never_uses_the_level(make_project, embeddings):
    mjds = []
    for is_on in (True, False):
        project = fill_project(make_project(population="team", estimator__use_judge_level=is_on, **NO_LLMS))
        add_votes(project, [("0", "member with missing votes", "red")])
        assert run_update(project).judge_level is None
        mjds.append([row["mjd"] for row in export_rows_by_id(project).values()])
    assert mjds[0] == mjds[1]


def test_status_and_card_report_a_discrepancy(make_project, embeddings, tmp_path):
    project = fill_project(make_project(**NO_LLMS), score_shift=4, effects=dict.fromkeys("abcd", 0))
    assert run_update(project).judge_level.differs
    warning = get_messages(project, "warning")
    assert "differ by more than chance: they give “blue”" in warning
    assert "from outside the team" in warning
    project.export(tmp_path / "dataset")
    card = (tmp_path / "dataset/README.md").read_text()
    assert "according to another model's scores. That moved" in card
    assert "differ by more than chance" in card
    assert SET_NAME not in card


def test_plain_labels_give_no_level(make_project, embeddings):
    project = fill_project(make_project(**NO_LLMS))
    rows = ({"item_id": str(n), "label": TASK["labels"][index]} for n, index in enumerate(LOGITS.argmax(1)))
    project.add_scores(rows, SET_NAME, replace=True)
    assert run_update(project).judge_level.sources == []
    assert "not plain labels" in get_messages(project, "detail")


@pytest.mark.parametrize("kind", [*TASKS, "further question"])
def test_every_kind_of_question_uses_the_level(make_project, embeddings, kind):
    if kind in TASKS:
        level = run_update(fill_project(make_project(task=TASKS[kind], **NO_LLMS))).judge_level
    else:
        questions = {"tone": {"question": "Which tone?", "labels": ["calm", "glad", "sad"]}}
        project = fill_project(make_project(questions=questions, **NO_LLMS), question="tone")
        level = run_update(project).questions["tone"].judge_level
    *other_shares, shares = level.shares.values()
    assert shares.sources < shares.estimate < shares.votes - 0.01
    assert (other_shares[0] == other_shares[1]) == (kind == "pair")
