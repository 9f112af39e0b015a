"""Messages on how the level of the judges and added scores moved the overall label shares."""

from collections.abc import Iterator

from hjd_al.messages import advice, format_percentage_points
from hjd_al.messages.quality import MODEL_NAMES, format_model_name
from hjd_al.schemas import JudgeLevel, UpdateSummary
from hjd_al.stats.annotator_sampling_error import DEFAULT_GUEST_COUNT, VOTES_PER_GUEST

_MIN_REPORTED_MOVE = 0.005  # a smaller move is within the Monte Carlo error of the MJDs


def describe_level(summary: UpdateSummary, *, for_card: bool = False) -> Iterator[str]:
    """Yield the largest move of a label's overall share, for `status` and for the card."""
    if not (level := summary.judge_level) or not level.sources:
        return
    label, shares = max(level.shares.items(), key=lambda entry: round(abs(entry[1].estimate - entry[1].votes), 9))
    move = abs(shares.estimate - shares.votes)
    line = f"The MJDs also draw on the overall label shares according to {_format_sources(level, for_card=for_card)}."
    if move < _MIN_REPORTED_MOVE:
        yield f"{line} That moved every label's mean share by less than half a point."
    else:
        yield (
            f"{line} That moved the mean share of “{label}” most, by {format_percentage_points(move)} points: "
            f"from {shares.votes:.1%} to {shares.estimate:.1%}, toward {shares.sources:.1%}."
        )


def describe_discrepancy(summary: UpdateSummary, *, for_card: bool = False) -> Iterator[str]:
    if not (level := summary.judge_level) or not level.differs:
        return
    label, shares = max(level.shares.items(), key=lambda entry: round(abs(entry[1].sources - entry[1].votes), 9))
    line = (
        f"The annotators and {_format_sources(level, for_card=for_card)} differ by more than chance: they give "
        f"“{label}” a mean share of {shares.votes:.1%} and {shares.sources:.1%}. "
        "Either the annotators are unusual, or the model is biased."
    )
    if not for_card:
        guests = summary.team and summary.team.guests
        guest_count = guests.people if guests else DEFAULT_GUEST_COUNT
        as_guests = advice.can_invite_guests(summary.vote_sources)
        line += (
            f" To find out, {advice.describe_new_annotators(guest_count, VOTES_PER_GUEST, as_guests=as_guests)}. "
            f"{advice.describe_annotator_command(VOTES_PER_GUEST, as_guests=as_guests)} "
            "To rely on your annotators alone, set `estimator.use_judge_level = false`."
        )
    yield line


def describe_level_details(summary: UpdateSummary) -> Iterator[str]:
    if not (level := summary.judge_level):
        return
    if not level.sources:
        yield (
            "No judge or added scores informed the overall label shares. That takes probabilities, not plain labels, "
            "that follow your votes closely on at least 30 items."
        )
        return
    label_texts = (
        f"“{label}” {shares.votes:.1%}, {shares.sources:.1%} and {shares.estimate:.1%}"
        for label, shares in level.shares.items()
    )
    yield (
        f"The mean shares by the votes, by {_format_sources(level)} and in the MJDs are: {'; '.join(label_texts)}. "
        f"The difference between the first two has a p-value of {level.p_value:.2g}."
    )


def _format_sources(level: JudgeLevel, *, for_card: bool = False) -> str:
    """The card is public, so it omits the names that the user gave to added scores."""
    names = (
        "another model's scores" if for_card and name not in MODEL_NAMES else format_model_name(name)
        for name in level.sources
    )
    return " and ".join(dict.fromkeys(names))
