"""Format evaluations, simulations, annotator statistics and diagnostics as text tables."""

from itertools import batched

from hjd_al.messages import describe_gain, format_count, format_estimate, format_percent_estimate
from hjd_al.messages.campaign import describe_annotator_flags
lazy from hjd_al.messages.simulation import build_simulation_table
lazy from hjd_al.schemas import (
    AnnotatorReport,
    DiagnosticReport,
    EvaluationResult,
    FlagDisparity,
    IntervalEstimate,
    LabelScores,
    SimulationResult,
)

_METRIC_HEADINGS = {
    "kl": "KL",
    "js_distance": "JS distance",
    "tvd": "TVD",
    "cross_entropy": "cross-entropy",
    "distance_correlation": "D.Corr",
    "weighted_f1": "weighted F1",
    "wasserstein": "Wasserstein",
    "mean_error": "error of the mean",
}
_METRICS_PER_TABLE = 3


def format_evaluation(result: EvaluationResult) -> str:
    lines = _format_mjd_scores(result, result.kl_gain) if result.kl_gain else []
    if predictor := result.predictor:
        lines += [
            *([""] if lines else []),
            f"The predictor, on {format_count(predictor.items, 'item')} without votes here. "
            "Brackets hold 95% intervals.",
            *_format_metric_tables(predictor.methods),
            f"Against the overall label shares, it {describe_gain('KL', predictor.kl_gain)}.",
            f"Its likeliest answer is the crowd's in {format_percent_estimate(predictor.accuracy)} of the cases.",
            *_format_label_scores(predictor.labels),
        ]
        if predictor.coverage is not None:
            source_counts = ", ".join(f"{name} {count:,}" for name, count in predictor.items_by_source.items())
            lines += [
                f"Its 90% intervals hold {predictor.coverage:.0%} of the crowd's shares.",
                f"Items scored by each source: {source_counts}.",
            ]
    if result.reading:
        lines.append(result.reading)
    if result.own_votes:
        lines.append(f"Left out of the crowd: {format_count(result.own_votes, 'vote')} that the project has too.")
    if result.unscored:
        lines.append(
            f"Not scored: {format_count(result.unscored, 'item')} of the crowd, for lack of a text, an estimate or "
            "another person's vote, or as copies or in a group that the predictor learnt from."
        )
    return "\n".join(lines)


def _format_mjd_scores(result: EvaluationResult, kl_gain: IntervalEstimate) -> list[str]:
    lines = [
        f"{format_count(result.items, 'item')} with {result.votes_per_item:.2g} votes each. "
        "Brackets hold 95% intervals.",
        *_format_metric_tables(result.methods),
        "KL measures how far an estimate is from the crowd's split, and 0 is a perfect match. Smoothed votes are the "
        "votes pulled toward the overall label shares.",
        "The KL and cross-entropy of raw votes depend on an arbitrary floor (1e-10), so compare with smoothed votes.",
        f"Against the best smoothing, the MJD {describe_gain('KL', kl_gain)}.",
    ]
    if result.worth:
        lines.append(
            f"Your {result.votes_per_item:.2g} votes an item are worth {result.worth:.1f}: without hjd-al, it would "
            "take that many, drawn from this crowd and smoothed, to come as close to it."
        )
    if result.coverage is not None:
        lines.append(f"The 90% intervals hold the crowd's share for {result.coverage:.0%} of item-label pairs.")
    return lines + _format_label_scores(result.labels)


def _format_label_scores(scores_by_label: dict[str, LabelScores]) -> list[str]:
    rows = [
        [
            label,
            f"{scores.correct:,} of {scores.items:,}",
            format_percent_estimate(scores.recall),
            format_percent_estimate(scores.precision),
        ]
        for label, scores in scores_by_label.items()
    ]
    legend = (
        "Recall is the share of the crowd's items of a label that get it as their likeliest answer. Precision is how "
        "often that answer is the crowd's. Items on which the crowd ties are left out."
    )
    return ["", *format_table([["label", "found", "recall", "precision"], *rows]), legend]


def _format_metric_tables(methods: dict[str, dict[str, IntervalEstimate]]) -> list[str]:
    lines = [""]
    metric_keys = [key for key in _METRIC_HEADINGS if key in next(iter(methods.values()))]
    for keys in batched(metric_keys, _METRICS_PER_TABLE, strict=False):
        rows = [[name, *(format_estimate(estimates[key]) for key in keys)] for name, estimates in methods.items()]
        lines += [*format_table([["", *(_METRIC_HEADINGS[key] for key in keys)], *rows]), ""]
    return lines


def format_simulation(result: SimulationResult) -> str:
    heading = (
        f"{format_count(result.trials, 'paired trial')} of {format_count(result.rounds, 'round')} "
        f"with {format_count(result.round_size, 'item')}, from a pool of {result.pool_items:,}. "
        f"The predictor is scored on {format_count(result.test_items, 'other item')}."
    )
    if result.team:
        annotator_note = f"In each trial, all votes come from one team of {result.team:,}, drawn from the crowd."
    elif result.has_annotators:
        annotator_note = "Votes come from the whole crowd. A small team would do worse: --team N rehearses one."
    else:
        annotator_note = (
            "The crowd names no annotators, so each vote counts as a new person's. A small team would do worse."
        )
    comparison = "an allocation is better than uniform" if result.allocations else "a selector is better than random"
    note = f"Brackets hold 95% intervals over the trials. Below 0%, {comparison}."
    return "\n".join(
        [
            heading,
            annotator_note,
            "",
            *format_table(build_simulation_table(result)),
            "",
            f"{note} {result.reading}".strip(),
        ]
    )


def format_annotator_table(result: AnnotatorReport) -> str:
    if not result.people:
        return "Nobody has answered yet."
    rows = [["pseudonym", "name", "votes", "skips", "seconds a vote", "agreement", ""]]
    rows += [
        [
            annotator.pseudonym,
            annotator.name,
            f"{annotator.votes:,}",
            format_percent_estimate(annotator.skip_share),
            _format_seconds(annotator.seconds),
            format_percent_estimate(annotator.agreement),
            describe_annotator_flags(annotator),
        ]
        for annotator in result.people
    ]
    no_alpha = "undefined, because everyone chose one label" if result.is_unanimous else "too few items have two votes"
    alpha_text = format_estimate(result.alpha) if result.alpha else no_alpha
    lines = [
        *format_table(rows),
        "",
        f"Krippendorff's alpha ({result.alpha_kind}): {alpha_text}. "
        "It is 1 if everyone agrees, and 0 if they agree no more than by chance. Brackets hold 95% intervals.",
    ]
    if any(annotator.flags and not annotator.excluded for annotator in result.people):
        lines.append(
            "Nobody is dropped automatically. Look at their votes first, in `hjd-al report`; "
            "`hjd-al exclude WHO` can be undone."
        )
    return "\n".join([*lines, *map(_format_disparity, result.flag_disparities)])


def _format_disparity(disparity: FlagDisparity) -> str:
    subject = "Flags" if disparity.cause == "flags" else "Failed attention checks"
    return (
        f"{subject} fall unevenly by {disparity.attribute}: on {disparity.flagged:,} of {disparity.people:,} people in "
        f"the group {disparity.group!r}, and on {disparity.others_flagged:,} of {disparity.others:,} others. "
        "Excluding them could remove that group's view from the results."
    )


def format_diagnostics(result: DiagnosticReport) -> str:
    return "\n".join(f"{check.state:8}{check.name}: {check.detail}" for check in result.checks)


def _format_seconds(median: IntervalEstimate | None) -> str:
    return f"{median.value:.1f} ({median.low:.1f} to {median.high:.1f})" if median else "-"


def format_table(rows: list[list[str]]) -> list[str]:
    """Return one indented line per row, with left-aligned columns."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        "  " + "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip() for row in rows
    ]
