"""Exclude the participants of a paid study who have withdrawn, on its page or on the platform."""

from dataclasses import replace

from hjd_al.campaign_state import CampaignState
from hjd_al.config.settings import Settings
from hjd_al.schemas import ReplacementVotes
from hjd_al.storage import Store


def exclude_withdrawn_participants(settings: Settings, store: Store) -> dict[int, ReplacementVotes]:
    """Exclude each person with answers in a withdrawn submission, and return their replacement votes by annotator key.

    A submission causes one exclusion, so `exclude --undo` lasts. Call this in a transaction.
    """
    replacements = {}
    for participant in store.invites.list_participants():
        if participant.withdrawn and participant.has_answers and not participant.caused_exclusion:
            store.invites.save_participant(replace(participant, caused_exclusion=True))
            if not participant.is_left_out and participant.annotator not in replacements:
                state = CampaignState.read(settings, store)
                state.set_annotator_excluded(participant.annotator, True)
                replacements[participant.annotator] = state.reload().request_replacement_votes(participant.annotator)
    return replacements
