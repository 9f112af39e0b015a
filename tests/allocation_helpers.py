"""Put a project with imported votes in the state that adaptive allocation would leave."""


def mark_allocation(project, unconditional_count, fixed_sample_ids=()):
    """Mark each training item's votes after the first `unconditional_count`, in order of import, as top-ups.

    The items in `fixed_sample_ids` form the fixed sample, and have no top-up. Call it once, before the update.
    """
    store = project.store
    with store.transaction():
        for voted_item in store.ledger.list_voted_items():
            if voted_item.split != "train":
                continue
            key = voted_item.item.key
            vote_count = len(voted_item.votes)
            in_fixed_sample = voted_item.item.id in fixed_sample_ids
            store.db.execute(
                "INSERT INTO selections (item, split, wanted, fixed_sample) VALUES (?, 'train', ?, ?)",
                [key, vote_count, in_fixed_sample],
            )
            ranks = () if in_fixed_sample else range(unconditional_count + 1, vote_count + 1)
            store.db.conn.executemany(
                "INSERT INTO amendments (item, wanted, adaptive) VALUES (?, ?, 1)", [(key, rank) for rank in ranks]
            )
