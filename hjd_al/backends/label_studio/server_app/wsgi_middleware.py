"""WSGI middleware that runs before Django. It imports no Django, so it can be tested without a server."""

import json
import secrets
from collections.abc import Iterable
from typing import Any
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

MAX_BODY_BYTES = 1_000_000


def limit_body_size(application: WSGIApplication, owner_token: str) -> WSGIApplication:
    """Reject a body over `MAX_BODY_BYTES` without reading it, unless the request has `owner_token`.

    Django reads no more than Content-Length, and nothing without that header.
    """

    def handle_request(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        if int(environ.get("CONTENT_LENGTH") or 0) <= MAX_BODY_BYTES or secrets.compare_digest(
            environ.get("HTTP_AUTHORIZATION", "").encode(), f"Token {owner_token}".encode()
        ):
            return application(environ, start_response)
        body = json.dumps(dict.fromkeys(("detail", "message"), "This request is larger than 1 MB.")).encode()
        start_response(
            "413 Content Too Large", [("Content-Type", "application/json"), ("Content-Length", str(len(body)))]
        )
        return [body]

    return handle_request


def add_response_header(application: WSGIApplication, name: str, value: str) -> WSGIApplication:
    def handle_request(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        def start_with_header(status: str, headers: list[tuple[str, str]], exc_info: Any = None, /) -> Any:
            return start_response(status, [*headers, (name, value)], exc_info)

        return application(environ, start_with_header)

    return handle_request
