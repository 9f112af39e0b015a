"""Compatibility of everything but the votes in projects of an earlier format. The crash tests cover the votes."""

import json
import shutil
import sqlite3
import tomllib
from contextlib import closing
from pathlib import Path

import pytest
from safetensors.numpy import load

from hjd_al.backends.label_studio.credentials import Credentials
from hjd_al.errors import StudioError
from hjd_al.predictors.ridge_head import QuestionHeads
from hjd_al.project import Project
from hjd_al.questions import get_question

FIXTURE_DIRECTORY = Path(__file__).parent
FORMATS = ["m002_changing_campaigns", "m003_teams_and_questions", "m004_allocation_and_guidelines"]
# Migrations may discard or rewrite these: they hold results, or the state of the schema.
DERIVED_TABLES = {"_sqlite_migrations", "sqlite_sequence", "meta", "estimates", "updates"}


@pytest.fixture(params=FORMATS)
def directory(request):
    return FIXTURE_DIRECTORY / request.param


@pytest.fixture
def project(directory, tmp_path):
    with Project(shutil.copytree(directory, tmp_path / "project")) as opened_project:
        yield opened_project


@pytest.fixture
def original_database(directory):
    with closing(sqlite3.connect(f"{(directory / 'hjd-al.sqlite').as_uri()}?immutable=1", uri=True)) as connection:
        yield connection


def flatten_keys(table, prefix=""):
    flattened = {}
    for key, value in table.items():
        flattened |= flatten_keys(value, f"{prefix}{key}.") if isinstance(value, dict) else {prefix + key: value}
    return flattened


def test_opening_keeps_every_setting(directory, project):
    expected = flatten_keys(tomllib.loads((directory / "hjd-al.toml").read_text()))
    actual = flatten_keys(project.settings.model_dump(mode="json"))
    assert {key: actual.get(key) for key in expected} == expected


def test_opening_keeps_every_row(original_database, project):
    tables = {name for (name,) in original_database.execute("SELECT name FROM sqlite_schema WHERE type = 'table'")}
    for table in sorted(tables - DERIVED_TABLES):
        cursor = original_database.execute(f"SELECT * FROM {table}")
        columns = ", ".join(f'{table}."{description[0]}"' for description in cursor.description)
        actual_rows = project.store.db.execute(f"SELECT {columns} FROM {table}").fetchall()
        assert sorted(actual_rows, key=repr) == sorted(cursor, key=repr), table


def test_backend_binding_round_trips_through_same_columns(project):
    database = project.store.db
    bindings = project.store.bindings
    database.execute("UPDATE campaigns SET url = 'a', project_id = 2, page_hash = 'c', unconfirmed_at = 4, link = 'e'")
    database.execute("UPDATE campaigns SET board = 'files', has_gate = 1")
    expected_rows = list(database.query("SELECT * FROM campaigns"))
    binding = bindings.get_binding()
    database.execute("UPDATE campaigns SET url = NULL, project_id = NULL, page_hash = NULL, unconfirmed_at = NULL")
    database.execute("UPDATE campaigns SET link = NULL, board = 'studio', has_gate = 0")
    bindings.save_binding(binding)
    assert list(database.query("SELECT * FROM campaigns")) == expected_rows


def test_stored_head_is_read_and_written_with_the_same_tensors(tmp_path):
    with Project(shutil.copytree(FIXTURE_DIRECTORY / "stored_replies/nli", tmp_path / "project")) as project:
        stored_bytes = project.store.results.get_predictor_bytes()
        written_bytes = QuestionHeads.from_bytes(get_question(project.settings.task), stored_bytes).to_bytes()
    assert set(load(stored_bytes)) == {"0.coefficients", "0.intercept", "0.centre"}
    assert written_bytes == stored_bytes


def test_credentials_are_read_and_written_with_the_same_keys(tmp_path):
    values = {key: f"the {key}" for key in ("url", "public_url", "host", "proxy_url", "email", "password", "token")}
    path = tmp_path / "credentials.json"
    path.write_text(json.dumps(values))
    credentials = Credentials.read_file(tmp_path)
    path.unlink()
    credentials.write_file(tmp_path)
    assert values.items() <= json.loads(path.read_text()).items()


def test_credentials_without_later_keys_get_defaults(tmp_path):
    (tmp_path / "credentials.json").write_text('{"url": "http://127.0.0.1:8080", "token": "made-up"}')
    credentials = Credentials.read_file(tmp_path)
    assert (credentials.token, credentials.proxy_url) == ("made-up", "")


@pytest.mark.parametrize("text", ['{"tokn": "made-up"}', "[]", "{"])
def test_malformed_credentials_are_rejected(text, tmp_path):
    (tmp_path / "credentials.json").write_text(text)
    with pytest.raises(StudioError, match=r"credentials\.json"):
        Credentials.read_file(tmp_path)
