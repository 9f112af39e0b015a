"""Generate short label-guided explanations, one per prompt. An invalid one is regenerated or omitted."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress

from hjd_al.config.settings import Settings
from hjd_al.explanations.label_consistency import detect_label_mismatches
from hjd_al.explanations.templates import build_reply_template
from hjd_al.explanations.tokenization import extract_content_words, tokenize_words
from hjd_al.explanations.validation import (
    LENIENT_TOLERANCE,
    STRICT_TOLERANCE,
    contains_any_word,
    has_interpretation,
    has_misstatement,
    is_about_hypothesis,
    is_well_formed,
)
from hjd_al.llm.base import CUT_OFF, Prompt, Reply
from hjd_al.llm.cached_client import CachedLLMClient
from hjd_al.prompts.pairwise import create_prompt_builder
from hjd_al.prompts.templates import truncate_to_budget
from hjd_al.task import NLI_PRESET, Explanation, Item, normalize_name
from hjd_al.util.hashing import derive_seed

_MAX_TOKENS = 64
_TEMPERATURE_INCREMENT = 0.3
_FILLER_WORDS = {"balanced"}  # a small model applies these to any text with a midpoint vote
_MAX_LABEL_NAME_WORDS = 2  # a longer label description has words that any explanation may need


@dataclass(frozen=True)
class ExplanationRequest:
    """One attempt to generate an explanation."""

    item: Item
    label: str
    prompt: Prompt


class ZeroShotGenerator:
    """Builds zero-shot prompts and validates the replies, for a remote model, a plug-in or a custom prompt."""

    max_attempts = 3

    def __init__(self, settings: Settings) -> None:
        self.task = settings.task
        self.llm_settings = settings.explainer
        self.prompt_builder = create_prompt_builder(settings, settings.explainer)

    def build_request(self, item: Item, label: str, *, vote_index: int, attempt: int) -> ExplanationRequest:
        """Build the request for the vote at `vote_index` among the item's votes for `label`."""
        text, opener = self.prompt_builder.build_explanation_prompt(item, label)
        # The project's seed is excluded, so that changing it does not invalidate paid replies.
        return ExplanationRequest(
            item, label, Prompt(text, opener, derive_seed(text, vote_index, attempt) % 2**31, str(item.text_hash))
        )

    def get_temperature(self, attempt: int) -> float:
        return min(2.0, self.llm_settings.temperature + attempt * _TEMPERATURE_INCREMENT)

    def is_valid(self, explanation: str, request: ExplanationRequest) -> bool:
        task = self.task
        other_sources = [
            task.question,
            task.guidelines,
            *task.labels,
            *task.descriptions.values(),
            *request.item.options,
        ]
        return not has_misstatement(explanation, self._get_texts_by_field(request), LENIENT_TOLERANCE, other_sources)

    def find_label_mismatches(
        self, requests: Sequence[ExplanationRequest], explanations: Sequence[str], explainer: CachedLLMClient
    ) -> list[int]:
        """Return the indices of explanations that imply another label. This class skips that paid check."""
        return []

    def _get_texts_by_field(self, request: ExplanationRequest) -> dict[str, str]:
        names = (
            NLI_PRESET["fields"]
            if self.prompt_builder.is_nli_label(request.label)
            else map(normalize_name, self.task.fields)
        )
        return dict(zip(names, request.item.texts, strict=True))


class ConstrainedFewShotGenerator(ZeroShotGenerator):
    """Uses few-shot examples and constrained decoding, without which a small local model is unreliable."""

    max_attempts = 2

    def build_request(self, item: Item, label: str, *, vote_index: int, attempt: int) -> ExplanationRequest:
        *styles, retry_style = self.prompt_builder.get_styles(label)
        style = retry_style if attempt else styles[vote_index % len(styles)]
        text = self.prompt_builder.build_few_shot_prompt(item, label)
        opener = self.prompt_builder.build_opener(item, label)
        seed = derive_seed(text, opener, style, vote_index) % 2**31
        avoid = self._list_banned_words(item, label)
        template = build_reply_template(
            style, truncate_to_budget(item.texts, self.prompt_builder.max_item_chars), self.task
        )
        return ExplanationRequest(item, label, Prompt(text, opener, seed, str(item.text_hash), avoid, template))

    def get_temperature(self, attempt: int) -> float:
        """Return half the temperature for a first attempt, because the styles already make those attempts differ."""
        return self.llm_settings.temperature / (1 if attempt else 2)

    def is_valid(self, explanation: str, request: ExplanationRequest) -> bool:
        if not is_well_formed(explanation) or contains_any_word(explanation, request.prompt.avoid):
            return False
        if has_misstatement(explanation, self._get_texts_by_field(request), STRICT_TOLERANCE):
            return False
        if self.prompt_builder.is_nli_label(request.label):
            return is_about_hypothesis(explanation, *request.item.texts, is_entailment=request.label == "entailment")
        return has_interpretation(explanation, self.task.question)

    def find_label_mismatches(
        self, requests: Sequence[ExplanationRequest], explanations: Sequence[str], explainer: CachedLLMClient
    ) -> list[int]:
        indices = [index for index, explanation in enumerate(explanations) if explanation]
        candidates = [(requests[index].item, requests[index].label, explanations[index]) for index in indices]
        return list(compress(indices, detect_label_mismatches(candidates, self.prompt_builder, explainer)))

    def _list_banned_words(self, item: Item, label: str) -> tuple[str, ...]:
        """Return the filler words and the words that name `label`, except those in the item or its field names."""
        if self.task.options:
            return ()
        description = self.task.descriptions.get(label, "")
        names = f"{label} {description}" if len(description.split()) <= _MAX_LABEL_NAME_WORDS else label
        return tuple(
            sorted(
                (extract_content_words(names) | _FILLER_WORDS)
                - set(tokenize_words(" ".join([*self.task.fields, item.content])))
            )
        )


def create_explanation_generator(settings: Settings) -> ZeroShotGenerator:
    llm_settings = settings.explainer
    uses_few_shot = (
        llm_settings.is_local and not llm_settings.prompt and create_prompt_builder(settings, llm_settings).has_examples
    )
    return ConstrainedFewShotGenerator(settings) if uses_few_shot else ZeroShotGenerator(settings)


def generate_short_explanations(
    items: Sequence[Item], required_counts: Sequence[Counter[str]], settings: Settings, explainer: CachedLLMClient
) -> list[list[Explanation]]:
    """Return distinct explanations for each item, at most `required_counts[row][label]` for each label."""
    generator = create_explanation_generator(settings)
    max_tokens = settings.explainer.max_tokens or _MAX_TOKENS
    explanations: list[list[Explanation]] = [[] for _ in items]
    seen_texts: dict[tuple[int, str], set[str]] = defaultdict(set)
    pending = [
        (row, label, vote_index)
        for row, label_counts in enumerate(required_counts)
        for label in label_counts
        for vote_index in range(label_counts[label])
    ]
    for attempt in range(generator.max_attempts):
        requests = [
            generator.build_request(items[row], label, vote_index=vote_index, attempt=attempt)
            for row, label, vote_index in pending
        ]
        prompts = [request.prompt for request in requests]
        replies = explainer.write(prompts, max_tokens, generator.get_temperature(attempt), one_sentence=True)
        texts = [
            _extract_valid_explanation(reply, request, generator)
            for request, reply in zip(requests, replies, strict=True)
        ]
        for index in generator.find_label_mismatches(requests, texts, explainer):
            texts[index] = ""
        retries = []
        for (row, label, vote_index), text, reply in zip(pending, texts, replies, strict=True):
            if text and normalize_name(text) not in seen_texts[row, label]:
                seen_texts[row, label].add(normalize_name(text))
                explanations[row].append(
                    Explanation(label, text, "model", generator.prompt_builder.should_swap_texts(label))
                )
            elif not reply.failure:
                retries.append((row, label, vote_index))
        pending = retries
    return explanations


def strip_opener(text: str, opener: str) -> str:
    """Return `text` without `opener`, as a sentence. A remote model may have changed its case or punctuation."""
    pattern = r"\W*".join(["", *map(re.escape, re.findall(r"\w+", opener))]) + r"\b[*,:\s]*"
    explanation = re.sub(f"^{pattern}", "", " ".join(text.split()), flags=re.IGNORECASE)
    return explanation[:1].upper() + explanation[1:]


def _extract_valid_explanation(reply: Reply, request: ExplanationRequest, generator: ZeroShotGenerator) -> str:
    """Return the explanation in `reply`, or an empty string if it is missing, truncated or invalid."""
    if reply.failure or reply.flaw == CUT_OFF:
        return ""
    explanation = strip_opener(reply.text, generator.prompt_builder.build_opener(request.item, request.label))
    return explanation if reply.is_placeholder or generator.is_valid(explanation, request) else ""
