"""Write a predictor with its model card, and measure the written model by running the card's code."""

import json
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment

from hjd_al.config.settings import Settings
from hjd_al.config.sources import JUDGE_ROLES
from hjd_al.errors import InputError
from hjd_al.messages import format_count
from hjd_al.models import checkpoints, encoders, item_features
from hjd_al.models.script_detection import is_english_only
from hjd_al.pipeline.active_models import get_active_models
from hjd_al.predictors.holdout_evaluation import build_level_shares, evaluate_on_held_out
from hjd_al.predictors.registry import load_predictor
from hjd_al.prompts.templates import MAX_OPTION_CHARS
from hjd_al.reporting.export.card import create_card_environment, remove_local_path
from hjd_al.reporting.export.redaction import build_redactor
from hjd_al.runtime.context import ProjectContext
from hjd_al.schemas import ModelExportResult
from hjd_al.task import Item, VotedItem, drop_top_up_votes, format_heading
from hjd_al.util.arrays import Floats
from hjd_al.util.atomic import delete_temporary_siblings, replace_atomically
from hjd_al.util.version import VERSION
lazy from hjd_al.predictors import classifier, explain_then_predict, portable_model, seq2seq

CONFIG_FILE = "predictor.json"
_CARD_FILE = "README.md"
_MAX_HELD_OUT_ITEMS = 500  # bounds the run time of a large encoder in fp32
_MIN_COMPARED_ITEMS = 10
_POPULATION_DESCRIPTIONS = {
    "crowd": "a large crowd of people like the annotators",
    "team": "the whole team of annotators",
    "weighted": "a crowd whose groups have the project's target weights",
}


def validate_model_directory(path: Path) -> None:
    """Raise `InputError` unless `path` is absent, empty, or holds only the files of an earlier model export."""
    if path.exists() and not path.is_dir():
        raise InputError(f"{path} is a file, and export-model writes a folder. Choose another name.")
    if Path.cwd().is_relative_to(path.resolve()):
        raise InputError(f"{path} would be replaced, and the current folder is in it. Name a new folder.")
    try:
        exported_names = {CONFIG_FILE, _CARD_FILE, *json.loads((path / CONFIG_FILE).read_bytes())["files"]}
    except OSError, ValueError, KeyError, TypeError:
        exported_names = set()
    if foreign_names := [name for name in _list_file_names(path) if name not in exported_names]:
        raise InputError(
            f"{path} holds {foreign_names[0]}, which export-model did not write. Choose a new or empty folder."
        )


def export_model(context: ProjectContext, path: Path) -> ModelExportResult:
    """Replace the directory `path` with the predictor of the question of `context`, which must be up to date."""
    settings = context.settings
    environment = create_card_environment(build_redactor(settings, context.store))
    code_values = _build_code_values(settings)
    code = environment.get_template("model_code.py.jinja").render(code_values)
    voted_items = sorted(
        drop_top_up_votes(context.store.ledger.list_voted_items()), key=lambda voted_item: voted_item.item.text_hash
    )
    context.store.results.record_export_path(path.resolve())
    delete_temporary_siblings(path.resolve())
    with replace_atomically(path.resolve()) as directory:
        portable_model.save_portable_model(context, directory)
        checkpoints.release_unused_memory()
        _write_config(settings, directory)
        is_transformers_model = code_values["layout"] in ("nli", "fine-tune", "explain-then-predict")
        result = ModelExportResult(
            path=str(path),
            predictor=settings.predictor.kind,
            base_model=remove_local_path(_get_base_model(settings)),
            library="transformers" if is_transformers_model else "sentence-transformers",
            **_measure_model(context, voted_items, code, directory),
        )
        card = _render_card(context, environment, result, code_values | {"code": code})
        (directory / _CARD_FILE).write_text(card, encoding="utf-8")
        for file in directory.rglob("*.safetensors"):  # safetensors ignores the umask, so colleagues could not read it
            shutil.copymode(directory / _CARD_FILE, file)
    return result


def _get_base_model(settings: Settings) -> str:
    return settings.encoder_model if settings.predictor.kind == "head" else settings.predictor_model


def _list_file_names(directory: Path) -> list[str]:
    return sorted(file.relative_to(directory).as_posix() for file in directory.rglob("*") if not file.is_dir())


def _write_config(settings: Settings, directory: Path) -> None:
    task = settings.task
    config = {
        "question": task.question,
        "fields": task.fields,
        "headings": list(map(format_heading, task.fields)),
        "labels": task.labels,
        "instruction": encoders.build_instruction(settings.encoder_task, settings.encoder_model),
        "files": _list_file_names(directory),
    }
    (directory / CONFIG_FILE).write_text(json.dumps(config, ensure_ascii=False, indent=2), encoding="utf-8")


def _build_code_values(settings: Settings) -> dict[str, Any]:
    """Return the variables of the code's template. None of them is user text."""
    layout = portable_model.get_input_layout(settings)
    task = settings.encoder_task
    max_chars_by_layout = {
        "fine-tune": classifier.MAX_ITEM_CHARS,
        "explain-then-predict": explain_then_predict.MAX_ITEM_CHARS,
    }
    return {
        "layout": layout,
        "config_file": CONFIG_FILE,
        "head_file": portable_model.HEAD_FILE,
        "field_count": len(task.fields),
        "is_pairwise": settings.main_question.is_pairwise,
        "is_multilabel": settings.main_question.is_multilabel,
        "has_options": task.options,
        "has_instruction": bool(encoders.build_instruction(task, settings.encoder_model)),
        "has_separate_head": settings.predictor.kind == "head" and layout != "single",
        "has_explainer": layout == "explain-then-predict" and settings.predictor.explainer != "llm",
        "ngram_feature_count": encoders.get_ngram_feature_count(task),
        "features_per_repeat": item_features.FEATURES_PER_REPEAT,
        "pair_features_per_repeat": item_features.PAIR_FEATURES_PER_REPEAT,
        "max_chars": max_chars_by_layout.get(layout, encoders.MAX_CHARS),
        "max_option_chars": MAX_OPTION_CHARS,
        "max_explanation_chars": explain_then_predict.MAX_EXPLANATION_CHARS,
        "max_prompt_tokens": seq2seq.MAX_PROMPT_TOKENS,
        "max_reply_tokens": seq2seq.MAX_REPLY_TOKENS,
    }


def _measure_model(
    context: ProjectContext, voted_items: Sequence[VotedItem], code: str, directory: Path
) -> dict[str, Any]:
    """Return the fields of `ModelExportResult` that compare the model in `directory` with the votes and the project."""
    question = context.settings.main_question
    train_items = [voted_item for voted_item in voted_items if voted_item.split == "train"]
    held_out_items = [voted_item for voted_item in voted_items if voted_item.split != "train"][:_MAX_HELD_OUT_ITEMS]
    compared_items = [*held_out_items, *train_items][: max(len(held_out_items), _MIN_COMPARED_ITEMS)]
    items = [voted_item.item for voted_item in compared_items]
    predictions = _run_card_code(context, code, directory, items)
    predict = load_predictor(context)
    assert predict is not None
    differences = np.abs(predictions - predict(items).probabilities)
    held_out = None
    if held_out_items and (summary := context.store.results.get_summary()):
        held_out = evaluate_on_held_out(
            question.split_by_subtask(predictions[: len(held_out_items)]),
            question.count_subtask_votes([*held_out_items, *train_items]),
            np.repeat([False, True], [len(held_out_items), len(train_items)]),
            build_level_shares(question, summary.judge_level),
        )
    return {
        "held_out": held_out,
        "compared_items": len(items),
        "mean_difference": differences.mean(),
        "max_difference": differences.max(),
    }


def _run_card_code(context: ProjectContext, code: str, directory: Path, items: Sequence[Item]) -> Floats:
    """Return the predictions of the card's `code` for `items`, with shape (n_items, n_labels)."""
    fields = context.settings.task.fields
    namespace: dict[str, Any] = {"PATH": directory}
    rows = []
    with checkpoints.disable_library_output(), context.progress.step("check the model", len(items)) as advance:
        exec(code, namespace)  # noqa: S102 (rendered from this package's template, without user text)
        for item in items:
            row = {"options": item.options} | dict(zip(fields, item.texts, strict=True))
            rows.append(list(namespace["predict"](row).values()))
            advance(1)
    namespace.clear()
    checkpoints.release_unused_memory()
    return np.array(rows)


def _render_card(
    context: ProjectContext, environment: Environment, result: ModelExportResult, code_values: dict[str, Any]
) -> str:
    settings = context.settings
    summary = context.store.results.get_summary()
    assert summary is not None
    train_items = [voted_item for voted_item in context.store.ledger.list_voted_items() if voted_item.split == "train"]
    judges = [model.name for role, model in get_active_models(settings).items() if role in JUDGE_ROLES]
    # The card is public, so it omits the names that the user gave to added scores.
    added_models = [format_count(len(names), "unnamed model")] if (names := context.store.scores.list_names()) else []
    base_model = _get_base_model(settings)
    return environment.get_template("model_card.md.jinja").render(
        code_values,
        result=result,
        version=VERSION,
        task=settings.task,
        fields=settings.task.fields,
        is_hub_model=result.base_model == base_model and not Path(base_model).is_dir(),
        is_english_only=settings.predictor.kind == "head" and is_english_only(base_model),
        train_item_count=len(train_items),
        train_vote_count=sum(len(voted_item.votes) for voted_item in train_items),
        population=_POPULATION_DESCRIPTIONS[summary.population],
        teachers=[*map(remove_local_path, judges), *added_models],
    )
