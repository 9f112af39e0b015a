"""The subsets of the pool from which held-out items and training items are sampled."""

from dataclasses import dataclass

from hjd_al.config.settings import Settings
from hjd_al.storage import Store
from hjd_al.util.arrays import Ints


@dataclass(frozen=True)
class PoolSplit:
    """The candidate keys for each split. If the project has no clusters, both arrays are the entire pool.

    Otherwise entire clusters are reserved in advance, since the first training items could cover every cluster.
    """

    held_out_keys: Ints
    train_keys: Ints
    is_disjoint: bool


def split_pool(settings: Settings, store: Store) -> PoolSplit:
    keys = store.items.get_pool_keys()
    if not store.clusters.has_clusters():
        return PoolSplit(keys, keys, is_disjoint=False)
    held_out_mask = store.clusters.compute_reserved_mask(keys, settings.holdout.share, settings.seed)
    return PoolSplit(keys[held_out_mask], keys[~held_out_mask], is_disjoint=True)
