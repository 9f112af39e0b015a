"""Resolve the URL and the API token of a project's Label Studio server."""

import json
import os
import re
import secrets
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

from hjd_al.errors import StudioError
from hjd_al.storage.backend_bindings import BackendBinding
from hjd_al.util.atomic import replace_atomically
from hjd_al.util.urls import is_valid_server_url

URL_VARIABLE = "LABEL_STUDIO_URL"
KEY_VARIABLE = "LABEL_STUDIO_API_KEY"
CREDENTIALS_FILE = "credentials.json"


@dataclass(frozen=True)
class ServerConnection:
    url: str  # for API requests from hjd-al
    public_url: str  # for annotators' links
    token: str = field(repr=False)
    is_private: bool


@dataclass(frozen=True)
class Credentials:
    """The private server's addresses and its owner's secrets. The field names are the keys of the stored JSON."""

    url: str = ""
    public_url: str = ""
    host: str = ""  # the address that the server listens on
    proxy_url: str = ""  # the value of --public-url
    email: str = "owner@example.com"
    password: str = field(default_factory=lambda: secrets.token_urlsafe(18), repr=False)
    token: str = field(default_factory=lambda: secrets.token_hex(20), repr=False)

    @classmethod
    def read_file(cls, studio_directory: Path) -> Credentials | None:
        path = studio_directory / CREDENTIALS_FILE
        if not path.exists():
            return None
        try:
            values = cls().to_dict() | json.loads(path.read_text(encoding="utf-8"))
            credentials = cls(
                url=values.pop("url"),
                public_url=values.pop("public_url"),
                host=values.pop("host"),
                proxy_url=values.pop("proxy_url"),
                email=values.pop("email"),
                password=values.pop("password"),
                token=values.pop("token"),
            )
            if values:  # a misspelt "token" must not be replaced by a random one
                raise ValueError(f"unknown keys: {sorted(values)}")
            return credentials
        except (ValueError, TypeError) as error:
            raise StudioError(f"{path} is damaged. Restore it from a backup, or undo the edit.") from error

    def write_file(self, studio_directory: Path) -> None:
        studio_directory.mkdir(mode=0o700, exist_ok=True)
        with replace_atomically(studio_directory / CREDENTIALS_FILE) as temporary_path:
            temporary_path.touch(mode=0o600)
            temporary_path.write_text(json.dumps(self.to_dict(), indent=2), encoding="utf-8")

    def to_dict(self) -> dict[str, str]:
        """The keys are the format of credentials.json, and do not follow the attribute names."""
        return {
            "url": self.url,
            "public_url": self.public_url,
            "host": self.host,
            "proxy_url": self.proxy_url,
            "email": self.email,
            "password": self.password,
            "token": self.token,
        }

    @property
    def connection(self) -> ServerConnection:
        return ServerConnection(self.url, self.public_url, self.token, is_private=True)


def find_external_server() -> ServerConnection | None:
    """Return the connection that the environment variables define, or None if the URL variable is unset."""
    url, token = (os.environ.get(name, "").strip() for name in (URL_VARIABLE, KEY_VARIABLE))
    if not url:
        return None
    if not re.fullmatch(r"[!-~]+", token):
        raise StudioError(f"{URL_VARIABLE} is set, so set {KEY_VARIABLE} to your token from Account & Settings there.")
    base_url = parse_base_url(url, URL_VARIABLE)
    return ServerConnection(base_url, base_url, token, is_private=False)


def resolve_server(studio_directory: Path) -> ServerConnection:
    if connection := find_external_server():
        return connection
    if credentials := Credentials.read_file(studio_directory):
        return credentials.connection
    raise StudioError(
        "This project has no Label Studio yet. Run `hjd-al studio` in another terminal, "
        f"or set {URL_VARIABLE} and {KEY_VARIABLE} to use an existing server."
    )


def parse_base_url(url: str, source_name: str) -> str:
    """Return the server's base URL from `url`, which may be any page's URL copied from a browser.

    `source_name` is the option or variable to name in the error message.
    """
    if not is_valid_server_url(url):
        raise StudioError(
            f"{source_name} must be an address such as http://localhost:8080, with no user or password in it."
        )
    parts = urlsplit(url)
    path = re.sub(r"/(projects|api|user)(/.*)?$", "", parts.path)
    return f"{parts.scheme}://{parts.netloc}{path}".rstrip("/")


def build_stream_url(binding: BackendBinding | None) -> str | None:
    """Return the URL of the labeling stream. Unlike the task table, it shows no other annotator's votes."""
    return f"{binding.url}/projects/{binding.project_id}/data?labeling=1" if binding and binding.url else None
