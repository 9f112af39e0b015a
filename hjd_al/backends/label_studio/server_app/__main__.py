"""Migrate the private server's database, and serve it with Gunicorn. The only argument is HOST:PORT."""

import gc
import logging
import os
import re
import resource
import sys
from argparse import Namespace
from wsgiref.types import WSGIApplication

from django.conf import settings
from django.core.wsgi import get_wsgi_application
from django.db import connection
from django.urls import get_resolver
from gunicorn.app.base import BaseApplication
from label_studio import server as label_studio_server
from whitenoise import WhiteNoise

from hjd_al.backends.label_studio.server_app.wsgi_middleware import add_response_header, limit_body_size

_THREADS_PER_WORKER = 12
_MAX_POSTGRESQL_WORKERS = 4  # each thread has a connection, and PostgreSQL allows 100 by default
_MAX_CONNECTIONS_PER_WORKER = 1000
_ASSET_MAX_AGE_SECONDS = 3600  # file names have no version, so a browser must revalidate soon after an upgrade
_HSTS_POLICY = "max-age=2592000"  # 30 days


class _GunicornServer(BaseApplication):
    def __init__(self, application: WSGIApplication, options: dict[str, object]) -> None:
        self.application = application
        self.options = options
        super().__init__()

    def load_config(self) -> None:
        for name, value in self.options.items():
            self.cfg.set(name, value)

    def load(self) -> WSGIApplication:
        return self.application


def main(address: str) -> None:
    gc.disable()  # imports and migrations allocate millions of long-lived objects
    application = _build_application()
    label_studio_server._apply_database_migrations()
    # Label Studio reads the owner's name, password and token from the environment.
    label_studio_server._create_user(
        Namespace(username=None, password=None, user_token=None, quiet_mode=True, enable_legacy_api_token=True), {}
    )
    get_resolver().check()  # imports the views once, and not in each worker's first request
    connection.close()  # a connection must not cross a fork
    gc.collect()
    gc.freeze()
    gc.enable()

    # Each query releases the GIL. With the default of 5 ms, one busy thread would slow the holder of the write lock.
    sys.setswitchinterval(0.0005)
    _raise_open_file_limit(2 * _MAX_CONNECTIONS_PER_WORKER)
    logging.getLogger("gunicorn.error").addFilter(_remove_query_strings)
    is_sqlite = connection.vendor == "sqlite"
    options = {
        "bind": address,
        "worker_class": "gthread",
        "workers": 1 if is_sqlite else min(_MAX_POSTGRESQL_WORKERS, os.process_cpu_count() or 1),
        "threads": _THREADS_PER_WORKER,
        "worker_connections": _MAX_CONNECTIONS_PER_WORKER,
        "keepalive": 30,  # longer than in the Caddyfile, so that the proxy never reuses a closed connection
        "timeout": 120,
        "graceful_timeout": 5,
        "control_socket_disable": True,
    }
    _GunicornServer(application, options).run()


def _build_application() -> WSGIApplication:
    sys.path.insert(0, label_studio_server.LS_PATH)
    django_application = limit_body_size(get_wsgi_application(), os.environ["LABEL_STUDIO_USER_TOKEN"])
    # Assets bypass Django, so they have no cookie and no `Vary: Cookie`, and the installer's gzip files are used.
    asset_server = WhiteNoise(django_application, max_age=_ASSET_MAX_AGE_SECONDS)
    asset_server.add_files(settings.STATIC_ROOT, "static")
    asset_server.add_files(settings.REACT_APP_ROOT, "react-app")
    del asset_server.files["/static/fonts/roboto/roboto.css"]  # a template, which Label Studio fills in
    application = add_response_header(asset_server, "X-Frame-Options", "DENY")
    if settings.SESSION_COOKIE_SECURE:  # Django would send it only if it could tell that the proxy used HTTPS
        application = add_response_header(application, "Strict-Transport-Security", _HSTS_POLICY)
    return application


def _raise_open_file_limit(file_count: int) -> None:
    """Raise the soft limit, which is 256 on macOS, to `file_count` or to the hard limit."""
    soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    if resource.RLIM_INFINITY != soft_limit < file_count:
        new_limit = file_count if hard_limit == resource.RLIM_INFINITY else min(file_count, hard_limit)
        resource.setrlimit(resource.RLIMIT_NOFILE, (new_limit, hard_limit))


def _remove_query_strings(record: logging.LogRecord) -> bool:
    """Gunicorn logs the URL of a request that it rejects, and a query string has link keys and participant ids."""
    record.msg = re.sub(r"\?\S+", "?...", record.getMessage())
    record.args = ()
    return True


if __name__ == "__main__":
    main(sys.argv[1])
