"""Hosted models as explainer and judge, tested against mock servers on the loopback address."""

import json
import math
from contextlib import ExitStack
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax

from hjd_al.config.llm_settings import JudgeSettings
from hjd_al.errors import ModelError, SettingsError
from hjd_al.evidence.scoring import JudgeQuery, score_queries
from hjd_al.llm.base import Prompt
from hjd_al.llm.remote import endpoint, verbalized_probabilities
from hjd_al.project import Project
from hjd_al.storage.replies import StoredReply
from scripts.mock_servers import run_mock_server
from tests.conftest import add_votes, export_rows_by_id
from tests.fakes import RecordingProgress
from tests.llm import providers
from tests.llm.providers import build_error

SCORING_BY_PROVIDER = {
    providers.mock_claude: "stated",
    providers.mock_openrouter_claude: "stated",
    providers.mock_gemini: "stated",
    providers.mock_mistral: "stated",
    providers.mock_gpt_5: "stated",
    providers.mock_open_reasoning_model: "stated",
    providers.mock_gpt_5_no_reasoning: "logprobs",
    providers.mock_capped_vllm: "logprobs",
}
PROMPTS = [Prompt(f"Question {n}?\nA. x\nB. y\nC. z\nAnswer with one letter.") for n in range(12)]


@pytest.fixture
def make_hosted_mock(make_project, embeddings):
    """Return a factory of projects with six voted items, whose explainer and judge are served by `provider`."""
    with ExitStack() as stack:

        def build_mock(provider, *, retry_after=True, **settings):
            def handle_request(_, body):
                status, reply = mock.provider(json.loads(body))
                mock.requests.append(json.loads(body))
                mock.billed_tokens.append(reply.get("usage", {}).get("total_tokens", 0) if status == 200 else 0)
                return status, json.dumps(reply).encode()

            url = f"{stack.enter_context(run_mock_server(handle_request, retry_after=retry_after))}/v1"
            server_settings = {
                "explainer__base_url": url,
                "judge__base_url": url,
                "judge__model": "m",
                "judge__retries": 1,
            }
            progress = RecordingProgress()
            project = stack.enter_context(Project(make_project(6, **server_settings | settings).folder, progress))
            add_votes(project, [(str(n), "ann", "red") for n in range(6)])
            mock = SimpleNamespace(provider=provider, requests=[], billed_tokens=[], project=project, url=url)
            mock.messages = progress.messages
            mock.judge = lambda: project._build_context(project.store).models.create_llm_client(
                "judge", project.settings.judge
            )
            return mock

        yield build_mock


@pytest.mark.parametrize("provider", SCORING_BY_PROVIDER)
def test_provider_serves_both_roles_and_billed_tokens_are_counted_once(make_hosted_mock, provider):
    mock = make_hosted_mock(provider)
    summary = mock.project.update()
    assert [(usage.role, usage.failures, usage.flaws) for usage in summary.llms] == [
        ("explainer", {}, {}),
        ("judge", {}, {}),
    ]
    assert all(row["explanations"][0]["text"].endswith(".") for row in export_rows_by_id(mock.project).values())
    assert len(mock.messages) == len(set(mock.messages))
    assert len(mock.requests) <= sum(usage.prompts for usage in summary.llms) + 10
    assert sum(spend.tokens_in + spend.tokens_out for spend in mock.project.status().spend) == sum(mock.billed_tokens)
    assert not any("top_p" in request for request in mock.requests)
    mock.requests.clear()
    assert mock.project.forecast() == []
    mock.project.update()
    assert mock.requests == []


@pytest.mark.parametrize(("provider", "scoring"), SCORING_BY_PROVIDER.items())
def test_scoring_method_returns_probabilities_and_doctor_reports_it(make_hosted_mock, provider, scoring, cli):
    mock = make_hosted_mock(provider)
    for reply in mock.judge().score(PROMPTS, 3):
        assert softmax(reply.scores) == pytest.approx([0.7, 0.2, 0.1])
    spend = mock.project.status().spend
    assert ("states its probabilities" in cli("-C", mock.project.folder, "doctor")) == (scoring == "stated")
    assert mock.project.status().spend == spend


@pytest.mark.parametrize(
    ("provider", "cap"), [(providers.mock_gpt_5_no_reasoning, 5), (providers.mock_capped_vllm, 10)]
)
def test_top_logprobs_cap_is_reported_once_for_concurrent_requests(make_hosted_mock, provider, cap):
    mock = make_hosted_mock(providers.mock_default_model)
    mock.judge().score(PROMPTS[:1], 3)
    mock.provider = provider
    assert not any(reply.failure for reply in mock.judge().score(PROMPTS, 3))
    assert mock.messages == [f"The judge m lists at most {cap} tokens, so it is asked for top_logprobs = {cap}."]


def test_judge_keeps_first_successful_scoring_method(make_hosted_mock):
    mock = make_hosted_mock(providers.mock_claude)
    mock.judge().score(PROMPTS[:1], 3)
    mock.provider = providers.mock_default_model
    mock.requests = []
    mock.judge().score(PROMPTS, 3)
    assert ["logprobs" in request for request in mock.requests] == [False] * 11

    mock = make_hosted_mock(providers.mock_default_model)
    mock.judge().score(PROMPTS[:1], 3)
    mock.provider = providers.mock_gpt_5
    with pytest.raises(ModelError, match=r'judge\.scoring = "stated"'):
        mock.judge().score(PROMPTS, 3)


def test_scoring_setting_overrides_detection(make_hosted_mock, make_project):
    mock = make_hosted_mock(providers.mock_default_model, judge__scoring="stated")
    assert json.dumps(providers.PERCENTAGES) in mock.judge().score(PROMPTS[:1], 3)[0].text
    with pytest.raises(ModelError, match="not allowed to request logprobs"):
        make_hosted_mock(providers.mock_gpt_5, judge__scoring="logprobs").judge().score(PROMPTS, 3)
    with pytest.raises(SettingsError, match="base_url"):
        make_project(judge__scoring="stated")


def test_second_judge_uses_separate_settings(make_hosted_mock):
    mock = make_hosted_mock(providers.mock_claude)
    project = mock.project
    second_judge = JudgeSettings(model="other", base_url=mock.url, prompt="Mine: {{ item }}\n{{ options }}")
    llm_client = project._build_context(project.store).models.create_llm_client("second judge", second_judge)
    scores, _ = score_queries(
        [JudgeQuery(*project.store.items.get_items([1]), (2, 0, 1))], project.settings, llm_client
    )
    assert softmax(scores[0]) == pytest.approx([0.2, 0.1, 0.7])
    assert {(r["model"], r["messages"][0]["content"][:5]) for r in mock.requests} == {("other", "Mine:")}


def test_replies_stored_by_version_0_1_are_reused(make_hosted_mock):
    mock = make_hosted_mock(providers.mock_claude, explainer__model="m")
    legacy_replies = {
        "9a4fe711105dcc1a0dcb4f7162b66bdc": '{"scores": [-1, -2, -3]}',
        "6a391ec1d8109d5a2fe6e890aa8a06fe": '{"text": "Old."}',
    }
    mock.project.store.replies.add_replies(
        StoredReply(key, "", "m", "", reply, 0, 0, None) for key, reply in legacy_replies.items()
    )
    context = mock.project._build_context(mock.project.store)
    assert mock.judge().score([Prompt("Which?")], 3)[0].scores == [-1, -2, -3]
    assert (
        context.models.create_llm_client("explainer", context.settings.explainer)
        .write([Prompt("Why?", "Because", 7)], 64, 0.6, True)[0]
        .text
        == "Old."
    )
    assert mock.requests == []


@pytest.mark.parametrize(
    "moderation_error",
    [
        build_error(
            403, 'm requires moderation. Your input was flagged for "violence"', metadata={"reasons": ["violence"]}
        ),
        build_error(200, "Your input was flagged", code=403),
        build_error(400, "The response was filtered due to the prompt triggering a policy", code="content_filter"),
    ],
)
@pytest.mark.parametrize("provider", [providers.mock_default_model, providers.mock_claude])
def test_flagged_prompts_are_skipped_during_probing(make_hosted_mock, moderation_error, provider):
    mock = make_hosted_mock(
        lambda body: moderation_error if any(f"Question {n}?" in str(body) for n in range(4)) else provider(body)
    )
    judge = mock.judge()
    assert [bool(reply.scores) for reply in judge.score(PROMPTS, 3)] == [False] * 4 + [True] * 8
    assert judge.usage.failures == {f"refused: {moderation_error[1]['error']['message']}": 4}
    mock.requests.clear()
    mock.judge().score(PROMPTS, 3)
    assert mock.requests == []


@pytest.mark.parametrize(
    "credit_error",
    [
        build_error(429, "You exceeded your current quota.", type="insufficient_quota", code="insufficient_quota"),
        build_error(402, "This request requires more credits, or fewer max_tokens."),
        build_error(400, "Your credit balance is too low to access the API."),
        build_error(400, providers.SPENDING_LIMIT_MESSAGE, type="invalid_request_error"),
        build_error(403, "Key limit exceeded", code=403),
        build_error(429, "Your project has exceeded its monthly spending cap.", status="RESOURCE_EXHAUSTED"),
    ],
)
def test_exhausted_credit_stops_immediately_and_keeps_paid_replies(make_hosted_mock, credit_error):
    mock = make_hosted_mock(
        lambda body: providers.mock_default_model(body) if len(mock.requests) < 3 else credit_error,
        judge__concurrency=1,
    )
    with pytest.raises(ModelError, match=f"says: {credit_error[1]['error']['message']}\nThe account has no credit"):
        mock.judge().score(PROMPTS, 3)
    assert (len(mock.requests), mock.project.status().spend[0].replies) == (4, 3)


def test_spending_limit_stops_an_update(make_hosted_mock):
    limit_error = build_error(400, providers.SPENDING_LIMIT_MESSAGE, type="invalid_request_error")
    mock = make_hosted_mock(
        lambda body: providers.mock_claude(body) if len(mock.requests) < 3 else limit_error, judge__concurrency=1
    )
    with pytest.raises(ModelError, match="reached its spending limit"):
        mock.project.update()
    assert len(mock.requests) == 4


def test_retry_delay_in_the_response_body_is_respected(make_hosted_mock, monkeypatch):
    monkeypatch.setattr(endpoint, "RETRY_MARGIN_SECONDS", 0.01)
    provider = providers.RateLimitedGemini(request_limit=1, window_seconds=0.8)  # the client's backoff is 0.5 s
    mock = make_hosted_mock(provider, retry_after=False, judge__scoring="stated")
    [reply] = mock.judge().score(PROMPTS[:1], 3)
    assert softmax(reply.scores) == pytest.approx([0.7, 0.2, 0.1])
    assert mock.messages.count("The judge m is rate-limited, so requests wait for it.") == 1


def test_concurrency_above_the_rate_limit_loses_no_prompt(make_hosted_mock, monkeypatch):
    monkeypatch.setattr(endpoint, "RETRY_MARGIN_SECONDS", 0.01)
    provider = providers.RateLimitedGemini(request_limit=3, window_seconds=0.3)
    mock = make_hosted_mock(
        provider, retry_after=False, judge__scoring="stated", judge__concurrency=12, judge__retries=2
    )
    assert [reply.failure for reply in mock.judge().score(PROMPTS, 3)] == [""] * len(PROMPTS)


def test_permanent_rate_limit_stops_after_the_retries(make_hosted_mock):
    limit_error = providers.build_gemini_quota_error("Minute", 0)
    mock = make_hosted_mock(lambda body: limit_error if mock.requests else providers.mock_default_model(body))
    with pytest.raises(ModelError, match="server error 429"):
        mock.judge().score(PROMPTS, 3)


def test_daily_quota_stops_without_a_retry(make_hosted_mock):
    mock = make_hosted_mock(lambda body: providers.build_gemini_quota_error("Day", 30))
    with pytest.raises(ModelError, match="daily quota"):
        mock.judge().score(PROMPTS, 3)
    assert len(mock.requests) == 1


def test_require_parameters_falls_back_to_stated_probabilities(make_hosted_mock):
    extra_body = {"provider": {"require_parameters": True}}
    mock = make_hosted_mock(providers.mock_openrouter_claude, judge__extra_body=extra_body)
    [reply] = mock.judge().score(PROMPTS[:1], 3)
    assert softmax(reply.scores) == pytest.approx([0.7, 0.2, 0.1])


@pytest.mark.parametrize(
    ("reply", "message"),
    [
        (build_error(403, "Country not supported\x1b[2J"), r"Country not supported\[2J.\nThe account may lack access"),
        (build_error(401, "Incorrect key"), "says: Incorrect key\nName the key's variable"),
        ((400, [build_error(400, "Please pass a valid API key.")[1]]), "Name the key's variable"),
        (build_error(503, "Overloaded"), "server error 503: Overloaded"),
        (build_error(400, "Provider returned error", metadata={"raw": "No such tier"}), "No such tier"),
    ],
)
def test_model_error_includes_server_message(make_hosted_mock, reply, message):
    with pytest.raises(ModelError, match=message):
        make_hosted_mock(lambda body: reply).judge().score(PROMPTS, 3)


def test_truncated_reasoning_is_not_scored(make_hosted_mock):
    mock = make_hosted_mock(providers.mock_open_reasoning_model, judge__thinking_tokens=200)
    with pytest.raises(ModelError, match=r"Raise judge\.thinking_tokens"):
        mock.judge().score(PROMPTS, 3)


@pytest.mark.parametrize(
    ("text", "weights"),
    [
        ('{"A": 0.5, "B": 0.25, "C": 0.25}', [2, 1, 1]),
        ('First {"A": 1, "B": 1, "C": 98}, but then {"a": "50%", "b": "25%", "c": "25%"}', [2, 1, 1]),
        ("**A**: 50%\n**B**: 25%\n**C**: 25%", [2, 1, 1]),
        ("A. 1 star: 50%\nB. 2 stars: 25%\nC. 3 stars: 25%", [2, 1, 1]),
        ("A = .5, B = .25, C = .25", [2, 1, 1]),
        ('{"A": 100}', [200, 1, 1]),
        ('{"A": 20, "B": 10, "C": 10}', [2, 1, 1]),
        ("A. 1\nB. 2\nC. 3", None),
        ("A", None),
        ('{"A": 0, "B": 0, "C": 0}', None),
        ('{"A": 120, "B": -20, "C": 0}', None),
        ('{"A": NaN, "B": 50, "C": 50}', None),
        ('{"A": 50}', None),
    ],
)
def test_verbalized_probabilities_are_parsed_or_rejected(text, weights):
    reply = verbalized_probabilities.parse_percentages(text, 3)
    if weights:
        assert softmax(reply.scores) == pytest.approx([weight / sum(weights) for weight in weights])
    else:
        assert (reply.failure, reply.scores) == (verbalized_probabilities.MISSING_PROBABILITIES, ())


@given(st.text('AB{}":,. -019e%\n') | st.dictionaries(st.sampled_from("AB"), st.floats() | st.none()).map(json.dumps))
def test_parse_percentages_returns_finite_scores_or_failure(text):
    reply = verbalized_probabilities.parse_percentages(text, 2)
    assert reply.failure or (len(reply.scores) == 2 and all(map(math.isfinite, reply.scores)))
