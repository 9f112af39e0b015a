"""Helpers for the app's views: errors, page rendering and sign-in."""

from typing import Any
from urllib.parse import urlencode

from django.conf import settings
from django.shortcuts import render
from organizations.models import Organization
from users.functions import login
from users.models import User

# Django has no type information.
type DjangoRequest = Any
type DjangoResponse = Any


class HttpError(Exception):
    """An error that the middleware returns to the user with `status`, as an HTML page or as JSON."""

    def __init__(self, message: str, status: int = 403, *, auto_refresh: bool = False) -> None:
        super().__init__(message)
        self.status = status
        self.auto_refresh = auto_refresh


def build_path(path: str) -> str:
    return f"{settings.FORCE_SCRIPT_NAME or ''}/{path}"


def build_stream_path(project_id: int) -> str:
    return build_path(f"projects/{project_id}/data?labeling=1")


def build_login_url(request: DjangoRequest) -> str:
    """Return the URL of the password form, which redirects back to `request`."""
    return build_path(f"user/login/?{urlencode({'next': request.get_full_path()})}")


def render_page(template: str, status: int = 200, **context: Any) -> DjangoResponse:
    # Without a request, Label Studio's context processor does not run. It evaluates every feature flag.
    response = render(None, f"access_control/{template}.html", context, status=status)
    response["Cache-Control"] = "no-store"
    return response


def get_or_create_user(name: str) -> Any:
    """Return the user whose email is `name`. A missing user is created without a password."""
    if user := User.objects.filter(email=name).first():
        if user.is_superuser:
            raise HttpError("This link has the name of the server's owner. Ask for a link with another name.")
        return user
    organization = Organization.objects.first()
    user = User.objects.create_user(email=name, active_organization=organization)
    organization.add_user(user)
    return user


def start_session(request: DjangoRequest, user: Any) -> None:
    request.session.flush()  # Django's later flush would drop the login time that Label Studio stores
    login(request, user, backend="django.contrib.auth.backends.ModelBackend")
