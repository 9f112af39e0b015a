"""Prompt the judges about items that an update does not score, and store the replies for `ItemPredictor`."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import batched
from typing import Literal

from hjd_al.errors import InputError
from hjd_al.evidence.judge import ZeroShotJudgeSource
from hjd_al.evidence.pair_order import to_canonical_item
from hjd_al.evidence.sources import create_model_sources
from hjd_al.llm.cached_client import use_shared_model
from hjd_al.messages.llms import describe_judging_forecast, describe_usage_failures
from hjd_al.progress import Progress
from hjd_al.questions import get_question
from hjd_al.runtime.context import ProjectContext
from hjd_al.runtime.model_provider import ModelClients
from hjd_al.schemas import LLMUsage
from hjd_al.task import Item

type ItemLister = Callable[[str], Iterable[Item]]  # maps a question's name to the items to judge
_BATCH_SIZE = 2000  # bounds the memory of the prompts and hidden states
_SCORING_SAMPLE_SIZE = 50


def require_judges(context: ProjectContext) -> None:
    """Raise `InputError` if no judge can score items without votes."""
    settings = context.settings
    if settings.estimator.kind != "calibrated":
        raise InputError(
            f'--judge needs estimator.kind = "calibrated", but it is "{settings.estimator.kind}". '
            "Change it, or leave out --judge."
        )
    if not any(_list_judges(context.for_question(name)) for name in settings.question_names):
        raise InputError(
            "--judge needs a judge, but judge.model is empty or every question has too many labels for it. "
            "Set judge.model, or leave out --judge."
        )


def forecast_judging(context: ProjectContext, list_items: ItemLister) -> list[LLMUsage]:
    """Return each judge's usage for the prompts that have no stored reply. No model is loaded or called."""
    usages = _run_judges(context, list_items, "forecast", {})
    return [_extrapolate_from_updates(context, usage) for usage in usages if usage.new_prompts]


def judge_items(context: ProjectContext, list_items: ItemLister) -> None:
    """Report a forecast, and send every prompt that has no stored reply. After a kill, another call resumes."""
    context.store.replies.mark_unvoted_items_judged()
    if forecast := forecast_judging(context, list_items):
        context.store.replies.set_pool_distilled(False)  # before the first reply, since a kill may follow the last
    for line in describe_judging_forecast(forecast):
        context.progress.say(line)
    for usage in _run_judges(context, list_items, "send", {usage.role: usage.new_prompts for usage in forecast}):
        for line in describe_usage_failures(usage):
            context.progress.say(line)


def collect_zero_shot_reply_keys(context: ProjectContext, excluded_items: Iterable[Item]) -> set[str]:
    """Return the keys of the replies that `judge_items` may have stored for all items but `excluded_items`."""
    if not context.store.replies.has_judged_unvoted_items():  # building the prompts of a large pool takes minutes
        return set()
    excluded_hashes = {item.text_hash for item in excluded_items}

    def iter_other_items(question: str) -> Iterator[Item]:
        return (item for item in context.store.items.iter_items() if item.text_hash not in excluded_hashes)

    return context.store.replies.collect_requested_keys(lambda: _run_judges(context, iter_other_items, "forecast", {}))


def create_judge_clients(context: ProjectContext, mode: Literal["stored", "forecast", "send"]) -> ModelClients:
    """Return the clients of one question. A served judge keeps the scoring method that it was calibrated with."""
    clients = context.models.create_clients(context.settings.llms, dry_run=mode == "forecast")
    question = get_question(context.settings.task)
    voted_items = context.store.items.get_items(context.store.results.list_item_keys(_SCORING_SAMPLE_SIZE))
    for judge in _list_judges(context):
        client = clients.llms[judge.role]
        if voted_items and not judge.is_local:
            client.stored_only = True
            judge.score_items([to_canonical_item(question, item) for item in voted_items], clients)
        client.stored_only = mode == "stored"
    return clients


def _list_judges(context: ProjectContext) -> list[ZeroShotJudgeSource]:
    sources = create_model_sources(context.settings)
    return [source for source in sources if isinstance(source, ZeroShotJudgeSource) and source.is_enabled()]


def _run_judges(
    context: ProjectContext, list_items: ItemLister, mode: Literal["forecast", "send"], prompt_counts: dict[str, int]
) -> list[LLMUsage]:
    """Run each judge on all questions before loading the next, and return its total usage."""
    contexts = [context.for_question(name) for name in context.settings.question_names]
    runs = [
        (judge, question_context, clients)
        for question_context in contexts
        if question_context.store.ledger.has_votes()
        for clients in [create_judge_clients(question_context, mode)]
        for judge in _list_judges(question_context)
    ]
    usages = []
    for role in dict.fromkeys(judge.role for judge, _, _ in runs):
        if mode == "send" and role not in prompt_counts:
            continue
        role_runs = [run for run in runs if run[0].role == role]
        llm_clients = [clients.llms[role] for _, _, clients in role_runs]
        usages.append(llm_clients[0].usage)
        progress = context.progress if mode == "send" else Progress()
        with use_shared_model(llm_clients), progress.step(role, prompt_counts.get(role)) as advance:
            for judge, question_context, clients in role_runs:
                clients.llms[role].usage = usages[-1]
                clients.llms[role].progress = _SingleStepProgress(progress, role, advance)
                question = get_question(question_context.settings.task)
                for items in batched(list_items(question_context.store.labels.question), _BATCH_SIZE, strict=False):
                    judge.score_items([to_canonical_item(question, item) for item in items], clients)
    return usages


def _extrapolate_from_updates(context: ProjectContext, usage: LLMUsage) -> LLMUsage:
    """Add the duration, and the tokens of chat templates and reasoning, at the rates of the project's updates."""
    timed_usages = [
        past_usage
        for summary in context.store.results.list_summaries()
        for past_usage in summary.llms
        if (past_usage.role, past_usage.model) == (usage.role, usage.model) and past_usage.seconds
    ]
    if not timed_usages:
        return usage
    factor = usage.new_prompts / sum(past_usage.new_prompts for past_usage in timed_usages)
    tokens_in = max(usage.tokens_in, round(factor * sum(past_usage.tokens_in for past_usage in timed_usages)))
    tokens_out = max(usage.tokens_out, round(factor * sum(past_usage.tokens_out for past_usage in timed_usages)))
    return usage.model_copy(
        update={
            "seconds": factor * sum(past_usage.seconds or 0 for past_usage in timed_usages),
            "tokens_in": tokens_in,
            "tokens_out": tokens_out,
            "cost": context.settings.llms[usage.role].compute_cost(tokens_in, tokens_out),
        }
    )


class _SingleStepProgress(Progress):
    """Adds the progress of every step named `step_name` to one enclosing step, and discards other steps."""

    def __init__(self, progress: Progress, step_name: str, advance: Callable[[int], None]) -> None:
        self._progress = progress
        self._step_name = step_name
        self._advance = advance

    def say(self, message: str) -> None:
        self._progress.say(message)

    @contextmanager
    def step(self, name: str, total: int | None = None) -> Iterator[Callable[[int], None]]:
        yield self._advance if name == self._step_name else lambda completed_count: None
