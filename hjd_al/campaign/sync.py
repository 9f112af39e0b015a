"""Synchronize the store with the annotation backend. Each operation is safe to repeat after an interruption."""

from collections import Counter
from collections.abc import Sequence

from hjd_al.backends.base import Backend, RemoteTask
from hjd_al.campaign.withdrawals import exclude_withdrawn_participants
from hjd_al.campaign_state import CampaignState
from hjd_al.config.settings import Settings
from hjd_al.storage import Store
from hjd_al.storage.campaign import Selection, VoteRequest


def pull_responses(settings: Settings, store: Store, remote_tasks: Sequence[RemoteTask]) -> Counter[str]:
    """Store the new responses in `remote_tasks`, and return their count by kind."""
    binding = store.bindings.get_binding()
    if binding is None:
        return Counter()
    with store.write_transaction():
        state = _recover_missing_round(CampaignState.read(settings, store), remote_tasks)
        state = _recover_missing_passes(state, remote_tasks)
        _record_task_ids(state, remote_tasks)
        responses = (response for remote_task in remote_tasks for response in remote_task.responses)
        counts_by_kind = store.ledger.record_responses(binding.campaign_id, responses, complete=True)
        state.recover_further_votes()
        state.limit_reopened_requests()
        state.limit_top_ups()
        exclude_withdrawn_participants(settings, store)
        return counts_by_kind


def _recover_missing_round(state: CampaignState, remote_tasks: Sequence[RemoteTask]) -> CampaignState:
    """Add a round for the tasks that were sent after a restored snapshot was taken, and return the current state."""
    orphan_keys = {remote_task.item for remote_task in remote_tasks} - {request.item for request in state.requests}
    if not orphan_keys:
        return state
    held_out_hashes = state.store.ledger.get_held_out_text_hashes()
    held_out_keys = {remote_task.item for remote_task in remote_tasks if remote_task.held_out}
    state.recover_round(
        [
            Selection(item.key, "holdout", state.settings.holdout_votes)
            if item.key in held_out_keys or item.text_hash in held_out_hashes
            else Selection(item.key, "train", state.settings.round.fixed_votes)
            for item in state.store.items.get_items(sorted(orphan_keys))
        ]
    )
    return state.reload()


def _recover_missing_passes(state: CampaignState, remote_tasks: Sequence[RemoteTask]) -> CampaignState:
    """Add the passes that `reannotate` started after a restored snapshot was taken, and return the current state."""
    while True:
        passes = {request.item: request.annotation_pass for request in state.requests}
        if not (item_keys := {task.item for task in remote_tasks if task.annotation_pass > passes[task.item]}):
            return state
        _record_task_ids(state, remote_tasks)  # the tasks that the next pass supersedes
        state.recover_reannotation(item_keys)
        state = state.reload()


def _record_task_ids(state: CampaignState, remote_tasks: Sequence[RemoteTask]) -> None:
    """Link each request to its task, or mark its task as deleted.

    A task whose creation response was lost is linked here, so it is never posted twice.
    """
    passes = {request.item: request.annotation_pass for request in state.requests}
    remote_ids = {
        task.item: task.task_id for task in reversed(remote_tasks) if task.annotation_pass == passes[task.item]
    }
    linked_ids = {}
    deleted_ids = {}
    for request in state.requests:
        if request.item in remote_ids:
            if request.task_id != remote_ids[request.item] or request.is_deleted:
                linked_ids[request.item] = remote_ids[request.item]
        elif request.task_id and not request.is_deleted:
            deleted_ids[request.item] = request.task_id
    state.store.campaign.record_tasks(linked_ids)
    state.store.campaign.record_tasks(deleted_ids, deleted=True)


def remove_erased_responses(store: Store, backend: Backend, remote_tasks: Sequence[RemoteTask]) -> None:
    erased_references = store.ledger.get_erased_references(store.bindings.get_or_create().campaign_id)
    references = (response.reference for remote_task in remote_tasks for response in remote_task.responses)
    if references_to_remove := [reference for reference in references if reference in erased_references]:
        backend.delete_responses(references_to_remove)


def push_tasks(settings: Settings, store: Store, backend: Backend) -> list[VoteRequest]:
    """Post the selected items that have no task yet, and return their requests. Call `pull_responses` first."""
    if unsent_requests := CampaignState.read(settings, store).limit_unsent_requests():
        store.bindings.get_or_create()
        items = store.items.get_items(request.item for request in unsent_requests)
        # Hash order interleaves held-out and training items, so that annotators cannot distinguish them.
        backend.post_items(sorted(items, key=lambda item: item.text_hash))
        pull_responses(settings, store, backend.fetch_tasks())
        sync_vote_requests(CampaignState.read(settings, store), backend)
    return unsent_requests


def sync_vote_requests(state: CampaignState, backend: Backend) -> int:
    """Request the missing votes from `backend`, and return the number of tasks reopened, excluding top-ups.

    Call `pull_responses` first.
    """
    if not state.requests:
        return 0
    reopened_keys = backend.request_votes(state.requests, state.remaining_budget)
    top_up_keys = {request.item for request in state.requests if request.top_up_round == state.last_round}
    return len(reopened_keys - top_up_keys)
