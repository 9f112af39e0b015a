"""Settings of the explainer and judge LLMs."""

from typing import Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from hjd_al.config.model_sets import MODEL_SETS, PLUGIN_PREFIX
from hjd_al.task import SettingsSection
from hjd_al.util.urls import is_valid_server_url

MAX_JUDGED_LABELS = 26  # a judge answers with a letter


class LLMSettings(SettingsSection):
    """The settings that all LLM roles have in common."""

    model: str = Field(description='A Hugging Face model, a folder, or the name on the server. "" turns it off.')
    base_url: str | None = Field(
        None, description="An OpenAI-compatible server, such as http://localhost:8000/v1. Items are sent to it."
    )
    api_key_env: str | None = Field(
        None,
        pattern=r"^[A-Z_][A-Z0-9_]*$",
        description="The environment variable that holds the server's key. By default, OpenAI gets OPENAI_API_KEY, "
        "and other servers get no key.",
    )
    concurrency: int = Field(8, ge=1, le=512, description="How many requests the server gets at one time.")
    timeout: float = Field(120, gt=0, description="Seconds to wait for one reply from the server.")
    retries: int = Field(5, ge=0, le=20, description="How often to repeat a request that may succeed later.")
    length_parameter: Literal["max_tokens", "max_completion_tokens"] | None = Field(
        None,
        description='What the server calls the length limit. The default is "max_completion_tokens" for OpenAI, and '
        '"max_tokens" for others.',
    )
    thinking_tokens: int = Field(
        4096, ge=1, description="The most tokens in a reply and its thoughts, if the model on the server thinks first."
    )
    extra_body: dict[str, Any] = Field(
        default={}, description='Further parameters for each request, as in { reasoning_effort = "none" }.'
    )
    input_price: float | None = Field(
        None, ge=0, description="The price of a million prompt tokens. With it, costs are forecast and counted."
    )
    output_price: float | None = Field(None, ge=0, description="The price of a million reply tokens.")
    item_chars: int | None = Field(
        None,
        ge=100,
        description="In a prompt, an item with more characters than this loses its middle. The default is 2,000, or "
        "8,000 for a server.",
    )
    prompt: str | None = Field(None, description="A Jinja template to use in place of the built-in prompt.")

    @field_validator("base_url")
    @classmethod
    def _check_url(cls, url: str | None) -> str | None:
        if url and (not is_valid_server_url(url) or "?" in url):
            raise ValueError("it must be like http://localhost:8000/v1, with no password or key (see api_key_env)")
        return url or None

    @property
    def is_local(self) -> bool:
        """Whether the model runs locally, so that its replies can be recomputed at no cost."""
        return not (self.base_url or self.model.startswith(PLUGIN_PREFIX))

    def compute_cost(self, input_tokens: int, output_tokens: int) -> float | None:
        """Return the cost of these token counts, or None if no price is configured."""
        if self.input_price is None and self.output_price is None:
            return None
        return (input_tokens * (self.input_price or 0) + output_tokens * (self.output_price or 0)) / 1e6


class ExplainerSettings(LLMSettings):
    """The LLM that writes a reason for each vote that came without one."""

    model: str = Field(MODEL_SETS["default"]["explainer"], description=LLMSettings.model_fields["model"].description)
    temperature: float = Field(
        0.6,
        ge=0,
        le=2,
        description="How varied the generated reasons are. At 0, the likeliest words are always chosen.",
    )
    max_tokens: int | None = Field(
        None, ge=1, description='The most tokens in a reply. The default is 64, or 384 for the "paper" estimator.'
    )


class JudgeSettings(LLMSettings):
    """The LLM that scores the labels, with and without the explanations."""

    model: str = Field(MODEL_SETS["default"]["judge"], description=LLMSettings.model_fields["model"].description)
    orders: int = Field(
        1,
        ge=1,
        le=3,
        description="In how many orders of the options each item is asked, to cancel a liking for one position.",
    )
    scoring: Literal["auto", "logprobs", "stated", "both"] = Field(
        "auto",
        description='How a server gives probabilities: as "logprobs", or "stated" in its reply. "auto" tries them in '
        'that order. "both" asks in both ways where it can, and the votes decide how much each counts.',
    )

    @property
    def uses_both_scorings(self) -> bool:
        return self.scoring == "both" and bool(self.base_url)

    @model_validator(mode="after")
    def _check_scoring(self) -> Self:
        if self.scoring == "stated" and not self.base_url:
            raise ValueError('scoring = "stated" is for a server: set base_url, or scoring = "auto"')
        return self


class SecondJudgeSettings(JudgeSettings):
    """A further judge, such as a strong hosted model beside the local one. It sees no explanations."""

    model: str = Field("", description=LLMSettings.model_fields["model"].description)
