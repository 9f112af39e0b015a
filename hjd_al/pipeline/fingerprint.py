"""The fingerprint of an update's inputs, which shows whether the stored results are up to date."""

from hjd_al.config.settings import Settings
from hjd_al.evidence.sources import create_model_sources
from hjd_al.models import checkpoints
from hjd_al.storage import Store
from hjd_al.task import MAIN_QUESTION
from hjd_al.util.hashing import compute_digest
from hjd_al.util.version import VERSION


def compute_input_fingerprint(settings: Settings, store: Store) -> str:
    """Return a digest of everything that an update depends on. `settings` are those of the whole project."""
    store = store.for_question(MAIN_QUESTION)
    exclusions = [
        [annotator.key for annotator in store.annotators.list_all() if annotator.excluded],
        store.items.list_withdrawn_keys(),
        [review.key for review in store.reviews.list_all() if review.faithful is False],
    ]
    held_out_hashes = sorted(store.ledger.get_held_out_text_hashes() & store.ledger.get_voted_text_hashes())
    model_ids = [
        checkpoints.get_model_id(settings.explainer.model),
        *(source.compute_fingerprint() for source in create_model_sources(settings)),
        checkpoints.get_model_id(settings.predictor_model),
    ]
    store_state = (
        store.ledger.get_version(),
        store.attributes.get_version(),
        store.scores.get_version(),  # the fingerprint that the score sets of all questions share
        held_out_hashes,
        exclusions,
        store.clusters.list_voted_members(),
    )
    return compute_digest(VERSION, settings.dump_update_settings(), model_ids, store_state)


def is_up_to_date(settings: Settings, store: Store) -> bool:
    if not store.ledger.get_version():
        return True
    return store.results.get_input_fingerprint() == compute_input_fingerprint(settings, store)


def is_update_complete(settings: Settings, store: Store) -> bool:
    """Return whether the results are up to date, and also include all generated explanations."""
    return is_up_to_date(settings, store) and not store.results.has_pending_explanations()
