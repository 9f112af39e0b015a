"""The pages of a paid study: consent, preview, withdrawal and completion."""

import re
import secrets
from collections.abc import Callable
from urllib.parse import quote

from django.db import transaction
from django.shortcuts import redirect
from users.models import User

from hjd_al.backends.label_studio.server_app import paths, submissions
from hjd_al.backends.label_studio.server_app.authorization import (
    ACCESS_REVOKED_MESSAGE,
    has_valid_key,
    is_blocked,
    list_campaigns,
)
from hjd_al.backends.label_studio.server_app.models import Campaign, Submission
from hjd_al.backends.label_studio.server_app.policy import StudyPolicy
from hjd_al.backends.label_studio.server_app.responses import (
    DjangoRequest,
    DjangoResponse,
    HttpError,
    build_path,
    build_stream_path,
    get_or_create_user,
    render_page,
    start_session,
)
from hjd_al.backends.label_studio.server_app.task_leases import AnnotatorContext, get_latest_submission
from hjd_al.backends.label_studio.server_app.write_lock import lock_exclusively

_ID_PATTERN = r"[A-Za-z0-9][A-Za-z0-9_.-]{0,99}"
_SUBMISSION_SESSION_KEY = "hjd_al_submission"
_CLOSED_MESSAGE = "This study is closed, or its link is cut short. Please return the study."


def handle_study_link(request: DjangoRequest) -> DjangoResponse:
    """Ask for consent to a new submission, or resume the participant's submission to the link's study."""
    campaign, study = _find_study(request, lambda study: study.key_digest)
    if not (external_id := _read_id(request, study.settings.id_parameter)):
        raise HttpError("This link lacks your participant id. Open the study from the site that offered it.", 400)
    name = external_id.casefold()
    ids = {
        "study_id": _read_id(request, paths.STUDY_PARAMETER),
        "session_id": _read_id(request, paths.SESSION_PARAMETER),
    }
    consent = request.POST.get("consent")
    with lock_exclusively():
        user = User.objects.filter(email=name).first()
        history = list(Submission.objects.filter(user_id=user.pk).order_by("pk")) if user else []
        if name in campaign.policy.links or (user and not (history and history[-1].project_id == campaign.project_id)):
            raise HttpError("This participant id cannot be used here. Please return the study.")
        if submission := _find_submission(history, **ids):
            return _resume_submission(request, user, submission, is_latest=submission == history[-1])
        if is_blocked(request, name):
            raise HttpError(ACCESS_REVOKED_MESSAGE)
        if consent == "no":
            return render_page("declined", has_earlier_submission=bool(history))
        if not study.settings.places:
            raise HttpError(_CLOSED_MESSAGE)
        # Before consent, a trial registration that is rolled back ensures that a slot and a quota are free.
        user = user or (get_or_create_user(name) if consent == "yes" else User(pk=0, email=name))
        annotator = AnnotatorContext(user, campaign.project_id)
        about = _read_attributes(request, study)
        submissions.reserve_first_quota(annotator, study, external_id=external_id, about=about, **ids)
        if consent != "yes":
            transaction.set_rollback(True)
            return _render_consent_page(study)
        start_session(request, user)
    return redirect(build_stream_path(campaign.project_id))


def handle_preview_link(request: DjangoRequest) -> DjangoResponse:
    """Show the study as a participant sees it. A preview stores no vote and takes no slot."""
    campaign, study = _find_study(request, lambda study: study.preview_key_digest)
    if (consent := request.POST.get("consent")) != "yes":
        return render_page("declined") if consent == "no" else _render_consent_page(study, is_preview=True)
    with lock_exclusively():
        previous = request.user.is_authenticated and get_latest_submission(request.user.pk)
        user = request.user if previous and previous.preview else get_or_create_user(f"preview {secrets.token_hex(4)}")
        submissions.create_preview(AnnotatorContext(user, campaign.project_id), study)
        start_session(request, user)
    return redirect(build_stream_path(campaign.project_id))


def handle_withdrawal(request: DjangoRequest) -> DjangoResponse:
    """Ask a participant to confirm that they withdraw, and record it. An excluded participant can withdraw too."""
    with lock_exclusively():
        history = Submission.objects.filter(user_id=request.user.pk).exclude(external_id="").order_by("pk")
        if not (
            submission := history.filter(pk=request.session.get(_SUBMISSION_SESSION_KEY)).first() or history.last()
        ):
            raise HttpError("Only a participant of a paid study can withdraw here.")
        if request.POST.get("withdraw") == "yes":
            submissions.withdraw_submission(submission)
    if submission.withdrawn:
        return render_outcome_page(submission)
    return render_page("withdrawal", stream_path=build_stream_path(submission.project_id))


def render_outcome_page(submission: Submission) -> DjangoResponse:
    """Return the completion page, redirect or withdrawal notice of a submission that is finished or withdrawn."""
    redirect_url = submission.redirect.replace("{id}", quote(submission.external_id))
    if redirect_url and not (submission.code or submission.withdrawn or submission.preview):
        return redirect(redirect_url)
    return render_page(
        "completion",
        submission=submission,
        redirect_url=redirect_url,
        withdrawal_path=build_path(paths.WITHDRAWAL_PATH),
    )


def _find_study(request: DjangoRequest, get_key_digest: Callable[[StudyPolicy], str]) -> tuple[Campaign, StudyPolicy]:
    for campaign in list_campaigns(request):
        if (study := campaign.policy.study) and has_valid_key(request, get_key_digest(study)):
            return campaign, study
    raise HttpError(_CLOSED_MESSAGE)


def _read_id(request: DjangoRequest, parameter: str) -> str:
    """Return the value of the query's `parameter`, or "" if it is absent, invalid or still a placeholder."""
    value: str = request.GET.get(parameter, "")
    return value if re.fullmatch(_ID_PATTERN, value) else ""


def _read_attributes(request: DjangoRequest, study: StudyPolicy) -> dict[str, str]:
    answers = {question: request.POST.get(f"about-{question.name}") for question in study.settings.questions}
    return {question.name: answer for question, answer in answers.items() if answer in question.choices}


def _find_submission(history: list[Submission], study_id: str, session_id: str) -> Submission | None:
    """Return the submission to `study_id` in a participant's `history`, or the latest one if `study_id` is empty."""
    if not (history and study_id):
        return history[-1] if history else None
    if submission := next((submission for submission in history if submission.study_id == study_id), None):
        return submission
    latest = history[-1]
    if latest.study_id or latest.has_outcome:
        return None
    latest.study_id = study_id  # it was started through a link without ids
    latest.session_id = session_id
    latest.save()
    return latest


def _resume_submission(
    request: DjangoRequest, user: User, submission: Submission, *, is_latest: bool
) -> DjangoResponse:
    start_session(request, user)
    request.session[_SUBMISSION_SESSION_KEY] = submission.pk
    if request.POST.get("consent") == "no":  # on a consent form that was left open in another tab
        return redirect(build_path(paths.WITHDRAWAL_PATH))
    if is_latest:
        return redirect(build_stream_path(submission.project_id))
    if submission.has_outcome:
        return render_outcome_page(submission)
    raise HttpError(submissions.ENDED_MESSAGE)


def _render_consent_page(study: StudyPolicy, *, is_preview: bool = False) -> DjangoResponse:
    page_count = study.settings.items + len(study.checks)
    return render_page("consent", study=study.settings, page_count=page_count, is_preview=is_preview)
