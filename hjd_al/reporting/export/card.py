"""The card of an exported Hugging Face data set."""

import re
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from hjd_al.analysis.status import read_status
from hjd_al.config.settings import Settings
from hjd_al.messages import format_count
from hjd_al.models import checkpoints
from hjd_al.pipeline.active_models import get_active_models
from hjd_al.reporting.export.history import CollectionHistory
from hjd_al.reporting.export.methods import MethodsSection
from hjd_al.reporting.export.redaction import Redactor, build_redactor
from hjd_al.reporting.export.schema import ExportOptions
from hjd_al.reporting.question_results import read_question_results
from hjd_al.storage import Store
from hjd_al.util.version import VERSION


def render_card(
    settings: Settings, store: Store, split_sizes: dict[str, int], options: ExportOptions, fingerprint: str
) -> str:
    redactor = build_redactor(settings, store)
    status = read_status(settings, store)
    environment = create_card_environment(redactor)
    questions = read_question_results(settings, store)
    voted_questions = [results for results in questions if results.voted_items]
    history = CollectionHistory(settings, store, questions)
    methods = MethodsSection(settings, status, voted_questions, history, redactor, options.has_mjds, options.everything)
    paragraph = methods.format_paragraph()
    imported_keys = {
        voted_item.item.key for results in questions for voted_item in results.voted_items if voted_item.round is None
    }
    return environment.get_template("card.md.jinja").render(
        settings=settings,
        task=settings.task,
        status=status,
        split_sizes=split_sizes,
        fingerprint=fingerprint,
        options=options,
        version=VERSION,
        questions=questions,
        extra_export_keys={key for results in questions for key in results.question.extra_export_keys},
        imported_item_count=len(imported_keys),
        history=history,
        models=_list_models(settings, options, methods.get_llm_roles()) if options.has_mjds else [],
        methods=paragraph,
        limitations=list(methods.describe_limitations()),
        cited_keys=methods.cited_keys,
        populations=methods.populations,
    )


def create_card_environment(redactor: Redactor) -> Environment:
    environment = Environment(  # noqa: S701 (Markdown, which `escape_markdown` escapes)
        loader=PackageLoader(__package__, "."), undefined=StrictUndefined, trim_blocks=True, keep_trailing_newline=True
    )
    environment.filters |= {
        "escape_markdown": lambda text: _escape_markdown(redactor.redact_addresses(text)),
        "redact": redactor,
        "format_count": format_count,
    }
    return environment


def remove_local_path(model_name: str) -> str:
    return Path(model_name).name if Path(model_name).is_absolute() or Path(model_name).is_dir() else model_name


def _list_models(settings: Settings, options: ExportOptions, llm_roles: set[str]) -> list[tuple[str, str, str]]:
    """Return the role, name and revision of each model, without local paths or server addresses."""
    return [
        (
            "predictor, before fine-tuning" if role == "predictor" else role,
            remove_local_path(model.name),
            (checkpoints.get_cached_revision(model.name) or "not recorded") if model.is_local else "as served",
        )
        for role, model in get_active_models(settings).items()
        if (role != "predictor" or options.everything) and (role not in settings.llms or role in llm_roles)
    ]


def _escape_markdown(text: str) -> str:
    """Escape Markdown and HTML in users' text, including bare links and list markers."""
    pattern = r"[\\`*_{}\[\]<>#|~&!$@]|:(?=\S)|(?<=www)\.|^[-+=]|(?<=^\d)[.)]"
    return re.sub(pattern, lambda match: f"&#{ord(match[0])};", " ".join(text.split()))
