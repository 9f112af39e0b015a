"""Schemas that hjd-al and the access-control app exchange. The app never interprets an answer's content."""

from typing import Any

from pydantic import BaseModel

from hjd_al.backends.label_studio.server_app.slot_policy import SlotPolicy
from hjd_al.config.annotator_settings import AnnotatorSettings, CrowdSettings


class PersonalLink(BaseModel):
    key_digest: str
    votes: int | None


class AttentionCheck(BaseModel):
    data: dict[str, Any]  # task data
    expected: str  # returned with the answer, so that editing the checks does not change who passed


class StudyPolicy(BaseModel):
    key_digest: str
    settings: CrowdSettings
    checks: list[AttentionCheck]
    preview_key_digest: str = ""
    released: frozenset[int] = frozenset()  # see `SlotPolicy.released_ids`


class Policy(BaseModel):
    """The access policy of one Label Studio project. Users are identified by name, stored as their email."""

    annotators: AnnotatorSettings = AnnotatorSettings()
    links: dict[str, PersonalLink] = {}
    guests: frozenset[str] = frozenset()  # guests with a personal link, including revoked ones
    barred: frozenset[str] = frozenset()  # revoked or excluded
    erased: frozenset[str] = frozenset()  # digests of names
    study: StudyPolicy | None = None
    guest_votes: int = 0  # maximum total of guest votes, including those already cast
    retired: frozenset[int] = frozenset()  # ids of tasks that accept no more answers
    superseded: frozenset[int] = frozenset()  # retired tasks of reannotated items, whose answers are no longer shown
    round_starts: list[int] = []  # the first task id of each round, ascending
    # Tasks with higher ids still have the project's default overlap, and are withheld. Never decreases.
    last_sized_task: int | None = None
    more_rounds: bool | None = None  # None before the first round, and in the review project

    @property
    def slot_policy(self) -> SlotPolicy:
        idle_timeout_seconds = 60 * self.annotators.idle_minutes
        if self.study is None:
            return SlotPolicy(0, idle_timeout_seconds)
        return SlotPolicy(self.study.settings.places, idle_timeout_seconds, self.study.released)


class ScheduledCheck(AttentionCheck):
    after: int  # shown once the participant has answered this many items
    annotation: dict[str, Any] | None = None


class ParticipantRecord(BaseModel):
    """One submission."""

    account: str  # the id of the Label Studio user
    name: str
    id: str  # the participant id from the recruitment platform
    guest: bool
    minutes: float
    finished: bool
    about: dict[str, str]
    checks: list[ScheduledCheck]
    submission_id: int
    study_id: str
    session_id: str
    votes: int
    skips: int
    active: bool  # unfinished, and holds a slot
    withdrawn: bool
