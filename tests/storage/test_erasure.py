"""After `erase`, no file in the project directory holds the annotator's identity or answers."""

import sqlite3
from contextlib import closing
from tempfile import mkdtemp

import pytest

from hjd_al.errors import InputError, ProjectBusyError
from hjd_al.task import Explanation
from hjd_al.util import atomic
from tests.conftest import add_votes
from tests.fakes import TASK

pytestmark = pytest.mark.usefixtures("llm")

OTHER_VOTES = [(str(n), annotator, "red") for n in range(4) for annotator in ("bo", "cy")]
ERASED_VOTES = [("0", "zebediah", "blue"), ("1", "zebediah", "red"), ("2", "zebediah", "green", "A xylophone.")]


def find_files_containing(directory, *words):
    files = [path for path in directory.rglob("*") if path.is_file() and path.name != "votes.jsonl"]
    return {path.name for path in files if any(word.encode() in path.read_bytes() for word in words)}


def read_stored_replies(project):
    """Return the replies in the database, and the keys of those in the cache."""
    rows = project.store.db.execute("SELECT key, request, reply FROM replies WHERE request != '{}'")
    with closing(sqlite3.connect(project.cache.path)) as cache:
        return set(rows), {key for (key,) in cache.execute("SELECT key FROM entries")}


@pytest.mark.parametrize("settings", [{}, {"explainer__model": "plugin:paid", "judge__model": "plugin:paid"}])
def test_erase_leaves_same_replies_as_project_without_annotator(make_project, llm, settings):
    project, control_project = (make_project(4, plugins={"paid": llm}, **settings) for _ in range(2))
    add_votes(control_project, OTHER_VOTES)
    control_project.update()
    add_votes(project, OTHER_VOTES + ERASED_VOTES)
    project.update()
    add_votes(project, [("0", "zebediah", "green")], replace=True)  # so that the first vote's replies are stale
    project.update()
    spend = project.status().spend
    prompt_count = len(llm.received_prompts)
    assert find_files_containing(project.folder, r"is \"blue\" because")
    project.erase("zebediah")
    assert read_stored_replies(project) == read_stored_replies(control_project)
    assert not find_files_containing(
        project.folder, "zebediah", "xylophone", r"is \"blue\" because", r"is \"green\" because"
    )
    project.update()
    assert (project.status().spend, len(llm.received_prompts)) == (spend, prompt_count)


def test_erase_retains_unused_replies_about_other_items(make_project, llm):
    project = make_project(4, plugins={"paid": llm}, explainer__model="plugin:paid")
    add_votes(project, OTHER_VOTES + ERASED_VOTES)
    project.update()
    project.withdraw("3")
    project.erase("zebediah")
    project.withdraw("3", undo=True)
    assert "explainer" not in {usage.role for usage in project.forecast()}


def test_erase_deletes_reviews_derived_from_annotator_votes(make_project):
    project = make_project(4)
    add_votes(project, OTHER_VOTES + ERASED_VOTES)
    reviews = project.store.reviews
    reviews.add_reviews(
        (item, Explanation(label, "Why.", "model")) for item, label in ((1, "blue"), (1, "red"), (2, "red"))
    )
    with project.store.db.atomic():
        project.store.db.execute("UPDATE reviews SET faithful = 0")
    project.erase("zebediah")
    assert [(review.item, review.explanation.label) for review in reviews.list_all()] == [(1, "red"), (2, "red")]


def test_erase_covers_any_table_with_annotator_foreign_key(make_project):
    project = make_project(4)
    add_votes(project, ERASED_VOTES + OTHER_VOTES)
    with project.store.db.atomic():
        project.store.db.execute("CREATE TABLE future (person REFERENCES annotators, note)")
        project.store.db.execute("INSERT INTO future VALUES (1, 'a quokka'), (2, 'stays')")
    project.erase("zebediah")
    assert project.store.db.execute("SELECT note FROM future").fetchall() == [("stays",)]
    assert not find_files_containing(project.folder, "quokka")


def test_erase_deletes_temporary_files_of_killed_commands(make_project, tmp_path, monkeypatch):
    project = make_project(4)
    add_votes(project, OTHER_VOTES + ERASED_VOTES)
    (tmp_path / "shared").mkdir()
    (tmp_path / "shared/notes.txt").write_text("Mine.")
    with monkeypatch.context() as patch:  # simulates a kill just before the final rename, with no cleanup
        patch.setattr(atomic, "TemporaryDirectory", _LeakedTemporaryDirectory)
        patch.setattr(project.store.results, "record_export_digest", lambda _: 1 / 0)
        for output_path in (project.folder / "exports/votes.csv", tmp_path / "elsewhere.jsonl", tmp_path / "shared"):
            with pytest.raises(ZeroDivisionError):
                project.export(output_path)
        with atomic.create_temporary_sibling(project.folder / "predictor") as temporary_directory:
            (temporary_directory / "weights").write_text("xylophone")
    (project.folder / ".predictor.new").mkdir()
    for name in (".predictor.new/weights", ".report.html.123", "snapshots/unfinished"):
        (project.folder / name).write_text("xylophone")
    assert len(list(tmp_path.rglob(".hjd-al-*"))) == 4
    project.erase("zebediah")
    assert (list(tmp_path.rglob(".hjd-al-*")), find_files_containing(tmp_path, "xylophone")) == ([], set())
    assert (tmp_path / "shared/notes.txt").exists()


class _LeakedTemporaryDirectory:
    def __init__(self, **options):
        self.name = mkdtemp(**options)

    def __enter__(self):
        return self.name

    def __exit__(self, *_):
        pass


def test_erase_raises_while_reader_holds_transaction(make_project):
    project = make_project(4)
    add_votes(project, OTHER_VOTES + ERASED_VOTES)
    project.store.db.execute("PRAGMA busy_timeout = 10")
    with closing(sqlite3.connect(project.store.path)) as reader:
        reader.execute("BEGIN")
        reader.execute("SELECT * FROM ledger").fetchall()
        with pytest.raises(ProjectBusyError, match="not finished: another program is reading"):
            project.erase("zebediah")
        reader.rollback()
        project.erase("Zebediah")
        assert not find_files_containing(project.folder, "zebediah", "xylophone")
    with pytest.raises(InputError, match="No annotator"):
        project.erase("nobody")


@pytest.mark.parametrize("prompt", [None, "{{ fields.text }} is {{ label }}. Why?"])
@pytest.mark.parametrize(
    ("erased_fields", "other_fields"),
    [
        (("", "A zebra."), ("Weather", "It rains.")),
        (("?!", "A zebra."), ("Weather", "It rains.")),
        (("a", "A zebra."), ("Weather", "It rains.")),
        (("A title that two items share", "A zebra."), ("A title that two items share", "It rains.")),
        (("", "The same long opening words, then a zebra."), ("", "The same long opening words, then it rains.")),
        (("", "A long text. " * 400 + "A zebra."), ("", "A long text. " * 400 + "It rains.")),
    ],
    ids=["empty", "punctuation", "short", "shared", "same-prefix", "truncated"],
)
def test_erase_deletes_only_replies_about_annotator_items(make_project, llm, erased_fields, other_fields, prompt):
    settings = {"explainer__model": "plugin:paid", "judge__model": ""} | (
        {"explainer__prompt": prompt} if prompt else {}
    )
    project = make_project(task=TASK | {"fields": ["title", "text"]}, plugins={"paid": llm}, **settings)
    project.add(
        {"id": n, "title": title, "text": text} for n, (title, text) in enumerate([erased_fields, other_fields])
    )
    add_votes(project, [("0", "ann", "red"), ("1", "bo", "red")])
    project.update()
    expected = {reply for reply in read_stored_replies(project)[0] if "rains" in reply[1]}
    assert set() < expected < read_stored_replies(project)[0]
    project.withdraw("1")  # no update needs its replies now
    project.erase("ann")
    assert read_stored_replies(project)[0] == expected
