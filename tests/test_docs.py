"""The documentation's commands and examples run, and its reference is complete."""

import csv
import json
import re
import shlex
from pathlib import Path
from types import SimpleNamespace

import pytest
import tomlkit

from hjd_al.backends.label_studio.credentials import Credentials
from hjd_al.campaign import polling
from hjd_al.cli import app
from hjd_al.project import Project
from hjd_al.settings_file import create_settings, read_settings
from scripts.benchmarks.guideline_changes import SCENARIOS, SimulatedCampaign
from scripts.cli_helpers import read_jsonl
from scripts.mock_servers import run_mock_server
from scripts.simulated_annotators import SimulatedAnnotator
from scripts.study_load_test import build_participant_link
from tests.fakes import TASK
from tests.guideline_fixtures import get_item_number
from tests.llm.providers import mock_default_model
from tests.studio_fixtures import make_unique_name

ROOT = Path(__file__).parents[1]
DOCS = ROOT / "docs"
COMMANDS = [command.name or command.callback.__name__.replace("_", "-") for command in app.registered_commands]
EXTERNAL_OPTIONS = {"--num_processes"}


def extract_code_blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def test_reference_lists_every_command_option_and_setting(cli):
    reference = (DOCS / "reference.md").read_text()
    for name in COMMANDS:
        assert f"`{name}" in reference
        assert not {option for option in re.findall(r"--[a-z-]+", cli(name, "--help")) if option not in reference}
    for section, values in create_settings(TASK, "small", {}).model_dump().items():
        for key in values if isinstance(values, dict) else [section]:
            assert re.search(rf"`({section}\.)?{key}`", reference), f"{section}.{key}"


def test_docs_mention_only_existing_options(cli):
    valid_options = set(re.findall(r"--[a-z-]+", "".join(cli(name, "--help") for name in COMMANDS)))
    for page in [ROOT / "README.md", *DOCS.glob("*.md")]:
        for code_span in re.findall(rf"`((?:hjd-al |(?:{'|'.join(COMMANDS)}) |--)[^`\n]*)`", page.read_text()):
            assert set(re.findall(r"--[a-z_-]+", code_span)) <= valid_options | EXTERNAL_OPTIONS, (page.name, code_span)


def test_doc_links_resolve_to_page_and_anchor():
    for page in [*ROOT.glob("*.md"), *DOCS.glob("*.md")]:
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / (path or page.name)
            assert target.exists(), (page, path)
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
                assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings], (page, anchor)


def test_every_public_project_method_is_documented():
    page = (DOCS / "python.md").read_text()
    assert not [name for name in dir(Project) if not name.startswith("_") and not re.search(rf"[`.]{name}\b", page)]


class WalkthroughRunner:
    """Runs the code blocks of a page in order. Every invited annotator answers all tasks that they are offered."""

    def __init__(self, cli, monkeypatch):
        self.cli = cli
        self.monkeypatch = monkeypatch
        self.annotators = []
        self.server_directory = None  # the `studio/` directory of a running private server
        self.study_link = None
        self.setting_overrides = {}  # replaces the value of each `--set KEY=VALUE` that has one of these keys
        monkeypatch.setattr(polling, "time", SimpleNamespace(sleep=lambda _: self.cast_votes()))

    def run_page(self, page, export_name="reviews.jsonl"):
        """Run the page's commands, and return the rows of its final export."""
        for language, block in re.findall(r"```(sh|toml)\n(.*?)```", (ROOT / page).read_text(), re.DOTALL):
            if language == "toml":
                settings = tomlkit.parse((path := Path("hjd-al.toml")).read_text())
                tables = settings.unwrap()
                for name, value in tomlkit.parse(block).unwrap().items():
                    tables[name] = tables.get(name, {}) | value if isinstance(value, dict) else value
                path.write_text(tomlkit.dumps(tables))
            else:
                for line in block.replace("\\\n", "").splitlines():
                    self.run_command(shlex.split(line, comments=True))
        return read_jsonl(Path(export_name))

    def run_command(self, command):
        overrides = {key: f"{key}={value}" for key, value in self.setting_overrides.items()}
        match [overrides.get(word.partition("=")[0], word) for word in command]:
            case ["cd", directory]:
                self.monkeypatch.chdir(directory)
            case ["hjd-al", "studio", *options]:  # startup takes 30 s, so the shared server is reused
                self.cli("studio", *options, "--help")  # fails on an unknown option
                Credentials.read_file(self.server_directory).write_file(Path("studio"))
            case ["hjd-al", "invite", "--study"]:
                self.study_link = self.cli("invite", "--study").strip()
            case ["hjd-al", "invite", name, *options]:
                self.annotators.append(
                    SimulatedAnnotator.from_link(self.cli("invite", make_unique_name(name), *options).strip())
                )
            case ["hjd-al", "round", *options]:
                if not options:
                    self.cast_votes()
                self.cli("round", *options)
            case ["hjd-al", *arguments]:
                self.cli(*arguments)

    def cast_votes(self):
        if self.study_link:
            self.annotators = [
                SimulatedAnnotator.from_link(
                    build_participant_link(self.study_link, make_unique_name("participant")), age="18 to 39"
                )
            ]
        for annotator in self.annotators:
            while task := annotator.fetch_next_task():
                annotator.cast_vote(task["id"], "negative")


@pytest.fixture
def runner(cli, llm, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return WalkthroughRunner(cli, monkeypatch)


@pytest.fixture
def runner_with_ten_reviews(runner, private_studio):
    Path("reviews.csv").write_text("id,text\n" + "".join(f"{n},Review number {n}.\n" for n in range(10)))
    runner.server_directory = private_studio[0].folder / "studio"
    return runner


@pytest.fixture
def runner_with_served_judge(cli, embeddings, private_studio, tmp_path, monkeypatch):
    """A runner with 14 reviews and a budget for about 10. A mock server replaces the documented judge's."""

    def handle_request(_, body):
        runner.judge_prompts.append(json.loads(body)["messages"][0]["content"])
        status, reply = mock_default_model(json.loads(body))
        return status, json.dumps(reply).encode()

    monkeypatch.chdir(tmp_path)
    Path("reviews.csv").write_text("id,text\n" + "".join(f"{n},Review number {n}.\n" for n in range(14)))
    Path("new.csv").write_text("id,text\nnew,A later review.\n")
    runner = WalkthroughRunner(cli, monkeypatch)
    runner.server_directory = private_studio[0].folder / "studio"
    runner.judge_prompts = []
    with run_mock_server(handle_request) as url:
        runner.setting_overrides = {"judge.base_url": f"{url}/v1", "budget.votes": 30}
        yield runner


def assert_pool_is_judged(rows):
    voted_rows = [row for row in rows if row["split"] != "pool"]
    pool_rows = [row for row in rows if row["split"] == "pool"]
    assert (len(rows), sum(count_votes_per_item(voted_rows))) == (14, 30)
    assert pool_rows
    for row in pool_rows:
        assert {"judge", "judge (stated)"} <= set(row["prediction_sources"])
        assert all(low <= row["prediction"][label] <= high for label, (low, high) in row["prediction_interval"].items())


def count_votes_per_item(rows):
    assert all(sum(row["mjd"].values()) == pytest.approx(1, abs=0.001) for row in rows)
    return [sum(row["votes"].values()) for row in rows]


@pytest.mark.real
def test_readme_walkthrough_exports_all_items(runner_with_served_judge):
    assert_pool_is_judged(runner_with_served_judge.run_page("README.md"))


@pytest.mark.real
def test_whole_pool_walkthrough_buys_each_reply_once(runner_with_served_judge):
    assert_pool_is_judged(runner_with_served_judge.run_page("docs/whole-pool.md"))
    assert Path("dataset/pool.parquet").exists()
    assert "judge" in read_jsonl(Path("predictions.jsonl"))[0]["prediction_sources"]
    prompts = runner_with_served_judge.judge_prompts
    assert len(prompts) - 1 == len(set(prompts)) == 2 * (14 + 1)  # `doctor` does not store its reply


@pytest.mark.real
def test_tutorial_walkthrough_collects_team_and_guest_votes(runner_with_ten_reviews):
    assert count_votes_per_item(runner_with_ten_reviews.run_page("docs/tutorial.md")) == [3 + 2] * 10
    assert Path("report.html").exists()
    assert Path("dataset/README.md").exists()


@pytest.mark.real
def test_study_walkthrough_writes_payment_list(runner_with_ten_reviews):
    assert count_votes_per_item(runner_with_ten_reviews.run_page("docs/study.md")) == [3] * 10
    payment_rows = csv.DictReader(Path("pay.csv").read_text().splitlines())
    # They always answer "negative", which passes one of the two attention checks.
    assert [(row["votes"], row["checks_passed"], row["finished"]) for row in payment_rows] == [("10", "1", "True")] * 3


def test_existing_votes_walkthrough_exports_imported_votes(runner):
    for name, table in zip(
        ("reviews.csv", "votes.csv"), extract_code_blocks("docs/existing-votes.md", "csv"), strict=True
    ):
        Path(name).write_text(table)
    assert count_votes_per_item(runner.run_page("docs/existing-votes.md")) == [2, 2]


class PilotRunner(WalkthroughRunner):
    """Writes each file that the page imports. Simulated annotators answer the newest round's file."""

    def __init__(self, cli, monkeypatch):
        super().__init__(cli, monkeypatch)
        self.campaign = SimulatedCampaign(SCENARIOS["11% to 30%"], "same team", seed=0)
        self.outputs = {}

    def run_command(self, command):
        match command:
            case ["hjd-al", "add-votes", name]:
                round_paths = sorted(Path("rounds").iterdir())
                rows = csv.DictReader(round_paths[-1].read_text().splitlines())
                ids = {get_item_number(row["item_id"]): row["item_id"] for row in rows}
                self.campaign.votes = []
                self.campaign.collect_votes(list(ids), version=min(2, len(round_paths)))
                labels = {"1": "fine", "2": "abusive"}
                lines = [f"{ids[vote.item]},{vote.annotator},{labels[vote.label]}" for vote in self.campaign.votes]
                Path(name).write_text("\n".join(["item_id,annotator,label", *lines]))
            case ["hjd-al", "add-scores", name, *_]:
                labels = ["abusive" if level > 0.6 else "fine" for level in self.campaign.item_levels]
                Path(name).write_text("item_id,label\n" + "".join(f"{n},{label}\n" for n, label in enumerate(labels)))
        if command[0] == "hjd-al":
            self.outputs[command[1]] = self.cli(*command[1:])
        else:
            super().run_command(command)


def mask_numbers(text):
    """Collapse whitespace, and replace the numbers, which depend on the items that each round selects."""
    return " ".join(re.sub(r"[-+]?\d[\d.]*", "N", text).split())


def test_pilot_walkthrough_measures_the_change_and_compares_models(cli, llm, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(Project, "_refresh_report", lambda _: None)  # only `report` renders the page
    Path("comments.csv").write_text("id,text\n" + "".join(f"{n},Comment number {n}.\n" for n in range(120)))
    runner = PilotRunner(cli, monkeypatch)
    votes = runner.run_page("docs/pilot.md", "votes.jsonl")
    assert sorted((vote["round"], vote["guideline_version"]) for vote in votes) == [(2, 2)] * 180 + [(3, 2)] * 180
    for command, block in zip(("status", "annotators"), extract_code_blocks("docs/pilot.md", "text"), strict=True):
        assert mask_numbers(block) in mask_numbers(runner.outputs[command])
    assert "my-llm" in runner.outputs["compare-models"]
    assert all(text in Path("report.html").read_text() for text in ("Rounds and guidelines", "my-llm"))


def test_question_examples_create_valid_projects(runner):
    for line in "".join(extract_code_blocks("docs/questions.md", "sh")).splitlines():
        runner.run_command(shlex.split(line))
    for path in Path().glob("*/hjd-al.toml"):
        path.write_text("\n".join([path.read_text(), *extract_code_blocks("docs/questions.md", "toml")]))
    all_settings = [read_settings(path) for path in Path().glob("*/hjd-al.toml")]
    assert sorted(settings.task.kind for settings in all_settings) == ["multi", "pair", "rating"]
    assert all(settings.questions for settings in all_settings)


@pytest.mark.real
def test_python_examples_run(llm, owner_api, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec("".join(extract_code_blocks("docs/python.md", "python")), namespace := {})
    assert (len(namespace["mjds"]), namespace["report"].sent, len(namespace["frame"])) == (2, 20, 52)
    with Project("own") as project:
        assert project.status().votes_out == 15
        assert {spend.model for spend in project.status().spend} == {"plugin:mine"}
