"""Deny requests by default, so that only the owner is an administrator.

In Label Studio Community, every member otherwise is one.
"""

import time
from collections.abc import Callable

from django.conf import settings
from django.http import JsonResponse
from django.shortcuts import redirect
from rest_framework.authtoken.models import Token

from hjd_al.backends.label_studio.server_app.authorization import check_access, redirect_to_stream
from hjd_al.backends.label_studio.server_app.injection import is_from_other_users_page
from hjd_al.backends.label_studio.server_app.responses import (
    DjangoRequest,
    DjangoResponse,
    HttpError,
    build_login_url,
    render_page,
)
from hjd_al.backends.label_studio.server_app.routes import (
    ANNOTATOR_ROUTES,
    ANONYMOUS_ROUTES,
    ASSET_ROUTES,
    BLOCKED_USER_ROUTES,
    OWNER_ROUTES,
    PUBLIC_ROUTES,
    Route,
)
from hjd_al.backends.label_studio.server_app.study_views import render_outcome_page
from hjd_al.backends.label_studio.server_app.task_leases import get_latest_submission

_CHECKED_AT_SESSION_KEY = "hjd_al_checked_at"
_SESSION_CHECK_INTERVAL_SECONDS = 300


class AccessControlMiddleware:
    def __init__(self, get_response: Callable[[DjangoRequest], DjangoResponse]) -> None:
        self.get_response = get_response

    def __call__(self, request: DjangoRequest) -> DjangoResponse:
        try:
            return self._handle_request(request)
        except HttpError as error:
            if _is_page_request(request):
                return render_page("notice", error.status, message=error, auto_refresh=error.auto_refresh)
            return JsonResponse({"detail": str(error), "message": str(error)}, status=error.status)

    def _handle_request(self, request: DjangoRequest) -> DjangoResponse:
        if (response := self._dispatch_route(PUBLIC_ROUTES, request)) is not None:
            return response
        if _is_owner(request):
            response = self._dispatch_route(OWNER_ROUTES, request)
            return self.get_response(request) if response is None else response
        if not request.user.is_authenticated:
            if (response := self._dispatch_route(ANONYMOUS_ROUTES, request)) is not None:
                return response
            if _is_page_request(request):
                return redirect(build_login_url(request))
            raise HttpError("You are not signed in.", 401)
        if (response := self._dispatch_route(BLOCKED_USER_ROUTES, request)) is not None:
            return response
        try:
            check_access(request)
        except HttpError:  # an excluded participant who has finished keeps their code
            submission = _is_page_request(request) and get_latest_submission(request.user.pk)
            if submission and submission.has_outcome and submission.external_id:
                return render_outcome_page(submission)
            raise
        if not _is_session_recently_checked(request):
            request.session[_CHECKED_AT_SESSION_KEY] = time.time()
        if (response := self._dispatch_route(ANNOTATOR_ROUTES, request)) is not None:
            return response
        if _is_page_request(request):
            return redirect_to_stream(request)
        raise HttpError("Annotators can only annotate.")

    def _dispatch_route(self, routes: list[Route], request: DjangoRequest) -> DjangoResponse | None:
        for route in routes:
            if (path_parameters := route.match_request(request.method, request.path_info)) is not None:
                return route.view(request, **path_parameters) if route.view else self.get_response(request)
        return None


class AnnotatorApiMiddleware(AccessControlMiddleware):
    """Handle annotators' API requests before the rest of Label Studio's middleware, which takes longer than they do.

    That middleware also expires and renews sessions, so a request passes through it every five minutes.
    """

    def __call__(self, request: DjangoRequest) -> DjangoResponse:
        is_annotator_request = (
            request.path_info.startswith(("/api/", "/hjd-al/api/"))
            and "Authorization" not in request.headers
            and _is_session_recently_checked(request)
            and request.user.is_authenticated
            and not (request.user.is_superuser or is_from_other_users_page(request))
        )
        return super().__call__(request) if is_annotator_request else self.get_response(request)


class SessionCookieMiddleware:
    """Remove the session cookie from assets and from refused background requests.

    Label Studio keeps the whole session in that cookie and sets it on every response, so a response that arrives
    after a sign-in would restore the signed-out session.
    """

    def __init__(self, get_response: Callable[[DjangoRequest], DjangoResponse]) -> None:
        self.get_response = get_response

    def __call__(self, request: DjangoRequest) -> DjangoResponse:
        response = self.get_response(request)
        is_asset = any(route.match_request(request.method, request.path_info) is not None for route in ASSET_ROUTES)
        if is_asset or (response.status_code == 401 and not _is_page_request(request)):
            response.cookies.pop(settings.SESSION_COOKIE_NAME, None)
        return response


def _is_session_recently_checked(request: DjangoRequest) -> bool:
    return bool(time.time() - request.session.get(_CHECKED_AT_SESSION_KEY, 0) < _SESSION_CHECK_INTERVAL_SECONDS)


def _is_owner(request: DjangoRequest) -> bool:
    """Return whether the owner sent `request`. Label Studio reads a legacy token only later, in its views."""
    scheme, _, key = request.headers.get("Authorization", "").partition(" ")
    if scheme.lower() == "token":
        return bool(Token.objects.filter(key=key, user__is_superuser=True).exists())
    return bool(request.user.is_superuser)


def _is_page_request(request: DjangoRequest) -> bool:
    """Return whether `request` expects HTML. The sign-up page's request for tips cannot handle HTML."""
    return not request.path_info.startswith(("/api/", "/hjd-al/api/", "/heidi-tips"))
