"""Constrained decoding: replies follow their template regardless of the model's logits."""

import re
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from transformers import ByT5Tokenizer

from hjd_al.llm.base import KeywordQuotation, Prompt, QuotationSlot
from hjd_al.llm.local.constrained_decoding import QuoteTokens, fill_keyword_quotations, move_first_literal_to_opener
from hjd_al.llm.local.model import LocalLLM
from hjd_al.llm.local.quotation_spans import find_quotable_spans, select_keyword_span
from hjd_al.llm.local.sampling import GenerationState, build_fixed_reply, sample_replies
from hjd_al.progress import Progress

QUOTE_TOKENS = QuoteTokens(ByT5Tokenizer())
WORD_LISTS = st.lists(st.sampled_from(["cat", "Dogs", "not", "the", "4.5", "it’s", "(so)", ",", "ran.", '"hi"', "9%"]))


class RandomLogitsBatch:
    """Stub of a decoding batch that returns random logits."""

    model = SimpleNamespace(generation_config=SimpleNamespace(eos_token_id=1))

    def __init__(self, row_count, seed):
        self.generator = torch.Generator().manual_seed(seed)
        self.append_tokens(torch.zeros(row_count))

    def append_tokens(self, tokens):
        self.logits = 3 * torch.randn(len(tokens), len(QUOTE_TOKENS.tokenizer), generator=self.generator)

    def select_rows(self, rows):
        pass


def list_quotations(text, **options):
    return {
        "".join(pieces[start : end + 1]).strip()
        for pieces, spans in find_quotable_spans(QuotationSlot((text,), **options))
        for start, ends in spans.items()
        for end in ends
    }


@given(WORD_LISTS, WORD_LISTS, st.integers(0, 1000))
def test_reply_follows_template_and_quotes_verbatim(first_words, second_words, seed):
    texts = [" ".join(words[:8]) for words in (first_words, second_words)]
    prompt = Prompt(
        "", "So", frame=(' "', QuotationSlot((texts[0],), 2), '" meets "', QuotationSlot((texts[1],)), '".')
    )
    states = [
        GenerationState(p, QUOTE_TOKENS, 200, one_sentence=True)
        for p in (prompt, move_first_literal_to_opener(prompt), replace(prompt, seed=1))
    ]
    replies = {
        row: r
        for finished_replies in sample_replies(RandomLogitsBatch(3, seed), states, QUOTE_TOKENS, 1)
        for row, r in finished_replies.items()
    }
    for row in range(3):
        quoted = re.fullmatch(r'So "([^"]*)" meets "([^"]*)"\.', replies[row].text).groups()
        assert quoted[0] in (list_quotations(texts[0], min_words=2) or {""})
        assert all(quotation in text.replace('"', "'") for quotation, text in zip(quoted, texts, strict=True))


def test_free_text_excludes_quotation_marks():
    batch = RandomLogitsBatch(1, 0)
    state = GenerationState(Prompt("", frame=("So",)), QUOTE_TOKENS, 6, one_sentence=True)
    biased_logits = torch.zeros(1, len(QUOTE_TOKENS.tokenizer))
    biased_logits[0, QUOTE_TOKENS.tokenizer.convert_tokens_to_ids(['"', "a"])] = torch.tensor([9.0, 8.0])
    batch.append_tokens = lambda _: setattr(batch, "logits", biased_logits.clone())
    [finished_replies] = sample_replies(batch, [state], QUOTE_TOKENS, 0)
    assert finished_replies[0].text == "Soaaaa"


def test_span_includes_negation_and_stays_within_sentence():
    assert list_quotations("It was not very good. Buy the rest (or 5%).", min_words=3) == {
        "It was not very",
        "It was not very good",
        "was not very",
        "was not very good",
        "not very good",
        "Buy the rest",
        "Buy the rest (or 5%",
        "the rest (or 5%",
        "rest (or 5%",
    }


def test_span_includes_nor_and_does_not_end_with_title():
    spans = list_quotations("Neither peace nor reform came, said Mr. Bush.", min_words=2)
    assert "Neither peace nor reform came" in spans
    assert not any(quotation.startswith(("peace", "reform")) or quotation.endswith("Mr") for quotation in spans)


@pytest.mark.parametrize(
    ("keywords", "starts_with_clause", "expected"),
    [
        ({"general", "city"}, True, "the old general took the city by night"),
        ({"general", "city"}, False, "general took the city by night"),
        (set(), True, "On a cold day, the old general took the city by night"),
    ],
)
def test_keyword_span_has_most_keywords_and_ends_with_clause(keywords, starts_with_clause, expected):
    text = "On a cold day, the old general took the city by night. The city was old."
    assert select_keyword_span(KeywordQuotation(text, frozenset(keywords), 2, starts_with_clause)) == expected


def test_premise_quotation_keeps_clause_that_decides_without_keyword():
    text = "After the purge, only a handful stayed on"
    assert select_keyword_span(KeywordQuotation(text, frozenset({"purge"}), 2)) == "After the purge"
    assert select_keyword_span(KeywordQuotation(text, frozenset({"purge"}), 2, prefers_long=True)) == text


def test_quotation_of_added_words_skips_what_premise_states():
    text = "You get ten minute calls, but sometimes less"
    keywords, shared_words = frozenset({"get", "sometimes", "less"}), frozenset({"ten", "minute", "calls"})
    assert select_keyword_span(KeywordQuotation(text, keywords, 2, False, False, shared_words)) == "sometimes less"


@given(WORD_LISTS, WORD_LISTS)
def test_template_without_model_choice_gives_fixed_verbatim_reply(words, keywords):
    text = " ".join(words)
    quotation = KeywordQuotation(text, frozenset(map(str.casefold, keywords)), 2)
    reply = build_fixed_reply(fill_keyword_quotations(Prompt("", "So", frame=(' it says "', quotation, '".'))))
    assert re.fullmatch(r'So it says "([^"]*)"\.', reply.text)[1] in (list_quotations(text, min_words=2) or {""})


@pytest.mark.parametrize("ending", [('" suggests that',), ('" meets "', QuotationSlot(("a dog",)), '".')])
def test_template_with_free_text_or_slot_needs_model(ending):
    prompt = fill_keyword_quotations(Prompt("", "So", frame=(' "', KeywordQuotation("a cat", frozenset()), *ending)))
    assert prompt.frame == (f' "a cat{ending[0]}', *ending[1:])
    assert build_fixed_reply(prompt) is None


@pytest.mark.real
@pytest.mark.parametrize("name", ["HuggingFaceTB/SmolLM2-135M-Instruct", "google/flan-t5-small"])
def test_local_llm_quotes_verbatim(name):
    text = "Zorbly quince, it is 4.5 vexed llamas"
    template = (' he said "', QuotationSlot((text,), 3), '" to me.')
    prompts = [Prompt("Say what he said.", "Well,", seed, frame=template) for seed in range(3)]
    replies = [reply for batch in LocalLLM(name, Progress()).write(prompts, 40, 0.6, True) for _, reply in batch]
    quoted = [re.search(r'he said "(.+)" to me\.$', reply.text)[1] for reply in replies]
    assert len(quoted) == 3
    assert all(quotation in text and len(quotation.split()) >= 3 for quotation in quoted)


@pytest.mark.real
def test_local_llm_excludes_banned_words():
    prompt = Prompt("Name the colours of the flag.", "They are red, white, and")
    llm = LocalLLM("HuggingFaceTB/SmolLM2-135M-Instruct", Progress())
    replies = dict(
        pair for batch in llm.write([prompt, replace(prompt, avoid=("blue",))], 24, 0.3, True) for pair in batch
    )
    assert "blue" in replies[0].text
    assert "blue" not in replies[1].text
