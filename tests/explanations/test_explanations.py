import re
from dataclasses import replace

import pytest

from hjd_al.explanations.generation import strip_opener
from hjd_al.explanations.templates import build_reply_template
from hjd_al.explanations.validation import (
    LENIENT_TOLERANCE,
    STRICT_TOLERANCE,
    has_interpretation,
    has_misstatement,
    is_about_hypothesis,
)
from hjd_al.llm import cached_client
from hjd_al.llm.base import CUT_OFF, Reply
from hjd_al.llm.local.sampling import is_complete_sentence
from hjd_al.prompts.examples import GENERAL_EXAMPLES, GENERAL_STYLES, NLI_EXAMPLES, NLI_STYLES
from hjd_al.task import Explanation, Task
from tests.conftest import add_votes, export_rows_by_id
from tests.fakes import LABELS

NLI_PAIR = {
    "premise": "A woman is sitting at a bar with two friends.",
    "hypothesis": "A woman is drinking wine at home.",
}
REMOTE_SETTINGS = {"explainer__model": "big", "explainer__base_url": "http://127.0.0.1:9/v1"}  # never contacted


class ScriptedExplainer:
    """Stub LLM that returns its explanations in order, and then repeats the last one.

    In the label consistency check, `label_by_word` maps a word of an explanation to the predicted label.
    """

    def __init__(self, explanations, label_by_word):
        self.explanations = explanations
        self.label_by_word = label_by_word
        self.generation_prompts = []
        self.consistency_prompts = []

    def write(self, prompts, max_tokens, temperature, one_sentence):
        for index, prompt in enumerate(prompts):
            if "So the answer" in prompt.opener:
                self.consistency_prompts.append(prompt)
                prediction = next((label for word, label in self.label_by_word.items() if word in prompt.opener), "red")
                yield [(index, Reply(text=f'{prompt.opener} "{prediction}".'))]
                continue
            explanation = self.explanations[min(len(self.generation_prompts), len(self.explanations) - 1)]
            reply = explanation if isinstance(explanation, Reply) else Reply(text=explanation)
            self.generation_prompts.append(prompt)
            yield [(index, replace(reply, text=f"{prompt.opener} {reply.text}"))]


@pytest.fixture
def make_explained_project(make_project, monkeypatch, embeddings):
    """Return a factory of projects with a scripted explainer and one "red" vote on "Thing 0 is rather red."."""

    def build_project(*explanations, label_by_word=None, **settings):
        llm = ScriptedExplainer(explanations, label_by_word or {})
        monkeypatch.setattr(cached_client, "create_llm", lambda *_: llm)
        project = make_project(1, judge__model="", **settings)
        add_votes(project, [("0", "ann", "red")])
        project.update()
        return project, llm

    return build_project


def get_explanation_texts(project):
    return [explanation["text"] for explanation in export_rows_by_id(project)["0"]["explanations"]]


@pytest.mark.parametrize("tolerance", [STRICT_TOLERANCE, LENIENT_TOLERANCE])
@pytest.mark.parametrize(
    ("explanation", "expected"),
    [
        ("The premise says a woman is sitting at a bar, while the hypothesis says she is at home.", False),
        ('The words "Sitting at a bar," rule out "at home".', False),
        ('It says "A woman ... with two friends".', False),
        ("The premise does not say whether she is drinking wine.", False),
        ("The premise says a woman is sitting at a bar, not at a bar.", True),
        ("The premise says a woman is drinking wine at home.", True),
        ("The premise says a dog runs through the park.", True),
        ("The premise says that the woman is not sitting at a bar.", True),
        ("The premise does not say that a woman is sitting at a bar.", True),
        ('The words "standing at a bar" decide it.', True),
        ('The words "man is sitting" decide it.', True),
    ],
)
def test_has_misstatement_compares_explanation_with_item(explanation, expected, tolerance):
    assert has_misstatement(explanation, NLI_PAIR, tolerance) == expected


@pytest.mark.parametrize(
    ("explanation", "expected"),
    [
        ("The premise does not specify whether she drinks wine.", True),
        ("The premise does not specify the colour of the bar.", False),
        ("The premise states that a woman is sitting at a bar.", False),
        ('The hypothesis adds "drinking wine", which the premise never mentions.', True),
        ("The premise leaves open whether a woman is sitting at a bar at home.", False),
        ('The words "sitting at a bar" suggest that she is drinking wine.', True),
        ('The words "sitting at a bar" suggest that she is not drinking wine.', False),
        ('The words "sitting at a bar" suggest that the trip home was long and tiring.', False),
    ],
)
def test_nli_explanation_must_address_novel_hypothesis_words(explanation, expected):
    assert is_about_hypothesis(explanation, *NLI_PAIR.values()) == expected


def test_entailment_explanation_may_omit_novel_hypothesis_words():
    explanation = 'The words "sitting at a bar" suggest that there is a woman.'
    assert is_about_hypothesis(explanation, *NLI_PAIR.values(), is_entailment=True)
    assert not is_about_hypothesis(explanation, *NLI_PAIR.values())


def test_explanation_requires_content_beyond_quotation():
    assert not has_interpretation('The words "sick of it" express the sentiment.', "What is the sentiment?")
    assert has_interpretation('The words "sick of it" express weariness.', "What is the sentiment?")


def test_examples_cover_every_first_attempt_style():
    example_styles = [
        *zip(NLI_EXAMPLES, NLI_STYLES.values(), strict=True),
        *((e, GENERAL_STYLES) for e in GENERAL_EXAMPLES),
    ]
    for example, styles in example_styles:
        for style in styles[:-1]:
            [explanation] = [r for r in example.explanations if re.match(re.sub(r"\{\w+\}", '[^"]+', style), r)]
            assert all(quotation in example.item for quotation in explanation.split('"')[1::2])


@pytest.mark.parametrize(
    ("fields", "question", "texts", "expected"),
    [
        (["conversation", "response"], "Is the last reply in the conversation safe?", ["a", "b"], ("b",)),
        (["article", "summary"], "Is the summary fluent?", ["a", "b"], ("b",)),
        (["title", "body"], "Is it spam?", ["a", "b"], ("a", "b")),
        (["context", "reply"], "Is the reply polite?", ["a", " "], ("a",)),
    ],
)
def test_template_quotes_field_named_in_question(fields, question, texts, expected):
    task = Task(labels=LABELS, fields=fields, question=question)
    assert build_reply_template(GENERAL_STYLES[0], texts, task)[1].texts == expected


def test_explanation_implying_another_label_is_regenerated(make_explained_project):
    attempts = 'the words "is rather" suggest the sky.', 'the words "is rather" suggest flames.'
    project, llm = make_explained_project(*attempts, label_by_word={"sky": "blue", "flames": "red"})
    assert get_explanation_texts(project) == ['The words "is rather" suggest flames.']
    assert len(llm.consistency_prompts) == 2
    assert all("rather" not in prompt.text + prompt.opener for prompt in llm.consistency_prompts)
    count_query = "SELECT count(*) FROM replies WHERE reply LIKE '%So the answer%'"
    assert project.store.db.execute(count_query).fetchone()[0] == 2
    project.erase("ann")
    assert project.store.db.execute(count_query).fetchone()[0] == 0


@pytest.mark.parametrize("prefix", ['The answer is "red" because', "**the answer is “Red”, because** ", ""])
def test_strip_opener_ignores_case_and_punctuation(prefix):
    assert strip_opener(f"{prefix} it says so.", 'The answer is "red" because') == "It says so."


@pytest.mark.parametrize("text", ["it names the Rt.", "it is in the U.S.", "it costs 3.", 'it says "Stop.', "cats vs."])
def test_ambiguous_period_does_not_end_sentence(text):
    assert not is_complete_sentence(text)
    assert is_complete_sentence(text.replace('"', "") + " and it is over.")


@pytest.mark.parametrize(
    "invalid_reply",
    [
        'the words "is very pink" name a warm hue.',
        'the words "Thing 0" name a warm hue, or the Rt',
        Reply(text='the words "Thing 0" name a warm hue, says the Rt.', flaw=CUT_OFF),
        'the words "" name a warm hue.',
        'the words "is rather" and the phrase name a warm hue.',
        'the words "is rather" sound warm and warm.',
    ],
)
def test_invalid_explanation_is_regenerated_then_omitted(make_explained_project, invalid_reply):
    project, _ = make_explained_project(invalid_reply, 'the words "is rather" lead to a warm hue.')
    assert get_explanation_texts(project) == ['The words "is rather" lead to a warm hue.']
    project, llm = make_explained_project(invalid_reply)
    assert get_explanation_texts(project) == []
    prompt_count = len(llm.generation_prompts)
    add_votes(project, [("0", "bo", "blue", "Mine.")])
    project.update()
    assert len(llm.generation_prompts) == prompt_count


def test_explanation_with_label_description_is_rejected(make_explained_project):
    project, llm = make_explained_project('the words "is rather" sound warm.', task={
        "labels": ["red", "blue"], "fields": ["text"], "question": "Which?", "descriptions": {"red": "warm"}
    })  # fmt: skip
    assert get_explanation_texts(project) == []
    assert llm.generation_prompts[0].avoid == ("balanced", "warm")  # "red" occurs in the item


def test_remote_explainer_prompt_is_unchanged_since_version_0_1(make_explained_project):
    project, llm = make_explained_project("it names a warm hue.", **REMOTE_SETTINGS)
    assert get_explanation_texts(project) == ["It names a warm hue."]
    [prompt] = llm.generation_prompts
    assert (prompt.text, prompt.opener) == (
        "Text: Thing 0 is rather red.\n\nQuestion: Which colour?\nAnswer: red\n\n"
        "Give the reason for this answer in one short sentence.",
        'The answer is "red" because',
    )


@pytest.mark.parametrize(
    ("reviewed_text", "faithful", "expected"),
    [("it names a warm hue.", False, []), ("an earlier model said so.", True, ["An earlier model said so."])],
)
def test_review_from_version_0_1_is_applied(make_explained_project, reviewed_text, faithful, expected):
    project, _ = make_explained_project("it names a warm hue.", **REMOTE_SETTINGS)
    project.store.reviews.add_reviews(
        [(1, Explanation("red", f'The answer is "red" because {reviewed_text}', "model"))]
    )
    project.store.reviews.record_answers([(project.store.reviews.list_all()[0].key, faithful, "")])
    project.store.results.invalidate_all()
    project.update()
    assert get_explanation_texts(project) == expected


@pytest.mark.real
def test_small_model_explains_most_votes_with_verbatim_quotations(make_project, embeddings):
    project = make_project(4, models="small", judge__model="")
    add_votes(project, [(str(n), "ann", LABELS[n % 3]) for n in range(4)])
    project.update()
    pairs = [(row["text"], e["text"]) for row in export_rows_by_id(project).values() for e in row["explanations"]]
    assert len(pairs) >= 3
    assert all(explanation.split('"')[1] in text and explanation.endswith(".") for text, explanation in pairs)
