"""The sources' level as a prior on the mean annotator effect, on arrays."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import softmax

from hjd_al.estimation.annotator_effects import EFFECT_SD_GRID
from hjd_al.estimation.data import EncodedVotes, Evidence, LevelSources, TargetPopulation
from hjd_al.estimation.fitting import estimate_calibrated
from hjd_al.estimation.hierarchical_model import fit_hierarchical_model
from hjd_al.estimation.judge_level import OffsetPrior, fit_level_posterior
from hjd_al.estimation.level_sources import add_level_sources
from hjd_al.estimation.level_summary import LevelEffect, summarize_level_effects
from hjd_al.estimation.source_level import SourceLevel
from hjd_al.estimation.target_population import AnnotatorSample
from hjd_al.questions import get_question
from hjd_al.stats.metrics import compute_kl_divergence
from hjd_al.task import Item, Task, Vote, VotedItem

ITEM_COUNT = 90
LOGITS = np.random.default_rng(0).normal(0, 1.3, (ITEM_COUNT, 2))
TRUE_MJDS = softmax(LOGITS, axis=1)
SCATTERED_TEAM = (0.0, 1.2, 2.4)  # each annotator's effect on the logit of the first label
CHOICE = get_question(Task(labels=("a", "b", "c"), fields=("text",), question="Which?"))
MULTI = get_question(Task(kind="multi", labels=("a", "b", "c"), fields=("text",), question="Which?"))


def build_evidence(effects, scores, **overrides):
    items, annotators = np.indices((ITEM_COUNT, len(effects))).reshape(2, -1)
    probabilities = softmax(LOGITS[items] + np.outer(np.array(effects)[annotators], [1, 0]), axis=1)
    labels = np.random.default_rng(1).multinomial(1, probabilities).argmax(1)
    votes = EncodedVotes.from_indices(items, labels, annotators, np.ones(probabilities.shape, bool))
    evidence = Evidence(votes, np.arange(ITEM_COUNT), np.ones(ITEM_COUNT, bool), scores)
    return replace(evidence, **{"level_sources": LevelSources(tuple(scores))} | overrides)


@cache
def fit_team(effects):
    return fit_hierarchical_model(build_evidence(effects, {"judge": LOGITS}))


def sample_with_level(effects, **scores):
    """Use `scores` for the level only, so that the tests share one fit per team."""
    model = fit_team(effects)
    design = replace(model.design, evidence=build_evidence(effects, scores))
    return AnnotatorSample(replace(model, design=design)).with_judge_level()


def compute_pull(effects, scores=LOGITS):
    """Return the fraction of the distance to the source's level that the first label's share moves."""
    votes, source, estimate = sample_with_level(effects, judge=scores).measure_level_effect().shares[0]
    return (estimate - votes) / (source - votes)


def test_level_corrects_biased_team_and_leaves_cross_validation_unchanged():
    groups = TargetPopulation(groups={"age": ["young", "old", "old"]})
    evidence = build_evidence(SCATTERED_TEAM, {"judge": LOGITS}, target_population=groups)
    folds = np.arange(ITEM_COUNT) % 2
    on = estimate_calibrated(evidence, folds)
    off = estimate_calibrated(replace(evidence, level_sources=LevelSources()), folds)
    assert compute_kl_divergence(TRUE_MJDS, on.mjds).mean() < 0.8 * compute_kl_divergence(TRUE_MJDS, off.mjds).mean()
    assert off.level_effects == [None]
    expected_shares = np.column_stack([off.mjds.mean(0), TRUE_MJDS.mean(0), on.mjds.mean(0)])
    assert on.level_effects[0].shares == pytest.approx(expected_shares, abs=0.01)
    assert on.cross_validation.methods == off.cross_validation.methods
    assert on.team.level_people > off.team.level_people == 0
    assert on.team.person_kl == pytest.approx(off.team.person_kl)
    assert on.team.kl < off.team.kl
    # The groups move with the crowd, so their shifts from it stay the same.
    assert np.diff(on.group_shifts["age"]["old"]) == pytest.approx(np.diff(off.group_shifts["age"]["old"]), abs=0.15)


def test_more_annotators_and_agreeing_annotators_outweigh_the_level():
    pull = compute_pull(SCATTERED_TEAM)
    assert 0 < compute_pull(SCATTERED_TEAM * 4) < pull / 2
    assert 0 < compute_pull((1.2, 1.2, 1.2)) < pull / 2


def test_distant_level_is_discounted_reported_and_keeps_the_intervals_wide():
    shifted_logits = LOGITS + np.array([-3, 0])
    assert compute_pull(SCATTERED_TEAM, shifted_logits) < compute_pull(SCATTERED_TEAM) / 2
    near, far = (sample_with_level(SCATTERED_TEAM, judge=scores).level for scores in (LOGITS, shifted_logits))
    assert far.p_value < 0.05 < near.p_value
    errors_without_level = AnnotatorSample(fit_team(SCATTERED_TEAM)).population.sampling_errors
    assert np.diff(near.errors).std() < np.diff(errors_without_level).std() < np.diff(far.errors).std()


@pytest.mark.parametrize(
    "scores",
    [
        np.random.default_rng(2).permutation(LOGITS),
        -LOGITS,
        0 * LOGITS,
        0.05 * LOGITS,
        np.where(np.arange(ITEM_COUNT)[:, None] < 29, LOGITS, np.nan),
    ],
    ids=["shuffled", "reversed", "constant", "too flat to be probabilities", "too few items"],
)
def test_source_that_does_not_fit_gives_no_level(scores):
    assert sample_with_level(SCATTERED_TEAM, judge=scores).level is None


def test_sources_count_as_one_and_a_weaker_one_is_omitted():
    single = sample_with_level(SCATTERED_TEAM, judge=LOGITS).level
    weak_scores = LOGITS + np.random.default_rng(3).normal(0, 1.2, LOGITS.shape)
    assert sample_with_level(SCATTERED_TEAM, weak=weak_scores).level
    several = sample_with_level(SCATTERED_TEAM, judge=LOGITS, copy=LOGITS, weak=weak_scores).level
    assert [source.name for source in several.sources] == ["judge", "copy"]
    assert several.shift == pytest.approx(single.shift)


def test_held_out_scores_do_not_change_the_level():
    train = np.arange(ITEM_COUNT) < 70
    mjds = [
        estimate_calibrated(build_evidence(SCATTERED_TEAM, {"judge": scores}, train=train), None).mjds[train]
        for scores in (LOGITS, LOGITS + np.outer(~train, [5, 0]))
    ]
    assert np.array_equal(*mjds)


def fit_random_level(seed, label_count, mirrored_labels=None):
    rng = np.random.default_rng(seed)
    shares, annotator_shares = rng.dirichlet(np.full(label_count, 0.5), 2) * 0.99 + 0.01 / label_count
    source = SourceLevel("judge", 1, shares, annotator_shares, np.log(shares / annotator_shares), np.diag(1 / shares))
    covariances = np.multiply.outer(EFFECT_SD_GRID**2 / 3, np.eye(label_count))
    prior = OffsetPrior(rng.dirichlet(np.ones(len(covariances))), covariances, np.zeros((2, label_count)), 3)
    return fit_level_posterior([source], prior, mirrored_labels)


@settings(max_examples=20)
@given(st.integers(0, 10_000), st.integers(2, 12))
def test_shift_lies_toward_the_source_and_never_overshoots(seed, label_count):
    level = fit_random_level(seed, label_count)
    assert 0 <= level.shift @ level.source_offset <= level.source_offset @ level.source_offset
    assert 0 <= level.p_value <= 1
    assert (np.abs(level.errors.mean(0)) < 0.1 * level.errors.std(0)).all()


def test_pair_has_a_level_only_for_its_tie():
    assert fit_random_level(0, 2, np.array([1, 0])) is None
    first, second, tie = fit_random_level(0, 3, np.array([1, 0, 2])).shift
    assert first == pytest.approx(second)
    assert tie != pytest.approx(first)


def list_level_sources(question, probabilities_by_name, answer="a"):
    scores = {
        name: np.log(np.maximum(question.split_by_subtask(values), 1e-4))
        for name, values in probabilities_by_name.items()
    }
    evidence = build_evidence((0,), {})
    subtasks = [
        replace(evidence, scores={name: values[index] for name, values in scores.items()})
        for index in range(len(question.subtasks))
    ]
    voted_items = [VotedItem(Item(0, "0", ("text",), 0), (Vote(0, 0, answer),), "train", None)]
    return add_level_sources(question, subtasks, voted_items)[-1].level_sources.names


def test_only_sources_of_label_shares_are_candidates():
    soft = np.random.default_rng(0).dirichlet(np.ones(3), ITEM_COUNT)
    labels = np.eye(3)[soft.argmax(1)]
    probabilities_by_name = {
        "encoder": soft,
        "judge": soft,
        "judge (stated)": soft,
        "second_judge": soft,
        "labels": labels,
        "nearly all labels": np.vstack([soft[:5], labels[5:]]),
        "half labels": np.vstack([soft[:45], labels[45:]]),
        "imported before a label was added": np.column_stack([soft[:, :2], soft[:, :2].mean(1)]),
        "no item": soft * np.nan,
    }
    assert list_level_sources(CHOICE, probabilities_by_name) == ("judge (stated)", "second_judge", "half labels")


def test_single_choice_source_has_no_level_if_annotators_select_several_labels():
    independent = np.random.default_rng(0).random((ITEM_COUNT, 3))
    probabilities_by_name = {
        "judge": independent / independent.sum(1, keepdims=True),
        "independent": independent,
        "labels": independent.round(),
    }
    assert list_level_sources(MULTI, probabilities_by_name, "a") == ("judge", "independent")
    assert list_level_sources(MULTI, probabilities_by_name, "a|b") == ("independent",)


def test_multilabel_p_value_is_corrected_for_the_tested_labels():
    effect = LevelEffect(["model"], np.array([[0.2, 0.4, 0.3], [0.8, 0.6, 0.7]]), 0.03)
    level = summarize_level_effects(MULTI, [effect, None, replace(effect, p_value=0.5)])
    assert (list(level.shares), level.sources, level.p_value, level.differs) == (["a", "c"], ["model"], 0.06, False)
    assert summarize_level_effects(MULTI, [effect, None, None]).differs
