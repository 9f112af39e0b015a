"""Backend protocols. The campaign loop requests votes and reads responses; the backend does the rest."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from hjd_al.errors import CampaignMissingError
from hjd_al.schemas import ReviewReport
from hjd_al.storage import Store
from hjd_al.storage.campaign import VoteRequest
from hjd_al.storage.ledger import Response
from hjd_al.task import Item


@dataclass(frozen=True)
class RemoteTask:
    """One item on a backend, with its responses."""

    task_id: int
    item: int
    responses: list[Response]  # oldest first
    held_out: bool = False
    annotation_pass: int = 1  # `reannotate` gives an item a new task for each pass


class Backend(Protocol):
    """The operations that a round needs. The defaults suit a backend that no third party can modify."""

    def fetch_tasks(self) -> Sequence[RemoteTask]:
        """Return all tasks of the campaign. Raise if the list is incomplete: a missing task counts as deleted."""

    def post_items(self, items: Sequence[Item]) -> None:
        """Create a task for each of `items`."""

    def request_votes(self, requests: Sequence[VoteRequest], spare_votes: int | None) -> set[int]:
        """Open each task for exactly the missing votes of its request. Call `fetch_tasks` first.

        Args:
            requests: The vote requests of the campaign.
            spare_votes: The remaining budget, which the backend may risk on surplus votes. None means no limit.

        Returns:
            The keys of the items whose tasks had stalled below their requested votes and were reopened.
        """

    def delete_responses(self, references: Sequence[str]) -> None:
        """Delete the responses with these `references`, which belong to erased annotators."""
        return

    def repair_state(self) -> list[str]:
        """Revert third-party changes to the backend, after its responses are stored. Return notes for the user."""
        return []


class ConfigurableBackend(Backend, Protocol):
    """A backend that `board.kind` can select. It also serves the `doctor`, `move` and `review` commands."""

    def check_health(self) -> str | None:
        """Return a status message for `doctor`, or None if the backend is not set up. Raise if it fails."""

    def is_campaign_missing(self) -> bool:
        """Return whether the campaign ran on another backend or was deleted from this one. `move` requires it."""

    def sync_explanation_reviews(self, send_count: int) -> ReviewReport:
        """Pull the submitted reviews, and send `send_count` more explanations for review."""


def release_or_reject_other_binding(store: Store, kind: str) -> None:
    """Raise `CampaignMissingError` if tasks were sent to a backend of another `kind`.

    This backend has none of those tasks, so all of them would count as deleted. If none was sent, the stored binding
    is cleared.
    """
    if (binding := store.bindings.get_binding()) and binding.backend_kind != kind:
        if store.campaign.get_sent_tasks():
            raise CampaignMissingError(
                f'This campaign runs with board.kind = "{binding.backend_kind}". Set that again, or run '
                f'`hjd-al move` to go on with "{kind}". Collect the votes that were already cast before you move.'
            )
        store.bindings.release_binding("votes")
