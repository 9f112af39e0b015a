"""Grouped splits. A cluster is a set of items that stay in one split because they share a group or a text."""

from collections.abc import Sequence

import numpy as np
lazy from scipy.sparse import coo_array
lazy from scipy.sparse.csgraph import connected_components

from hjd_al.util.arrays import Ints, Mask, hash_keys

_MAX_HELD_OUT_CLUSTER_SHARE = 0.25  # of all texts. Holding out a larger cluster would cost the predictor too much.


def compute_clusters(text_hashes: Ints, groups: Sequence[str | None], mirror_hashes: Ints | None = None) -> Ints:
    """Return each item's cluster id, which is the smallest text hash in its connected component.

    Every argument has one entry per item. `mirror_hashes` has the text hash of each item with its pair swapped.
    """
    hashes, nodes = np.unique(text_hashes, return_inverse=True)
    node_by_group: dict[str, int] = {}
    edges = [
        (node, node_by_group.setdefault(group, node))
        for node, group in zip(nodes.tolist(), groups, strict=True)
        if group
    ]
    if mirror_hashes is not None:
        has_mirror = np.isin(mirror_hashes, hashes)
        edges += zip(
            nodes[has_mirror].tolist(), np.searchsorted(hashes, mirror_hashes[has_mirror]).tolist(), strict=True
        )
    endpoints = np.array(edges, dtype=np.int64).reshape(-1, 2)
    graph = coo_array((np.ones(len(endpoints)), tuple(endpoints.T)), shape=(len(hashes),) * 2)
    components = connected_components(graph, directed=False)[1]
    return np.asarray(hashes[np.unique(components, return_index=True)[1]][components][nodes])


def is_too_large_to_hold_out(sizes: Ints, holdout_share: float) -> Mask:
    """Return a mask of the clusters that are too large for the held-out split. `sizes` has shape (n_clusters,)."""
    return np.asarray(sizes > max(holdout_share, _MAX_HELD_OUT_CLUSTER_SHARE) * sizes.sum())


def select_held_out_clusters(
    cluster_ids: Ints, sizes: Ints, is_held_out: Mask, is_train: Mask, holdout_share: float, seed: int
) -> Mask:
    """Return the mask `is_held_out`, extended in random order until it covers `holdout_share` of the texts.

    All arrays have shape (n_clusters,). Clusters that are oversized or marked in `is_train` are not added.
    """
    order = _shuffle_clusters(cluster_ids, seed)
    eligible = order[~(is_held_out | is_train | is_too_large_to_hold_out(sizes, holdout_share))[order]]
    preceding_size = sizes[is_held_out].sum() + sizes[eligible].cumsum() - sizes[eligible]
    is_selected = is_held_out.copy()
    is_selected[eligible[preceding_size < holdout_share * sizes.sum()]] = True
    return is_selected


def assign_group_folds(clusters: Ints, train_mask: Mask, fold_count: int, seed: int) -> Ints:
    """Return each item's fold index, with shape (n_items,) like `clusters` and `train_mask`.

    Clusters with training items are assigned round-robin, so that no fold gets all of them.
    """
    cluster_ids, cluster_indices = np.unique(clusters, return_inverse=True)
    order = _shuffle_clusters(cluster_ids, seed)
    order = order[np.argsort(~np.isin(cluster_ids[order], clusters[train_mask]), kind="stable")]
    return np.asarray(np.argsort(order)[cluster_indices] % fold_count)


def split_by_cluster(clusters: Ints, test_size: int, rng: np.random.Generator) -> tuple[Ints, Ints]:
    """Return the row indices of `test_size` random test items and of the items in other clusters, both shuffled.

    `clusters` has shape (n_items,). Whole clusters are taken while they fit. The items of the last cluster that exceed
    `test_size` are in neither split.
    """
    rows = rng.permutation(len(clusters))
    _, first_rows, cluster_indices, sizes = np.unique(
        clusters[rows], return_index=True, return_inverse=True, return_counts=True
    )
    is_complete = np.zeros(len(sizes), bool)
    remaining = test_size
    for cluster in np.argsort(first_rows):
        if sizes[cluster] <= remaining:
            is_complete[cluster] = True
            remaining = remaining - int(sizes[cluster])
    is_partial = np.zeros_like(is_complete)
    if remaining:
        is_partial[np.where(is_complete, len(rows) + 1, sizes).argmin()] = True
    return np.concatenate([rows[is_complete[cluster_indices]], rows[is_partial[cluster_indices]][:remaining]]), rows[
        ~(is_complete | is_partial)[cluster_indices]
    ]


def _shuffle_clusters(cluster_ids: Ints, seed: int) -> Ints:
    """Return a pseudorandom permutation in which two clusters keep their relative order when others are added."""
    return np.argsort(hash_keys(cluster_ids, seed))
