"""Classify API errors. Providers use status codes inconsistently, so the message is matched as well."""

import json
import re
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, Self

_MAX_MESSAGE_CHARS = 300
# Excludes "exceeded your current quota", which Gemini also sends for a per-minute limit.
_NO_CREDIT = re.compile(
    r"insufficient[_ ](quota|credit|balance|funds)|credit balance|billing_hard_limit|credits are"
    r"|api usage limits|spend(ing)? (cap|limit)|key limit exceeded"
)
_DAILY_QUOTA = re.compile(r"perday|models-per-day")  # in Gemini's quotaId, and in OpenRouter's message
_DURATION = re.compile(r"\d{1,9}(\.\d+)?s")
_FLAGGED = re.compile(r"flagged|moderation|content[_ ](filter|policy|management)|invalid_prompt|prohibited_content")
_INVALID_KEY = re.compile(r"api[_ ]key")
_TOO_LONG = re.compile(r"context|too long|too large for model|input token count")
_LIMIT_TOO_LOW = re.compile(r"limit was reached|below[_ ]min|at least|greater than or equal")


class ApiErrorCategory(Enum):
    NO_CREDIT = auto()
    DAILY_QUOTA = auto()
    INVALID_KEY = auto()
    NOT_FOUND = auto()
    TRANSIENT = auto()  # an outage, or too many requests
    FLAGGED = auto()
    TOO_LONG = auto()
    FORBIDDEN = auto()
    INVALID_REQUEST = auto()


@dataclass(frozen=True)
class ApiError:
    status: int
    message: str  # as sent by the server
    codes: str = ""  # the server's error codes, and the name of the invalid parameter
    retry_delay_seconds: float | None = None  # Gemini's `retryDelay`, which it sends in place of Retry-After

    @classmethod
    def from_response(cls, status: int, body: Any, api_key: str = "") -> Self:
        """Parse an error response body, and redact `api_key` from its message."""
        if isinstance(body, list) and body:  # Gemini wraps its error in a list
            body = body[0]
        if isinstance(body, dict):
            body = body.get("error") or body
        fields = body if isinstance(body, dict) else {}
        raw_message = fields.get("message") or body or "no reason given"
        # OpenRouter includes the provider's error in addition to its summary.
        if isinstance(metadata := fields.get("metadata"), dict) and metadata.get("raw"):
            raw_message = f"{raw_message}: {metadata['raw']}"
        message = raw_message if isinstance(raw_message, str) else json.dumps(raw_message, ensure_ascii=False)
        if api_key:
            message = message.replace(api_key, "[key]")
        if status == 200:  # OpenRouter uses status 200 for an error during generation
            status = fields["code"] if isinstance(fields.get("code"), int) else 502
        codes = [str(fields[name]) for name in ("code", "type", "param") if fields.get(name)]
        details = _get_objects(fields, "details")
        violations = [violation for detail in details for violation in _get_objects(detail, "violations")]
        codes += [str(violation.get("quotaId", "")) for violation in violations]
        delays = [str(detail.get("retryDelay")) for detail in details]
        delay_seconds = next((float(delay.removesuffix("s")) for delay in delays if _DURATION.fullmatch(delay)), None)
        return cls(status, message, " ".join(codes), delay_seconds)

    @property
    def display_message(self) -> str:
        """The message as one truncated line, without terminal control characters."""
        return "".join(filter(str.isprintable, " ".join(self.message.split())))[:_MAX_MESSAGE_CHARS]

    @property
    def searchable_text(self) -> str:
        return f"{self.message} {self.codes}".lower()

    @property
    def category(self) -> ApiErrorCategory:
        status = self.status
        text = self.searchable_text
        conditions = {
            ApiErrorCategory.NO_CREDIT: status == 402 or _NO_CREDIT.search(text),
            ApiErrorCategory.DAILY_QUOTA: status == 429 and _DAILY_QUOTA.search(text),
            ApiErrorCategory.INVALID_KEY: status == 401 or (status == 400 and _INVALID_KEY.search(text)),
            ApiErrorCategory.NOT_FOUND: status == 404 and not self.has_unsupported_parameters,
            ApiErrorCategory.TRANSIENT: status in (408, 409, 429) or status >= 500,
            ApiErrorCategory.FLAGGED: _FLAGGED.search(text),
            ApiErrorCategory.FORBIDDEN: status == 403,
            ApiErrorCategory.TOO_LONG: status == 413 or _TOO_LONG.search(text),
        }
        return next((category for category, applies in conditions.items() if applies), ApiErrorCategory.INVALID_REQUEST)

    @property
    def is_token_limit_too_low(self) -> bool:
        return self.contains_parameter(r"max_\w*tokens") and bool(_LIMIT_TOO_LOW.search(self.searchable_text))

    @property
    def has_unsupported_parameters(self) -> bool:
        """OpenRouter's 404 under `provider.require_parameters`, which does not name the parameter."""
        return "can handle the requested parameters" in self.searchable_text

    def contains_parameter(self, pattern: str) -> bool:
        return bool(re.search(rf"\b{pattern}\b", self.searchable_text))

    def extract_integers(self) -> list[int]:
        """Return the integers in the message, excluding those in a model name."""
        return [int(number) for number in re.findall(r"(?<![\w.-])\d{1,6}(?![\w-]|\.\d)", self.message)]


def _get_objects(parent: dict[str, Any], key: str) -> list[dict[str, Any]]:
    """Return the JSON objects in the list `parent[key]`, or an empty list if the value has another type."""
    values = parent.get(key)
    return [value for value in values if isinstance(value, dict)] if isinstance(values, list) else []
