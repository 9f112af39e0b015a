"""Decide which steps of a round are due, for `round` and each of its modes."""

from collections import deque
from typing import Literal

from hjd_al.campaign_state import READY_VOTE_FRACTION, CampaignState
from hjd_al.pipeline.fingerprint import is_up_to_date, is_update_complete
from hjd_al.schemas import RoundReport

_POLLS_PER_MINUTE = 12
_MIN_OPEN_ITEMS_PER_ANNOTATOR = 20

# "once" is `round` without options, and the others are its options. A preview uses "once" or "now".
RoundMode = Literal["once", "now", "wait", "follow"]


class Scheduler:
    """Decides from the campaign's state and the history of the polls. It changes nothing in the store."""

    def __init__(self, mode: RoundMode = "once") -> None:
        self.mode = mode
        self._idle_poll_count = 0
        self._recent_vote_counts = deque[int](maxlen=_POLLS_PER_MINUTE + 1)
        self._vote_count = 0
        self._vote_count_at_update = 0
        # The last round that was ready when an update began, and the same for an update that succeeded.
        self._attempted_round: int | None = None
        self._updated_round: int | None = None

    def is_selection_due(self, state: CampaignState) -> bool:
        if self.mode == "follow":
            if _needs_expected_error(state):
                return False
            if state.can_add_items:
                return self._needs_more_tasks(state)
            return state.can_select and self._is_top_up_round_due(state)
        action = state.next_action
        return action in ("first", "cycle") or (action == "wait" and self.mode == "now")

    def is_update_due(self, state: CampaignState) -> bool:
        """Return whether the results are stale, and either a selection needs them or no more votes may arrive."""
        action = state.next_action
        is_polling = self.mode in ("wait", "follow")
        if action == "complete" or (action == "collect" and (self._is_idle or not is_polling)):
            is_needed = True
        elif self.mode == "follow":
            round_votes = state.settings.round.size * state.settings.round.votes
            has_enough_votes = self._vote_count - self._vote_count_at_update >= READY_VOTE_FRACTION * round_votes
            is_needed = (
                has_enough_votes
                or _needs_expected_error(state)
                or (self._is_idle and bool(state.find_stalled_requests()))
                or (_is_ready_for_top_ups(state) and (self._is_idle or self._attempted_round != state.last_round))
            )
        else:
            is_needed = (
                self.is_selection_due(state)
                or state.store.campaign.has_pending_update()
                or state.store.results.has_pending_explanations()
            )
        return is_needed and not is_update_complete(state.settings, state.store)

    def is_poll_due(self, state: CampaignState, report: RoundReport) -> bool:
        """Return whether to poll again after the poll that `report` describes."""
        if self.mode == "follow":
            return not (state.next_action == "complete" and is_update_complete(state.settings, state.store))
        return self.mode == "wait" and not report.has_requests and state.next_action in ("wait", "collect")

    def record_poll(self, report: RoundReport) -> None:
        """Record a poll of the main thread."""
        self._idle_poll_count = 0 if report.pulled else self._idle_poll_count + 1
        self._vote_count = report.status.votes

    def record_background_poll(self, report: RoundReport) -> None:
        """Record the latest poll during an update. The same `report` may be passed repeatedly, so it is never idle."""
        if report.status.votes != self._vote_count:
            self._idle_poll_count = 0
            self._vote_count = report.status.votes

    def record_vote_count(self, vote_count: int) -> None:
        """Record the campaign's total after a pull by either thread, to measure the votes per minute."""
        self._recent_vote_counts.append(vote_count)

    def record_update(self, state: CampaignState) -> None:
        """Record that an update begins in `state`."""
        self._vote_count_at_update = self._vote_count
        self._attempted_round = state.last_round if _is_ready_for_top_ups(state) else None

    def record_update_success(self) -> None:
        self._updated_round = self._attempted_round

    @property
    def _is_idle(self) -> bool:
        """True once per minute without a new response, since the last votes may never arrive.

        Updating after every vote instead would hold the write lock continuously.
        """
        return self._idle_poll_count > 0 and self._idle_poll_count % _POLLS_PER_MINUTE == 0

    def _is_top_up_round_due(self, state: CampaignState) -> bool:
        """Return whether to send a round without new items. It waits for an update, unless many more are to come."""
        if _is_ready_for_top_ups(state) and (
            self._updated_round == state.last_round or is_up_to_date(state.settings, state.store)
        ):
            return True
        allocation = state.allocation
        if allocation is None or allocation.ignores_mean or state.store.results.get_summary() is None:
            return False
        quota = min(allocation.compute_quota(state.pending_top_up_votes), state.spendable_votes)
        return quota >= allocation.round_votes and self._needs_more_tasks(state)

    def _needs_more_tasks(self, state: CampaignState) -> bool:
        """Return whether the backend's task queue is too short.

        It should hold one round of votes, two minutes of votes, and some items that are new to each annotator. Study
        participants reserve their full quota when they start, and may all start at once.
        """
        round_settings = state.settings.round
        open_requests = state.open_requests
        last_minute_votes = self._recent_vote_counts[-1] - self._recent_vote_counts[0]
        study_votes = state.pending_study_votes - state.reserved_votes
        min_votes = max(round_settings.size * round_settings.votes, 2 * last_minute_votes, study_votes)
        if sum(request.missing_votes for request in open_requests) < min_votes or state.needs_more_study_items:
            return True
        answered_count = state.store.campaign.get_max_answered_count(request.item for request in open_requests)
        return len(open_requests) - answered_count < min(round_settings.size, _MIN_OPEN_ITEMS_PER_ANNOTATOR)


def _needs_expected_error(state: CampaignState) -> bool:
    """Return whether the votes so far may meet `budget.target_error` without an update to show it.

    That is so after an import or an erasure. With open requests, annotators are at work and must not wait.
    """
    if state.settings.budget.target_error is None or state.open_requests:
        return False
    return state.store.results.get_summary() is None and bool(state.store.ledger.get_version())


def _is_ready_for_top_ups(state: CampaignState) -> bool:
    """Return whether the last round has enough votes, and the next can only request votes on earlier items."""
    return state.next_action in ("first", "cycle") and not state.can_add_items
