"""Jinja environments that share compiled templates."""

from typing import Any

from jinja2 import BytecodeCache, Environment, PackageLoader, StrictUndefined
from jinja2.bccache import Bucket


class _MemoryBytecodeCache(BytecodeCache):
    def __init__(self) -> None:
        self._bytecode_by_key: dict[str, bytes] = {}

    def load_bytecode(self, bucket: Bucket) -> None:
        if bytecode := self._bytecode_by_key.get(bucket.key):
            bucket.bytecode_from_string(bytecode)

    def dump_bytecode(self, bucket: Bucket) -> None:
        self._bytecode_by_key[bucket.key] = bucket.bytecode_to_string()


_BYTECODE_CACHE = _MemoryBytecodeCache()


def create_environment(package: str, **options: Any) -> Environment:
    """Return a new environment for the templates in `package`, so that the caller can add per-project filters.

    Each template is compiled once per process, so `options` must be the same in every call for one `package`.
    """
    loader = PackageLoader(package, ".")
    return Environment(loader=loader, undefined=StrictUndefined, bytecode_cache=_BYTECODE_CACHE, **options)  # noqa: S701
