"""Find tensors on the wrong device without a GPU, by running the GPU benchmark's workloads on a simulated one."""

import numpy as np
import pytest
import torch

from hjd_al.config.model_sets import MODEL_SETS
from scripts.benchmarks.gpu import WORKLOADS, run_workload, use_device
from scripts.random_checkpoints import save_random_checkpoint
from tests.models.simulated_gpu import DEVICE, SimulatedGPU

TINY_SIZES = {"num_hidden_layers": 1, "hidden_size": 36, "num_attention_heads": 3, "intermediate_size": 16}
TINY_SIZES_BY_ROLE = {
    "explainer": TINY_SIZES | {"head_dim": 12},
    "nli encoder": TINY_SIZES | {"pooler_hidden_size": 36},
    "nli fine-tune": TINY_SIZES | {"pooler_hidden_size": 36},
    "encoder": TINY_SIZES,
} | {role: {"num_layers": 1, "num_decoder_layers": 1, "d_model": 16} for role in ("judge", "explain-then-predict")}


@pytest.mark.parametrize(
    "operation",
    [
        lambda on_gpu: on_gpu + torch.ones(2),
        lambda on_gpu: torch.cat([on_gpu[:1] * 2, torch.tensor([1.0])]),
        lambda on_gpu: torch.ones(2)[on_gpu.long()],
        lambda on_gpu: torch.nn.Linear(2, 2).to(DEVICE)(on_gpu.cpu()),
        lambda on_gpu: on_gpu.exponential_(generator=torch.Generator()),
        lambda on_gpu: np.asarray(on_gpu.float()),
    ],
)
def test_simulated_gpu_rejects_cpu_operands(operation):
    with SimulatedGPU(), pytest.raises(RuntimeError, match=r"two devices|needs a CPU tensor"):
        operation(torch.ones(2, device=DEVICE))


@pytest.mark.real
@pytest.mark.filterwarnings("ignore:CUDA is not available")
@pytest.mark.parametrize("name", WORKLOADS)
def test_workload_keeps_its_tensors_on_one_device(name, tmp_path, monkeypatch):
    monkeypatch.setattr("hjd_al.predictors.seq2seq.MAX_REPLY_TOKENS", 3)
    monkeypatch.setattr("hjd_al.models.checkpoints.release_unused_memory", lambda: None)
    workload = WORKLOADS[name]
    role = workload.model_role
    model = save_random_checkpoint(MODEL_SETS["small"][role], tmp_path, **TINY_SIZES_BY_ROLE[role])
    with use_device(DEVICE.type, torch.bfloat16), SimulatedGPU() as gpu:
        outputs = run_workload(workload, model, item_count=3)
    assert gpu.errors == []
    assert gpu.gpu_call_count > 20
    assert len(outputs) == 3
