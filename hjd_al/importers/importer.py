"""Import items and votes from files. If a file is rejected, nothing from it is stored."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace

import numpy as np

from hjd_al.config.settings import Settings
from hjd_al.importers.items import ItemReader, build_item_column_spec, get_mapped_group_column
from hjd_al.importers.nested import read_nested_table
from hjd_al.importers.tables import Table, annotate_read_errors
from hjd_al.importers.tables.skipped_rows import ImportLog
from hjd_al.importers.votes.context import VoteImportContext, VoteOptions
from hjd_al.importers.votes.item_matching import VoteMatcher
from hjd_al.importers.votes.merge import merge_votes
from hjd_al.importers.votes.table_reader import read_votes
from hjd_al.messages import format_count
from hjd_al.schemas import ImportResult
from hjd_al.storage import Store
from hjd_al.storage.items import ChangedTextError
from hjd_al.task import Item, Task
from hjd_al.util.hashing import derive_seed


def import_items(
    settings: Settings, store: Store, source: Table, mapping: Mapping[str, str], split: str | None, config: str | None
) -> ImportResult:
    with annotate_read_errors(source):
        reader = _create_item_reader(settings.task, source, mapping, split, config)
        store.clusters.link_mirrors(settings.tasks)
        clears_groups = get_mapped_group_column(mapping) == ""
        items = map(VoteMatcher(settings.tasks, store).restore_order, reader)
        try:
            new_count = store.items.add_items((replace(item, group="") for item in items) if clears_groups else items)
        except ChangedTextError:
            raise reader.build_changed_text_error() from None
    notes = [*reader.import_log.notes.values(), *_describe_groups(settings, store, reader.groups)]
    return ImportResult(rows=reader.item_count, new=new_count, left_out=reader.import_log.list_skipped(), notes=notes)


def stream_items(
    task: Task,
    source: Table,
    mapping: Mapping[str, str],
    split: str | None,
    config: str | None,
    report: Callable[[str], None],
) -> Iterator[Item]:
    """Yield items without storing them, then call `report` with each message about skipped rows or assumptions."""
    with annotate_read_errors(source):
        yield from (reader := _create_item_reader(task, source, mapping, split, config))
    for message in reader.import_log.list_messages():
        report(message)


def import_votes(settings: Settings, store: Store, source: Table, options: VoteOptions) -> ImportResult:
    context = VoteImportContext(settings, store, options)
    with annotate_read_errors(source), store.transaction():  # otherwise each lookup of an id takes a file lock
        votes = read_votes(source, context)
    with annotate_read_errors(source), store.transaction():
        result = merge_votes(votes, context)
        if options.hold_out:
            voted_keys = {vote.response.item for vote in votes if vote.response.kind == "vote"}
            pooled_keys = voted_keys & _collect_pool_keys(store)  # if held out, they would never be sent
            _assign_holdout(settings, store, voted_keys - pooled_keys)
            if pooled_keys:
                result.notes.append(
                    f"Still in the pool, and so not held out: {format_count(len(pooled_keys), 'item')} without a vote "
                    "on the question in [task]. Rounds hold out their share of the items that they send."
                )
    return result


def _collect_pool_keys(store: Store) -> set[int]:
    """Return the keys of the items in the pool and of the duplicates of their texts."""
    pool_keys = set(store.items.get_pool_keys().tolist())
    return pool_keys.union(
        *(copies for original, copies in store.imports.get_duplicates().items() if original in pool_keys)
    )


def _assign_holdout(settings: Settings, store: Store, voted_keys: set[int]) -> None:
    """Hold out a sample of `voted_keys`, by text hash or by cluster, so that a repeated import is stable."""
    fraction = settings.holdout.share
    keys = np.array(sorted(voted_keys), np.int64)
    store.clusters.link_mirrors(settings.tasks)
    if store.clusters.has_clusters():
        is_held_out = store.clusters.compute_reserved_mask(keys, fraction, settings.seed, imported=True)
        held_out_keys = keys[is_held_out].tolist()
    else:
        held_out_keys = [
            item.key
            for item in store.items.get_items(voted_keys)
            if derive_seed(settings.seed, "holdout", item.text_hash) < fraction * 2**60
        ]
    store.campaign.add_holdout_items(held_out_keys)


def _describe_groups(settings: Settings, store: Store, groups: Mapping[str, str]) -> list[str]:
    """Return notes on how `groups` were used. A column named `group` may have another meaning."""
    if not any(groups.values()):
        return []
    notes = [
        f"The items are in {format_count(store.items.count_groups(), 'group')}, and each stays on one side of the "
        "held-out split. If that column means something else, add the file again with `--map group=`."
    ]
    if settings.holdout.share and (oversized_count := store.clusters.count_oversized_clusters(settings.holdout.share)):
        notes.append(
            f"Too large to be held out: {format_count(oversized_count, 'group')}. "
            "Groups that share a text count as one. Smaller groups give a better measure of the predictor."
        )
    if unchanged_count := store.items.count_in_other_groups(groups):
        notes.append(
            f"The group of {format_count(unchanged_count, 'item')} was not changed, "
            "because the split already rests on them."
        )
    return notes


def _create_item_reader(
    task: Task, source: Table, mapping: Mapping[str, str], split: str | None, config: str | None
) -> ItemReader:
    columns = build_item_column_spec(task, mapping)
    import_log = ImportLog()
    return ItemReader(task, read_nested_table(source, columns, import_log, split, config), columns, import_log)
