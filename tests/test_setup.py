"""`scripts/setup` exits before it installs anything on an unsupported platform."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.parametrize(
    ("version", "macos", "machine", "expected_message"),
    [
        ((3, 14, 8), "", "x86_64", "Set PYTHON to Python 3.15"),
        ((3, 15, 0), "13.6", "arm64", "macOS 14 or newer"),
        ((3, 15, 0), "15.1", "x86_64", "Apple silicon"),
        ((3, 15, 1), "14.0", "arm64", "making the venv"),
        ((3, 15, 0), "", "aarch64", "making the venv"),
    ],
)
def test_setup_rejects_unsupported_platform_before_installing(tmp_path, version, macos, machine, expected_message):
    (tmp_path / "scripts").mkdir()
    setup = shutil.copy(Path(__file__).parents[1] / "scripts/setup", tmp_path / "scripts")
    (python := tmp_path / "python").write_text(
        f"#!{sys.executable}\n"
        "import platform, sys\n"
        f"sys.version_info, platform.mac_ver, platform.machine = {version}, lambda: [{macos!r}], lambda: {machine!r}\n"
        "exec(sys.argv[2]) if sys.argv[1] == '-c' else sys.exit('making the venv')\n"
    )
    python.chmod(0o755)
    result = subprocess.run(
        [setup], env=os.environ | {"PYTHON": str(python)}, capture_output=True, text=True, check=False
    )
    assert expected_message in result.stderr
