"""Fine-tune a seq2seq model to generate text or to score multiple-choice options."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

from hjd_al.models import checkpoints
from hjd_al.models.batching import get_token_budget, group_by_padded_length
from hjd_al.predictors.training import compute_soft_label_loss, load_trainable_model
from hjd_al.progress import Progress
from hjd_al.util.arrays import Floats

MultipleChoice = tuple[str, list[str]]  # a prompt and its options
MAX_REPLY_TOKENS = 64
MAX_PROMPT_TOKENS = 1024
_IGNORE_INDEX = -100


def build_seq2seq_model(directory: str) -> Any:
    return load_trainable_model(AutoModelForSeq2SeqLM, directory)


def compute_generation_loss(
    model: Any, tokenizer: Any, batch: Sequence[tuple[str, str]], device: torch.device
) -> torch.Tensor:
    prompts, replies = zip(*batch, strict=True)
    loss: torch.Tensor = model(
        **_tokenize_prompts(tokenizer, prompts, device), labels=_tokenize_replies(tokenizer, replies, device)
    ).loss
    return loss


def compute_choice_loss(
    model: Any, tokenizer: Any, batch: Sequence[tuple[MultipleChoice, list[float]]], device: torch.device
) -> torch.Tensor:
    questions, mjds = zip(*batch, strict=True)
    return compute_soft_label_loss(_score_options(model, tokenizer, questions, device), mjds)


class OptionScorer:
    """Computes a distribution over options: the softmax of each option's log-probability as the complete reply."""

    def __init__(self, name: str, progress: Progress) -> None:
        with checkpoints.open_checkpoint(name, progress) as directory:
            self.tokenizer = AutoTokenizer.from_pretrained(directory, trust_remote_code=False)
            self.model = checkpoints.load_model(AutoModelForSeq2SeqLM, directory)

    def __call__(self, questions: Sequence[MultipleChoice]) -> Floats:
        device = self.model.device
        probabilities = np.empty((len(questions), len(questions[0][1])))
        lengths = [len(row) for row in self.tokenizer([prompt for prompt, _ in questions], verbose=False)["input_ids"]]
        for indices, _ in group_by_padded_length(lengths, get_token_budget(device.type)):
            with torch.inference_mode():
                scores = _score_options(self.model, self.tokenizer, [questions[i] for i in indices], device)
            probabilities[indices] = scores.cpu().double().softmax(1).numpy()
        return probabilities


def _score_options(
    model: Any, tokenizer: Any, questions: Sequence[MultipleChoice], device: torch.device
) -> torch.Tensor:
    """Return log-probabilities of shape (n_questions, n_options). Each prompt is encoded once for all its options."""
    inputs = _tokenize_prompts(tokenizer, [prompt for prompt, _ in questions], device)
    option_count = len(questions[0][1])
    labels = _tokenize_replies(tokenizer, [option for _, options in questions for option in options], device)

    def expand_encoder_output(_: Any, __: Any, output: Any) -> None:
        output.last_hidden_state = output.last_hidden_state.repeat_interleave(option_count, 0)

    def restore_encoder_mask(_: Any, arguments: Any, keywords: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        return arguments, keywords | {"attention_mask": inputs["attention_mask"]}

    # The hooks allow a single forward call of the top-level model, which distributed training requires.
    encoder = getattr(model, "module", model).get_encoder()
    with (
        encoder.register_forward_pre_hook(restore_encoder_mask, with_kwargs=True),
        encoder.register_forward_hook(expand_encoder_output),
    ):
        mask = inputs["attention_mask"].repeat_interleave(option_count, 0)
        logits = model(input_ids=inputs["input_ids"], attention_mask=mask, labels=labels, use_cache=False).logits
    losses = torch.nn.functional.cross_entropy(logits.flatten(0, 1).float(), labels.flatten(), reduction="none")
    return -losses.view(len(questions), option_count, -1).sum(2)


def _tokenize_prompts(tokenizer: Any, prompts: Sequence[str], device: torch.device) -> dict[str, torch.Tensor]:
    tokens = tokenizer(list(prompts), padding=True, truncation=True, max_length=MAX_PROMPT_TOKENS, return_tensors="pt")
    return {name: tokens[name].to(device) for name in ("input_ids", "attention_mask")}


def _tokenize_replies(tokenizer: Any, replies: Sequence[str], device: torch.device) -> torch.Tensor:
    tokens = tokenizer(list(replies), padding=True, truncation=True, max_length=MAX_REPLY_TOKENS, return_tensors="pt")
    labels: torch.Tensor = tokens["input_ids"].masked_fill(tokens["attention_mask"] == 0, _IGNORE_INDEX)
    return labels.to(device)
