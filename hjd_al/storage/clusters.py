"""Clusters of items that must share a side of the holdout split: a group, duplicate texts, or mirrored pairs."""

import json
from collections.abc import Mapping

import numpy as np
from pydantic_core import from_json
from sqlite_utils import Database

from hjd_al.questions import get_question
from hjd_al.questions.pair_sides import swap_last_two
from hjd_al.stats.group_splits import compute_clusters, is_too_large_to_hold_out, select_held_out_clusters
from hjd_al.storage.sql import IS_MAIN_VOTE
from hjd_al.task import Task
from hjd_al.util.arrays import Ints, Mask
from hjd_al.util.hashing import hash_texts

# A later item can link a held-out cluster to a training cluster. The side with more selected items gets both.
HELD_OUT_TEXTS_QUERY = """
    SELECT text_hash FROM selections JOIN items ON key = item
    WHERE split = 'holdout' AND item NOT IN (SELECT item FROM clusters)
    UNION SELECT text_hash FROM clusters JOIN items ON key = item WHERE cluster IN (
        SELECT cluster FROM selections JOIN clusters USING (item) GROUP BY 1 HAVING avg(split = 'holdout') >= 0.5)"""
_ITEMS_IN_USE_QUERY = """
    SELECT coalesce(original, item) FROM (
        SELECT item FROM selections UNION SELECT item FROM ledger WHERE kind = 'vote'
    ) LEFT JOIN copies USING (item)"""
# Of a pair and its mirror, only one is sent out: the one that is in use, or else the earlier one.
REDUNDANT_MIRRORS_QUERY = f"""
    SELECT item FROM mirrors
    WHERE item NOT IN ({_ITEMS_IN_USE_QUERY}) AND (twin < item OR twin IN ({_ITEMS_IN_USE_QUERY}))"""
_CLUSTER_IDS_QUERY = "SELECT key, coalesce(cluster, text_hash) FROM items LEFT JOIN clusters ON item = key"


class ClusterRepository:
    """Only clusters with several texts are stored. The id of any other cluster is the hash of its text."""

    def __init__(self, db: Database) -> None:
        self.db = db

    def has_clusters(self) -> bool:
        return bool(self.db.execute("SELECT 1 FROM clusters LIMIT 1").fetchone())

    def get_cluster_ids(self, item_keys: Ints) -> Ints:
        """Return the cluster id of each item, shape (n_items,)."""
        rows = np.fromiter(self.db.execute(f"{_CLUSTER_IDS_QUERY} ORDER BY key"), (np.int64, 2)).reshape(-1, 2)
        return np.asarray(rows[item_keys - 1, 1])

    def list_members(self, cluster_ids: Ints) -> list[int]:
        """Return the keys of the items in the stored clusters among `cluster_ids`."""
        query = "SELECT item FROM clusters WHERE cluster IN (SELECT value FROM json_each(?))"
        return [item for (item,) in self.db.execute(query, [json.dumps(cluster_ids.tolist())])]

    def list_voted_members(self) -> list[tuple[int, int]]:
        """Return (item key, cluster id) for each item that has votes and is in a stored cluster."""
        query = "SELECT * FROM clusters WHERE item IN (SELECT item FROM ledger WHERE kind = 'vote') ORDER BY item"
        return list(self.db.execute(query))

    def count_redundant_mirrors(self) -> int:
        return int(self.db.execute(f"SELECT count(*) FROM ({REDUNDANT_MIRRORS_QUERY})").fetchone()[0])

    def link_mirrors(self, tasks: Mapping[str, Task]) -> None:
        """Store how mirrored pairs are treated, and rebuild the clusters if that changed.

        A mirror is a duplicate if every question compares two texts. If only some do, it is linked and still sent out.
        """
        is_pairwise = [get_question(task).is_pairwise for task in tasks.values()]
        mirror_mode = "copies" if all(is_pairwise) else "linked" if any(is_pairwise) else ""
        if mirror_mode != self._get_mirror_mode():
            with self.db.atomic():
                self.db.execute("INSERT OR REPLACE INTO meta VALUES ('mirrors', ?)", [mirror_mode])
                self.rebuild_clusters()

    def rebuild_clusters(self) -> None:
        """Recompute the clusters and mirrors. Call it after items or their groups have changed."""
        self.db.execute("DELETE FROM clusters")
        self.db.execute("DELETE FROM mirrors")
        mirror_hashes = None
        if self._get_mirror_mode():
            text_rows = self.db.execute("SELECT texts FROM items ORDER BY key")
            mirror_hashes = np.fromiter(
                (hash_texts(swap_last_two(tuple(from_json(texts)))) for (texts,) in text_rows), np.int64
            )
        elif not self.db.execute("SELECT 1 FROM items WHERE group_name IS NOT NULL LIMIT 1").fetchone():
            return
        rows = self.db.execute("SELECT text_hash, group_name FROM items ORDER BY key").fetchall()
        texts = np.array([item_hash for item_hash, _ in rows], np.int64)
        if mirror_hashes is not None and self._get_mirror_mode() == "copies":
            self._record_mirror_pairs(texts, mirror_hashes)
        cluster_ids = compute_clusters(texts, [group for _, group in rows], mirror_hashes)
        linked_indices = np.flatnonzero(np.isin(cluster_ids, cluster_ids[cluster_ids != texts]))
        values = zip((linked_indices + 1).tolist(), cluster_ids[linked_indices].tolist(), strict=True)
        self.db.conn.executemany("INSERT INTO clusters VALUES (?, ?)", values)

    def get_held_out_mask(self, item_keys: Ints) -> Mask:
        """Return whether each item is in a cluster that has a held-out item, shape (n_items,)."""
        return np.isin(
            self.get_cluster_ids(item_keys), self._query_cluster_ids(f"text_hash IN ({HELD_OUT_TEXTS_QUERY})")
        )

    def compute_reserved_mask(
        self, item_keys: Ints, holdout_share: float, seed: int, *, imported: bool = False
    ) -> Mask:
        """Return whether each item's cluster is held out, or is excluded from training to be held out later.

        With `imported`, `holdout_share` is a fraction of `item_keys`, whose votes are new and have not been trained on.
        """
        item_clusters = self.get_cluster_ids(item_keys)
        is_selected = "key IN (SELECT item FROM selections)"
        is_voted = f"key IN (SELECT item FROM ledger WHERE {IS_MAIN_VOTE})"
        cluster_ids, sizes = np.unique(
            item_clusters if imported else self._get_cluster_id_per_text(), return_counts=True
        )
        is_held_out = np.isin(cluster_ids, self._query_cluster_ids(f"text_hash IN ({HELD_OUT_TEXTS_QUERY})"))
        is_trained = np.isin(
            cluster_ids, self._query_cluster_ids(is_selected if imported else f"{is_selected} OR {is_voted}")
        )
        return np.isin(
            item_clusters,
            cluster_ids[select_held_out_clusters(cluster_ids, sizes, is_held_out, is_trained, holdout_share, seed)],
        )

    def count_oversized_clusters(self, holdout_share: float) -> int:
        """Return the number of clusters that are too large ever to be held out."""
        sizes = np.unique(self._get_cluster_id_per_text(), return_counts=True)[1]
        return int((is_too_large_to_hold_out(sizes, holdout_share) & (sizes > 1)).sum())

    def _get_cluster_id_per_text(self) -> Ints:
        return self._query_cluster_ids("key NOT IN (SELECT item FROM copies UNION SELECT item FROM withdrawals)")

    def _query_cluster_ids(self, condition: str) -> Ints:
        return np.fromiter(
            (cluster_id for _, cluster_id in self.db.execute(f"{_CLUSTER_IDS_QUERY} WHERE {condition}")), np.int64
        )

    def _record_mirror_pairs(self, text_hashes: Ints, mirror_hashes: Ints) -> None:
        unique_hashes, first_indices = np.unique(text_hashes, return_index=True)
        paired_indices = first_indices[
            np.isin(mirror_hashes[first_indices], unique_hashes) & (mirror_hashes[first_indices] != unique_hashes)
        ]
        rows = (
            np.stack(
                [paired_indices, first_indices[np.searchsorted(unique_hashes, mirror_hashes[paired_indices])]], axis=1
            )
            + 1
        )
        self.db.conn.executemany("INSERT INTO mirrors VALUES (?, ?)", rows.tolist())

    def _get_mirror_mode(self) -> str:
        row = self.db.execute("SELECT value FROM meta WHERE key = 'mirrors'").fetchone()
        return row[0] if row else ""
