"""Validate a generated explanation against its item by word overlap, without the cost of a model call.

The checks find only demonstrable errors, so an explanation that passes can still be weak.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from hjd_al.explanations.tokenization import extract_stems, is_negated, tokenize_words

TextsByField = Mapping[str, str]  # an item's texts, by the field name that an explanation uses

_QUOTATION = re.compile(r'["“]([^"“”]*)["”]')
_REPORTING_VERB = (
    r"(?:only |also |clearly |explicitly )?(?:says|states|claims|mentions|describes|suggests|implies|indicates|adds)"
)
_OMISSION_PHRASE = (
    r"(?:(?:does not|doesn't|never|provides no|gives no|says nothing)"
    r"(?: explicitly| directly| provide| give| any| enough)*"
    r" (?:says?|states?|specify|mentions?|indicate|confirm|information|about)|leaves open|nothing \w+s)"
)
# Marks the end of a claim about a text's content, and the start of the reasoning.
_END_OF_CLAIM = re.compile(
    r"[,;]?\s(?:which|while|whereas|but|implying|indicating|suggesting|meaning|and (?:the hypothesis|the premise))\b"
    r"|[,;]\s(?:not|so|and it follows)\b|\s(?:is supported|follows from|clashes|conflicts)\b"
)
_CONCLUSION_PHRASE = r"(?:can gather|suggest|is unlikely|hypothesis claims)"
# Matches a reference to a second quotation that the template prevented, or a word repeated as filler.
_DEGENERATE_TEXT = re.compile(r'" (?:and|or)\b|\bthe (?:phrase|words?)\b|\b(\w{4,}) (?:and|or) \1\b')
_TEMPLATE_STEMS = extract_stems(
    "words phrase writer saying express convey indicate show suggest come seem read passage"
)
_MIN_NOVEL_FRACTION = 0.4  # of the stems that a premise is said to lack, 2 or this fraction must be novel
_FULL_RESTATEMENT_FRACTION = 0.8  # a claim with this fraction of a text's stems restates it


@dataclass(frozen=True)
class ParaphraseTolerance:
    """Limits on paraphrase in a claim about a field, as maximum fractions of the claim's word stems."""

    max_absent: float  # absent from the field
    max_misattributed: float  # absent from the field, but present in another one


STRICT_TOLERANCE = ParaphraseTolerance(max_absent=0.25, max_misattributed=0)
LENIENT_TOLERANCE = ParaphraseTolerance(max_absent=0.6, max_misattributed=0.34)


def has_misstatement(
    explanation: str, fields: TextsByField, tolerance: ParaphraseTolerance, other_sources: Sequence[str] = ()
) -> bool:
    """Return whether `explanation` quotes or reports text that the item lacks, or denies text that it has.

    `other_sources` holds the texts that it may quote besides the item, such as the question.
    """
    if not all(
        _is_quoted_from(quotation, [*fields.values(), *other_sources]) for quotation in _QUOTATION.findall(explanation)
    ):
        return True
    for name, text in fields.items():
        other_texts = " ".join(other for other_name, other in fields.items() if other_name != name)
        claims = _extract_claims(explanation, rf"\b{re.escape(name)} {_REPORTING_VERB}")
        if any(_is_false_claim(claim, text, other_texts, tolerance) for claim in claims):
            return True
        if any(
            _is_quoted_from(denied_claim, [text])
            for denied_claim in _extract_claims(explanation, rf"\b{re.escape(name)} {_OMISSION_PHRASE}")
        ):
            return True
    # As in "she is at a bar, not at a bar".
    statement, _, contrast = _QUOTATION.sub("", explanation).partition(", not ")
    return _is_quoted_from(contrast, [statement])


def is_well_formed(explanation: str) -> bool:
    """Return whether a templated explanation is a complete, non-degenerate sentence with no empty quotation."""
    if not all(map(tokenize_words, _QUOTATION.findall(explanation))):
        return False
    return explanation.endswith((".", "!", "?")) and not _DEGENERATE_TEXT.search(mask_quotations(explanation)[1:])


def mask_quotations(explanation: str) -> str:
    return _QUOTATION.sub('"..."', explanation)


def contains_any_word(explanation: str, words: tuple[str, ...]) -> bool:
    return not set(words).isdisjoint(tokenize_words(explanation))


def has_interpretation(explanation: str, question: str) -> bool:
    """Return whether `explanation` has content words beyond its quotations, `question` and the template."""
    return bool(extract_stems(_QUOTATION.sub(" ", explanation)) - extract_stems(question) - _TEMPLATE_STEMS)


def is_about_hypothesis(explanation: str, premise: str, hypothesis: str, *, is_entailment: bool = False) -> bool:
    """Return whether an NLI explanation addresses what `hypothesis` adds to `premise`.

    With `is_entailment` that is not required, because it would claim support for exactly the unsupported words.
    """
    hypothesis_stems = extract_stems(hypothesis)
    novel_stems = hypothesis_stems - extract_stems(premise)
    if omission_claims := [*_extract_claims(explanation, "adds"), *_extract_claims(explanation, _OMISSION_PHRASE)]:
        return all(_has_novel_stems(extract_stems(claim), novel_stems) for claim in omission_claims)
    for conclusion in _extract_claims(_QUOTATION.sub("", explanation), rf"\b{_CONCLUSION_PHRASE}"):
        conclusion_stems = extract_stems(conclusion)
        if is_negated(conclusion) != is_negated(hypothesis) or 2 * len(conclusion_stems & hypothesis_stems) < len(
            conclusion_stems
        ):
            return False
    return is_entailment or not novel_stems or bool(extract_stems(explanation) & novel_stems)


def _has_novel_stems(claim_stems: set[str], novel_stems: set[str]) -> bool:
    return not claim_stems or len(claim_stems & novel_stems) >= max(1, min(2, _MIN_NOVEL_FRACTION * len(claim_stems)))


def _extract_claims(explanation: str, prefix_pattern: str) -> Iterator[str]:
    """Yield the text after each match of `prefix_pattern`, up to the next step of the argument."""
    for match in re.finditer(rf"{prefix_pattern}\b(?: that\b| whether\b| about\b)?", explanation, re.IGNORECASE):
        remainder = explanation[match.end() :]
        masked = _QUOTATION.sub(lambda quotation: "_" * len(quotation[0]), remainder)
        end = _END_OF_CLAIM.search(masked)
        yield remainder[: end.start()] if end else remainder


def _is_false_claim(claim: str, text: str, other_texts: str, tolerance: ParaphraseTolerance) -> bool:
    claim_stems = extract_stems(claim)
    text_stems = extract_stems(text)
    if not claim_stems:
        return False
    absent_stems = claim_stems - text_stems
    if len(absent_stems) > tolerance.max_absent * len(claim_stems) or len(
        absent_stems & extract_stems(other_texts)
    ) > tolerance.max_misattributed * len(claim_stems):
        return True
    if is_negated(claim):
        return not is_negated(text)
    return is_negated(text) and len(claim_stems & text_stems) >= _FULL_RESTATEMENT_FRACTION * len(text_stems)


def _is_quoted_from(quotation: str, texts: list[str]) -> bool:
    """Return whether `quotation` occurs in one of `texts`, ignoring case and punctuation. "..." marks omissions."""
    parts = [part for part in map(_normalize_words, re.split(r"\.\.\.|…", quotation)) if part.strip()]
    return bool(parts) and any(all(part in text for part in parts) for text in map(_normalize_words, texts))


def _normalize_words(text: str) -> str:
    return f" {' '.join(tokenize_words(text))} "
