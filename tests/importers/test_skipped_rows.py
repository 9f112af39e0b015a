"""Tests that each command that reads a table reports skipped rows and assumed encodings."""

import pytest

from hjd_al.importers.votes.reference import read_crowd
from tests.conftest import add_votes
from tests.importers.helpers import write_project_file

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
NON_ASCII_TEXT = "Le café était très bon"


@pytest.fixture
def project(make_project):
    add_votes(project := make_project(1), [("0", "ann", "red")])
    return project


def write_cp1252_table(project, header, row):
    return write_project_file(project, "a.csv", f"Our study\n{header},note\n{row},{NON_ASCII_TEXT}\n".encode("cp1252"))


def test_add_annotators_reports_skipped_row_and_encoding(project, cli):
    output = cli("-C", project.folder, "add-annotators", write_cp1252_table(project, "annotator,age", "ann,40"))
    assert "Left out 1 row" in output
    assert "read as cp1252" in output


def test_add_scores_reports_encoding(project, cli):
    output = cli(
        "-C",
        project.folder,
        "add-scores",
        write_cp1252_table(project, "item_id,red,green,blue", "0,1,0,0"),
        "--name",
        "m",
    )
    assert "read as cp1252" in output


def test_read_crowd_reports_encoding(project):
    messages = []
    read_crowd(write_cp1252_table(project, "id,red,green,blue", "0,5,2,1"), project.settings.task, {}, messages.append)
    assert "read as cp1252" in messages[-1]
