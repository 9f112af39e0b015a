"""`reannotate`: send a round's items out again under the current guidelines."""

from hjd_al.analysis.status import read_status
from hjd_al.backends.base import Backend
from hjd_al.campaign.round import collect_responses, save_round_snapshot
from hjd_al.campaign.sync import push_tasks
from hjd_al.campaign_state import CampaignState
from hjd_al.errors import InputError
from hjd_al.runtime.context import ProjectContext
from hjd_al.schemas import ReannotationResult
from hjd_al.storage.campaign import CampaignRepository, VoteRequest


def require_round(campaign_repository: CampaignRepository, round_number: int) -> None:
    last_round = campaign_repository.get_last_round()
    if not 1 <= round_number <= last_round:
        remedy = f"Choose one from 1 to {last_round}." if last_round else "`hjd-al round` starts the first."
        raise InputError(f"There is no round {round_number}. {remedy}")


def reannotate_round(context: ProjectContext, backend: Backend, round_number: int) -> ReannotationResult:
    """Start a new pass for the answered items of `round_number`, as far as the budget allows.

    The pass is stored before it is sent, so this function or `run_round` completes it after a kill. An item that a
    later round has already sent again under the current wording is not sent a third time.
    """
    settings = context.settings
    store = context.store
    require_round(store.campaign, round_number)
    save_round_snapshot(store)
    state, report = collect_responses(context, backend)  # this also shows the current wording on the page
    requests = _list_answered_requests(state, round_number)
    round_versions = [store.for_question(name).guidelines.get_round_versions() for name in settings.question_names]

    def has_current_wording(number: int) -> bool:
        return all(versions[number] == current_version for versions, current_version in round_versions)

    # A pass without requested votes was cancelled before it was sent, because the budget had been lowered.
    due_keys = [
        request.item
        for request in requests
        if not (request.round > round_number and request.requested_votes and has_current_wording(request.round))
    ]
    vote_counts = state.request_reannotation(due_keys)
    push_tasks(settings, store, backend)
    if due_keys and not vote_counts:
        raise InputError(
            f"The budget has {state.remaining_budget:,} votes left, which is too few to send another item of round "
            f"{round_number} again. Raise budget.votes first."
        )
    store.create_change_snapshot()
    notes = report.notes
    if vote_counts and has_current_wording(round_number):
        notes.append(f"The wording is the same as in round {round_number}, so the annotators only repeat their work.")
    return ReannotationResult(
        round=store.campaign.get_last_round() if vote_counts else None,
        guideline_version=round_versions[0][1],
        items=len(vote_counts),
        votes=sum(vote_counts.values()),
        already_sent=len(requests) - len(due_keys),
        beyond_budget=len(due_keys) - len(vote_counts),
        notes=notes,
        status=read_status(settings, store),
    )


def _list_answered_requests(state: CampaignState, round_number: int) -> list[VoteRequest]:
    """Return the round's requests that have votes or were retired by skips, in the order in which to spend the budget.

    Training items come first, because the effect on the MJDs is estimated from them. Hash order makes any prefix a
    random sample.
    """
    store = state.store
    text_hashes = {
        item.key: item.text_hash for item in store.items.get_items(store.reannotations.get_round_items(round_number))
    }
    requests = [
        request
        for request in state.requests
        if request.item in text_hashes
        and not request.is_withdrawn
        and (request.received_votes or request.is_retired or request.annotation_pass > 1)
    ]
    if not requests:
        raise InputError(
            f"Round {round_number} has no answered item of its own to send again. `hjd-al annotators` lists the rounds "
            "that have votes."
        )
    return sorted(requests, key=lambda request: (request.split != "train", text_hashes[request.item]))
