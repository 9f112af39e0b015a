"""Tests that `evaluate` and `simulate` accept the layout options of `add-votes`."""

import pytest

from tests.conftest import add_votes, sample_crowd_votes
from tests.fakes import LABELS, make_color_text
from tests.importers.helpers import write_project_file

pytestmark = pytest.mark.usefixtures("embeddings")
NO_LLMS = {"explainer__model": "", "judge__model": ""}
LABEL_MAP_OPTIONS = [option for index, label in enumerate(LABELS) for option in ("--map-label", f"{index}={label}")]


def build_votes(item_count):
    """Return a label index for each of 6 annotators and each item."""
    return {f"w{a}": {str(item): item * a % 3 for item in range(item_count)} for a in range(6)}


def build_annotator_columns(item_count):
    votes = build_votes(item_count)
    return [
        {"id": item, "text": make_color_text(item)} | {name: labels[str(item)] for name, labels in votes.items()}
        for item in range(item_count)
    ]


def test_evaluate_matches_for_annotator_columns_and_item_columns(make_project, cli):
    project = make_project(4, **NO_LLMS)
    add_votes(project, sample_crowd_votes(4))
    command = ["-C", project.folder, "evaluate", "--json", *LABEL_MAP_OPTIONS]
    by_annotator = cli(
        *command, write_project_file(project, "a.json", build_annotator_columns(4)), "--annotators", "w*"
    )
    by_item = cli(
        *command, write_project_file(project, "b.json", build_votes(4)), "--item-columns", "*", "--map", "annotator=id"
    )
    assert by_annotator == by_item


def test_simulate_reads_annotator_columns(make_project, cli):
    project = make_project(**NO_LLMS)
    path = write_project_file(project, "a.json", build_annotator_columns(7))
    with pytest.raises(SystemExit, match="it has 7 different texts"):
        cli("-C", project.folder, "simulate", path, "--annotators", "w*", *LABEL_MAP_OPTIONS)
