"""The result of `update`."""

from collections import Counter

from hjd_al.schemas.base import PopulationKind, ResultModel
from hjd_al.schemas.estimator import (
    CrossValidation,
    JudgeLevel,
    MJDPrecision,
    TeamCoverage,
    TeamSamplingError,
    VoteComparison,
)
from hjd_al.schemas.predictor import DoublingGain, HeldOutQuality, PredictionPrecision

HEAD_PREFIX = "head on "  # in `UpdateSummary.weights`, marks a regression on the features of the source that follows


class VoteSources(ResultModel):
    """Which commands can collect more votes on items that already have some. `add-votes` always can."""

    sent_items: int = 0  # items that a round sent out and that are still on the backend
    imported_items: int = 0  # training items that have votes and were never sent
    has_guest_links: bool = False  # true if the backend is the private server
    top_up_items: int = 0  # training items, sent or imported, that `round.top_up = "auto"` can reach
    training_votes: int = 0  # received and pending, on the training items
    committed_votes: int = 0  # the part of the budget that is spent or reserved
    budget_votes: int | None = None  # the setting `budget.votes`
    is_adaptive: bool = False  # whether `round.top_up` is "auto"
    has_pool: bool = False  # whether rounds have new items to choose from
    is_target_reached: bool = False  # if so, `budget.target_error` prevents further rounds


class LLMUsage(ResultModel):
    """The usage of one LLM in one update.

    Attributes:
        failures: The number of prompts without a usable reply, by cause.
        flaws: The number of replies that were used despite a defect, by defect.
    """

    role: str
    model: str
    prompts: int = 0
    new_prompts: int = 0  # prompts without a stored reply; the token counts and the cost cover only these
    tokens_in: int = 0
    tokens_out: int = 0
    cost: float | None = None
    seconds: float | None = None  # spent on the new prompts, without loading the model
    failures: Counter[str] = Counter()
    flaws: Counter[str] = Counter()


class UpdateSummary(ResultModel):
    """The result of one update.

    Attributes:
        weights: The fitted weight of each source of evidence.
        proof: The cross-validation of the estimator on the project's votes.
        held_out: The predictor's scores on the held-out items.
        team: The error due to the small number of annotators.
        items_by_label: How many MJDs have each label as their likeliest answer.
        rare_labels: The labels with too few such items, rarest first.
        team_split: The coverage of the team's votes, under `population = "team"`.
    """

    items: int
    votes: int
    estimator: str
    explanations: dict[str, int]  # counts by source: "human" or "model"
    explanations_pending: bool = False  # the MJDs are stored, and the explainer has yet to run on some items
    population: PopulationKind = "crowd"  # the population of the MJDs, which can differ from the configured one
    weights: dict[str, float] = {}
    llms: list[LLMUsage] = []
    proof: CrossValidation | None = None
    held_out: HeldOutQuality | None = None
    doubling: DoublingGain | None = None
    kl_by_votes: dict[int, float] = {}  # by votes per item: forecast KL from a crowd of 100, without `team.kl`
    team: TeamSamplingError | None = None
    vote_comparison: VoteComparison | None = None
    team_split: TeamCoverage | None = None
    judge_level: JudgeLevel | None = None  # None if estimator.use_judge_level does not apply
    vote_sources: VoteSources = VoteSources()
    precision: MJDPrecision | None = None
    prediction_precisions: list[PredictionPrecision] = []
    items_by_label: dict[str, int] = {}
    rare_labels: list[str] = []
    groups: dict[str, dict[str, dict[str, float]]] = {}  # by attribute, group and label: logits to add to an MJD
    notes: list[str] = []
    worth_retrying: bool = False  # some prompts failed with a transient error
    seconds: dict[str, float] = {}  # duration by step
    questions: dict[str, UpdateSummary] = {}  # the summary of each secondary question that has votes

    @property
    def has_pending_explanations(self) -> bool:
        """Whether `explanations_pending` holds for this question or a secondary one."""
        return any(summary.explanations_pending for summary in (self, *self.questions.values()))

    @property
    def votes_per_item(self) -> float:
        """The mean. Once the estimates are tested, items with far more votes than the median are left out."""
        return self.proof.votes_per_item if self.proof else self.votes / self.items

    @property
    def is_cross_validated(self) -> bool:
        """Whether the estimator is cross-validated on the project's votes, once there are enough."""
        return self.estimator == "calibrated"
