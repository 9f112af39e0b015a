"""No annotator and no MJD waits for more generated explanations than the selector needs."""

import pytest

from hjd_al.campaign import polling
from hjd_al.config.settings import Settings
from hjd_al.pipeline import evidence_collection
from hjd_al.pipeline.update import Update
from hjd_al.project import Project
from tests.conftest import add_votes, export_rows_by_id, sample_crowd_votes

pytestmark = pytest.mark.usefixtures("llm")
ROUND_SIZE = 12


@pytest.fixture(autouse=True)
def no_report(monkeypatch):
    monkeypatch.setattr(Project, "_refresh_report", lambda self: None)


def count_explanation_prompts(llm):
    return sum("because" in prompt.opener for prompt in llm.received_prompts)


def record_prompt_counts_at_push(backend, llm):
    prompt_counts = []
    post_items = backend.post_items
    backend.post_items = lambda items: (prompt_counts.append(count_explanation_prompts(llm)), post_items(items))
    return prompt_counts


def test_only_first_selection_waits_for_a_sample(make_project, backend, llm):
    project = make_project(60, round__size=ROUND_SIZE)
    counts_at_push = record_prompt_counts_at_push(backend, llm)
    counts_after_round = []
    for _ in range(3):
        summary = project.round(board=backend).status.summary
        counts_after_round.append(count_explanation_prompts(llm))
        backend.cast_votes()
    assert 0 < counts_at_push[1] <= 14 < counts_after_round[1] == counts_at_push[2] < counts_after_round[2]
    assert (sum(summary.explanations.values()), summary.explanations_pending) == (summary.votes, False)
    assert project.store.results.get_summary() == summary


def test_plugin_selector_reads_every_explanation(make_project, backend):
    counts = []

    def select_first(pool, count, rng):
        counts.append((len(pool.explanations), sum(len(voted_item.votes) for voted_item in pool.voted)))
        return range(count)

    project = make_project(40, plugins={"first": select_first}, selector__kind="plugin:first", round__size=5)
    add_votes(project, sample_crowd_votes(ROUND_SIZE))
    project.round(board=backend)
    assert counts == [(36, 36)]


@pytest.mark.parametrize("resume_command", ["round", "export"])
def test_mjds_survive_interrupted_explainer_and_next_command_finishes(make_project, backend, llm, resume_command):
    project = make_project(30, round__size=ROUND_SIZE, selector__kind="least-confidence")
    project.round(board=backend)
    backend.cast_votes()
    with pytest.MonkeyPatch.context() as patch, pytest.raises(ZeroDivisionError):  # noqa: PT012
        patch.setattr(llm, "write", lambda *_: 1 / 0)
        project.round(board=backend)
    status = project.status()
    assert (status.up_to_date, status.summary.explanations_pending, status.round) == (True, True, 2)
    mjds = {key: estimate.mjd for key, estimate in project.store.results.get_estimates().items()}

    project.round(board=backend) if resume_command == "round" else export_rows_by_id(project)
    estimates = project.store.results.get_estimates()
    assert {key: estimate.mjd for key, estimate in estimates.items()} == mjds
    assert [len(estimate.explanations) for estimate in estimates.values()] == [3] * ROUND_SIZE
    assert not project.status().summary.explanations_pending


@pytest.mark.parametrize("command", ["update", "round"])
def test_pending_explanations_are_added_without_refitting(make_project, backend, monkeypatch, command):
    project = make_project(12)
    add_votes(project, sample_crowd_votes(12))
    next(project.predictions([{"id": "new", "text": "Rather red."}]))
    assert project.status().summary.explanations_pending
    monkeypatch.setattr(Update, "store_estimates", None)
    if command == "round":
        assert "estimate" not in project.round(board=backend).seconds
    else:
        project.update()
    summary = project.status().summary
    assert (sum(summary.explanations.values()), summary.explanations_pending) == (36, False)
    assert [usage.role for usage in summary.llms] == ["explainer", "judge"]


def test_report_notes_pending_explanations(make_project):
    project = make_project(12)
    add_votes(project, sample_crowd_votes(12))
    next(project.predictions([{"id": "new", "text": "Rather red."}]))
    assert 'id="pending-reasons"' in project.report().read_text()
    project.update()
    assert 'id="pending-reasons"' not in project.report().read_text()


@pytest.mark.parametrize("uses_generated", [False, True])
def test_judge_reads_generated_explanations_only_if_set(make_project, llm, monkeypatch, uses_generated):
    monkeypatch.setattr("hjd_al.evidence.score_test._SAMPLING_INTERVAL", 1)
    project = make_project(1, estimator__use_generated_explanations=uses_generated)
    add_votes(project, [("0", "ann", "red", "It says red."), ("0", "bob", "red")])
    project.update()
    comments = [prompt.text for prompt in llm.received_prompts if "One reader chose" in prompt.text]
    assert ["It says red." in text for text in comments] == [True, False][: 1 + uses_generated]


def test_stopped_explainer_keeps_earlier_explanations_and_adds_new_ones(make_project, monkeypatch):
    monkeypatch.setattr(evidence_collection, "_ITEMS_PER_STOP_CHECK", 1)
    monkeypatch.setattr(evidence_collection, "_MIN_PROMPTS_BEFORE_STOP", 1)
    project = make_project(4)
    add_votes(project, [(str(n), "ann", "red") for n in range(4)])
    project.update()
    add_votes(project, [(str(n), "bob", "blue") for n in range(4)])
    for expected_count in (5, 6):
        update = Update(project._build_context(project.store))
        summary = update.store_explanations(update.store_estimates(), should_stop=lambda: True)
        assert (summary.explanations, summary.explanations_pending) == ({"model": expected_count}, True)
    assert project.update().explanations == {"model": 8}


def test_wait_runs_explainer_while_votes_are_missing(make_project, backend, llm, monkeypatch):
    project = make_project(30, round__size=ROUND_SIZE)
    project.round(board=backend)
    for task_id in (1, 2):
        backend.submit_response(task_id, "ann", "red")
    monkeypatch.setattr(polling.time, "sleep", lambda _: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        project.round(board=backend, wait=True)
    assert count_explanation_prompts(llm) == 2


def test_wait_reports_forecast_before_first_paid_prompt(make_project, backend, llm, monkeypatch):
    project = make_project(30, round__size=ROUND_SIZE)
    project.round(board=backend)
    backend.submit_response(1, "ann", "red")
    prompt_counts_at_message = []
    monkeypatch.setattr(Settings, "are_llms_local", False)
    monkeypatch.setattr(project.progress, "say", lambda _: prompt_counts_at_message.append(len(llm.received_prompts)))
    monkeypatch.setattr(polling.time, "sleep", lambda _: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        project.round(board=backend, wait=True)
    assert prompt_counts_at_message[0] == 0 < len(llm.received_prompts)
