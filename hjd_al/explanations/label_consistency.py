"""Label consistency check: the explainer predicts the label from its explanation, without seeing the item."""

from collections.abc import Sequence

from hjd_al.config.model_sets import MODEL_SETS
from hjd_al.explanations.tokenization import tokenize_words
from hjd_al.explanations.validation import mask_quotations
from hjd_al.llm.base import Prompt, QuotationSlot
from hjd_al.llm.cached_client import CachedLLMClient
from hjd_al.prompts.templates import PromptBuilder
from hjd_al.task import Item

_FULL_LABEL_MIN_WORDS = 1000  # more words than any label has, so a label is quoted in full


def detect_label_mismatches(
    candidates: Sequence[tuple[Item, str, str]], prompt_builder: PromptBuilder, explainer: CachedLLMClient
) -> list[bool]:
    """Return for each (item, label, explanation) whether the explanation implies a different label."""
    task = prompt_builder.task
    if explainer.settings.model == MODEL_SETS["small"]["explainer"]:  # it mispredicts most neutral explanations
        return [False] * len(candidates)
    # Scales and multi-label answers have too many near matches, and an NLI template already states its label.
    if task.kind != "choice" or task.options or task.preset or not all(map(tokenize_words, task.labels)):
        return [False] * len(candidates)
    template = (' "', QuotationSlot(task.labels, _FULL_LABEL_MIN_WORDS), '".')
    prompts = [
        Prompt(
            prompt_builder.build_label_recovery_prompt(item),
            f"{mask_quotations(explanation)} So the answer is",
            frame=template,
        )
        for item, _, explanation in candidates
    ]
    label_words = list(map(tokenize_words, task.labels))
    predictions = (
        tokenize_words(reply.text.removeprefix(p.opener))
        for p, reply in zip(prompts, explainer.decode_greedily(prompts), strict=True)
    )
    return [
        prediction in label_words and prediction != tokenize_words(label)
        for (_, label, _), prediction in zip(candidates, predictions, strict=True)
    ]
