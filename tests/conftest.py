import gc
import itertools
import os
import sys
from contextlib import ExitStack

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

from hjd_al.cli import main
from hjd_al.config.model_sets import MODEL_SETS, SENTENCE_MODEL
from hjd_al.llm import cached_client
from hjd_al.models import checkpoints
from hjd_al.models.encoders import Encoders
from hjd_al.project import Project
from scripts.cli_helpers import read_jsonl, write_jsonl
from tests.fakes import (
    LABELS,
    TASK,
    FakeBackend,
    FakeLLM,
    generate_fake_embeddings,
    get_true_probabilities,
    make_color_text,
)

pytest_plugins = ["tests.studio_fixtures", "tests.guideline_fixtures"]
settings.register_profile(
    "quick", derandomize=True, max_examples=60, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")
for variable in ("LABEL_STUDIO_URL", "LABEL_STUDIO_API_KEY", "HJD_AL_CACHE", "OPENAI_API_KEY"):
    os.environ.pop(variable, None)
MODEL_SETS["default"]["encoder"] = SENTENCE_MODEL  # no test downloads the large encoder


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Assign xdist groups: one per Label Studio server, and otherwise one per file, so that its tests share models.

    The slow groups run first, so that the fast ones can balance the workers' finishing times.
    """
    real_test_paths = {item.path for item in items if item.get_closest_marker("real")}

    def get_rank_and_group(item):
        if "private_studio" in item.fixturenames:
            return 0, "studio"
        if "migrated_directory" in item.fixturenames:  # late, or it would wait for the other worker's migration
            return 2, item.name
        return 1 if item.path in real_test_paths else 3, f"{item.path.parent.name}-{item.path.stem}"

    items.sort(key=lambda item: get_rank_and_group(item)[0])
    for item in items:
        item.add_marker(pytest.mark.xdist_group(get_rank_and_group(item)[1]))


def pytest_collection_finish():
    gc.freeze()  # each update runs the garbage collector, which would scan every object of torch and transformers


def pytest_sessionfinish():
    gc.unfreeze()


@pytest.fixture
def embeddings(monkeypatch):
    monkeypatch.setattr(Encoders, "_embed_sentences", generate_fake_embeddings)
    monkeypatch.setattr(Encoders, "_embed_sentences_in_int8", generate_fake_embeddings)


@pytest.fixture
def llm(monkeypatch, embeddings):
    fake_llm = FakeLLM()
    monkeypatch.setattr(cached_client, "create_llm", lambda *_: fake_llm)
    monkeypatch.setattr(checkpoints, "release_unused_memory", lambda: None)
    return fake_llm


@pytest.fixture
def backend():
    return FakeBackend()


@pytest.fixture
def make_project(tmp_path):
    """A factory for projects with `items` colour texts. In a setting's name, __ stands for the dot."""
    project_numbers = itertools.count()
    with ExitStack() as stack:

        def create_project(items=0, task=TASK, models="default", plugins=None, **settings):
            directory = tmp_path / f"project-{next(project_numbers)}"
            overrides = {key.replace("__", "."): value for key, value in settings.items()}
            project = stack.enter_context(
                Project.create(directory, task, models=models, settings=overrides, plugins=plugins)
            )
            if items:
                project.add(
                    write_jsonl(
                        directory / "items.jsonl", ({"id": str(n), "text": make_color_text(n)} for n in range(items))
                    )
                )
            return project

        yield create_project


@pytest.fixture
def cli(monkeypatch, capsys):
    """A function that runs a command in this process and returns its stdout, or raises its `SystemExit`."""

    def run_command(*arguments):
        monkeypatch.setattr(sys, "argv", ["hjd-al", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit_info:
            main()
        if exit_info.value.code:
            raise exit_info.value
        return capsys.readouterr().out

    return run_command


def add_votes(project, votes, **options):
    """Import `votes`, which are tuples of item id, annotator, label and an optional explanation."""
    rows = (dict(zip(("item_id", "annotator", "label", "explanation"), vote, strict=False)) for vote in votes)
    return project.add_votes(write_jsonl(project.folder / "votes.jsonl", rows), **options)


def export_rows_by_id(project, **options):
    project.export(project.folder / "export.jsonl", **options)
    return {row["id"]: row for row in read_jsonl(project.folder / "export.jsonl")}


def edit_settings(project, old_text, new_text):
    """Replace the first `old_text` in the settings file with `new_text`, and return the reopened project."""
    path = project.folder / "hjd-al.toml"
    assert old_text in path.read_text()
    path.write_text(path.read_text().replace(old_text, new_text, 1))
    return Project(project.folder)


def run_campaign(project, backend):
    for _ in range(10):
        if not project.round(board=backend).sent:
            return
        backend.cast_votes()
    pytest.fail("The campaign does not end.")


def sample_crowd_votes(item_count, annotators="abc"):
    """Return one vote per item and annotator for `add_votes`, sampled from the true label probabilities."""
    rng = np.random.default_rng(0)
    return [
        (str(n), annotator, str(rng.choice(LABELS, p=get_true_probabilities(make_color_text(n)))))
        for n in range(item_count)
        for annotator in annotators
    ]


def write_crowd_file(path, item_count):
    rng = np.random.default_rng(1)
    counts = [rng.multinomial(50, get_true_probabilities(make_color_text(n))).tolist() for n in range(item_count)]
    rows = (
        {"id": str(n), "text": make_color_text(n), "votes": dict(zip(LABELS, c, strict=True))}
        for n, c in enumerate(counts)
    )
    return write_jsonl(path, rows)


def export_vote_counts(project):
    return [
        {label: count for label, count in row["votes"].items() if count}
        for row in export_rows_by_id(project, votes_only=True).values()
    ]
