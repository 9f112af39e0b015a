"""Messages on the precision of the predictions for items without votes."""

from collections.abc import Iterator, Sequence

from hjd_al.messages import format_count, format_percentage_points
from hjd_al.schemas import PredictionBasis, PredictionPrecision

_BASIS_PHRASES: dict[PredictionBasis, str] = {
    "text": "from the text alone",
    "scores": "from the text and your added scores",
    "judge": "from the text and the judge (with `hjd-al export --all --judge`)",
}


def describe_prediction_precision(precisions: Sequence[PredictionPrecision]) -> Iterator[str]:
    if precisions := sorted(precisions, key=lambda precision: -precision.error):
        errors = [f"{format_percentage_points(p.error)} points {_BASIS_PHRASES[p.basis]}" for p in precisions]
        error_list = ", and ".join(filter(None, [", ".join(errors[:-1]), errors[-1]]))
        yield f"For an item without votes, the expected error is about {error_list}."


def describe_prediction_details(precisions: Sequence[PredictionPrecision]) -> Iterator[str]:
    for precision in precisions:
        if held_out := precision.held_out:
            sources = "the judges" if precision.basis == "judge" else "the added scores"
            yield (
                f"On {format_count(held_out.items, 'held-out item')}, predictions that also use {sources} have a "
                f"log-loss of {held_out.log_loss:.3f}, against {held_out.baseline_log_loss:.3f} for the overall label "
                "shares."
            )
