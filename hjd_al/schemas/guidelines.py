"""Comparisons of rounds and of versions of the guidelines."""

from hjd_al.schemas.base import IntervalEstimate, ResultModel


class VersionDifference(ResultModel):
    """A newer version of the guidelines minus an earlier one. The 95% intervals hold for all labels together."""

    items: int  # under the version that has fewer
    shares: dict[str, IntervalEstimate]  # by label, for the labels that both versions offered
    mean: IntervalEstimate | None = None  # of a rating
    differs: bool  # some interval excludes 0


class GuidelineChange(ResultModel):
    """The comparison of an earlier `version` of the guidelines with `newer_version`.

    Attributes:
        votes: The number of votes of `version` that still count.
        gap: The difference on all items of the two versions. None if either has too few.
        effect: The difference on the items that were answered under both. None if there are too few.
        is_measured: Whether `effect` rests on reannotated items, or is at least as precise as `gap`.
        is_adjusted: Whether the MJDs adjust these votes for the effect, instead of pooling them.
        round_to_reannotate: The round whose items would measure the effect, if that is advised.
    """

    version: int
    newer_version: int
    votes: int
    gap: VersionDifference | None
    effect: VersionDifference | None
    is_measured: bool
    is_adjusted: bool
    round_to_reannotate: int | None


class VoteGroupStats(ResultModel):
    """The first votes of one round or of one version of the guidelines, including those that were later superseded."""

    number: int | None  # of the round or the version; None for imported votes
    rounds: list[int]
    guideline_versions: list[int]
    items: int
    votes: int
    annotators: int
    alpha: IntervalEstimate | None  # Krippendorff's
    shares: dict[str, float]  # by label, for the labels that were offered
    mean: float | None = None  # of a rating
