"""The interface of all sources of evidence."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from hjd_al.config.settings import Settings
from hjd_al.models import checkpoints
from hjd_al.task import Explanation, Item
from hjd_al.util.arrays import Floats
lazy from hjd_al.estimation.data import Evidence
lazy from hjd_al.runtime.model_provider import ModelClients

ENCODE_STEP = "encode"
type ItemExplanations = Sequence[Sequence[Explanation]]  # for each item


@dataclass(frozen=True)
class SourceOutputs:
    """A source's arrays, by the name under which the estimator weights them. A row is NaN if it could not be scored."""

    scores: dict[str, Sequence[Floats]]  # for each subtask, shape (n_items, n_subtask_labels)
    features: dict[str, Floats] = field(default_factory=dict)  # shape (n_items, n_features)

    def add_to_evidence(self, subtasks: Sequence[Evidence]) -> list[Evidence]:
        return [
            replace(
                evidence,
                scores=evidence.scores | {name: scores[index] for name, scores in self.scores.items()},
                features=evidence.features | self.features,
            )
            for index, evidence in enumerate(subtasks)
        ]


class EvidenceSource(ABC):
    """An encoder, a judge or an imported score set, for one question. Pairwise items are in canonical order.

    `status` creates sources to compute their fingerprints, so their modules import scipy and the estimator lazily.
    """

    name: str
    step = ENCODE_STEP  # the step of an update in which it runs, and under which its time is reported
    model_name = ""  # empty if it runs no model
    is_local = True

    def is_enabled(self) -> bool:
        """Return whether an update runs this source."""
        return True

    def compute_fingerprint(self) -> str:
        """Return a value that changes if the outputs change while the items and the settings do not."""
        return checkpoints.get_model_id(self.model_name)

    def count_prompts(self, item_count: int, explanation_count: int, *, use_explanations: bool) -> int:
        """Return the expected number of prompts in an update of `item_count` voted items, if no reply is stored."""
        return 0

    def count_items_to_distill(self, train_item_count: int) -> int:
        """Return how many unvoted items it should score to train the head, given `train_item_count` voted items."""
        return 0

    @abstractmethod
    def score_items(self, items: Sequence[Item], clients: ModelClients) -> SourceOutputs:
        """Return the scores and features of any `items`. They do not depend on votes."""

    def add_evidence(
        self,
        subtasks: Sequence[Evidence],
        items: Sequence[Item],
        explanations: ItemExplanations,
        clients: ModelClients,
        *,
        use_explanations: bool | None = None,
    ) -> list[Evidence]:
        """Return each subtask's evidence with this source's outputs, including any that depend on the votes.

        Unless it is None, `use_explanations` replaces the score test of the explanations, in a source that runs one.
        """
        return self.score_items(items, clients).add_to_evidence(subtasks)


class LLMSource(EvidenceSource):
    """A source that prompts the LLM of `role`, which is also its name and its step."""

    def __init__(self, settings: Settings, role: str) -> None:
        llm_settings = settings.llms[role]
        self.settings = settings.model_copy(update={"judge": llm_settings})  # the scoring code reads [judge]
        self.name = self.step = self.role = role
        self.model_name = llm_settings.model
        self.is_local = llm_settings.is_local
