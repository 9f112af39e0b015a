"""`export-model` writes a directory whose card's code gives the predictions of `predict`, without hjd_al."""

import builtins
import json
import re
import string

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file
from transformers import (
    BertConfig,
    BertForSequenceClassification,
    BertTokenizer,
    T5Config,
    T5ForConditionalGeneration,
    T5Tokenizer,
)

from hjd_al.errors import InputError
from hjd_al.models import checkpoints, encoders
from hjd_al.predictors import seq2seq
from tests.conftest import add_votes, sample_crowd_votes
from tests.fakes import LABELS, TASK, make_color_text

ITEM_COUNT = 12
TOLERANCE = 0.01  # the project caches embeddings in fp16
TWO_FIELDS = {"fields": ["text", "reply"]}
SIZE_QUESTION = {"size": {"question": "How large?", "labels": ["1", "2", "3", "4"], "kind": "rating"}}


@pytest.fixture(scope="module")
def tiny_encoder(tmp_path_factory):
    """A directory with a random BERT, which serves as a sentence encoder and as an NLI classifier."""
    directory = tmp_path_factory.mktemp("encoder")
    characters = string.ascii_lowercase + string.digits
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *LABELS, *characters, *(f"##{c}" for c in characters)]
    BertTokenizer(vocab={token: n for n, token in enumerate(tokens)}, model_max_length=64).save_pretrained(directory)
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 16}
    config = BertConfig(
        vocab_size=len(tokens), initializer_range=0.5, id2label=dict(enumerate(encoders.NLI_LABELS)), **sizes
    )
    with torch.random.fork_rng():
        torch.manual_seed(0)
        BertForSequenceClassification(config).save_pretrained(directory)
    return str(directory)


@pytest.fixture
def create_project(make_project, tiny_encoder, monkeypatch):
    monkeypatch.setattr(checkpoints, "release_unused_memory", lambda: None)
    monkeypatch.setattr(checkpoints, "select_device_and_dtype", lambda: ("cpu", torch.float32))

    def create_voted_project(task=TASK, **settings):
        defaults = {"encoder__model": tiny_encoder, "estimator__kind": "votes", "explainer__model": ""}
        project = make_project(task=task, **defaults | {"judge__model": ""} | settings)
        project.add(build_rows(project, range(ITEM_COUNT)))
        labels = project.settings.task.labels
        add_votes(project, [(str(n), name, labels[n % len(labels)]) for n in range(ITEM_COUNT) for name in "ab"])
        return project

    return create_voted_project


def build_rows(project, indices):
    task = project.settings.task
    return [
        {"id": str(n)}
        | {field: make_color_text(n * (1 + position) ** 3) for position, field in enumerate(task.fields)}
        | ({"options": np.roll(LABELS, n).tolist()} if task.options else {})
        for n in indices
    ]


def load_card_predictor(directory):
    """Run the code of the card in `directory`, with imports of hjd_al blocked, and return its `predict`."""

    def import_module(name, *arguments):
        assert not name.startswith("hjd_al")
        return builtins.__import__(name, *arguments)

    [code] = re.findall(r"```python\n(.*?)```", (directory / "README.md").read_text(), re.DOTALL)
    namespace = {"__builtins__": vars(builtins) | {"__import__": import_module}}
    exec(code.replace('PATH = "."', f"PATH = {str(directory)!r}"), namespace)
    return namespace["predict"]


def assert_export_matches_predict(project, directory, question=None):
    result = project.export_model(directory, question=question)
    rows = build_rows(project, range(100, 105))
    last_field = project.settings.task.fields[-1]
    rows[0][last_field] = "red " * 700 + "green " * 700 + "blue"  # is truncated
    rows[1] |= dict.fromkeys(project.settings.task.fields, "Equal texts.")
    expected = [(row["questions"][question] if question else row)["prediction"] for row in project.predictions(rows)]
    assert np.ptp([list(prediction.values()) for prediction in expected], axis=0).max() > 3 * TOLERANCE
    for actual, prediction in zip(map(load_card_predictor(directory), rows), expected, strict=True):
        assert actual == pytest.approx(prediction, abs=TOLERANCE)
    assert result.max_difference < TOLERANCE
    assert len({file.stat().st_mode for file in directory.rglob("*.*")}) == 1
    assert {file.suffix for file in directory.rglob("*.*")} <= {".json", ".md", ".safetensors", ".txt", ".model"}


@pytest.mark.parametrize(
    ("task", "is_instructed"),
    [
        (TASK | {"kind": "multi"}, True),
        (TASK | TWO_FIELDS, True),
        (TASK | {"kind": "rating", "fields": ["a", "b", "c"]}, False),
        (TASK | {"kind": "pair", "fields": ["prompt", "a", "b"]}, True),
        (TASK | {"options": True, "labels": ["A", "B", "C"]}, True),
    ],
)
def test_exported_head_matches_predict(create_project, tiny_encoder, monkeypatch, tmp_path, task, is_instructed):
    if is_instructed:
        monkeypatch.setattr(encoders, "INSTRUCTED_ENCODER", tiny_encoder)
    assert_export_matches_predict(create_project(task), tmp_path / "model")


def test_exported_head_of_further_question_uses_nli_encoder(create_project, tmp_path):
    project = create_project({"preset": "nli"}, questions=SIZE_QUESTION)
    project.add_votes(
        {"item_id": str(n), "annotator": "a", "question": "size", "label": str(1 + n % 3)} for n in range(ITEM_COUNT)
    )
    assert_export_matches_predict(project, tmp_path / "model", "size")


def test_exported_classifier_matches_predict(create_project, tiny_encoder, tmp_path):
    project = create_project(
        TASK | TWO_FIELDS, predictor__kind="fine-tune", predictor__model=tiny_encoder, predictor__learning_rate=0.01
    )
    assert_export_matches_predict(project, tmp_path / "model")


def test_exported_explainer_and_chooser_match_predict(create_project, tmp_path, monkeypatch):
    monkeypatch.setattr(seq2seq, "MAX_REPLY_TOKENS", 4)
    tokens = ["<pad>", "</s>", "<unk>", "\u2581", *(f"\u2581{label}" for label in LABELS), *string.ascii_lowercase]
    T5Tokenizer(vocab=[(token, -1.0) for token in tokens], extra_ids=0).save_pretrained(tmp_path / "t5")
    config = T5Config(
        vocab_size=len(tokens), d_model=8, d_kv=8, d_ff=8, num_layers=1, num_heads=1, decoder_start_token_id=0
    )
    with torch.random.fork_rng():
        torch.manual_seed(0)
        T5ForConditionalGeneration(config).save_pretrained(tmp_path / "t5")
    project = create_project(
        predictor__kind="explain-then-predict", predictor__model=str(tmp_path / "t5"), predictor__epochs=0
    )
    assert project.export_model(tmp_path / "model").max_difference < 0.001
    assert "can repeat them" in (tmp_path / "model/README.md").read_text()


def test_command_reports_held_out_loss_and_omits_annotators(make_project, tiny_encoder, cli, monkeypatch, tmp_path):
    monkeypatch.setattr(checkpoints, "release_unused_memory", lambda: None)
    task = TASK | {"question": "Which <b>colour</b>?\n```python\nraise SystemExit\n```"}
    project = make_project(24, task, encoder__model=tiny_encoder, judge__model="", explainer__model="")
    add_votes(project, sample_crowd_votes(24, ["Quentin", "Rosalind"]), hold_out=True)
    project.add_scores([{"item_id": str(n), "label": LABELS[n % 3]} for n in range(24)], "private-name")
    directory = tmp_path / "model"
    result = json.loads(cli("-C", project.folder, "export-model", directory, "--json"))
    expected = project.update().held_out
    assert result["held_out"]["items"] == expected.items
    assert result["held_out"]["log_loss"] == pytest.approx(expected.log_loss, abs=0.02)
    card = (directory / "README.md").read_text()
    assert f"{result['held_out']['log_loss']:.3f}" in card
    assert ("<b>" not in card, card.count("```")) == (True, 2)
    assert b"model.structure" in project.store.results.get_predictor_bytes()
    assert set(load_file(directory / "head.safetensors")) == {"weight", "bias"}
    content = b"".join(file.read_bytes() for file in directory.rglob("*.*"))
    private_texts = "Quentin", "model.structure", "Thing 1", "private-name", tiny_encoder
    assert not [text for text in private_texts if text.encode() in content]

    assert "README.md" in cli("-C", project.folder, "export-model", directory)
    (directory / "notes.txt").write_text("Mine.")
    for path, message in ((directory, r"notes\.txt"), (directory / "notes.txt", "is a file"), (".", "current folder")):
        with pytest.raises(InputError, match=message):
            project.export_model(path)
    assert (directory / "README.md").read_text() == card


def test_export_without_votes_writes_nothing(make_project, tmp_path):
    with pytest.raises(InputError, match="no votes yet"):
        make_project(3).export_model(tmp_path / "model")
    assert not (tmp_path / "model").exists()
