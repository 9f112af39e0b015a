"""Send a request to an OpenAI-compatible server, and retry with adapted parameters if it is rejected."""

import os
from collections.abc import Callable
from dataclasses import replace
from typing import Any
from urllib.parse import urlsplit

import httpx2
import openai

from hjd_al.config.llm_settings import LLMSettings
from hjd_al.errors import ModelError
from hjd_al.llm.base import TOO_LONG, Reply
from hjd_al.llm.remote.api_errors import ApiError, ApiErrorCategory
from hjd_al.llm.remote.completions import NO_LOGPROBS, REASONING_TRUNCATED, get_token_usage, is_refusal
from hjd_al.llm.remote.parameter_negotiation import ParameterNegotiator, RequestOptions
from hjd_al.progress import Progress
from hjd_al.util.urls import is_loopback_url

CompletionParser = Callable[[Any], Reply]
REFUSED = "refused"
REJECTED = "request rejected"
FORBIDDEN = "access forbidden"
PROMPT_TRUNCATED = "the server read only part of the prompt"
RETRY_MARGIN_SECONDS = 1.0  # Gemini rounds `retryDelay` down to whole seconds


class ChatEndpoint:
    def __init__(self, role: str, settings: LLMSettings, progress: Progress) -> None:
        self.role = role
        self.settings = settings
        self._progress = progress
        self._completion_count = 0
        self._rate_limit_was_reported = False
        is_openai = urlsplit(settings.base_url or "").hostname == "api.openai.com"
        self.api_key_env = settings.api_key_env or ("OPENAI_API_KEY" if is_openai else None)
        self.api_key = os.environ.get(self.api_key_env, "").strip() if self.api_key_env else ""
        if self.api_key_env and not self.api_key:
            raise ModelError(
                f"The {role} needs a key for {settings.base_url}. Put it in the variable {self.api_key_env}."
            )
        self.negotiator = ParameterNegotiator(
            settings.length_parameter or ("max_completion_tokens" if is_openai else "max_tokens"),
            settings.thinking_tokens,
            lambda change: progress.say(f"The {role} {settings.model} {change}"),
        )
        client_key = self.api_key or "none"  # otherwise the client reads OpenAI's key from the environment
        self.client = openai.OpenAI(
            base_url=settings.base_url,
            api_key=client_key,
            default_headers=None if is_openai else _build_third_party_headers(client_key),
            timeout=settings.timeout,
            max_retries=settings.retries,
            http_client=openai.DefaultHttpxClient(
                trust_env=not is_loopback_url(settings.base_url or ""),
                event_hooks={"response": [self._set_retry_headers]},
            ),
        )

    @property
    def api_key_hint(self) -> str:
        return f"Check {self.api_key_env}." if self.api_key else f"Name the key's variable in {self.role}.api_key_env."

    def request_reply(self, text: str, options: RequestOptions, parse: CompletionParser) -> Reply:
        """Return the parsed reply or a failed one. Raise `ModelError` only if no other prompt could succeed."""
        parameters = self.negotiator.build_parameters(options)
        outcome = self._send_within_rate_limit(text, parameters, parse)
        if isinstance(outcome, ApiError):
            if outcome.category in (
                ApiErrorCategory.INVALID_REQUEST,
                ApiErrorCategory.FORBIDDEN,
            ) and self.negotiator.adjust_to_error(options, parameters, outcome):
                return self.request_reply(text, options, parse)
            return self._handle_api_error(outcome, options)
        if outcome.failure == REASONING_TRUNCATED and self.negotiator.raise_limit_for_reasoning(options, parameters):
            return self.request_reply(text, options, parse).with_tokens_of(outcome)
        return outcome

    def _send_within_rate_limit(
        self, text: str, parameters: dict[str, Any], parse: CompletionParser
    ) -> Reply | ApiError:
        """Concurrent requests share one quota, so a 429 is final only if no other request completed meanwhile."""
        while True:
            previous_count = self._completion_count
            outcome = self._send_request(text, parameters, parse)
            is_rate_limited = (
                isinstance(outcome, ApiError)
                and outcome.status == httpx2.codes.TOO_MANY_REQUESTS
                and outcome.category is ApiErrorCategory.TRANSIENT
            )
            if not is_rate_limited or self._completion_count == previous_count:
                return outcome

    def _set_retry_headers(self, response: httpx2.Response) -> None:
        """Translate the body of a 429 into the headers that control the OpenAI client's retries."""
        if response.status_code != httpx2.codes.TOO_MANY_REQUESTS:
            return
        response.read()
        try:
            api_error = ApiError.from_response(response.status_code, response.json())
        except ValueError:
            return
        if api_error.category in (ApiErrorCategory.NO_CREDIT, ApiErrorCategory.DAILY_QUOTA):
            response.headers["x-should-retry"] = "false"
        elif api_error.retry_delay_seconds is not None:
            response.headers.setdefault("retry-after", str(api_error.retry_delay_seconds + RETRY_MARGIN_SECONDS))
            if not self._rate_limit_was_reported:
                self._rate_limit_was_reported = True
                self._progress.say(f"The {self.role} {self.settings.model} is rate-limited, so requests wait for it.")

    def _send_request(self, text: str, parameters: dict[str, Any], parse: CompletionParser) -> Reply | ApiError:
        try:
            completion = self.client.chat.completions.create(
                model=self.settings.model,
                messages=[{"role": "user", "content": text}],
                extra_body=self.settings.extra_body,
                **parameters,
            )
            if error_body := getattr(completion, "error", None) or getattr(completion.choices[0], "error", None):
                return ApiError.from_response(200, error_body, self.api_key)
            self._completion_count += 1
            tokens_in, tokens_out = get_token_usage(completion)
            if is_refusal(completion):
                reply = Reply(failure=REFUSED)
            elif _is_prompt_truncated(text, tokens_in):
                reply = Reply(failure=PROMPT_TRUNCATED, transient=True)
            else:
                reply = parse(completion)
        except openai.APIStatusError as error:
            return ApiError.from_response(error.status_code, error.body, self.api_key)
        except openai.APIConnectionError as error:
            failure = "no answer in time" if isinstance(error, openai.APITimeoutError) else "no connection"
            return Reply(failure=failure, transient=True)
        except AttributeError, LookupError, TypeError, ValueError:  # the client does not validate replies
            return Reply(failure="a reply that is not a chat completion", transient=True)
        return replace(reply, tokens_in=tokens_in, tokens_out=tokens_out)

    def _handle_api_error(self, api_error: ApiError, options: RequestOptions) -> Reply:
        category = api_error.category
        hints = {
            ApiErrorCategory.NO_CREDIT: (
                "The account has no credit left, or has reached its spending limit. "
                "Add credit or raise the limit, and run this again; all replies are kept."
            ),
            ApiErrorCategory.DAILY_QUOTA: (
                "The daily quota is used up. Run this again once it resets; all replies are kept."
            ),
            ApiErrorCategory.INVALID_KEY: self.api_key_hint,
            ApiErrorCategory.NOT_FOUND: (
                f"Check {self.role}.model, and that base_url is the API's address, often ending in /v1."
            ),
        }
        if category in hints:
            server_description = f"The {self.role}'s server at {self.settings.base_url}"
            raise ModelError(f"{server_description} says: {api_error.display_message}\n{hints[category]}")
        failure_kind = {
            ApiErrorCategory.TRANSIENT: f"server error {api_error.status}",
            ApiErrorCategory.FLAGGED: REFUSED,
            ApiErrorCategory.TOO_LONG: TOO_LONG,
            ApiErrorCategory.FORBIDDEN: FORBIDDEN,
            ApiErrorCategory.INVALID_REQUEST: REJECTED,
        }[category]
        # A model that needs more than the minimum token limit is reasoning, so its first token is not the answer.
        is_scoring_error = (
            api_error.contains_parameter("(top_)?logprobs")
            or api_error.is_token_limit_too_low
            or api_error.has_unsupported_parameters
        )
        if options.logprobs and failure_kind in (FORBIDDEN, REJECTED) and is_scoring_error:
            failure_kind = NO_LOGPROBS
        return Reply(failure=f"{failure_kind}: {api_error.display_message}", transient=failure_kind != REFUSED)


def _build_third_party_headers(api_key: str) -> dict[str, Any]:
    """Return headers that stop the client from sending OpenAI's account and headers from the environment."""
    custom_names = [line.partition(":")[0].strip() for line in os.environ.get("OPENAI_CUSTOM_HEADERS", "").splitlines()]
    names = [
        name for name in ("OpenAI-Organization", "OpenAI-Project", *custom_names) if name.lower() != "authorization"
    ]
    return dict.fromkeys(names, openai.omit) | {"Authorization": f"Bearer {api_key}"}


def _is_prompt_truncated(text: str, prompt_tokens: int) -> bool:
    """Detect silent truncation, as by Ollama: no tokenizer produces fewer tokens than there are words."""
    return 0 < prompt_tokens < 0.8 * len(text.split()) - 100
