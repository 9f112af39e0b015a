"""The prompts of the explainer and the judge. User text is inserted as data, never parsed as a template."""

from collections.abc import Callable, Iterable, Sequence
from functools import cache, cached_property, partial

lazy from jinja2 import StrictUndefined, Template, TemplateError
lazy from jinja2.sandbox import SandboxedEnvironment

from hjd_al.config.llm_settings import LLMSettings
from hjd_al.config.model_sets import MODEL_SETS
from hjd_al.config.settings import Settings
from hjd_al.config.sources import JUDGE_ROLES
from hjd_al.errors import SettingsError
from hjd_al.prompts.examples import GENERAL_EXAMPLES, GENERAL_STYLES, NLI_EXAMPLES, NLI_STYLES
from hjd_al.questions import get_question
from hjd_al.task import NLI_PRESET, Explanation, Item, Task, format_heading

_GUIDELINES_BLOCK = "{% if guidelines %}Guidelines: {{ guidelines }}\n\n{% endif %}"
_NLI_LABEL_CLAUSE = "the hypothesis is {{ description }}"
EXPLANATION_TEMPLATES = {
    "nli": _GUIDELINES_BLOCK + "{{ item }}\n\nIn one short sentence, explain why " + _NLI_LABEL_CLAUSE + ".",
    None: _GUIDELINES_BLOCK + "{{ item }}\n\nQuestion: {{ question }}\nAnswer: {{ option }}\n\n"
    "Give the reason for this answer in one short sentence.",
}
_LIST_INSTRUCTION = "Give every distinct reason as a numbered list, one sentence each, with no introduction."
_LIST_TEMPLATES = {
    "nli": _GUIDELINES_BLOCK
    + "{{ item }}\n\nWhy might a reader say that "
    + _NLI_LABEL_CLAUSE
    + "? "
    + _LIST_INSTRUCTION,
    None: _GUIDELINES_BLOCK
    + '{{ item }}\n\nQuestion: {{ question }}\nWhy might a reader answer "{{ option }}"? '
    + _LIST_INSTRUCTION,
}
_LABEL_FREE_TEMPLATE = (
    _GUIDELINES_BLOCK + "{{ item }}\n\n{{ question }}\n{{ options }}\n\n"
    "In one short sentence, say what in the text decides the answer."
)
LETTER_INSTRUCTION = "Answer with one letter."
# The parts that vary between an item's prompts come last, so that their common prefix is processed once.
_COMMENTS_BLOCK = (
    '{% for comment in comments %}One reader chose "{{ comment.label }}" and wrote: {{ comment.text }}\n'
    "{% if loop.last %}\n{% endif %}{% endfor %}"
)
# This model answers with a letter without LETTER_INSTRUCTION, and its time is proportional to the prompt's length.
SHORT_PROMPT_JUDGE = MODEL_SETS["default"]["judge"]
_SHORT_JUDGE_TEMPLATE = _GUIDELINES_BLOCK + "{{ item }}\n\n" + _COMMENTS_BLOCK + "{{ question }}\n{{ options }}"
_JUDGE_TEMPLATE = _SHORT_JUDGE_TEMPLATE + "\n" + LETTER_INSTRUCTION
_SHORT_NLI_JUDGE_TEMPLATE = (
    "{{ fields.premise }}\nHypothesis: {{ fields.hypothesis }}\n" + _COMMENTS_BLOCK + "{{ options }}"
)
# Small models ignore the label unless their reply is prefilled with it.
_NLI_OPENER = "The hypothesis is {} because"
_GENERAL_OPENER = 'The answer is "{}" because'
_NLI_LEAD_INS = {
    "entailment": " the premise says",
    "neutral": " the premise does not say",
    "contradiction": " the premise says",
}
_FEW_SHOT_INSTRUCTION = (
    "Give the reason in one short sentence. Quote only the few words that decide it, and say what they show."
)
_FEW_SHOT_QUERY_TEMPLATE = _GUIDELINES_BLOCK + "{{ item }}\nQuestion: {{ question }}"
_MAX_COMMENT_CHARS = 600
MAX_OPTION_CHARS = 300


class PromptBuilder:
    """Builds the prompts for one LLM, either the explainer or a judge."""

    judge_headings: tuple[str, ...] = ()  # replace the headings of the last fields in a judge prompt
    has_examples = True  # whether the few-shot examples and styles suit the question

    def __init__(self, settings: Settings, llm: LLMSettings) -> None:
        self.task = settings.task
        self.question = get_question(settings.task)
        self.custom_template = llm.prompt
        self.max_item_chars = llm.item_chars or (8000 if llm.base_url else 2000)
        # The preset's guidelines are for annotators only: models know NLI, and each token costs time.
        has_custom_guidelines = self.task.guidelines != NLI_PRESET["guidelines"]
        self.guidelines = (
            truncate_middle(self.task.guidelines, self.max_item_chars // 2) if has_custom_guidelines else ""
        )
        is_validated = llm.is_local and llm.model == SHORT_PROMPT_JUDGE and settings.estimator.kind == "calibrated"
        self.uses_short_judge_prompt = is_validated and not llm.prompt

    def build_explanation_prompt(self, item: Item, label: str) -> tuple[str, str]:
        """Return the prompt for one explanation of `label`, and the opener that the reply must start with."""
        lead_in = _NLI_LEAD_INS[label] if self.is_nli_label(label) else ""
        return self._render_for_label(EXPLANATION_TEMPLATES[self.task.preset], item, label), self.build_opener(
            item, label
        ) + lead_in

    def get_styles(self, label: str) -> tuple[str, ...]:
        """Return the sentence templates for explanations of `label`."""
        return NLI_STYLES[label] if self.is_nli_label(label) else GENERAL_STYLES

    def build_few_shot_prompt(self, item: Item, label: str) -> str:
        """Return the few-shot prompt for one explanation. The examples come first, as a prefix that all items share."""
        if self.is_nli_label(label):
            premise, hypothesis = truncate_to_budget(item.texts, self.max_item_chars)
            query = self._render_template(_GUIDELINES_BLOCK, item) + f"Premise: {premise}\nHypothesis: {hypothesis}"
            opener = _NLI_OPENER
            examples = NLI_EXAMPLES
        else:
            query = self._render_template(_FEW_SHOT_QUERY_TEMPLATE, item)
            opener = _GENERAL_OPENER
            examples = GENERAL_EXAMPLES
        example_texts = (
            "\n".join(
                [
                    example.item,
                    *(f"{opener.format(example.answer)} {explanation}" for explanation in example.explanations),
                ]
            )
            for example in examples
        )
        return "\n\n".join([_FEW_SHOT_INSTRUCTION, *example_texts, query])

    def build_label_recovery_prompt(self, item: Item) -> str:
        """Return the prompt that asks for an explanation and then its label. It omits the item's texts."""
        answers = ", ".join(self._format_option(item, label) for label in self.task.labels)
        return f"Question: {self.task.question}\nAnswers: {answers}\nGive a reason, then the answer."

    def build_opener(self, item: Item, label: str) -> str:
        """Return the start of a reply, which names the label and is not part of the explanation."""
        if self.is_nli_label(label):
            return _NLI_OPENER.format(NLI_PRESET["descriptions"][label])
        return _GENERAL_OPENER.format(self._describe_answer(item, label))

    def is_nli_label(self, label: str) -> bool:
        """Return whether `label` belongs to the NLI preset. Added or renamed labels get the general prompts."""
        return bool(self.task.preset) and label in NLI_PRESET["labels"]

    def build_list_prompt(self, item: Item, label: str) -> str:
        """Return the prompt for a numbered list of all explanations of `label`."""
        return self._render_for_label(_LIST_TEMPLATES[self.task.preset], item, label)

    def build_judge_prompt(self, item: Item, order: Sequence[int], explanations: Sequence[Explanation] = ()) -> str:
        """Return a multiple-choice prompt whose options are the label indices in `order`."""
        labels = self.question.judge_options
        template = self.custom_template or (_SHORT_JUDGE_TEMPLATE if self.uses_short_judge_prompt else _JUDGE_TEMPLATE)
        format_option = self._format_option
        format_comment_label: Callable[[Item, str], str] = partial(format_answer_text, self.task)
        if self.uses_short_judge_prompt and self._is_unmodified_nli_task:
            template = _SHORT_NLI_JUDGE_TEMPLATE
            format_option = format_comment_label = self._describe_answer
        options = [
            f"{chr(ord('A') + position)}. {format_option(item, labels[label_index])}"
            for position, label_index in enumerate(order)
        ]
        comments = [
            {
                "label": format_comment_label(item, explanation.label),
                "text": truncate_to_line(explanation.text, _MAX_COMMENT_CHARS),
            }
            for explanation in explanations
        ]
        return self._render_template(template, item, self.judge_headings, options="\n".join(options), comments=comments)

    def build_label_free_prompt(self, item: Item) -> str:
        """Return the prompt for an explanation that is not conditioned on a label."""
        return self._render_template(
            _LABEL_FREE_TEMPLATE,
            item,
            options="\n".join(f"- {self._format_option(item, label)}" for label in self.task.labels),
        )

    def should_swap_texts(self, label: str) -> bool:
        """Return whether the explanation prompt for `label` lists the two texts of a pair in reverse order."""
        return False

    @cached_property
    def _is_unmodified_nli_task(self) -> bool:
        """Whether the task has the preset's wording, so that the options imply its question."""
        wording = self.task.model_dump(mode="json", include=set(NLI_PRESET))
        return wording | {"guidelines": self.guidelines} == NLI_PRESET | {"guidelines": ""}

    def _describe_answer(self, item: Item, answer: str) -> str:
        descriptions = self.task.descriptions
        return _format_label_list(
            descriptions.get(label) or format_answer_text(self.task, item, label)
            for label in self.question.get_selected_labels(answer)
        )

    def _format_option(self, item: Item, answer: str) -> str:
        description = self._describe_answer(item, answer)
        is_described = any(map(self.task.descriptions.get, self.question.get_selected_labels(answer)))
        return f"{description} ({format_answer_text(self.task, item, answer)})" if is_described else description

    def _render_for_label(self, template: str, item: Item, label: str) -> str:
        variables = {"description": self._describe_answer(item, label), "option": self._format_option(item, label)}
        return self._render_template(
            self.custom_template or template, item, (), label=format_answer_text(self.task, item, label), **variables
        )

    def _render_template(
        self, template: str, item: Item, heading_overrides: Sequence[str] = (), **variables: object
    ) -> str:
        """Render `template` for `item`. `heading_overrides` replaces the headings of the last fields."""
        fields = dict(zip(self.task.fields, truncate_to_budget(item.texts, self.max_item_chars), strict=True))
        headings = [*map(format_heading, self.task.fields[: len(fields) - len(heading_overrides)]), *heading_overrides]
        text = "\n".join(f"{heading}: {value}" for heading, value in zip(headings, fields.values(), strict=True))
        return _compile_template(template).render(
            item=text, fields=fields, question=self.task.question, guidelines=self.guidelines, **variables
        )


def format_answer_text(task: Task, item: Item, answer: str) -> str:
    """Return the item's option text for `answer`, or else its selected labels separated by commas."""
    if task.options:
        return truncate_to_line(task.get_label_text(item, answer), MAX_OPTION_CHARS)
    return _format_label_list(get_question(task).get_selected_labels(answer))


def _format_label_list(labels: Iterable[str]) -> str:
    return ", ".join(labels) or "none of these"


def truncate_to_line(text: str, max_chars: int) -> str:
    return truncate_middle(" ".join(text.split()), max_chars)


def truncate_to_budget(texts: Sequence[str], char_budget: int) -> list[str]:
    """Truncate the longest texts so that all of them fit into `char_budget` characters in total."""
    max_chars = char_budget
    for remaining_count, length in zip(range(len(texts), 0, -1), sorted(map(len, texts)), strict=True):
        max_chars = char_budget // remaining_count
        char_budget -= min(length, max_chars)
    return [truncate_middle(text, max_chars) for text in texts]


def truncate_middle(text: str, max_chars: int) -> str:
    """Remove the middle of a text over `max_chars`: its start sets the topic, and a conversation is
    judged by its end.
    """
    if len(text) <= max_chars:
        return text
    half_length = max(1, (max_chars - 5) // 2)
    return f"{text[:half_length]} ... {text[-half_length:]}"


def validate_templates(settings: Settings) -> None:
    """Raise `SettingsError` for an invalid prompt template, before a model is loaded or a request is paid for."""
    labels = settings.task.labels
    item = Item(0, "", ("\x01",) * len(settings.task.fields), 0, labels)
    role = "explainer"
    try:
        explanation_prompt, _ = PromptBuilder(settings, settings.explainer).build_explanation_prompt(item, labels[0])
        judge_prompts = []
        for role in JUDGE_ROLES:
            builder = PromptBuilder(settings, settings.llms[role])
            builder.build_judge_prompt(item, [0], [Explanation(labels[0], "A reason.", "human")])
            judge_prompts.append(builder.build_judge_prompt(item, [0]))
    except (TemplateError, TypeError, ArithmeticError) as error:
        raise SettingsError(f"{role}.prompt cannot be used: {error}. See docs/models.md for its variables.") from error
    if "\x01" not in explanation_prompt or not all("\x01" in prompt and "A. " in prompt for prompt in judge_prompts):
        raise SettingsError("A prompt must show {{ item }} or {{ fields.NAME }}, and judge.prompt also {{ options }}.")


@cache
def _compile_template(template: str) -> Template:
    return SandboxedEnvironment(undefined=StrictUndefined).from_string(template)
