"""Convert every layout of a table of votes to one row per vote. `add-votes`, `evaluate` and `simulate` share this."""

from collections.abc import Mapping

from hjd_al.importers.tables.skipped_rows import ImportLog
from hjd_al.importers.votes.context import VoteOptions
from hjd_al.importers.votes.labels import LabelParser
from hjd_al.importers.votes.layouts.base import VoteLayout
from hjd_al.importers.votes.layouts.long import LongLayout
from hjd_al.importers.votes.layouts.wide import ItemResolver, WideLayout


def create_layout(
    parsers: Mapping[str, LabelParser],
    question: str,
    options: VoteOptions,
    import_log: ImportLog,
    resolve_item: ItemResolver,
) -> VoteLayout:
    """Return the layout that `options` describe."""
    if options.annotators or options.item_columns:
        return WideLayout(parsers, question, options, import_log, resolve_item)
    return LongLayout(parsers, question, options, import_log)
