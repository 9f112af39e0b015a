"""Collect one explanation per vote: the annotator's if there is one, and otherwise one from the explainer."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from hjd_al.config.settings import Settings
from hjd_al.explanations.generation import generate_short_explanations, strip_opener
from hjd_al.explanations.list_generation import generate_listed_explanations
from hjd_al.llm.cached_client import CachedLLMClient
from hjd_al.models.script_detection import supports_script
from hjd_al.prompts.templates import PromptBuilder
from hjd_al.questions import get_question
from hjd_al.storage.reviews import Review
from hjd_al.task import Explanation, Vote, VotedItem

_VOTE_SOURCES_BY_MODE = {"guided": ("human", "model"), "generated": ("model",), "human": ("human",)}


def uses_explainer(settings: Settings) -> bool:
    """Return whether an update generates explanations for votes that have none."""
    return bool(settings.explainer.model) and settings.estimator.kind != "votes"


def judges_generated_explanations(settings: Settings) -> bool:
    """Return whether the judge may read generated explanations, so that the MJDs have to wait for them."""
    estimator = settings.estimator
    return estimator.kind == "paper" or (estimator.use_generated_explanations and bool(settings.judge.model))


def count_missing_explanations(voted_item: VotedItem, settings: Settings) -> Counter[str]:
    """Return the number of explanations to generate for each label."""
    return _count_unexplained_votes(voted_item, settings) if uses_explainer(settings) else Counter()


def generate_explanations(
    voted_items: Sequence[VotedItem], settings: Settings, explainer: CachedLLMClient
) -> list[list[Explanation]]:
    """Return each item's generated explanations. They do not depend on the other items."""
    generate = generate_listed_explanations if settings.estimator.kind == "paper" else generate_short_explanations
    required_counts = [count_missing_explanations(voted_item, settings) for voted_item in voted_items]
    return generate([voted_item.item for voted_item in voted_items], required_counts, settings, explainer)


def merge_explanations(
    voted_item: VotedItem, generated: Sequence[Explanation] | None, reviews: Sequence[Review], settings: Settings
) -> list[Explanation]:
    """Return the votes' own explanations and those `generated`, in an order that is independent of the votes' order.

    Those that `reviews` reject are removed. Those that they approve are kept even if the explainer now generates
    others, unless `generated` is None.
    """
    vote_explanations = [vote.to_explanation() for vote in voted_item.votes if _has_usable_explanation(vote, settings)]
    rejected = set()
    approved = []
    for review in reviews:
        reviewed = review.explanation
        # In version 0.1, the reviewed text included the opener that states the label.
        opener = PromptBuilder(settings, settings.explainer).build_opener(voted_item.item, reviewed.label)
        stripped = replace(reviewed, text=strip_opener(reviewed.text, opener))
        if review.faithful is False:
            rejected |= {reviewed, stripped}
        elif review.faithful and reviewed not in vote_explanations:
            approved.append(next((e for e in generated or () if e in (reviewed, stripped)), stripped))
    explanations = [explanation for explanation in vote_explanations if explanation not in rejected]
    if generated is not None and (candidates := [*approved, *generated]):
        remaining_counts = _count_unexplained_votes(voted_item, settings)
        for explanation in candidates:
            if explanation not in rejected and explanation not in explanations and remaining_counts[explanation.label]:
                remaining_counts[explanation.label] -= 1
                explanations.append(explanation)
    return sorted(
        explanations,
        key=lambda e: (e.source != "human", get_question(settings.task).get_label_indices(e.label), e.text),
    )


def _count_unexplained_votes(voted_item: VotedItem, settings: Settings) -> Counter[str]:
    mode = _get_mode(settings)
    if mode in ("human", "none") or not supports_script(settings.explainer.model, voted_item.item):
        return Counter()
    if mode == "label-free":
        return Counter(settings.task.labels)
    return Counter(vote.label for vote in voted_item.votes if not _has_usable_explanation(vote, settings))


def _has_usable_explanation(vote: Vote, settings: Settings) -> bool:
    return bool(vote.explanation) and vote.explanation_source in _VOTE_SOURCES_BY_MODE.get(_get_mode(settings), ())


def _get_mode(settings: Settings) -> str:
    return settings.estimator.explanations if settings.estimator.kind == "paper" else "guided"
