"""Run the hjd-al command line in a subprocess, and read and write JSON Lines files."""

import json
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

HJD_AL_COMMAND = (sys.executable, "-m", "hjd_al")


def run_hjd_al(*arguments: str | Path) -> str:
    """Run hjd-al and return its stdout. Its stderr is inherited, and a failure exits the script."""
    result = subprocess.run([*HJD_AL_COMMAND, *map(str, arguments)], stdout=subprocess.PIPE, text=True, check=False)
    if result.returncode:
        sys.exit(f"hjd-al {' '.join(map(str, arguments))} failed.")
    return result.stdout


def run_hjd_al_json(*arguments: str | Path) -> Any:
    return json.loads(run_hjd_al(*arguments, "--json"))


def write_jsonl(path: Path, rows: Iterable[dict[str, Any]]) -> Path:
    path.write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")
    return path


def read_jsonl(path: Path) -> list[dict[str, Any]]:
    with path.open(encoding="utf-8-sig") as file:
        return [json.loads(line) for line in file if line.strip()]
