"""Messages on the number of items of each label, and on rare labels."""

import json
from collections.abc import Iterator

from hjd_al.messages import format_id_list
from hjd_al.schemas import ProjectStatus, UpdateSummary

_MAX_LISTED_LABELS = 12


def describe_label_counts(summary: UpdateSummary) -> Iterator[str]:
    entries = [f"{label}: {count:,}" for label, count in summary.items_by_label.items()]
    if len(entries) > _MAX_LISTED_LABELS:
        ranking = sorted(summary.items_by_label.items(), key=lambda entry: -entry[1])[:_MAX_LISTED_LABELS]
        entries = [f"{label}: {count:,}" for label, count in ranking] + ["`hjd-al status --json` has the other labels"]
    if entries:
        yield f"Items by their likeliest answer ({'; '.join(entries)})."


def describe_rare_labels(summary: UpdateSummary, question_name: str, status: ProjectStatus | None) -> Iterator[str]:
    """Name the rare labels and, if `status` shows that a round could find more, the settings that look for them."""
    if not (rare_labels := summary.rare_labels):
        return
    counts = format_id_list([f"{label} ({summary.items_by_label[label]:,})" for label in rare_labels])
    line = (
        f"Rare {'label' if len(rare_labels) == 1 else 'labels'} among the {summary.items:,} items: {counts}. "
        "A predictor can look accurate and still miss most items of a rare label."
    )
    if status and status.pool and status.target_label is None:
        question_setting = f', `selector.question = "{question_name}"`' if question_name else ""
        line += (
            f' To have rounds look for more, set `selector.kind = "target-label"`{question_setting} and '
            f"`selector.label = {json.dumps(rare_labels[0], ensure_ascii=False)}`."
        )
    yield line
