"""Scores and features from the frozen text encoder, and from character n-grams."""

from collections.abc import Sequence

from hjd_al.config.settings import Settings
from hjd_al.config.sources import ENCODER_OUTPUTS
from hjd_al.evidence.base import EvidenceSource, SourceOutputs
from hjd_al.task import Item
from hjd_al.util.arrays import Floats
lazy from hjd_al.estimation.data import Evidence
lazy from hjd_al.models.encoders import Encoders, stack_features
lazy from hjd_al.runtime.model_provider import ModelClients


class EncoderSource(EvidenceSource):
    """The project's encoder. If the main task has a preset or options, every question encodes items as it does."""

    name = "encoder"

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.model_name = settings.encoder_model
        self._encoded_task = settings.encoder_task

    def compute_features(self, items: Sequence[Item], encoders: Encoders) -> dict[str, Floats]:
        return encoders.encode_items(self._encoded_task, self.model_name, items)[1]

    def score_items(self, items: Sequence[Item], clients: ModelClients) -> SourceOutputs:
        scores, features = clients.encoders.encode_items(self._encoded_task, self.model_name, items)
        if self.settings.secondary_spec:  # the scores are for the labels of the main question
            return SourceOutputs({}, features)
        subtask_count = len(self.settings.main_question.subtasks)
        return SourceOutputs({name: [values] * subtask_count for name, values in scores.items()}, features)


def stack_encoder_features(evidence: Evidence) -> Floats:
    """Return the head's input, of shape (n_items, n_features). It excludes the judges' hidden states."""
    return stack_features({name: values for name, values in evidence.features.items() if name in ENCODER_OUTPUTS})
