import re

import numpy as np
import pytest

from hjd_al.evidence.judge import ExplanationJudgeSource
from hjd_al.evidence.score_test import has_informative_explanations, sample_score_test_rows
from hjd_al.llm.base import Reply
from tests.conftest import add_votes, export_rows_by_id, sample_crowd_votes
from tests.estimation.synthetic_data import SyntheticDataset
from tests.fakes import LABELS


def run_score_test(seed, signal_strength):
    simulation = SyntheticDataset(item_count=40, seed=seed, concentration=2)

    def simulate_shifts(items, labels):
        residuals = np.log(simulation.true_mjds[items] + 0.05) - simulation.signal[items]
        return 3 * np.eye(3)[labels] + signal_strength * residuals + simulation.rng.normal(size=residuals.shape)

    return has_informative_explanations([simulation.build_evidence(simulate_shifts, features={})])


def test_score_test_has_low_false_positive_rate_and_high_power():
    assert sum(run_score_test(seed, 0) for seed in range(30)) <= 2
    assert sum(run_score_test(seed, 3) for seed in range(10)) >= 7


def test_sample_is_capped_eighth_of_training_items_and_stable_across_rounds():
    small_sample, medium_sample, capped_sample = (
        sample_score_test_rows(SyntheticDataset(n).build_evidence(train=np.arange(n) % 2 == 0), 0)
        for n in (400, 1600, 5000)
    )
    assert small_sample < medium_sample
    assert (len(medium_sample), len(capped_sample)) == (pytest.approx(100, abs=25), 150)
    assert not any(row % 2 for row in capped_sample)


def list_judge_prompts(llm):
    return [prompt for prompt in llm.received_prompts if not prompt.opener]


def test_uninformative_explanations_are_scored_on_sample_only_and_ignored(make_project, llm):
    project = make_project(80, estimator__use_generated_explanations=True)
    baseline = make_project(80, explainer__model="")
    for current_project in (project, baseline):
        add_votes(current_project, sample_crowd_votes(80))
    forecast = {usage.role: usage.new_prompts for usage in project.forecast()}
    assert project.update().weights["explanations"] == 0
    assert 80 < forecast["judge"] == len(list_judge_prompts(llm)) < 80 + 60
    planned_count = ExplanationJudgeSource(project.settings, "judge").count_prompts(80, 240, use_explanations=False)
    assert planned_count == 80 + 40 + 26  # `plan` assumes a pool with items for distillation
    assert [row["mjd"] for row in export_rows_by_id(project).values()] == [
        row["mjd"] for row in export_rows_by_id(baseline).values()
    ]


def test_informative_explanations_are_all_scored_in_update_forecast_and_erasure(make_project, llm):
    def score_by_hint(prompts, options):
        for index, prompt in enumerate(prompts):
            llm.received_prompts.append(prompt)
            hint = re.findall(r"hint:(\w+)", prompt.text)
            yield [(index, Reply(scores=tuple(3.0 * (label in hint) for label in LABELS)))]

    llm.score = score_by_hint
    rng = np.random.default_rng(0)
    project = make_project(explainer__model="")
    modal_labels = rng.integers(3, size=301)
    project.add([{"id": str(n), "text": f"Thing {n}."} for n in range(301)])
    votes = [
        (
            str(n),
            annotator,
            LABELS[rng.choice(3, p=0.15 + 0.55 * np.eye(3)[label])],
            f"{annotator} has a hint:{LABELS[label]}",
        )
        for n, label in enumerate(modal_labels)
        for annotator in "abc"
    ]
    add_votes(project, votes[:-3])
    assert project.update().weights["explanations"] > 0.1
    assert len(llm.received_prompts) == 301 + 900
    add_votes(project, votes[-3:])
    assert [usage.new_prompts for usage in project.forecast()] == [3]
    project.erase("c")
    llm.received_prompts.clear()
    project.update()
    assert len(llm.received_prompts) == 2
