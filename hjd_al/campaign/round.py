"""One round: pull -> judge -> estimate -> retrain -> explain, with select -> push as early as the selector allows.

The default selector needs only a few explanations, so the next items are sent before the update's other stages.
"""

from functools import partial

from hjd_al.analysis.status import build_status, read_status
from hjd_al.backends import open_backend
from hjd_al.backends.base import Backend
from hjd_al.campaign.scheduler import Scheduler
from hjd_al.campaign.sync import pull_responses, push_tasks, remove_erased_responses, sync_vote_requests
from hjd_al.campaign_state import CampaignState
from hjd_al.errors import InputError
from hjd_al.messages import format_count
from hjd_al.runtime.context import ProjectContext
from hjd_al.schemas import RoundReport
from hjd_al.storage import Store
from hjd_al.util.timing import Stopwatch
lazy from hjd_al.pipeline.update import Update, forecast_llm_usage
lazy from hjd_al.selection.batch import (
    BatchPlan,
    choose_items,
    forecast_selection_usage,
    plan_next_batch,
    select_next_batch,
)
lazy from hjd_al.selection.strategies import get_selector_spec


def run_round(
    context: ProjectContext,
    backend: Backend,
    scheduler: Scheduler,
    *,
    close_stalled: bool = False,
    cross_validate: bool = True,
) -> RoundReport:
    """Run the steps that are due. Each commits before the next begins, so a rerun resumes after a kill."""
    store = context.store
    stopwatch = Stopwatch()
    with stopwatch("pull"):
        state, report = collect_responses(context, backend, close_stalled=close_stalled)
    should_update = scheduler.is_update_due(state)
    should_select = scheduler.is_selection_due(state)
    if scheduler.mode == "wait" and (should_update or should_select):
        save_round_snapshot(store)  # the earlier snapshot lacks this round's votes

    # Before selecting, run only as much of the update as the selection needs.
    update = Update(context, cross_validate=cross_validate) if should_update else None
    summary = explanations = None
    if update and (should_select or context.settings.budget.target_error):
        selector = get_selector_spec(context)
        if selector.needs_mjds or context.settings.round.top_up or context.settings.budget.target_error:
            summary = update.ensure_estimates()
            state = state.reload()
            should_select = scheduler.is_selection_due(state)  # the expected error may have crossed its target
        if should_select and selector.min_explanations:
            explanations = update.explain_sample(selector.min_explanations)
    should_send = should_select or bool(state.unsent_requests)
    is_update_unfinished = update is not None and (summary is None or summary.has_pending_explanations)

    # Once the items are sent, the state no longer calls for an update, so a rerun needs this flag to finish it.
    if should_send or not is_update_unfinished:
        store.campaign.set_pending_update(is_update_unfinished)
    if should_select:
        with stopwatch("select"):
            batch = select_next_batch(context, partial(choose_items, context, explanations_by_item=explanations))
        record_top_ups(batch, report)
    if should_send:
        with stopwatch("push"):
            send_selected_items(context, backend, report)

    if update:
        if should_send and is_update_unfinished:
            context.models.encoders.release_models()
            context.progress.say(f"The next {format_count(report.sent, 'item')} went out. The update goes on.")
        update.store_explanations(summary or update.ensure_estimates())
        stopwatch.seconds |= update.seconds
        store.campaign.set_pending_update(False)

    if should_update or should_send:
        report.status = read_status(context.settings, store)
    report.updated = should_update
    report.seconds = stopwatch.seconds
    return report


def collect_responses(
    context: ProjectContext, backend: Backend, *, close_stalled: bool = False
) -> tuple[CampaignState, RoundReport]:
    """Store the backend's responses, request the votes that are still missing, and return the resulting state."""
    settings = context.settings
    store = context.store
    remote_tasks = backend.fetch_tasks()
    pulled_counts = pull_responses(settings, store, remote_tasks)
    corrected_count = store.ledger.count_corrections(pulled_counts["vote"])
    if close_stalled:
        store.campaign.close_requests(CampaignState.read(settings, store).find_stalled_requests())
    if settings.round.is_adaptive:
        if close_stalled:
            store.allocation.mark_absences()
        CampaignState.read(settings, store).close_unanswerable_requests()
    if close_stalled:
        store.create_change_snapshot()
    if store.campaign.get_last_round():
        store.labels.mark_offered()  # before the labeling page shows a new label
    if remote_tasks:
        remove_erased_responses(store, backend, remote_tasks)
    reopened_count = sync_vote_requests(CampaignState.read(settings, store), backend)
    notes = backend.repair_state()
    store.guidelines.record_instructions(settings.model_dump(mode="json"))
    state = CampaignState.read(settings, store)  # the backend may have changed its binding
    if settings.board.kind == "studio" and state.offer_imported_items_to_guests():
        state = state.reload()
    return state, RoundReport(
        pulled=pulled_counts,
        corrected=corrected_count,
        reopened=reopened_count,
        notes=notes,
        status=build_status(state),
    )


def send_selected_items(context: ProjectContext, backend: Backend, report: RoundReport) -> None:
    """Push the selected items and the top-ups in `report`, and add the items' counts to it."""
    sent_requests = push_tasks(context.settings, context.store, backend)
    if report.top_ups and not sent_requests:  # a push also reopens the earlier tasks
        pull_responses(context.settings, context.store, backend.fetch_tasks())
        sync_vote_requests(CampaignState.read(context.settings, context.store), backend)
    report.sent += len(sent_requests)
    report.held_out += sum(request.split == "holdout" for request in sent_requests)


def send_guest_items(context: ProjectContext) -> None:
    """Push imported items, if guests need more tasks than rounds have sent."""
    if CampaignState.read(context.settings, context.store).offer_imported_items_to_guests():
        backend = open_backend(context.settings, context.store, context.directory)
        pull_responses(context.settings, context.store, backend.fetch_tasks())
        push_tasks(context.settings, context.store, backend)


def record_top_ups(batch: BatchPlan, report: RoundReport) -> None:
    report.top_ups += len(batch.top_ups)
    report.top_up_votes += batch.top_up_votes


def save_round_snapshot(store: Store) -> None:
    store.create_snapshot(f"round-{store.campaign.get_last_round() + 1:04}")


def forecast_round(context: ProjectContext, backend: Backend, *, now: bool = False) -> RoundReport:
    """Return the report that `run_round` would produce. It writes to `context.store`, so pass a scratch copy."""
    pulled_counts = pull_responses(context.settings, context.store, backend.fetch_tasks())
    state = CampaignState.read(context.settings, context.store)
    status = build_status(state)
    scheduler = Scheduler("now" if now else "once")
    should_update = scheduler.is_update_due(state)
    forecast = forecast_llm_usage(context) if should_update else []
    if scheduler.is_selection_due(state):
        batch_plan = plan_next_batch(state)
        forecast += forecast_selection_usage(context, batch_plan)
    else:
        unsent_splits = [request.split for request in state.unsent_requests]
        batch_plan = BatchPlan(len(unsent_splits), unsent_splits.count("holdout"), [])
    sent_keys = {request.item for request in state.requests if request.task_id}
    return RoundReport(
        dry_run=True,
        pulled=pulled_counts,
        corrected=context.store.ledger.count_corrections(pulled_counts["vote"]),
        updated=should_update,
        forecast=forecast,
        sent=batch_plan.item_count + sum(top_up.item not in sent_keys for top_up in batch_plan.top_ups),
        held_out=batch_plan.held_out_count,
        top_ups=len(batch_plan.top_ups),
        top_up_votes=batch_plan.top_up_votes,
        status=status,
    )


def validate_round_options(*, now: bool, wait: bool, follow: bool, close_stalled: bool, dry_run: bool = False) -> None:
    """Raise `InputError` for a combination in which one option would be ignored."""
    if follow and (wait or now or close_stalled or dry_run):
        raise InputError("--follow cannot go with --wait, --now, --close-stalled or --dry-run. Pass one of them.")
    if wait and (now or dry_run):
        raise InputError("--wait cannot go with --now or --dry-run. Pass one of them.")
    if close_stalled and (wait or dry_run):
        raise InputError(
            "--close-stalled cannot go with --wait or --dry-run. `hjd-al status` lists what it would close."
        )
