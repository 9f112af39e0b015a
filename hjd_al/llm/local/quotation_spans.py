"""Find the spans of an English text that can be quoted without being unreadable or misleading."""

import re

from hjd_al.llm.base import KeywordQuotation, QuotationSlot
from hjd_al.util.negation import NEGATION_SUFFIX, NEGATION_WORDS

QUOTATION_MARK = '"'
_SENTENCE_BREAK = re.compile(r"(?<=[a-z]{3}[.!?])['’”]? (?=['‘“]?[A-Z])")  # noqa: RUF001
_PIECE = re.compile(r"\s*(?:\w(?:[\w'’-]|(?<=\d)[.,](?=\d))*|\S)")  # noqa: RUF001
_IMPLICIT_NEGATIONS = "hardly|without"  # a span that omits one of these also reverses the meaning
_NEGATION = re.compile(rf"{NEGATION_WORDS}|{_IMPLICIT_NEGATIONS}|\w+{NEGATION_SUFFIX}")
_TITLE = re.compile("mrs?|ms|dr|gov")
_DANGLING_WORD = re.compile(
    f"an?|the|of|to|in|on|at|for|with|by|from|and|or|but|as|that|if|is|are|was|were|not|{_TITLE.pattern}"
)
_CLAUSE_PUNCTUATION = frozenset(",.;:!?()'—-")
_MAX_SPAN_WORDS = 22

type SpanEndsByStart = dict[int, list[int]]  # maps each valid start piece to its valid end pieces


def find_quotable_spans(slot: QuotationSlot) -> list[tuple[list[str], SpanEndsByStart]]:
    """Return (pieces, spans) for each sentence that has a quotable span.

    A piece is a word or a punctuation mark, with its leading whitespace.
    """
    texts = (" ".join(text.replace(QUOTATION_MARK, "'").split()) for text in slot.texts)
    sentences = (_PIECE.findall(sentence) for text in texts for sentence in _SENTENCE_BREAK.split(text))
    return [
        (pieces, spans)
        for pieces in sentences
        if (spans := _find_sentence_spans([piece.strip().casefold() for piece in pieces], slot.min_words))
    ]


def select_keyword_span(quotation: KeywordQuotation) -> str:
    """Return the quotable span that has the most keywords, or "" if there is no span.

    Among those it prefers clause boundaries. Whole clauses with a keyword are kept short unless `prefers_long` is set.
    Other spans are kept long, because a fragment may omit the words that decide.
    """

    def rank_span(span: tuple[list[str], int, int]) -> tuple[float, int, int]:
        pieces, start, end = span
        words = "-".join(piece.strip().casefold() for piece in pieces[start : end + 1]).split("-")
        keyword_count = len(quotation.keywords.intersection(words))
        neighbors = pieces[end + 1 : end + 2] + (pieces[:start][-1:] if quotation.starts_with_clause else [])
        cut_count = sum(piece.strip() not in _CLAUSE_PUNCTUATION for piece in neighbors)
        last_index = max((index for index, word in enumerate(words) if word in quotation.keywords), default=0)
        penalty = len(quotation.penalized_words.intersection(words[:last_index])) / 2
        prefers_short = keyword_count and not cut_count and not quotation.prefers_long
        return keyword_count - penalty, -cut_count, start - end if prefers_short else end - start

    spans = [
        (pieces, start, end)
        for pieces, ends_by_start in find_quotable_spans(QuotationSlot((quotation.text,), quotation.min_words))
        for start, ends in ends_by_start.items()
        for end in ends
    ]
    pieces, start, end = max(spans, key=rank_span, default=([], 0, 0))
    return "".join(pieces[start : end + 1]).strip()


def _find_sentence_spans(pieces: list[str], min_words: int) -> SpanEndsByStart:
    word_indices = [index for index, piece in enumerate(pieces) if piece[0].isalnum()]
    clause_ends = {
        index for index in word_indices if index + 1 not in word_indices and not _TITLE.fullmatch(pieces[index])
    }
    spans = {}
    for n, start in enumerate(word_indices[: max(1, len(word_indices) - min_words + 1)]):
        window = word_indices[n : n + _MAX_SPAN_WORDS]
        if any(map(_NEGATION.fullmatch, pieces[max(0, start - 2) : start])):
            continue
        ends = [
            i
            for i in window[min(min_words, len(window)) - 1 :]
            if i in clause_ends or not _DANGLING_WORD.fullmatch(pieces[i])
        ]
        # Limit the span to the last clause end in the window, if there is one.
        if ends := [i for i in ends if i <= max(clause_ends.intersection(ends), default=i)]:
            spans[start] = [i + (pieces[i + 1 : i + 2] in (["%"], [")"])) for i in ends]
    return spans
