"""The result of `annotators`."""

from typing import Literal

from hjd_al.schemas.base import IntervalEstimate, ResultModel
from hjd_al.schemas.guidelines import GuidelineChange, VoteGroupStats

AnnotatorFlag = Literal["random", "one label", "too fast"]


class AnnotatorStats(ResultModel):
    """Statistics of one annotator.

    Attributes:
        flags: The signs of careless voting that were detected.
        leaning: The annotator effect by label: the annotator's label share minus the average annotator's on the same
            items, shrunk toward 0.
    """

    pseudonym: str
    name: str
    votes: int
    skips: int
    skip_share: IntervalEstimate
    seconds: IntervalEstimate | None  # median duration of a vote
    agreement: IntervalEstimate | None  # fraction of the other votes on their items that equal theirs
    flags: list[AnnotatorFlag]
    own_view: bool  # they disagree with the others often, but consistently
    excluded: bool
    shares: dict[str, float] | None = None  # the label shares of their own votes
    leaning: dict[str, IntervalEstimate] | None = None
    attributes: dict[str, str] = {}


class GroupStats(ResultModel):
    """The label shares of one group of `people` annotators. `differs` says whether a difference is significant."""

    people: int
    shares: dict[str, IntervalEstimate]  # on the voted items, with equal weight for each annotator
    difference: dict[str, IntervalEstimate] | None  # relative to the other annotators who have the attribute
    differs: bool
    mean: IntervalEstimate | None = None  # the mean rating; None for other kinds of question
    mean_difference: IntervalEstimate | None = None  # in scale units, relative to the same annotators as `difference`


class DivisiveItem(ResultModel):
    """An item on which `group` is further from the other annotators with the attribute than it usually is."""

    id: str
    group: str
    votes: dict[str, int]  # the group's, by label
    other_votes: dict[str, int]
    p_value: float  # corrected for the item's groups and labels, but not for the number of items


class GroupComparison(ResultModel):
    """The groups of annotators that one attribute defines."""

    groups: dict[str, GroupStats]  # by the attribute's value
    alone: int  # the number of groups with a single annotator, which `groups` omits
    divisive_items: list[DivisiveItem] = []  # at a false discovery rate of 5%, the most significant first
    tested_items: int = 0  # items with enough votes from the groups to be listed in `divisive_items`


class FlagDisparity(ResultModel):
    """A group of annotators that is flagged significantly more often than the others.

    `flagged` of the group's `people` annotators are flagged, against `others_flagged` of `others` outside it.
    """

    attribute: str
    group: str
    cause: Literal["flags", "attention checks"]
    flagged: int
    people: int  # annotators in the group who could have been flagged
    others_flagged: int
    others: int


class AnnotatorReport(ResultModel):
    """The result of `annotators`. `people` has one entry for each annotator."""

    people: list[AnnotatorStats]
    alpha: IntervalEstimate | None  # Krippendorff's alpha of the included votes
    alpha_kind: str = "nominal"
    is_unanimous: bool = False  # all votes that count give the same answer, so there is no alpha
    groups: dict[str, GroupComparison] = {}  # by attribute
    flag_disparities: list[FlagDisparity] = []
    rounds: list[VoteGroupStats] = []
    guideline_versions: list[VoteGroupStats] = []
    guideline_changes: list[GuidelineChange] = []
