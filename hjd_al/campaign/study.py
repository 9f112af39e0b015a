"""The steps that commands other than `round` take for a paid study: they first pull its latest state."""

from collections.abc import Mapping, Sequence

from hjd_al.analysis.study_progress import build_study_progress
from hjd_al.campaign.withdrawals import exclude_withdrawn_participants
from hjd_al.campaign_state import CampaignState
from hjd_al.errors import StudioError, StudioUnreachableError
from hjd_al.importers.attributes import import_attributes
from hjd_al.importers.tables import Table
from hjd_al.messages.campaign import describe_unknown_statuses
from hjd_al.runtime.context import ProjectContext
from hjd_al.schemas import AnnotatorImportResult, ReplacementVotes
lazy from hjd_al.backends.label_studio.policy_client import PolicyClient
lazy from hjd_al.campaign.invitations import connect_policy_client, uses_private_server


def pull_study_responses(context: ProjectContext) -> PolicyClient | None:
    """Pull a paid study's submissions, withdrawals and votes. Return None if there is no study or no server."""
    binding = context.store.bindings.get_binding()
    if context.settings.crowd.consent and binding and binding.has_access_control and uses_private_server(context):
        try:
            return connect_policy_client(context)
        except StudioError as error:
            cause = "Label Studio is not running." if isinstance(error, StudioUnreachableError) else error
            context.progress.say(f"{cause} Participants and their withdrawals are as of the last `hjd-al round`.")
    return None


def import_annotator_table(
    context: ProjectContext, source: Table, mapping: Mapping[str, str], only: Sequence[str]
) -> AnnotatorImportResult:
    """Import attributes and submissions' statuses, exclude those who withdrew, and free their study slots."""
    policy_client = pull_study_responses(context)
    with context.store.transaction():
        result = import_attributes(context.store, source, mapping, only)
        replacements = exclude_withdrawn_participants(context.settings, context.store).values()
    result.withdrawn = len(replacements)
    result.replacements = ReplacementVotes(
        asked=sum(votes.asked for votes in replacements),
        beyond_budget=sum(votes.beyond_budget for votes in replacements),
    )
    context.store.create_change_snapshot()
    if policy_client:
        policy_client.push_policy()
    return result


def prepare_study_export(context: ProjectContext) -> None:
    """Pull the latest withdrawals, and warn about participants who may have withdrawn on the platform."""
    pull_study_responses(context)
    if context.store.invites.list_participants():
        study = build_study_progress(CampaignState.read(context.settings, context.store))
        if study and study.unknown_status:
            context.progress.say(describe_unknown_statuses(study))
