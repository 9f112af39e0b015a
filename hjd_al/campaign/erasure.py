"""Erase an annotator from the project directory: the database and every file derived from their votes."""

import shutil
from collections.abc import Callable
from pathlib import Path

from hjd_al.campaign.admin import find_annotator_key, is_annotator_erased
from hjd_al.config.paths import PREDICTOR_DIRECTORY, REPORT_FILE
from hjd_al.pipeline.cv_splits import get_training_pool
from hjd_al.pipeline.item_judging import collect_zero_shot_reply_keys
from hjd_al.pipeline.update import forecast_llm_usage
from hjd_al.predictors.registry import delete_fine_tuned_predictor
from hjd_al.reporting.html.page import delete_report
from hjd_al.runtime.context import ProjectContext
from hjd_al.selection.sampling import sample_stable_keys
from hjd_al.util.atomic import TEMPORARY_PREFIX, delete_temporary_siblings

# Temporary files that a killed command leaves in the project directory. All but the first are from version 0.1.
_TEMPORARY_FILE_PATTERNS = (
    f"{TEMPORARY_PREFIX}*",
    ".*.hjd-al-old",
    f".{PREDICTOR_DIRECTORY}.new",
    f".{REPORT_FILE}.[0-9]*",
)


def erase_annotator(context: ProjectContext, identifier: str, write_report: Callable[[], None]) -> None:
    if is_annotator_erased(context.store.annotators, identifier):
        return  # acquiring the write lock completed any pending erasure
    annotator_key = find_annotator_key(context.store.annotators, identifier)
    had_report = delete_report(context.directory / REPORT_FILE)
    context.store.start_erasure(annotator_key)
    finish_erasure(context)
    if had_report:
        write_report()


def finish_erasure(context: ProjectContext) -> None:
    """Complete the erasure that `Store.start_erasure` started.

    If the process is killed, the next command that modifies the project calls this function again.
    """
    store = context.store
    delete_fine_tuned_predictor(context.directory)
    for export_path in store.results.list_export_paths():
        delete_temporary_siblings(export_path)
    for temporary_path in [path for pattern in _TEMPORARY_FILE_PATTERNS for path in context.directory.glob(pattern)]:
        if temporary_path.resolve() != context.models.cache.path.parent.resolve():
            _delete_path(temporary_path)
    # A prompt names a voted label, so a stored reply that no remaining vote requires would reveal the erased vote.
    required_reply_keys = (
        store.replies.collect_requested_keys(lambda: forecast_llm_usage(context, upper_bound=True))
        if store.ledger.get_version()
        else set()
    )
    required_reply_keys |= collect_zero_shot_reply_keys(context, store.ledger.list_erased_annotator_items())
    distilled_keys = sample_stable_keys(
        get_training_pool(store), context.settings.predictor.distil, context.settings.seed
    )
    prompted_items = store.items.get_items({*store.ledger.get_answered_item_keys(), *distilled_keys.tolist()})
    store.replies.delete_for_items(
        store.ledger.list_erased_annotator_items(), other_items=prompted_items, keys_to_keep=required_reply_keys
    )
    context.models.cache.discard_replies(keys_to_keep=required_reply_keys)
    store.finish_erasure()


def _delete_path(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink()
