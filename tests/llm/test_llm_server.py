"""Error handling for OpenAI-compatible servers, tested against a mock on the loopback address."""

import json
import math
import threading
import time
from types import SimpleNamespace

import pytest

from hjd_al.config.llm_settings import JudgeSettings
from hjd_al.errors import ModelError
from hjd_al.llm.base import Prompt
from hjd_al.llm.remote.client import RemoteLLM
from hjd_al.llm.remote.completions import LETTER_IMPUTED
from scripts.mock_servers import run_mock_server
from tests.conftest import add_votes, export_rows_by_id

DEFAULT_PROBABILITIES = {"A": 0.6, "B": 0.2, "C": 0.1}


def build_completion(tokens=DEFAULT_PROBABILITIES, content="A", prompt_tokens=100, **choice):
    top_logprobs = [{"token": token, "logprob": math.log(p) if p else -9999.0} for token, p in (tokens or {}).items()]
    logprobs = {"content": [{"token": "A", "logprob": 0, "top_logprobs": top_logprobs}]} if tokens else None
    choice = {"index": 0, "message": {"content": content}, "finish_reason": "stop", "logprobs": logprobs} | choice
    return 200, {"choices": [choice], "usage": {"prompt_tokens": prompt_tokens, "completion_tokens": 10}}


@pytest.fixture
def server():
    def handle_request(request, body):
        body = json.loads(body)
        mock.requests.append(body | {"headers": request.headers, "path": request.path})
        status, reply = mock.reply(body["messages"][0]["content"])
        return status, json.dumps(reply).encode()

    with run_mock_server(handle_request) as url:
        mock = SimpleNamespace(requests=[], reply=lambda text: build_completion(), url=f"{url}/v1")
        yield mock


def create_remote_llm(server, **settings):
    return RemoteLLM("judge", JudgeSettings(model="m", base_url=server.url, **{"retries": 1} | settings))


def collect_replies(batches):
    return [reply for _, reply in sorted((pair for batch in batches for pair in batch), key=lambda pair: pair[0])]


def score_texts(server, texts=("question",), **settings):
    return collect_replies(create_remote_llm(server, **settings).score([Prompt(text) for text in texts], 3))


def test_letter_variants_are_summed_and_missing_letter_gets_upper_bound(server):
    server.reply = lambda text: build_completion({"A": 0.5, " A": 0.2, "B": 0.2, "The": 0.01, "C": 0})
    [reply] = score_texts(server)
    assert [math.exp(value) for value in reply.scores] == pytest.approx([0.7, 0.2, 0.01])
    assert reply.flaw == LETTER_IMPUTED
    parameters = {
        name: value for name, value in server.requests[0].items() if name not in ("messages", "headers", "path")
    }
    assert parameters == {"model": "m", "top_logprobs": 20, "logprobs": True, "max_tokens": 1}


def test_single_top_token_does_not_give_uniform_scores(server):
    server.reply = lambda text: build_completion({"B": 0.9})
    assert [math.exp(value) for value in score_texts(server)[0].scores] == pytest.approx([0.1, 0.9, 0.1])


@pytest.mark.parametrize(
    ("reply", "message"),
    [
        (build_completion({"<think>": 0.99, "A": 0.001}), "thinking model"),
        (build_completion(message={"content": None, "reasoning_content": "A"}), "thinking model"),
        (build_completion(None), "logprobs"),
        ((200, {"choices": []}), "not a chat completion"),
        ((400, {"error": {"message": "Unsupported parameter: 'max_tokens'"}}), "length_parameter"),
        ((401, {"error": {"message": "no"}}), "api_key_env"),
        ((404, {"error": {"message": "no such model"}}), "no such model"),
        ((429, {}), "server error 429"),
    ],
)
def test_misconfiguration_stops_after_probe_requests(server, reply, message):
    server.reply = lambda text: reply
    with pytest.raises(ModelError, match=message):
        score_texts(server, [f"question {n}" for n in range(50)])
    assert len(server.requests) <= 6


def test_per_prompt_failures_are_returned_as_failed_replies(server):
    replies = {
        "fine": build_completion(),
        "filtered": build_completion(None, None, finish_reason="content_filter"),
        "declined": build_completion(message={"content": None, "refusal": "No."}),
        "long": (400, {"error": {"message": "This exceeds the context size"}}),
        "word " * 2000: build_completion(prompt_tokens=1000),
    }
    server.reply = replies.get
    results = score_texts(server, list(replies))
    assert [bool(reply.scores) for reply in results] == [True, False, False, False, False]
    assert [reply.failure_kind.split()[-1] for reply in results[1:]] == ["refused", "refused", "context", "prompt"]


def test_write_strips_reasoning_and_flags_truncation(server):
    replies = {
        "a": build_completion(None, "<think>hm</think> Because."),
        "b": build_completion(None, "Because of", finish_reason="length"),
        "c": build_completion(None, None),
        "d": build_completion(None, "<think>never ends", finish_reason="length"),
    }
    server.reply = replies.get
    llm = create_remote_llm(server, length_parameter="max_completion_tokens", extra_body={"reasoning_effort": "none"})
    results = collect_replies(llm.write([Prompt(text, seed=5) for text in replies], 30, 0.5, one_sentence=True))
    assert [(r.text, bool(r.flaw), bool(r.failure)) for r in results] == [
        ("Because.", False, False),
        ("Because of", True, False),
        ("", False, True),
        ("", False, True),
    ]
    expected_parameters = {"max_completion_tokens": 30, "temperature": 0.5, "seed": 5, "reasoning_effort": "none"}
    assert expected_parameters.items() <= server.requests[0].items()


def test_concurrency_is_used_and_bounded(server):
    in_flight = []
    in_flight_counts = []

    def handle_slowly(text):
        in_flight.append(text)
        in_flight_counts.append(len(in_flight))
        time.sleep(0.05)
        in_flight.remove(text)
        return build_completion()

    server.reply = handle_slowly
    assert len(score_texts(server, [str(n) for n in range(21)], concurrency=4)) == 21
    assert 2 <= max(in_flight_counts) <= 4


def test_late_reply_to_request_sent_before_outage_does_not_reset_failure_count(server):
    may_reply = threading.Event()

    def handle_first_2_then_fail(text):
        if text == "1":
            may_reply.wait(60)
        return build_completion() if int(text) < 2 else (503, {})

    def consume_batches():
        failure_count = 0
        for batch in create_remote_llm(server, retries=0).score([Prompt(str(n)) for n in range(12)], 3):
            failure_count += sum(bool(reply.failure) for _, reply in batch)
            if failure_count >= 5:
                may_reply.set()

    server.reply = handle_first_2_then_fail
    with pytest.raises(ModelError, match="keeps failing"):
        consume_batches()


def test_api_key_is_sent_only_to_its_server_and_redacted_from_errors(server, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-for-openai")
    monkeypatch.setenv("OPENAI_ORG_ID", "org-mine")
    monkeypatch.setenv("OPENAI_ADMIN_KEY", "sk-of-the-administrator")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "authorization: Bearer sk-for-a-gateway\nX-Key: sk-for-a-gateway")
    monkeypatch.setenv("MY_KEY", "sk-for-this-server")
    score_texts(server)
    assert "sk-" not in str(server.requests[0]["headers"])
    assert "org-mine" not in str(server.requests[0]["headers"])
    server.reply = lambda text: (400, {"error": {"message": "bad request with sk-for-this-server"}})
    with pytest.raises(ModelError) as error:
        score_texts(server, api_key_env="MY_KEY")
    assert server.requests[-1]["headers"]["Authorization"] == "Bearer sk-for-this-server"
    assert "sk-for" not in str(error.value)


@pytest.fixture
def project(make_project, server, embeddings):
    project = make_project(
        20,
        explainer__model="",
        judge__base_url=server.url,
        judge__scoring="auto",
        judge__retries=0,
        judge__input_price=2,
        judge__output_price=10,
    )
    add_votes(project, [(str(n), "ann", "red") for n in range(20)])
    return project


def test_replies_are_not_requested_twice_after_outage(server, project):
    answered_texts = []
    items = sorted(project.store.items.iter_items(), key=lambda item: item.text_hash)  # the order of sending

    def handle_7_then_fail(text):
        if not any(item.texts[0] in text for item in items[:7]):
            return 503, {}
        answered_texts.append(text)
        return build_completion()

    server.reply = handle_7_then_fail
    with pytest.raises(ModelError, match="replies so far are kept"):
        project.update()
    server.reply = lambda text: answered_texts.append(text) or build_completion()
    project.update()
    assert len(answered_texts) == len(set(answered_texts)) == 20
    [spend] = project.status().spend
    assert (spend.replies, spend.tokens_in, spend.cost) == (20, 2000, pytest.approx(20 * (200 + 100) / 1e6))


def test_refusal_is_stored_and_transient_failure_is_retried(server, project, cli):
    refusal = build_completion(None, None, finish_reason="content_filter")
    server.reply = lambda text: (
        refusal if "Thing 3 " in text else (500, {}) if "Thing 4 " in text else build_completion()
    )
    text = cli("-C", project.folder, "update")
    assert "failed on 1 of 20 prompts, which are left out: refused" in text
    assert "server error 500" in text
    server.reply = lambda text: build_completion()
    request_count = len(server.requests)
    assert export_rows_by_id(project)["3"]["mjd"]["red"] > 0.8
    assert len(server.requests) == request_count
    project.update()
    assert len(server.requests) == request_count + 1


def test_permanently_failing_prompts_do_not_block_update(server, project):
    context_error = (400, {"error": {"message": "This exceeds the context size"}})
    texts = {item.texts[0] for item in sorted(project.store.items.iter_items(), key=lambda item: item.text_hash)[5:]}
    server.reply = lambda prompt: context_error if any(text in prompt for text in texts) else build_completion()
    assert [project.update().llms[0].failures.total() for _ in range(2)] == [15, 15]


def test_loopback_server_bypasses_http_proxy(server, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", server.url.removesuffix("/v1"))
    monkeypatch.setenv("NO_PROXY", "")
    score_texts(server)
    assert server.requests[0]["path"] == "/v1/chat/completions"  # a proxy would receive the absolute URL
