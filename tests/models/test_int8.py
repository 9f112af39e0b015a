import numpy as np
import pytest
import torch

from hjd_al.models import checkpoints, int8
from hjd_al.models.encoders import Encoders
from hjd_al.predictors.registry import compute_head_features
from tests.conftest import add_votes

pytestmark = pytest.mark.skipif(not int8.is_int8_supported(), reason="this CPU keeps to fp32")


@torch.inference_mode()
def test_int8_layer_approximates_fp32_and_is_batch_invariant():
    with torch.random.fork_rng():
        torch.manual_seed(0)
        reference = torch.nn.Linear(256, 64)
        inputs = torch.randn(3, 5, 256) * torch.tensor([0, 1, 1e4])[:, None, None]
    quantized = int8.Int8Linear(reference)
    assert ((quantized(inputs) - reference(inputs)).norm(dim=2) <= 0.03 * reference(inputs).norm(dim=2)).all()
    assert torch.equal(quantized(inputs)[1, :2], quantized(inputs[1, :2]))


@pytest.mark.parametrize(("estimator", "expects_new_prompts"), [("calibrated", True), ("paper", False)])
def test_int8_replies_have_separate_keys_and_paper_estimator_skips_int8(
    make_project, llm, monkeypatch, estimator, expects_new_prompts
):
    monkeypatch.setattr(checkpoints, "has_gpu", lambda: True)
    project = make_project(1, estimator__kind=estimator)
    add_votes(project, [("0", "ann", "red")])
    project.update()
    monkeypatch.setattr(checkpoints, "has_gpu", lambda: False)
    assert [usage.role for usage in project.forecast()] == (["judge"] if expects_new_prompts else [])


def test_int8_encoder_vectors_have_separate_cache_keys(make_project, monkeypatch):
    project = make_project(task={"preset": "nli"})
    calls = []
    project.add([{"premise": "It rains.", "hypothesis": "It is wet."}])
    monkeypatch.setattr(Encoders, "_classify_pairs", lambda *_: calls.append(1) or [([0], np.ones((1, 5)))])
    for dtype in (torch.bfloat16, torch.float32, torch.float32):
        monkeypatch.setattr(checkpoints, "select_device_and_dtype", lambda dtype=dtype: ("cpu", dtype))
        compute_head_features(project._build_context(project.store), list(project.store.items.iter_items()))
    assert len(calls) == 2
