"""How the exported votes were collected, from what the rounds recorded and not from the current settings."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from hjd_al.config.settings import Settings
from hjd_al.messages import format_count
from hjd_al.reporting.export.allocation import describe_allocation
from hjd_al.reporting.question_results import QuestionResults
from hjd_al.storage import Store
from hjd_al.storage.guidelines import Instructions, extract_instructions
from hjd_al.storage.provenance import ProvenanceRepository
from hjd_al.task import VotedItem

_SYSTEMATIC_SAMPLE_NOTE = "That is a systematic sample, so it covers the pool about as evenly as a random one."
# By selection method: its description, and its effect on the sample.
_METHOD_DESCRIPTIONS = {
    "explanation": (
        "ranked by similarity to the explanations so far, and taken at equal intervals",
        _SYSTEMATIC_SAMPLE_NOTE,
    ),
    "content": (
        "ranked by similarity to the items voted on so far, and taken at equal intervals",
        _SYSTEMATIC_SAMPLE_NOTE,
    ),
    "centroid": (
        "ranked by similarity to the pool's mean embedding, and taken at equal intervals",
        _SYSTEMATIC_SAMPLE_NOTE,
    ),
    "random": ("drawn at random", ""),
    "remainder": ("all that remained in the pool", ""),
    "least-confidence": ("those of which the predictor was least sure", "Disputed items are over-represented."),
    "coverage": (
        "chosen to stand for many others of which the predictor was unsure",
        "Disputed and typical items are over-represented, and outliers under-represented.",
    ),
    "unweighted-coverage": (
        "chosen to stand for many others, by their text alone",
        "Typical items are over-represented, and outliers under-represented.",
    ),
    "target-label": (
        "those that a model ranked as most likely to have one target label",
        "That label is over-represented, most of all its typical items, so the label shares are not the pool's.",
    ),
    "unknown": ("recovered from the annotation server, without a record of their selection", ""),
}
_PLUGIN_DESCRIPTION = ("chosen by the authors' own code", "")


@dataclass(frozen=True)
class SelectionGroup:
    """The exported training items that one method selected."""

    method: str
    item_count: int
    round_count: int

    def describe_method(self) -> str:
        verb = "was" if self.item_count == 1 else "were"
        description = _METHOD_DESCRIPTIONS.get(self.method, _PLUGIN_DESCRIPTION)[0]
        return (
            f"In {format_count(self.round_count, 'round')}, "
            f"{format_count(self.item_count, 'training item')} {verb} {description}"
        )

    def describe_bias(self) -> str:
        return _METHOD_DESCRIPTIONS.get(self.method, _PLUGIN_DESCRIPTION)[1]


@dataclass(frozen=True)
class InstructionVersion:
    number: int | None  # as in the exported votes; None for the current wording if all votes are imported
    instructions: Instructions
    vote_count: int
    has_other_descriptions: bool  # than those in the current settings


class CollectionHistory:
    """All counts cover the exported votes only, without excluded annotators and withdrawn items."""

    def __init__(self, settings: Settings, store: Store, questions: Sequence[QuestionResults]) -> None:
        voted_items = {voted_item.item.key: voted_item for results in questions for voted_item in results.voted_items}
        votes = {
            (v.item, v.annotator)
            for results in questions
            for voted_item in results.voted_items
            for v in voted_item.votes
        }
        guests = store.invites.get_guest_keys()
        self.guest_vote_count = sum(annotator in guests for _, annotator in votes)
        self.allocation_notes = list(describe_allocation(max((r.voted_items for r in questions), key=len)))
        self.reannotated_count = sum(
            any(vote.annotation_pass > 1 for vote in voted_item.votes) for voted_item in voted_items.values()
        )
        self.selection_groups = _group_by_method(store.provenance, voted_items)
        self.instruction_versions = {results.name: _list_versions(settings, results) for results in questions}
        self.has_changed_instructions = any(len(versions) > 1 for versions in self.instruction_versions.values())
        self.generated_explanation_count = sum(map(_count_generated_explanations, questions))

    @staticmethod
    def count_votes_without_label(results: QuestionResults) -> Counter[str]:
        """Return, by label, the number of votes that were cast before the label was offered."""
        return Counter(
            label for voted_item in results.voted_items for vote in voted_item.votes for label in vote.not_offered
        )


def _group_by_method(
    provenance_repository: ProvenanceRepository, voted_items: dict[int, VotedItem]
) -> list[SelectionGroup]:
    methods = provenance_repository.get_selection_methods()
    rounds_by_method = defaultdict(list)
    for voted_item in sorted(voted_items.values(), key=lambda voted_item: voted_item.round or 0):
        if voted_item.round is not None and voted_item.split == "train":
            rounds_by_method[methods.get(voted_item.item.key, "unknown")].append(voted_item.round)
    return [SelectionGroup(method, len(rounds), len(set(rounds))) for method, rounds in rounds_by_method.items()]


def _list_versions(settings: Settings, results: QuestionResults) -> list[InstructionVersion]:
    """Return the versions that votes were cast under, oldest first, or the current one if all votes are imported."""
    current = extract_instructions(settings.model_dump(mode="json"), results.name)
    assert current is not None
    origins = results.store.guidelines.read_history().origins
    vote_counts = Counter(origins[vote.key].version for voted_item in results.voted_items for vote in voted_item.votes)
    versions = [
        InstructionVersion(number, instructions, vote_counts[number], instructions.descriptions != current.descriptions)
        for number, instructions in results.store.guidelines.get_versions().items()
        if vote_counts[number]
    ]
    return versions or [InstructionVersion(None, current, 0, has_other_descriptions=False)]


def _count_generated_explanations(results: QuestionResults) -> int:
    """Count the explainer's explanations, without the model-written ones that were imported with votes."""
    imported = {(vote.item, vote.explanation) for voted_item in results.voted_items for vote in voted_item.votes}
    return sum(
        explanation.source == "model" and (item, explanation.text) not in imported
        for item, estimate in results.estimates.items()
        for explanation in estimate.explanations
    )
