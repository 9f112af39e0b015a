"""The pool's embeddings in a memory-mapped file, so that ranking a million items is one matrix product."""

import os
from contextlib import suppress
from pathlib import Path

import numpy as np
from numpy.lib.format import open_memmap

from hjd_al.models import checkpoints
from hjd_al.models.encoders import Encoders
from hjd_al.storage.items import ItemRepository
from hjd_al.util.arrays import Floats, Ints
from hjd_al.util.atomic import replace_atomically
from hjd_al.util.hashing import compute_digest

_EMBEDDING_BATCH_SIZE = 20_000


class PoolEmbeddingCache:
    """Row `key - 1` holds the embedding of the item with that key. Each row is computed on first use."""

    def __init__(self, keys: Ints, items: ItemRepository, encoders: Encoders, model: str, directory: Path) -> None:
        self.rows = keys - 1
        self.items = items
        self.encoders = encoders
        self.model = model
        model_id = checkpoints.get_model_id(model, int8=checkpoints.should_use_int8(model, "selector"))
        cache_key = compute_digest("embedding", model_id, items.get_version())
        matrix_path, mask_path = (directory / f"pool-{cache_key}-{suffix}.npy" for suffix in ("vectors", "filled"))
        if not (mask_path.exists() and matrix_path.exists()):
            self._create_files(matrix_path, mask_path)
        self.matrix = np.load(matrix_path, mmap_mode="r")
        self.filled_mask = np.load(mask_path)
        if len(missing_rows := self.rows[~self.filled_mask[self.rows]]):
            self._fill_rows(missing_rows, matrix_path, mask_path)

    def read_embeddings(self) -> Floats:
        """Return the candidates' embeddings, of shape (n_candidates, n_dimensions)."""
        return np.asarray(self.matrix[self.rows])

    def compute_centroid(self) -> Floats:
        if self._is_sparse:
            return np.asarray(self.read_embeddings().mean(0))
        weights = np.zeros(len(self.matrix), np.float32)
        weights[self.rows] = 1 / len(self.rows)
        return np.asarray(weights @ self.matrix)

    def compute_dot_products(self, vector: Floats) -> Floats:
        return np.asarray(self.read_embeddings() @ vector if self._is_sparse else (self.matrix @ vector)[self.rows])

    @property
    def _is_sparse(self) -> bool:
        return 5 * len(self.rows) < len(self.matrix)

    def _embed_rows(self, rows: Ints) -> Floats:
        texts = [item.content for item in self.items.get_items((rows + 1).tolist())]
        return self.encoders.embed_texts(self.model, texts, role="selector")

    def _create_files(self, matrix_path: Path, mask_path: Path) -> None:
        matrix_path.parent.mkdir(exist_ok=True)
        for stale_path in matrix_path.parent.glob("pool-*"):
            with suppress(OSError):
                stale_path.unlink()
        item_count = self.items.count_items()
        shape = item_count, self._embed_rows(self.rows[:1]).shape[1]
        open_memmap(matrix_path, "w+", np.float32, shape)
        _save_array(mask_path, np.zeros(item_count, bool))

    def _fill_rows(self, missing_rows: Ints, matrix_path: Path, mask_path: Path) -> None:
        # On a full disk a file write raises an error, whereas a write to the memory map would crash the process.
        with matrix_path.open("r+b") as file:
            for rows in np.array_split(missing_rows, 1 + len(missing_rows) // _EMBEDDING_BATCH_SIZE):
                for row, vector in zip(rows.tolist(), self._embed_rows(rows), strict=True):
                    file.seek(self.matrix.offset + row * self.matrix.strides[0])
                    file.write(vector.tobytes())
            file.flush()
            os.fsync(file.fileno())
        self.filled_mask[missing_rows] = True
        _save_array(mask_path, self.filled_mask)


def _save_array(path: Path, array: Floats) -> None:
    with replace_atomically(path) as temporary_path:
        np.save(temporary_path, array)
