"""Settings of rounds, the budget, the backend, the held-out split and item selection."""

import math
from contextlib import suppress
from typing import Any, Literal, Self

from pydantic import Field, ValidationError, ValidatorFunctionWrapHandler, field_validator, model_validator

from hjd_al.config.model_sets import PLUGIN_PREFIX, SENTENCE_MODEL
from hjd_al.task import SettingsSection

# The keys of `BUILT_IN_SELECTORS`, which is in a higher layer.
SELECTOR_NAMES = ("explanation", "content", "random", "least-confidence", "coverage")
TARGET_LABEL_SELECTOR = "target-label"  # built in too, but it needs `selector.label`
_MAX_VOTES = 1000
_MAX_TOP_UP_SHARE = 0.9
_DEFAULT_MIN_VOTES = 2  # so that no published item rests on one annotator


class RoundSettings(SettingsSection):
    """What one round asks for."""

    size: int = Field(50, ge=1, le=100_000, description="How many items a round sends out, with the held-out ones.")
    votes: int | float = Field(
        3,
        ge=1,
        le=_MAX_VOTES,
        description='How many different people vote on each item. With top_up = "auto" it is the mean, such as 2.5.',
    )
    top_up: int | float | Literal["auto"] = Field(
        0,
        description='"auto" spends votes where they reduce the expected error most. A number is the share of a '
        "round's votes that go to earlier items.",
    )
    min_votes: int | None = Field(
        None,
        ge=1,
        description='With top_up = "auto", the votes that every item gets. The default is 2, or round.votes if less.',
    )
    max_votes: int | None = Field(
        None, ge=1, le=_MAX_VOTES, description="The most votes that top-ups take an item to. The default is no limit."
    )

    @field_validator("votes", mode="wrap")
    @classmethod
    def _check_votes(cls, value: Any, parse: ValidatorFunctionWrapHandler) -> int | float:
        with suppress(ValidationError):
            votes = parse(value)
            return int(votes) if votes == int(votes) else float(votes)
        raise ValueError(f"it must be a number from 1 to {_MAX_VOTES}")

    @field_validator("top_up", mode="wrap")
    @classmethod
    def _check_top_up(cls, value: Any, parse: ValidatorFunctionWrapHandler) -> Any:
        with suppress(ValidationError):
            if (top_up := parse(value)) == "auto" or 0 <= top_up <= _MAX_TOP_UP_SHARE:
                return top_up
        raise ValueError(f'it must be "auto" or a number from 0 to {_MAX_TOP_UP_SHARE}')

    @model_validator(mode="after")
    def _check_vote_bounds(self) -> Self:
        if not self.is_adaptive and self.votes != self.fixed_votes:
            raise ValueError(f'round.votes = {self.votes} is a mean: set round.top_up = "auto", or use a whole number')
        if self.min_votes is not None and self.min_votes > self.votes:
            raise ValueError(f"round.min_votes = {self.min_votes} must not exceed round.votes = {self.votes}")
        if self.max_votes is not None and self.max_votes < self.votes:
            raise ValueError(f"round.max_votes = {self.max_votes} must not be below round.votes = {self.votes}")
        return self

    @property
    def is_adaptive(self) -> bool:
        """Whether `votes` is a mean, and the expected error reduction allocates the votes above `initial_votes`."""
        return self.top_up == "auto"

    @property
    def fixed_votes(self) -> int:
        """`votes` rounded up: the vote count of an item that is exempt from adaptive allocation."""
        return math.ceil(self.votes)

    @property
    def initial_votes(self) -> int:
        """The number of votes that a new training item outside the fixed sample is sent for."""
        return (self.min_votes or min(_DEFAULT_MIN_VOTES, int(self.votes))) if self.is_adaptive else self.fixed_votes


class BudgetSettings(SettingsSection):
    """When the campaign ends."""

    votes: int | None = Field(
        None, ge=0, description="The most votes to ask for. By default, rounds go on until no item is left."
    )
    target_error: float | None = Field(
        None,
        gt=0,
        lt=100,
        description="In percentage points. The campaign ends once the MJDs' expected error is this low.",
    )


class BackendSettings(SettingsSection):
    """Where the items meet annotators."""

    kind: Literal["studio", "files"] = Field(
        "studio", description='"studio" (Label Studio) or "files" (a table for each round, for any other platform).'
    )


class HoldoutSettings(SettingsSection):
    """Random items that the predictor never learns from, so that it can be tested on them."""

    share: float = Field(
        0.15,
        ge=0,
        le=0.5,
        description="The share of the items sent that are held out. Early rounds get more. It may be 0.",
    )
    votes: int | None = Field(
        None, ge=1, le=_MAX_VOTES, description="How many people vote on each held-out item. The default is round.votes."
    )


class SelectorSettings(SettingsSection):
    """How the items of a round are chosen."""

    kind: str = Field(
        "explanation",
        description='"explanation", "content", "random", "least-confidence", "coverage" or "target-label".',
    )
    label: str | None = Field(None, description='The label whose items "target-label" looks for.')
    question: str | None = Field(
        None, description="The further question that has that label. The default is the one in [task]."
    )
    model: str = Field(
        SENTENCE_MODEL, min_length=1, description="The sentence-transformers model that measures how similar texts are."
    )
    candidates: int | None = Field(
        None,
        ge=1,
        description="The most items that are ranked for a round. The default is 20,000 for selectors that go by "
        "similarity, and 1,000 for the others.",
    )

    @field_validator("kind")
    @classmethod
    def _check_kind(cls, kind: str) -> str:
        names = (*SELECTOR_NAMES, TARGET_LABEL_SELECTOR)
        if kind not in names and not kind.startswith(PLUGIN_PREFIX):
            raise ValueError(f"it must be one of {', '.join(names)}, or {PLUGIN_PREFIX}NAME")
        return kind
