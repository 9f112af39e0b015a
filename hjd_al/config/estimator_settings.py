"""Settings of the encoder, the MJD estimator and the predictor."""

from typing import Literal

from pydantic import Field

from hjd_al.task import SettingsSection


class EncoderSettings(SettingsSection):
    """The model that turns an item into numbers, which the estimator and the predictor learn from."""

    model: str | None = Field(
        None, min_length=1, description="An NLI classifier for the nli preset, otherwise a sentence-transformers model."
    )


class EstimatorSettings(SettingsSection):
    """How an item's votes become its MJD, a crowd's estimated split. Only "paper" uses keys from `explanations` on."""

    kind: Literal["calibrated", "votes", "paper"] = Field(
        "calibrated",
        description='"calibrated" (votes and models), "votes" (no LLM) or "paper" (the method of Chen et al.).',
    )
    use_judge_level: bool = Field(
        False,
        description="Whether the overall label shares of a judge or added scores that follow the votes may correct a "
        'small team\'s. `shares` and population = "team" never use them.',
    )
    use_generated_explanations: bool = Field(
        True,
        description="Whether the judge is tested on generated reasons, as it is on people's. The MJDs then wait until "
        "all reasons are written.",
    )
    explanations: Literal["guided", "generated", "human", "label-free", "none"] = Field(
        "guided",
        description='What the judge reads for each vote: "guided" (the voter\'s reason, or else a generated one), '
        '"generated" or "human". "label-free" generates reasons without the votes, and "none" gives it no'
        " reasons.",
    )
    pick: Literal["longest", "first"] = Field(
        "longest", description='Which reasons to keep from a generated list: "longest" or "first".'
    )
    per_prompt: int | None = Field(
        None, ge=1, description="The most explanations in one prompt. By default, it has them all."
    )
    max_prompts: int = Field(
        90, ge=1, description="The most prompts for one item. Beyond that, the orders are sampled."
    )
    transform: Literal["softmax", "normalize"] = Field(
        "softmax",
        description='How the judge\'s logits become probabilities: by "softmax", or by "normalize", which divides them'
        " by their sum and needs them all positive.",
    )
    temperature: float = Field(3.0, gt=0, description="The temperature of that softmax.")


class PredictorSettings(SettingsSection):
    """The model that learns from the MJDs and predicts other items. "head" uses only the first three keys."""

    kind: Literal["head", "fine-tune", "explain-then-predict"] = Field(
        "head", description='"head" (a small model on top of the encoder), "fine-tune" or "explain-then-predict".'
    )
    distil: int = Field(
        300,
        ge=0,
        le=100_000,
        description="On up to this many items without votes, the head also learns from the judge's scores.",
    )
    distil_scored: int = Field(
        0,
        ge=0,
        le=100_000,
        description="And on up to this many more that have added scores or stored replies, which costs no prompt.",
    )
    model: str | None = Field(None, min_length=1, description="The model to fine-tune. Each kind has its own default.")
    explainer: str = Field(
        "fine-tune",
        min_length=1,
        description='Where explain-then-predict gets its reasons: "fine-tune", "llm", or the folder of another '
        "project.",
    )
    epochs: int | None = Field(
        None,
        ge=0,
        le=1000,
        description="Passes over the data in fine-tuning. The default is 5, or 2 for explain-then-predict.",
    )
    learning_rate: float | None = Field(
        None, gt=0, description="The default is 2e-5, or 2e-4 for explain-then-predict."
    )
    batch_size: int | None = Field(
        None,
        ge=1,
        description="Items in a training step of each process. The default is 4, or 8 for explain-then-predict.",
    )
