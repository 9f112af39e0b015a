from django.apps import AppConfig


class AccessControlConfig(AppConfig):
    name = "hjd_al.backends.label_studio.server_app"
    label = "hjd_al_gate"  # stored in django_migrations: under another label, the tables would be created again
