"""The release number, which pyproject.toml reads. `importlib.metadata` would add 30 ms to every command."""

VERSION = "0.4.0"
