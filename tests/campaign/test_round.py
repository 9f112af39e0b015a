import json
import shutil
from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hjd_al import Reply
from hjd_al.campaign import polling
from hjd_al.campaign.round import forecast_round
from hjd_al.errors import InputError, ModelError, ProjectBusyError, StudioUnreachableError
from hjd_al.messages.quality import describe_quality
from hjd_al.project import Project
from hjd_al.schemas import IntervalEstimate
from scripts.cli_helpers import write_jsonl
from tests.conftest import add_votes, edit_settings, export_rows_by_id, run_campaign, sample_crowd_votes
from tests.fakes import LABELS, FakeBackend, get_main_answer, make_color_text

pytestmark = pytest.mark.usefixtures("llm")


def test_round_state_transitions(make_project, backend):
    project = make_project(25, round__size=10)
    assert project.round(board=backend).sent == 10

    backend.cast_votes(23)
    report = project.round(board=backend)
    assert (report.sent, report.updated, report.pulled, report.status.due) == (0, False, {"vote": 23}, "wait")

    backend.cast_votes(1)  # 24 of 30 is 80%
    report = project.round(board=backend)
    assert (report.sent, report.updated, report.status.votes_out) == (10, True, 36)

    assert project.round(board=backend, now=True).sent == 5
    backend.cast_votes(40)
    report = project.round(board=backend)
    assert (report.sent, report.updated, report.status.due, report.status.votes_out) == (0, True, "collect", 11)

    backend.cast_votes()
    report = project.round(board=backend)
    assert (report.updated, report.status.due, report.status.votes) == (True, "complete", 75)
    assert not project.round(board=backend).updated


def test_several_rounds_give_same_mjds_as_single_update(make_project, backend):
    incremental_project = make_project(60, round__size=15, holdout__share=0)
    run_campaign(incremental_project, backend)
    votes = [
        (backend.items[r.item].id, r.annotator, get_main_answer(r).label, get_main_answer(r).explanation)
        for task in backend.fetch_tasks()
        for r in task.responses
    ]
    batch_project = make_project(holdout__share=0)
    batch_project.add(
        write_jsonl(
            batch_project.folder / "i.jsonl", ({"id": str(n), "text": make_color_text(n)} for n in range(59, -1, -1))
        )
    )
    add_votes(batch_project, reversed(votes))

    assert incremental_project.status().round == 4
    assert {
        key: row | {"round": None} for key, row in export_rows_by_id(incremental_project).items()
    } == export_rows_by_id(batch_project)


def test_repeated_update_is_idempotent_and_sends_no_prompts(make_project, backend, llm):
    project = make_project(20, round__size=20)
    run_campaign(project, backend)
    first_export = export_rows_by_id(project)
    prompt_count = len(llm.received_prompts)
    project.store.db.execute("UPDATE updates SET inputs = 'force a recomputation'")
    project.update()
    assert (export_rows_by_id(project), len(llm.received_prompts)) == (first_export, prompt_count)


def test_explanations_persist_after_cache_deletion(make_project, backend, llm):
    project = make_project(10)
    run_campaign(project, backend)
    first_export = export_rows_by_id(project)
    project.cache.close()
    shutil.rmtree(project.folder / "cache")
    llm.write = None
    with edit_settings(project, "max_prompts = 90", "max_prompts = 91") as reopened:
        assert not reopened.status().up_to_date
        assert export_rows_by_id(reopened) == first_export


@settings(max_examples=25)
@given(
    budget=st.integers(0, 60),
    votes_per_item=st.integers(1, 4),
    holdout_votes=st.integers(1, 6),
    holdout_share=st.sampled_from([0, 0.2, 0.5]),
    arrivals=st.lists(st.integers(0, 20), min_size=1, max_size=5),
)
def test_budget_is_never_exceeded(make_project, budget, votes_per_item, holdout_votes, holdout_share, arrivals):
    backend = FakeBackend()
    project = make_project(
        20,
        round__size=6,
        round__votes=votes_per_item,
        budget__votes=budget,
        holdout__votes=holdout_votes,
        holdout__share=holdout_share,
        estimator__kind="votes",
    )
    for vote_count in arrivals:
        report = project.round(board=backend, now=True)
        assert report.status.votes + sum(backend.get_open_slots().values()) <= budget
        backend.cast_votes(vote_count)
    assert len(backend.posted_keys) == len(set(backend.posted_keys))
    assert bool(backend.posted_keys) == (budget >= votes_per_item)


def test_push_with_lost_response_is_not_repeated(make_project, backend):
    project = make_project(30, round__size=10)
    backend.drop_next_reply = True
    with pytest.raises(ConnectionError):
        project.round(board=backend)
    assert project.round(board=backend).status.due == "wait"
    assert len(backend.posted_keys) == 10


def test_unsent_selection_is_pushed_before_new_selection(make_project, backend, monkeypatch):
    project = make_project(30, round__size=10)
    with monkeypatch.context() as patch:
        patch.setattr(backend, "post_items", lambda items: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            project.round(board=backend)
    report = project.round(board=backend, now=True)
    assert (report.sent, report.status.round) == (10, 1)


def test_duplicate_and_invalid_responses_are_ignored_and_task_is_reopened(make_project, backend):
    project = make_project(1)
    project.round(board=backend)
    backend.submit_response(1, "ann", "red")
    backend.submit_response(1, "ann", "blue")
    backend.submit_response(1, "bo", None, kind="invalid")
    backend.submit_response(1, "cy", "green", kind="skip")
    report = project.round(board=backend)
    assert (report.reopened, backend.get_open_slots()) == (1, {1: 2})
    assert export_rows_by_id(project)["0"]["votes"] == {"red": 0, "green": 0, "blue": 1}


def test_deleted_task_retains_votes_and_releases_budget(make_project, backend):
    project = make_project(2, budget__votes=6)
    project.round(board=backend)
    backend.cast_votes(1)
    project.round(board=backend)
    del backend.tasks[1]
    status = project.round(board=backend).status
    assert (status.votes, status.deleted_tasks, status.budget_left, len(backend.posted_keys)) == (1, 1, 2, 2)


def test_held_out_rate_decreases_and_total_matches_share(make_project, backend):
    project = make_project(100, round__size=25, holdout__share=0.2, estimator__kind="votes")
    run_campaign(project, backend)
    held_out_by_round = Counter(
        row["round"] for row in export_rows_by_id(project).values() if row["split"] == "holdout"
    )
    assert held_out_by_round.total() == 20
    assert held_out_by_round[1] > held_out_by_round[2] > held_out_by_round[4]


def test_held_out_votes_do_not_affect_selection_or_other_estimates(make_project):
    results = []
    for label in ("red", "blue"):
        project = make_project(90, round__size=45)
        backend = FakeBackend()
        project.round(board=backend)
        for request in project.store.campaign.list_requests():
            for annotator in "abc" if request.split == "holdout" else "":
                backend.submit_response(request.task_id, annotator, label, f"it is so {label}")
        backend.cast_votes()
        with edit_settings(project, "size = 45", "size = 10") as project:
            project.round(board=backend)
            rows = export_rows_by_id(project, everything=True)
        results.append((backend.posted_keys, {key: row for key, row in rows.items() if row["split"] != "holdout"}))
        assert all(row["mjd"] for row in rows.values() if row["split"] == "holdout" and row["round"] == 1)
    assert results[0] == results[1]


def test_duplicate_texts_are_sent_once_and_share_split(make_project, backend):
    project = make_project(holdout__share=0.5)
    texts = [make_color_text(n) for n in range(6)]
    rows = [{"id": str(n), "text": text} for n, text in enumerate(texts + [text.upper() for text in texts])]
    project.add(write_jsonl(project.folder / "i.jsonl", rows))
    run_campaign(project, backend)
    add_votes(project, [(str(n), "x", "red") for n in range(6, 12)])
    splits = [row["split"] for row in export_rows_by_id(project).values()]
    assert (len(backend.posted_keys), splits.count("holdout")) == (6, 6)
    assert splits[:6] == splits[6:]


def test_explanations_affect_selection(make_project):
    selections = []
    for color in ("red", "blue"):
        project = make_project(60, round__size=6, holdout__share=0)
        backend = FakeBackend()
        add_votes(project, [("0", "ann", "red", f"so {color}")])
        project.round(board=backend)
        selections.append(set(backend.posted_keys))
    assert selections[0] != selections[1]


def test_each_vote_gets_distinct_explanation_with_human_ones_first(make_project):
    project = make_project(1)
    add_votes(project, [("0", "a", "red"), ("0", "b", "red"), ("0", "c", "red", "Plain to see."), ("0", "d", "blue")])
    explanations = export_rows_by_id(project)["0"]["explanations"]
    assert explanations[0] == {"label": "red", "text": "Plain to see.", "source": "human"}
    assert [(e["label"], e["source"]) for e in explanations[1:]] == [
        ("red", "model"),
        ("red", "model"),
        ("blue", "model"),
    ]
    assert len({e["text"] for e in explanations}) == 4


def test_judge_prompts_have_one_explanation_and_rotated_options(make_project, llm, monkeypatch):
    monkeypatch.setattr("hjd_al.evidence.score_test._SAMPLING_INTERVAL", 1)
    project = make_project(1, judge__orders=3, estimator__use_generated_explanations=True)
    add_votes(project, [("0", f"p{n}", "red") for n in range(8)])
    project.update()
    prompts = [prompt.text for prompt in llm.received_prompts if "A. " in prompt.text]
    assert Counter(text.count("One reader chose") for text in prompts) == {0: 3, 1: 8}
    assert {text.split("A. ")[1].split()[0] for text in prompts if "One reader" not in text} == set(LABELS)


def test_forecast_round_calls_no_model_and_matches_round(make_project, backend, llm):
    project = make_project(30, round__size=10)
    project.round(board=backend)
    backend.cast_votes()
    before = list(project.store.db.conn.iterdump())
    preview = forecast_round(
        project._build_context(project.store.create_temporary_copy(project.settings.tasks)), backend
    )
    assert (list(project.store.db.conn.iterdump()), llm.received_prompts) == (before, [])
    report = project.round(board=backend)
    assert (preview.sent, preview.held_out, preview.pulled) == (report.sent, report.held_out, report.pulled)
    assert sum(usage.new_prompts for usage in preview.forecast) == len(llm.received_prompts)


def test_wait_polls_through_outage_until_votes_arrive(make_project, backend, monkeypatch):
    project = make_project(20, round__size=10)
    project.round(board=backend)
    original_fetch = backend.fetch_tasks
    sleep_calls = []

    def raise_unreachable():
        raise StudioUnreachableError("down")

    def simulate_poll_interval(seconds):
        sleep_calls.append(seconds)
        backend.fetch_tasks = original_fetch
        backend.cast_votes(10)
        if len(sleep_calls) == 1:
            backend.fetch_tasks = raise_unreachable

    monkeypatch.setattr(polling.time, "sleep", simulate_poll_interval)
    report = project.round(board=backend, wait=True)
    assert (len(sleep_calls), report.sent, report.pulled) == (3, 10, {"vote": 30})


def test_write_lock_rejects_second_writer_and_allows_status(make_project, backend):
    project = make_project(5)
    with project._lock_for_writing(), Project(project.folder) as second_project:
        with pytest.raises(ProjectBusyError):
            second_project.round(board=backend)
        assert second_project.status().items == 5


def test_empty_pool_error_suggests_add_command(make_project, backend):
    with pytest.raises(InputError, match="hjd-al add"):
        make_project().round(board=backend)


def test_round_records_settings(make_project, backend):
    project = make_project(5, round__size=2)
    project.round(board=backend)
    assert json.loads(project.store.db.execute("SELECT settings FROM rounds").fetchone()[0])["round"]["size"] == 2


def test_judge_is_disabled_above_26_labels(make_project, llm):
    project = make_project(12, task={"labels": [f"l{n}" for n in range(40)], "fields": ["text"], "question": "?"})
    add_votes(project, [(str(n), annotator, f"l{n}") for n in range(12) for annotator in "ab"])
    assert "at most 26 options" in project.update().notes[0]
    mjd = export_rows_by_id(project)["3"]["mjd"]
    assert max(mjd, key=mjd.get) == "l3"


def test_predictor_generalizes_to_unvoted_items(make_project, backend):
    project = make_project(150, round__size=30, budget__votes=180)
    run_campaign(project, backend)
    unvoted_rows = [row for row in export_rows_by_id(project, everything=True).values() if "mjd" not in row]
    assert len(unvoted_rows) == 90
    assert all(max(row["prediction"], key=row["prediction"].get) in row["text"] for row in unvoted_rows)
    held_out = project.status().summary.held_out
    assert held_out.log_loss < held_out.baseline_log_loss


def test_imported_votes_change_neither_budget_nor_splits(make_project, backend):
    project = make_project(20, round__size=10, budget__votes=60, holdout__share=0.5)
    project.round(board=backend)
    splits = {request.item: request.split for request in project.store.campaign.list_requests()}
    add_votes(
        project, [(backend.items[key].id, annotator, "red") for key in splits for annotator in "abcd"], hold_out=True
    )
    assert project.status().budget_left == 60
    assert {voted_item.item.key: voted_item.split for voted_item in project.store.ledger.list_voted_items()} == splits


def test_lowered_budget_applies_to_unsent_items(make_project, backend, monkeypatch):
    project = make_project(30, round__size=10, budget__votes=90)
    with monkeypatch.context() as patch:
        patch.setattr(backend, "post_items", lambda items: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            project.round(board=backend)
    with edit_settings(project, "votes = 90", "votes = 7"):
        assert project.round(board=backend).sent == 2


class ConstantScoreLLM:
    def __init__(self, scores):
        self.scores = scores

    def score(self, prompts, options):
        yield [(n, Reply(scores=self.scores, state=np.full(4, -1.0, np.float32))) for n in range(len(prompts))]


def test_plugin_scores_accept_array_and_require_one_per_label(make_project):
    def export_with_scores(scores):
        plugins = {"mine": ConstantScoreLLM(np.array(scores, np.float32))}
        project = make_project(6, plugins=plugins, judge__model="plugin:mine", explainer__model="")
        add_votes(project, sample_crowd_votes(6))
        return export_rows_by_id(project)

    assert sum(export_with_scores([1, 0, -np.inf])["0"]["mjd"].values()) == pytest.approx(1)
    for invalid_scores in ([1, 0], [1, 0, np.nan]):
        with pytest.raises(ModelError, match="Give 3 logits"):
            export_with_scores(invalid_scores)


def test_quality_text_reports_loss_to_baseline_and_ignores_negligible_gain(make_project):
    project = make_project(35, judge__model="", explainer__model="")
    project.add({"id": f"n{n}", "text": f"{n}"} for n in range(35))
    add_votes(project, [(f"n{n}", annotator, "red" if n % 2 else "blue") for n in range(35) for annotator in "ab"])
    summary = project.update()
    summary.proof.models_gain = IntervalEstimate(value=2e-5, low=1e-5, high=3e-5)
    summary.proof.methods[-1].log_loss_gain = IntervalEstimate(value=-0.02, low=-0.03, high=-0.01)
    text = " ".join(describe_quality(summary))
    assert "do worse here than smoothed votes" in text
    assert "The models make no clear difference" in text


@pytest.mark.parametrize(
    ("overrides", "expected_roles"),
    [
        ({}, {"explainer"}),
        ({"selector__kind": "random"}, set()),
        ({"selector__kind": "content"}, set()),
        ({"selector__kind": "least-confidence"}, {"judge"}),
        ({"round__top_up": 0.2}, {"explainer", "judge"}),
    ],
)
def test_items_are_sent_once_selector_inputs_are_ready(make_project, backend, llm, overrides, expected_roles):
    project = make_project(30, round__size=10, **overrides)
    original_post = backend.post_items
    called_roles = set()
    project.round(board=backend)
    backend.cast_votes()
    backend.post_items = lambda items: (
        called_roles.update("judge" if "A. " in p.text else "explainer" for p in llm.received_prompts),
        original_post(items),
    )
    report = project.round(board=backend)
    assert (called_roles, report.sent > 0, report.updated, report.status.up_to_date) == (
        expected_roles,
        True,
        True,
        True,
    )
    assert sum(usage.new_prompts for usage in report.status.summary.llms) == len(llm.received_prompts)


def test_early_selection_matches_selection_after_full_update(make_project):
    selections = []
    for updates_first in (False, True):
        project = make_project(60, round__size=6)
        backend = FakeBackend()
        add_votes(project, sample_crowd_votes(4))
        if updates_first:
            project.update()
        project.round(board=backend)
        selections.append(backend.posted_keys)
    assert selections[0] == selections[1]


@pytest.mark.parametrize(("fixture_name", "method"), [("llm", "score"), ("backend", "post_items")])
def test_round_interrupted_after_selection_updates_on_rerun(make_project, backend, request, fixture_name, method):
    project = make_project(30, round__size=10)
    project.round(board=backend)
    backend.cast_votes()
    with pytest.MonkeyPatch.context() as patch, pytest.raises(ZeroDivisionError):  # noqa: PT012
        patch.setattr(request.getfixturevalue(fixture_name), method, lambda *_: 1 / 0)
        project.round(board=backend)
    report = project.round(board=backend)
    assert (report.updated, report.status.summary.votes, report.status.round, len(backend.posted_keys)) == (
        True,
        30,
        2,
        20,
    )
    backend.cast_votes(1)
    assert not project.round(board=backend).updated
