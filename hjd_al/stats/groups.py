"""Comparisons of annotator groups with the annotator as the sampling unit, and disclosure control for groups."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from itertools import compress

import numpy as np
from scipy.special import stdtrit
lazy from scipy.stats import hypergeom

from hjd_al.schemas import GroupComparison, GroupStats, IntervalEstimate
from hjd_al.stats.linear_mixed_model import LabelBiasModel
from hjd_al.stats.metrics import build_proportion_interval
from hjd_al.util.arrays import Floats, Mask

MIN_DISCLOSED_GROUP_SIZE = 3  # in a group of two, each member could infer the other's votes
MIN_COMPARED_GROUP_SIZE = 2
_DISPARITY_LEVEL = 0.05


def find_disclosable_groups(group_by_annotator: Mapping[int, str], annotators: Collection[int]) -> set[str]:
    """Return the groups that may be named in published output which contains the votes of `annotators`.

    The votes of those outside the named groups follow by subtraction, so their number must also be 0 or large enough.
    """
    sizes = Counter(group_by_annotator[annotator] for annotator in annotators if annotator in group_by_annotator)
    large_groups = sorted((size, group) for group, size in sizes.items() if size >= MIN_DISCLOSED_GROUP_SIZE)
    remainder = len(annotators) - sum(size for size, _ in large_groups)
    return {group for _, group in (large_groups[1:] if 0 < remainder < MIN_DISCLOSED_GROUP_SIZE else large_groups)}


def find_overflagged_groups(groups: Sequence[str], is_flagged: Sequence[bool]) -> list[tuple[str, int, int]]:
    """Return (group, flagged count, size) for each group that is flagged more often than everyone else.

    The arguments have an entry for each annotator, with "" for no group. Each group gets a one-sided Fisher test, and
    the discrete Bonferroni correction of Westfall and Wolfinger holds the error rate over all groups at 5%.
    """
    sizes = Counter(filter(None, groups))
    flagged = Counter(compress(groups, is_flagged))
    if not (sizes and flagged):
        return []
    counts = np.arange(min(flagged.total(), max(sizes.values())) + 1)
    tails = hypergeom.sf(counts - 1, len(groups), flagged.total(), np.array(list(sizes.values()))[:, None])
    return [
        (group, flagged[group], size)
        for (group, size), tail in zip(sizes.items(), tails, strict=True)
        if flagged[group] > 1
        and np.where(tails <= tail[flagged[group]] * (1 + 1e-9), tails, 0).max(1).sum() <= _DISPARITY_LEVEL
    ]


def compare_groups(
    model: LabelBiasModel,
    indicators: Floats,
    group_by_annotator: Mapping[int, str],
    labels: tuple[str, ...],
    *,
    exclusive: bool = True,
) -> GroupComparison:
    """Estimate each group's label shares on the voted items, and its difference from the rest by Welch's interval.

    The differences have a Bonferroni correction, so that their joint coverage over all groups and labels is 95%.
    `indicators` has shape (n_votes, n_labels), and `exclusive` means that a vote has exactly one label.
    """
    effects = model.estimate_least_squares()
    shares = indicators.mean(0) - model.by_annotator.sum(1) @ effects / len(indicators) + effects
    groups = np.array([group_by_annotator.get(annotator, "") for annotator in model.annotators.tolist()], dtype=object)
    sizes = Counter(groups[groups != ""].tolist())
    names = sorted(name for name, size in sizes.items() if size >= MIN_COMPARED_GROUP_SIZE)
    # Two groups, or two mutually exclusive labels, give the same test twice.
    test_count = (1 if exclusive and len(labels) == 2 else len(labels)) * (1 if len(sizes) == 2 else len(names))
    stats_by_group = {}
    for name in names:
        in_group = groups == name
        in_rest = (groups != name) & (groups != "")
        margins = stdtrit(sizes[name] - 1, 0.975) * shares[in_group].std(0, ddof=1) / np.sqrt(sizes[name])
        group_shares = [
            build_proportion_interval(*estimate, sizes[name])
            for estimate in zip(shares[in_group].mean(0), margins, strict=True)
        ]
        difference = _estimate_group_difference(model, shares, in_group, in_rest, 1 - 0.025 / test_count)
        stats_by_group[name] = GroupStats(
            people=sizes[name],
            shares=dict(zip(labels, group_shares, strict=True)),
            difference=dict(zip(labels, difference, strict=True)) if difference else None,
            differs=any(estimate.excludes_zero for estimate in difference),
        )
    return GroupComparison(groups=stats_by_group, alone=len(sizes) - len(names))


def add_mean_ratings(
    comparison: GroupComparison,
    model: LabelBiasModel,
    positions: Floats,
    group_by_annotator: Mapping[int, str],
    bounds: tuple[float, float],
) -> None:
    """Set each group's mean rating and its difference from the rest, by the method of `compare_groups`.

    `model` is fitted to `positions`, shape (n_votes, 1), which are the ratings mapped from `bounds` to [0, 1].
    """
    lowest, highest = bounds

    def rescale_estimate(estimate: IntervalEstimate, offset: float) -> IntervalEstimate:
        return IntervalEstimate(**{name: offset + (highest - lowest) * value for name, value in estimate})

    rated_groups = compare_groups(model, positions, group_by_annotator, ("mean",)).groups
    for name in rated_groups.keys() & comparison.groups.keys():
        stats, rated = comparison.groups[name], rated_groups[name]
        stats.mean = rescale_estimate(rated.shares["mean"], lowest)
        stats.mean_difference = rescale_estimate(rated.difference["mean"], 0) if rated.difference else None
        stats.differs |= rated.differs


def _estimate_group_difference(
    model: LabelBiasModel, shares: Floats, in_group: Mask, in_rest: Mask, level: float
) -> list[IntervalEstimate]:
    """Return Welch's interval for each label's difference in the (n_annotators, n_labels) `shares`.

    The list is empty if too few other annotators have the attribute, or if no shared items link them to the group.
    """
    if (
        in_rest.sum() < MIN_COMPARED_GROUP_SIZE
        or (noise_variance := model.compute_noise_variance(in_group / in_group.sum() - in_rest / in_rest.sum())) is None
    ):
        return []
    sizes = np.array([[in_group.sum()], [in_rest.sum()]])
    variances = np.stack([shares[in_group].var(0, ddof=1), shares[in_rest].var(0, ddof=1)])
    # A few annotators can be alike by chance, so the pooled variance is a lower bound for both sides.
    mean_variances = np.maximum(variances, ((sizes - 1) * variances).sum(0) / (sizes.sum() - 2) + 1e-18) / sizes
    degrees_of_freedom = np.square(mean_variances.sum(0)) / (np.square(mean_variances) / (sizes - 1)).sum(0)
    margins = stdtrit(degrees_of_freedom, level) * np.sqrt(np.maximum(mean_variances.sum(0), noise_variance))
    return build_difference_intervals(shares[in_group].mean(0) - shares[in_rest].mean(0), margins)


def build_difference_intervals(differences: Floats, margins: Floats) -> list[IntervalEstimate]:
    """Return intervals for (n_labels,) `differences` of two shares and their `margins`, clipped to [-1, 1]."""
    rows = np.clip(np.stack([differences, differences - margins, differences + margins], axis=1), -1, 1)
    return [IntervalEstimate(value=value, low=low, high=high) for value, low, high in rows.tolist()]
