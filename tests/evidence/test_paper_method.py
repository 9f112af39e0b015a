from collections import Counter

import numpy as np
import pytest
from scipy.special import softmax

from hjd_al.config.estimator_settings import EstimatorSettings
from hjd_al.errors import SettingsError
from hjd_al.evidence.permutation_ensemble import list_prompt_permutations
from hjd_al.explanations.list_generation import parse_list_entries
from hjd_al.llm.base import Reply
from tests.conftest import add_votes, export_rows_by_id

VOTES = [("0", "a", "red", "My own."), ("0", "b", "red"), ("0", "c", "blue")]
LONGEST = "The longest one of them all."
SHORT = "A short one."


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        ("Here are the reasons:\n\n* One.\n* Two.\n\nNote that there may be more.", ["One.", "Two."]),
        ("1. One.\n2) Two.\n10. One.", ["One.", "Two."]),
        ("- **Scope:** it is wide.\n• Others:\n  - nested", ["Scope: it is wide.", "nested"]),
        ("1.5 million people is many.\nA second line.", ["1.5 million people is many.", "A second line."]),
        ("", []),
    ],
)
def test_parse_list_entries_strips_markers_and_duplicates(reply, expected):
    assert parse_list_entries(reply) == expected


@pytest.mark.parametrize(("explanation_count", "expected_count"), [(0, 6), (3, 90), (4, 384), (5, 1950)])
def test_permutation_count_matches_paper(explanation_count, expected_count):
    permutations = list_prompt_permutations(
        explanation_count, 3, EstimatorSettings(max_prompts=2000), np.random.default_rng(0)
    )
    assert len(set(permutations)) == len(permutations) == expected_count


def test_permutation_sample_is_balanced_and_deterministic():
    sample, repeated_sample = (
        list_prompt_permutations(5, 3, EstimatorSettings(max_prompts=75), np.random.default_rng(1)) for _ in range(2)
    )
    assert sample == repeated_sample
    assert Counter(len(explanation_indices) for explanation_indices, _ in sample) == dict.fromkeys(range(1, 6), 15)
    assert set(Counter(order[0] for _, order in sample).values()) == {25}
    assert set(Counter(explanation_indices[0] for explanation_indices, _ in sample).values()) == {15}


def test_26_labels_are_sampled_without_enumerating_permutations():
    assert len(list_prompt_permutations(9, 26, EstimatorSettings(), np.random.default_rng(0))) == 90


@pytest.mark.parametrize(
    ("mode", "pick", "expected"),
    [
        ("guided", "longest", {("red", "My own."), ("red", LONGEST), ("blue", LONGEST)}),
        ("generated", "first", {("red", SHORT), ("red", LONGEST), ("blue", SHORT)}),
        ("human", "first", {("red", "My own.")}),
        ("label-free", "first", {("red", SHORT), ("green", SHORT), ("blue", SHORT)}),
        ("none", "first", set()),
    ],
)
def test_explanation_mode_determines_explanations_in_judge_prompts(make_project, llm, mode, pick, expected):
    project = make_project(1, estimator__kind="paper", estimator__explanations=mode, estimator__pick=pick)
    add_votes(project, VOTES)
    assert export_rows_by_id(project)["0"]["explanations"][0]["text"] == "My own."
    comments = {
        line for prompt in llm.received_prompts for line in prompt.text.splitlines() if line.startswith("One reader")
    }
    assert comments == {f'One reader chose "{label}" and wrote: {text}' for label, text in expected}


def patch_scores(llm, build_reply):
    llm.score = lambda prompts, options: iter([[(n, build_reply(prompt.text)) for n, prompt in enumerate(prompts)]])


def test_ensemble_weights_each_explanation_count_equally(make_project, llm):
    def build_reply(text):
        logits = np.ones(3)
        logits[[line[3:] for line in text.splitlines()[-4:-1]].index("red")] += text.count("One reader")
        return Reply(scores=tuple(logits))

    patch_scores(llm, build_reply)
    for transform, expected in [
        ("softmax", np.mean([softmax([n / 2, 0, 0])[0] for n in (1, 2, 3)])),
        ("normalize", np.mean([(1 + n) / (3 + n) for n in (1, 2, 3)])),
    ]:
        project = make_project(1, estimator__kind="paper", estimator__temperature=2, estimator__transform=transform)
        add_votes(project, VOTES)
        assert list(export_rows_by_id(project)["0"]["mjd"].values()) == pytest.approx(
            [expected, *[(1 - expected) / 2] * 2]
        )


def test_normalize_transform_rejects_negative_or_unavailable_logits(make_project, llm):
    with pytest.raises(SettingsError, match="hides the logits"):
        make_project(estimator__kind="paper", estimator__transform="normalize", judge__base_url="http://localhost:1/v1")
    patch_scores(llm, lambda text: Reply(scores=(1.0, -2.0, 3.0)))
    project = make_project(1, estimator__kind="paper", estimator__transform="normalize")
    add_votes(project, VOTES)
    with pytest.raises(SettingsError, match="needs positive"):
        project.update()


def test_item_refused_by_judge_has_no_mjd(make_project, llm, cli):
    patch_scores(llm, lambda text: Reply(failure="refused") if "Thing 0" in text else Reply(scores=(3.0, 1.0, 1.0)))
    project = make_project(2, estimator__kind="paper", estimator__explanations="none")
    add_votes(project, [("0", "a", "red"), ("1", "a", "red")])
    assert "failed on 6 of 12 prompts" in cli("-C", project.folder, "update")
    rows = export_rows_by_id(project)
    assert rows["0"]["mjd"] is None
    assert list(rows["1"]["mjd"].values()) == pytest.approx([1 / 3] * 3)


def test_dry_run_reports_cost_and_sends_no_prompt(make_project, llm, cli):
    project = make_project(1, estimator__kind="paper", judge__input_price=1000)
    add_votes(project, VOTES)
    output = cli("-C", project.folder, "update", "--dry-run")
    assert "judge has about 90 new prompts" in output
    assert "costing" in output
    assert not llm.received_prompts
