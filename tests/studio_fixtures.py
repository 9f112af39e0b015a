"""Fixtures for a real Label Studio server, which `hjd-al studio` starts once per session, and for a real browser."""

import itertools
import json
import os
import shutil
import socket
import sqlite3
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import cache
from pathlib import Path

import httpx
import pytest
from filelock import FileLock
from playwright.sync_api import TimeoutError as PlaywrightTimeoutError
from playwright.sync_api import expect, sync_playwright

from hjd_al.backends.label_studio.credentials import Credentials
from hjd_al.backends.label_studio.installer import REQUIREMENTS_PATH, ensure_server_installed
from hjd_al.progress import Progress
from hjd_al.project import Project
from hjd_al.util.atomic import replace_atomically
from hjd_al.util.hashing import compute_digest
from scripts.simulated_annotators import SimulatedAnnotator, StudioLinks, create_http_client, run_studio
from tests.fakes import TASK

DATABASE_PATH = "studio/data/label_studio.sqlite3"
PHONE_VIEWPORT = {"width": 390, "height": 750}
_BROWSER_TIMEOUT_MS = 120_000  # a busy machine can stall for a minute
_NAME_COUNTER = itertools.count()
_FIRST_START_SOURCES = ("server_app/__main__.py", "server_app/migrations/*.py")
_BROWSER_ARGUMENTS = [
    "--disable-background-networking",
    "--disable-gpu",  # an emulated GPU takes more CPU time than software rendering
    # Block other hosts here, because `page.route` would disable the HTTP cache.
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--no-proxy-server",
]


def make_unique_name(name):
    """Append a counter to `name`, because all tests share one server, where a name identifies a user."""
    return f"{name}-{next(_NAME_COUNTER)}"


def find_free_port():
    """Return a port that the OS selects. Two workers that search from the default port could select the same one."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def _assign_free_port(project_directory):
    Credentials(url=f"http://127.0.0.1:{find_free_port()}").write_file(project_directory / "studio")


@contextmanager
def run_offline_studio(project_directory, *options):
    with ExitStack() as stack:
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("PYTHONPATH", str(Path(__file__).with_name("offline")), prepend=os.pathsep)
            links = stack.enter_context(run_studio(project_directory, *options))
        yield links


def _copy_database(source_path, project_directory):
    (project_directory / DATABASE_PATH).parent.mkdir(parents=True)
    shutil.copy(source_path, project_directory / DATABASE_PATH)


@pytest.fixture(scope="session")
def migrated_database(tmp_path_factory):
    """The path of a migrated, empty server database. Migration dominates a first start.

    It is cached with the installed server, so a first start runs again only when the code that it depends on changes.
    """
    source_paths = sorted(path for pattern in _FIRST_START_SOURCES for path in REQUIREMENTS_PATH.parent.glob(pattern))
    digest = compute_digest(*(path.read_text() for path in source_paths))
    cached_path = ensure_server_installed(Progress()) / f"test-database-{digest[:12]}.sqlite3"
    with FileLock(cached_path.with_suffix(".lock")):
        if not cached_path.exists():
            project_directory = tmp_path_factory.mktemp("first-start")
            Project.create(project_directory, TASK).close()
            _assign_free_port(project_directory)
            with run_offline_studio(project_directory):
                assert "OUTBOUND" not in (project_directory / "studio/server.log").read_text()
            with (
                closing(sqlite3.connect(project_directory / DATABASE_PATH, autocommit=True)) as database,
                replace_atomically(cached_path) as temporary_path,
            ):
                tables = {name for (name,) in database.execute("SELECT name FROM sqlite_schema WHERE type = 'table'")}
                for table in tables - {"django_migrations", "django_content_type", "auth_permission"}:
                    database.execute(f'DELETE FROM "{table}"')
                database.execute("VACUUM INTO ?", [str(temporary_path)])
    return cached_path


@pytest.fixture(scope="session")
def private_studio(tmp_path_factory, migrated_database):
    """The shared private server's project, links and credentials."""
    project_directory = tmp_path_factory.mktemp("private")
    _copy_database(migrated_database, project_directory)
    _assign_free_port(project_directory)
    with Project.create(project_directory, TASK) as project, run_offline_studio(project_directory) as links:
        yield project, links, json.loads((project_directory / "studio/credentials.json").read_text())
    with pytest.raises(httpx.ConnectError):
        httpx.get(f"{links.url}/health")


@pytest.fixture(autouse=True)
def remove_earlier_members(request):
    """Remove earlier tests' members and policies from the shared server.

    Each round lists all members and each request reads all policies, so the total time would grow quadratically.
    """
    if "private_studio" in request.fixturenames:
        project, links, credentials = request.getfixturevalue("private_studio")
        with closing(sqlite3.connect(project.folder / DATABASE_PATH, timeout=60)) as connection, connection:
            connection.execute(
                "DELETE FROM organizations_organizationmember "
                "WHERE user_id != (SELECT id FROM htx_user WHERE email = ?)",
                [credentials["email"]],
            )
            connection.execute("DELETE FROM hjd_al_gate_campaign WHERE project_id != ?", [links.project_id])


@pytest.fixture
def disabled_report(monkeypatch):
    """Keep `round` from rendering the report, which takes longer than the round."""
    monkeypatch.setattr(Project, "_refresh_report", lambda self: None)


@pytest.fixture
def migrated_directory(migrated_database, tmp_path):
    """A project directory for a separate server, with migrated, empty tables and a free port."""
    _copy_database(migrated_database, tmp_path)
    _assign_free_port(tmp_path)
    return tmp_path


@pytest.fixture
def owner_api(private_studio, monkeypatch):
    """The owner's API client. Projects use the shared server as an external one."""
    _, links, credentials = private_studio
    monkeypatch.setenv("LABEL_STUDIO_URL", links.url)
    monkeypatch.setenv("LABEL_STUDIO_API_KEY", credentials["token"])
    with create_http_client(links.url, credentials["token"]) as api:
        yield api


@pytest.fixture
def make_private_project(private_studio, make_project):
    """A factory for projects that use the shared server as their private one, with the first round sent."""

    def create_project(items, rows=(), **settings):
        project = make_project(items, **{"holdout__share": 0, "selector__kind": "random"} | settings)
        if rows:
            project.add(rows)
        Credentials.read_file(private_studio[0].folder / "studio").write_file(project.folder / "studio")
        project.round()
        return project

    return create_project


@pytest.fixture
def update_server_rows(private_studio):
    """A function that runs an UPDATE statement in the shared server's database. It must match a row."""

    def execute_update(statement, *parameters):
        with closing(sqlite3.connect(private_studio[0].folder / DATABASE_PATH, timeout=60)) as connection, connection:
            assert connection.execute(statement, parameters).rowcount

    return execute_update


@pytest.fixture
def make_members(update_server_rows):
    """A factory for members of an external server: administrators who have pressed "Label All Tasks"."""

    def create_members(project, count):
        with project.studio() as studio:
            links = StudioLinks(studio.invite_link, studio.labelling_link)
        names = [make_unique_name("scripted") for _ in range(count)]
        members = [SimulatedAnnotator.from_sign_up(links, name) for name in names]
        for name, member in zip(names, members, strict=True):
            update_server_rows("UPDATE htx_user SET is_superuser = 1 WHERE email = ?", f"{name}@example.com")
            member.table_state = {}
        return members

    return create_members


@pytest.fixture
def simulate_idle_timeout(update_server_rows):
    """A function that moves the timestamps of a project's leases and participants back by `minutes`.

    The default is the project's `idle_minutes`.
    """

    def shift_timestamps(project, minutes=None):
        parameters = (
            f"-{minutes or project.settings.annotators.idle_minutes} minutes",
            project.store.bindings.get_binding().project_id,
        )
        columns = {"place": "held_until"} | ({"participant": "seen_at"} if project.settings.crowd.consent else {})
        for table, column in columns.items():
            statement = f"UPDATE hjd_al_gate_{table} SET {column} = datetime({column}, ?) WHERE project_id = ?"
            update_server_rows(statement, *parameters)

    return shift_timestamps


@pytest.fixture(scope="session")
def chromium():
    expect.set_options(timeout=_BROWSER_TIMEOUT_MS)
    with sync_playwright() as playwright:
        yield playwright.chromium


def launch_browser_context(chromium, tmp_path_factory, *arguments, is_phone):
    """Return a context with its own cookies and HTTP cache. `arguments` are added to Chromium's command line."""
    device = {"viewport": PHONE_VIEWPORT, "has_touch": True, "is_mobile": True} if is_phone else {}
    context = chromium.launch_persistent_context(
        tmp_path_factory.mktemp("profile"),
        # The full browser spends CPU time on the user interface of each window, even when it is headless.
        executable_path=shutil.which("chromium-headless-shell") or shutil.which("chromium"),
        args=[*_BROWSER_ARGUMENTS, *arguments],
        **device,
    )
    context.set_default_timeout(_BROWSER_TIMEOUT_MS)
    return context


def close_page(page):
    """Close `page`, with retries.

    Chromium drops a close request that races with a navigation (crbug.com/536385539), and `page.close()` then waits
    without a timeout. With `run_before_unload` it does not wait.
    """
    while not page.is_closed():
        with suppress(PlaywrightTimeoutError), page.expect_event("close", timeout=1000):
            page.close(run_before_unload=True)


@pytest.fixture(scope="session")
def open_page(chromium, tmp_path_factory):
    """A context manager for a page without cookies or storage, but with the HTTP cache of earlier tests.

    A cold load of Label Studio compiles 8 MB of scripts, so all tests share one browser context per device.
    """

    @cache
    def launch_context(is_phone):
        return stack.enter_context(launch_browser_context(chromium, tmp_path_factory, is_phone=is_phone))

    @contextmanager
    def open_clean_page(*, is_phone):
        context = launch_context(is_phone)
        context.set_offline(False)
        context.set_storage_state({"cookies": [], "origins": []})
        page = context.new_page()
        try:
            yield page
        finally:
            close_page(page)

    with ExitStack() as stack:
        yield open_clean_page


@pytest.fixture
def page(open_page):
    with open_page(is_phone=False) as page:
        yield page


@pytest.fixture
def phone_page(open_page):
    """A page with a phone's size and touch screen."""
    with open_page(is_phone=True) as page:
        yield page


def copy_session(annotator, page):
    """Sign `page` in as the `SimulatedAnnotator`, without loading the sign-in form."""
    url = str(annotator.http.base_url)
    page.context.add_cookies(
        [{"name": name, "value": value, "url": url} for name, value in annotator.http.cookies.items()]
    )


@pytest.fixture
def open_as_new_member(page, owner_api):
    """A function that signs up a new member and opens the labeling stream in their browser."""

    def open_link(project, link=None):
        with project.studio() as studio:
            links = StudioLinks(studio.invite_link, link or studio.labelling_link)
        copy_session(SimulatedAnnotator.from_sign_up(links, make_unique_name("browser")), page)
        page.goto(links.labeling_link.partition("?")[0] + "?labeling=1")
        return page

    return open_link
