"""The labelling task, and its items, votes and explanations."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, StringConstraints, model_validator

from hjd_al.util.text import normalize_text

MAX_LABELS = 200
MAX_FIELDS = 50
MAX_NAME_CHARS = 500
EXPORT_KEYS = ("id", "split", "round", "votes", "mjd", "mjd_interval", "explanations", "prediction")
MAIN_QUESTION = ""  # the name of the question in [task]
MAIN_QUESTION_ALIAS = "task"  # its name in files, options and output
LABEL_SEPARATOR = "|"
EMPTY_SELECTION = "[]"

NonEmptyText = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
ShortText = Annotated[NonEmptyText, StringConstraints(max_length=MAX_NAME_CHARS)]
QuestionKind = Literal["choice", "rating", "multi", "pair"]
ExplanationSource = Literal["human", "model"]
Split = Literal["train", "holdout"]
VoteKey = tuple[int, int, int]  # (item key, annotator key, annotation pass)


def format_heading(field: str) -> str:
    """Format a field name as a heading."""
    return field[0].upper() + field[1:].replace("_", " ")


def normalize_name(name: str) -> str:
    """Normalize a column or label name for comparison: case, spacing, underscores and Unicode form."""
    return normalize_text(name.replace("_", " "))


def join_selected_labels(selected_labels: Iterable[str]) -> str:
    """Encode any number of labels, or of label codes, as one answer string. A single label is unchanged."""
    return LABEL_SEPARATOR.join(sorted(set(selected_labels))) or EMPTY_SELECTION


def split_selected_labels(answer: str) -> list[str]:
    """Decode an answer string into its labels.

    Use it only for label codes and for the labels of a "multi" question. Other labels may contain `LABEL_SEPARATOR`.
    """
    return [] if answer == EMPTY_SELECTION else answer.split(LABEL_SEPARATOR)


class SettingsSection(BaseModel):
    """An immutable table of hjd-al.toml. An unknown key is a validation error."""

    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True, allow_inf_nan=False)


class Task(SettingsSection):
    """What the annotators are asked."""

    preset: Literal["nli"] | None = Field(
        None, description='"nli" selects prompts and an encoder made for natural language inference.'
    )
    kind: QuestionKind = Field(
        "choice", description='"choice" (one label), "rating" (a scale), "multi" (any labels) or "pair" (two texts).'
    )
    question: NonEmptyText = Field(description="Shown under every item.")
    fields: tuple[ShortText, ...] = Field(
        min_length=1, max_length=MAX_FIELDS, description="The text columns of an item, in the order shown."
    )
    labels: tuple[ShortText, ...] = Field(
        min_length=2, max_length=MAX_LABELS, description="The choices, in the order shown."
    )
    options: bool = Field(False, description="Each item brings its own options, and the labels are their positions.")
    descriptions: dict[str, str] = Field(
        default={}, description='What a label means, for annotators and models, as in { spam = "unwanted mail" }.'
    )
    guidelines: str = Field("", description="Markdown, shown on the labelling page and to the models.")

    @model_validator(mode="after")
    def _check_fields_and_labels(self) -> Self:
        for kind, names in (("fields", self.fields), ("labels", self.labels)):
            if len({normalize_name(name) for name in names}) < len(names):
                raise ValueError(f"{kind} must differ by more than case or spacing, but they are {list(names)}")
        for name in self.fields:
            if normalize_name(name) in map(normalize_name, [*EXPORT_KEYS, *self.option_columns]):
                raise ValueError(f"exports use the name {name!r}: call the field otherwise, and use `add --map`")
        if unknown_labels := set(self.descriptions) - set(self.labels):
            raise ValueError(f"descriptions has {sorted(unknown_labels)}, but the labels are {list(self.labels)}")
        if self.preset == "nli" and len(self.fields) != 2:
            raise ValueError("the nli preset needs two fields: the premise, then the hypothesis")
        if self.options and (self.preset or self.descriptions):
            raise ValueError("with options, the labels are positions: remove preset and descriptions")
        return self

    @property
    def option_columns(self) -> list[str]:
        """The name of the column that lists an item's options, then those of the columns with one option each."""
        return ["options", *(f"option_{label}" for label in self.labels)] if self.options else []

    def get_label_text(self, item: Item, label: str) -> str:
        """Return the item's option text for `label`, or `label` itself if items have no options."""
        return item.options[self.labels.index(label)] if self.options else label

    @cached_property
    def _labels_by_normalized_name(self) -> dict[str, str]:
        return {normalize_name(label): label for label in self.labels}

    def find_label(self, spelling: str) -> str | None:
        """Return the label that equals `spelling` after normalization, or None."""
        return self._labels_by_normalized_name.get(normalize_name(spelling))


NLI_PRESET: dict[str, Any] = {
    "preset": "nli",
    "question": "Given the premise, is the hypothesis true, undetermined or false?",
    "fields": ["premise", "hypothesis"],
    "labels": ["entailment", "neutral", "contradiction"],
    "descriptions": {"entailment": "true", "neutral": "undetermined", "contradiction": "false"},
    "guidelines": "Assume that the premise is true and that both sentences are about the same situation.\n"
    "Use everyday knowledge. People often disagree on these items, so give your own reading.",
}


@dataclass(frozen=True, slots=True)
class Item:
    """One data point to be labelled."""

    key: int  # row id in the store; 0 for an item that is not stored
    id: str
    texts: tuple[str, ...]  # one for each of the task's fields
    text_hash: int  # equal for copies of one text
    options: tuple[str, ...] = ()  # one for each label, where items have their own
    # The held-out split never divides a group. "" means no group; None means that the input file did not specify one.
    group: str | None = field(default=None, compare=False)

    @property
    def content(self) -> str:
        return " ".join(self.texts + self.options)


@dataclass(frozen=True, slots=True)
class Vote:
    """One annotator's answer to one question about one item. `item` and `annotator` are keys in the store."""

    item: int
    annotator: int
    label: str  # for a "multi" question, the selected labels as `join_selected_labels` encodes them
    explanation: str = ""
    explanation_source: ExplanationSource = "human"
    not_offered: tuple[str, ...] = ()  # labels that were added to the task after the vote was cast
    swapped: bool = False  # the annotator saw the two texts of a pair in reverse order
    is_top_up: bool = False  # it was requested because of the item's earlier votes
    annotation_pass: int = 1  # `reannotate` starts a new pass, whose votes supersede their annotators' earlier ones

    @property
    def key(self) -> VoteKey:
        return self.item, self.annotator, self.annotation_pass

    def to_explanation(self) -> Explanation:
        return Explanation(self.label, self.explanation, self.explanation_source, self.swapped)


def normalize_question_name(name: str | None) -> str:
    """Return the key by which questions are matched. An empty `name` refers to the main question."""
    return normalize_name(name or MAIN_QUESTION_ALIAS)


def format_pseudonym(annotator: int) -> str:
    """Return the annotator's pseudonym, which is the same in every export and report.

    Annotators are numbered in order of first appearance.
    """
    return f"annotator-{annotator}"


@dataclass(frozen=True, slots=True)
class Explanation:
    """The text that justifies a label, written by an annotator or generated by a model."""

    label: str
    text: str
    source: ExplanationSource
    # As in `Vote`. If true, a position word such as "the first" refers to the item's other text.
    swapped: bool = field(default=False, compare=False)


@dataclass(frozen=True, slots=True)
class VotedItem:
    """An item with all of its votes."""

    item: Item
    votes: tuple[Vote, ...]
    split: Split  # a copy of a held-out text is held out too
    round: int | None  # None for imported votes
    # A training item that was drawn at random, under `round.top_up = "auto"`, to get a number of votes that does not
    # depend on its text or its votes. It never has a top-up vote, and neither has a held-out item.
    in_fixed_sample: bool = False

    @property
    def unconditional_votes(self) -> tuple[Vote, ...]:
        """The votes that were requested regardless of any vote on this item: all of them, unless it got top-ups.

        A statistic that is not a likelihood is biased by the top-up votes, and unbiased on these. The result is empty
        if the annotators of the first votes were all excluded.
        """
        return tuple([vote for vote in self.votes if not vote.is_top_up])


def drop_top_up_votes(voted_items: Iterable[VotedItem]) -> list[VotedItem]:
    """Return the same items with only their `unconditional_votes`, also called their first votes.

    Compute label shares, agreement, leave-one-vote-out scores and comparisons of models from this result.
    """
    return [
        voted_item
        if len(votes := voted_item.unconditional_votes) == len(voted_item.votes)
        else replace(voted_item, votes=votes)
        for voted_item in voted_items
    ]
