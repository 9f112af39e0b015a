"""Installing the server with the real uv, offline, with a stub wheel instead of Label Studio."""

import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest.mock import Mock
from zipfile import ZipFile

import pytest

from hjd_al.backends.label_studio import installer
from hjd_al.backends.label_studio.installer import ensure_server_installed
from hjd_al.backends.label_studio.server import build_server_environment
from hjd_al.errors import StudioError
from hjd_al.progress import Progress

# Sends itself SIGKILL after uv has written its files.
KILLED_INSTALL_SCRIPT = """
import os, pathlib, signal, sys
from hjd_al.backends.label_studio import installer
from hjd_al.progress import Progress

installer.REQUIREMENTS_PATH = pathlib.Path(sys.argv[1])
pathlib.Path.rename = lambda *_: os.kill(os.getpid(), signal.SIGKILL)
installer.ensure_server_installed(Progress())
"""


def write_wheel(directory, version):
    dist_info = f"tiny-{version}.dist-info"
    files = {
        "tiny.py": f"print({version})",
        f"{dist_info}/METADATA": f"Metadata-Version: 2.1\nName: tiny\nVersion: {version}\nRequires-Dist: unmet-pin\n",
        f"{dist_info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    with ZipFile(directory / f"tiny-{version}-py3-none-any.whl", "w") as wheel:
        for name, text in files.items():
            wheel.writestr(name, text)
        wheel.writestr(f"{dist_info}/RECORD", "".join(f"{name},,\n" for name in [*files, f"{dist_info}/RECORD"]))


def write_requirements(version):
    wheel_directory = installer.REQUIREMENTS_PATH.parent
    installer.REQUIREMENTS_PATH.write_text(f"--no-index\n--find-links {wheel_directory.as_uri()}\ntiny=={version}\n")


@pytest.fixture(autouse=True)
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("UV_OFFLINE", "1")
    monkeypatch.setattr(installer, "REQUIREMENTS_PATH", tmp_path / "requirements.txt")
    write_wheel(tmp_path, 1)
    write_requirements(1)
    return tmp_path / "cache/hjd-al"


@pytest.fixture
def run_spy(monkeypatch):
    monkeypatch.setattr(installer, "subprocess", Mock(wraps=subprocess))
    return installer.subprocess.run


def list_subdirectories(directory):
    return [path for path in directory.iterdir() if path.is_dir()]


def get_imported_version():
    return int(subprocess.check_output([sys.executable, "-c", "import tiny"], env=build_server_environment(Progress())))


def test_install_runs_once_per_requirements_file(cache_directory, run_spy, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    progress = Mock()
    install_directory = ensure_server_installed(progress)
    assert (ensure_server_installed(progress), get_imported_version(), run_spy.call_count) == (install_directory, 1, 1)
    [(message,)] = [call.args for call in progress.say.call_args_list]
    assert str(install_directory) in message
    assert list_subdirectories(cache_directory) == [install_directory]
    assert list(install_directory.glob("__pycache__/tiny.*"))

    write_wheel(tmp_path, 2)
    write_requirements(2)
    assert get_imported_version() == 2
    assert (install_directory / "tiny.py").read_text() == "print(1)"  # another version of hjd-al may be running it


def test_failed_install_reports_cause_and_leaves_no_directory(cache_directory, tmp_path):
    write_requirements(2)
    with pytest.raises(StudioError, match=r"(?s)could not be installed.*tiny==2.*UV_DEFAULT_INDEX"):
        ensure_server_installed(Progress())
    assert list_subdirectories(cache_directory) == []
    write_wheel(tmp_path, 2)
    assert get_imported_version() == 2


def test_install_removes_partial_directory_of_killed_process(cache_directory):
    result = subprocess.run([sys.executable, "-c", KILLED_INSTALL_SCRIPT, installer.REQUIREMENTS_PATH], check=False)
    assert result.returncode == -signal.SIGKILL
    [partial_file] = cache_directory.rglob("tiny.py")
    partial_file.unlink()
    assert get_imported_version() == 1
    assert list_subdirectories(cache_directory) == [ensure_server_installed(Progress())]


def test_interrupted_install_leaves_no_directory(cache_directory, run_spy):
    def run_then_interrupt(*arguments, **options):
        subprocess.run(*arguments, **options)  # noqa: PLW1510
        raise KeyboardInterrupt

    run_spy.side_effect = run_then_interrupt
    with pytest.raises(KeyboardInterrupt):
        ensure_server_installed(Progress())
    assert list_subdirectories(cache_directory) == []


def test_concurrent_calls_install_once(run_spy):
    with ThreadPoolExecutor(2) as executor:
        contents = list(executor.map(lambda _: (ensure_server_installed(Progress()) / "tiny.py").read_text(), range(2)))
    assert (contents, run_spy.call_count) == (["print(1)"] * 2, 1)


def test_install_ignores_pyproject_in_working_directory(tmp_path, monkeypatch):
    (user_directory := tmp_path / "own").mkdir()
    (user_directory / "pyproject.toml").write_text('[tool.uv]\noverride-dependencies = ["tiny==2"]\n')
    write_wheel(tmp_path, 2)
    monkeypatch.chdir(user_directory)
    assert get_imported_version() == 1


def test_unwritable_cache_error_names_remedy():
    Path(os.environ["XDG_CACHE_HOME"]).touch()
    with pytest.raises(StudioError, match="Set XDG_CACHE_HOME"):
        ensure_server_installed(Progress())
