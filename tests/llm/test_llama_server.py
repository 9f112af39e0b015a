"""Tests against a real llama-server that serves a small chat model."""

import json
import shutil
from pathlib import Path

import pytest
from scipy.special import softmax

from hjd_al.config.llm_settings import JudgeSettings
from hjd_al.llm.base import TOO_LONG, Prompt
from hjd_al.llm.remote.client import RemoteLLM
from hjd_al.models import checkpoints
from hjd_al.progress import Progress
from scripts.llama_server import run_llama_server, write_gguf
from tests.conftest import add_votes, export_rows_by_id
from tests.llm.test_llm_server import collect_replies
from tests.models.test_models import PROMPTS

pytestmark = [
    pytest.mark.real,
    pytest.mark.skipif(not shutil.which("llama-server"), reason="llama-server is not on PATH"),
]
MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"  # the 135M model rarely answers with a letter


@pytest.fixture(scope="module")
def server_url(tmp_path_factory):
    model_path = tmp_path_factory.mktemp("llama") / "model.gguf"
    with checkpoints.open_checkpoint(MODEL, Progress()) as directory:
        write_gguf(Path(directory), model_path)
    # With one slot, a prefix that prompts share is read once.
    with run_llama_server(model_path, "--ctx-size 1024 --parallel 1 --threads 1") as (url, _):
        yield f"{url}/v1"
    model_path.unlink()


def test_remote_scores_match_local_scores(server_url, monkeypatch):
    import torch

    from hjd_al.llm.local.model import LocalLLM

    monkeypatch.setattr(checkpoints, "select_device_and_dtype", lambda: ("cpu", torch.float32))
    remote_replies = collect_replies(
        RemoteLLM("judge", JudgeSettings(model="m", base_url=server_url)).score([*PROMPTS, Prompt("word " * 3000)], 2)
    )
    local_replies = collect_replies(LocalLLM(MODEL, Progress()).score(PROMPTS, 2))
    assert remote_replies.pop().failure_kind == TOO_LONG
    for remote_reply, local_reply in zip(remote_replies, local_replies, strict=True):
        assert softmax(remote_reply.scores) == pytest.approx(softmax(local_reply.scores), abs=0.02)
        assert remote_reply.tokens_in == local_reply.tokens_in


@pytest.mark.parametrize("kind", ["calibrated", "paper"])
def test_update_succeeds_with_server_as_explainer_and_judge(server_url, make_project, embeddings, kind):
    project = make_project(
        2,
        estimator__kind=kind,
        estimator__max_prompts=4,
        explainer__base_url=server_url,
        explainer__max_tokens=64,
        judge__base_url=server_url,
    )
    add_votes(project, [("0", "ann", "red"), ("1", "ann", "green")])
    rows = export_rows_by_id(project)
    explained = {(key, e["label"]) for key, row in rows.items() for e in row["explanations"]}
    assert set() < explained <= {("0", "red"), ("1", "green")}  # an invalid explanation is omitted
    assert sum(rows["0"]["mjd"].values()) == pytest.approx(1)
    assert {spend.role for spend in project.status().spend if spend.tokens_in} == {"explainer", "judge"}


def test_server_returns_verbalized_probabilities(server_url, make_project, embeddings, cli):
    extra_body = {"logit_bias": [["0", False]]}  # a model this small often states 0% for every option
    project = make_project(
        2, explainer__model="", judge__base_url=server_url, judge__scoring="stated", judge__extra_body=extra_body
    )
    assert "states its probabilities" in cli("-C", project.folder, "doctor")
    for reply in (
        project._build_context(project.store)
        .models.create_llm_client("judge", project.settings.judge)
        .score(PROMPTS[:2], 2)
    ):
        percentages = list(json.loads(reply.text).values())
        assert softmax(reply.scores) == pytest.approx([p / sum(percentages) for p in percentages], abs=0.01)
    add_votes(project, [("0", "ann", "red")])
    [usage] = project.update().llms
    assert not usage.failures
    assert usage.tokens_out > 10 * usage.prompts
