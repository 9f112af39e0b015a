"""Prompts for pairwise questions. They omit the task's names for the two texts, so they apply in either order."""

from collections.abc import Sequence
from dataclasses import replace

from hjd_al.config.llm_settings import LLMSettings
from hjd_al.config.settings import Settings
from hjd_al.prompts.templates import EXPLANATION_TEMPLATES, PromptBuilder
from hjd_al.questions import get_question
from hjd_al.questions.pair_sides import swap_item_texts
from hjd_al.task import Explanation, Item

_CHOSEN_TEXT = "the chosen text"


class PairwisePromptBuilder(PromptBuilder):
    judge_headings = ("Text A", "Text B")
    has_examples = False

    def __init__(self, settings: Settings, llm: LLMSettings) -> None:
        super().__init__(settings, llm)
        self._headings_by_label = dict(zip(self.task.labels, self.judge_headings, strict=False))

    def build_explanation_prompt(self, item: Item, label: str) -> tuple[str, str]:
        if label in self._headings_by_label:
            headings = ("Chosen text", "Other text")
            answer = _CHOSEN_TEXT
            lead_in = ""
        else:
            headings = ("One text", "Other text")
            answer = self._describe_answer(item, label)
            lead_in = " both texts"
        displayed_item = swap_item_texts(item) if self.should_swap_texts(label) else item
        variables = dict.fromkeys(("label", "description", "option"), answer)
        prompt = self._render_template(
            self.custom_template or EXPLANATION_TEMPLATES[None], displayed_item, headings, **variables
        )
        return prompt, self.build_opener(item, label) + lead_in

    def build_opener(self, item: Item, label: str) -> str:
        return (
            "The chosen text was preferred because"
            if label in self._headings_by_label
            else super().build_opener(item, label)
        )

    def should_swap_texts(self, label: str) -> bool:
        """Return true for the second text's label, because the prompt lists the chosen text first."""
        return label == self.task.labels[1]

    def build_judge_prompt(self, item: Item, order: Sequence[int], explanations: Sequence[Explanation] = ()) -> str:
        relabeled = [
            replace(explanation, label=self._headings_by_label.get(explanation.label, explanation.label))
            for explanation in explanations
        ]
        return super().build_judge_prompt(item, order, relabeled)

    def _format_option(self, item: Item, answer: str) -> str:
        return self._headings_by_label.get(answer) or super()._format_option(item, answer)


def create_prompt_builder(settings: Settings, llm: LLMSettings) -> PromptBuilder:
    return (PairwisePromptBuilder if get_question(settings.task).is_pairwise else PromptBuilder)(settings, llm)
