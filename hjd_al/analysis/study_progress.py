"""The progress of a paid study, as of the last pull."""

from hjd_al.campaign_state import CampaignState
from hjd_al.schemas import StudyProgress


def build_study_progress(state: CampaignState) -> StudyProgress | None:
    crowd = state.settings.crowd
    participants = state.participants
    if not (participants or crowd.places):
        return None
    withdrawn_keys = {p.annotator for p in participants if p.withdrawn and (p.is_left_out or not p.has_answers)}
    return StudyProgress(
        places=crowd.places,
        finished=sum(participant.finished for participant in participants),
        failed_checks=len({p.annotator for p in participants if p.checks_failed}),
        items=crowd.items,
        places_filled=sum(participant.fills_slot for participant in participants),
        working=sum(participant.is_working for participant in participants),
        withdrawn=len(withdrawn_keys),
        excluded=len({p.annotator for p in participants if p.is_left_out} - withdrawn_keys),
        unknown_status=len({p.annotator for p in participants if p.has_unknown_status}),
        blocked=state.is_study_blocked,
    )
