"""Read and write hjd-al.toml."""

import tomllib
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any
lazy from difflib import get_close_matches

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails
lazy import tomlkit

from hjd_al.config.model_sets import MODEL_SETS
from hjd_al.config.paths import DATABASE_FILE, GITIGNORE_ENTRIES, SETTINGS_FILE
from hjd_al.config.settings import SecondaryQuestionSettings, Settings
from hjd_al.errors import InputError, SettingsError
from hjd_al.task import MAIN_QUESTION_ALIAS, NLI_PRESET, normalize_name, normalize_question_name
from hjd_al.util.atomic import write_text_atomically
lazy from hjd_al.prompts.templates import validate_templates

# What `init` writes where it differs from the field's default, which applies to projects whose file lacks the key.
_NEW_PROJECT_SETTINGS: dict[str, Any] = {
    "predictor.distil_scored": 2000,
    "judge.scoring": "both",
    "second_judge.scoring": "both",
    "estimator.use_judge_level": True,
    "estimator.use_generated_explanations": False,
}


def read_settings(path: Path) -> Settings:
    try:
        values = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise SettingsError(f"{path} is not valid TOML in UTF-8: {error}. Correct it and run again.") from error
    return _validate_settings(values, f"{path} has wrong settings:")


def create_settings(task: Mapping[str, Any], model_set: str, overrides: Mapping[str, Any]) -> Settings:
    """Return the settings of a new project. `overrides` has dotted keys, and values that may be unparsed TOML."""
    if model_set not in MODEL_SETS:
        raise SettingsError(f"There is no set of models called {model_set!r}. Choose from: {', '.join(MODEL_SETS)}.")
    values: dict[str, Any] = {role: {"model": MODEL_SETS[model_set][role]} for role in ("explainer", "judge")}
    values |= {
        "task": dict(task),
        "selector": {"model": MODEL_SETS[model_set]["sentences"]},
        "encoder": {"model": MODEL_SETS[model_set]["encoder"]},
    }
    if task.get("preset"):
        if any(key in task for key in ("labels", "fields")):
            raise SettingsError("A preset brings its own labels and fields. Give --task or --labels, not both.")
        values["task"] = NLI_PRESET | values["task"]
        values["encoder"] = {"model": MODEL_SETS[model_set]["nli encoder"]}
    for key, value in [*_NEW_PROJECT_SETTINGS.items(), *overrides.items()]:
        *sections, name = key.strip().split(".")
        table = values
        for section in sections:
            table = table.setdefault(section, {})
            if not isinstance(table, dict):
                raise SettingsError(f"Cannot set {key}: {section} is not a table of settings.")
        table[name] = _parse_override(value) if isinstance(value, str) else value
    settings = _validate_settings(values, "These settings are wrong:")
    return settings.with_section_values(
        "predictor", model=settings.predictor.model or settings.get_base_model(model_set)
    )


def initialize_project_directory(directory: Path, settings: Settings) -> None:
    """Write the settings file of a new project, and add its private files to .gitignore."""
    if any((directory / name).exists() for name in (SETTINGS_FILE, DATABASE_FILE)):
        raise InputError(f"{directory} is a project already. Edit its {SETTINGS_FILE}, or choose another folder.")
    directory.mkdir(parents=True, exist_ok=True)
    (directory / SETTINGS_FILE).write_text(render_settings(settings), encoding="utf-8")
    with (directory / ".gitignore").open("a", encoding="utf-8") as gitignore:
        gitignore.write(("\n" if gitignore.tell() else "") + GITIGNORE_ENTRIES)


def rename_label_in_settings(path: Path, question: str, old_label: str, new_label: str) -> None:
    """Rename a label of `question` in the settings file at `path`, preserving the file's comments."""
    document: Any = tomlkit.parse(path.read_text(encoding="utf-8-sig"))
    table = document["questions"][question] if question else document["task"]
    labels = table["labels"]
    descriptions = table.get("descriptions", {})
    for index, label in enumerate(labels):
        if str(label) == old_label:
            labels[index] = new_label
    if old_label in descriptions:
        descriptions[new_label] = descriptions.pop(old_label)
    selector = document.get("selector", {})
    selector_label = tuple(normalize_name(str(selector.get(key, ""))) for key in ("question", "label"))
    if (selector_label[0] or MAIN_QUESTION_ALIAS, selector_label[1]) == (
        normalize_question_name(question),
        normalize_name(old_label),
    ):
        selector["label"] = new_label
    text = tomlkit.dumps(document)
    _validate_settings(tomllib.loads(text), "The new name does not fit:")
    write_text_atomically(path, text)


def render_settings(settings: Settings) -> str:
    """Return the text of hjd-al.toml with a comment for each key. A key whose value is None is commented out."""
    lines = [
        "# Settings of this hjd-al project. Edit them freely, but keep API keys and tokens in environment variables.",
        "# A setting that begins with # has its default. To change it, remove the # and write a value after the =.",
        "",
    ]

    def append_section(section: BaseModel) -> None:
        for name, field in type(section).model_fields.items():
            value = getattr(section, name)
            if isinstance(value, BaseModel):
                lines.extend(["", f"[{name}]", f"# {value.__doc__}"])
                append_section(value)
            elif name == "questions" and section is settings:
                for key, question in value.items():
                    lines.extend(["", f"[questions.{key}]", f"# {question.__doc__}"])
                    append_section(question)
                if not value:
                    lines.extend(
                        ["", "# [questions.NAME]", "# A further question, with its own kind, question and labels."]
                    )
            else:
                assignment = f"# {name} =" if value is None else f"{name} = {_format_toml_value(value)}"
                lines.append(f"{assignment:<28}  # {field.description}")

    append_section(settings)
    return "\n".join(lines) + "\n"


def _format_toml_value(value: Any) -> str:
    if isinstance(value, tuple) and value and isinstance(value[0], BaseModel):
        return f"[{', '.join(_format_toml_value(element.model_dump(exclude_defaults=True)) for element in value)}]"
    if isinstance(value, dict):
        table = tomlkit.inline_table()
        table.update(value)
        return table.as_string()
    if isinstance(value, str):
        return tomlkit.string(value, multiline="\n" in value and "\r" not in value).as_string()
    return str(tomlkit.item(value).as_string())


def _parse_override(text: str) -> Any:
    """Parse lists, tables and quoted strings as TOML. Return other text unchanged, for pydantic to coerce."""
    if text.startswith(("[", "{", '"', "'")):
        with suppress(tomllib.TOMLDecodeError):
            return tomllib.loads(f"value = {text}")["value"]
    return text


def _find_section_class(path: list[str]) -> type[BaseModel] | None:
    if path[:1] == ["questions"] and len(path) == 2:
        return SecondaryQuestionSettings
    section: Any = Settings
    for name in path:
        field = section.model_fields.get(name)
        if not (field and isinstance(field.annotation, type) and issubclass(field.annotation, BaseModel)):
            return None
        section = field.annotation
    return section  # type: ignore[no-any-return]


def _validate_settings(values: dict[str, Any], heading: str) -> Settings:
    try:
        settings = Settings.model_validate(values)
    except ValidationError as error:
        # Not chained: pydantic's message repeats the values, and one may be a misplaced API key.
        raise SettingsError(
            "\n".join([heading, *(f"  {_format_validation_error(details)}" for details in error.errors())])
        ) from None
    if any(llm.prompt is not None for llm in settings.llms.values()):  # compiling the built-in ones would take 30 ms
        validate_templates(settings)
    return settings


def _format_validation_error(error: ErrorDetails) -> str:
    path = [str(part) for part in error["loc"]]
    key = ".".join(path)
    if error["type"] == "extra_forbidden" and (section := _find_section_class(path[:-1])):
        valid_keys = list(section.model_fields)
        close_matches = get_close_matches(path[-1], valid_keys, n=1)
        hint = (
            f"Did you mean {'.'.join([*path[:-1], *close_matches])}?"
            if close_matches
            else f"Choose from: {', '.join(valid_keys)}."
        )
        return f"{key} is not a setting. {hint}"
    message = error["msg"].removeprefix("Value error, ").replace("Tuple", "List").replace(" after validation", "")
    return f"{key}: {message}." if key else f"{message}."
