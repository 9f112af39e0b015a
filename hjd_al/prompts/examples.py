"""Few-shot examples and sentence templates for a small explainer.

Every prompt of a task has the same examples, so the model processes them once, and each item once. A style is a
sentence template, in which the model chooses the quotations and generates any ending. Each style makes a different
argument, so that several votes for one label get different explanations. The wording is hedged, because a vote may be
only weakly supported by the text.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class FewShotExample:
    item: str
    answer: str
    explanations: tuple[str, ...]


# Votes for one label cycle through its styles. The last style is reserved for a retry.
NLI_STYLES = {
    "entailment": (
        'the words "{premise}" suggest that',
        'the claim "{claim}" is supported by "{premise}".',
        'from "{premise}" one can gather that',
        'the words "{premise}" come close to "{claim}".',
    ),
    "neutral": (
        'the hypothesis adds "{hypothesis}", which the premise never mentions.',
        "the premise leaves open whether",
        'although we are told "{premise}", nothing shows that',
        'the words "{premise}" do not settle the claim "{hypothesis}".',
    ),
    "contradiction": (
        'the premise says "{premise}", but the hypothesis claims that',
        'the statement "{hypothesis}" clashes with "{premise}".',
        'given "{premise}", it is unlikely that',
        'the words "{premise}" are hard to square with "{hypothesis}".',
    ),
}

NLI_EXAMPLES = (
    FewShotExample(
        "Premise: We drove all night and reached the coast, worn out, at dawn.\nHypothesis: The trip was tiring.",
        "true",
        (
            'the words "reached the coast, worn out" suggest that the trip was tiring.',
            'the claim "The trip was tiring" is supported by "drove all night and reached the coast, worn out".',
            'from "drove all night and reached the coast, worn out" one can gather that they were tired.',
        ),
    ),
    FewShotExample(
        "Premise: Few of the shops that opened in the spring survived their first year.\n"
        "Hypothesis: The new shops closed because of high rents.",
        "undetermined",
        (
            'the hypothesis adds "because of high rents", which the premise never mentions.',
            "the premise leaves open whether high rents were the cause.",
            'although we are told "Few of the shops that opened in the spring survived", '
            "nothing shows that rents were high.",
        ),
    ),
    FewShotExample(
        "Premise: After a long debate, the board rejected the plan by a single vote.\n"
        "Hypothesis: The board was quick to approve the plan.",
        "false",
        (
            'the premise says "the board rejected the plan", but the hypothesis claims that it was approved.',
            'the statement "quick to approve the plan" clashes with "a long debate, the board rejected the plan".',
            'given "the board rejected the plan by a single vote", it is unlikely that the board approved it.',
        ),
    ),
)

GENERAL_STYLES = (
    'the words "{text}"',
    'the phrase "{text}" can come across as',
    'by saying "{text}", the writer seems to',
    'the passage "{text}" can be read as',
)

GENERAL_EXAMPLES = (
    FewShotExample(
        "Text: Hi Sam, send me the figures right now, I am sick of waiting.\nQuestion: Is this message polite?",
        "no",
        (
            'the words "sick of waiting" suggest impatience.',
            'by saying "send me the figures right now", the writer seems to give a curt order.',
            'the phrase "I am sick of waiting" can come across as annoyed and blunt.',
        ),
    ),
    FewShotExample(
        "Text: The council met on Tuesday and voted on the new budget.\nQuestion: Does the writer take a side?",
        "no side",
        (
            'the words "voted on the new budget" mainly report an event.',
            'by saying "The council met on Tuesday", the writer seems to simply state a fact.',
            'the phrase "met on Tuesday and voted" can come across as a plain report rather than an opinion.',
        ),
    ),
    FewShotExample(
        "Text: After years of trying we finally got the keys, what a day!\nQuestion: Which emotion is expressed?",
        "joy",
        (
            'the words "what a day" suggest delight at getting the keys.',
            'by saying "we finally got the keys", the writer seems to express relief.',
            'the phrase "finally got the keys, what a day" can come across as relieved and delighted.',
        ),
    ),
)
