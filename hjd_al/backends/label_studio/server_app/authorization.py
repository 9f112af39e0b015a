"""Authenticate personal links, and authorize users for projects."""

import secrets

from django.shortcuts import redirect
from projects.models import Project

from hjd_al.backends.label_studio.server_app.models import Campaign, Submission
from hjd_al.backends.label_studio.server_app.paths import KEY_PARAMETER
from hjd_al.backends.label_studio.server_app.responses import (
    DjangoRequest,
    DjangoResponse,
    HttpError,
    build_login_url,
    build_stream_path,
    get_or_create_user,
    render_page,
    start_session,
)
from hjd_al.backends.label_studio.server_app.sql import fetch_rows
from hjd_al.backends.label_studio.server_app.task_leases import AnnotatorContext, get_latest_submission
from hjd_al.backends.label_studio.server_app.write_lock import lock_exclusively
from hjd_al.util.hashing import compute_digest

ERASED_PREFIX = "erased "
ACCESS_REVOKED_MESSAGE = "Your access has ended. If you did not expect that, ask the person who invited you."
_LINK_SESSION_KEY = "hjd_al_link"
_PROJECT_SESSION_KEY = "hjd_al_stream"
_REQUESTED_PROJECT_KEY = "hjd_al_requested_project"


def list_campaigns(request: DjangoRequest) -> list[Campaign]:
    """Return the campaigns whose project exists, newest first. There are several only after a move."""
    if not hasattr(request, "hjd_al_campaigns"):
        query = """SELECT project_id, rules_json FROM hjd_al_gate_campaign
                   WHERE project_id IN (SELECT id FROM project WHERE deleted_at IS NULL) ORDER BY project_id DESC"""
        request.hjd_al_campaigns = [Campaign(*row) for row in fetch_rows(query)]
    return list(request.hjd_al_campaigns)


def has_valid_key(request: DjangoRequest, key_digest: str) -> bool:
    return secrets.compare_digest(compute_digest(request.GET.get(KEY_PARAMETER, "")), key_digest)


def is_blocked(request: DjangoRequest, name: str) -> bool:
    return name.startswith(ERASED_PREFIX) or any(
        name in campaign.policy.barred or compute_digest(name) in campaign.policy.erased
        for campaign in list_campaigns(request)
    )


def render_sign_in_prompt(request: DjangoRequest, project_id: int) -> DjangoResponse:
    """Handle a labeling or review link that is opened without a session.

    The prompt mentions personal links, if any exist, because their users have no password.
    """
    if not any(campaign.policy.links for campaign in list_campaigns(request)):
        return redirect(build_login_url(request))
    request.session[_REQUESTED_PROJECT_KEY] = project_id
    return render_page("sign_in", 401, login_url=build_login_url(request))


def handle_personal_link(request: DjangoRequest) -> DjangoResponse:
    """Sign in the link's user, and redirect to the project from `render_sign_in_prompt` or to their campaign."""
    requested_project_id = request.session.get(_REQUESTED_PROJECT_KEY)  # signing in clears the session
    for campaign in list_campaigns(request):
        for name, link in campaign.policy.links.items():
            if has_valid_key(request, link.key_digest) and not is_blocked(request, name):
                with lock_exclusively():
                    start_session(request, get_or_create_user(name))
                request.session[_LINK_SESSION_KEY] = link.key_digest
                return redirect(build_stream_path(requested_project_id or campaign.project_id))
    raise HttpError("This link does not work. It may be cut short or withdrawn, so ask for a new one.")


def check_access(request: DjangoRequest) -> None:
    """Raise `HttpError` if the user is blocked or removed, or if the session's link is revoked.

    A session ends with the link that started it, even if the user has received a new link since.
    """
    name = request.user.email
    key_digest = request.session.get(_LINK_SESSION_KEY)
    links = (campaign.policy.links.get(name) for campaign in list_campaigns(request))
    is_link_revoked = key_digest and not any(link and link.key_digest == key_digest for link in links)
    membership_query = "SELECT 1 FROM organizations_organizationmember WHERE user_id = %s AND deleted_at IS NULL"
    is_removed_member = not fetch_rows(membership_query, request.user.pk)
    if is_blocked(request, name) or is_link_revoked or is_removed_member:
        raise HttpError(ACCESS_REVOKED_MESSAGE)


def authorize_annotator(request: DjangoRequest, project_id: int | str | None) -> AnnotatorContext:
    """Return the user's context in `project_id`, or raise `HttpError`.

    Team members may also enter the review project. Guests and participants are restricted to their assigned project.
    """
    annotator = AnnotatorContext(request.user, int(project_id or 0) if str(project_id).isdecimal() else 0)
    assigned_project_id = _get_assigned_project_id(request, annotator.submission)
    is_campaign = any(campaign.project_id == annotator.project_id for campaign in list_campaigns(request))
    project_exists = is_campaign or Project.objects.filter(pk=annotator.project_id).exists()
    if not project_exists or assigned_project_id not in (None, annotator.project_id):
        raise HttpError("Annotators can only answer their own items.")
    return annotator


def save_current_project(request: DjangoRequest, project_id: int) -> None:
    request.session[_PROJECT_SESSION_KEY] = project_id


def redirect_to_stream(request: DjangoRequest) -> DjangoResponse:
    """Redirect to the user's labeling stream. This is the fallback for every page without a route."""
    preferred_ids = [
        request.session.get(_PROJECT_SESSION_KEY),
        *(campaign.project_id for campaign in list_campaigns(request)),
    ]
    project_ids = list(Project.objects.order_by("pk").values_list("pk", flat=True))
    assigned_project_id = _get_assigned_project_id(request, get_latest_submission(request.user.pk))
    for project_id in [assigned_project_id] if assigned_project_id else [*preferred_ids, *project_ids]:
        if project_id in project_ids:
            return redirect(build_stream_path(project_id))
    raise HttpError("There is nothing to annotate here at present.", 404)


def _get_assigned_project_id(request: DjangoRequest, submission: Submission | None) -> int | None:
    if submission:
        return int(submission.project_id)
    return next((c.project_id for c in list_campaigns(request) if request.user.email in c.policy.guests), None)
