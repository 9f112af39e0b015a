"""Recovery from crashes and full disks, snapshots and migrations."""

import json
import shutil
import sqlite3
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hjd_al.campaign import polling, recovery
from hjd_al.errors import HjdError, InputError
from hjd_al.project import Project
from hjd_al.storage import schema
from scripts.cli_helpers import read_jsonl
from scripts.soak import run_soak_test
from tests.conftest import add_votes, export_rows_by_id, export_vote_counts, run_campaign
from tests.fakes import FakeBackend, get_main_answer

FORMAT_DIRECTORIES = sorted((Path(__file__).parents[1] / "formats").glob("m[0-9]*"))
pytestmark = pytest.mark.usefixtures("disabled_report")


def assert_no_data_lost(project, backend):
    expected_votes = sorted(
        (r.item, get_main_answer(r).label) for task in backend.fetch_tasks() for r in task.responses
    )
    assert (
        sorted(
            (vote.item, vote.label)
            for voted_item in project.store.ledger.list_voted_items()
            for vote in voted_item.votes
        )
        == expected_votes
    )
    assert sorted(backend.posted_keys) == list(range(1, project.store.items.count_items() + 1))


@settings(max_examples=20)
@given(st.lists(st.integers(1, 330), min_size=1, max_size=4))
def test_round_resumes_after_failure_at_any_statement(make_project, llm, statement_limits):
    project = make_project(9, round__size=3, round__top_up=0.3, estimator__kind="votes")
    backend = FakeBackend()
    for statement_limit in statement_limits:
        countdown = iter(range(statement_limit, -999, -1))
        with closing(Project(project.folder)) as failing_project, suppress(sqlite3.DatabaseError):
            connection = failing_project.store.db.conn
            connection.set_trace_callback(
                lambda _: next(countdown) > 0 or connection.set_progress_handler(lambda: 1, 1)  # noqa: B023
            )
            failing_project.round(board=backend)
        backend.cast_votes()
    project.round(board=backend)
    backend.cast_votes()
    run_campaign(project, backend)
    assert_no_data_lost(project, backend)


def test_round_on_full_disk_loses_no_votes_and_repeats_no_llm_request(make_project, backend, llm):
    project = make_project(40, round__size=20)
    project.round(board=backend)
    backend.cast_votes()
    failure_count = 0
    db = project.store.db
    while project.status().round == 1:
        db.execute(f"PRAGMA max_page_count = {db.execute('PRAGMA page_count').fetchone()[0] + 1 + failure_count}")
        try:
            project.round(board=backend)
        except sqlite3.OperationalError:
            failure_count += 1
    db.execute("PRAGMA max_page_count = 999999")
    project.round(board=backend)
    backend.cast_votes()
    run_campaign(project, backend)
    assert_no_data_lost(project, backend)
    assert failure_count > 2
    assert (
        len(llm.received_prompts) - len(set(llm.received_prompts)) <= failure_count
    )  # the fake LLM's batches hold one prompt


def test_round_after_restore_recovers_later_tasks_and_votes(make_project, backend, llm, cli):
    project = make_project(12, round__size=4)
    run_campaign(project, backend)
    expected_votes = export_vote_counts(project)
    project.close()
    (project.folder / "export.jsonl").unlink()
    (project.folder / "hjd-al.sqlite").write_bytes(b"damaged" * 999)
    with pytest.raises(SystemExit, match="hjd-al restore"):
        cli("-C", project.folder, "status")
    assert ".damaged" in cli("-C", project.folder, "restore", "round-0002")
    with Project(project.folder) as restored:
        assert restored.status().votes == 0
        run_campaign(restored, backend)
        assert export_vote_counts(restored) == expected_votes
        assert_no_data_lost(restored, backend)

    (project.folder / "export.jsonl").unlink()
    backup_path = recovery.restore_snapshot(project.folder, "round-0001")
    recovery.restore_snapshot(project.folder, str(backup_path))
    with Project(project.folder) as reverted:
        assert export_vote_counts(reverted) == expected_votes
    with pytest.raises(InputError, match="not a whole"):
        recovery.restore_snapshot(project.folder, str(project.folder / "hjd-al.toml"))
    with pytest.raises(InputError, match="Choose from: round-"):
        recovery.restore_snapshot(project.folder, "yesterday")
    (project.folder / "hjd-al.sqlite").unlink()
    with pytest.raises(HjdError, match="is missing"):
        Project(project.folder)


def test_restore_preserves_annotator_keys_and_current_binding(make_project, tmp_path):
    project = make_project(1)
    project.store.bindings.save_binding(replace(project.store.bindings.get_or_create(), project_id=1))
    add_votes(project, [("0", "ann", "red", "A xylophone.")])
    project.store.create_snapshot("early")
    backup = shutil.copy(project.folder / "snapshots/early.sqlite", tmp_path)
    add_votes(project, [("0", "bo", "red"), ("0", "cy", "red")])
    project.erase("ann")
    project.store.bindings.release_binding("votes")
    new_binding = project.store.bindings.save_binding(replace(project.store.bindings.get_or_create(), project_id=2))
    recovery.restore_snapshot(project.folder, backup)
    assert (project.status().votes, project.store.bindings.get_binding()) == (0, new_binding)
    add_votes(project, [("0", "cy", "red"), ("0", "ann", "red")])
    assert [(annotator.pseudonym, annotator.name) for annotator in project.annotators().people] == [
        ("annotator-3", "cy")
    ]


def test_round_snapshots_are_rotated(make_project, backend, llm):
    project = make_project(8, round__size=1, estimator__kind="votes")
    run_campaign(project, backend)
    assert sorted(path.stem for path in (project.folder / "snapshots").iterdir()) == [
        f"round-000{n}" for n in range(5, 10)
    ]


def test_round_wait_queries_llms_as_votes_arrive(make_project, backend, llm, monkeypatch):
    project = make_project(20, round__size=10, estimator__use_generated_explanations=True)
    prompt_counts = []
    project.round(board=backend)
    vote_counts = iter([12, 11, 1])
    monkeypatch.setattr(
        polling.time,
        "sleep",
        lambda _: (prompt_counts.append(len(llm.received_prompts)), backend.cast_votes(next(vote_counts))),
    )
    assert project.round(board=backend, wait=True).sent == 10
    assert 0 == prompt_counts[0] < prompt_counts[1] < prompt_counts[2] >= len(llm.received_prompts) - 2
    assert len(set(llm.received_prompts)) == len(llm.received_prompts)


@pytest.mark.parametrize("directory", FORMAT_DIRECTORIES, ids=lambda folder: folder.name)
def test_database_of_every_format_migrates_without_loss(directory, tmp_path, llm):
    with Project(shutil.copytree(directory, tmp_path / "project")) as project:
        assert list(export_rows_by_id(project, votes_only=True).values()) == read_jsonl(directory / "votes.jsonl")
        assert project.report().exists()
        assert all(row.get("mjd") or row["prediction"] for row in export_rows_by_id(project, everything=True).values())
        assert json.loads((directory / "status.json").read_text()).items() <= project.status().model_dump().items()
    snapshot_names = [path.stem for path in (tmp_path / "project").glob("snapshots/*")]
    assert [name[:7] for name in snapshot_names] == ["before-"] * (directory != FORMAT_DIRECTORIES[-1])


def test_newest_format_has_fixture():
    assert FORMAT_DIRECTORIES[-1].name == list(schema.FORMATS)[-1]


@pytest.mark.real
def test_short_soak_run_reports_no_problems(migrated_directory):
    outcome = run_soak_test(migrated_directory, round_count=2, min_kill_count=8, seed=1)
    assert not outcome.problems
    assert outcome.vote_count >= 40
