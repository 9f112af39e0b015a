"""Options, intermediate types and context shared by the vote readers."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple

from hjd_al.config.settings import Settings
from hjd_al.errors import InputError
from hjd_al.importers.tables.columns import parse_identifier, strip_float_suffix
from hjd_al.importers.tables.skipped_rows import ImportLog
from hjd_al.importers.votes.item_matching import VoteMatcher
from hjd_al.importers.votes.labels import Choices, LabelParser, create_label_parsers
from hjd_al.questions import get_question
from hjd_al.storage import Store
from hjd_al.storage.items import ItemRepository
from hjd_al.storage.ledger import QuestionAnswer
from hjd_al.task import EMPTY_SELECTION, MAIN_QUESTION, MAX_NAME_CHARS, ExplanationSource
from hjd_al.util.text import normalize_text


@dataclass(frozen=True)
class VoteOptions:
    columns: Mapping[str, str] = field(default_factory=dict)  # the file's name for each mapped column
    annotators: Sequence[str] = ()  # column patterns if each annotator has a column; `*` is a wildcard
    split: str | None = None  # of a Hugging Face data set
    server: str = ""  # distinguishes these annotators from others with the same ids
    model_explanations: bool = False  # the default source of explanations is "model"
    hold_out: bool = False
    replace: bool = False  # the file may correct stored votes
    config: str | None = None  # of a Hugging Face data set
    label_map: Mapping[str, str] = field(default_factory=dict)  # the task's label for a spelling in the file
    question: str | None = None  # the question that `label` answers, unless the file names one
    annotator_name: str = ""  # the annotator of every vote in the file
    item_columns: Sequence[str] = ()  # column patterns if each item has a column, as in `annotators`

    def __post_init__(self) -> None:
        if sum(map(bool, (self.annotators, self.item_columns, self.annotator_name))) > 1:
            raise InputError("--annotators, --item-columns and --annotator-name describe different layouts. Pass one.")
        if max(len(self.annotator_name), len(self.server)) > MAX_NAME_CHARS:
            raise InputError(f"--annotator-name and --server take at most {MAX_NAME_CHARS} characters.")


class ParsedAnswer(NamedTuple):
    """The answer that a row or an annotation gives to one question, with labels as spelled in the file."""

    question: str
    choices: Choices
    explanation: str = ""
    source: ExplanationSource = "human"


class VoteImportContext:
    """The settings, parsers and lookups that are needed to import one file of votes."""

    def __init__(self, settings: Settings, store: Store, options: VoteOptions) -> None:
        self.tasks = settings.tasks
        self.task = settings.task
        self.store = store
        self.options = options
        self.question = settings.resolve_question_name(options.question)
        self.server = f"file {options.server}".strip()
        self.import_log = ImportLog()
        self.matcher = VoteMatcher(self.tasks, store)
        self.parsers = create_label_parsers(self.tasks, options.label_map)
        self._encoders = {
            name: _AnswerEncoder(parser, store.for_question(name).labels.get_codes(), store.items)
            for name, parser in self.parsers.items()
        }
        self._invited_names = set() if options.server else set(store.invites.get_all())
        self.resolve_account = cache(self._resolve_account)

    def encode_answers(
        self, valid_answers: Sequence[ParsedAnswer], location: str, item_key: int, *, swapped: bool
    ) -> dict[str, QuestionAnswer]:
        """Return `valid_answers` with label codes. If `swapped`, they refer to the pair in reverse order."""
        answers: dict[str, QuestionAnswer] = {}
        for question, choices, explanation, source in valid_answers:
            code = self._encoders[question].encode_answer(choices, location, item_key, swapped=swapped)
            if answers.setdefault(question, QuestionAnswer(code, explanation, source)).label != code:
                raise InputError(f"{location} has two answers to the question {question!r}. Keep one.")
        return answers

    def _resolve_account(self, name: str, email: str | None = None) -> tuple[str, str | None]:
        """Return the account id and e-mail address under which an annotator is stored. A stored id is reused."""
        name = normalize_text(parse_identifier(name, "an annotator"))
        email = email and normalize_text(email)
        if not email and re.fullmatch(r"\S+@\S+\.\S+", name):
            return name, name
        spellings = (name, strip_float_suffix(name), f"{name}.0")
        stored_spellings = (
            spelling for spelling in spellings if self.store.imports.has_account(self.server, spelling, email)
        )
        if account := next(stored_spellings, None):
            return account, email
        if not email and name in self._invited_names:  # a personal link's name is stored as the e-mail address
            return name, name
        return email or strip_float_suffix(name), email


class _AnswerEncoder:
    """Converts label spellings to label codes. `codes` has those of the question that `parser` reads."""

    def __init__(self, parser: LabelParser, codes: Mapping[str, str], items: ItemRepository) -> None:
        self.parser = parser
        self.task = parser.task
        self.items = items
        self.codes = codes
        # Another project's Label Studio export holds a secondary question's codes, which start with its name.
        self._codes_by_spelling = {} if parser.name == MAIN_QUESTION else {code: code for code in self.codes.values()}

    def encode_answer(self, choices: Choices, location: str, item_key: int, *, swapped: bool = False) -> str:
        """Return the code under which the ledger stores `choices`. `swapped` exchanges the sides of a pair."""
        codes = {self._encode_choice(choice, location, item_key) for choice in choices or ()}
        if swapped:
            swap_label = get_question(self.task).swap_label
            codes = {self.codes[swap_label(label)] for label, code in self.codes.items() if code in codes}
        return self.parser.join_labels(codes, location)

    def _encode_choice(self, choice: str, location: str, item_key: int) -> str:
        if code := self._codes_by_spelling.get(choice):
            return code
        options = self.items.get_items([item_key])[0].options if self.task.options else ()
        label = self.parser.find_label(choice, location, options)
        code = EMPTY_SELECTION if label == EMPTY_SELECTION and self.parser.is_multilabel else self.codes[label]
        if not options:
            self._codes_by_spelling[choice] = code
        return code
