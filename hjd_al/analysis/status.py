"""Campaign status, computed from the store without contacting the backend."""

from collections.abc import Iterable

from hjd_al.analysis.study_progress import build_study_progress
from hjd_al.campaign_state import CampaignState
from hjd_al.config.round_settings import TARGET_LABEL_SELECTOR
from hjd_al.config.settings import Settings
from hjd_al.pipeline.fingerprint import is_up_to_date
from hjd_al.schemas import IncludedCounts, ProjectStatus, UpdateSummary
from hjd_al.storage import Store
from hjd_al.storage.ledger import Ledger
from hjd_al.task import MAIN_QUESTION_ALIAS
lazy from hjd_al.analysis.guidelines import compare_versions


def read_status(settings: Settings, store: Store) -> ProjectStatus:
    """Return `build_status` with the comparison of the guidelines' versions, which is too slow for every poll."""
    status = build_status(CampaignState.read(settings, store))
    for name in settings.question_names:
        question_store = store.for_question(name)
        has_versions = len(question_store.guidelines.get_versions()) > 1
        if has_versions and (changes := compare_versions(settings.for_question(name), question_store)):
            status.guideline_changes[name or MAIN_QUESTION_ALIAS] = changes
    return status


def build_status(state: CampaignState) -> ProjectStatus:
    settings = state.settings
    store = state.store
    requests = state.requests
    received_votes, requested_votes = state.count_last_round_votes()
    vote_count, voted_item_count, annotator_count = store.ledger.count_votes()
    incomplete_requests = [request for request in requests if request.received_votes < request.requested_votes]
    stalled_keys = {request.item for request in state.find_blocked_requests()}
    overdue_keys = {request.item for request in requests if request.is_overdue and settings.board.kind != "files"}

    def list_item_ids(keys: Iterable[int]) -> list[str]:
        return [item.id for item in store.items.get_items(sorted(keys))]

    return ProjectStatus(
        items=state.item_count,
        votes=vote_count,
        voted_items=voted_item_count,
        annotators=annotator_count,
        counted=_count_included_votes(store.ledger),
        guest_votes=state.count_cast_guest_votes(),
        guest_votes_out=state.pending_guest_votes,
        study=build_study_progress(state),
        pool=state.pool_size,
        round=state.last_round,
        round_votes=received_votes,
        round_votes_wanted=requested_votes,
        votes_out=state.pending_votes,
        budget=settings.budget.votes,
        budget_left=state.remaining_budget,
        is_target_reached=state.is_target_reached,
        reserved_votes=state.reserved_votes,
        lacks_annotators=state.lacks_annotators,
        deferred_votes=sum(state.deferred_votes.values()),
        deleted_tasks=sum(request.is_deleted for request in incomplete_requests),
        cannot_judge=list_item_ids(request.item for request in incomplete_requests if request.is_retired),
        withdrawn=len(store.items.list_withdrawn_keys()),
        excluded_annotators=sum(annotator.excluded for annotator in store.annotators.list_all()),
        active_annotators=len(store.annotators.get_active_keys()),
        stalled=list_item_ids(stalled_keys),
        overdue=list_item_ids(overdue_keys - stalled_keys - state.deferred_votes.keys()),
        review=store.reviews.compute_rates(),
        target_label=settings.selector.label if settings.selector.kind == TARGET_LABEL_SELECTOR else None,
        board=settings.board.kind,
        link=binding.link if (binding := store.bindings.get_binding()) else None,
        due=state.next_action,
        up_to_date=is_up_to_date(settings, store),
        spend=store.replies.summarize_usage(),
        summary=_read_summary(state),
    )


def _read_summary(state: CampaignState) -> UpdateSummary | None:
    """Return the stored summary with the current vote sources, which can change without an update."""
    if summary := state.store.results.get_summary():
        sources = state.get_vote_sources()
        for question_summary in (summary, *summary.questions.values()):
            question_summary.vote_sources = sources
    return summary


def _count_included_votes(ledger: Ledger) -> IncludedCounts:
    vote_count, item_count, annotator_count = ledger.count_votes(only_counted=True)
    return IncludedCounts(votes=vote_count, items=item_count, annotators=annotator_count)
