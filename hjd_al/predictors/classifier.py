"""The `fine-tune` predictor: a Hugging Face encoder, trained on the MJDs as soft labels."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from transformers import AutoConfig, AutoModelForSequenceClassification, AutoTokenizer

from hjd_al.models import checkpoints
from hjd_al.models.batching import run_encoder_in_batches
from hjd_al.predictors.base import PredictFunction, Predictions, PredictorContext, TrainingSet
from hjd_al.predictors.training import TrainingSchedule, compute_soft_label_loss, fine_tune_model, load_trainable_model
from hjd_al.prompts.templates import truncate_to_budget
from hjd_al.task import Item

_DEFAULT_SCHEDULE = TrainingSchedule(epochs=5, learning_rate=2e-5, batch_size=4)  # Chen et al., Table 9
MAX_ITEM_CHARS = 2000
_MAX_TOKENS = 512


def train_predictor(context: PredictorContext, training_set: TrainingSet, output_directory: Path) -> None:
    examples = list(zip(training_set.items, training_set.mjds.tolist(), strict=True))
    build_model = partial(_build_model, context.settings.task.labels)
    fine_tune_model(context, "fine-tune", build_model, _compute_loss, examples, _DEFAULT_SCHEDULE, output_directory)


def load_saved_predictor(context: PredictorContext, directory: Path) -> PredictFunction:
    with checkpoints.open_checkpoint(str(directory), context.progress) as path:
        tokenizer = AutoTokenizer.from_pretrained(path)
        model = checkpoints.load_model(AutoModelForSequenceClassification, path)

    def forward(inputs: dict[str, torch.Tensor]) -> torch.Tensor:
        probabilities: torch.Tensor = model(**inputs).logits.float().softmax(1)
        return probabilities

    def predict_items(items: Sequence[Item]) -> Predictions:
        probabilities = np.empty((len(items), model.config.num_labels))
        for indices, batch_probabilities in run_encoder_in_batches(
            _tokenize_items(tokenizer, items), tokenizer.pad_token_id, model.device, forward
        ):
            probabilities[indices] = batch_probabilities
        return Predictions(probabilities / probabilities.sum(1, keepdims=True))

    return predict_items


def _build_model(labels: Sequence[str], directory: str) -> Any:
    """Load the classifier. If it was pretrained on `labels`, retain its output layer, reordered to match."""
    pretrained_label_indices = {
        name.lower(): index for index, name in AutoConfig.from_pretrained(directory).id2label.items()
    }
    model = load_trainable_model(
        AutoModelForSequenceClassification,
        directory,
        id2label=dict(enumerate(labels)),
        label2id={label: index for index, label in enumerate(labels)},
        problem_type="single_label_classification",
        ignore_mismatched_sizes=True,
    )
    output_layer = [module for module in model.modules() if isinstance(module, torch.nn.Linear)][-1]
    if sorted(pretrained_label_indices) == sorted(label.lower() for label in labels):
        for parameter in output_layer.parameters():
            parameter.data = parameter.data[[pretrained_label_indices[label.lower()] for label in labels]]
    else:
        output_layer.reset_parameters()
    return model


def _compute_loss(
    model: Any, tokenizer: Any, batch: Sequence[tuple[Item, list[float]]], device: torch.device
) -> torch.Tensor:
    items, mjds = zip(*batch, strict=True)
    return compute_soft_label_loss(
        model(**_tokenize_items(tokenizer, items, padding=True, return_tensors="pt").to(device)).logits, mjds
    )


def _tokenize_items(tokenizer: Any, items: Sequence[Item], **options: Any) -> Any:
    """Tokenize `items`. With several fields, the last one is the second segment of a text pair."""
    fields = [truncate_to_budget(item.texts, MAX_ITEM_CHARS) for item in items]
    first_segments = [["\n".join(texts[:-1]) for texts in fields]] if len(fields[0]) > 1 else []
    max_length = min(_MAX_TOKENS, tokenizer.model_max_length)
    return tokenizer(
        *first_segments, [texts[-1] for texts in fields], truncation=True, max_length=max_length, **options
    )
