"""Tests with the small real models, on the available device."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import softmax

from hjd_al.config.model_sets import MODEL_SETS
from hjd_al.errors import ModelError
from hjd_al.llm.base import TOO_LONG, Prompt
from hjd_al.llm.local.decoding import CausalBatch, SharedPrefixBatch
from hjd_al.models import checkpoints
from hjd_al.progress import Progress
from scripts.cli_helpers import read_jsonl
from scripts.replay import SAMPLE_PATH
from tests.conftest import add_votes, export_rows_by_id
from tests.llm.test_llm_server import collect_replies

pytestmark = pytest.mark.real
STORY = "Ida left her bicycle by the canal and walked home in the rain. "
PROMPTS = [
    Prompt(f"{story}\n{question}\nA. yes\nB. no\nAnswer with one letter.", group=story)
    for story in (STORY, STORY * 3)
    for question in ("Is it wet?", "Did she ride all of the way to her own front door?")
]


@pytest.fixture(scope="module", params=["explainer", "judge"], ids=["decoder-only", "seq2seq"])
def fp32_llm(request):
    """A model in fp32, so that its results can be compared with those of the library's `generate`."""
    import torch

    from hjd_al.llm.local.model import LocalLLM

    with pytest.MonkeyPatch.context() as patch:
        device = checkpoints.select_device_and_dtype()[0]
        patch.setattr(checkpoints, "select_device_and_dtype", lambda: (device, torch.float32))
        return LocalLLM(MODEL_SETS["small"][request.param], Progress())


def generate_reference_logits(llm, prompt, max_new_tokens):
    import torch

    ids = torch.tensor([llm.tokenize_prompt(prompt)], device=llm.model.device)
    return llm.model.generate(
        ids,
        attention_mask=torch.ones_like(ids),
        max_new_tokens=max_new_tokens,
        do_sample=False,
        output_logits=True,
        return_dict_in_generate=True,
    ).logits


def test_batched_scores_match_unbatched_scores(fp32_llm, monkeypatch):
    monkeypatch.setattr("hjd_al.llm.local.letter_scoring.MIN_LETTER_MASS", 0)
    for prompt, reply in zip(PROMPTS, collect_replies(fp32_llm.score(PROMPTS, 2)), strict=True):
        logits = generate_reference_logits(fp32_llm, prompt, 1)[0][0]
        expected = [logits[ids].logsumexp(0).item() for ids in fp32_llm._get_letter_token_ids(2)]
        assert softmax(reply.scores) == pytest.approx(softmax(expected), abs=1e-3)


@pytest.mark.parametrize("fp32_llm", ["explainer"], indirect=True)
@settings(max_examples=10)
@given(st.lists(st.lists(st.integers(100, 102), min_size=1, max_size=8), min_size=1, max_size=8), st.integers(1, 12))
def test_tree_prefill_logits_match_unbatched_logits(fp32_llm, monkeypatch, prompts, chunk_tokens):
    import torch

    from hjd_al.llm.local import prefix_tree

    monkeypatch.setitem(prefix_tree._CHUNK_TOKENS_BY_DEVICE, fp32_llm.model.device.type, chunk_tokens)
    logits_by_index = {
        i: row
        for chunk in prefix_tree.run_tree_prefill(fp32_llm.model, prompts)
        for i, row in zip(chunk.prompt_indices, chunk.logits, strict=True)
    }
    for index, prompt in enumerate(prompts):
        with torch.inference_mode():
            expected = fp32_llm.model(torch.tensor([prompt], device=fp32_llm.model.device)).logits[0, -1]
        assert (logits_by_index[index].softmax(0) - expected.softmax(0)).abs().max() < 1e-4


@pytest.mark.parametrize("shares_prefixes", [True, False])
def test_batched_generation_matches_greedy_generation(fp32_llm, monkeypatch, shares_prefixes):
    if not (shares_prefixes or fp32_llm.is_seq2seq):
        monkeypatch.setattr(fp32_llm, "batch_class", CausalBatch)
    monkeypatch.setattr("hjd_al.llm.local.prefix_kv_cache._PREALLOCATED_SLOTS", 4)
    monkeypatch.setattr("hjd_al.llm.local.prefix_tree._CHUNK_TOKENS_BY_DEVICE", {fp32_llm.model.device.type: 60})
    prompts = [
        Prompt(f"{prompt.group}{instruction}", group=prompt.group)
        for prompt, instruction in zip(PROMPTS, ["Who left?", "Retell this."] * 2, strict=True)
    ]
    for prompt, reply in zip(prompts, collect_replies(fp32_llm.write(prompts, 7, 0, one_sentence=False)), strict=True):
        tokens = [step.argmax().item() for step in generate_reference_logits(fp32_llm, prompt, 7)]
        assert reply.text == fp32_llm.tokenizer.decode(tokens, skip_special_tokens=True).strip()


def test_overlong_prompt_fails_and_special_tokens_are_escaped(fp32_llm):
    assert collect_replies(fp32_llm.score([Prompt(STORY * 1000)], 2))[0].failure == TOO_LONG
    for token_id, token in list(fp32_llm.tokenizer.added_tokens_decoder.items())[:17]:
        baseline_count, escaped_count = (
            fp32_llm.tokenize_prompt(Prompt(text)).count(token_id) for text in ("a b", f"a {token} b")
        )
        assert baseline_count == escaped_count or token_id == fp32_llm.tokenizer.unk_token_id


def test_incremental_updates_match_single_update(make_project):
    rows = read_jsonl(SAMPLE_PATH)[:24]
    votes = [(row["id"], "script", max(row["votes"], key=row["votes"].get)) for row in rows]
    incremental, single_update = (make_project(task={"preset": "nli"}, models="small") for _ in range(2))
    incremental.add(SAMPLE_PATH)
    # Generation is slow, so only the first 3 votes of each batch come without an explanation.
    explained_votes = [(*vote, f"The words point to {vote[2]}.") for vote in votes]
    for vote_batch in ([*votes[:3], *explained_votes[3:5]], [*votes[5:8], *explained_votes[8:]]):
        add_votes(incremental, vote_batch, model_explanations=True)
        incremental.update()
    incremental_rows = export_rows_by_id(incremental, everything=True)
    single_update.add(SAMPLE_PATH)
    explanations = {
        item_id: "".join(e["text"] for e in incremental_rows[item_id]["explanations"]) for item_id, _, _ in votes
    }
    assert any(explanations[item_id] for item_id, _, _ in votes[:3] + votes[5:8])
    assert not any("hypothesis is" in explanation for explanation in explanations.values())
    add_votes(single_update, [(*vote, explanations[vote[0]]) for vote in votes], model_explanations=True)
    single_update_rows = export_rows_by_id(single_update)

    for item_id in explanations:
        assert single_update_rows[item_id]["mjd"] == pytest.approx(incremental_rows[item_id]["mjd"], abs=0.01)
    unvoted_rows = read_jsonl(SAMPLE_PATH)[24:]
    reference_votes = [list(row["votes"].values()) for row in unvoted_rows]
    predicted = [list(incremental_rows[row["id"]]["prediction"].values()) for row in unvoted_rows]
    assert np.corrcoef(np.ravel(reference_votes), np.ravel(predicted))[0, 1] > 0.4


def test_similar_texts_have_similar_embeddings(make_project):
    project = make_project()
    texts = ["The dog barked.", "A puppy was barking loudly.", "Interest rates rose."]
    dog, puppy, rates = project._build_context(project.store).models.encoders.embed_texts(
        project.settings.selector.model, texts
    )
    assert dog @ dog == pytest.approx(1, abs=0.01)
    assert dog @ puppy > dog @ rates + 0.3


@pytest.mark.parametrize("kind", ["prompted", "static"])
def test_embeddings_match_sentence_transformers_encode(make_project, tmp_path, kind):
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer.modules import StaticEmbedding

    with checkpoints.open_checkpoint(MODEL_SETS["small"]["sentences"], Progress()) as directory:
        model = SentenceTransformer(directory, prompts={"topic": "Name the topic: "}, default_prompt_name="topic")
    if kind == "static":
        model = SentenceTransformer(modules=[StaticEmbedding(model.tokenizer, embedding_dim=16)])
    model.save(str(tmp_path / kind), create_model_card=False)
    texts = ["Rain.", "The dog barked.", "The cat slept.", STORY * 40]
    project = make_project()
    vectors = project._build_context(project.store).models.encoders.embed_texts(str(tmp_path / kind), texts)
    assert (vectors * model.encode(texts, normalize_embeddings=True)).sum(1) == pytest.approx(1, abs=0.01)


def test_a_large_pool_is_embedded_on_every_device(make_project, monkeypatch):
    texts = [f"Sentence number {n}." for n in range(8)]
    single_device, multi_device = (
        project._build_context(project.store).models.encoders for project in (make_project(), make_project())
    )
    expected = single_device.embed_texts(MODEL_SETS["small"]["sentences"], texts)
    monkeypatch.setattr(checkpoints, "list_gpu_devices", lambda: ["cpu", "cpu"])
    monkeypatch.setattr("hjd_al.models.encoders._MULTI_GPU_MIN_TEXTS", len(texts))
    monkeypatch.setattr("hjd_al.models.encoders._group_by_token_count", None)
    assert (multi_device.embed_texts(MODEL_SETS["small"]["sentences"], texts) * expected).sum(1).min() > 0.99


def test_directory_without_model_raises_error_with_hint(make_project, tmp_path):
    project = make_project(1, explainer__model=str(tmp_path))
    add_votes(project, [("0", "ann", "red")])
    with pytest.raises(ModelError, match=r"Check its name in hjd-al\.toml"):
        project.update()


def test_loading_explainer_enables_prefix_sharing_and_restores_logging():
    from huggingface_hub.utils import are_progress_bars_disabled, enable_progress_bars
    from transformers import logging

    from hjd_al.llm.local.model import LocalLLM

    enable_progress_bars()
    initial_settings = logging.get_verbosity(), logging.is_progress_bar_enabled(), are_progress_bars_disabled()
    assert LocalLLM(MODEL_SETS["small"]["explainer"], Progress()).batch_class is SharedPrefixBatch
    assert (
        logging.get_verbosity(),
        logging.is_progress_bar_enabled(),
        are_progress_bars_disabled(),
    ) == initial_settings


def test_local_llm_rejects_recurrent_model(tmp_path):
    from hjd_al.llm.local.model import LocalLLM

    (tmp_path / "config.json").write_text('{"model_type": "falcon_mamba"}')
    with pytest.raises(ModelError, match="set base_url"):
        LocalLLM(str(tmp_path), Progress())
