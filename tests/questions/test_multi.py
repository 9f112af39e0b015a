"""Multilabel questions, on which annotators select any number of labels."""

import numpy as np
import pytest

from hjd_al.storage.ledger import Response
from hjd_al.task import join_selected_labels
from tests.conftest import edit_settings
from tests.fakes import LABELS, TASK, build_answers, make_color_text

MULTILABEL_TASK = TASK | {"kind": "multi"}


def get_selection_probabilities(index):
    """Return each label's selection probability: 0.9 for the colour in the text, and at least 0.5 for red."""
    return np.maximum([0.9 if label in make_color_text(index) else 0.05 for label in LABELS], [0.5, 0, 0])


def sample_multilabel_answer(index, rng):
    return join_selected_labels(
        label
        for label, probability in zip(LABELS, get_selection_probabilities(index), strict=True)
        if rng.random() < probability
    )


def add_multilabel_votes(project, item_indices, annotators="abc"):
    rng = np.random.default_rng(0)
    votes = [
        Response(f"{n} {annotator}", n + 1, annotator, "vote", build_answers(sample_multilabel_answer(n, rng)))
        for n in item_indices
        for annotator in annotators
    ]
    project.store.ledger.record_responses("file", votes)


def test_multilabel_mjd_and_prediction_match_selection_probabilities(make_project, llm):
    project = make_project(90, task=MULTILABEL_TASK, predictor__distil=0)
    add_multilabel_votes(project, range(90))
    project.store.campaign.add_holdout_items(range(1, 16))
    summary = project.update()
    estimates = [project.store.results.get_estimates()[n + 1] for n in range(90)]
    true_probabilities = np.array([get_selection_probabilities(n) for n in range(90)])
    assert np.abs([list(e.mjd.values()) for e in estimates] - true_probabilities).mean() < 0.07
    assert np.abs([list(e.prediction.values()) for e in estimates[:15]] - true_probabilities[:15]).mean() < 0.1
    assert all(e.interval[label][0] <= e.mjd[label] <= e.interval[label][1] for e in estimates for label in LABELS)
    assert (summary.votes, summary.explanations) == (270, {"model": 270})
    assert summary.proof.models_gain.low > 0
    assert summary.held_out.gain.low > 0
    assert summary.held_out.curve[-1].votes == 225
    assert summary.proof.worth > 3
    assert project.status().up_to_date


def test_multilabel_prompts_cover_complete_answers(make_project, llm, monkeypatch):
    monkeypatch.setattr("hjd_al.evidence.score_test._SAMPLING_INTERVAL", 1)
    project = make_project(
        1,
        task=MULTILABEL_TASK | {"descriptions": {"red": "warm"}},
        judge__orders=1,
        estimator__use_generated_explanations=True,
    )
    answers = {"a": "[]", "b": "blue|red"}
    project.store.ledger.record_responses(
        "file",
        [Response(annotator, 1, annotator, "vote", build_answers(answer)) for annotator, answer in answers.items()],
    )
    project.update()
    assert {prompt.opener for prompt in llm.received_prompts if prompt.opener} == {
        'The answer is "none of these" because',
        'The answer is "warm, blue" because',
    }
    judge_prompts = [prompt.text for prompt in llm.received_prompts if not prompt.opener]
    assert len(judge_prompts) == 3
    assert all(text.endswith("A. warm (red)\nB. green\nC. blue\nD. none of these") for text in judge_prompts)
    assert [e.label for e in project.store.results.get_estimates()[1].explanations] == ["[]", "blue|red"]


def test_multilabel_estimate_ignores_votes_that_predate_label(make_project, llm):
    project = make_project(60, task=MULTILABEL_TASK, explainer__model="", judge__model="")
    add_multilabel_votes(project, range(40))
    with edit_settings(project, '"blue"]', '"blue", "pink"]') as project:
        project.update()
        later_votes = [
            Response(f"{n} {annotator}", n, annotator, "vote", build_answers("pink"))
            for n in range(41, 61)
            for annotator in "abc"
        ]
        project.store.ledger.record_responses("file", later_votes)
        project.update()
        assert project.store.results.get_estimates()[1].mjd["pink"] > 0.6


@pytest.mark.parametrize("selector", ["least-confidence", "coverage"])
def test_prediction_based_selectors_use_uncertainty_of_all_labels(make_project, llm, backend, selector):
    project = make_project(
        150,
        task=MULTILABEL_TASK,
        explainer__model="",
        judge__model="",
        selector__kind=selector,
        round__size=12,
        holdout__share=0,
    )
    add_multilabel_votes(project, range(90), "abcdef")
    project.round(board=backend)
    # Only on red texts is every label nearly certain.
    assert sum("red" in item.texts[0] for item in backend.items.values()) <= 2
    assert len(backend.items) == 12
