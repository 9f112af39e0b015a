"""`status`, `plan` and the report name only the commands that can reach the project's items."""

import re
from dataclasses import replace

import pytest

from hjd_al.cli.output import plan_tables, status
from hjd_al.messages.advice import describe_vote_command
from tests.conftest import add_votes, sample_crowd_votes

pytestmark = pytest.mark.usefixtures("embeddings")
SETTINGS = {"judge__model": "", "explainer__model": "", "selector__kind": "random"}


def collect_advice(project):
    project.update()
    return (
        status.format_status(project.status()),
        plan_tables.format_plan(project.plan(300)),
        project.report().read_text(),
    )


def test_advice_for_imported_votes_lowers_error(make_project):
    project = make_project(60, board__kind="files", **SETTINGS)
    add_votes(project, sample_crowd_votes(60, "a"))
    assert "hjd-al round" not in status.format_status(project.status())
    advice = collect_advice(project)
    for text in advice:
        assert "add-votes FILE" in text
        assert not re.search(r"guests? (from|with|for|are)|--guest", text)
    annotator_count, votes_per_annotator = map(
        int, re.search(r"have (\d+) people .* each vote on (\d+) items", advice[0]).groups()
    )
    initial_error = project.update().precision.error
    labels = [label for *_, label in sample_crowd_votes(60, "b")]
    indices = range(annotator_count * votes_per_annotator)
    add_votes(
        project, [(str(index % 60), f"new {index // votes_per_annotator}", labels[index % 60]) for index in indices]
    )
    assert project.update().precision.error < 0.9 * initial_error


@pytest.mark.parametrize("has_access_control", [True, False])
def test_advice_suggests_guests_only_on_private_server(make_project, backend, has_access_control):
    project = make_project(40, round__votes=1, round__size=40, holdout__share=0, **SETTINGS)
    project.round(board=backend)
    for task_id, (*_, label) in enumerate(sample_crowd_votes(40, "a"), 1):
        backend.submit_response(task_id, "a", label)
    project.round(board=backend)
    bindings = project.store.bindings
    bindings.save_binding(
        replace(bindings.get_or_create(), url="http://localhost:8080", has_access_control=has_access_control)
    )
    for text in collect_advice(project):
        assert ("invite NAME --guest" in text) == has_access_control


@pytest.mark.parametrize(("budget", "expected"), [(None, ["240"]), (200, ["240"]), (800, [])])
def test_advice_on_more_votes_never_lowers_budget(make_project, budget, expected):
    project = make_project(60, **SETTINGS | ({"budget__votes": budget} if budget else {}))
    add_votes(project, sample_crowd_votes(60, "a"))
    sources = project.update().vote_sources.model_copy(update={"committed_votes": 60})
    assert re.findall(r"budget\.votes = (\d+)", describe_vote_command(sources, added_votes=180)) == expected
