"""The `explain-then-predict` predictor (Yao et al.): one model explains an item, and a second predicts from that."""

import shutil
from collections.abc import Callable, Sequence
from pathlib import Path

from hjd_al.config.llm_settings import LLMSettings
from hjd_al.config.paths import PREDICTOR_DIRECTORY
from hjd_al.errors import SettingsError
from hjd_al.llm.base import Prompt
from hjd_al.llm.cached_client import CachedLLMClient
from hjd_al.predictors import seq2seq
from hjd_al.predictors.base import PredictFunction, Predictions, PredictorContext, TrainingSet
from hjd_al.predictors.training import LossFunction, TrainingSchedule, fine_tune_model
from hjd_al.prompts.templates import PromptBuilder, format_answer_text, truncate_to_budget, truncate_to_line
from hjd_al.task import Item, Task, format_heading
from hjd_al.util.hashing import derive_seed

ExplainFunction = Callable[[Sequence[Item]], list[str]]
EXPLAINER_DIRECTORY = "explainer"
SCORER_DIRECTORY = "chooser"
DEFAULT_SCHEDULE = TrainingSchedule(epochs=2, learning_rate=2e-4, batch_size=8)
MAX_ITEM_CHARS = 1500
MAX_EXPLANATION_CHARS = 400


def train_predictor(context: PredictorContext, training_set: TrainingSet, output_directory: Path) -> None:
    if context.settings.predictor.explainer == "fine-tune":
        explanations = _generate_out_of_fold_explanations(context, training_set, output_directory / "half")
        _train_explainer(context, training_set, range(len(training_set.items)), output_directory / EXPLAINER_DIRECTORY)
    else:
        explanations = _load_explainer(context, output_directory)(training_set.items)
    examples = list(
        zip(
            _build_choice_questions(context.settings.task, training_set.items, explanations),
            training_set.mjds.tolist(),
            strict=True,
        )
    )
    _train_model(
        context, "train the predictor", seq2seq.compute_choice_loss, examples, output_directory / SCORER_DIRECTORY
    )


def load_saved_predictor(context: PredictorContext, directory: Path) -> PredictFunction:
    explain = _load_explainer(context, directory)
    score_options = seq2seq.OptionScorer(str(directory / SCORER_DIRECTORY), context.progress)

    def predict_items(items: Sequence[Item]) -> Predictions:
        explanations = explain(items)
        return Predictions(
            score_options(_build_choice_questions(context.settings.task, items, explanations)), explanations
        )

    return predict_items


def format_item_with_choices(task: Task, item: Item) -> str:
    """Return the item and its choices in the input format of both models."""
    fields = [
        f"{format_heading(name)}: {text}"
        for name, text in zip(task.fields, truncate_to_budget(item.texts, MAX_ITEM_CHARS), strict=True)
    ]
    choices = [f"choice{number}: {option}" for number, option in enumerate(list_option_texts(task, item), 1)]
    return " ".join([*fields, task.question, *choices])


def list_option_texts(task: Task, item: Item) -> list[str]:
    return [format_answer_text(task, item, label) for label in task.labels]


def _build_choice_questions(
    task: Task, items: Sequence[Item], explanations: Sequence[str]
) -> list[seq2seq.MultipleChoice]:
    return [
        (
            f"question: {format_item_with_choices(task, item)} because: "
            f"{truncate_to_line(explanation, MAX_EXPLANATION_CHARS)}",
            list_option_texts(task, item),
        )
        for item, explanation in zip(items, explanations, strict=True)
    ]


def _generate_out_of_fold_explanations(
    context: PredictorContext, training_set: TrainingSet, scratch_directory: Path
) -> list[str]:
    """Explain each of two folds with a model that was trained on the other fold.

    An explainer trained on an item's own explanation would reproduce it, which leaks the vote.
    """
    folds = [derive_seed(context.settings.seed, "half", item.text_hash) % 2 for item in training_set.items]
    explanations: dict[int, str] = {}
    for fold in set(folds):
        _train_explainer(
            context, training_set, [row for row, item_fold in enumerate(folds) if item_fold != fold], scratch_directory
        )
        rows = [row for row, item_fold in enumerate(folds) if item_fold == fold]
        explanations |= zip(
            rows,
            _load_frozen_explainer(context, scratch_directory)([training_set.items[row] for row in rows]),
            strict=True,
        )
        shutil.rmtree(scratch_directory)
    return [explanations[row] for row in range(len(folds))]


def _train_explainer(
    context: PredictorContext, training_set: TrainingSet, rows: Sequence[int], output_directory: Path
) -> None:
    """Train on each item's human explanations, or on its generated explanations if it has no human ones."""
    examples = []
    for row in rows:
        explanations = training_set.explanations[row]
        prompt = build_explainer_prompt(context.settings.task, training_set.items[row])
        examples += [(prompt, e.text) for e in [e for e in explanations if e.source == "human"] or explanations]
    _train_model(context, "train the explainer", seq2seq.compute_generation_loss, examples, output_directory)


def _train_model(
    context: PredictorContext, name: str, loss: LossFunction, examples: Sequence[object], output_directory: Path
) -> None:
    fine_tune_model(context, name, seq2seq.build_seq2seq_model, loss, examples, DEFAULT_SCHEDULE, output_directory)


def build_explainer_prompt(task: Task, item: Item) -> str:
    return f"explain: {format_item_with_choices(task, item)}"


def _load_explainer(context: PredictorContext, directory: Path) -> ExplainFunction:
    source = context.settings.predictor.explainer
    if source == "llm":
        prompt_builder = PromptBuilder(context.settings, context.settings.explainer)
        return _wrap_llm_client(
            context.create_llm_client("explainer", context.settings.explainer),
            prompt_builder.build_label_free_prompt,
            one_sentence=True,
        )
    if source == "fine-tune":
        return _load_frozen_explainer(context, directory / EXPLAINER_DIRECTORY)
    source_directory = context.project_directory / Path(source).expanduser() / PREDICTOR_DIRECTORY / EXPLAINER_DIRECTORY
    if not (directory / EXPLAINER_DIRECTORY).is_dir():
        if not source_directory.is_dir():
            raise SettingsError(
                f"predictor.explainer names the project {source!r}, but there is no {source_directory}. "
                'Run `hjd-al update` there with predictor.kind = "explain-then-predict".'
            )
        shutil.copytree(source_directory, directory / EXPLAINER_DIRECTORY)  # the source project may retrain it
    return _load_frozen_explainer(context, directory / EXPLAINER_DIRECTORY)


def _load_frozen_explainer(context: PredictorContext, directory: Path) -> ExplainFunction:
    llm_settings = LLMSettings.model_validate({"model": str(directory)})
    llm_client = context.create_llm_client("explain for the predictor", llm_settings)
    return _wrap_llm_client(
        llm_client, lambda item: build_explainer_prompt(context.settings.task, item), one_sentence=False
    )


def _wrap_llm_client(
    llm_client: CachedLLMClient, build_prompt: Callable[[Item], str], *, one_sentence: bool
) -> ExplainFunction:
    def generate_explanations(items: Sequence[Item]) -> list[str]:
        prompts = [Prompt(build_prompt(item)) for item in items]
        return [reply.text for reply in llm_client.write(prompts, seq2seq.MAX_REPLY_TOKENS, 0, one_sentence)]

    return generate_explanations
