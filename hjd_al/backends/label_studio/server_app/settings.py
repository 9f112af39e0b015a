"""Django settings of the private server: Label Studio's settings plus the access-control app."""

# ruff: noqa: E402, F403, F405
# mypy: disable-error-code="name-defined, used-before-def, has-type"

# Label Studio's settings read Django's while they are still being imported, so what they read must be here first.
from core.settings.base import *

SENTRY_DSN = ""

# Keep hjd-al's token valid when legacy tokens are disabled. The middleware accepts no other token.
REST_FRAMEWORK["DEFAULT_AUTHENTICATION_CLASSES"] = (
    "rest_framework.authentication.TokenAuthentication",
    "rest_framework.authentication.SessionAuthentication",
)

from label_studio.core.settings.label_studio import *

CORS_ALLOW_ALL_ORIGINS = False
MIDDLEWARE = [
    "hjd_al.backends.label_studio.server_app.middleware.SessionCookieMiddleware",  # first: it edits the cookies last
    *MIDDLEWARE,
    "hjd_al.backends.label_studio.server_app.injection.InjectionMiddleware",
    "hjd_al.backends.label_studio.server_app.middleware.AccessControlMiddleware",  # last: it handles most requests
]
MIDDLEWARE.insert(
    MIDDLEWARE.index("django.contrib.auth.middleware.AuthenticationMiddleware") + 1,
    "hjd_al.backends.label_studio.server_app.middleware.AnnotatorApiMiddleware",
)
INSTALLED_APPS = [*INSTALLED_APPS, "hjd_al.backends.label_studio.server_app.apps.AccessControlConfig"]

if DJANGO_DB == DJANGO_DB_SQLITE:
    # With WAL, readers never block. With IMMEDIATE, a writer waits instead of failing as "locked".
    DATABASES["default"]["OPTIONS"] = {
        "init_command": "PRAGMA journal_mode = WAL",
        "transaction_mode": "IMMEDIATE",
        "timeout": 60,
    }
DATABASES["default"]["CONN_MAX_AGE"] = None  # each thread keeps its connection
