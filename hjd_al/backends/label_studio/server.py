"""Run the project's private Label Studio server."""

import os
import re
import secrets
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from urllib.parse import urlsplit

import httpx
from filelock import FileLock, Timeout

from hjd_al.backends.label_studio.credentials import Credentials, ServerConnection, parse_base_url
from hjd_al.backends.label_studio.installer import ensure_server_installed
from hjd_al.backends.label_studio.proxy_config import CADDYFILE, render_caddyfile
from hjd_al.errors import StudioError
from hjd_al.progress import Progress
from hjd_al.util.atomic import write_text_atomically

LOOPBACK = "127.0.0.1"
_FIRST_PORT = 8080
_SERVER_PACKAGE = "hjd_al.backends.label_studio.server_app"
_STARTUP_TIMEOUT_SECONDS = 600
_SETTINGS = {
    "TASK_LOCK_TTL": "600",  # for the owner, whose requests bypass access control
    "DISABLE_SIGNUP_WITHOUT_LINK": "true",
    "COLLECT_ANALYTICS": "false",
    "LATEST_VERSION_CHECK": "false",
    "FEATURE_FLAGS_OFFLINE": "true",
    "SENTRY_DSN": "",
    "FRONTEND_SENTRY_DSN": "",
    "DEBUG": "false",
}
# Label Studio reads hundreds of unprefixed variables, such as SECRET_KEY, so only these reach it. docs/studio.md
# lists them.
_INHERITED_VARIABLES = re.compile(
    r"(LABEL_STUDIO_)?(DJANGO_DB|POSTGRE_(HOST|PORT|NAME|USER|PASSWORD))|PGSSL\w+"
    r"|PATH|HOME|TMPDIR|LANG|LC_\w+|XDG_\w+|PYTHON\w+|(LD|DYLD)_LIBRARY_PATH"
)


@contextmanager
def run_private_server(
    studio_directory: Path,
    progress: Progress,
    host: str | None = None,
    port: int | None = None,
    public_url: str | None = None,
) -> Iterator[tuple[ServerConnection, subprocess.Popen[bytes]]]:
    """Start the server, yield its connection and process once it is healthy, and stop it on exit.

    `host`, `port` and `public_url` default to their previous values, so that annotators' links stay valid. An empty
    `public_url` clears the stored one.
    """
    studio_directory.mkdir(mode=0o700, exist_ok=True)
    credentials = Credentials.read_file(studio_directory) or Credentials()
    try:
        lock = FileLock(studio_directory / "server.lock").acquire(blocking=False)
    except Timeout:
        raise StudioError(
            f"This project's Label Studio already runs at {credentials.url}. Use it, or stop it first."
        ) from None
    with lock:
        host = host or credentials.host or LOOPBACK
        if public_url is None:
            public_url = credentials.proxy_url
        proxy_url = public_url and parse_base_url(public_url, "--public-url")
        port = port or urlsplit(credentials.url).port or _find_free_port(host)
        if bind_error := _probe_bind_error(host, port):
            raise StudioError(
                f"Cannot listen on {host}:{port} ({bind_error}). Stop what uses it, or pass another --port."
            )
        is_wildcard_host = host == "0.0.0.0"  # noqa: S104
        credentials = replace(
            credentials,
            url=f"http://{LOOPBACK if is_wildcard_host else host}:{port}",
            public_url=proxy_url or f"http://{socket.gethostname() if is_wildcard_host else host}:{port}",
            host=host,
            proxy_url=proxy_url,
        )
        credentials.write_file(studio_directory)
        ensure_secret_key(studio_directory / "data")
        if proxy_url.startswith("https:"):
            write_text_atomically(studio_directory / CADDYFILE, render_caddyfile(proxy_url, credentials.url))
            progress.say(f"For the HTTPS proxy, run `caddy run --config {studio_directory / CADDYFILE}`.")
        environment = build_server_environment(progress)
        progress.say("Starting Label Studio. The first start takes up to a minute.")
        process = _start_process(studio_directory, host, port, credentials, environment)
        try:
            _wait_until_healthy(process, credentials.url, studio_directory)
            yield credentials.connection, process
        finally:
            process.terminate()
            with suppress(subprocess.TimeoutExpired):
                process.wait(10)
            process.kill()


def build_server_environment(progress: Progress) -> dict[str, str]:
    """Return an environment in which the server's libraries precede hjd-al on the import path."""
    paths = [str(ensure_server_installed(progress)), os.environ.get("PYTHONPATH")]
    return {name: value for name, value in os.environ.items() if _INHERITED_VARIABLES.fullmatch(name)} | {
        "PYTHONPATH": os.pathsep.join(filter(None, paths)),
        "PYTHONDONTWRITEBYTECODE": "",  # or the server would be recompiled at each start
        "OBJC_DISABLE_INITIALIZE_FORK_SAFETY": "YES",  # or macOS may abort Gunicorn's forked workers
    }


def ensure_secret_key(data_directory: Path) -> None:
    """Write Django's `SECRET_KEY`, which signs session cookies, unless one exists.

    One in fifty of the keys that Label Studio generates begins with `$`, and is lost at the next start.
    """
    data_directory.mkdir(exist_ok=True)
    if not (data_directory / ".env").exists():
        write_text_atomically(data_directory / ".env", f"SECRET_KEY={secrets.token_hex(32)}\n")


def build_server_exit_error(studio_directory: Path) -> StudioError:
    return StudioError(
        f"Label Studio stopped by itself. The reason is at the end of {studio_directory / 'server.log'}."
    )


def _start_process(
    studio_directory: Path, host: str, port: int, credentials: Credentials, environment: dict[str, str]
) -> subprocess.Popen[bytes]:
    settings = _SETTINGS | {
        "BASE_DATA_DIR": str(studio_directory.resolve() / "data"),
        "USERNAME": credentials.email,
        "PASSWORD": credentials.password,
        "USER_TOKEN": credentials.token,
        "HOST": credentials.proxy_url,
        "SESSION_COOKIE_SECURE": str(int(credentials.proxy_url.startswith("https:"))),  # "true" is an error
    }
    if credentials.proxy_url:
        parts = urlsplit(credentials.proxy_url)
        settings["CSRF_TRUSTED_ORIGINS"] = f"{parts.scheme}://{parts.netloc}"
    command = [sys.executable, "-m", _SERVER_PACKAGE, f"{host}:{port}"]
    environment = environment | {f"LABEL_STUDIO_{name}": value for name, value in settings.items()}
    environment["DJANGO_SETTINGS_MODULE"] = f"{_SERVER_PACKAGE}.settings"
    with (studio_directory / "server.log").open("wb") as log_file:
        return subprocess.Popen(  # noqa: S603
            command,
            env=environment,
            cwd=studio_directory,
            stdin=subprocess.DEVNULL,
            stdout=log_file,
            stderr=subprocess.STDOUT,
        )


def _wait_until_healthy(process: subprocess.Popen[bytes], url: str, studio_directory: Path) -> None:
    deadline = time.monotonic() + _STARTUP_TIMEOUT_SECONDS
    with httpx.Client(trust_env=False) as client:
        while process.poll() is None:
            with suppress(httpx.HTTPError):
                if client.get(f"{url}/health").status_code == 200:
                    return
            if time.monotonic() > deadline:
                raise StudioError(
                    f"Label Studio did not answer in {_STARTUP_TIMEOUT_SECONDS} s. "
                    f"See {studio_directory / 'server.log'}."
                )
            time.sleep(0.3)
    raise build_server_exit_error(studio_directory)


def _find_free_port(host: str) -> int:
    return next(
        (port for port in range(_FIRST_PORT, _FIRST_PORT + 100) if not _probe_bind_error(host, port)), _FIRST_PORT
    )


def _probe_bind_error(host: str, port: int) -> str:
    """Return why the address cannot be bound, or ""."""
    try:
        socket.create_server((host, port)).close()
    except OSError as error:
        return os.strerror(error.errno) if error.errno and error.errno > 0 else "unknown address"
    return ""
