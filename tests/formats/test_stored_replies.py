"""A change to a prompt, a key or the encoding of a reply makes users pay for their stored replies again.

Commit f4fbbe2 wrote the projects in stored_replies/, with a mock server or a fake local model. Never regenerate them.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from hjd_al.llm import cached_client
from hjd_al.llm.base import Reply
from hjd_al.models.encoders import Encoders
from hjd_al.project import Project

PROJECT_DIRECTORIES = sorted(Path(__file__).with_name("stored_replies").iterdir())


def classify_pairs_uniformly(self, name, pairs):
    yield list(range(len(pairs))), np.ones((len(pairs), 5))


def read_explanations(project):
    return project.store.db.execute("SELECT question, item, explanations FROM estimates ORDER BY 1, 2").fetchall()


@pytest.mark.parametrize("directory", PROJECT_DIRECTORIES, ids=lambda directory: directory.name)
def test_update_reuses_every_stored_reply(directory, tmp_path, llm, monkeypatch):
    monkeypatch.setattr(Encoders, "_classify_pairs", classify_pairs_uniformly)
    monkeypatch.setattr(Project, "_sync_report", lambda *_, **__: None)
    with Project(shutil.copytree(directory, tmp_path / "project")) as project:
        stored_keys = {key for (key,) in project.store.db.execute("SELECT key FROM replies")}
        expected_explanations = read_explanations(project)
        project.store.results.invalidate_all()

        requested_keys = project.store.replies.collect_requested_keys(project.update)

        assert llm.received_prompts == []
        assert stored_keys
        assert stored_keys <= requested_keys
        assert read_explanations(project) == expected_explanations


def test_reply_encoding_matches_the_stored_format():
    reply = Reply(text="Red.", scores=(0.5, -1.0), failure="refused", flaw="truncated", tokens_in=7, tokens_out=2)
    stored_bytes = b'{"text": "Red.", "scores": [0.5, -1.0], "failure": "refused", "flaw": "truncated", '
    stored_bytes += b'"tokens_in": 7, "tokens_out": 2}'
    assert json.loads(cached_client._serialize_reply(reply)) == json.loads(stored_bytes)
    decoded = cached_client._deserialize_reply(stored_bytes)
    assert (decoded.text, tuple(decoded.scores)) == ("Red.", (0.5, -1.0))
    assert (decoded.failure, decoded.flaw, decoded.tokens_in, decoded.tokens_out) == ("refused", "truncated", 7, 2)


def test_hidden_state_follows_the_json_as_little_endian_float32():
    stored_bytes = b"{}\0\x00\x00\x80\x3f"
    assert cached_client._serialize_reply(Reply(state=np.ones(1, np.float32))) == stored_bytes
    assert cached_client._deserialize_reply(stored_bytes).state.tolist() == [1.0]
