import numpy as np
import pytest

from hjd_al.config.sources import BUILT_IN_SOURCES
from hjd_al.evidence.sources import create_enabled_sources
from hjd_al.pipeline.evidence_collection import EvidenceCollector
from hjd_al.pipeline.update import Update
from hjd_al.task import MAIN_QUESTION, Item
from hjd_al.util.timing import Stopwatch
from tests.conftest import add_votes, sample_crowd_votes
from tests.fakes import LABELS, FakeLLM


@pytest.fixture
def make_context(make_project, llm):
    """Return a factory of contexts with two judges, the score set "mine", and votes on 30 of 40 items."""

    def build_context(**settings):
        project = make_project(40, plugins={"other": FakeLLM()}, second_judge__model="plugin:other", **settings)
        add_votes(project, sample_crowd_votes(30))
        rows = [
            {"item_id": str(n), **dict(zip(LABELS, np.roll([0.7, 0.2, 0.1], n).tolist(), strict=True))}
            for n in range(40)
        ]
        project.add_scores(rows, "mine")
        return project._build_context(project.store)

    return build_context


def score_with_all_sources(context, items):
    """Return the scores of the first subtask and the features, each by name."""
    clients = context.models.create_clients(context.settings.llms)
    scores = {}
    features = {}
    for source in create_enabled_sources(context.settings, context.store):
        outputs = source.score_items(items, clients)
        scores |= {name: subtask_scores[0] for name, subtask_scores in outputs.scores.items()}
        features |= outputs.features
    return scores, features


@pytest.mark.parametrize(
    ("kind", "expected_names"),
    [
        ("calibrated", ["encoder", "mine", "second_judge", "judge"]),
        ("paper", ["encoder", "mine", "judge"]),
        ("votes", ["encoder", "mine"]),
    ],
)
def test_estimator_kind_determines_enabled_sources(make_context, kind, expected_names):
    context = make_context(estimator__kind=kind)
    assert [source.name for source in create_enabled_sources(context.settings, context.store)] == expected_names


def test_score_items_equals_evidence_of_update_for_voted_and_unvoted_items(make_context):
    context = make_context()
    outputs = EvidenceCollector(context, Stopwatch()).collect_outputs()[MAIN_QUESTION]
    assert len(outputs.items) > len(outputs.voted_items)
    scores, features = score_with_all_sources(context, outputs.items)
    assert list(scores) == list(outputs.evidence.scores) == ["mine", "second_judge", "judge"]
    np.testing.assert_equal(scores, outputs.evidence.scores)
    np.testing.assert_equal(features, outputs.evidence.features)
    assert {*scores, *features} - set(BUILT_IN_SOURCES) == {"mine"}


@pytest.mark.parametrize("kind", ["calibrated", "paper"])
def test_item_that_is_not_stored_gets_all_scores_except_imported_ones(make_context, kind):
    scores, features = score_with_all_sources(make_context(estimator__kind=kind), [Item(0, "new", ("A red sky.",), 1)])
    assert np.isnan(scores.pop("mine")).all()
    assert scores["judge"].shape == (1, len(LABELS))
    assert all(np.isfinite(values).all() for values in [*scores.values(), *features.values()])


def test_fingerprint_of_score_set_changes_with_its_scores(make_context):
    context = make_context()
    [source] = [source for source in create_enabled_sources(context.settings, context.store) if source.name == "mine"]
    original_fingerprint = source.compute_fingerprint()
    context.store.scores.save_score_set("mine", context.store.scores.get_score_set("mine", [1, 2]))
    assert source.compute_fingerprint() != original_fingerprint


def test_update_without_cross_validation_gives_same_weights(make_context):
    context = make_context()
    validated_summary = Update(context).run()
    summary = Update(context, cross_validate=False).run()
    assert validated_summary.proof is not None
    assert summary.proof is None
    assert summary.weights == validated_summary.weights
