"""Messages on the quality of one question's estimates, what limits it, and what would improve it."""

from collections.abc import Iterator

from hjd_al.messages import advice, describe_gain, format_annotator_count, format_count, format_percentage_points
from hjd_al.schemas import HEAD_PREFIX, CrossValidation, HeldOutQuality, IntervalEstimate, MJDPrecision, UpdateSummary
from hjd_al.stats import significance
from hjd_al.stats.error_forecast import (
    forecast_error_from_kl,
    forecast_error_from_reduction,
    forecast_kl,
    forecast_kl_with_guests,
)

_EXTRA_VOTES_PER_ITEM = 2  # assumed by the forecast
_MIN_TEAM_ERROR_SHARE = 0.05  # of the KL; a smaller share changes the error by under 2.5%
_DEFAULT_MODEL_NAMES = {
    "judge": "the judge",
    "encoder": "the text encoder",
    "characters": "the spelling model",
    "comparison": "the comparison of the fields",
}
MODEL_NAMES = _DEFAULT_MODEL_NAMES | {
    "second_judge": "the second judge",
    "judge (stated)": "the judge's stated split",
    "second_judge (stated)": "the second judge's stated split",
    "explanations": "the explanations",
}


def describe_terms(summary: UpdateSummary) -> str:
    is_team = summary.population == "team"
    line = (
        "Each item with votes gets an MJD (model judgment distribution): the estimate of how "
        f"{'your whole team' if is_team else 'a large crowd of people like your annotators'} would split on it."
    )
    return f"{line} The predictor guesses that for items without votes." if summary.held_out else line


def describe_quality(summary: UpdateSummary, *, up_to_date: bool = True) -> Iterator[str]:
    cross_validation = summary.proof
    precision = summary.precision
    if precision:
        yield from _describe_precision(precision)
    if cross_validation:
        if cross_validation.worth_range:
            yield _describe_equivalent_votes(summary, cross_validation.worth_range)
        yield from _describe_models(cross_validation, is_team=summary.population == "team")
    elif not summary.is_cross_validated:
        yield f'The "{summary.estimator}" estimator is not tested on your own votes. Only the "calibrated" one is.'
    elif up_to_date:
        yield "Too few votes yet to test the estimates: that takes 30 items with votes, not counting held-out ones."


def describe_error_sources(summary: UpdateSummary) -> Iterator[str]:
    if summary.team_split:
        yield advice.describe_team_error_source(summary.team_split)
        return
    if not (summary.proof and (precision := summary.precision)):
        return
    team = summary.team
    votes_per_item = f"{summary.votes_per_item:.2g}"
    if team and team.error_share >= _MIN_TEAM_ERROR_SHARE:
        crowd_error = format_percentage_points(forecast_error_from_reduction(precision, team.error_share))
        yield (
            f"The votes come from only {format_annotator_count(team.people)}, whose habits do not average out. "
            f"With a new person for every vote, the expected error would be about {crowd_error} points instead of "
            f"{format_percentage_points(precision.error)}. "
            f"The rest comes from having few votes an item ({votes_per_item})."
        )
    else:
        annotator_note = " There are enough annotators to stand for a crowd like them." if team else ""
        yield f"The error comes from having few votes an item ({votes_per_item}).{annotator_note}"


def describe_budget_options(summary: UpdateSummary) -> Iterator[str]:
    team = summary.team
    if summary.team_split:
        yield from advice.describe_team_budget_options(summary, summary.team_split, _EXTRA_VOTES_PER_ITEM)
        return
    if not (summary.proof and summary.precision and summary.kl_by_votes):
        return
    if team and (guests := team.guests):
        error = forecast_error_from_kl(summary, forecast_kl_with_guests(summary, guests.people))
        as_guests = advice.can_invite_guests(summary.vote_sources)
        yield (
            f"More people: {advice.describe_new_annotators(guests.people, guests.votes_each, as_guests=as_guests)}. "
            f"That should bring the expected error down to about {format_percentage_points(error)} points. "
            f"{advice.describe_annotator_command(guests.votes_each, as_guests=as_guests)} "
            'If only your team\'s opinion matters, set `population = "team"` instead.'
        )
    votes_per_item = summary.votes_per_item + _EXTRA_VOTES_PER_ITEM
    if votes_per_item <= max(summary.kl_by_votes):
        error = forecast_error_from_kl(summary, forecast_kl(summary, votes_per_item))
        annotator_note = (
            " Nobody votes twice on an item, so this takes more people."
            if team and votes_per_item > team.people
            else ""
        )
        yield (
            f"More votes: {_EXTRA_VOTES_PER_ITEM} more on every item, {_EXTRA_VOTES_PER_ITEM * summary.items:,} in "
            f"all, should bring the expected error down to about {format_percentage_points(error)} points."
            f"{annotator_note} "
            + advice.describe_vote_command(summary.vote_sources, _EXTRA_VOTES_PER_ITEM * summary.items)
        )


def describe_predictor(held_out: HeldOutQuality) -> str:
    test_set_text = f"{format_count(held_out.items, 'held-out item')}, which it never learnt from"
    if held_out.gain is None:
        return f"The predictor can be tested on only {test_set_text}. That is too few."
    verdict = _format_verdict(held_out.gain, "is better than", "is worse than", "is not clearly better than")
    return f"On {test_set_text}, the predictor {verdict} giving every item the overall label shares."


def describe_details(summary: UpdateSummary) -> Iterator[str]:
    """Yield the log-losses and source weights on which the verdicts are based."""
    cross_validation = summary.proof
    held_out = summary.held_out
    if cross_validation or held_out:
        yield "Log-loss measures how surprised an estimate is by a vote that it has not seen. Lower is better."
    if cross_validation:
        yield f"Using the models {describe_gain('the log-loss on left-out votes', cross_validation.models_gain)}."
        for name, gain in cross_validation.model_gains.items():
            yield f"Adding {format_model_name(name)} to the other models {describe_gain('it', gain)}."
        if cross_validation.explanations_gain:
            yield f"Using the explanations {describe_gain('it', cross_validation.explanations_gain)}."
    if held_out:
        yield (
            f"On the held-out items, the predictor's log-loss is {held_out.log_loss:.3f}, "
            f"against {held_out.baseline_log_loss:.3f} for the overall label shares."
        )
        if doubling_gain := significance.get_last_doubling_gain(held_out):
            yield f"The last doubling of the votes {describe_gain('that log-loss', doubling_gain)}."
    if summary.weights:
        weights = "; ".join(f"{_format_source_name(name)}, {weight:.2f}" for name, weight in summary.weights.items())
        yield f"Each source counts with a weight that was fitted to your votes, where 0 means ignored: {weights}."


def format_model_name(name: str) -> str:
    return MODEL_NAMES.get(name, f"the scores of {name}")


def _format_source_name(name: str) -> str:
    model = name.removeprefix(HEAD_PREFIX)
    return format_model_name(name) if model == name else f"a regression on the features of {format_model_name(model)}"


def _describe_precision(precision: MJDPrecision) -> Iterator[str]:
    error = format_percentage_points(precision.error)
    yield (
        f"For an item's likeliest label, expect the MJD to be about {error} percentage points off, "
        f"on average. The 90% interval around that share is about {100 * precision.interval_width:.0f} points wide."
    )
    if precision.mean_interval_width is not None:
        yield f"The 90% interval of an item's mean rating spans about {precision.mean_interval_width:.2g} on the scale."


def _describe_equivalent_votes(summary: UpdateSummary, estimate: IntervalEstimate) -> str:
    line = (
        f"Your {summary.votes_per_item:.2g} votes an item are worth about {estimate.value:.1f} "
        f"({estimate.low:.1f} to {estimate.high:.1f}). Without hjd-al, it would take that many votes, each by "
        "a new person, to come as close to a large crowd."
    )
    if summary.team and summary.team.guests and estimate.value < summary.votes_per_item:
        return f"{line} They are worth less than their number, because so few people cast them."
    return line


def _describe_models(cross_validation: CrossValidation, *, is_team: bool) -> Iterator[str]:
    verdict_texts = "help", "do harm", "make no clear difference so far"
    verdict = _format_verdict(cross_validation.models_gain, *verdict_texts)
    line = f"The models {verdict}, judging by votes that were hidden from them."
    if gain := cross_validation.explanations_gain:
        line += f" The explanations, which are the reasons given for votes, {_format_verdict(gain, *verdict_texts)}."
    yield line
    for name, model_gain in cross_validation.model_gains.items():
        if name not in _DEFAULT_MODEL_NAMES:  # a model that the user added, so its contribution is always reported
            verdict = _format_verdict(model_gain, "helps", "does harm", "makes no clear difference so far")
            yield f"Adding {format_model_name(name)} to the other models {verdict}."
    # Smoothed votes ignore who voted, so they are no alternative to a team's split.
    if not is_team and (gain := cross_validation.methods[-1].log_loss_gain) and significance.is_significant_loss(gain):
        yield (
            "The MJDs do worse here than smoothed votes, which are the votes pulled toward the overall label shares. "
            'The setting `estimator.kind = "votes"` gives those instead.'
        )


def _format_verdict(gain: IntervalEstimate, better: str, worse: str, unclear: str) -> str:
    return {"better": better, "worse": worse, "unclear": unclear}[significance.classify_gain(gain)]
