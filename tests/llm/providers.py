"""Mocks of hosted models, based on their providers' documentation and on errors that users have reported."""

import json
import math
import threading
import time

REASONING_TOKENS = 300
PERCENTAGES = {"A": 70, "B": 20, "C": 10}
SPENDING_LIMIT_MESSAGE = (
    "You have reached your specified API usage limits. You will regain access on 2027-02-01 at 00:00 UTC."
)


def build_error(status, message, /, **fields):
    return status, {"error": {"message": message, **fields}}


def mock_default_model(body, *, uses_reasoning=False, logprobs=True):
    """Return the response of a model that accepts the request. Reasoning tokens count toward the length limit."""
    prompt = body["messages"][0]["content"]
    max_tokens = body.get("max_tokens") or body["max_completion_tokens"]
    text = f"Because of reason {body.get('seed', 0)}."
    if "letter" in prompt or "JSON" in prompt:
        text = f"```json\n{json.dumps(PERCENTAGES)}\n```" if "JSON" in prompt else "A"
    reasoning_tokens = min(max_tokens, REASONING_TOKENS) if uses_reasoning else 0
    choice = {"message": {"content": text}, "finish_reason": "stop"}
    if reasoning_tokens == max_tokens:
        choice = {"message": {"content": ""}, "finish_reason": "length"}
    elif logprobs and body.get("logprobs"):
        top_logprobs = [
            {"token": letter, "logprob": math.log(percent / 100)} for letter, percent in PERCENTAGES.items()
        ]
        choice["logprobs"] = {"content": [{"token": "A", "logprob": 0, "top_logprobs": top_logprobs}]}
    completion_tokens = min(max_tokens, reasoning_tokens + 10)
    return 200, {
        "choices": [choice],
        "usage": {
            "prompt_tokens": 100,
            "completion_tokens": completion_tokens,
            "total_tokens": 100 + completion_tokens,
        },
    }


def mock_claude(body):
    if "temperature" in body and "top_p" in body:
        return build_error(400, "`temperature` and `top_p` cannot both be specified for this model.")
    if body.get("temperature", 1) != 1:
        return build_error(400, "`temperature` is deprecated for this model.", type="invalid_request_error")
    if '"minimum"' in json.dumps(body.get("response_format")):
        message = "output_config.format.schema: For 'integer' type, properties maximum, minimum are not supported"
        return build_error(400, message, type="invalid_request_error")
    return mock_default_model(body, logprobs=False)


def mock_openrouter_claude(body):
    """OpenRouter omits the sampling parameters that a model lacks, and wraps the provider's errors."""
    if body.get("provider", {}).get("require_parameters") and body.get("logprobs"):
        return build_error(404, "No endpoints found that can handle the requested parameters.", code=404)
    status, reply = mock_claude({name: value for name, value in body.items() if name != "temperature"})
    if status == 200:
        return status, reply
    return build_error(status, "Provider returned error", code=status, metadata={"raw": json.dumps(reply)})


def build_gemini_quota_error(period, delay_seconds):
    """`period` is "Minute" or "Day". The message is the same for both."""
    violation = {"quotaId": f"GenerateRequestsPer{period}PerProjectPerModel-FreeTier"}
    details = [
        {"@type": "type.googleapis.com/google.rpc.QuotaFailure", "violations": [violation]},
        {"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": f"{delay_seconds:.3f}s"},
    ]
    message = "You exceeded your current quota, please check your plan and billing details."
    return 429, [build_error(429, message, code=429, status="RESOURCE_EXHAUSTED", details=details)[1]]


class RateLimitedGemini:
    """Accepts `request_limit` requests, then rejects all for `window_seconds`, and so on. Serve without Retry-After."""

    def __init__(self, request_limit, window_seconds):
        self.request_limit = request_limit
        self.window_seconds = window_seconds
        self.window_end = 0
        self.request_count = 0
        self.lock = threading.Lock()

    def __call__(self, body):
        with self.lock:
            now = time.monotonic()
            if self.request_count == self.request_limit:
                self.window_end = now + self.window_seconds
                self.request_count = 0
            if now < self.window_end:
                return build_gemini_quota_error("Minute", self.window_end - now)
            self.request_count += 1
        return mock_gemini(body)


def mock_gemini(body):
    problems = ['Invalid JSON payload received. Unknown name "seed": Cannot find field.'] if "seed" in body else []
    if body.get("logprobs"):
        problems.append("Logprobs is not enabled for models/gemini-2.5-flash")
    if problems:
        return 400, [build_error(400, "\n".join(problems), code=400)[1]]
    _, reply = mock_default_model(body, uses_reasoning=True)
    [choice] = reply["choices"]
    if choice["finish_reason"] == "length":  # one token was left after the reasoning
        choice["message"]["content"] = "Because"
    reply["usage"]["completion_tokens"] = 1
    return 200, reply


def mock_mistral(body):
    unknown_parameters = [
        name for name in ("seed", "logprobs", "top_logprobs", "max_completion_tokens") if name in body
    ]
    detail = [{"type": "extra_forbidden", "loc": ["body", name], "input": body[name]} for name in unknown_parameters]
    if detail:
        return 422, {"object": "error", "message": {"detail": detail}, "type": "invalid_request_error"}
    _, reply = mock_default_model(body)
    message = reply["choices"][0]["message"]
    message["content"] = [{"type": "thinking", "thinking": []}, {"type": "text", "text": message["content"]}]
    return 200, reply


def mock_gpt_5(body):
    if "max_tokens" in body:
        message = "Unsupported parameter: 'max_tokens' is not supported with this model. Use 'max_completion_tokens'."
        return build_error(400, message, param="max_tokens", code="unsupported_parameter")
    if body.get("logprobs"):
        return build_error(403, "You are not allowed to request logprobs from this model")
    if body.get("temperature", 1) != 1:
        return build_error(400, "Unsupported value: only the default (1) value is supported.", param="temperature")
    return mock_default_model(body, uses_reasoning=True)


def mock_gpt_5_no_reasoning(body):
    if body.get("top_logprobs", 0) > 5:
        return build_error(
            400, "Invalid value for 'top_logprobs': must be less than or equal to 5.", param="top_logprobs"
        )
    if (body.get("max_tokens") or body["max_completion_tokens"]) < 4:
        return build_error(400, "Could not finish the message because max_tokens or model output limit was reached.")
    return mock_default_model(body)


def mock_capped_vllm(body):
    if (top_logprobs := body.get("top_logprobs", 0)) > 10:
        return build_error(400, f"Requested sample logprobs of {top_logprobs}, which is greater than max allowed: 10")
    return mock_default_model(body)


def mock_open_reasoning_model(body):
    if "response_format" in body:
        return build_error(400, "This response_format type is unavailable now")
    _, reply = mock_default_model(body, uses_reasoning=True)
    [choice] = reply["choices"]
    suffix = "" if choice["finish_reason"] == "length" else f"</think>{choice['message']['content']}"
    choice["message"]["content"] = '<think>Perhaps {"A": 5, "B": 5, "C": 90}' + suffix
    if body.get("logprobs"):
        top_logprobs = [{"token": "<think>", "logprob": math.log(0.9)}, {"token": "C", "logprob": math.log(0.1)}]
        choice["logprobs"] = {"content": [top_logprobs[0] | {"top_logprobs": top_logprobs}]}
    return 200, reply
