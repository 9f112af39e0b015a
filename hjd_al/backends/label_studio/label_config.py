"""Build the labeling config and the task data that it displays. User text is escaped in both."""

import html
import math
import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any
from xml.etree.ElementTree import fromstring
from xml.sax.saxutils import escape

from markdown_it import MarkdownIt

from hjd_al.backends.label_studio.hotkeys import Hotkeys, assign_hotkeys, assign_page_hotkeys
from hjd_al.label_studio_format.annotations import format_explanation_control, format_label_control
from hjd_al.label_studio_format.submissions import SIDE_CHOICE_VALUES
from hjd_al.questions import get_question
from hjd_al.questions.display_order import build_display_order, has_pairwise_question
from hjd_al.storage import Store
from hjd_al.task import EMPTY_SELECTION, MAIN_QUESTION, Item, Task, format_heading, normalize_name
from hjd_al.util.hashing import compute_digest
from hjd_al.util.jinja import create_environment

NONE_OF_THESE = "None of these"
_WORD_JOINER = "\u2060"
_MAX_EXPANDED_LINES, _CHARS_PER_LINE = 4, 100  # longer guidelines are collapsed to keep the item visible
_NARROW_LABEL_CHARS = 4
_HEADING_KEYS = ("hjd_al_heading_1", "hjd_al_heading_2")
ChoiceOption = tuple[str, str]  # a choice's value and its text


@dataclass(frozen=True)
class _Control:
    """The template variables of one question."""

    name: str
    explanation_name: str
    question: str
    direction: str
    classes: str
    is_multilabel: bool
    required_message: str
    choices: list[dict[str, str]]  # empty if each item has its own options


class LabelConfigBuilder:
    """Builds the labeling config and the task data for a project's questions.

    A pair's headings and choices are in each task's data, because its order varies. `extra_choices` follow the labels.
    """

    def __init__(self, tasks: Mapping[str, Task], store: Store, *, extra_choices: Sequence[ChoiceOption] = ()) -> None:
        self.tasks = tasks
        self.task = tasks[MAIN_QUESTION]
        self.extra_choices = extra_choices
        self.shuffles_pairs = has_pairwise_question(tasks)
        self.questions = {name: get_question(task) for name, task in tasks.items()}
        self.codes = {name: store.for_question(name).labels.get_codes() for name in tasks}

    def render_config(self, template: str = "questions.xml") -> str:
        environment = create_environment("labelstudio_config", finalize=_escape_xml_attribute)
        headings = [_escape_variables(format_heading(name)) for name in self.task.fields]
        if self.shuffles_pairs:
            headings[-2:] = [f"${key}" for key in _HEADING_KEYS]
        keys = assign_page_hotkeys(self.questions)
        return environment.get_template(template).render(
            fields=list(zip(list_data_keys(self.task), headings, strict=True)),
            side_by_side=self.shuffles_pairs,
            guidelines=_render_guidelines(self.task.guidelines.strip()),
            controls=[self._build_control(name, keys[name]) for name in self.tasks],
        )

    def should_swap(self, item: Item) -> bool:
        return build_display_order(self.tasks, item).swapped

    def build_task_data(self, item: Item, *, swapped: bool = False) -> dict[str, Any]:
        """Return the task data for `item`, without its id and other columns, which might reveal a label."""
        display_order = build_display_order(self.tasks, item, swapped=swapped)
        data: dict[str, Any] = dict(
            zip(list_data_keys(self.task), (field.text for field in display_order.fields), strict=True)
        )
        if self.task.options:
            options = [
                (self.codes[MAIN_QUESTION][label], self.task.get_label_text(item, label)) for label in self.task.labels
            ]
            options += self.extra_choices
            data["options"] = _build_choice_attributes(options, {}, assign_hotkeys([text for _, text in options]))
        if self.shuffles_pairs:
            data |= {
                key: _escape_variables(field.heading)
                for key, field in zip(_HEADING_KEYS, display_order.fields[-2:], strict=True)
            }
            for name in (name for name, question in self.questions.items() if question.is_pairwise):
                for key, label in zip(_list_side_keys(name), display_order.labels[name], strict=False):
                    description = self.tasks[name].descriptions.get(label)
                    data[key] = _escape_variables(f"{label} ({description})" if description else label)
        return data

    def find_misleading_codes(self, edited_config: str) -> set[str]:
        """Return the codes that `edited_config` displays under the name of another label."""
        misleading_codes: set[str] = set()
        questions_by_control = {format_label_control(name): name for name in self.tasks}
        for control in fromstring(edited_config or "<View/>").iter("Choices"):  # noqa: S314 (the server has validated it)
            if (name := questions_by_control.get(control.get("name", ""))) is None:
                continue
            codes = self.codes[name]
            question = self.questions[name]
            codes_by_name = {normalize_name(NONE_OF_THESE): EMPTY_SELECTION} if question.is_multilabel else {}
            codes_by_name |= {normalize_name(label): codes[label] for label in question.labels}
            codes_by_name |= {
                normalize_name(f"${key}"): side
                for key, side in zip(_list_side_keys(name), SIDE_CHOICE_VALUES, strict=True)
            }
            for choice in control.iter("Choice"):
                stored_code = choice.get("alias") or choice.get("value", "")
                name_html = re.sub(r"<small>.*", "", choice.get("html", ""))
                displayed_name = html.unescape(name_html) or choice.get("value", "")
                if codes_by_name.get(normalize_name(displayed_name), stored_code) != stored_code:
                    misleading_codes |= (
                        {codes[label] for label in question.labels[:2]}
                        if stored_code in SIDE_CHOICE_VALUES
                        else {stored_code}
                    )
        return misleading_codes

    def _build_control(self, name: str, keys: Hotkeys) -> _Control:
        task = self.tasks[name]
        question = self.questions[name]
        options = [(self.codes[name][label], label) for label in task.labels]
        options += [(EMPTY_SELECTION, NONE_OF_THESE)] if question.is_multilabel else self.extra_choices
        choices = [] if task.options else _build_choice_attributes(options, task.descriptions, keys)
        classes = [f"hjd-{question.control_style}"]
        if max(map(len, task.labels)) > _NARROW_LABEL_CHARS or task.descriptions:
            classes.append("hjd-long-labels")
        if question.is_pairwise:
            for choice, side, key in zip(choices, SIDE_CHOICE_VALUES, _list_side_keys(name), strict=False):
                del choice["html"]  # Label Studio substitutes only `value`, and stores `alias`
                choice.update(value=f"${key}", alias=side)
            # The wording is in the task data, which is updated whenever the config changes, so hash it in.
            classes.append(f"hjd-wording-{compute_digest(task.labels, task.descriptions)[:8]}")
        action = f"Tick what applies or “{NONE_OF_THESE}”" if question.is_multilabel else "Choose an answer"
        question_suffix = f" for “{task.question}”" if len(self.tasks) > 1 else ""
        required_message = f"{action}{question_suffix}, or press Skip if you cannot judge this item."
        return _Control(
            name=format_label_control(name),
            explanation_name=format_explanation_control(name),
            question=_escape_variables(task.question),
            direction=_detect_text_direction(task.question),
            classes=" ".join(classes),
            is_multilabel=question.is_multilabel,
            required_message=_escape_variables(required_message),
            choices=choices,
        )


def list_data_keys(task: Task) -> list[str]:
    """Return each field's key in the task data: its name, if Label Studio can reference all the names."""
    are_names_valid = all(re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", name) for name in task.fields)
    return list(task.fields) if are_names_valid else [f"field_{number}" for number in range(1, len(task.fields) + 1)]


def _list_side_keys(question: str) -> list[str]:
    """Return the task data keys that hold the texts of a pair question's first two choices."""
    return [f"hjd_al_{format_label_control(question)}_{number}" for number in (1, 2)]


def _build_choice_attributes(
    options: Sequence[ChoiceOption], descriptions: dict[str, str], keys: Hotkeys
) -> list[dict[str, str]]:
    """Return the attributes of each Choice tag. Label Studio assigns hotkeys to the options beyond `keys`."""
    choices = [{"value": value, "html": _format_choice_html(text, descriptions)} for value, text in options]
    for choice, key in zip(choices, keys, strict=False):
        if key:
            choice["hotkey"] = key
    return choices


def _format_choice_html(label: str, descriptions: dict[str, str]) -> str:
    description_html = f" <small>({html.escape(descriptions[label])})</small>" if descriptions.get(label) else ""
    return _escape_html_variables(html.escape(label) + description_html)


def _render_guidelines(markdown: str) -> str:
    """Render `markdown` as HTML. Raw HTML is escaped, images become links, and script links are rejected."""
    if not markdown:
        return ""
    parser = MarkdownIt("js-default", {"breaks": True}).disable("image")
    # Open links in a new tab, so that the annotator does not lose an unsubmitted answer.
    body = parser.render(markdown).replace("<a href=", '<a target="_blank" rel="noreferrer" href=')
    line_count = sum(math.ceil(len(line) / _CHARS_PER_LINE) for line in markdown.splitlines())
    open_attribute = " open" if line_count <= _MAX_EXPANDED_LINES else ""
    return _escape_html_variables(
        f'<details{open_attribute}><summary>Guidelines</summary><div dir="auto">{body}</div></details>'
    )


def _detect_text_direction(text: str) -> str:
    """Return "ltr" or "rtl" by the first strong character, as in the Unicode bidirectional algorithm."""
    bidi_classes = (bidi_class for bidi_class in map(unicodedata.bidirectional, text) if bidi_class in ("L", "R", "AL"))
    return "ltr" if next(bidi_classes, "L") == "L" else "rtl"


def _escape_variables(text: str) -> str:
    """Insert a word joiner after each `$`. Label Studio substitutes `$name` and has no escape syntax."""
    return text.replace("$", "$" + _WORD_JOINER)


def _escape_html_variables(markup: str) -> str:
    """Replace each `$` with an HTML entity, so that Label Studio does not substitute task data."""
    return markup.replace("$", "&#36;")


def _escape_xml_attribute(value: object) -> str:
    printable = re.sub(r"[\x00-\x08\x0b-\x1f]", "", str(value))
    return escape(printable, {'"': "&quot;", "\n": "&#10;"})
