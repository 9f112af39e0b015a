"""The report on disk after each command that changes what it shows."""

import pytest

from hjd_al.project import Project
from hjd_al.project import base as project_base
from tests.conftest import add_votes, edit_settings, sample_crowd_votes

pytestmark = pytest.mark.usefixtures("embeddings")


@pytest.fixture
def project(make_project):
    project = make_project(8, estimator__kind="votes", budget__votes=300)
    add_votes(project, sample_crowd_votes(6))
    project.report()
    return project


def read_report(project):
    return (project.folder / "report.html").read_text()


@pytest.mark.parametrize(
    "arguments",
    [
        ["update"],
        ["exclude", "a"],
        ["withdraw", "1"],
        ["add", "more.csv"],
        ["add-votes", "votes.csv"],
        ["add-annotators", "people.csv"],
        ["export", "out.jsonl"],
        ["rename-label", "red", "crimson"],
    ],
    ids=lambda arguments: arguments[0],
)
def test_command_refreshes_report(project, cli, monkeypatch, arguments):
    monkeypatch.chdir(project.folder)
    (project.folder / "more.csv").write_text("id,text\nnew,A new text.")
    (project.folder / "votes.csv").write_text("item_id,annotator,label\n7,a,red")
    (project.folder / "people.csv").write_text("annotator,age\na,30s")
    before = read_report(project)
    cli(*arguments)
    after = read_report(project)
    cli("report")
    assert before != after == read_report(project)


def test_restore_refreshes_report(project, cli):
    project.store.create_snapshot("earlier")
    add_votes(project, [("7", "a", "red")])
    assert "19 votes" in project.report().read_text()
    project.close()
    cli("-C", project.folder, "restore", "earlier")
    assert "have 18 votes" in read_report(project)


def test_no_op_update_refreshes_report_after_settings_change(project):
    project.update()
    with edit_settings(project, "votes = 300", "votes = 777") as edited_project:
        edited_project.update()
    assert "777" in read_report(project).split('id="progress"')[1].split("</p>")[0]


def test_report_is_not_rendered_if_unchanged_or_absent(project, monkeypatch):
    project.update()
    monkeypatch.setattr(Project, "report", lambda _: pytest.fail("The report was rendered."))
    project.update()
    project.export(project.folder / "out.jsonl")
    (project.folder / "report.html").unlink()
    project.exclude("a")
    assert not (project.folder / "report.html").exists()


def test_large_report_is_marked_outdated_until_update(project, monkeypatch):
    monkeypatch.setattr(project_base, "_MAX_VOTES_FOR_QUICK_REPORT", 10)
    project.exclude("a")
    project.exclude("b")
    page = read_report(project)
    assert (page.count("This page is out of date"), "Next:" in page) == (1, False)
    project.update()
    assert "out of date" not in read_report(project)


def test_report_write_failure_does_not_fail_command(project, monkeypatch):
    def raise_disk_full(_):
        raise OSError("No space left on device")

    monkeypatch.setattr(Project, "report", raise_disk_full)
    messages = []
    monkeypatch.setattr(project.progress, "say", messages.append)
    project.exclude("a")
    assert project.status().excluded_annotators == 1
    assert "could not be rewritten: No space left on device" in messages[0]
