"""Int8 quantization of linear layers, which halves a large model's run time on a CPU without bf16."""

import platform
from functools import cache
from typing import Any

import torch

# Without VNNI, two products are summed in 16 bits. This weight limit prevents overflow.
_MAX_WEIGHT = 63
_MAX_INPUT = 127
_ZERO_POINT = 128


class Int8Linear(torch.nn.Module):
    """Linear layer with per-token dynamic quantization, so that a token's output does not depend on the batch."""

    def __init__(self, layer: torch.nn.Linear) -> None:
        super().__init__()
        weights, self.scales = quantize_weights(layer.weight.detach())
        self.packed_weights = torch.ops.onednn.qlinear_prepack(weights, None)
        self.zero_points = torch.zeros(len(weights), dtype=torch.long)
        self.bias = layer.bias

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        rows = inputs.flatten(0, -2)
        scales = _compute_row_scales(rows, _MAX_INPUT)
        quantized = (rows / scales).add_(_ZERO_POINT + 0.5).to(torch.uint8)
        outputs: torch.Tensor = torch.ops.onednn.qlinear_pointwise(
            quantized,
            1.0,
            _ZERO_POINT,
            self.packed_weights,
            self.scales,
            self.zero_points,
            None,
            1.0,
            0,
            torch.float32,
            "none",
            [],
            "",
        )
        outputs.mul_(scales)
        return (outputs if self.bias is None else outputs.add_(self.bias)).view(*inputs.shape[:-1], -1)


def quantize_weights(weights: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Return `weights`, of shape (n_outputs, n_inputs), in int8, and each row's scale, of shape (n_outputs,)."""
    scales = _compute_row_scales(weights, _MAX_WEIGHT)
    return (weights / scales).round_().to(torch.int8), scales[:, 0]


def quantize_model(model: Any) -> None:
    """Quantize the linear layers of `model` in place. A classifier's head is cheap, and stays in fp32."""
    module = getattr(model.base_model, "encoder", model)
    for name, layer in list(module.named_modules()):
        if isinstance(layer, torch.nn.Linear):
            module.set_submodule(name, Int8Linear(layer))


@cache
@torch.inference_mode()
def is_int8_supported() -> bool:
    """Return whether the int8 kernels match an fp32 layer on this CPU, at extreme values that could overflow."""
    if platform.machine().lower() not in ("x86_64", "amd64"):  # elsewhere the kernels may be slower than fp32
        return False
    layer = torch.nn.Linear(64, 64, bias=False, device="meta")
    inputs = torch.ones(4, 64)
    layer.weight = torch.nn.Parameter(torch.ones(64, 64).tril())
    try:
        return bool(torch.allclose(Int8Linear(layer)(inputs), layer(inputs), rtol=1e-3))
    except AttributeError, RuntimeError:  # a build of torch without these kernels
        return False


def _compute_row_scales(rows: torch.Tensor, max_value: int) -> torch.Tensor:
    return torch.maximum(rows.amax(1, keepdim=True), -rows.amin(1, keepdim=True)).clamp_(min=1e-12) / max_value
