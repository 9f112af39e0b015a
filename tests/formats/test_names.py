"""Names that Python declares and users or stored data depend on. Adding one passes; removing or changing one fails.

The files in names/ list those of commit f4fbbe2. Append to them at a release, and never regenerate them.
"""

import dataclasses
import inspect
from pathlib import Path
from typing import Literal, TypeAliasType, get_args, get_origin

import pytest
from pydantic import BaseModel
from typer.main import get_command

import hjd_al
from hjd_al import schemas
from hjd_al.backends.label_studio.server_app.policy import ParticipantRecord, Policy
from hjd_al.cli import app
from hjd_al.config.settings import Settings

# By command, because the class names are not part of the output.
JSON_OUTPUT_MODELS = {
    "add": schemas.ImportResult,
    "add-annotators": schemas.AnnotatorImportResult,
    "add-scores": schemas.ScoreImportResult,
    "annotators": schemas.AnnotatorReport,
    "compare-models": schemas.ModelComparison,
    "doctor": schemas.DiagnosticReport,
    "evaluate": schemas.EvaluationResult,
    "exclude": schemas.ReplacementVotes,
    "export-model": schemas.ModelExportResult,
    "invite": schemas.Invitation,
    "plan": schemas.BudgetPlan,
    "reannotate": schemas.ReannotationResult,
    "review": schemas.ReviewReport,
    "round": schemas.RoundReport,
    "shares": schemas.PrevalenceReport,
    "simulate": schemas.SimulationResult,
    "status": schemas.ProjectStatus,
    "update": schemas.UpdateSummary,
}


def iter_key_paths(annotation, path, ancestors=()):
    """Yield the dotted path of each serialised key under `annotation`, and `path=value` for each literal value."""
    if isinstance(annotation, TypeAliasType):
        yield from iter_key_paths(annotation.__value__, path, ancestors)
    elif get_origin(annotation) is Literal:
        yield from (f"{path}={value}" for value in get_args(annotation))
    elif isinstance(annotation, type) and issubclass(annotation, BaseModel):
        if annotation in ancestors:
            return
        uses_aliases = annotation.model_config.get("serialize_by_alias")
        for name, field in annotation.model_fields.items():
            field_path = f"{path}.{(uses_aliases and field.serialization_alias) or name}"
            yield field_path
            yield from iter_key_paths(field.annotation, field_path, (*ancestors, annotation))
    else:
        for argument in get_args(annotation):
            yield from iter_key_paths(argument, path, ancestors)


def iter_json_output_keys():
    for command, model in JSON_OUTPUT_MODELS.items():
        yield from iter_key_paths(model, command)


def iter_settings_keys():
    return iter_key_paths(Settings, "settings")


def iter_server_policy_keys():
    yield from iter_key_paths(Policy, "rules")
    yield from iter_key_paths(ParticipantRecord, "participants")


def iter_command_line_names():
    root = get_command(app)
    for name, command in {"hjd-al": root, **root.commands}.items():
        yield name
        for parameter in command.params:
            if parameter.param_type_name == "option":
                yield from (f"{name} {option}" for option in (*parameter.opts, *parameter.secondary_opts))


def iter_parameter_names(path, function):
    yield from (f"{path}({name})" for name in inspect.signature(function).parameters if name != "self")


def iter_python_api_names():
    for name in hjd_al.__all__:
        yield name
        exported = getattr(hjd_al, name)
        if inspect.isfunction(exported):
            yield from iter_parameter_names(name, exported)
        elif inspect.isclass(exported) and not issubclass(exported, Exception):
            if dataclasses.is_dataclass(exported):
                yield from (f"{name}.{field.name}" for field in dataclasses.fields(exported))
            elif inspect.isfunction(exported.__init__):
                yield from iter_parameter_names(name, exported.__init__)
            for member_name, member in inspect.getmembers(exported):
                if not member_name.startswith("_"):
                    yield f"{name}.{member_name}"
                    if inspect.isfunction(member) or inspect.ismethod(member):
                        yield from iter_parameter_names(f"{name}.{member_name}", member)


NAME_ITERATORS = {
    "command_line": iter_command_line_names,
    "json_output": iter_json_output_keys,
    "python_api": iter_python_api_names,
    "server_rules": iter_server_policy_keys,
    "settings": iter_settings_keys,
}


@pytest.mark.parametrize("interface", NAME_ITERATORS)
def test_released_names_still_exist(interface):
    expected_names = (Path(__file__).with_name("names") / f"{interface}.txt").read_text().splitlines()
    actual_names = set(NAME_ITERATORS[interface]())
    assert expected_names
    assert [name for name in expected_names if name not in actual_names] == []
