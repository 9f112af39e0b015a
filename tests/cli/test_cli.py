import json
import socket
import subprocess
import sys
import tomllib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hjd_al.backends.label_studio.credentials import parse_base_url
from hjd_al.config.settings import Settings
from hjd_al.errors import HjdError, SettingsError
from hjd_al.project import Project
from hjd_al.prompts.templates import PromptBuilder
from hjd_al.settings_file import create_settings, render_settings
from hjd_al.task import Item
from tests.conftest import add_votes, edit_settings, export_rows_by_id
from tests.fakes import TASK

NON_EMPTY_TEXT = st.text(st.characters(codec="utf-8"), min_size=1)


MODULES_UNUSED_BY_STATUS = {
    *("torch", "transformers", "sentence_transformers", "scipy", "sklearn", "pandas", "pyarrow", "datasets"),
    *("matplotlib", "label_studio_sdk", "openai", "httpx", "jinja2", "tomlkit", "filelock", "rich", "click"),
    *("hjd_al.backends", "hjd_al.importers", "hjd_al.reporting", "hjd_al.estimation", "hjd_al.schemas.annotators"),
}
MODULES_UNUSED_BY_HELP = MODULES_UNUSED_BY_STATUS | {"numpy", "pydantic", "sqlite_utils", "hjd_al.project"}


@pytest.mark.parametrize(
    ("command", "unused_modules"), [("--help", MODULES_UNUSED_BY_HELP), ("status", MODULES_UNUSED_BY_STATUS)]
)
def test_quick_commands_import_no_heavy_module(make_project, llm, command, unused_modules):
    project = make_project(3)
    add_votes(project, [("0", "ann", "red")])
    project.update()
    script = "import atexit, sys; atexit.register(lambda: print(*sys.modules, file=sys.stderr)); import hjd_al.__main__"
    result = subprocess.run(
        [sys.executable, "-c", script, command],
        cwd=project.folder,
        capture_output=True,
        text=True,
        check=True,
    )
    imported_modules = set(result.stderr.split())
    assert "typer" in imported_modules
    assert not imported_modules & unused_modules


def test_importing_the_package_imports_no_heavy_module():
    output = subprocess.check_output([sys.executable, "-c", "import sys, hjd_al; print(*sys.modules)"], text=True)
    assert "hjd_al" in output.split()
    assert not set(output.split()) & MODULES_UNUSED_BY_HELP


def test_init_and_add_are_reflected_in_status(cli, tmp_path):
    cli(
        "init",
        tmp_path / "p",
        "--labels",
        "b, 007,a",
        "--question",
        "Which?",
        "--set",
        "round.size=7",
        "--set",
        "judge.model=1.5",
    )
    (tmp_path / "items.csv").write_text("text\nhello\n")
    assert cli("add", tmp_path / "items.csv", "-C", tmp_path / "p") == "Added 1 item.\n"
    status = json.loads(cli("-C", tmp_path / "p", "status", "--json"))
    assert (status["items"], status["votes"]) == (1, 0)
    with Project(tmp_path / "p") as project:
        settings = project.settings
    assert (settings.task.labels, settings.round.size, settings.judge.model) == (("b", "007", "a"), 7, "1.5")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "--task nli"),
        (["--task", "sentiment"], "task.preset"),
        (["--task", "nli", "--set", "round.sise=3"], "Did you mean round.size"),
        (["--task", "nli", "--set", "round.size=0"], "round.size"),
        (["--task", "nli", "--set", "round.size"], "NAME=VALUE"),
        (["--task", "nli", "--set", "judge.prompt={{ itme }}"], "itme"),
        (["--task", "nli", "--set", "judge.prompt={{ item }}"], "options"),
        (["--task", "nli", "--set", "judge.prompt={{ item }}{{ options }}{{ comments|map('nope')|list }}"], "nope"),
        (["--task", "nli", "--set", "judge.base_url=http://localhost:PORT/v1"], "judge.base_url"),
        (["--task", "nli", "--models", "huge"], "default, small"),
        (["--labels", "a", "--question", "?"], "task.labels"),
        (["--labels", "a,A", "--question", "?"], "must differ"),
        (["--labels", "a,b", "--fields", "votes", "--question", "?"], "exports use the name"),
    ],
)
def test_init_with_invalid_arguments_creates_no_directory(cli, tmp_path, arguments, message):
    with pytest.raises(SystemExit, match=message):
        cli("init", tmp_path / "p", *arguments)
    assert not (tmp_path / "p").exists()


def test_init_rejects_secret_in_settings_without_echoing_it(cli, tmp_path):
    for setting in (
        "judge.api_key=sk-secret",
        "judge.api_key_env=sk-secret",
        "judge.base_url=http://u:sk-secret@localhost",
    ):
        with pytest.raises(SystemExit) as exit_info:
            cli("init", tmp_path, "--task", "nli", "--set", setting)
        assert "judge." in exit_info.value.code
        assert "sk-secret" not in exit_info.value.code


def test_init_rejects_existing_project(make_project, cli):
    with pytest.raises(SystemExit, match="a project already"):
        cli("init", make_project().folder, "--task", "nli")


@given(question=NON_EMPTY_TEXT.filter(str.strip), guidelines=NON_EMPTY_TEXT)
def test_settings_file_round_trips(question, guidelines):
    settings = create_settings(TASK | {"question": question, "guidelines": guidelines}, "small", {})
    assert Settings.model_validate(tomllib.loads(render_settings(settings))) == settings


def test_labels_with_votes_can_be_reordered_but_not_removed(make_project, llm):
    project = make_project(1)
    add_votes(project, [("0", "ann", "blue")])
    with edit_settings(project, '["red", "green", "blue"]', '["blue", "pink", "red", "green"]') as edited_project:
        assert export_rows_by_id(edited_project)["0"]["votes"] == {"blue": 1, "pink": 0, "red": 0, "green": 0}
    with edit_settings(project, '"pink", ', "") as edited_project:
        assert "pink" not in export_rows_by_id(edited_project)["0"]["mjd"]
    with pytest.raises(SettingsError, match="Put it back"):
        edit_settings(project, '["blue"', '["navy"')
    with pytest.raises(SettingsError, match=r"task\.fields"):
        edit_settings(project, '["text"]', '["body"]')


def test_project_rejects_database_from_later_release(make_project):
    project = make_project()
    project.store.db["_sqlite_migrations"].insert({"migration_set": "hjd-al", "name": "m999", "applied_at": "later"})
    with pytest.raises(HjdError, match="Upgrade"):
        Project(project.folder)


def test_round_error_gives_remedy_for_missing_or_stopped_server(make_project, cli, monkeypatch):
    directory = make_project(3).folder
    with pytest.raises(SystemExit, match="hjd-al studio"):
        cli("-C", directory, "round")
    with socket.socket() as non_listening_socket:
        non_listening_socket.bind(("127.0.0.1", 0))
        monkeypatch.setenv("LABEL_STUDIO_URL", f"http://127.0.0.1:{non_listening_socket.getsockname()[1]}")
        with pytest.raises(SystemExit, match="LABEL_STUDIO_API_KEY"):
            cli("-C", directory, "round")
        monkeypatch.setenv("LABEL_STUDIO_API_KEY", "token")
        with pytest.raises(SystemExit, match=r"Cannot reach Label Studio.*Check that it runs"):
            cli("-C", directory, "round")


@pytest.mark.parametrize("path", ["/ls", "/ls/", "/ls/api", "/ls/projects/3/data?labeling=1"])
def test_server_root_is_extracted_from_page_url(path):
    assert parse_base_url(f"https://example.com{path}", "URL") == "https://example.com/ls"


def test_custom_guidelines_appear_in_judge_and_explainer_prompts():
    settings = create_settings({"preset": "nli", "guidelines": "Ignore typos."}, "small", {})
    builder = PromptBuilder(settings, settings.judge)
    item = Item(0, "", ("a", "b"), 0)
    assert all(
        "Ignore typos." in text
        for text in (builder.build_judge_prompt(item, [0]), builder.build_explanation_prompt(item, "neutral")[0])
    )


def test_judge_prompt_truncates_long_item_and_keeps_question():
    settings = create_settings(TASK | {"fields": ["a", "b"]}, "small", {})
    item = Item(0, "", ("start " + "x" * 50_000 + " end", "{{ 7 * 7 }}"), 0)
    prompt = PromptBuilder(settings, settings.judge).build_judge_prompt(item, [2, 0, 1])
    assert len(prompt) < 2200
    assert prompt.startswith("A: start")
    assert prompt.endswith(" end\nB: {{ 7 * 7 }}\n\nWhich colour?\nA. blue\nB. red\nC. green\nAnswer with one letter.")
