"""Text features from frozen encoders, cached so that each is computed once."""

import json
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
lazy import torch
lazy from sentence_transformers import SentenceTransformer
lazy from transformers import AutoModelForSequenceClassification, AutoTokenizer, PreTrainedTokenizerBase

from hjd_al.config.model_sets import INSTRUCTED_ENCODER
from hjd_al.errors import ModelError
from hjd_al.models import checkpoints
from hjd_al.models.batching import VectorBatches, get_token_budget, group_by_padded_length, run_encoder_in_batches
from hjd_al.models.cache import ModelOutputCache
from hjd_al.models.ct2_encoder import CT2Encoder
from hjd_al.models.deberta_positions import limit_relative_positions
from hjd_al.models.item_features import (
    compute_comparison_features,
    compute_option_features,
    compute_pair_character_features,
    compute_pair_embedding_features,
    hash_character_ngrams,
)
from hjd_al.models.script_detection import supports_script
from hjd_al.progress import Progress
from hjd_al.prompts.templates import truncate_middle, truncate_to_budget, truncate_to_line
from hjd_al.questions import get_question
from hjd_al.task import NLI_PRESET, Item, Task
from hjd_al.util.arrays import Floats
from hjd_al.util.hashing import compute_digest

NLI_LABELS: list[str] = NLI_PRESET["labels"]
MAX_CHARS = 4000  # exceeds the encoders' context windows; avoids tokenizing all of a huge item
_MAX_QUESTION_CHARS = 300  # the question shares the context window with the text
_NGRAM_FEATURE_COUNT = 2048
_MIN_NGRAM_FEATURE_COUNT = 64
_MULTI_GPU_MIN_TEXTS = 10_000  # with fewer, starting one process per GPU costs more than it saves


class Encoders:
    """Computes and caches encoder scores, features and embeddings.

    `label_codes` maps each label's name to its code. The code of a preset's label is its original name.
    """

    def __init__(
        self, cache: ModelOutputCache, progress: Progress, label_codes: Mapping[str, str] | None = None
    ) -> None:
        self.cache = cache
        self.progress = progress
        self.label_codes = label_codes or {}
        self._models_by_name: dict[str, Any] = {}

    def encode_items(
        self, task: Task, model: str, items: Sequence[Item]
    ) -> tuple[dict[str, Floats], dict[str, Floats]]:
        """Return label scores, (n_items, n_labels), and features, (n_items, n_features), each by source name.

        All outputs except the n-grams are NaN for items in a script that `model` does not support.
        """
        is_supported = np.array([supports_script(model, item) for item in items])[:, None]
        scores, features = self._compute_scores_and_features(task, model, items)
        if not is_supported.all():
            for by_source in (scores, features):
                for name in by_source.keys() - {"characters"}:
                    by_source[name] = np.where(is_supported, by_source[name], np.nan)
        return scores, features

    def _compute_scores_and_features(
        self, task: Task, model: str, items: Sequence[Item]
    ) -> tuple[dict[str, Floats], dict[str, Floats]]:
        instruction = build_instruction(task, model)
        if task.options:
            stems = self.embed_texts(model, [" ".join(item.texts) for item in items], instruction)
            options = self.embed_texts(model, [option for item in items for option in item.options])
            cosines, option_features = compute_option_features(stems, options.reshape(len(items), len(task.labels), -1))
            return {"encoder": cosines.astype(np.float64)}, {"encoder": option_features}
        if task.preset == "nli":
            pairs = [truncate_to_budget(item.texts, MAX_CHARS) for item in items]
            int8 = checkpoints.should_use_int8(model, "nli")
            vectors = self._get_or_compute_vectors("nli", model, pairs, self._classify_pairs, int8=int8)
            logits, hidden_states = np.split(vectors, [len(NLI_LABELS)], axis=1)
            return self._map_nli_logits(task, logits.astype(np.float64)), {"encoder": hidden_states}
        texts = [text for item in items for text in item.texts]
        vectors = self.embed_texts(model, texts, instruction).reshape(len(items), len(task.fields), -1)
        if get_question(task).is_pairwise:
            pairs = [list(item.texts[-2:]) for item in items]
            lengths = np.array([list(map(len, pair)) for pair in pairs])
            return {}, {
                "encoder": compute_pair_embedding_features(vectors),
                "characters": compute_pair_character_features(_compute_ngram_features(task, pairs), lengths),
            }
        features = {"encoder": vectors.reshape(len(items), -1)}
        if instruction and len(task.fields) == 1:
            return {}, features
        ngrams = _compute_ngram_features(task, [item.texts for item in items])
        if not instruction:  # n-grams only add noise to the embeddings of a multilingual, instructed encoder
            features["characters"] = ngrams.reshape(len(items), -1)
        if len(task.fields) > 1:
            feature_count = sum(values.shape[1] for values in features.values())
            features["comparison"] = compute_comparison_features(vectors, ngrams, feature_count)
        return {}, features

    def _map_nli_logits(self, task: Task, logits: Floats) -> dict[str, Floats]:
        """Map NLI logits of shape (n_items, 3) to the task's labels.

        A renamed label keeps its logit. An added label, which the model was not trained on, gets the mean logit.
        """
        logits_by_code = dict(zip(NLI_LABELS, logits.T, strict=True))
        codes = [self.label_codes.get(label, label) for label in task.labels]
        if not logits_by_code.keys() & codes:
            return {}
        return {"encoder": np.stack([logits_by_code.get(code, logits.mean(1)) for code in codes], axis=1)}

    def embed_texts(
        self, model: str, texts: Sequence[str], instruction: str = "", *, role: str = "embedding"
    ) -> Floats:
        """Return L2-normalized embeddings of shape (n_texts, n_dimensions). `instruction` precedes each text.

        `role` is "selector" if they only rank items by similarity, for which more models may run in int8.
        """
        inputs = [instruction + truncate_middle(text, MAX_CHARS) for text in texts]
        int8 = checkpoints.should_use_int8(model, role)
        compute = self._embed_sentences_in_int8 if int8 else self._embed_sentences
        return self._get_or_compute_vectors("embedding", model, inputs, compute, int8=int8)

    def release_models(self) -> None:
        if self._models_by_name:
            self._models_by_name.clear()
            checkpoints.release_unused_memory()

    def _get_or_compute_vectors(
        self,
        kind: str,
        model: str,
        inputs: Sequence[Any],
        compute: Callable[[str, list[Any]], VectorBatches],
        *,
        int8: bool,
    ) -> Floats:
        model_id = checkpoints.get_model_id(model, int8=int8)
        keys = [compute_digest(kind, model_id, value) for value in inputs]
        cached = self.cache.get_entries(keys)
        if missing := {key: value for key, value in zip(keys, inputs, strict=True) if key not in cached}:
            missing_keys = list(missing)
            batches = compute(model, list(missing.values()))
            with self.progress.step("embed" if kind == "embedding" else "encode", len(missing_keys)) as advance:
                for indices, vectors in batches:
                    entries = {
                        missing_keys[i]: v.astype("<f2").tobytes() for i, v in zip(indices, vectors, strict=True)
                    }
                    self.cache.store_entries(entries.items())
                    cached |= entries
                    advance(len(indices))
        return np.frombuffer(b"".join([cached[key] for key in keys]), "<f2").reshape(len(keys), -1).astype(np.float32)

    def _embed_sentences(self, name: str, texts: list[str]) -> VectorBatches:
        if name not in self._models_by_name:
            with checkpoints.open_checkpoint(name, self.progress) as directory:
                device, dtype = checkpoints.select_device_and_dtype()
                options = {"dtype": dtype, **checkpoints.SAFE_LOAD_OPTIONS}
                self._models_by_name[name] = SentenceTransformer(directory, device=device, model_kwargs=options).eval()
        model = self._models_by_name[name]
        if len(devices := checkpoints.list_gpu_devices()) > 1 and len(texts) >= _MULTI_GPU_MIN_TEXTS:
            vectors = _encode_sentences(model, texts, device=devices, batch_size=256)
            return iter([(list(range(len(texts))), vectors)])
        return (
            (indices, _encode_sentences(model, [texts[i] for i in indices], batch_size=len(indices)))
            for indices in _group_by_token_count(model, texts)
        )

    def _embed_sentences_in_int8(self, name: str, texts: list[str]) -> VectorBatches:
        """Yield normalized mean states, which is the pooling of every sentence model in `INT8_MODELS`."""
        if (model_id := checkpoints.get_model_id(name, int8=True)) not in self._models_by_name:
            with checkpoints.locate_checkpoint(name, self.progress) as directory:
                encoder = CT2Encoder(name, directory, self.progress)
                [config_path] = Path(directory).glob("sentence_*_config.json")
                encoder.tokenizer.enable_truncation(json.loads(config_path.read_text("utf-8"))["max_seq_length"])
                self._models_by_name[model_id] = encoder
        encoder = self._models_by_name[model_id]
        batches = encoder.encode_tokens([encoder.tokenizer.encode(text).ids for text in texts])
        return ((indices, _pool_states(states)) for indices, states in batches)

    def _classify_pairs(self, name: str, pairs: list[list[str]]) -> VectorBatches:
        """Yield for each pair its three logits, then the last layer's first-token state and mean state."""
        if name not in self._models_by_name:
            with checkpoints.open_checkpoint(name, self.progress) as directory:
                tokenizer = AutoTokenizer.from_pretrained(directory, trust_remote_code=False)
                int8 = checkpoints.should_use_int8(name, "nli")
                model = checkpoints.load_model(AutoModelForSequenceClassification, directory, int8=int8)
                limit_relative_positions(model)
                self._models_by_name[name] = tokenizer, model
        tokenizer, model = self._models_by_name[name]
        index_by_label = {label.lower(): index for index, label in model.config.id2label.items()}
        if model.config.is_encoder_decoder or not set(NLI_LABELS) <= set(index_by_label):
            raise ModelError(f"encoder.model {name!r} must be an encoder-only classifier with the labels {NLI_LABELS}.")

        def forward(inputs: dict[str, torch.Tensor]) -> torch.Tensor:
            output = model(**inputs, output_hidden_states=True)
            last_hidden = output.hidden_states[-1].float()
            mask = inputs["attention_mask"][..., None]
            logits = output.logits[:, [index_by_label[label] for label in NLI_LABELS]].float()
            return torch.cat([logits, last_hidden[:, 0], (last_hidden * mask).sum(1) / mask.sum(1)], dim=1)

        premises, hypotheses = map(list, zip(*pairs, strict=True))
        encoding = tokenizer(premises, hypotheses, truncation=True, max_length=min(512, tokenizer.model_max_length))
        return run_encoder_in_batches(encoding, tokenizer.pad_token_id, model.device, forward)


def build_instruction(task: Task, model: str) -> str:
    """Return the prefix that makes `model` embed a text for the question of `task`, or "" if it takes none."""
    if model != INSTRUCTED_ENCODER:
        return ""
    return f"Instruct: {truncate_to_line(task.question, _MAX_QUESTION_CHARS)}\nQuery: "


def get_ngram_feature_count(task: Task) -> int:
    """Return the number of n-gram features of one text. Concatenated fields share a fixed total."""
    field_count = 1 if get_question(task).is_pairwise else len(task.fields)
    return max(_NGRAM_FEATURE_COUNT // field_count, _MIN_NGRAM_FEATURE_COUNT)


def stack_features(features: dict[str, Floats]) -> Floats:
    """Concatenate the features of all sources into shape (n_items, n_features). One source is not copied."""
    arrays = list(features.values())
    return arrays[0] if len(arrays) == 1 else np.hstack(arrays)


def _encode_sentences(model: Any, texts: list[str], **options: Any) -> Floats:
    """Call the library's `encode`, which applies the default prompt and supports non-transformer models."""
    return np.asarray(model.encode(texts, normalize_embeddings=True, show_progress_bar=False, **options))


def _pool_states(states: Sequence[Floats]) -> Floats:
    """Return the L2-normalized mean of each array of shape (n_tokens, hidden_size)."""
    means = np.stack([text_states.mean(0) for text_states in states])
    return np.asarray(means / np.linalg.norm(means, axis=1, keepdims=True))


def _group_by_token_count(model: Any, texts: list[str]) -> list[list[int]]:
    """Return batches of indices of texts with equal token counts, so that no vector depends on its batch."""
    lengths = [1] * len(texts)  # a static model needs no padding
    if isinstance(tokenizer := getattr(model, "tokenizer", None), PreTrainedTokenizerBase):
        lengths = list(map(len, tokenizer(texts, truncation=True, max_length=model.max_seq_length)["input_ids"]))
    return [indices for indices, _ in group_by_padded_length(lengths, get_token_budget(model.device.type), multiple=1)]


def _compute_ngram_features(task: Task, texts_by_item: Sequence[Sequence[str]]) -> Floats:
    """Return hashed character n-grams, which capture spelling, emoji and scripts that an English encoder misses.

    The result has shape (n_items, n_texts, n_features), and each text's vector has unit length.
    """
    feature_count = get_ngram_feature_count(task)
    texts = [truncate_middle(text, MAX_CHARS) for item_texts in texts_by_item for text in item_texts]
    return hash_character_ngrams(texts, feature_count).reshape(len(texts_by_item), -1, feature_count)
