"""Settings of annotator limits and of the paid study."""

import math
from typing import Annotated, Self

from pydantic import Field, StringConstraints, field_validator, model_validator

from hjd_al.task import NonEmptyText, SettingsSection, ShortText
from hjd_al.util.urls import is_valid_server_url

PROLIFIC_PARAMETER = "PROLIFIC_PID"


class AnnotatorSettings(SettingsSection):
    """Limits for each person. Only the private server can enforce them."""

    max_votes: int | None = Field(
        None, ge=1, description="The most votes from one person, unless their link or the study has its own number."
    )
    idle_minutes: float = Field(
        10, gt=0, le=10_000, description="How long unanswered items are held for someone before others get them."
    )


class ParticipantQuestionSettings(SettingsSection):
    # The attribute that stores the answer. A bounded repetition of \w would take 25 ms to compile.
    name: Annotated[str, StringConstraints(pattern=r"^\w[\w -]*$", max_length=50)]
    text: NonEmptyText
    choices: tuple[ShortText, ...] = Field(min_length=1, max_length=300)


class AttentionCheckSettings(SettingsSection):
    text: NonEmptyText  # shown in each of the item's fields
    answer: NonEmptyText  # for the main question: a label, or several labels encoded as in a vote file
    options: tuple[NonEmptyText, ...] = ()  # only if items have their own options


class CrowdSettings(SettingsSection):
    """A paid study on the private server. It is open once `places` is above 0."""

    places: int = Field(0, ge=0, description="How many people can complete the study.")
    items: int = Field(
        20, ge=1, le=1000, description="How many items each participant answers, not counting attention checks."
    )
    skip_share: float = Field(
        0.2, ge=0, le=1, description="The share of their items that a participant may skip, rounded up. 1 is no limit."
    )
    guests: bool = Field(
        False, description="Whether participants get only items that already have all the team's votes."
    )
    id_parameter: str = Field(
        PROLIFIC_PARAMETER,
        pattern=r"^[\w.-]+$",
        description="The parameter of the study's link that carries the participant's id.",
    )
    consent: str = Field("", description="The text that participants agree to before they start.")
    questions: tuple[ParticipantQuestionSettings, ...] = Field(
        (),
        description='Questions about the participant, as in [{ name = "age", text = "Your age?", choices = ["18-39", '
        '"40+"] }].',
    )
    checks: tuple[AttentionCheckSettings, ...] = Field(
        (), description='Attention checks, as in [{ text = "Please choose the answer no.", answer = "no" }].'
    )
    code: str = Field("", description="The completion code that is shown at the end.")
    redirect: str = Field("", description="The address to go to at the end. {id} stands for the participant's id.")

    @property
    def max_skips(self) -> int | None:
        """The skips allowed for each participant, or None for no limit. A limit leaves at least one item to answer."""
        return None if self.skip_share == 1 else min(math.ceil(round(self.skip_share * self.items, 9)), self.items - 1)

    @field_validator("id_parameter")
    @classmethod
    def _check_parameter(cls, name: str) -> str:
        if name == "key":
            raise ValueError('the link has a "key" of its own, so choose another name')
        return name

    @field_validator("redirect")
    @classmethod
    def _check_redirect(cls, url: str) -> str:
        if url and not is_valid_server_url(url):
            raise ValueError("it must be an address that begins with https://")
        return url

    @model_validator(mode="after")
    def _check_study_fields_and_question_names(self) -> Self:
        if self.places and not self.consent.strip():
            raise ValueError("a study needs the text that participants agree to: set crowd.consent")
        if self.places and not (self.code or self.redirect):
            raise ValueError("participants need a way to show that they finished: set crowd.code or crowd.redirect")
        if len({question.name for question in self.questions}) < len(self.questions):
            raise ValueError("two of crowd.questions have the same name: rename one")
        return self
