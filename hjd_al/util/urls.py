"""Validation of server URLs that users provide."""

import re
from ipaddress import ip_address
from urllib.parse import urlsplit
lazy import socket


def is_valid_server_url(url: str) -> bool:
    """Return whether `url` is http or https, with a usable port and without a user name or password."""
    try:
        parts = urlsplit(url)
        return (
            parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0 and "@" not in parts.netloc
        )
    except ValueError:
        return False


def is_loopback_url(url: str) -> bool:
    """Return whether `url` refers to the local host.

    Requests to it must bypass any proxy in the environment, which would see the texts and the token.
    """
    host = urlsplit(url).hostname or ""
    try:
        # inet_aton expands short forms such as 127.1. Neither function resolves a name.
        address = ip_address(socket.inet_aton(host) if re.fullmatch(r"[0-9.]+", host) else host)
    except OSError, ValueError:
        return host.removesuffix(".") == "localhost"
    return address.is_loopback or address.is_unspecified
