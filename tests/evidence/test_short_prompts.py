"""Which judges get the short prompts. A change to any other judge's prompt would discard its stored replies."""

import pytest

from hjd_al.prompts.templates import LETTER_INSTRUCTION, PromptBuilder
from hjd_al.settings_file import create_settings
from hjd_al.task import Explanation, Item
from tests.fakes import TASK

ITEM = Item(0, "", ("It rains.", "It is wet."), 0)


def build_prompt(task, overrides, explanations=()):
    settings = create_settings(task, "default", overrides)
    return PromptBuilder(settings, settings.judge).build_judge_prompt(ITEM, [2, 0, 1], explanations)


def test_short_nli_prompt_names_comments_and_options_alike():
    options = "A. false\nB. true\nC. undetermined"
    assert build_prompt({"preset": "nli"}, {}) == f"It rains.\nHypothesis: It is wet.\n{options}"
    assert build_prompt({"preset": "nli"}, {}, [Explanation("neutral", "Indoors?", "human")]) == (
        f'It rains.\nHypothesis: It is wet.\nOne reader chose "undetermined" and wrote: Indoors?\n\n{options}'
    )


@pytest.mark.parametrize(
    "task",
    [
        TASK | {"fields": ["a", "b"]},
        {"preset": "nli", "question": "Does it follow?"},
        {"preset": "nli", "guidelines": "Ignore typos."},
        {"preset": "nli", "descriptions": {"neutral": "unclear"}},
    ],
)
def test_short_prompt_keeps_all_custom_wording(task):
    full_prompt = build_prompt(task, {"judge.model": "other/model"})
    assert f"{build_prompt(task, {})}\n{LETTER_INSTRUCTION}" == full_prompt


@pytest.mark.parametrize("overrides", [{"judge.base_url": "http://localhost:8000/v1"}, {"estimator.kind": "paper"}])
def test_served_judge_and_paper_estimator_keep_full_prompt(overrides):
    assert build_prompt({"preset": "nli"}, overrides) == build_prompt({"preset": "nli"}, {"judge.model": "other/model"})
