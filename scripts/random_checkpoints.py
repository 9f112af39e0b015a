"""Save a model's architecture and tokenizer with seeded random weights, for checks that need no trained model."""

from pathlib import Path
from typing import Any

import torch
import transformers


def save_random_checkpoint(model_name: str, output_directory: Path, **config_overrides: Any) -> str:
    """Save the checkpoint and return its directory. Only the configuration and tokenizer of `model_name` are read."""
    torch.manual_seed(0)
    config = transformers.AutoConfig.from_pretrained(model_name, **config_overrides)
    config.update({key: 0.0 for key in config.to_dict() if "dropout" in key})  # its random numbers differ by device
    getattr(transformers, config.architectures[0])(config).save_pretrained(output_directory)
    transformers.AutoTokenizer.from_pretrained(model_name).save_pretrained(output_directory)
    return str(output_directory)
