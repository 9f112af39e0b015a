"""The report of `export-model`."""

from collections.abc import Iterator

from hjd_al.messages import format_count
from hjd_al.schemas import ModelExportResult


def describe_model_export(result: ModelExportResult) -> Iterator[str]:
    yield f"Wrote the predictor to {result.path}. Its README.md shows how to load it with {result.library}."
    yield (
        f"On {format_count(result.compared_items, 'item')}, its probabilities differ from those of `predict` without "
        f"judges by at most {result.max_difference:.3f}."
    )
    if held_out := result.held_out:
        yield (
            f"On {format_count(held_out.items, 'held-out item')}, its log-loss is {held_out.log_loss:.3f}, "
            f"against {held_out.baseline_log_loss:.3f} for the overall label shares."
        )
    else:
        yield "No held-out item has votes, so the card cannot say how accurate it is."
