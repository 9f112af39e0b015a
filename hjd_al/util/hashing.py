"""Content hashes, for cache keys and for choices that must not depend on arrival order."""

import hashlib
import json
from pathlib import Path

from hjd_al.util.text import normalize_text

_JSON_ENCODER = json.JSONEncoder(sort_keys=True)  # `json.dumps` would create one for each call


def compute_digest(*parts: object) -> str:
    """Return a 128-bit BLAKE2b hex digest of the JSON-serializable `parts`."""
    return hashlib.blake2b(_JSON_ENCODER.encode(parts).encode(), digest_size=16).hexdigest()


def compute_file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def derive_seed(*parts: object) -> int:
    """Return a 60-bit seed that depends only on `parts`."""
    return int(compute_digest(*parts)[:15], 16)


def hash_texts(texts: tuple[str, ...]) -> int:
    """Return a signed 64-bit hash that is equal for texts that differ only in case or whitespace."""
    return int.from_bytes(
        hashlib.blake2b("\n".join(map(normalize_text, texts)).encode(), digest_size=8).digest(), signed=True
    )
