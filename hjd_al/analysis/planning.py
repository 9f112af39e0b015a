"""Allocate a vote budget, and forecast the resulting error, time and cost."""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from math import ceil, sqrt

import numpy as np

from hjd_al.analysis.plan_limits import count_pooled_votes, get_planned_vote_sources, get_team_size
from hjd_al.analysis.workload import build_planned_workload
from hjd_al.config.llm_settings import MAX_JUDGED_LABELS
from hjd_al.config.round_settings import TARGET_LABEL_SELECTOR
from hjd_al.config.settings import Settings
from hjd_al.config.sources import JUDGE_ROLES
from hjd_al.errors import InputError
from hjd_al.estimation.cross_validation import MIN_CROSS_VALIDATION_ITEMS
from hjd_al.estimation.data import EncodedVotes, Evidence
from hjd_al.estimation.estimates import compute_mjd_precision
from hjd_al.estimation.estimators import create_estimator
from hjd_al.estimation.fitting import estimate_smoothed, forecast_smoothed_team
from hjd_al.evidence.sources import create_model_sources
from hjd_al.explanations import judges_generated_explanations, uses_explainer
from hjd_al.llm.cached_client import CHARS_PER_TOKEN
from hjd_al.pipeline.evidence_collection import has_explanation_weight
from hjd_al.prompts.templates import PromptBuilder
from hjd_al.questions import Question
from hjd_al.schemas import BudgetOptions, BudgetPlan, GuestRecommendation, TargetPlan, UpdateSummary, VoteAllocation
from hjd_al.stats.annotator_sampling_error import DEFAULT_GUEST_COUNT, GUEST_COUNT_OPTIONS, VOTES_PER_GUEST
from hjd_al.stats.error_forecast import build_vote_comparison, estimate_kl_at, forecast_error_from_kl
from hjd_al.stats.team_workload import TeamWorkload
from hjd_al.storage import Store
from hjd_al.storage.ledger import Ledger
from hjd_al.storage.results import ResultRepository
from hjd_al.util.arrays import Floats

_VOTES_PER_ITEM_OPTIONS = (1, 2, 3, 5, 7, 10)
_DEFAULT_SECONDS_PER_VOTE = 30.0
# Measured with the default models on 2 cores without bf16.
_DEFAULT_SECONDS_PER_PROMPT = {"explainer": 0.35, **dict.fromkeys(JUDGE_ROLES, 0.5)}
_STEP_BY_ROLE = {"explainer": "explain", **{role: role for role in JUDGE_ROLES}}
_DEFAULT_PROMPT_TOKENS = 150
_EXPLANATION_TOKENS = 32
_MIN_MEASUREMENTS = 20
_DEFAULT_ATTEMPTS = 1.2  # per explanation, with the default explainer


@dataclass(frozen=True)
class _PromptCost:
    """Time and cost of one prompt, including the explainer's retries."""

    seconds: float
    cost: float | None


@dataclass(frozen=True)
class _Forecaster:
    settings: Settings
    vote_counts: Floats  # current votes per item
    kl_forecast: dict[int, float]  # KL by votes per item, if each vote came from a new annotator
    compute_error: Callable[[float], float]  # maps a KL to the expected error
    workload: TeamWorkload
    recommended_guests: GuestRecommendation | None  # from `status`
    seconds_per_vote: float
    vote_price: float | None
    prompt_costs: dict[str, _PromptCost]
    human_explanation_share: float  # share of the votes that come with an explanation
    uses_explanations: bool  # whether the judge reads every explanation

    def forecast_allocation(self, new_items: int, votes_per_item: float, guest_count: int = 0) -> VoteAllocation:
        """Forecast the result of raising every voted item and `new_items` more to `votes_per_item` votes.

        Guests cast some of the votes if `guest_count` is positive.
        """
        top_up_votes = np.maximum(votes_per_item - self.vote_counts, 0)
        final_counts = np.concatenate([self.vote_counts + top_up_votes, np.full(new_items, votes_per_item)])
        total_votes = round(top_up_votes.sum() + new_items * votes_per_item)
        annotator_count = self.workload.count_annotators(votes_per_item, len(final_counts), guest_count)
        team_kl = self.workload.forecast_sampling_kl(annotator_count, total_votes, guest_count)
        mjd_kl = float(estimate_kl_at(self.kl_forecast, final_counts).mean()) + team_kl
        # The KL falls as 1 / (c + 1 + votes), where c is the prior's concentration in votes.
        concentration = max(0, self.kl_forecast[1] / max(self.kl_forecast[0] - self.kl_forecast[1], 1e-9) - 1)
        prompts_before, prompts_after = (
            _count_prompts(
                self.settings,
                len(counts),
                round(counts.sum()),
                self.human_explanation_share,
                uses_explanations=self.uses_explanations,
            )
            for counts in (self.vote_counts, final_counts)
        )
        new_prompts = {role: max(0, prompts_after[role] - prompts_before[role]) for role in self.prompt_costs}
        costs = [
            per_prompt.cost * new_prompts[role]
            for role, per_prompt in self.prompt_costs.items()
            if per_prompt.cost is not None
        ]
        return VoteAllocation(
            items=len(final_counts),
            new_items=new_items,
            votes_per_item=votes_per_item,
            votes=total_votes,
            top_up_votes=round(top_up_votes.sum()),
            people=annotator_count,
            guests=guest_count,
            mjd_kl=mjd_kl,
            team_kl=team_kl,
            error=self.compute_error(mjd_kl),
            # Votes on one item are correlated, so each additional one is less informative for the predictor.
            predictor_worth=float(np.sum(final_counts * (concentration + 1) / (concentration + final_counts))),
            annotator_hours=total_votes * self.seconds_per_vote / 3600,
            vote_cost=None if self.vote_price is None else total_votes * self.vote_price,
            llm_minutes=sum(per_prompt.seconds * new_prompts[role] for role, per_prompt in self.prompt_costs.items())
            / 60,
            llm_cost=sum(costs) if costs else None,
        )

    def allocate_votes(self, votes: int, new_items: int, guest_count: int = 0) -> VoteAllocation:
        return self.forecast_allocation(
            new_items, _compute_votes_per_item(self.vote_counts, new_items, votes, max(self.kl_forecast)), guest_count
        )

    @property
    def can_use_guests(self) -> bool:
        """If all votes have equal weight, a few guests have almost no effect."""
        return create_estimator(self.settings).uses_annotator_effects and self.settings.population != "team"

    def plan_target(self, target_error: float, new_items: int) -> TargetPlan:
        """Find the fewest votes that bring the voted items and `new_items` more to `target_error`, by bisection."""
        largest = self.forecast_allocation(new_items, max(self.kl_forecast))

        def find_allocation(guest_count: int) -> VoteAllocation | None:
            # Guests get items that the team has answered, so the team needs votes of its own.
            guest_votes = guest_count * VOTES_PER_GUEST
            min_team_votes = max(new_items, guest_votes - self.vote_counts.sum())
            options = range(int(min_team_votes) + guest_votes, largest.votes + 1)
            allocate = partial(self.allocate_votes, new_items=new_items, guest_count=guest_count)
            index = bisect_left(options, True, key=lambda votes: allocate(votes).error <= target_error)
            return allocate(options[index]) if index < len(options) else None

        without_guests = find_allocation(0)
        allocations = [without_guests, *map(find_allocation, GUEST_COUNT_OPTIONS if self.can_use_guests else ())]
        best = min(filter(None, allocations), key=lambda allocation: allocation.votes, default=None)
        return TargetPlan(
            error=target_error,
            items=len(self.vote_counts) + new_items,
            lowest_error=largest.error,
            without_guests=without_guests,
            with_guests=None if best is without_guests else best,
        )

    def compare_budget_options(
        self, votes: int, requested_items: int | None, unvoted_count: int
    ) -> BudgetOptions | None:
        """Compare spending the last few of `votes` on more annotators, more votes per item or more items.

        The other votes go to `requested_items` new items or, if that is None, follow the setting round.votes.
        """

        def count_new_items(vote_count: int) -> int:
            return (
                min(unvoted_count, ceil(vote_count / self.settings.round.votes))
                if requested_items is None
                else requested_items
            )

        base = self.allocate_votes(votes, count_new_items(votes))
        recommendation = self.recommended_guests or self.workload.variance.plan_guests(
            self.workload.forecast_vote_counts(base.people, base.votes), base.mjd_kl - base.team_kl
        )
        # Guests get items that the team has answered, so the team needs votes of its own.
        available_votes = min(base.votes - (requested_items or 0), (base.votes + int(self.vote_counts.sum())) // 2)
        if not (
            guest_count := min(
                recommendation.people if recommendation else DEFAULT_GUEST_COUNT, available_votes // VOTES_PER_GUEST
            )
        ):
            return None
        marginal_votes = guest_count * VOTES_PER_GUEST
        base_votes = base.votes - guest_count * VOTES_PER_GUEST
        items = count_new_items(base_votes)
        votes_per_item = (
            _compute_votes_per_item(self.vote_counts, items, base_votes, max(self.kl_forecast))
            if items
            else self.settings.round.votes
        )
        extra_items = min(unvoted_count - items, ceil(marginal_votes / votes_per_item))
        more_votes = self.allocate_votes(votes, items)
        more_people = comparison = None
        if self.can_use_guests:
            more_people = self.allocate_votes(votes, items, guest_count)
            error = self.allocate_votes(base_votes, items).error
            new_member_count = more_votes.people - more_people.people
            comparison = build_vote_comparison(
                guest_count, new_member_count, error, more_votes.error, more_people.error
            )
        return BudgetOptions(
            votes=marginal_votes,
            more_people=more_people,
            more_votes=more_votes,
            more_items=self.allocate_votes(votes, items + extra_items) if extra_items else None,
            guests_pay=self.can_use_guests and recommendation is not None,
            comparison=comparison,
        )


def build_plan(
    settings: Settings,
    store: Store,
    question_name: str,
    votes: int | None,
    *,
    items: int | None = None,
    annotator_count: int | None = None,
    seconds_per_vote: float | None = None,
    vote_price: float | None = None,
) -> BudgetPlan:
    """Plan `votes` more votes. The errors are those of `question_name`, and the LLM costs cover all questions.

    If `votes` is None, plan those that `budget.target_error` takes.
    """
    if any(number is not None and number < 1 for number in (votes, items, annotator_count)):
        raise InputError("The votes, the items and the people must each be at least 1.")
    question = settings.question_specs[question_name].question
    store = store.for_question(question_name)
    cast_counts, vote_counts = _count_committed_votes(question, store)
    pool_size = store.items.get_pool_size(question_name)
    summary = store.results.get_summary() if store.ledger.get_version() else None
    assumptions: list[str] = []
    workload, recommended_guests = build_planned_workload(settings, store.ledger, summary, annotator_count, assumptions)
    team_size = get_team_size(settings, summary, workload.size)
    pilot_items, kl_forecast = _forecast_kl(question, summary, team_size, assumptions)
    if settings.round.is_adaptive:
        assumptions.append('equal votes on every item; round.top_up = "auto" usually needs fewer for the same error')
    seconds = _estimate_seconds_per_vote(store.ledger, assumptions) if seconds_per_vote is None else seconds_per_vote
    prompt_costs = {
        role: _estimate_prompt_cost(role, settings, store, assumptions)
        for role in _STEP_BY_ROLE
        if _count_prompts(settings, 1, 1, 0)[role]
    }
    if settings.selector.kind == TARGET_LABEL_SELECTOR and "judge" in prompt_costs:
        assumptions.append('no judge prompts for "target-label"; `hjd-al round --dry-run` gives their number and cost')
    human_explanation_share = summary.explanations.get("human", 0) / summary.votes if summary and summary.votes else 0
    forecaster = _Forecaster(
        settings,
        vote_counts,
        kl_forecast,
        _fit_error_function(question, summary if pilot_items else None, cast_counts, workload),
        workload,
        recommended_guests,
        seconds,
        vote_price,
        prompt_costs,
        human_explanation_share,
        has_explanation_weight(store.results),
    )
    requested_items = max(0, items - len(vote_counts)) if items else None
    target = None
    if settings.budget.target_error and (items or len(vote_counts) or pool_size):
        new_items = pool_size if requested_items is None else requested_items  # a campaign sends the whole pool
        target = forecaster.plan_target(settings.budget.target_error / 100, new_items)
    votes = votes or _get_target_votes(target)
    if items and items > len(vote_counts) + votes:
        raise InputError(
            f"{votes:,} votes cannot give {items - len(vote_counts):,} new items one each. Ask for at most "
            f"{len(vote_counts) + votes:,} items, and get predictions for the others with `export --all`."
        )
    if annotator_count and annotator_count > (total_votes := votes + int(vote_counts.sum())):
        raise InputError(
            f"{annotator_count:,} people cannot share {total_votes:,} votes. Lower --people, or plan for more votes."
        )
    # A request for more items than the pool has implies adding items, which every allocation may then use.
    unvoted_count = max(pool_size, (items or 0) - len(vote_counts)) if store.items.count_items() else votes
    if not (len(vote_counts) or unvoted_count):
        raise InputError("No item is left to vote on. Add some with `hjd-al add FILE`, or pass --items.")

    vote_levels = [min(level, max(kl_forecast)) for level in _VOTES_PER_ITEM_OPTIONS]
    leftover = {level: votes - int(np.maximum(level - vote_counts, 0).sum()) for level in vote_levels}
    new_item_counts = {
        level: min(unvoted_count, remaining // level) for level, remaining in leftover.items() if remaining >= 0
    }
    return BudgetPlan(
        votes=votes,
        voted_items=len(vote_counts),
        pilot_items=pilot_items,
        pool=pool_size,
        people=workload.size,
        seconds_per_vote=seconds,
        assumed=assumptions,
        choices=[
            forecaster.forecast_allocation(size, level)
            for level, size in new_item_counts.items()
            if size or leftover[level] < votes
        ],
        for_data_set=None if requested_items is None else forecaster.allocate_votes(votes, requested_items),
        for_predictor=forecaster.allocate_votes(votes, min(unvoted_count, votes)),
        purchases=forecaster.compare_budget_options(votes, requested_items, unvoted_count),
        target=target,
        vote_sources=get_planned_vote_sources(settings, store),
        team_size=team_size,
    )


def _get_target_votes(target: TargetPlan | None) -> int:
    """Return the votes to plan if no number was given."""
    if target and (allocation := target.with_guests or target.without_guests) and allocation.votes:
        return allocation.votes
    cause = ""
    if target and target.without_guests:
        cause = "budget.target_error needs no further votes. "
    elif target:
        cause = f"budget.target_error is out of reach: the forecast ends at {100 * target.lowest_error:.1f} points. "
    raise InputError(f"{cause}Say how many votes you can pay for, as in `hjd-al plan 3000`.")


def _count_committed_votes(question: Question, store: Store) -> tuple[Floats, Floats]:
    """Return the vote count of each voted item, and that of each voted or pending item with its pending votes.

    After top-ups, the items with few votes are those that need few. Every item then gets the mean count, since the
    forecast by votes per item would overstate their error.
    """
    cast_votes = Counter(count_pooled_votes(question, store.ledger))
    pending_votes = Counter({request.item: request.missing_votes for request in store.campaign.list_requests()})
    cast_counts, counts = (np.array(list(votes.values()), float) for votes in (cast_votes, cast_votes + pending_votes))
    if len(cast_counts) and store.allocation.get_top_up_votes():
        return np.full(len(cast_counts), cast_counts.mean()), np.full(len(counts), counts.mean())
    return cast_counts, counts


def _compute_votes_per_item(vote_counts: Floats, new_items: int, votes: int, max_level: int) -> float:
    """Return the votes per item that result from assigning `votes` to the items with the fewest (water-filling)."""
    min_level = 0 if new_items else min(vote_counts.min(), max_level)
    vote_levels = np.unique(np.clip(np.append(vote_counts, [min_level, max_level]), min_level, max_level))
    required_votes = [np.maximum(level - vote_counts, 0).sum() + level * new_items for level in vote_levels]
    return float(np.interp(votes, required_votes, vote_levels))


def _forecast_kl(
    question: Question, summary: UpdateSummary | None, team_size: int | None, assumptions: list[str]
) -> tuple[int, dict[int, float]]:
    """Return the pilot item count and the forecast KL by votes per item.

    The KL is from the distribution of a team of `team_size` or, if that is None, of a large crowd.
    """
    if summary and summary.items >= MIN_CROSS_VALIDATION_ITEMS:
        if team_size and summary.team_split and summary.team_split.members == team_size:
            return summary.items, summary.kl_by_votes
        if not team_size and summary.kl_by_votes:
            if summary.votes_per_item < 1.5:
                assumptions.append("a usual amount of disagreement, because too few items have several votes")
            return summary.items, summary.kl_by_votes
    required_mjds = f"MJDs for a team of {team_size}" if team_size else "calibrated MJDs"
    assumptions.append(
        "a usual amount of disagreement and no help from models, "
        f"until {MIN_CROSS_VALIDATION_ITEMS} items have {required_mjds}"
    )
    evidence = _build_default_evidence(question)
    return 0, forecast_smoothed_team(evidence, team_size) if team_size else estimate_smoothed(evidence).kl_by_votes


def _build_default_evidence(question: Question) -> Evidence:
    """Return one vote on each of a few items, which leaves the dispersion at its default."""
    label_count = len(question.subtasks[0].labels)
    scale = None if question.scale is None else np.array(question.scale)
    one_vote_each = EncodedVotes.from_counts(np.eye(label_count, dtype=int))
    return Evidence(one_vote_each, np.arange(label_count), np.ones(label_count, bool), scale=scale)


def _fit_error_function(
    question: Question, pilot: UpdateSummary | None, cast_counts: Floats, workload: TeamWorkload
) -> Callable[[float], float]:
    """Return a map from a forecast KL to the expected error. It gives `pilot` its error at `cast_counts`."""
    if pilot and pilot.precision and len(cast_counts):
        team_kl = workload.forecast_sampling_kl(workload.size, 0)
        current_kl = float(estimate_kl_at(pilot.kl_by_votes, cast_counts).mean()) + team_kl
        return partial(forecast_error_from_kl, pilot, current_kl=current_kl)
    estimates = estimate_smoothed(_build_default_evidence(question))
    precision = compute_mjd_precision(estimates)
    assert precision
    return lambda kl: precision.error * sqrt(kl / estimates.kl_by_votes[1])


def _estimate_seconds_per_vote(ledger: Ledger, assumptions: list[str]) -> float:
    """Return the mean response time, winsorized at the 95th percentile to discount idle browser tabs."""
    seconds = np.array([answer.seconds for answer in ledger.list_answers() if answer.seconds])
    if len(seconds) < _MIN_MEASUREMENTS:
        assumptions.append(f"{_DEFAULT_SECONDS_PER_VOTE:.0f} seconds a vote; --seconds-per-vote changes that")
        return _DEFAULT_SECONDS_PER_VOTE
    return float(np.minimum(seconds, np.quantile(seconds, 0.95)).mean())


def _count_prompts(
    settings: Settings, items: int, votes: int, human_explanation_share: float, *, uses_explanations: bool = False
) -> dict[str, float]:
    """Return the expected prompt count by LLM role. Every vote answers all the project's questions."""
    prompts = defaultdict[str, float](float)
    for question_settings in map(settings.for_question, settings.question_names if items else ()):
        generated = votes * (1 - human_explanation_share) if uses_explainer(question_settings) else 0
        prompts["explainer"] += generated
        judged_count = generated if judges_generated_explanations(question_settings) else 0
        explanation_count = round(judged_count + votes * human_explanation_share)
        for source in create_model_sources(question_settings):
            if source.is_enabled():
                prompts[source.name] += source.count_prompts(
                    items, explanation_count, use_explanations=uses_explanations
                )
    return prompts


def _estimate_prompt_cost(role: str, settings: Settings, store: Store, assumptions: list[str]) -> _PromptCost:
    llm = settings.llms[role]
    attempts = _estimate_attempts(settings, store.results) if role == "explainer" else 1
    history = [
        (usage.new_prompts, summary.seconds.get(_STEP_BY_ROLE[role], 0), usage.tokens_in, usage.tokens_out)
        for summary in store.results.list_summaries()
        for usage in summary.llms
        if (usage.role, usage.model) == (role, llm.model)
    ]
    prompts, seconds, tokens_in, tokens_out = np.sum([(0, 0, 0, 0), *history], axis=0).tolist()
    if prompts >= _MIN_MEASUREMENTS:
        total_cost = llm.compute_cost(tokens_in, tokens_out)
        return _PromptCost(attempts * seconds / prompts, total_cost and attempts * total_cost / prompts)
    assumptions.append(
        f"{_DEFAULT_SECONDS_PER_PROMPT[role]} seconds for each prompt of the {role}, as for the default on 2 cores"
    )
    prompt_builder = PromptBuilder(settings, llm)
    order = range(min(MAX_JUDGED_LABELS, len(settings.main_question.judge_options)))
    texts = [
        prompt_builder.build_judge_prompt(item, order)
        if role != "explainer"
        else prompt_builder.build_explanation_prompt(item, settings.task.labels[0])[0]
        for item in store.items.get_items(range(1, 101))
    ]
    tokens = int(np.mean([len(text) for text in texts])) // CHARS_PER_TOKEN if texts else _DEFAULT_PROMPT_TOKENS
    cost = llm.compute_cost(tokens, 1 if role != "explainer" else _EXPLANATION_TOKENS)
    return _PromptCost(attempts * _DEFAULT_SECONDS_PER_PROMPT[role], cost and attempts * cost)


def _estimate_attempts(settings: Settings, results: ResultRepository) -> float:
    """Return the mean number of prompts per explanation. One that fails validation is generated again."""
    if (summary := results.get_summary()) and (
        unexplained_votes := summary.votes - summary.explanations.get("human", 0)
    ):
        prompt_count = sum(usage.prompts for usage in summary.llms if usage.role == "explainer")
        if prompt_count >= _MIN_MEASUREMENTS:
            return max(1, prompt_count / unexplained_votes)
    return _DEFAULT_ATTEMPTS if settings.explainer.is_local else 1
