"""Administrative operations on a running campaign. None of them modifies a vote."""

from collections.abc import Iterable
from pathlib import Path

from hjd_al.backends import open_backend
from hjd_al.campaign_state import CampaignState
from hjd_al.config.settings import Settings
from hjd_al.errors import InputError
from hjd_al.schemas import ReplacementVotes
from hjd_al.settings_file import read_settings, rename_label_in_settings
from hjd_al.storage import Store
from hjd_al.storage.annotators import AnnotatorRepository
from hjd_al.task import format_pseudonym, normalize_name
from hjd_al.util.text import normalize_text


def withdraw_items(settings: Settings, store: Store, item_ids: Iterable[str], *, undo: bool) -> int:
    """Withdraw the items with `item_ids`, or reinstate them if `undo` is set, and return how many changed."""
    keys_by_id = {item_id: store.items.get_key(item_id.strip()) for item_id in item_ids}
    if unknown_ids := [item_id for item_id, key in keys_by_id.items() if key is None]:
        raise InputError(f"No item has the id {unknown_ids[0]!r}, so nothing was changed. The ids are in the exports.")
    keys = {key for key in keys_by_id.values() if key is not None}
    if undo:
        changed_count = CampaignState.read(settings, store).reinstate_items(keys)
    else:
        changed_count = store.items.withdraw_items(keys)
    store.create_change_snapshot()
    return changed_count


def is_annotator_erased(annotator_repository: AnnotatorRepository, identifier: str) -> bool:
    return not annotator_repository.find_by_identifier(identifier) and annotator_repository.is_erased(
        normalize_text(identifier)
    )


def exclude_annotator(
    settings: Settings, store: Store, identifier: str, *, undo: bool, ask_again: bool
) -> ReplacementVotes:
    """Exclude an annotator's votes, or include them again if `undo` is set.

    Excluded votes still count as spent, so the replacements that `ask_again` requests use the remaining budget.
    """
    if undo and ask_again:
        raise InputError("--ask-again replaces the votes that --undo brings back. Pass one of them.")
    annotator_key = find_annotator_key(store.annotators, identifier)
    replacements = ReplacementVotes(asked=0, beyond_budget=0)
    state = CampaignState.read(settings, store)
    with store.transaction():
        state.set_annotator_excluded(annotator_key, not undo)
        if ask_again:
            replacements = state.reload().request_replacement_votes(annotator_key)
    store.create_change_snapshot()
    return replacements


def find_annotator_key(annotator_repository: AnnotatorRepository, identifier: str) -> int:
    """Return the key of the annotator whose name, pseudonym or pseudonym's number (as #N) is `identifier`."""
    matches = annotator_repository.find_by_identifier(identifier)
    if not matches:
        raise InputError(f"No annotator is called {identifier!r}. `hjd-al annotators` lists the names and pseudonyms.")
    if len(matches) > 1:
        choices = " or ".join(f"'#{p.key}' for {format_pseudonym(p.key)}, whose name is {p.name}," for p in matches)
        raise InputError(f"{identifier!r} could be several people. Write {choices} with the quotation marks.")
    return matches[0].key


def move_campaign(settings: Settings, store: Store, directory: Path) -> None:
    """Unbind the campaign from a backend that is lost, so that the next round posts its tasks to a new one."""
    if not open_backend(settings, store, directory).is_campaign_missing():
        raise InputError("The campaign can go on where it is. To move it, point LABEL_STUDIO_URL to the new server.")
    store.create_snapshot("before-move")
    store.bindings.release_binding("votes")
    store.bindings.release_binding("review")
    store.invites.deactivate_participants()
    store.create_change_snapshot()


def rename_label(settings_file: Path, store: Store, old_name: str, new_name: str, question: str | None = None) -> None:
    """Rename a label in `settings_file` and in the store.

    The file may already contain `new_name`, after a manual edit or an interrupted run.
    """
    settings = read_settings(settings_file)
    question = settings.resolve_question_name(question)
    labels = store.for_question(question).labels
    stored_names = {normalize_name(name): name for name in labels.get_codes()}
    new_name = new_name.strip()
    if normalize_name(old_name) not in stored_names:
        question_hint = " For another question's, pass --question NAME." if settings.questions else ""
        raise InputError(
            f"There is no label {old_name!r}. The labels are: {', '.join(stored_names.values())}.{question_hint}"
        )
    if normalize_name(new_name) in stored_names and normalize_name(new_name) != normalize_name(old_name):
        raise InputError(
            f"{new_name!r} is a label already, and merging two would change what votes mean. Choose another name."
        )
    if settings.tasks[question].options:
        raise InputError("These items have their own options, so the labels are positions and keep their names.")
    rename_label_in_settings(settings_file, question, stored_names[normalize_name(old_name)], new_name)
    if new_name not in read_settings(settings_file).tasks[question].labels:
        raise InputError(
            f"The labels in the settings have neither {old_name!r} nor {new_name!r}. Put one there, and run this again."
        )
    labels.rename_label(stored_names[normalize_name(old_name)], new_name)
    store.create_change_snapshot()
