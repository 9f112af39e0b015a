"""Infer from a server's errors which request parameters a model accepts, without a list of models to maintain."""

from collections.abc import Callable
from dataclasses import dataclass, field
from threading import Lock
from typing import Any

from hjd_al.llm.remote.api_errors import ApiError

_TOP_LOGPROBS = 20
_FALLBACK_TOP_LOGPROBS = 5
_MIN_MAX_TOKENS = 16  # for OpenAI's newer models, which use a few tokens before the first visible one
_ALTERNATE_LENGTH_PARAMETER = {"max_tokens": "max_completion_tokens", "max_completion_tokens": "max_tokens"}
# Parameters that a request can omit, with the pattern that matches each in an error message.
_OPTIONAL_PARAMETER_PATTERNS = {
    "temperature": "temperature",
    "seed": "seed",
    # A gateway forwards the provider's name for it, such as Anthropic's output_config.format.schema.
    "response_format": "(response_format|output_format|output_config|(json_|response_)?schema|structured.outputs?)",
}


@dataclass(frozen=True)
class RequestOptions:
    """The preferred parameters of one request, before they are adapted to the server."""

    max_tokens: int
    optional_parameters: dict[str, Any] = field(default_factory=dict)
    logprobs: bool = False


class ParameterNegotiator:
    """Adapts request parameters to a server. Each change is reported once and never reverted, so retries terminate."""

    def __init__(self, length_parameter: str, thinking_tokens: int, on_change: Callable[[str], None]) -> None:
        self._length_parameter = length_parameter
        self._thinking_tokens = thinking_tokens
        self._on_change = on_change
        self._length_was_renamed = self._is_reasoning_model = False
        self._min_max_tokens = 1
        self._top_logprobs = _TOP_LOGPROBS
        self._dropped_parameters: set[str] = set()
        self._lock = Lock()  # concurrent requests receive the same error at the same time

    def build_parameters(self, options: RequestOptions) -> dict[str, Any]:
        with self._lock:
            return self._build_parameters_unlocked(options)

    def adjust_to_error(self, options: RequestOptions, sent_parameters: dict[str, Any], api_error: ApiError) -> bool:
        """Adapt to `api_error`, and return whether a retry would send different parameters."""
        with self._lock:
            if self._build_parameters_unlocked(options) == sent_parameters:
                self._drop_rejected_parameters(sent_parameters, api_error)
                self._adjust_length_parameter(options, api_error)
                if options.logprobs:
                    self._adjust_top_logprobs(api_error)
            return self._build_parameters_unlocked(options) != sent_parameters

    def raise_limit_for_reasoning(self, options: RequestOptions, sent_parameters: dict[str, Any]) -> bool:
        """Raise the token limit after truncated reasoning, and return whether the parameters have changed."""
        with self._lock:
            self._enable_reasoning_limit()
            return self._build_parameters_unlocked(options) != sent_parameters

    def _build_parameters_unlocked(self, options: RequestOptions) -> dict[str, Any]:
        parameters = {
            name: value for name, value in options.optional_parameters.items() if name not in self._dropped_parameters
        }
        parameters[self._length_parameter] = max(options.max_tokens, self._min_max_tokens)
        if options.logprobs:
            parameters |= {"logprobs": True, "top_logprobs": self._top_logprobs}
        elif self._is_reasoning_model:
            parameters[self._length_parameter] = max(options.max_tokens, self._thinking_tokens)
        return parameters

    def _drop_rejected_parameters(self, sent_parameters: dict[str, Any], api_error: ApiError) -> None:
        for name, pattern in _OPTIONAL_PARAMETER_PATTERNS.items():
            if name in sent_parameters and api_error.contains_parameter(pattern):
                self._dropped_parameters.add(name)
                self._on_change(f"rejects {name}, so it is asked without. Its server says: {api_error.display_message}")

    def _adjust_length_parameter(self, options: RequestOptions, api_error: ApiError) -> None:
        if api_error.is_token_limit_too_low:
            if options.logprobs:
                self._min_max_tokens = _MIN_MAX_TOKENS
            else:
                self._enable_reasoning_limit()
        elif api_error.contains_parameter(self._length_parameter) and not (
            self._length_was_renamed or self._is_reasoning_model
        ):
            rejected = self._length_parameter
            self._length_parameter = _ALTERNATE_LENGTH_PARAMETER[self._length_parameter]
            self._length_was_renamed = True
            self._on_change(f"rejects {rejected}, so it is asked with {self._length_parameter}.")

    def _adjust_top_logprobs(self, api_error: ApiError) -> None:
        if not api_error.contains_parameter("(top_)?logprobs"):
            return
        lower_values = [number for number in api_error.extract_integers() if number < self._top_logprobs]
        cap = max(lower_values, default=0 if api_error.contains_parameter("logprobs") else _FALLBACK_TOP_LOGPROBS)
        if 1 < cap < self._top_logprobs:  # a single token gives no distribution
            self._top_logprobs = cap
            self._on_change(f"lists at most {cap} tokens, so it is asked for top_logprobs = {cap}.")

    def _enable_reasoning_limit(self) -> None:
        if not self._is_reasoning_model:
            self._is_reasoning_model = True
            self._on_change(f"thinks before it answers, so each reply may take {self._thinking_tokens:,} tokens.")
