"""Stub models that return immediately, so that only hjd-al's code is timed. Run this instead of `hjd-al`."""

import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

import numpy as np

from hjd_al.cli import main
from hjd_al.cli.app import import_sqlite_utils_core
from hjd_al.config.model_sets import INSTRUCTED_ENCODER
from hjd_al.llm.base import Prompt, Reply, ReplyBatches
from hjd_al.models.batching import VectorBatches

_BATCH_SIZE = 2000


def _generate_random_vectors(texts: Sequence[str], width: int) -> Any:
    return np.random.default_rng(zlib.crc32("".join(texts).encode())).standard_normal((len(texts), width), np.float32)


def build_stub_explanation(prompt: Prompt) -> str:
    """Return an explanation that differs for each seed and passes validation for a task without a preset."""
    return f"{prompt.opener} of reason {prompt.seed}."


class StubLLM:
    def write(self, prompts: Sequence[Prompt], max_tokens: int, temperature: float, one_sentence: bool) -> ReplyBatches:
        yield [(n, Reply(text=build_stub_explanation(p))) for n, p in enumerate(prompts)]

    def score(self, prompts: Sequence[Prompt], options: int) -> ReplyBatches:
        for start in range(0, len(prompts), _BATCH_SIZE):
            rows = _generate_random_vectors([prompt.text for prompt in prompts[start : start + _BATCH_SIZE]], 1024)
            yield [(n, Reply(scores=tuple(row[:options].tolist()), state=row)) for n, row in enumerate(rows, start)]


def _embed_randomly(_: Any, name: str, texts: list[str]) -> VectorBatches:
    width = 1024 if name == INSTRUCTED_ENCODER else 384
    for start in range(0, len(texts), _BATCH_SIZE):
        rows = _generate_random_vectors(texts[start : start + _BATCH_SIZE], width)
        yield list(range(start, start + len(rows))), rows / np.linalg.norm(rows, axis=1, keepdims=True)


@contextmanager
def use_stub_models() -> Iterator[None]:
    with (
        patch("hjd_al.models.encoders.Encoders._embed_sentences", _embed_randomly),
        patch("hjd_al.llm.cached_client.create_llm", lambda *_: StubLLM()),
        patch("hjd_al.models.checkpoints.should_use_int8", lambda *_: False),  # it imports torch
    ):
        yield


if __name__ == "__main__":
    import_sqlite_utils_core()  # as `hjd-al` does; the patches would import it with pandas
    with use_stub_models():
        main()
