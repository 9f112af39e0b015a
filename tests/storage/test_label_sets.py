"""A label that is added during a campaign is recorded as not offered to the earlier votes."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from hjd_al.campaign import recovery
from hjd_al.project import Project
from hjd_al.storage import Store
from hjd_al.storage.ledger import QuestionAnswer, Response
from tests.conftest import add_votes, edit_settings
from tests.fakes import FakeBackend, build_answers

pytestmark = pytest.mark.usefixtures("llm")


def get_unoffered_labels(store):
    names = {annotator.key: annotator.name for annotator in store.annotators.list_all()}
    return {
        names[vote.annotator]: vote.not_offered
        for voted_item in store.ledger.list_voted_items()
        for vote in voted_item.votes
    }


def add_label(project):
    edit_settings(project, '"blue"]', '"blue", "other"]').close()


def test_vote_cast_before_page_update_lacks_new_label(make_project, backend):
    project = make_project(1, round__votes=5)
    project.round(board=backend)
    backend.submit_response(1, "ann", "red")
    project.round(board=backend)
    add_label(project)
    backend.submit_response(1, "bo", "red")
    backend.submit_response(1, "script", "other")
    project.round(board=backend)  # from here on, the page shows it
    backend.submit_response(1, "cy", "red")
    project.round(board=backend)
    recovery.rename_project_label(project.folder, "other", "else")
    assert get_unoffered_labels(project.store) == {"ann": ("else",), "bo": ("else",), "script": (), "cy": ()}


def test_vote_on_new_backend_has_all_labels(make_project, backend):
    project = make_project(1)
    project.round(board=backend)
    add_label(project)
    project.store.bindings.release_binding("votes")
    project.round(board=(new_backend := FakeBackend()))
    new_backend.submit_response(1, "ann", "red")
    project.round(board=new_backend)
    assert get_unoffered_labels(project.store) == {"ann": ()}


def test_imported_vote_keeps_label_set_until_its_label_changes(make_project):
    project = make_project(1)
    add_votes(project, [("0", "ann", "red"), ("0", "bo", "red")])
    add_label(project)
    add_votes(project, [("0", "ann", "red", "A reason."), ("0", "bo", "green"), ("0", "cy", "red")], replace=True)
    assert get_unoffered_labels(project.store) == {"ann": ("other",), "bo": (), "cy": ()}


def test_migration_infers_label_sets_from_rounds(tmp_path):
    path = shutil.copy(Path(__file__).parents[1] / "formats/m002_changing_campaigns/hjd-al.sqlite", tmp_path)
    with closing(sqlite3.connect(path)) as db, db:
        [campaign_id], [first_code] = (
            db.execute(f"SELECT * FROM {table}").fetchone()[:1] for table in ("campaigns", "labels")
        )
        label_names = [label_name for (label_name,) in db.execute("SELECT name FROM labels")]
        db.execute("UPDATE labels SET name = 'renamed' WHERE code = ?", [first_code])
        db.executemany("INSERT INTO labels VALUES (?1, ?1, 1)", [["mid"], ["late"]])
        settings = json.dumps({"task": {"labels": ["late", "mid", *label_names]}})
        db.execute("INSERT INTO rounds VALUES (99, ?, '2100-01-05T00:00:00.000Z')", [settings])
        for day, annotator, label in (
            (1, "ann", first_code),
            (2, "bo", "mid"),
            (3, "cy", first_code),
            (6, "di", first_code),
        ):
            key = db.execute("INSERT INTO annotators (server, id) VALUES (?, ?)", [campaign_id, annotator]).lastrowid
            db.execute(
                "INSERT INTO ledger SELECT NULL, ?, ?, min(item), ?, 'vote', ?, '', 'human', NULL, ? FROM ledger "
                "WHERE item NOT IN (SELECT item FROM withdrawals)",
                [campaign_id, annotator, key, label, f"2100-01-0{day}T00:00:00.000Z"],
            )
    with closing(Store.open(Path(path))) as store:
        unoffered_labels = get_unoffered_labels(store)
    assert [unoffered_labels[annotator] for annotator in ("ann", "bo", "cy", "di")] == [
        ("mid", "late"),
        ("late",),
        ("late",),
        (),
    ]


def test_imported_secondary_answer_to_backend_vote_has_all_labels(make_project, backend):
    project = make_project(1)
    project.round(board=backend)
    backend.tasks[1].responses.append(Response("1", 1, "7", "vote", build_answers("red"), email="ann@example.org"))
    project.round(board=backend)
    with (project.folder / "hjd-al.toml").open("a") as settings:
        settings.write('\n[questions.size]\nquestion = "How big?"\nlabels = ["small", "big"]\n')
    with Project(project.folder) as reopened:
        vote = {"item_id": "0", "annotator": "ann@example.org", "label": "big"}
        assert reopened.add_votes([vote], question="size").extended == 1
        assert get_unoffered_labels(reopened.store.for_question("size")) == {"ann@example.org": ()}


def test_secondary_answer_pulled_after_restore_has_all_labels(make_project, backend):
    project = make_project(1)
    project.round(board=backend)
    with (project.folder / "hjd-al.toml").open("a") as settings:
        settings.write('\n[questions.size]\nquestion = "How big?"\nlabels = ["small", "big"]\n')
    project.round(board=backend)  # its snapshot is from before the page had the question
    backend.tasks[1].responses.append(
        Response("1", 1, "ann", "vote", build_answers("red") | {"size": QuestionAnswer("size.big")})
    )
    project.close()
    recovery.restore_snapshot(project.folder, "round-0002")
    with Project(project.folder) as restored:
        restored.round(board=backend)
        assert get_unoffered_labels(restored.store.for_question("size")) == {"ann": ()}
