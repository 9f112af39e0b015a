"""The CPU runtime of the default judge and encoder, on small models of the same architectures."""

import errno
import subprocess
import sys
from contextlib import closing
from functools import partial

import numpy as np
import pytest
import torch

from hjd_al.config.model_sets import INSTRUCTED_ENCODER, MODEL_SETS, SENTENCE_MODEL
from hjd_al.errors import ModelError
from hjd_al.llm.base import NO_LETTER, TOO_LONG, Prompt
from hjd_al.llm.local.model import LocalLLM
from hjd_al.llm.local.t5_judge import T5Judge
from hjd_al.models import checkpoints, ct2_encoder
from hjd_al.models.cache import ModelOutputCache
from hjd_al.models.encoders import Encoders
from hjd_al.progress import Progress
from tests.fakes import RecordingProgress
from tests.llm.test_llm_server import collect_replies
from tests.models.test_models import PROMPTS, STORY

SMALL_JUDGE = MODEL_SETS["small"]["judge"]
HARD_PROMPTS = [*PROMPTS, Prompt("Is </s> a tag?\nA. yes\nB. no\nAnswer with one letter.")]


@pytest.fixture(scope="module")
def user_cache(tmp_path_factory):
    directory = tmp_path_factory.mktemp("user-cache")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ct2_encoder, "user_cache_path", lambda name: directory / name)
        yield directory


@pytest.fixture(scope="module")
def judge(user_cache):
    return T5Judge(SMALL_JUDGE, Progress())


@pytest.fixture(scope="module")
def reference_llm():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(checkpoints, "select_device_and_dtype", lambda: ("cpu", torch.float32))
        return LocalLLM(SMALL_JUDGE, Progress())


@pytest.mark.real
def test_decoder_step_equals_transformers(judge, reference_llm):
    rng = np.random.default_rng(0)
    encoder_states = [rng.normal(0, 0.2, (length, 512)).astype(np.float32) for length in (1, 7, 40)]
    logits, _ = judge._decoder.decode(encoder_states)
    for prompt_logits, states in zip(logits, encoder_states, strict=True):
        with torch.inference_mode():
            output = reference_llm.model(
                encoder_outputs=(torch.tensor(states[None]),), decoder_input_ids=torch.tensor([[0]])
            )
        np.testing.assert_allclose(prompt_logits, output.logits[0, 0], atol=2e-3)


@pytest.mark.real
def test_int8_judge_approximates_fp32(judge, reference_llm):
    replies, expected_replies = (collect_replies(llm.score(HARD_PROMPTS, 2)) for llm in (judge, reference_llm))
    for reply, expected in zip(replies, expected_replies, strict=True):
        assert reply.tokens_in == expected.tokens_in
        assert 0 < abs(np.diff(np.subtract(reply.scores, expected.scores))[0]) < 0.3
        assert np.corrcoef(reply.state, expected.state)[0, 1] > 0.99


@pytest.mark.real
def test_judge_scores_depend_neither_on_batch_nor_on_thread_count(judge, monkeypatch):
    prompts = [Prompt(f"{'Rain. ' * count}{prompt.text}") for prompt in PROMPTS for count in range(4)]
    single_scores = [collect_replies(judge.score([prompt], 2))[0].scores for prompt in prompts[::3]]
    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    progress = RecordingProgress()
    replies = collect_replies(T5Judge(SMALL_JUDGE, progress).score(prompts, 2))
    np.testing.assert_allclose([reply.scores for reply in replies[::3]], single_scores, atol=1e-4)
    assert not progress.messages  # the model is not converted again


@pytest.mark.real
def test_loading_keeps_thread_count_of_torch(judge, request):
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    torch.set_num_threads(2)
    list(T5Judge(SMALL_JUDGE, Progress()).score(PROMPTS[:1], 2))
    assert torch.get_num_threads() == 2


@pytest.mark.real
def test_judge_reports_failures_at_their_indices(judge):
    prompts = [Prompt(STORY * 400), Prompt("Translate to German: Good morning."), PROMPTS[0]]
    assert [reply.failure for reply in collect_replies(judge.score(prompts, 2))] == [TOO_LONG, NO_LETTER, ""]


@pytest.mark.real
def test_converted_judge_imports_neither_torch_nor_transformers(judge, user_cache):
    script = (
        "import sys; from pathlib import Path; from hjd_al.llm.base import Prompt\n"
        "from hjd_al.progress import Progress\n"
        "from hjd_al.llm.local.t5_judge import T5Judge; from hjd_al.models import ct2_encoder\n"
        "ct2_encoder.user_cache_path = lambda name: Path(sys.argv[1], name)\n"
        "list(T5Judge(sys.argv[2], Progress()).score([Prompt('A or B?')], 2))\n"
        "print({'ctranslate2', 'torch', 'transformers'} & set(sys.modules))"
    )
    output = subprocess.check_output([sys.executable, "-c", script, user_cache, SMALL_JUDGE], text=True)
    assert output.strip() == "{'ctranslate2'}"


@pytest.mark.real
def test_selector_embeds_in_int8_and_approximates_sentence_transformers(user_cache, tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoints, "has_gpu", lambda: False)
    texts = ["", " A dog barks. ", STORY, "Привет 😀", STORY * 18 + "Stock markets fell sharply. " * 50]
    with closing(ModelOutputCache(tmp_path)) as cache:
        encoders = Encoders(cache, Progress())
        expected = encoders.embed_texts(SENTENCE_MODEL, texts)
        vectors = encoders.embed_texts(SENTENCE_MODEL, texts, role="selector")
    assert not np.array_equal(vectors, expected)
    assert ((vectors * expected).sum(1) > 0.97).all()


def test_full_disk_leaves_no_partial_conversion(tmp_path, monkeypatch):
    def fail_to_write(checkpoint_directory, output_directory):
        output_directory.mkdir()
        (output_directory / "model.bin").write_bytes(b"partial")
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(ct2_encoder, "user_cache_path", lambda name: tmp_path / name)
    monkeypatch.setattr(ct2_encoder, "convert_encoder", fail_to_write)
    progress = RecordingProgress()
    with pytest.raises(ModelError, match=r"No space left on device\.\n.*XDG_CACHE_HOME"):
        ct2_encoder.CT2Encoder("some/model", "checkpoint", progress)
    assert not [path for path in (tmp_path / "hjd-al").iterdir() if path.suffix != ".lock"]
    assert progress.messages[0].startswith("Converting some/model to int8")


def test_damaged_conversion_names_directory_to_delete(tmp_path, monkeypatch):
    monkeypatch.setattr(ct2_encoder, "user_cache_path", lambda name: tmp_path / name)
    monkeypatch.setattr(ct2_encoder, "convert_encoder", lambda _, output_directory: output_directory.mkdir())
    with pytest.raises(ModelError, match=f"Delete {tmp_path}"):
        ct2_encoder.CT2Encoder("some/model", "checkpoint", Progress())


@pytest.mark.parametrize(("device", "expected"), [("cuda", False), ("cpu", True)])
def test_int8_is_used_unless_torch_has_gpu(monkeypatch, device, expected):
    """A CPU-only build of torch cannot use the GPU that the driver reports."""
    monkeypatch.setattr("ctranslate2.get_cuda_device_count", lambda: 1)
    monkeypatch.setattr(checkpoints, "select_device_and_dtype", lambda: (device, None))
    assert checkpoints.should_use_int8(INSTRUCTED_ENCODER, "embedding") is expected
