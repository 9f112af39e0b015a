"""The tables and sentences of a model comparison, for the terminal and the report."""

from hjd_al.messages import CaptionedTable, format_annotator_count, format_count, format_estimate
from hjd_al.schemas import IntervalEstimate, ModelComparison, ModelScores
lazy from hjd_al.stats.alternative_annotator import MIN_ITEMS_PER_ANNOTATOR
lazy from hjd_al.stats.model_scores import MAX_EQUIVALENT_VOTES

_MAX_LISTED_NAMES = 6


def summarize_comparison(comparison: ModelComparison) -> list[str]:
    """Return the findings: the best model, its worth in votes, and which models could replace an annotator."""
    name, best = next(iter(comparison.models.items()))
    if best.against_label_shares["calibrated_log_loss"].high >= 0:
        sentences = ["No model predicts the votes clearly better than the overall label shares do."]
    else:
        verdict = "predicts the votes best" if len(comparison.models) > 1 else "beats the overall label shares"
        worth = f" Alone, it is worth {_format_worth(best.worth)} votes an item." if best.worth else ""
        sentences = [f"After calibration, {name} {verdict}.{worth}"]
        if similar_names := [
            other_name
            for other_name, model in comparison.models.items()
            if model.against_best and model.against_best["calibrated_log_loss"].low <= 0
        ]:
            sentences.append(f"Not clearly worse: {_format_names(similar_names)}.")
    if all(model.passes is None for model in comparison.models.values()):
        sentences.append(
            f"The alternative annotator test needs a person with {MIN_ITEMS_PER_ANNOTATOR} scored items that someone "
            "else answered too."
        )
    elif passing_names := [name for name, model in comparison.models.items() if model.passes]:
        sentences.append(
            f"{len(passing_names)} of {format_count(len(comparison.models), 'model')} could replace an annotator, by "
            f"the alternative annotator test: {_format_names(passing_names)}."
        )
    else:
        sentences.append("No model passes the alternative annotator test.")
    return sentences


def build_comparison_tables(comparison: ModelComparison) -> list[CaptionedTable]:
    tables = [_build_score_table(comparison), _build_difference_table(comparison)]
    if any(model.passes is not None for model in comparison.models.values()):
        tables.append(_build_test_table(comparison))
    return tables


def _build_score_table(comparison: ModelComparison) -> CaptionedTable:
    rows = [["", "items", "log-loss", "accuracy", "calibrated log-loss", "calibrated accuracy"]]
    rows += [
        [
            name,
            f"{model.items:,}",
            "-" if model.gives_plain_labels else f"{model.log_loss:.3f}",
            f"{model.accuracy:.1%}",
            f"{model.calibrated_log_loss:.3f}",
            f"{model.calibrated_accuracy:.1%}",
        ]
        for name, model in comparison.models.items()
    ]
    references = {
        "(overall label shares)": comparison.label_shares,
        "(the item's other votes)": comparison.other_votes,
        "(the annotators' ceiling)": comparison.ceiling,
    }
    rows += [
        [name, f"{scores.items:,}", "", "", f"{scores.log_loss:.3f}", f"{scores.accuracy:.1%}"]
        for name, scores in references.items()
        if scores
    ]
    legend = "Lower log-loss is better. Accuracy is the share of votes for the likeliest label."
    legend += " Calibration is fitted to the votes on other items."
    if comparison.ceiling:
        legend += " People disagree, so even each item's true split would only reach the ceiling, which is an estimate."
    if any(model.gives_plain_labels for model in comparison.models.values()):
        legend += " Plain labels have a log-loss only after calibration."
    caption = f"Against {format_count(comparison.votes, 'vote')} on {format_count(comparison.items, 'item')}"
    return CaptionedTable(caption, rows, legend)


def _build_difference_table(comparison: ModelComparison) -> CaptionedTable:
    best_name = next(iter(comparison.models))
    rows = [["", "worth in votes", "log-loss against label shares", f"against {best_name}"]]
    rows += [
        [
            name,
            _format_worth(model.worth) if model.worth else "-",
            format_estimate(model.against_label_shares["calibrated_log_loss"], "+"),
            format_estimate(model.against_best["calibrated_log_loss"], "+") if model.against_best else "-",
        ]
        for name, model in comparison.models.items()
    ]
    return CaptionedTable(
        "After calibration, with 95% intervals, paired by item",
        rows if len(comparison.models) > 1 else [row[:-1] for row in rows],
        "The worth is how many smoothed votes on an item come as close to the crowd's split as the model does with "
        "none. It needs items with several votes.",
    )


def _build_test_table(comparison: ModelComparison) -> CaptionedTable:
    rows = [["", "tested against", "winning rate", "advantage probability", ""]]
    rows += [[name, *_format_test_result(model)] for name, model in comparison.models.items()]
    return CaptionedTable(
        f"The alternative annotator test, at epsilon {comparison.epsilon:g}",
        rows,
        "Each person is left out in turn. The advantage probability is how often the model's label agrees with the "
        "other people at least as well as theirs does. The winning rate is the share of people to whom it loses "
        "significantly less than epsilon, and 0.50 passes. Passing means as good as one person, not as a crowd.",
    )


def _format_test_result(model: ModelScores) -> list[str]:
    if model.passes is None:
        return ["nobody", "-", "-", ""]
    return [
        format_annotator_count(model.tested_annotators),
        f"{model.winning_rate:.2f}",
        f"{model.advantage_probability:.2f}",
        "passes" if model.passes else "fails",
    ]


def _format_worth(worth: IntervalEstimate) -> str:
    value, low, high = (
        f"{count:.1f}" if count < MAX_EQUIVALENT_VOTES else f"over {MAX_EQUIVALENT_VOTES}"
        for count in (worth.value, worth.low, worth.high)
    )
    return f"{value} ({low} to {high})"


def _format_names(names: list[str]) -> str:
    omitted_count = len(names) - _MAX_LISTED_NAMES
    return ", ".join(names[:_MAX_LISTED_NAMES]) + (f" and {omitted_count} more" if omitted_count > 0 else "")
