"""Build an item's reply template from an explanation style, with the source texts of each quotation slot."""

import re
from collections.abc import Sequence

from hjd_al.explanations.tokenization import extract_stems, find_shared_words, tokenize_words
from hjd_al.llm.base import KeywordQuotation, QuotationSlot, ReplyTemplate
from hjd_al.task import Task

# Without a minimum, a small model often quotes a single uninformative word.
_MIN_WORDS_BY_SLOT = {"text": 5, "premise": 5, "claim": 4, "hypothesis": 2}
_FUNCTION_WORDS = ("a", "an", "the", "is", "are", "was", "were")  # other stop words, such as "only", may decide
_BACKGROUND_FIELD_STEMS = extract_stems("context history conversation dialogue prompt topic")


def build_reply_template(style: str, texts: Sequence[str], task: Task) -> ReplyTemplate:
    parts = re.split(r"\{(\w+)\}", f" {style}")
    return tuple(_build_quotation_slot(part, texts, task) if n % 2 else part for n, part in enumerate(parts))


def _build_quotation_slot(slot_name: str, texts: Sequence[str], task: Task) -> QuotationSlot | KeywordQuotation:
    """Return the quotation slot named `slot_name`.

    In NLI, "claim" is the part of the hypothesis that overlaps the premise, and "hypothesis" is the part that it adds.
    A small model chooses nearly the same spans as word overlap does, at one decoding step per token.
    """
    min_words = _MIN_WORDS_BY_SLOT[slot_name]
    if slot_name == "text":
        return QuotationSlot(_select_target_texts(texts, task), min_words)
    premise, hypothesis = texts
    if slot_name == "premise":
        return KeywordQuotation(premise, find_shared_words(premise, hypothesis), min_words, prefers_long=True)
    shared_words = find_shared_words(hypothesis, premise)
    if slot_name == "claim":
        return KeywordQuotation(hypothesis, shared_words, min_words)
    novel_words = frozenset(tokenize_words(hypothesis)) - {*tokenize_words(premise), *shared_words, *_FUNCTION_WORDS}
    return KeywordQuotation(hypothesis, novel_words, min_words, starts_with_clause=False, penalized_words=shared_words)


def _select_target_texts(texts: Sequence[str], task: Task) -> tuple[str, ...]:
    """Return the texts of the fields that the question is about.

    A field that the question names ranks highest, and a background field lowest. Otherwise, a vote that a reply is
    harmless could be explained by calling the preceding insult harmless.
    """
    question_stems = extract_stems(task.question)
    ranks = [
        (extract_stems(name).isdisjoint(_BACKGROUND_FIELD_STEMS), not extract_stems(name).isdisjoint(question_stems))
        for name in task.fields
    ]
    ranked = [(rank, text) for rank, text in zip(ranks, texts, strict=True) if text.strip()]
    best_rank = max((rank for rank, _ in ranked), default=None)
    return tuple(text for rank, text in ranked if rank == best_rank)
