"""The head's inputs and training items: instructions, comparisons of fields, and distillation without prompts."""

import shutil
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.feature_extraction.text import HashingVectorizer

from hjd_al.config.model_sets import INSTRUCTED_ENCODER, MODEL_SETS, SENTENCE_MODEL
from hjd_al.config.settings import Settings
from hjd_al.models import checkpoints
from hjd_al.models.encoders import Encoders
from hjd_al.models.item_features import compute_comparison_features, hash_character_ngrams
from hjd_al.predictors.ridge_head import QuestionHeads
from hjd_al.project import Project
from hjd_al.settings_file import create_settings
from tests.conftest import add_votes, export_rows_by_id, sample_crowd_votes
from tests.fakes import LABELS, TASK, generate_fake_embeddings, get_true_probabilities, make_color_text


@pytest.fixture
def fitted_row_counts(monkeypatch):
    """The number of training rows of each head that an update fits."""
    row_counts = []
    fit = QuestionHeads.fit

    def record_row_count(question, features, *arguments):
        row_counts.append(len(features))
        return fit(question, features, *arguments)

    monkeypatch.setattr(QuestionHeads, "fit", record_row_count)
    return row_counts


def test_only_new_projects_get_the_instructed_encoder(monkeypatch):
    monkeypatch.setitem(MODEL_SETS["default"], "encoder", MODEL_SETS["multilingual"]["encoder"])  # undoes conftest.py
    settings = create_settings(TASK, "default", {})
    assert (settings.encoder_model, settings.selector.model) == (INSTRUCTED_ENCODER, SENTENCE_MODEL)
    assert create_settings(TASK, "small", {}).encoder_model == SENTENCE_MODEL
    existing_settings = Settings.model_validate({"task": TASK})
    assert (existing_settings.encoder_model, existing_settings.predictor.distil_scored) == (SENTENCE_MODEL, 0)


@pytest.mark.parametrize(
    ("model", "expected_inputs"),
    [
        (INSTRUCTED_ENCODER, {"Instruct: Which colour?\nQuery: красный", "Instruct: Large?\nQuery: красный"}),
        (SENTENCE_MODEL, {"красный"}),
    ],
)
def test_only_instructed_encoder_reads_each_question(make_project, llm, monkeypatch, model, expected_inputs):
    inputs = set()
    monkeypatch.setattr(checkpoints, "should_use_int8", lambda *_: False)
    monkeypatch.setattr(
        Encoders,
        "_embed_sentences",
        lambda *arguments: inputs.update(arguments[2]) or generate_fake_embeddings(*arguments),
    )
    questions = {"size": {"question": "Large?", "labels": ["yes", "no"]}}
    project = make_project(encoder__model=model, judge__model="", explainer__model="", questions=questions)
    project.add([{"id": "0", "text": "красный"}])
    add_votes(project, [("0", "a", "red")])
    project.add_votes([{"item_id": "0", "annotator": "a", "question": "size", "label": "no"}])
    has_script_note = any("cannot read" in note for note in project.update().notes)
    assert (inputs, has_script_note) == (expected_inputs, model == SENTENCE_MODEL)


def test_comparison_features_are_distances_between_all_fields():
    vectors = np.random.default_rng(0).normal(size=(5, 3, 4))
    vectors /= np.linalg.norm(vectors, axis=2, keepdims=True)
    ngrams = np.broadcast_to(vectors[:, :1], vectors.shape)
    features = compute_comparison_features(vectors, ngrams, other_feature_count=0)
    distances = [np.linalg.norm(vectors[:, a] - vectors[:, b], axis=1) for a, b in ((0, 1), (0, 2), (1, 2))]
    assert features == pytest.approx(np.column_stack([*distances, np.zeros((5, 3))]), abs=1e-6)


def test_predictor_learns_whether_two_fields_match(make_project, llm):
    def build_row(n):
        return {"id": str(n), "a": f"{LABELS[n % 3]} {n}", "b": f"{LABELS[(n + n % 2) % 3]} thing {n}"}

    task = {"labels": ["same", "different"], "fields": ["a", "b"], "question": "Same colour?"}
    project = make_project(task=task, judge__model="", explainer__model="")
    project.add(map(build_row, range(48)))
    add_votes(project, [(str(n), name, task["labels"][n % 2]) for n in range(48) for name in "ab"])
    assert project.update().weights["head on comparison"] > 0
    rows = list(project.predictions(map(build_row, range(100, 130))))
    assert np.mean([(row["prediction"]["different"] > 0.5) == int(row["id"]) % 2 for row in rows]) > 0.85


@pytest.mark.parametrize(("kind", "limit", "expected_count"), [("choice", 25, 49), ("multi", 99, 64)])
def test_head_is_distilled_from_added_scores(make_project, llm, fitted_row_counts, kind, limit, expected_count):
    project = make_project(
        100, TASK | {"kind": kind}, judge__model="", explainer__model="", predictor__distil_scored=limit
    )
    add_votes(project, sample_crowd_votes(24))
    rows = [dict(zip(LABELS, get_true_probabilities(make_color_text(n)), strict=True), item_id=n) for n in range(64)]
    project.add_scores(rows, "exact")
    assert project.update().items == 24
    assert fitted_row_counts == [expected_count]


def test_head_is_distilled_from_stored_replies_without_new_prompts(make_project, llm, fitted_row_counts):
    project = make_project(70, explainer__model="", predictor__distil=5)
    add_votes(project, sample_crowd_votes(24))
    mjds = {item_id: row["mjd"] for item_id, row in export_rows_by_id(project).items()}
    assert len(llm.received_prompts) == 24 + 5
    rows = export_rows_by_id(project, everything=True, judge=True)
    assert (fitted_row_counts, len(llm.received_prompts)) == ([24 + 5, 70], 70)
    assert {item_id: rows[item_id]["mjd"] for item_id in mjds} == mjds
    assert export_rows_by_id(project, everything=True, judge=True) == rows  # the first already used the new head
    assert fitted_row_counts == [24 + 5, 70]  # without a new reply, there is no update


def test_pool_is_distilled_after_a_kill_that_followed_the_last_reply(make_project, llm, fitted_row_counts):
    project = make_project(70, explainer__model="", predictor__distil=5)
    add_votes(project, sample_crowd_votes(24))
    export_rows_by_id(project, everything=True, judge=True)
    shutil.rmtree(project.folder / "cache")
    with Project(project.folder) as reopened_project:
        with patch.object(Project, "_run_update", side_effect=KeyboardInterrupt), pytest.raises(KeyboardInterrupt):
            export_rows_by_id(reopened_project, everything=True, judge=True)
        fitted_row_counts.clear()
        export_rows_by_id(reopened_project, everything=True, judge=True)
    assert fitted_row_counts == [70]


@given(st.lists(st.text() | st.text("aAΣİ \n\xa0"), min_size=1, max_size=4))
def test_character_ngrams_equal_those_of_exported_model(texts):
    vectorizer = HashingVectorizer(analyzer="char_wb", ngram_range=(3, 5), n_features=64)
    assert hash_character_ngrams(texts, 64) == pytest.approx(vectorizer.transform(texts).toarray(), abs=1e-6)
