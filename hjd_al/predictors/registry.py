"""Train and load the predictor that the setting predictor.kind selects."""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType

from safetensors import SafetensorError

from hjd_al.config.paths import PREDICTOR_DIRECTORY
from hjd_al.errors import HjdError
from hjd_al.evidence.encoder import EncoderSource
from hjd_al.evidence.pair_order import convert_pair_order, to_canonical_item
from hjd_al.models.encoders import stack_features
from hjd_al.predictors.base import PredictFunction, Predictions, PredictorContext, TrainingSet
from hjd_al.predictors.ridge_head import QuestionHeads
from hjd_al.questions import get_question
from hjd_al.runtime.context import ProjectContext
from hjd_al.task import Item
from hjd_al.util.arrays import Floats
from hjd_al.util.atomic import delete_temporary_siblings, replace_atomically
lazy from hjd_al.predictors import classifier, explain_then_predict

FINGERPRINT_FILE = "hjd-al.txt"  # identifies the update that trained the predictor


@dataclass(frozen=True)
class HeadPredictor:
    """The `PredictFunction` of the head. A caller that already has the encoder's features uses `head` directly."""

    context: ProjectContext
    head: QuestionHeads

    def __call__(self, items: Sequence[Item]) -> Predictions:
        question = get_question(self.context.settings.task)
        features = compute_head_features(self.context, [to_canonical_item(question, item) for item in items])
        return Predictions(convert_pair_order(question, items, self.head.predict(features)))


def train_fine_tuned_predictor(context: ProjectContext, training_set: TrainingSet, fingerprint: str) -> PredictFunction:
    """Fine-tune a predictor other than the head from its pretrained weights, and save it in the project directory."""
    directory = context.directory / PREDICTOR_DIRECTORY
    if directory.exists() and not (directory / FINGERPRINT_FILE).is_file():
        raise HjdError(f"{directory} is needed for the predictor, and holds something else. Move it away.")
    delete_temporary_siblings(directory)
    with replace_atomically(directory) as temporary_path:
        temporary_path.mkdir()
        _get_predictor_module(context).train_predictor(build_predictor_context(context), training_set, temporary_path)
        (temporary_path / FINGERPRINT_FILE).write_text(fingerprint, encoding="utf-8")
    return _load_fine_tuned(context, directory)


def load_predictor(context: ProjectContext) -> PredictFunction | None:
    """Return the latest update's predictor, or None if it had no training data or is missing or unreadable."""
    settings = context.settings
    head_bytes = context.store.results.get_predictor_bytes()
    directory = context.directory / PREDICTOR_DIRECTORY
    if head_bytes is None or not context.store.ledger.get_version():
        return None
    if settings.predictor.kind != "head":
        fingerprint_path = directory / FINGERPRINT_FILE
        fingerprint = context.store.results.get_input_fingerprint()
        is_current = fingerprint_path.is_file() and fingerprint_path.read_text("utf-8") == fingerprint
        return _load_fine_tuned(context, directory) if is_current else None
    try:
        return HeadPredictor(context, QuestionHeads.from_bytes(get_question(settings.task), head_bytes))
    except SafetensorError, KeyError:  # another version stored it
        return None


def compute_head_features(context: ProjectContext, items: Sequence[Item]) -> Floats:
    return stack_features(EncoderSource(context.settings).compute_features(items, context.models.encoders))


def delete_fine_tuned_predictor(project_directory: Path) -> None:
    if (project_directory / PREDICTOR_DIRECTORY / FINGERPRINT_FILE).is_file():
        shutil.rmtree(project_directory / PREDICTOR_DIRECTORY)


def build_predictor_context(context: ProjectContext) -> PredictorContext:
    return PredictorContext(context.settings, context.directory, context.progress, context.models.create_llm_client)


def _load_fine_tuned(context: ProjectContext, directory: Path) -> PredictFunction:
    predict: PredictFunction = _get_predictor_module(context).load_saved_predictor(
        build_predictor_context(context), directory
    )
    return predict


def _get_predictor_module(context: ProjectContext) -> ModuleType:
    return classifier if context.settings.predictor.kind == "fine-tune" else explain_then_predict
