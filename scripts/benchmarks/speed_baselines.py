"""Speed baselines: the same computations with standard use of the usual libraries, in fp32."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer
lazy from small_text import LeastConfidence, PoolBasedActiveLearner

from hjd_al.llm.base import Prompt
from hjd_al.llm.local.model import LocalLLM
from hjd_al.progress import Progress
from hjd_al.task import Item
from hjd_al.util.arrays import Floats, Ints
from scripts.benchmarks.timing import measure_call

BATCH_SIZE = 16


class BaselineLLM:
    """Runs transformers' `generate` on the same tokens as the local LLM."""

    def __init__(self, name: str) -> None:
        self.llm = LocalLLM(name, Progress())
        local_model = self.llm.model
        self.model = self.llm.model = (
            type(local_model).from_pretrained(local_model.name_or_path, dtype=torch.float32).to(local_model.device)
        )

    def compute_first_logits(self, prompts: Sequence[Prompt], batch_size: int = BATCH_SIZE) -> Floats:
        options = {"max_new_tokens": 1, "do_sample": False, "output_logits": True, "return_dict_in_generate": True}
        rows: dict[int, Any] = {}
        for indices, inputs in self._iter_batches(prompts, batch_size):
            rows |= zip(indices, self.model.generate(**inputs, **options).logits[0].cpu().numpy(), strict=True)
        return np.array([rows[index] for index in range(len(prompts))])

    def generate_texts(self, prompts: Sequence[Prompt], batch_size: int = BATCH_SIZE) -> None:
        sampling = {"do_sample": True, "temperature": 0.6, "top_k": 20, "stop_strings": "."}
        for _, inputs in self._iter_batches(prompts, batch_size):
            self.model.generate(**inputs, max_new_tokens=64, tokenizer=self.llm.tokenizer, **sampling)

    def _iter_batches(self, prompts: Sequence[Prompt], batch_size: int) -> Iterator[tuple[list[int], Any]]:
        """Yield (prompt indices, padded inputs) for batches sorted by length."""
        tokens = list(map(self.llm.tokenize_prompt, prompts))
        side = "right" if self.llm.is_seq2seq else "left"
        order = sorted(range(len(tokens)), key=lambda index: len(tokens[index]))
        for start in range(0, len(order), batch_size):
            batch = {"input_ids": [tokens[index] for index in order[start : start + batch_size]]}
            padded = self.llm.tokenizer.pad(batch, padding_side=side, return_tensors="pt")
            yield order[start : start + batch_size], padded.to(self.model.device)


def measure_fine_tuning_step(name: str, items: Sequence[Item]) -> float:
    """Return the median seconds per step with Chen et al.'s settings, without the first, which allocates memory."""
    tokenizer = AutoTokenizer.from_pretrained(name)
    model = AutoModelForSequenceClassification.from_pretrained(name, dtype=torch.float32).train()
    optimizer = torch.optim.AdamW(model.parameters(), 2e-5, weight_decay=0, fused=True)

    def run_step(batch: Sequence[Item]) -> None:
        inputs = tokenizer(
            *map(list, zip(*(item.texts for item in batch), strict=True)), padding=True, return_tensors="pt"
        )
        torch.nn.functional.cross_entropy(model(**inputs).logits, torch.full((len(batch), 3), 1 / 3)).backward()
        optimizer.step()
        optimizer.zero_grad()

    seconds = [measure_call(partial(run_step, items[start : start + 4]))[0] for start in range(0, len(items), 4)]
    return float(np.median(seconds[1:]))


def run_small_text_round(factory: Any, pool: Any, labeled_indices: Ints) -> tuple[float, Any]:
    """Retrain with small-text and query 50 items by least confidence. Return the seconds and the classifier."""
    learner = PoolBasedActiveLearner(factory, LeastConfidence(), pool)
    seconds, _ = measure_call(lambda: (learner.initialize(labeled_indices), learner.query(50)))
    return seconds, learner.classifier
