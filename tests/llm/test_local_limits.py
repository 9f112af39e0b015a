"""Local reasoning models, and gated models that require authentication."""

import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import torch
from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

from hjd_al.errors import ModelError
from hjd_al.llm.base import Prompt
from hjd_al.llm.local.model import LocalLLM
from hjd_al.progress import Progress
from tests.llm.test_llm_server import collect_replies

VOCABULARY = [
    "?",
    "A",
    "B",
    "Bot:",
    "<think>",
    "</think>",
    "<",
    "thought>",
    "/thought>",
    "<|channel|>",
    *"mnopqrstuvxy",
]


def build_bigram_model(directory, template_suffix, next_tokens):
    """Return a real model with zeroed layers, which generates `next_tokens[previous token]`."""
    tokenizer = Tokenizer(models.WordLevel({word: token_id for token_id, word in enumerate(VOCABULARY)}, unk_token="?"))
    tag_splitter = pre_tokenizers.Split(Regex(r"<(?=/?thought)|Bot:"), "isolated")
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([pre_tokenizers.WhitespaceSplit(), tag_splitter])
    tokenizer.decoder = decoders.Fuse()
    template = "{{ messages[0].content }} Bot:" + template_suffix
    PreTrainedTokenizerFast(tokenizer_object=tokenizer, chat_template=template).save_pretrained(directory)
    size = len(VOCABULARY)
    sizes = {"vocab_size": size, "hidden_size": size, "num_attention_heads": 1, "intermediate_size": 4}
    model = AutoModelForCausalLM.from_config(
        AutoConfig.for_model("llama", num_hidden_layers=1, eos_token_id=0, **sizes)
    )
    with torch.no_grad():
        for weights in [*model.model.layers.parameters(), model.lm_head.weight]:
            weights.zero_()
        model.get_input_embeddings().weight.copy_(torch.eye(size))
        for word, next_word in next_tokens.items():
            model.lm_head.weight[VOCABULARY.index(next_word), VOCABULARY.index(word)] = 5
    model.save_pretrained(directory)
    return LocalLLM(str(directory), Progress())


@pytest.mark.parametrize(
    ("template_suffix", "next_tokens"),
    [
        ("<think>\n", {"<think>": "A", "</think>": "B"}),
        ("", {"Bot:": "<think>", "<think>": "A", "</think>": "B"}),
        ("", {"Bot:": "<", "<": "thought>", "thought>": "A", "/thought>": "B"}),
        ("<think> </think>", {"<think>": "A", "</think>": "B"}),
        ("", {"Bot:": "B"}),
    ],
    ids=["the template opens it", "the model opens it", "in pieces", "already closed", "no thought"],
)
def test_local_llm_skips_reasoning_before_answer(tmp_path, template_suffix, next_tokens):
    llm = build_bigram_model(tmp_path, template_suffix, next_tokens)
    [reply] = collect_replies(llm.score([Prompt("x y")], 2))
    assert reply.scores[1] > reply.scores[0] + 5
    assert collect_replies(llm.write([Prompt("x y")], 1, 0, one_sentence=False))[0].text == "B"


def test_local_llm_rejects_model_with_mandatory_reasoning(tmp_path):
    with pytest.raises(ModelError, match="always thinks first"):
        build_bigram_model(tmp_path, "", {"Bot:": "<|channel|>"})


class GatedHubHandler(BaseHTTPRequestHandler):
    """Mock of the Hub, which lists a gated model's files without authentication but rejects their download."""

    def do_GET(self):
        body = b'{"id": "org/gated", "sha": "%s", "siblings": [{"rfilename": "config.json"}]}' % (b"a" * 40)
        if "/tree/" in self.path:
            body = b'[{"type": "file", "path": "config.json", "size": 2, "oid": "%s"}]' % (b"b" * 40)
        self.send_response(200)
        self.end_headers()
        self.wfile.write(body)

    def do_HEAD(self):
        self.send_response(401)
        self.send_header("X-Error-Code", "GatedRepo")
        self.end_headers()


def test_gated_model_error_suggests_login(tmp_path):
    code = "from hjd_al.models.checkpoints import *\nwith open_checkpoint('org/gated', Progress()): pass"
    with ThreadingHTTPServer(("127.0.0.1", 0), GatedHubHandler) as hub:
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        environment = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
        environment |= {"HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}", "HF_HOME": str(tmp_path), "no_proxy": "*"}
        result = subprocess.run(
            [sys.executable, "-c", code], env=environment, capture_output=True, text=True, check=False
        )
        hub.shutdown()
    assert "log in with `hf auth login`" in result.stderr.splitlines()[-1]
