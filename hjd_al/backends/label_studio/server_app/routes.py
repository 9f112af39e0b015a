"""Allowlist of routes for everyone but the owner. An unlisted request never reaches Label Studio."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial

from hjd_al.backends.label_studio.server_app import (
    admin_api,
    annotation_views,
    authorization,
    labeling_views,
    paths,
    study_views,
)
from hjd_al.backends.label_studio.server_app.responses import DjangoResponse


@dataclass(frozen=True)
class Route:
    methods: str
    path: str  # a regular expression; {name} matches an integer that is passed to the view
    view: Callable[..., DjangoResponse] | None = None  # None passes the request to Label Studio

    def match_request(self, method: str, path: str) -> dict[str, int] | None:
        match = self._pattern.fullmatch(path) if method in self.methods.split() else None
        return {name: int(value) for name, value in match.groupdict().items()} if match else None

    @cached_property
    def _pattern(self) -> re.Pattern[str]:
        pattern = re.sub(r"\{(\w+)}", r"(?P<\1>[0-9]{1,10})", self.path)
        return re.compile(f"/{pattern}/?")


ASSET_ROUTES = [
    Route("GET HEAD", r"(?:static|react-app)/.+\.\w+"),
    Route("GET HEAD", r"(?:favicon\.ico|sw\.js|sw-fallback\.js|health)"),
]
PUBLIC_ROUTES = [
    *ASSET_ROUTES,
    Route("GET POST", "user/(?:login|signup)"),
    Route("GET", "logout"),
    Route("POST", "api/token/refresh"),  # authenticates the owner's personal token
    Route("GET", paths.JOIN_PATH, authorization.handle_personal_link),
    Route("GET POST", paths.STUDY_PATH, study_views.handle_study_link),
    Route("GET POST", paths.PREVIEW_PATH, study_views.handle_preview_link),
]
_LABELING_PAGE = "projects/{project_id}/data"
ANONYMOUS_ROUTES = [Route("GET", _LABELING_PAGE, authorization.render_sign_in_prompt)]
BLOCKED_USER_ROUTES = [Route("GET POST", paths.WITHDRAWAL_PATH, study_views.handle_withdrawal)]  # and for all others
ANNOTATOR_ROUTES = [
    Route("GET", _LABELING_PAGE, labeling_views.render_labeling_page),
    Route("GET", "api/projects/{project_id}", labeling_views.serve_project),
    Route("GET", "api/dm/project", labeling_views.serve_project),
    Route("GET", "api/current-user/whoami", labeling_views.serve_current_user),
    Route("GET", "api/users", labeling_views.list_users),
    Route("GET POST", "api/dm/views", labeling_views.serve_tabs),
    Route("GET PATCH", "api/dm/views/{tab_id}", labeling_views.serve_tabs),
    *(
        Route("GET", path, partial(labeling_views.serve_constant, body=body))
        for path, body in labeling_views.CONSTANT_RESPONSES.items()
    ),
    Route("POST", "api/dm/actions", annotation_views.serve_next_task),
    Route("GET", "api/projects/{project_id}/label-stream-history", annotation_views.list_annotation_history),
    Route("POST", paths.ACTIVITY_PATH + "/{project_id}", annotation_views.record_activity),
    Route("GET", "api/tasks/{task_id}", annotation_views.serve_task),
    Route("POST", "api/tasks/{task_id}/annotations", annotation_views.create_annotation),
    Route("PATCH", "api/annotations/{annotation_id}", annotation_views.update_annotation),
    Route("DELETE", "api/annotations/{annotation_id}", annotation_views.cancel_skip),
    Route("POST", "api/tasks/{task_id}/drafts", annotation_views.save_draft),
    Route("POST", "api/tasks/{task_id}/annotations/{annotation_id}/drafts", annotation_views.discard_draft),
    Route("PATCH", "api/drafts/{task_id}", annotation_views.save_draft),
    Route("DELETE", "api/drafts/{task_id}", annotation_views.delete_draft),
]
OWNER_ROUTES = [
    Route("PUT", paths.POLICY_PATH + "/{project_id}", admin_api.update_policy),
    Route("GET", paths.PARTICIPANTS_PATH + "/{project_id}", admin_api.list_participants),
    Route("GET", paths.TASKS_PATH + "/{project_id}", admin_api.list_tasks),
    Route("GET", paths.TASK_COUNT_PATH + "/{project_id}", admin_api.count_tasks),
    Route("GET", paths.EMAILS_PATH, admin_api.list_emails),
]
