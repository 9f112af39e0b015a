"""Cross-validation groups and folds, which keep each cluster of related items on one side of a split."""

from collections.abc import Sequence

import numpy as np

from hjd_al.estimation.cross_validation import FOLD_COUNT
from hjd_al.estimation.data import Evidence
from hjd_al.stats.group_splits import assign_group_folds
from hjd_al.storage import Store
from hjd_al.task import Item
from hjd_al.util.arrays import Ints, Mask
from hjd_al.util.hashing import derive_seed

_TOO_FEW_GROUPS_NOTE = (
    f"The votes are on fewer than {FOLD_COUNT} groups of items, or mostly on one. The models are therefore tested on "
    "left-out items and not on left-out groups, and may do worse on a new group than these figures say."
)


def get_training_pool(store: Store) -> Ints:
    """Return the keys of the pool items that are not in a held-out cluster."""
    pool_keys = store.items.get_pool_keys()
    return pool_keys[~store.clusters.get_held_out_mask(pool_keys)] if store.clusters.has_clusters() else pool_keys


def select_cross_validation_groups(
    store: Store, items: Sequence[Item], train_mask: Mask
) -> tuple[Ints | None, list[str]]:
    """Return each item's cluster id, of shape (n_items,), and notes for the user.

    The ids are None if grouped cross-validation is unnecessary or would leave too little training data.
    """
    if not store.clusters.has_clusters():
        return None, []
    clusters = store.clusters.get_cluster_ids(np.array([item.key for item in items]))
    cluster_sizes = np.unique(clusters[train_mask], return_counts=True)[1]
    if len(cluster_sizes) >= FOLD_COUNT and 2 * cluster_sizes.max() <= cluster_sizes.sum():
        return clusters, []
    has_related_items = cluster_sizes.sum() > len(cluster_sizes)
    return None, [_TOO_FEW_GROUPS_NOTE] if store.items.count_groups() and has_related_items else []


def assign_item_folds(evidence: Evidence, seed: int) -> Ints:
    """Return each item's fold index, of shape (n_items,). Copies of a text and items of a cluster share a fold."""
    if evidence.clusters is None:
        return np.array([derive_seed(seed, text_hash) % FOLD_COUNT for text_hash in evidence.text_hashes.tolist()])
    return assign_group_folds(evidence.clusters, evidence.train, FOLD_COUNT, seed)
