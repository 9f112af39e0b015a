"""Convert the encoder stack of a transformers checkpoint to CTranslate2's format, in int8. This imports torch."""

from pathlib import Path
from typing import Any

import torch
from ctranslate2.converters import TransformersConverter
from ctranslate2.specs import LayerSpec, TransformerEncoderModelSpec
from ctranslate2.specs.model_spec import visit_spec

from hjd_al.models import checkpoints
from hjd_al.models.int8 import quantize_weights


class _EncoderConverter(TransformersConverter):
    """Keeps only the encoder of a model, and loads the checkpoint with this project's safety options."""

    def load_model(self, model_class: Any, model_name_or_path: str, **options: Any) -> Any:
        return super().load_model(model_class, model_name_or_path, **options | checkpoints.SAFE_LOAD_OPTIONS)

    def load_tokenizer(self, tokenizer_class: Any, model_name_or_path: str, **options: Any) -> Any:
        self.tokenizer = super().load_tokenizer(tokenizer_class, model_name_or_path, **options)
        return self.tokenizer

    def _load(self) -> TransformerEncoderModelSpec:
        model_spec = super()._load()
        spec = TransformerEncoderModelSpec(model_spec.encoder)
        spec.config.layer_norm_epsilon = model_spec.config.layer_norm_epsilon
        spec.register_vocabulary([str(token_id) for token_id in range(spec.get_vocabulary_size())])  # inputs are ids
        visit_spec(spec, _convert_variable)
        return spec


def convert_encoder(checkpoint_directory: str, output_directory: Path) -> None:
    """Create `output_directory` with the model and its tokenizer.json, which needs no transformers to load."""
    with checkpoints.disable_library_output():
        converter = _EncoderConverter(checkpoint_directory)
        converter.convert(str(output_directory))
    tokenizer = converter.tokenizer.backend_tokenizer
    tokenizer.no_padding()
    tokenizer.no_truncation()
    # Python writes the file, so that a full disk raises OSError.
    (output_directory / "tokenizer.json").write_text(tokenizer.to_str(), "utf-8")


def _convert_variable(layer: LayerSpec, path: str, value: Any) -> None:
    """Quantize a weight matrix, and convert any other tensor to fp32.

    CTranslate2's own quantizer uses all 8 bits, with which its kernels overflow on a CPU without VNNI.
    """
    name = path.rpartition("/")[2]
    if name == "weight":
        weights, scales = quantize_weights(value.detach().float())
        layer.weight = weights.numpy()
        layer.weight_scale = 1 / scales.numpy()
    elif isinstance(value, torch.Tensor):
        setattr(layer, name, value.detach().float().numpy())
