"""Install the Label Studio server into a separate directory, once per user.

It pins libraries that do not run on this Python version, so pip cannot install it alongside hjd-al.
`requirements.txt` lists the tested replacement versions.
"""

import gzip
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path
from tempfile import TemporaryDirectory

from filelock import FileLock
from platformdirs import user_cache_path
from uv import find_uv_bin

from hjd_al.errors import StudioError
from hjd_al.progress import Progress
from hjd_al.util.hashing import compute_digest

REQUIREMENTS_PATH = Path(__file__).with_name("requirements.txt")
_ASSET_DIRECTORIES = ("web/dist/apps/labelstudio", "label_studio/core/static_build")
_COMPRESSIBLE_SUFFIXES = {".js", ".css", ".svg", ".ttf", ".wasm"}


def ensure_server_installed(progress: Progress) -> Path:
    """Install the server if needed, and return the directory to prepend to its import path."""
    build_digest = compute_digest(
        REQUIREMENTS_PATH.read_text("utf-8"), sysconfig.get_config_var("SOABI"), sysconfig.get_platform()
    )
    install_directory = user_cache_path("hjd-al") / f"label-studio-{build_digest[:12]}"
    if not install_directory.exists():
        progress.say(f"Installing Label Studio (1 GB) into {install_directory}. This happens once.")
        try:
            with FileLock(install_directory.with_suffix(".lock")):
                if not install_directory.exists():  # another process may have installed it meanwhile
                    _install_server(install_directory)
        except OSError as error:
            raise StudioError(
                f"Label Studio could not be installed: {error}\nSet XDG_CACHE_HOME to a folder that you can write to."
            ) from error
    return install_directory


def _install_server(install_directory: Path) -> None:
    """Install atomically: `install_directory` exists only once the installation is complete."""
    prefix = f"{install_directory.name}.partial-"
    for stale_directory in install_directory.parent.glob(f"{prefix}*"):
        shutil.rmtree(stale_directory, ignore_errors=True)
    # Use a unique name, because the uv of a killed process may still be writing to the previous one.
    with TemporaryDirectory(
        prefix=prefix, dir=install_directory.parent, ignore_cleanup_errors=True
    ) as temporary_directory:
        staging_directory = Path(temporary_directory, "server")
        command = [find_uv_bin(), "pip", "install", "--quiet", "--no-deps", "--python", sys.executable]
        command += ["--target", str(staging_directory), "--requirements", str(REQUIREMENTS_PATH)]
        # Run outside the user's directory, whose pyproject.toml could override the versions.
        result = subprocess.run(command, cwd=temporary_directory, capture_output=True, text=True, check=False)  # noqa: S603
        if result.returncode:
            raise StudioError(
                f"Label Studio could not be installed:\n{result.stderr.strip()}\nCheck your connection and disk space. "
                "Behind a package mirror, set UV_DEFAULT_INDEX to its address."
            )
        _compress_assets(staging_directory)
        staging_directory.rename(install_directory)


def _compress_assets(install_directory: Path) -> None:
    """Write FILE.gz next to each of the browser's assets. The server sends it in place of FILE."""
    for directory in _ASSET_DIRECTORIES:
        for path in list((install_directory / directory).rglob("*")):
            if path.suffix in _COMPRESSIBLE_SUFFIXES and path.is_file():
                path.with_name(f"{path.name}.gz").write_bytes(gzip.compress(path.read_bytes(), compresslevel=6))
