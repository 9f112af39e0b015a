"""The studio/ directory of a project that commit f4fbbe2 wrote. All secrets in private_server/ are made up.

In it, ann and bo have voted, cy is excluded, dee's link is revoked, eve is erased, guest is invited as a guest,
and P1 has finished the study. label_studio.sql has the rows of Label Studio's database, and browsers.json has each
annotator's link and the contents of their session cookie.
"""

import base64
import hashlib
import hmac
import json
import shutil
import sqlite3
import string
import time
from contextlib import closing
from pathlib import Path

import pytest

from hjd_al.backends.label_studio.server_app.policy import Policy, ScheduledCheck
from hjd_al.project import Project
from scripts.simulated_annotators import SimulatedAnnotator, create_http_client, run_studio
from scripts.study_load_test import build_participant_link
from tests.studio_fixtures import DATABASE_PATH, find_free_port

FIXTURE_DIRECTORY = Path(__file__).with_name("private_server")
SECRET_KEY = "made-up-secret-key"
BASE62_DIGITS = string.digits + string.ascii_uppercase + string.ascii_lowercase


def encode_base64(data):
    return base64.urlsafe_b64encode(data).decode().rstrip("=")


def build_session_cookie(session):
    """Return Django's signed cookie for `session`, dated now, since a recorded one would expire in 14 days."""
    now = int(time.time())
    timestamp = "".join(BASE62_DIGITS[now // 62**power % 62] for power in reversed(range(6)))
    value = f"{encode_base64(json.dumps(session | {'last_login': now}).encode())}:{timestamp}"
    key = hashlib.sha256(f"django.contrib.sessions.backends.signed_cookiessigner{SECRET_KEY}".encode()).digest()
    return f"{value}:{encode_base64(hmac.digest(key, value.encode(), 'sha256'))}"


def read_stored_json(table, column):
    lines = (FIXTURE_DIRECTORY / "label_studio.sql").read_text().splitlines()
    with closing(sqlite3.connect(":memory:")) as database:
        prefixes = (f'CREATE TABLE "{table}"', f"INSERT INTO {table} ")
        database.executescript("\n".join(line for line in lines if line.startswith(prefixes)))
        return json.loads(database.execute(f"SELECT {column} FROM {table}").fetchone()[0])


def assert_contains(actual, expected):
    """Assert that `actual` equals `expected`, ignoring added dictionary keys.

    Lists are compared in any order, because sets are stored as lists.
    """
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert_contains(actual[key], value)
    elif isinstance(expected, list):
        for actual_entry, expected_entry in zip(sorted(actual, key=str), sorted(expected, key=str), strict=True):
            assert_contains(actual_entry, expected_entry)
    else:
        assert actual == expected


def restore_project(directory):
    """Load the fixture into `directory`, whose server database is migrated and empty."""
    shutil.copytree(FIXTURE_DIRECTORY / "project", directory, dirs_exist_ok=True)
    (directory / "studio/data/.env").write_text(f"SECRET_KEY={SECRET_KEY}\n")
    with closing(sqlite3.connect(directory / DATABASE_PATH, autocommit=True)) as database:
        # The app's tables go back to their released schema, so that the server's start applies later migrations.
        assert database.execute("DELETE FROM django_migrations WHERE app = 'hjd_al_gate'").rowcount
        query = "SELECT name FROM sqlite_schema WHERE type = 'table' AND name GLOB 'hjd_al_*'"
        for (table,) in database.execute(query).fetchall():
            database.execute(f"DROP TABLE {table}")
        database.executescript((FIXTURE_DIRECTORY / "label_studio.sql").read_text())


def test_stored_policy_and_checks_are_parsed_without_loss():
    policy = read_stored_json("hjd_al_gate_campaign", "rules_json")
    [check] = read_stored_json("hjd_al_gate_participant", "checks_json")
    assert_contains(Policy.model_validate(policy).model_dump(mode="json"), policy)
    assert_contains(ScheduledCheck.model_validate(check).model_dump(mode="json"), check)


@pytest.mark.real
def test_server_keeps_credentials_annotators_links_sessions_policy_and_votes(migrated_directory, llm):
    restore_project(migrated_directory)
    browsers = json.loads((FIXTURE_DIRECTORY / "browsers.json").read_text())
    credentials = json.loads((migrated_directory / "studio/credentials.json").read_text())
    with (
        run_studio(migrated_directory, "--port", str(find_free_port())) as links,
        Project(migrated_directory) as project,
    ):
        urls = {name: links.url + path for name, path in browsers["links"].items()}

        def resume_session(name):
            client = create_http_client(links.url)
            client.cookies.set("sessionid", build_session_cookie(browsers["sessions"][name]))
            return SimulatedAnnotator(client, links.project_id)

        # Credentials and links
        rewritten_credentials = json.loads((migrated_directory / "studio/credentials.json").read_text())
        assert all(rewritten_credentials[key] == credentials[key] for key in ("email", "password", "token"))
        with create_http_client(links.url, credentials["token"]) as admin_client:
            assert admin_client.get(f"{links.url}/api/current-user/whoami").json()["email"] == credentials["email"]
        added_parameters = "&STUDY_ID={{%STUDY_ID%}}&SESSION_ID={{%SESSION_ID%}}"
        assert links.invite_link == urls["invite"]
        assert project.study_link().replace(added_parameters, "") == urls["study"]
        assert project.invite("bo").link == urls["bo"]
        assert SimulatedAnnotator.from_link(urls["bo"]).http.get("/api/current-user/whoami").json()["email"] == "bo"
        assert create_http_client(links.url).get(urls["guest"]).status_code == 302

        # Access policy
        for name in ("cy", "dee", "eve"):
            assert create_http_client(links.url).get(urls[name]).status_code == 403, name
            assert resume_session(name).open_page().status_code == 403, name

        # Sessions, with the participant's state and an unsubmitted draft
        assert "C0DE42" in resume_session("P1").open_page().text
        assert "C0DE42" in SimulatedAnnotator.from_link(build_participant_link(urls["study"], "P1")).open_page().text
        ann = resume_session("ann")
        draft_task = browsers["draft_task"]
        assert "Unfinished" in ann.http.get(f"/api/tasks/{draft_task}", params={"project": links.project_id}).text

        # Votes: those of bo and P1 were only on the server.
        ann.cast_vote(draft_task, project.store.labels.get_codes()["red"])
        project.round()
        vote_counts = {annotator.name: annotator.votes for annotator in project.annotators().people}
        assert vote_counts == {"ann": 2, "bo": 1, "cy": 1, "p1": 2}
        [participant] = project.store.invites.list_participants()
        assert (participant.id, participant.finished, participant.checks_passed) == ("P1", True, 1)
