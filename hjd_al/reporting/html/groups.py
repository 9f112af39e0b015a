"""The report's findings on groups of annotators. The report may be shared, so they name no attribute and no group."""

from hjd_al.analysis.annotator_groups import compare_annotator_groups
from hjd_al.messages import format_count, format_id_list
from hjd_al.reporting.question_results import QuestionResults
from hjd_al.stats.linear_mixed_model import LabelBiasModel
from hjd_al.stats.vote_arrays import VoteArrays
from hjd_al.task import drop_top_up_votes


def summarize_group_differences(results: QuestionResults) -> list[str]:
    """Return sentences on how many attributes and which items divide the annotators."""
    question = results.question
    store = results.store
    votes = VoteArrays.from_voted_items(
        drop_top_up_votes(results.voted_items), question.labels, question.get_selected_labels
    )
    if not votes:
        return []
    model = LabelBiasModel(votes, same_items=True)
    comparisons = compare_annotator_groups(question, votes, model, store.attributes.get_all(), store.items).values()
    groups = [group for comparison in comparisons for group in comparison.groups.values()]
    if not any(group.difference for group in groups):
        return []
    attribute_count = sum(any(group.differs for group in comparison.groups.values()) for comparison in comparisons)
    sentences = [
        f"Groups of annotators vote differently by {attribute_count} of {format_count(len(comparisons), 'attribute')}."
        if attribute_count
        else "No group of annotators clearly differs from the rest overall."
    ]
    gaps = [group.mean_difference for group in groups if group.mean_difference]
    if clear_gaps := [abs(gap.value) for gap in gaps if gap.excludes_zero]:
        sentences.append(f"The largest clear gap in the mean rating is {max(clear_gaps):.2f} points.")
    elif gaps:
        strongest_gap = max(gaps, key=lambda gap: gap.margin_ratio)
        sentences.append(
            f"The strongest gap in the mean rating, {abs(strongest_gap.value):.2f} points, could be chance."
        )
    item_ids = list(dict.fromkeys(item.id for comparison in comparisons for item in comparison.divisive_items))
    if item_ids:
        sentences.append(
            f"Groups are further apart than usual on {format_count(len(item_ids), 'item')}: {format_id_list(item_ids)}"
        )
    elif any(comparison.tested_items for comparison in comparisons):
        sentences.append("No item clearly divides groups more than their usual gap.")
    return sentences
