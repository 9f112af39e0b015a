"""Views for Label Studio's labeling page and the API requests that it makes while loading.

The page is also the task table, so it requests all users, tasks and filters. These views return none of them.
"""

from typing import Any

from data_manager.views import task_page
from django.http import JsonResponse
from django.shortcuts import redirect
from projects.models import Project

from hjd_al.backends.label_studio.server_app import study_views, submissions
from hjd_al.backends.label_studio.server_app.annotation_views import PROGRESS_KEY, build_config_version_header
from hjd_al.backends.label_studio.server_app.authorization import (
    authorize_annotator,
    redirect_to_stream,
    save_current_project,
)
from hjd_al.backends.label_studio.server_app.injection import inject_data, inject_script
from hjd_al.backends.label_studio.server_app.models import Submission
from hjd_al.backends.label_studio.server_app.responses import (
    DjangoRequest,
    DjangoResponse,
    HttpError,
    build_stream_path,
)
from hjd_al.backends.label_studio.server_app.task_leases import AnnotatorContext
from hjd_al.backends.label_studio.server_app.write_lock import lock_user

_TASK_COLUMNS = [  # the frontend drops task fields that have no column
    {"id": "id", "title": "ID", "type": "Number", "target": "tasks"},
    {"id": "data", "title": "data", "type": "List", "target": "tasks", "children": []},
]
CONSTANT_RESPONSES: dict[str, object] = {
    "api/version": {"edition": "Community"},
    "api/ml": [],
    "api/dm/actions": [],
    "api/label_links": {"count": 0, "results": []},
    "api/tasks": {"total": 0, "tasks": []},
    "api/dm/columns": {"columns": _TASK_COLUMNS},
}
_PROJECT_COLUMNS = (
    *("id", "title", "label_config", "expert_instruction", "show_instruction", "show_skip_button", "skip_queue"),
    *("enable_empty_annotation", "show_annotation_history", "show_collab_predictions"),
)
# Replaces Label Studio's counter, which counts viewed items, and whose task id would reveal an attention check.
_PROGRESS_MARKUP = f"""<Style>
  .lsf-current-task__task-id {{ display: none; }}
  .hjd .hjd-progress * {{ padding-top: 0.5rem; font-size: 0.95rem; text-align: center; }}
</Style><View className="hjd-progress"><Header value="${PROGRESS_KEY}"/></View>"""
_DEFAULT_TAB = {"title": "Default", "type": "list", "target": "tasks", "filters": {"conjunction": "and", "items": []}}


def render_labeling_page(request: DjangoRequest, project_id: int) -> DjangoResponse:
    try:
        annotator = authorize_annotator(request, project_id)
    except HttpError:
        return redirect_to_stream(request)
    if "labeling" not in request.GET or "task" in request.GET:
        return redirect(build_stream_path(project_id))
    if annotator.submission and (submission := _refresh_submission(request, project_id=project_id)).has_outcome:
        return study_views.render_outcome_page(submission)
    save_current_project(request, project_id)
    response = task_page(request, project_id)
    inject_data(response, "hjd-preloaded", _build_preloaded_responses(annotator))
    inject_script(request, response, "navigation_guard.js")
    if annotator.submission:
        inject_script(request, response, "withdrawal_link.js")
    response["Cache-Control"] = "no-store"
    return response


def serve_project(request: DjangoRequest, project_id: int | None = None) -> DjangoResponse:
    annotator = authorize_annotator(request, project_id or request.GET.get("project"))
    return JsonResponse(_serialize_project(annotator), headers=build_config_version_header(annotator.project_id))


def serve_current_user(request: DjangoRequest) -> DjangoResponse:
    return JsonResponse(_serialize_current_user(request.user))


def list_users(request: DjangoRequest) -> DjangoResponse:
    return JsonResponse([_serialize_user(request.user)], safe=False)


def serve_tabs(request: DjangoRequest, tab_id: int | None = None) -> DjangoResponse:
    """Return the default tab and store nothing, so that one user's filters never affect another."""
    tab = _serialize_tab(authorize_annotator(request, request.GET.get("project")).project_id)
    return JsonResponse([tab] if request.method == "GET" and tab_id is None else tab, safe=False)


def serve_constant(request: DjangoRequest, body: object) -> DjangoResponse:
    return JsonResponse(body, safe=False)


@lock_user
def _refresh_submission(request: DjangoRequest, project_id: int) -> Submission:
    """Reserve the participant's quota, and return their submission."""
    annotator = authorize_annotator(request, project_id)
    assert annotator.submission is not None
    if not annotator.submission.has_outcome:
        submissions.reserve_quota(annotator, annotator.submission)
    return annotator.submission


def _build_preloaded_responses(annotator: AnnotatorContext) -> dict[str, object]:
    """Return the responses that do not change while the page is open. Each would cost it a round trip."""
    headers = build_config_version_header(annotator.project_id)  # first: if the config changes now, the page reloads
    project = _serialize_project(annotator)
    bodies = CONSTANT_RESPONSES | {
        f"api/projects/{annotator.project_id}": project,
        "api/dm/project": project,
        "api/dm/views": [_serialize_tab(annotator.project_id)],
        "api/current-user/whoami": _serialize_current_user(annotator.user),
        "api/users": [_serialize_user(annotator.user)],
    }
    return {"headers": headers, "bodies": bodies}


def _serialize_project(annotator: AnnotatorContext) -> dict[str, Any]:
    project: dict[str, Any] = Project.objects.values(*_PROJECT_COLUMNS).get(pk=annotator.project_id)
    if annotator.submission:
        opening_tag, bracket, remainder = project["label_config"].partition(">")
        project["label_config"] = opening_tag + bracket + _PROGRESS_MARKUP + remainder
    # Constant counts: the page reloads its table when they change, and offers an import at 0 tasks.
    counts = {"task_count": 1, "task_number": 1, "annotation_count": 0, "num_tasks_with_annotations": 0}
    return project | counts | {"config_has_control_tags": True}


def _serialize_tab(project_id: int) -> dict[str, Any]:
    return {"id": 1, "data": _DEFAULT_TAB, "project": project_id}


def _serialize_current_user(user: Any) -> dict[str, Any]:
    return _serialize_user(user) | {"permissions": [], "custom_hotkeys": {}}


def _serialize_user(user: Any) -> dict[str, Any]:
    field_names = ("id", "email", "username", "first_name", "last_name", "last_activity")
    return {name: getattr(user, name) for name in field_names} | {"initials": user.get_initials(), "avatar": None}
