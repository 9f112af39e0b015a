"""A campaign's budget, open requests and next action, and every operation that commits votes."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property
from typing import Self

import numpy as np

from hjd_al.allocation.inputs import AvailableAnnotators, read_training_items
from hjd_al.allocation.policy import AllocationPolicy, compute_sample_quantiles, meets_target_error
from hjd_al.config.settings import Settings
from hjd_al.errors import InputError
from hjd_al.storage import Store
from hjd_al.storage.campaign import Selection, TopUp, VoteRequest
from hjd_al.storage.invitations import Invite, Participant
from hjd_al.storage.provenance import add_selection_methods
lazy from hjd_al.schemas import NextAction, ReplacementVotes, VoteSources

READY_VOTE_FRACTION = Fraction(4, 5)  # of a round's votes, at which the next round is due
_ABSENCE_DAYS = 2  # an annotator who has ignored a round for this long is not waited for to cast top-ups


@dataclass(frozen=True)
class CampaignState:
    """The campaign at the time of `read`. After a change to the store, also by one of its methods, read it again.

    Only this class commits votes, so that each commitment is checked against `budget.votes`.
    """

    settings: Settings
    store: Store
    requests: list[VoteRequest]
    last_round: int
    item_count: int
    participants: list[Participant]  # of the paid study
    unused_guest_votes: int  # of the guests with a personal link

    @classmethod
    def read(cls, settings: Settings, store: Store) -> Self:
        return cls(
            settings,
            store,
            requests=store.campaign.list_requests(),
            last_round=store.campaign.get_last_round(),
            item_count=store.items.count_items(),
            participants=store.invites.list_participants(),
            unused_guest_votes=store.invites.count_unused_guest_votes(),
        )

    def reload(self) -> Self:
        return self.read(self.settings, self.store)

    @cached_property
    def pool_size(self) -> int:
        """Read on first use, because the query is slow and most polls do not need it."""
        return self.store.items.get_pool_size()

    # Budget

    @property
    def committed_votes(self) -> int:
        """The number of votes that were cast, are pending in rounds, or are reserved for guests."""
        return self._request_cost + self._reserved_guest_votes

    @property
    def remaining_budget(self) -> int | None:
        budget = self.settings.budget.votes
        return None if budget is None else max(0, budget - self.committed_votes)

    @property
    def pending_votes(self) -> int:
        return sum(request.missing_votes for request in self.requests) + self.pending_guest_votes

    @property
    def pending_guest_votes(self) -> int:
        """How many votes guests may still cast. If the budget is insufficient, `requests` have priority."""
        return max(0, self._reserved_guest_votes - self._count_excess(self.committed_votes))

    @property
    def pending_study_votes(self) -> int:
        """The votes that a paid study's participants have yet to cast on `requests`. It is 0 if they are guests."""
        return 0 if self.settings.crowd.guests else self._unfinished_study_quota

    def count_cast_guest_votes(self) -> int:
        """Return the number of votes that guests have cast on the current server."""
        binding = self.store.bindings.get_binding()
        return self.store.invites.count_guest_votes(binding.campaign_id) if binding else 0

    @property
    def _request_cost(self) -> int:
        return sum(request.cost for request in self.requests)

    @property
    def _reserved_guest_votes(self) -> int:
        return self.unused_guest_votes + (self._unfinished_study_quota if self.settings.crowd.guests else 0)

    @property
    def _unfinished_study_quota(self) -> int:
        """A participant's full quota counts until they finish, since a replacement may have to repeat it."""
        crowd = self.settings.crowd
        finished_count = sum(participant.fills_slot for participant in self.participants)
        return max(0, crowd.places - finished_count) * crowd.items

    def _count_excess(self, vote_count: int) -> int:
        """Return by how many votes `vote_count` exceeds the budget."""
        budget = self.settings.budget.votes
        return 0 if budget is None else max(0, vote_count - budget)

    # Progress

    @property
    def next_action(self) -> NextAction:
        if not self.item_count:
            return "add"
        if self.unsent_requests:
            return "send"
        if not self.can_select:
            return "collect" if self.pending_votes else "complete"
        if not any(request.last_round for request in self.requests):
            return "first"
        received_votes, requested_votes = self.count_last_round_votes()
        is_ready = received_votes >= READY_VOTE_FRACTION * requested_votes
        return "cycle" if is_ready or self.needs_more_study_items else "wait"

    @property
    def can_select(self) -> bool:
        """Whether another round can request a vote, on a new item or on an earlier one."""
        return self.can_add_items or self.spendable_votes > 0

    @property
    def can_add_items(self) -> bool:
        return self._can_afford_item and not self.is_target_reached

    @property
    def may_select_later(self) -> bool:
        """Whether another round is possible now, or may be once the pending votes have arrived."""
        return self.can_select or (bool(self.open_requests) and self._needs_further_votes)

    @cached_property
    def is_target_reached(self) -> bool:
        """Whether the latest update expects an error of at most `budget.target_error` on every question."""
        target_error = self.settings.budget.target_error
        if target_error is None or (summary := self.store.results.get_summary()) is None:
            return False
        return all(
            result.precision
            and meets_target_error(
                100 * result.precision.error,
                target_error,
                result.votes,
                result.items,
                has_new_items=self._can_afford_item,
            )
            for result in (summary, *summary.questions.values())
        )

    @property
    def _can_afford_item(self) -> bool:
        if (remaining_budget := self.remaining_budget) is None:
            return self.pool_size > 0
        return self.pool_size > 0 and remaining_budget - self.reserved_votes >= self.settings.round.fixed_votes

    @property
    def open_requests(self) -> list[VoteRequest]:
        return [request for request in self.requests if request.missing_votes]

    @property
    def unsent_requests(self) -> list[VoteRequest]:
        """The requests that need a task: for their missing votes or, if they are imported items, for guests."""
        has_guests = self.pending_guest_votes > 0
        return [
            request
            for request in self.requests
            if request.is_unsent
            or (has_guests and request.imported_votes and request.is_active and not request.task_id)
        ]

    @property
    def needs_more_study_items(self) -> bool:
        """Whether fewer items are open than one participant's quota, which would block the round indefinitely."""
        return self.pending_study_votes > 0 and len(self.open_requests) < self.settings.crowd.items

    @property
    def is_study_blocked(self) -> bool:
        """Whether a paid study has free slots that nobody can take, since no round can add the items for a quota."""
        is_short = self.needs_more_study_items and bool(self.open_requests)
        return is_short and not (self._has_working_participant or self.can_select)

    @property
    def _has_working_participant(self) -> bool:
        return any(participant.is_working and not participant.guest for participant in self.participants)

    def count_last_round_votes(self) -> tuple[int, int]:
        """Return the number of votes that the last round has received, and the number that it waits for."""
        requests = [request for request in self.requests if request.last_round == self.last_round]
        received_votes = sum(request.last_round_votes for request in requests)
        missing_votes = sum(r.missing_votes - self.deferred_votes.get(r.item, 0) for r in requests)
        return received_votes, received_votes + missing_votes

    def find_stalled_requests(self) -> list[VoteRequest]:
        """Return the open requests that no active annotator can answer.

        Until a paid study is full, new participants replace those who finish.
        """
        if self._has_working_participant or (self.pending_study_votes and not self.is_study_blocked):
            return []
        annotators = self.store.annotators
        open_requests = self.open_requests
        available_keys = annotators.get_active_keys()
        if available_keys or self.pending_study_votes:
            available_keys -= {participant.annotator for participant in self.participants}
            available_keys -= annotators.get_keys_at_vote_limit(self.settings.annotators.max_votes)
            if not available_keys:
                return [request for request in open_requests if request.task_id]
        open_item_keys = [request.item for request in open_requests]
        exhausted_item_keys = annotators.find_items_answered_by_all(open_item_keys, available_keys)
        return [request for request in open_requests if request.item in exhausted_item_keys]

    def find_blocked_requests(self) -> list[VoteRequest]:
        """Return the stalled requests that `status` reports, which under adaptive allocation are fewer.

        Its last rounds can be too small to reach every member, so a member who missed them has an hour to answer.
        """
        requests = [request for request in self.find_stalled_requests() if request.item not in self.deferred_votes]
        if not (requests and self.settings.round.is_adaptive) or self.is_study_blocked:
            return requests
        annotators = self.available_annotators
        answered_counts = self.store.allocation.count_answers_by_item(annotators.keys)
        return [r for r in requests if r.is_overdue or answered_counts.get(r.item, 0) >= len(annotators.keys)]

    def get_vote_sources(self) -> VoteSources:
        """Return how items that have votes can get more, so that advice names only commands that would work."""
        binding = self.store.bindings.get_binding()
        is_external_server = binding and binding.url and not binding.has_access_control
        sent_requests = [request for request in self.requests if request.task_id and request.is_active]
        items = self._policy.items
        can_top_up = self.settings.estimator.kind != "paper"
        return VoteSources(
            sent_items=len(sent_requests),
            imported_items=len(self._find_unsent_imported_keys()),
            has_guest_links=self.settings.board.kind == "studio" and not is_external_server,
            top_up_items=len(items.keys) if can_top_up else 0,
            training_votes=int(items.vote_counts.sum()),
            committed_votes=self.committed_votes,
            budget_votes=self.settings.budget.votes,
            is_adaptive=self.settings.round.is_adaptive,
            has_pool=self.pool_size > 0,
            is_target_reached=self.is_target_reached,
        )

    # Adaptive allocation

    @cached_property
    def allocation(self) -> AllocationPolicy | None:
        """None unless `round.top_up` is "auto". After the last new item, `budget.target_error` replaces the mean."""
        if not self.settings.round.is_adaptive:
            return None
        if self.settings.budget.target_error is None or self._can_afford_item:
            return self._policy
        return replace(self._policy, ignores_mean=True)

    @property
    def reserved_votes(self) -> int:
        """The votes that earlier items still need for a mean of `round.votes`, and that new items cannot take."""
        return self._policy.credit if self.settings.round.is_adaptive else 0

    @property
    def spendable_votes(self) -> int:
        """The number of further votes that adaptive allocation can request on earlier items now."""
        if self.allocation is None or self.is_target_reached:
            return 0
        vote_count = self.allocation.spendable_votes
        if self.pending_study_votes and not self.can_add_items and any(r.missing_votes > 1 for r in self.requests):
            # Participants get older items first. The votes are saved to fill the quotas of those who finish the rest.
            vote_count = min(vote_count, max(0, self.settings.crowd.items - len(self.open_requests)))
        return vote_count if self.remaining_budget is None else min(vote_count, self.remaining_budget)

    @property
    def lacks_annotators(self) -> bool:
        """Whether the campaign has ended only because no annotator can cast the further votes that are due."""
        return self._needs_further_votes and self.next_action == "complete"

    @cached_property
    def deferred_votes(self) -> dict[int, int]:
        """By item key, the missing votes that a team smaller than `round.min_votes` cannot cast. Empty otherwise.

        They stay open for the next annotator, so that no item ends below its minimum, but no round waits for them.
        """
        if not (self.settings.round.is_adaptive and self.has_answers):
            return {}
        annotators = self.available_annotators
        if not 0 < annotators.total < self.settings.round.initial_votes or self.pending_study_votes:
            return {}
        answered_counts = self.store.allocation.count_answers_by_item(annotators.keys)
        return {
            request.item: vote_count
            for request in self.open_requests
            if (vote_count := request.missing_votes - annotators.total + answered_counts.get(request.item, 0)) > 0
        }

    @property
    def _needs_further_votes(self) -> bool:
        if self.allocation is None or self.is_target_reached or self.remaining_budget == 0:
            return False
        return self.allocation.ignores_mean or self.reserved_votes > 0

    @property
    def pending_top_up_votes(self) -> int:
        return sum(request.missing_votes for request in self.requests if request.top_up_round)

    @cached_property
    def available_annotators(self) -> AvailableAnnotators:
        """The present members with votes left, the invited ones, and the free capacity of a paid study.

        Until the first answer to a round, one annotator is assumed.
        """
        store = self.store
        keys = store.annotators.get_member_keys() - {participant.annotator for participant in self.participants}
        keys -= store.annotators.get_keys_at_vote_limit(self.settings.annotators.max_votes)
        invited_count = store.allocation.count_newcomers()
        absence_days = None if self.settings.board.kind == "files" else _ABSENCE_DAYS  # files come back in batches
        if (present := store.allocation.find_present_annotators(absence_days)) is not None:
            keys &= present
            invited_count = 0
        newcomer_count = invited_count + self.pending_study_votes // self.settings.crowd.items
        return AvailableAnnotators(keys, newcomer_count or int(not keys and not self.has_answers))

    @property
    def has_answers(self) -> bool:
        """Whether a round has received a vote, so that `available_annotators` rests on evidence."""
        return any(request.last_round and request.billed_votes for request in self.requests)

    @cached_property
    def _policy(self) -> AllocationPolicy:
        items = read_training_items(self.store.allocation, self.requests, self.available_annotators)
        return AllocationPolicy(self.settings.round, self.settings.seed, items)

    def _find_unsent_imported_keys(self) -> set[int]:
        """Return the keys of `_policy.items` that have no request."""
        return set(self._policy.items.keys.tolist()) - {request.item for request in self.requests}

    def _list_unsent_imported_rows(self) -> list[int]:
        """Return the rows of `_policy.items` that have no request, in the fixed sample's random order."""
        keys = self._policy.items.keys
        unsent_keys = self._find_unsent_imported_keys()
        rows = compute_sample_quantiles(keys, self.settings.seed).argsort().tolist()
        return [row for row in rows if int(keys[row]) in unsent_keys]

    # Commitments. Each is either rejected or reduced if it exceeds the budget.

    def add_round(
        self, selections: Iterable[Selection], top_ups: Sequence[TopUp], methods_by_key: Mapping[int, str]
    ) -> None:
        """Store the next round. `methods_by_key` has the selection method of each new training item."""
        round_settings = add_selection_methods(self.settings.model_dump(mode="json"), methods_by_key)
        with self.store.transaction():
            self.store.campaign.add_round(round_settings, selections, top_ups)
            self.store.allocation.end_recovery()
            self.reload()._require_budget("The budget cannot pay for this round.")

    def recover_round(self, selections: Sequence[Selection]) -> None:
        """Store a round that a restored snapshot lacks. It is already on the backend, so it is never rejected."""
        tallies = self.store.allocation.get_training_tallies()
        imported_votes = {s.item: tallies[s.item].received_votes for s in selections if s.item in tallies}
        self.store.campaign.add_imported_items(imported_votes)
        new_items = [selection for selection in selections if selection.item not in imported_votes]
        if self.allocation:  # the fixed sample depends only on the keys, and `recover_further_votes` adds the rest
            vote_counts, in_sample = self.allocation.get_initial_votes(np.array([s.item for s in new_items], int))
            new_items = [
                Selection(s.item, s.split, vote_count, is_member) if s.split == "train" else s
                for s, vote_count, is_member in zip(new_items, vote_counts.tolist(), in_sample.tolist(), strict=True)
            ]
        self.store.campaign.add_round(self.settings.model_dump(mode="json"), new_items)

    def recover_further_votes(self) -> None:
        """After a restore, store a request for each vote on a training item that exceeds the snapshot's requests.

        Outside the fixed sample it counts as a top-up, which is the safe guess: dropping a first vote biases nothing.
        The votes are already cast, so they are never rejected. It rereads the store, so it can follow a pull.
        """
        if not (self.settings.round.top_up and (recovered_votes := self.store.allocation.list_recovered_votes())):
            return
        state = self.reload()
        requested_votes = {r.item: r.requested_votes for r in state.requests if r.split == "train"}
        sample_keys = self.store.allocation.get_fixed_sample_keys()
        if state.allocation:
            sample_keys.update(state.allocation.items.keys[state.allocation.sample_mask].tolist())
        self.store.campaign.add_further_votes(
            [
                TopUp(key, rank - 1, in_fixed_sample=key in sample_keys)
                for key, rank in recovered_votes
                if rank > requested_votes.get(key, rank)
            ]
        )

    def offer_imported_items_to_guests(self) -> bool:
        """Add random imported items until guests have one task per pending vote, and return whether any was added."""
        if not self.pending_guest_votes:
            return False
        shortfall = self.pending_guest_votes - sum(request.is_active for request in self.requests)
        rows = self._list_unsent_imported_rows()[:shortfall] if shortfall > 0 else []
        items = self._policy.items
        self.store.campaign.add_imported_items({int(items.keys[row]): int(items.vote_counts[row]) for row in rows})
        return bool(rows)

    def close_unanswerable_requests(self) -> None:
        """Under adaptive allocation, cancel the votes above `round.min_votes` that no annotator can cast.

        A first request is reduced only if nothing else is open, since more annotators may still arrive.
        """
        open_requests = self.open_requests
        if not (self.settings.round.is_adaptive and open_requests and self.has_answers):
            return
        keys, newcomer_count = self.available_annotators
        if newcomer_count:
            return
        answered_counts = self.store.allocation.count_answers_by_item(keys)
        stalled_requests = [r for r in open_requests if r.task_id and answered_counts.get(r.item, 0) == len(keys)]
        is_blocked = len(stalled_requests) == len(open_requests)
        self.store.campaign.close_requests(
            request
            for request in stalled_requests
            if (request.top_up_round and request.received_votes >= request.votes_before_top_up)
            or (is_blocked and request.received_votes >= self.settings.round.initial_votes)
        )

    def request_replacement_votes(self, annotator_key: int) -> ReplacementVotes:
        """Request one more vote on each item that the annotator voted on, as far as the remaining budget allows."""
        campaign = self.store.campaign
        requests = [
            request
            for request in campaign.find_requests_to_replace(annotator_key)
            if request.received_votes <= request.requested_votes  # an item with a surplus vote still has enough
        ]
        if affordable_requests := requests[: self.remaining_budget]:
            round_settings = self.settings.model_dump(mode="json")
            campaign.request_replacement_votes(round_settings, annotator_key, affordable_requests)
        return ReplacementVotes(asked=len(affordable_requests), beyond_budget=len(requests) - len(affordable_requests))

    def request_reannotation(self, item_keys: Iterable[int]) -> dict[int, int]:
        """Start a new pass for each of `item_keys` that the remaining budget covers, and return its vote count by key.

        The votes that an item's previous pass still lacks are released.
        """
        first_vote_counts = self.store.reannotations.get_first_vote_counts()
        missing_votes = {request.item: request.missing_votes for request in self.requests}
        remaining_budget = self.remaining_budget
        vote_counts = {}
        total_cost = 0
        for key in item_keys:
            cost = first_vote_counts[key] - missing_votes[key]
            if remaining_budget is None or total_cost + cost <= remaining_budget:
                vote_counts[key] = first_vote_counts[key]
                total_cost += cost
        if vote_counts:
            self.store.reannotations.add_round(self.settings.model_dump(mode="json"), vote_counts)
        return vote_counts

    def recover_reannotation(self, item_keys: Iterable[int]) -> None:
        """Store a pass that a restored snapshot lacks. It is already on the backend, so it is never rejected."""
        first_vote_counts = self.store.reannotations.get_first_vote_counts()
        vote_counts = {key: first_vote_counts[key] for key in item_keys}
        self.store.reannotations.add_round(self.settings.model_dump(mode="json"), vote_counts)

    def set_annotator_excluded(self, annotator_key: int, is_excluded: bool) -> None:
        """Exclude or include an annotator. An exclusion reopens the items that their skips had retired."""
        store = self.store
        with store.transaction():
            store.annotators.set_excluded(annotator_key, True)  # in both cases, to find the items that it reopens
            # An earlier call may have reduced them, under a budget that has since grown.
            for request, vote_count in store.campaign.find_reopened_requests(skipped_by=annotator_key).items():
                if request.requested_votes < vote_count:
                    store.campaign.set_requested_votes(request.item, vote_count)
            store.annotators.set_excluded(annotator_key, is_excluded)
            self.limit_reopened_requests()

    def reinstate_items(self, item_keys: Collection[int]) -> int:
        """Undo the withdrawal of `item_keys`, and return how many items changed."""
        with self.store.transaction():
            changed_count = self.store.items.withdraw_items(item_keys, undo=True)
            new_state = self.reload()
            if any(request.item in item_keys for request in new_state.open_requests):
                new_state._require_budget("The budget can no longer pay for these items.")
        return changed_count

    def save_invite(self, invite: Invite) -> None:
        """Store `invite`. If it is a guest's, its `max_votes` are reserved."""
        with self.store.transaction():
            self.store.invites.save_invite(invite)
            self.store.annotators.link_to_invite(invite.name)
            if not (invite.guest or invite.revoked):
                self.store.allocation.clear_absences()
            new_state = self.reload()
            if new_state.committed_votes > self.committed_votes:
                new_state._require_budget("The budget cannot pay for this guest.")

    def limit_reopened_requests(self) -> None:
        """Reduce the votes requested on reopened items, newest first, until the budget covers them.

        Retiring an item released its votes, and later rounds may have spent them. It rereads the store, so it can
        follow the write that reopened the item.
        """
        if self.settings.budget.votes is None:
            return
        excess = self._count_excess(self.reload().committed_votes)
        reopened_requests = self.store.campaign.find_reopened_requests() if excess else {}
        self._cancel_missing_votes(excess, dict.fromkeys(reversed(reopened_requests), 0))

    def limit_top_ups(self) -> None:
        """Under adaptive allocation, cancel missing top-up votes, newest first, until the budget covers all requests.

        After a move, the new server offers an item to its earlier annotators too. Their repeated votes are billed and
        leave the request open. It rereads the store, so it can follow a pull.
        """
        if not self.settings.round.is_adaptive or self.settings.budget.votes is None:
            return
        requests = self.store.campaign.list_requests()
        excess = self._count_excess(sum(request.cost for request in requests))
        newest_first = sorted((r for r in requests if r.top_up_round), key=lambda r: -r.last_round)
        self._cancel_missing_votes(excess, {request: request.votes_before_top_up for request in newest_first})

    def limit_unsent_requests(self) -> list[VoteRequest]:
        """Cancel unsent requests, newest first, until the budget covers all requests, and return those that remain.

        The budget may have been lowered since they were selected, or a move may have brought deleted tasks back.
        """
        unsent_requests = self.unsent_requests
        excess = self._count_excess(self._request_cost)
        while unsent_requests and excess > 0:
            request = unsent_requests.pop()
            excess -= request.missing_votes
            if not self.store.campaign.cancel_selection(request.item):
                self.store.campaign.close_requests([request])
        return unsent_requests

    def _cancel_missing_votes(self, vote_count: int, min_votes_by_request: Mapping[VoteRequest, int]) -> None:
        """Cancel up to `vote_count` missing votes, in the order of the requests, each of which keeps its minimum."""
        for request, min_votes in min_votes_by_request.items():
            if (reduction := min(vote_count, request.missing_votes, request.requested_votes - min_votes)) > 0:
                self.store.campaign.set_requested_votes(request.item, request.requested_votes - reduction)
                vote_count -= reduction

    def _require_budget(self, message: str) -> None:
        """Raise `InputError` if `committed_votes` exceeds the budget, which rolls back the caller's transaction."""
        if self._count_excess(self.committed_votes):
            raise InputError(f"{message} Raise budget.votes to {self.committed_votes:,} first.")
