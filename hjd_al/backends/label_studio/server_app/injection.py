"""Inject scripts and a style sheet into Label Studio's pages, for what a labeling config cannot fix."""

from collections.abc import Callable
from functools import cache
from importlib.resources import files

from django.http import JsonResponse
from django.utils.crypto import salted_hmac
from django.utils.html import json_script

from hjd_al.backends.label_studio.server_app.responses import DjangoRequest, DjangoResponse

_USER_HEADER = "X-Hjd-Person"
_PAGE_SIGNATURE = b"/react-app/main.css"


class InjectionMiddleware:
    def __init__(self, get_response: Callable[[DjangoRequest], DjangoResponse]) -> None:
        self.get_response = get_response

    def __call__(self, request: DjangoRequest) -> DjangoResponse:
        if is_from_other_users_page(request):
            return JsonResponse({"detail": "The person who opened this page is no longer signed in."}, status=401)
        response = self.get_response(request)
        is_html = not response.streaming and response.get("Content-Type", "").startswith("text/html")
        if is_html and _PAGE_SIGNATURE in response.content:
            _append_to_head(response, f"<style>{_read_asset('injected.css')}</style>")
            inject_script(request, response, "injected.js")
        return response


def is_from_other_users_page(request: DjangoRequest) -> bool:
    """Another user may sign in while a page has an unsent answer, which must not become their vote."""
    return _USER_HEADER in request.headers and request.headers[_USER_HEADER] != _hash_user_id(request)


def inject_script(request: DjangoRequest, response: DjangoResponse, file_name: str) -> None:
    """Append this package's script `file_name` to the page's head. Scripts run in the order of injection."""
    attributes = f'nonce="{getattr(request, "csp_nonce", "")}" data-user-hash="{_hash_user_id(request)}"'
    _append_to_head(response, f"<script {attributes}>{_read_asset(file_name)}</script>")


def inject_data(response: DjangoResponse, element_id: str, value: object) -> None:
    _append_to_head(response, json_script(value, element_id))


def _append_to_head(response: DjangoResponse, markup: str) -> None:
    response.content = response.content.replace(b"</head>", f"{markup}</head>".encode(), 1)


@cache
def _read_asset(file_name: str) -> str:
    return files(__package__).joinpath(file_name).read_text(encoding="utf-8")


def _hash_user_id(request: DjangoRequest) -> str:
    """Return an HMAC of the user id. Unlike the id, it differs between two servers that reuse one port."""
    return str(salted_hmac("hjd-al page", str(request.user.pk)).hexdigest())
