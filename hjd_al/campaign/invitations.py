"""Personal links and the paid study link. Both require the private server, which gets each change at once."""

from dataclasses import replace

from hjd_al.backends import open_backend
from hjd_al.backends.label_studio.backend import StudioBackend
from hjd_al.backends.label_studio.credentials import URL_VARIABLE, find_external_server
from hjd_al.backends.label_studio.policy_client import PolicyClient
from hjd_al.campaign.sync import pull_responses
from hjd_al.campaign_state import CampaignState
from hjd_al.errors import InputError
from hjd_al.runtime.context import ProjectContext
from hjd_al.schemas import Invitation
from hjd_al.storage import Store
from hjd_al.storage.invitations import Invite
from hjd_al.util.hashing import compute_digest
from hjd_al.util.text import normalize_text, replace_surrogates

_MAX_NAME_LENGTH = 200


def update_invitation(
    context: ProjectContext, name: str, vote_limit: int | None, *, guest: bool, revoke: bool
) -> Invitation:
    """Create, update or revoke the personal link for `name`.

    An existing link is retained, and omitted options keep their values. After a revocation, a new link is generated.
    """
    store = context.store
    name = normalize_text(replace_surrogates(name))
    if not 0 < len(name) <= _MAX_NAME_LENGTH or (vote_limit is not None and vote_limit < 1):
        raise InputError(f"Give a name of up to {_MAX_NAME_LENGTH} characters, and at least 1 vote.")
    if revoke and (vote_limit or guest):
        raise InputError("--revoke cannot go with --votes or --guest. Pass it alone.")
    # Revoking releases a guest's votes, so it must work after a move from the private server.
    is_local_change = revoke and name in store.invites.get_all() and _uses_other_backend(context)
    policy_client = None if is_local_change else connect_policy_client(context)
    invite = _build_revoked_invite(store, name) if revoke else _build_active_invite(store, name, vote_limit, guest)
    CampaignState.read(context.settings, store).save_invite(invite)
    store.create_change_snapshot()
    link = None
    if policy_client:
        policy_client.push_policy()
        link = None if revoke else policy_client.build_personal_link(invite)
    return Invitation(name=name, link=link, votes=invite.max_votes, guest=invite.guest)


def publish_study_link(context: ProjectContext, *, preview: bool) -> str:
    policy_client = connect_policy_client(context)
    if (link := policy_client.build_preview_link() if preview else policy_client.build_study_link()) is None:
        raise InputError("No study is open. Set places, consent, and code or redirect under [crowd] in hjd-al.toml.")
    policy_client.push_policy()
    return link


def connect_policy_client(context: ProjectContext) -> PolicyClient:
    """Return the private server's policy client, after a pull that updates the budget and the participants."""
    if find_external_server():
        raise InputError(
            f"Only the private server has personal links and paid studies. Unset {URL_VARIABLE}, "
            "and run `hjd-al studio`."
        )
    backend = StudioBackend(context.settings, context.store, context.directory)
    backend.ensure_project()
    assert backend.policy_client is not None
    pull_responses(context.settings, context.store, backend.fetch_tasks())
    return backend.policy_client


def _uses_other_backend(context: ProjectContext) -> bool:
    """Return whether the campaign runs on a backend other than the private server."""
    return not (
        uses_private_server(context)
        or open_backend(context.settings, context.store, context.directory).is_campaign_missing()
    )


def uses_private_server(context: ProjectContext) -> bool:
    return context.settings.board.kind == "studio" and not find_external_server()


def _build_active_invite(store: Store, name: str, vote_limit: int | None, guest: bool) -> Invite:
    existing = store.invites.get_all().get(name)
    if compute_digest(name) in store.invites.get_erased_name_digests():
        raise InputError(f"{name!r} was erased, so no answer under that name is kept. Choose another name.")
    if any(participant.id.casefold() == name for participant in store.invites.list_participants()):
        raise InputError(f"{name!r} is a participant of the paid study, and comes in by its link. Choose another name.")
    is_registered = existing or any(annotator.name == name for annotator in store.annotators.list_all())
    if guest and is_registered and not (existing and existing.guest):
        raise InputError(f"{name!r} is on the team, and a guest must be a new person. Choose another name.")
    if existing is None:
        if guest and not vote_limit:
            raise InputError("A guest needs a number of votes, which the budget sets aside. Add --votes 10.")
        return Invite(name, vote_limit, guest)
    return (
        Invite(name, vote_limit or existing.max_votes, existing.guest)
        if existing.revoked
        else replace(existing, max_votes=vote_limit or existing.max_votes)
    )


def _build_revoked_invite(store: Store, name: str) -> Invite:
    """Return a revoked invite for `name`, who may also be an annotator who signed up through the shared link."""
    existing = store.invites.get_all().get(name)
    if existing is None and not any(annotator.name == name for annotator in store.annotators.list_all()):
        invited_names = ", ".join(store.invites.get_all()) or "nobody"
        raise InputError(f"{name!r} has no link and has not answered. Links were given to: {invited_names}.")
    return replace(existing or Invite(name), revoked=True)
