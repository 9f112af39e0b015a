"""Add the explanations that were generated after the MJDs to the stored results of the same update."""

from collections import Counter
from collections.abc import Mapping

from hjd_al.pipeline.evidence_collection import ExplanationProgress
from hjd_al.schemas import UpdateSummary
from hjd_al.storage import Store


def save_explanations(
    store: Store, main_summary: UpdateSummary, progress_by_question: Mapping[str, ExplanationProgress]
) -> None:
    """Store each question's explanations, and update `main_summary` in place and in the store."""
    summaries = {name: main_summary.questions.get(name, main_summary) for name in progress_by_question}
    for name, progress in progress_by_question.items():
        summary = summaries[name]
        summary.explanations = Counter(e.source for row in progress.explanations_by_item.values() for e in row)
        summary.explanations_pending = progress.is_pending
        stored_usage = {usage.role: usage for usage in summary.llms}  # an earlier command may have run the judges
        summary.llms = [
            usage
            for llm_client in progress.llm_clients
            if (usage := llm_client.usage if llm_client.usage.prompts else stored_usage.get(llm_client.role))
        ]
        summary.worth_retrying |= any(llm_client.has_transient_failures for llm_client in progress.llm_clients)
        main_summary.worth_retrying |= summary.worth_retrying
    with store.write_transaction():
        for name, progress in progress_by_question.items():
            results = store.for_question(name).results
            results.replace_explanations(progress.explanations_by_item)
            results.replace_summary(summaries[name])
        store.results.replace_summary(main_summary)  # it exists even if the main question has no votes
