"""Redact addresses, participant ids and annotator names in text that leaves the project."""

import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import accumulate, pairwise
from urllib.parse import urlsplit

from hjd_al.config.settings import Settings
from hjd_al.reporting.export.common_words import COMMON_WORDS
from hjd_al.storage import Store
from hjd_al.util.hashing import compute_digest
from hjd_al.util.text import normalize_text

# Scripts in which a name touches the next word: Thai, Lao, Myanmar, Khmer, Chinese, Japanese and Korean.
_UNSPACED = r"\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u9fff\uac00-\ud7af\uf900-\ufaff\U00020000-\U0003ffff"
_COMBINING_MARKS = r"\u0300-\u036f\u0900-\u0963\u0971-\u0dff"
_TOKEN = re.compile(rf"\d+|[{_UNSPACED}]|(?:[^\W\d_{_UNSPACED}]|[{_COMBINING_MARKS}])+")
_ALPHANUMERIC_RUN = re.compile(rf"[^\W_{_UNSPACED}]+")
_WORD_CHARACTER = rf"[^\W{_UNSPACED}]"
_LOCAL_PART_CHARACTER = rf"(?:{_WORD_CHARACTER}|[.+-])"
_EMAIL = (
    rf"(?:(?<!{_LOCAL_PART_CHARACTER}){_LOCAL_PART_CHARACTER}+|(?<![{_UNSPACED}])[{_UNSPACED}]+)"
    rf"@[\w-]+(?:(?:\.(?:{_WORD_CHARACTER}|-)+)+|\.[{_UNSPACED}]+)"
)
_URL_TAIL = rf"(?:[/?#][^\s\u3000-\u303f\uff00-\uff0f]*|[^\s\u3000-\u303f\uff00-\uff0f{_UNSPACED}]*)"
# Text that introduces an id or a name. The pseudonym "annotator-7" is not matched.
_ID_INTRODUCTION = re.compile(
    r"(?:(?<![a-z])(?:annotator|rater|worker|participant|coder|labell?er|pid|my id|(?:my|user) ?name)"
    r"(?: id| number| no\.)?(?: is)?[ :#=_]+|(?:标注员|编号|我叫)[是为 :\uff1a]*)$",
    re.IGNORECASE,
)
_NAME_INTRODUCTION = re.compile(r"(?:@|我是|\b(?:signed|regards),? )$", re.IGNORECASE)
_INTRODUCTION_LENGTH = 30
_MAX_NAME_LENGTH = 200
_MAX_ERASED_NAME_TOKENS = 5
_MIN_ID_LENGTH = 5  # a shorter string with digits is also an ordinary number or code
_MIN_OPAQUE_ID_LENGTH = 8  # a longer id does not occur inside another word by chance

_Span = tuple[int, int]


def build_redactor(settings: Settings, store: Store) -> Redactor:
    return Redactor(settings, store)


class Redactor:
    """Callable that replaces e-mail addresses, links to the project's servers, and known ids and names.

    A long id is replaced anywhere. A name is replaced as a whole word, where digits, underscores, a change to upper
    case and unspaced scripts also delimit words. A name that is also a number or a common word is replaced only where
    the surrounding text uses it as a name.
    """

    def __init__(self, settings: Settings, store: Store) -> None:
        urls = [url for _, url in store.bindings.list_campaign_urls()] + [
            llm.base_url for llm in settings.llms.values()
        ]
        hosts = sorted({re.escape(urlsplit(url).netloc) for url in urls if url})
        # A one-word host, such as "studio", is also a word, so it counts only within a link.
        links = [rf"(?:https?://){'?' if '.' in host or ':' in host else ''}{host}{_URL_TAIL}" for host in hosts]
        self._address_pattern = re.compile("|".join([_EMAIL, *links]), re.IGNORECASE)

        participant_ids = {normalize_text(participant.id) for participant in store.invites.list_participants()}
        names = {
            normalize_text(name).partition("@")[0] for name in store.annotators.get_identifying_names()
        } | participant_ids
        names = {name for name in names if 0 < len(name) <= _MAX_NAME_LENGTH}
        self._opaque_ids: dict[str, list[str]] = defaultdict(list)  # by prefix
        for name in names:
            if _is_opaque_id(name) or (name in participant_ids and len(name) >= _MIN_OPAQUE_ID_LENGTH):
                self._opaque_ids[name[:_MIN_OPAQUE_ID_LENGTH]].append(name)
        self._names = set(map(_normalize_name, names))
        self._name_parts = {part for name in self._names for part in name.split() if len(part) > 2 and part.isalpha()}
        self._prefixes = {prefix for name in self._names | self._name_parts for prefix in accumulate(name)}
        self._erased_digests = store.annotators.get_erased_digests()
        labels = " ".join(label for task in settings.tasks.values() for label in task.labels)
        self._common_words = COMMON_WORDS | set(_TOKEN.findall(normalize_text(labels)))

    def __call__(self, text: str, item_text: str = "") -> str:
        """Redact `text`. A name that also occurs in `item_text` is taken to refer to the item, and is retained."""
        parts = self._address_pattern.split(text)
        return "[address removed]".join(self._redact_names(part, item_text) for part in parts)

    def redact_addresses(self, text: str) -> str:
        """Redact only addresses. In generated text, a word that equals a name (such as "Chen") is no annotator."""
        return self._address_pattern.sub("[address removed]", text)

    def _redact_names(self, text: str, item_text: str) -> str:
        spans = [*self._find_opaque_ids(text)]
        spans += (span for span in self._find_names(text) if self._is_annotator_reference(text, span, item_text))
        parts = []
        position = 0
        for start, end in sorted(spans, key=lambda span: (span[0], -span[1])):
            if start >= position:
                has_digit = any(map(str.isdigit, text[start:end]))
                parts += [text[position:start], "[id removed]" if has_digit else "[name removed]"]
            position = max(position, end)
        return "".join(parts) + text[position:]

    def _find_opaque_ids(self, text: str) -> Iterator[_Span]:
        if self._opaque_ids:
            normalized = "".join(
                c if len(c := normalize_text(character)) == 1 else " " for character in text
            )  # same offsets
            for start in range(len(text)):
                for name in self._opaque_ids.get(normalized[start : start + _MIN_OPAQUE_ID_LENGTH], ()):
                    if normalized.startswith(name, start):
                        yield start, start + len(name)

    def _find_names(self, text: str) -> Iterator[_Span]:
        """Yield each sequence of tokens that equals a known name, or whose digest is that of an erased name."""
        tokens = list(_iter_token_spans(text))
        for index, (start, _) in enumerate(tokens):
            for last_index in range(index, len(tokens)):
                name = _normalize_name(text[start : (end := tokens[last_index][1])])
                if name not in self._prefixes:
                    break
                if name in self._names or (name in self._name_parts and text[start].isupper()):
                    yield start, end
        if self._erased_digests:
            spans = {match.span() for match in _ALPHANUMERIC_RUN.finditer(text)}
            for index, (start, _) in enumerate(tokens):
                spans.update((start, end) for _, end in tokens[index : index + _MAX_ERASED_NAME_TOKENS])
            yield from (
                span for span in spans if compute_digest(normalize_text(text[slice(*span)])) in self._erased_digests
            )

    def _is_annotator_reference(self, text: str, span: _Span, item_text: str) -> bool:
        start, end = span
        spelling = text[start:end]
        preceding_text = text[max(0, start - _INTRODUCTION_LENGTH) : start]
        name = _normalize_name(spelling)
        words = [word for word in name.split() if not word.isdecimal()] or [name]  # "person 2" is a common phrase
        is_common = self._common_words.issuperset(words)
        if (name.isdecimal() or not is_common) and _ID_INTRODUCTION.search(preceding_text):
            return True
        if not any(map(str.isalpha, name)):
            return len(name) >= _MIN_ID_LENGTH and name not in _normalize_name(item_text)
        if _NAME_INTRODUCTION.search(preceding_text) or (is_common and preceding_text.lower().endswith("my name is ")):
            return True
        is_short_code = any(map(str.isdigit, name)) and len(name) < _MIN_ID_LENGTH
        if len(name) == 1 or is_short_code or _contains_name(item_text, name):
            return False
        if is_common:  # as in "I agree with Will", but not "Will it rain?" or a quoted label
            return spelling.istitle() and bool(re.search(r"[\w,] $", preceding_text))
        return True


def _is_opaque_id(name: str) -> bool:
    """Return whether `name` is long and has digits between letters, unlike a numbered name such as "reviewer1"."""
    return len(name) >= _MIN_OPAQUE_ID_LENGTH and bool(re.search(r"\d[-_]?[a-z]", name))


def _normalize_name(name: str) -> str:
    return re.sub(r"[\s._-]+", " ", normalize_text(name))


def _contains_name(text: str, name: str) -> bool:
    words = " ".join(_TOKEN.findall(normalize_text(text)))
    return f" {' '.join(_TOKEN.findall(name))} " in f" {words} "


def _iter_token_spans(text: str) -> Iterator[_Span]:
    """Yield the spans of numbers, of words split at camel-case boundaries, and of single unspaced characters."""
    for match in _TOKEN.finditer(text):
        start, end = match.span()
        boundaries = (index for index in range(start + 1, end) if text[index].isupper() and text[index - 1].islower())
        yield from pairwise([start, *boundaries, end])
