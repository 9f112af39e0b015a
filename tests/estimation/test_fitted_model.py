"""The fitted model: its stored form, its posteriors of new items, and the error reduction of one more vote."""

from dataclasses import replace

import numpy as np
import pytest
from safetensors.numpy import load, save

from hjd_al.estimation.data import EncodedVotes, Evidence, TargetPopulation
from hjd_al.estimation.serialization import append_models, load_models
from hjd_al.pipeline import update
from hjd_al.questions import get_question
from tests.conftest import add_votes, sample_crowd_votes
from tests.estimation.synthetic_data import SyntheticDataset, SyntheticTeamDataset
from tests.fakes import LABELS, TASK, make_color_text

pytestmark = pytest.mark.usefixtures("llm")
ANNOTATOR_KEYS = (18, 17, 16, 15, 14, 13, 12, 11)


def select_items(evidence, mask):
    """Return the evidence of the items in `mask` alone, with different annotator indices."""
    votes = evidence.votes.select_rows(np.flatnonzero(mask[evidence.votes.item_indices]))
    votes = replace(
        votes,
        item_indices=(mask.cumsum() - 1)[votes.item_indices],
        annotator_indices=len(evidence.annotator_keys) - 1 - votes.annotator_indices,
    )
    return Evidence(
        votes.sort_rows(),
        evidence.text_hashes[mask],
        evidence.train[mask],
        {name: values[mask] for name, values in evidence.scores.items()},
        {name: values[mask] for name, values in evidence.features.items()},
        annotator_keys=evidence.annotator_keys[::-1],
    )


def build_new_items(counts, **fields):
    """Return evidence of items that were not in the fit, with `counts` votes by unknown annotators."""
    counts = np.array(counts)
    return Evidence(
        EncodedVotes.from_counts(counts), -1 - np.arange(len(counts)), np.zeros(len(counts), bool), **fields
    )


def fit_model(dataset, **overrides):
    return dataset.run_estimator(cross_validate=False, **overrides).models[0]


@pytest.fixture(scope="module")
def team_dataset():
    return SyntheticTeamDataset(8, item_count=200, effect_sd=1.2)


@pytest.fixture(scope="module")
def team_estimates(team_dataset):
    groups = {"site": ["north"] * 4 + ["south"] * 4}
    return team_dataset.run_estimator(
        cross_validate=False, annotator_keys=ANNOTATOR_KEYS, target_population=TargetPopulation(groups=groups)
    )


@pytest.mark.parametrize(
    ("task", "settings"),
    [
        pytest.param({}, {}, id="choice"),
        pytest.param({}, {"population": "team"}, id="team"),
        pytest.param({"kind": "rating", "labels": ["1", "2", "3", "4"]}, {}, id="rating"),
        pytest.param({"kind": "rating", "labels": ["1", "2", "3", "N/A"]}, {}, id="off-scale"),
        pytest.param({"kind": "multi"}, {}, id="multi"),
        pytest.param({"kind": "pair", "labels": ["A", "B", "tie"], "fields": ["a", "b"]}, {}, id="pair"),
    ],
)
def test_stored_model_reproduces_mjds_of_held_out_and_unvoted_items(make_project, monkeypatch, task, settings):
    task = TASK | task
    project = make_project(task=task, explainer__model="", holdout__share=0.3, **settings)
    project.add(
        {"id": str(n)} | {field: make_color_text(n + 7 * i) for i, field in enumerate(task["fields"])}
        for n in range(45)
    )
    rng = np.random.default_rng(0)

    def draw_votes(items, annotators):
        labels = task["labels"]
        return [
            (str(item), str(annotator), labels[item % 3] if rng.random() < 0.6 else str(rng.choice(labels)))
            for item in items
            for annotator in rng.choice(list(annotators), 3, replace=False)
        ]

    add_votes(project, draw_votes(range(32), "abcde"), hold_out=True)
    calls = []
    fit_predictor = update.fit_predictor
    monkeypatch.setattr(update, "fit_predictor", lambda *args: calls.append(args) or fit_predictor(*args))
    project.update()

    ((_, outputs, estimates, *_),) = calls
    question = get_question(project.settings.task)
    models = load_models(project.store.results.get_predictor_bytes())
    for mask in (outputs.held_out_mask, ~outputs.evidence.counts.any(1)):
        assert mask.sum() >= 4
        summaries = [
            model.predict_mjds(select_items(evidence, mask))
            for model, evidence in zip(models, outputs.subtasks, strict=True)
        ]
        predicted = question.merge_subtasks([summary.mjds for summary in summaries])
        low, high = np.moveaxis(question.merge_subtasks([summary.intervals for summary in summaries]), -1, 0)
        np.testing.assert_allclose(predicted, estimates.mjds[mask], atol=1e-9)
        assert ((low <= predicted) & (predicted <= high)).all()


def test_model_reproduces_held_out_copies_with_explanations_and_missing_scores():
    dataset = SyntheticTeamDataset(4, item_count=80)
    dataset.judge_scores[-1] = dataset.features[-2] = np.nan
    overrides = {
        "shifts": lambda items, _: np.log(dataset.true_mjds[items]),
        "text_hashes": np.r_[np.arange(40), 20 + np.arange(40) // 2 * 2],
        "train": np.arange(80) < 60,
        "annotator_keys": ANNOTATOR_KEYS[:4],
    }
    estimates = dataset.run_estimator(cross_validate=False, **overrides)
    (model,) = load_models(append_models(save({}), estimates.models))
    is_held_out = ~overrides["train"]
    summary = model.predict_mjds(select_items(dataset.build_evidence(**overrides), is_held_out))
    assert model.prior.explanation_weight > 0
    np.testing.assert_allclose(summary.mjds, estimates.mjds[is_held_out], atol=1e-9)
    np.testing.assert_allclose(summary.intervals, estimates.intervals[is_held_out], atol=1e-9)


def test_training_items_get_left_out_head_scores(team_dataset, team_estimates):
    summary = team_estimates.models[0].predict_mjds(team_dataset.build_evidence(annotator_keys=ANNOTATOR_KEYS))
    assert np.abs(summary.mjds - team_estimates.mjds).mean() < 0.01


def test_intervals_of_unvoted_items_cover_true_mjds():
    dataset = SyntheticDataset(500)
    train = np.arange(500) < 300
    dataset.counts[~train] = 0
    evidence = build_new_items(
        dataset.counts, scores={"judge": dataset.judge_scores}, features={"text": dataset.features}
    )
    assert 0.85 < dataset.compute_coverage(fit_model(dataset, train=train).predict_mjds(evidence)) < 0.97


def test_predictions_for_annotator_and_group_are_nearer_to_them_than_the_crowd_is(team_dataset, team_estimates):
    (model,) = team_estimates.models
    evidence = team_dataset.build_evidence(annotator_keys=ANNOTATOR_KEYS)

    def compute_error_ratio(mjds, true_mjds):
        return np.square(mjds - true_mjds).sum() / np.square(team_estimates.mjds - true_mjds).sum()

    probabilities = team_dataset.annotator_probabilities[:8]
    summaries = [model.predict_mjds(evidence, annotator_key=key) for key in ANNOTATOR_KEYS]
    low, high = np.moveaxis([summary.intervals for summary in summaries], -1, 0)
    assert compute_error_ratio(np.array([summary.mjds for summary in summaries]), probabilities) < 0.6
    assert ((low <= probabilities) & (probabilities <= high)).mean() > 0.8
    group_mjds = np.array([model.predict_mjds(evidence, group=("site", name)).mjds for name in ("north", "south")])
    assert compute_error_ratio(group_mjds, probabilities.reshape(2, 4, -1, 3).mean(1)) < 1


@pytest.mark.parametrize(
    ("label_count", "options", "message"),
    [
        (3, {"annotator_key": 1}, "annotator_key=1"),
        (3, {"group": ("site", "east")}, "east"),
        (3, {"group": ("site", "north"), "annotator_key": 11}, "not both"),
        (4, {}, "4 labels"),
    ],
)
def test_invalid_prediction_arguments_are_rejected(team_estimates, label_count, options, message):
    with pytest.raises(ValueError, match=message):
        team_estimates.models[0].predict_mjds(build_new_items([[0] * label_count]), **options)


def test_error_reduction_matches_one_posterior_per_label():
    model = fit_model(SyntheticDataset(600), scores={}, features={})
    counts = np.array([[0, 0, 0], [1, 1, 1], [3, 0, 0], [4, 3, 3]])
    means = model.predict_mjds(build_new_items(counts)).mjds
    updated_means = np.stack([model.predict_mjds(build_new_items(counts + vote)).mjds for vote in np.eye(3, dtype=int)])
    expected = (means.T * np.square(updated_means - means).sum(2)).sum(0)
    reductions = model.compute_error_reduction(build_new_items(counts))
    np.testing.assert_allclose(reductions, expected, rtol=0.25)
    assert (np.diff(reductions) < 0).all()


def test_error_reduction_in_team_is_the_variance_of_the_last_missing_vote():
    model = fit_model(
        SyntheticTeamDataset(3), annotator_keys=ANNOTATOR_KEYS[:3], target_population=TargetPopulation(is_team=True)
    )
    items, labels, annotators = np.array([(0, 0, 0), (0, 1, 1), (1, 0, 0), (1, 1, 1), (1, 2, 2)]).T
    votes = EncodedVotes.from_indices(items, labels, annotators, np.ones((5, 3), bool))
    evidence = Evidence(votes, np.array([-1, -2]), np.zeros(2, bool), annotator_keys=ANNOTATOR_KEYS[:3])
    one_missing, complete = model.compute_error_reduction(evidence)
    assert 0.5 / 9 < one_missing <= (2 / 3) / 9  # the Gini impurity of the vote, divided by the squared team size
    assert complete == 0


def test_missing_or_unreadable_model_is_absent(team_estimates):
    tensors = load(append_models(save({}), team_estimates.models))
    structure = tensors["model.structure"].tobytes().replace(b"PriorFit", b"Popen")
    unknown_class = save(tensors | {"model.structure": np.frombuffer(structure, np.uint8)})
    for predictor_bytes in (None, b"damaged", save({"0.intercept": np.zeros(3)}), unknown_class):
        assert load_models(predictor_bytes) == []


def test_erase_removes_annotator_effects_from_every_file(make_project):
    project = make_project(15, judge__model="", explainer__model="")
    add_votes(project, sample_crowd_votes(15) + [(str(item), "dana", LABELS[0]) for item in range(15)])
    project.update()
    project.store.create_snapshot("test")
    (model,) = load_models(project.store.results.get_predictor_bytes())
    assert set(model.annotators.keys) == {annotator.key for annotator in project.store.annotators.list_all()}

    def count_stored_effects():
        contents = [path.read_bytes() for path in project.folder.rglob("*") if path.is_file()]
        return sum(effect.tobytes() in content for effect in model.annotators.effects for content in contents)

    assert count_stored_effects()
    project.erase("dana")
    assert load_models(project.store.results.get_predictor_bytes()) == []
    assert not count_stored_effects()
