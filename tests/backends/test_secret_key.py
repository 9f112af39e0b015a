import re

from hjd_al.backends.label_studio import server
from hjd_al.backends.label_studio.server import ensure_secret_key
from hjd_al.progress import Progress


def test_secret_key_is_hexadecimal_and_survives_restart(tmp_path):
    ensure_secret_key(tmp_path / "data")
    original_content = (tmp_path / "data/.env").read_text()
    ensure_secret_key(tmp_path / "data")
    assert (tmp_path / "data/.env").read_text() == original_content
    assert re.fullmatch(r"SECRET_KEY=[0-9a-f]{64}\n", original_content)


def test_server_inherits_database_variables_but_no_other_setting(tmp_path, monkeypatch):
    monkeypatch.setattr(server, "ensure_server_installed", lambda _: tmp_path)
    expected = {"DJANGO_DB", "POSTGRE_HOST", "LABEL_STUDIO_POSTGRE_PASSWORD"}
    names = {*expected, "SECRET_KEY", "LABEL_STUDIO_SECRET_KEY", "HEARTEX_DEBUG", "DATABASE_NAME", "OPENAI_API_KEY"}
    for name in names:
        monkeypatch.setenv(name, "from the shell")
    assert names & set(server.build_server_environment(Progress())) == expected
