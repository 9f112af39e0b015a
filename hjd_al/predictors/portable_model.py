"""Save a project's predictor in a form that sentence-transformers or transformers can load, without pickle."""

import shutil
from pathlib import Path
from typing import Literal

import numpy as np
import torch
from safetensors.numpy import save_file
from sentence_transformers import SentenceTransformer
from sentence_transformers.base.modules import Dense, Normalize
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from hjd_al.config.paths import PREDICTOR_DIRECTORY
from hjd_al.config.settings import Settings
from hjd_al.models import checkpoints
from hjd_al.models.encoders import build_instruction
from hjd_al.predictors.registry import FINGERPRINT_FILE
from hjd_al.predictors.ridge_head import QuestionHeads
from hjd_al.predictors.training import load_trainable_model
from hjd_al.questions import get_question
from hjd_al.runtime.context import ProjectContext
from hjd_al.util.arrays import Floats

HEAD_FILE = "head.safetensors"
# How an item becomes the model's input. In a "single" layout, one embedding is all the features.
type InputLayout = Literal["single", "fields", "pair", "options", "nli", "fine-tune", "explain-then-predict"]


def get_input_layout(settings: Settings) -> InputLayout:
    task = settings.encoder_task
    if settings.predictor.kind != "head":
        return settings.predictor.kind
    if task.options:
        return "options"
    if task.preset:
        return task.preset
    if get_question(task).is_pairwise:
        return "pair"
    return "single" if len(task.fields) == 1 and build_instruction(task, settings.encoder_model) else "fields"


def save_portable_model(context: ProjectContext, output_directory: Path) -> None:
    """Create `output_directory` with the latest update's weights, in fp32."""
    settings = context.settings
    if settings.predictor.kind != "head":
        ignore = shutil.ignore_patterns(FINGERPRINT_FILE)
        shutil.copytree(context.directory / PREDICTOR_DIRECTORY, output_directory, ignore=ignore)
        return
    # The stored value also holds the annotator effects, so only the head's own tensors are read from it.
    heads = QuestionHeads.from_bytes(settings.main_question, context.store.results.get_predictor_bytes() or b"")
    weight, bias = heads.to_linear_layer()
    layout = get_input_layout(settings)
    output_directory.mkdir()
    if layout != "single":
        save_file({"weight": np.ascontiguousarray(weight), "bias": bias}, output_directory / HEAD_FILE)
    with checkpoints.open_checkpoint(settings.encoder_model, context.progress) as directory:
        if layout == "nli":
            parts = [
                AutoTokenizer.from_pretrained(directory, trust_remote_code=False),
                load_trainable_model(AutoModelForSequenceClassification, directory),
            ]
        else:
            options = {"dtype": torch.float32, **checkpoints.SAFE_LOAD_OPTIONS}
            parts = [SentenceTransformer(directory, device="cpu", model_kwargs=options)]
    if layout == "single":
        _append_head(parts[0], weight, bias, build_instruction(settings.encoder_task, settings.encoder_model))
    with checkpoints.disable_library_output():
        for part in parts:
            part.save_pretrained(str(output_directory), **({} if layout == "nli" else {"create_model_card": False}))


def _append_head(model: SentenceTransformer, weight: Floats, bias: Floats, instruction: str) -> None:
    """Make `model.encode` prepend `instruction` to each text and return the labels' logits."""
    tensors = {"init_weight": torch.tensor(weight.T).float().contiguous(), "init_bias": torch.tensor(bias).float()}
    if not isinstance(model[-1], Normalize):
        model.append(Normalize())
    model.append(Dense(*weight.shape, activation_function=None, **tensors))
    model.prompts["question"] = instruction
    model.default_prompt_name = "question"
