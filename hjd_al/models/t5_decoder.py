"""The first decoding step of a FLAN-T5 model, in fp32 with NumPy."""

import json
import mmap
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from hjd_al.util.arrays import Floats


class T5FirstStepDecoder:
    """Computes the logits of the first output token from the encoder's states.

    A general decoder projects every encoder state to a key and a value in each layer, which is a seventh of all work.
    With a single query it is cheaper to project that query into the encoder's space, and the weighted sum back.
    """

    def __init__(self, checkpoint_directory: str) -> None:
        self._config = json.loads(Path(checkpoint_directory, "config.json").read_text("utf-8"))
        self._weights = _map_weights(Path(checkpoint_directory, "model.safetensors"))

    def decode(self, encoder_states: Sequence[Floats]) -> tuple[Floats, Floats]:
        """Return the logits, (n_prompts, vocabulary_size), and the last hidden states, (n_prompts, hidden_size).

        `encoder_states` has an array of shape (n_tokens, hidden_size) for each prompt.
        """
        states = self._weights["shared"][[self._config["decoder_start_token_id"]] * len(encoder_states)]
        for index in range(self._config["num_decoder_layers"]):
            layer = f"decoder.block.{index}.layer"
            # The only token attends to itself with weight 1, whatever its query and key.
            values = self._project(f"{layer}.0.SelfAttention.v", self._normalize(f"{layer}.0.layer_norm", states))
            states += self._project(f"{layer}.0.SelfAttention.o", values)
            inputs = self._normalize(f"{layer}.1.layer_norm", states)
            states += self._attend_to_encoder(f"{layer}.1.EncDecAttention", inputs, encoder_states)
            states += self._feed_forward(f"{layer}.2.DenseReluDense", self._normalize(f"{layer}.2.layer_norm", states))
        states = self._normalize("decoder.final_layer_norm", states)
        return self._project("lm_head", states), states

    def _attend_to_encoder(self, name: str, inputs: Floats, encoder_states: Sequence[Floats]) -> Floats:
        head_shape = self._config["num_heads"], self._config["d_kv"]
        key_weights, value_weights = (self._weights[f"{name}.{kind}"].reshape(*head_shape, -1) for kind in "kv")
        queries = self._project(f"{name}.q", inputs).reshape(-1, *head_shape).swapaxes(0, 1) @ key_weights
        sums = np.empty_like(queries)  # (n_heads, n_prompts, hidden_size)
        for row, prompt_states in enumerate(encoder_states):
            scores = queries[:, row] @ prompt_states.T
            attention = np.exp(scores - scores.max(1, keepdims=True))
            sums[:, row] = (attention / attention.sum(1, keepdims=True)) @ prompt_states
        return self._project(f"{name}.o", (sums @ value_weights.mT).swapaxes(0, 1).reshape(len(inputs), -1))

    def _feed_forward(self, name: str, inputs: Floats) -> Floats:
        """Apply the gated feed-forward block, with the tanh approximation of GELU."""
        gate = self._project(f"{name}.wi_0", inputs)
        gate *= 0.5 + 0.5 * np.tanh((2 / np.pi) ** 0.5 * gate * (1 + 0.044715 * gate * gate))
        return self._project(f"{name}.wo", gate * self._project(f"{name}.wi_1", inputs))

    def _project(self, name: str, inputs: Floats) -> Floats:
        return np.asarray(inputs @ self._weights[name].T)

    def _normalize(self, name: str, inputs: Floats) -> Floats:
        """Apply RMS normalization."""
        mean_squares = np.square(inputs).mean(1, keepdims=True)
        return np.asarray(self._weights[name] * inputs / np.sqrt(mean_squares + self._config["layer_norm_epsilon"]))


def _map_weights(path: Path) -> dict[str, Floats]:
    """Memory-map the fp32 tensors of a safetensors file, by module name. The library would copy them into memory."""
    with path.open("rb") as file:
        buffer = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    data_start = 8 + int.from_bytes(buffer[:8], "little")
    data = np.frombuffer(buffer, np.uint8, offset=data_start)
    return {
        name.removesuffix(".weight"): data[slice(*tensor["data_offsets"])].view("<f4").reshape(tensor["shape"])
        for name, tensor in json.loads(buffer[8:data_start]).items()
        if tensor.get("dtype") == "F32"
    }
