import html
import re

import pytest

from tests.conftest import add_votes, edit_settings, run_campaign, sample_crowd_votes
from tests.fakes import LABELS, TASK

pytestmark = pytest.mark.usefixtures("llm")
SMALL_CAMPAIGN = {"round__size": 4, "round__votes": 1, "holdout__share": 0, "estimator__kind": "votes"}


def export_card(project, **options):
    project.export(project.folder / "set", **options)
    return html.unescape((project.folder / "set/README.md").read_text())


def extract_citations_and_references(card):
    paragraph = card.split("## Methods")[1].split("## Limits")[0]
    cited = {name.lower() for name in re.findall(r"(Chen|Yao|Krippendorff)(?: et al\. \(|, )20\d\d", paragraph)}
    return cited, set(re.findall(r"^@\w+\{([a-z]+)\d{4}", card, re.MULTILINE))


def test_card_methods_report_campaign_statistics(make_project):
    project = make_project(50)
    add_votes(project, sample_crowd_votes(40, "abcd"))
    project.exclude("d")
    card = export_card(project)
    summary = project.update()
    alpha = project.annotators().alpha
    for expected_text in (
        "120 votes from 3 annotators on 40 items (3 per item), out of a pool of 50",
        "left out 40 further votes",
        f"was {alpha.value:.2f} (95% interval",
        f"off by {100 * summary.precision.error:.1f} percentage points",
        f"as informative as {summary.proof.worth:.1f} (",
        "no large crowd cast them",
    ):
        assert expected_text in card
    assert extract_citations_and_references(card) == ({"chen", "krippendorff"},) * 2


def test_card_cites_only_methods_used(make_project, backend):
    project = make_project(12, round__size=4, selector__kind="content", estimator__kind="votes")
    run_campaign(project, backend)
    assert extract_citations_and_references(card := export_card(project)) == ({"yao", "krippendorff"},) * 2
    assert "ignores who voted" in card
    assert "estimat" not in export_card(project, votes_only=True)


def test_card_has_counts_for_every_question_without_main_votes(make_project):
    questions = {"tags": {"kind": "multi", "question": "Which <b>apply</b>?", "labels": ["old", "new"]}}
    project = make_project(4, task=TASK, questions=questions)
    add_votes(
        project, [(n, annotator, "old|new" if n else "old") for n in range(4) for annotator in "ab"], question="tags"
    )
    card = export_card(project)
    assert ("| old | 8 (100%) |\n| new | 6 (75%) |" in card, "| red | 0 (0%) |" in card) == (True, True)
    assert "<b>" not in (project.folder / "set/README.md").read_text()


def get_selection_lines(card):
    return [line for line in card.split("## How the items were chosen")[1].splitlines() if "training item" in line]


@pytest.mark.parametrize("is_recorded", [True, False])
@pytest.mark.parametrize(
    ("kind", "explanation", "expected_methods"),
    [
        ("explanation", "", ["similarity to the pool's mean embedding"]),
        ("explanation", "It says so.", ["similarity to the pool's mean embedding", "similarity to the explanations"]),
        ("least-confidence", "", ["drawn at random", "least sure"]),
    ],
)
def test_card_describes_selection_methods_used(make_project, backend, kind, explanation, expected_methods, is_recorded):
    project = make_project(20, selector__kind=kind, budget__votes=8, **SMALL_CAMPAIGN)
    for _ in range(3):
        project.round(board=backend)
        for task_id in backend.get_open_slots():
            backend.submit_response(task_id, "ann", LABELS[task_id % 3], explanation)
    if not is_recorded:  # as in rounds that an earlier release stored
        with project.store.db.atomic():
            project.store.db.execute("UPDATE rounds SET settings = json_remove(settings, '$.selection_methods')")
    card = export_card(project, votes_only=True)
    for line, method in zip(get_selection_lines(card), expected_methods, strict=True):
        assert method in line
        assert f"{8 // len(expected_methods)} training items" in line
    assert ("Yao" in card) == bool(explanation)


def test_card_lists_each_guidelines_version(make_project, backend):
    project = make_project(4, task=TASK | {"guidelines": "Be quick."}, **SMALL_CAMPAIGN)
    project.round(board=backend)
    backend.cast_votes(1)
    edit_settings(project, "Be quick.", "Be careful.").close()
    project.round(board=backend)  # pulls the first vote, changes the page, and starts no round
    backend.cast_votes()
    project.round(board=backend)
    edit_settings(project, "Be careful.", "Never shown.").close()
    card = export_card(project, votes_only=True)
    versions = re.findall(r"version \d: (\d) votes?\s+Question: .*\s+Guidelines: (.*)", card)
    assert (versions, "Never shown" in card) == ([("1", "Be quick."), ("3", "Be careful.")], False)


def test_card_uses_round_guidelines_for_file_backend_votes(make_project):
    project = make_project(4, task=TASK | {"guidelines": "Be quick."}, board__kind="files", **SMALL_CAMPAIGN)
    project.round()
    edit_settings(project, "Be quick.", "Never shown.").close()
    project.round()
    add_votes(project, [(n, "ann", "red") for n in range(4)])
    card = export_card(project, votes_only=True)
    assert ("Guidelines: Be quick." in card, "Never shown" in card, "cast elsewhere" in card) == (True, False, False)


def test_card_does_not_describe_replacement_votes_as_top_ups(make_project, backend):
    project = make_project(4, **SMALL_CAMPAIGN)
    run_campaign(project, backend)
    project.exclude("person 0", ask_again=True)
    project.round(board=backend)
    backend.cast_votes()
    project.round(board=backend)
    card = export_card(project, votes_only=True)
    assert "because of their first" not in card
    assert get_selection_lines(card)[0].startswith("- In 1 round, 4 training items were all that remained")


def test_card_does_not_attribute_imported_explanations_to_explainer(make_project):
    project = make_project(2, judge__model="")
    add_votes(project, [(n, "chen", "red", "It is red.") for n in range(2)], model_explanations=True)
    edit_settings(project, '"blue"]', '"blue", "other"]').close()
    card = export_card(project)
    assert ("We generated" in card, "| explainer |" in card) == (False, False)
    assert "“other” was added later, and was not on offer for 2 votes" in card
    assert "not recorded here: 2." in card
