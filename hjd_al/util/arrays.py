"""Type aliases for NumPy arrays, chunking, and a vectorized integer hash."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[Any]  # of any precision: features are float32, and estimates float64
Ints = NDArray[np.integer]
Mask = NDArray[np.bool_]

_MAX_CHUNK_SIZE = 200_000  # the double-precision copy of a chunk of features stays in the CPU cache


def split_rows(rows: NDArray[Any], feature_count: int) -> list[NDArray[Any]]:
    """Split `rows`, which are features or their row indices, into chunks for a product with float64 coefficients."""
    return np.array_split(rows, 1 + len(rows) * feature_count // _MAX_CHUNK_SIZE)


def hash_keys(keys: Ints, seed: int) -> Ints:
    """Return a pseudorandom uint64 for each key, which depends only on that key and `seed`."""
    hashes = keys.astype(np.uint64) + np.random.default_rng(seed).integers(2**63, dtype=np.uint64)
    for multiplier in (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9):  # odd constants that mix consecutive keys
        hashes *= np.uint64(multiplier)
        hashes ^= hashes >> np.uint64(31)
    return np.asarray(hashes)


def hash_rows(rows: Ints) -> Ints:
    """Return a uint64 for each row of non-negative integers. `np.unique` is far faster on these than on the rows."""
    return np.asarray(rows.astype(np.uint64) @ hash_keys(np.arange(rows.shape[1]), 0))
