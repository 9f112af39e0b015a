"""Health checks to run before votes or money are spent. They change nothing, and send each LLM one prompt."""

import shutil
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from sqlite3 import DatabaseError
from tempfile import TemporaryDirectory

lazy from transformers import AutoConfig

from hjd_al.backends import open_backend
from hjd_al.config.model_sets import PLUGIN_PREFIX
from hjd_al.config.paths import DATABASE_FILE, SETTINGS_FILE, require_project
from hjd_al.config.sources import JUDGE_ROLES
from hjd_al.errors import HjdError, ModelError
from hjd_al.llm.base import Prompt
from hjd_al.messages import format_count
from hjd_al.models import checkpoints
from hjd_al.models.cache import ModelOutputCache
from hjd_al.models.encoders import Encoders
from hjd_al.models.script_detection import supports_script
from hjd_al.pipeline.active_models import get_active_models
from hjd_al.progress import Progress
from hjd_al.project import Project
from hjd_al.prompts.templates import PromptBuilder
from hjd_al.runtime.context import create_context
from hjd_al.schemas import DiagnosticCheck, DiagnosticReport
from hjd_al.settings_file import read_settings
from hjd_al.task import Item

_DISK_MARGIN_BYTES = 200_000_000
_SAMPLE_SIZE = 200


class _CheckSkipped(Exception):  # noqa: N818 (it is no error)
    """The check does not apply."""


def run_health_checks(directory: Path, progress: Progress) -> DiagnosticReport:
    checks: list[DiagnosticCheck] = []

    def run_check(name: str, check: Callable[[], str]) -> bool:
        try:
            checks.append(DiagnosticCheck(name=name, state="ok", detail=check()))
        except _CheckSkipped as reason:
            checks.append(DiagnosticCheck(name=name, state="skipped", detail=str(reason)))
        except (HjdError, OSError) as error:
            checks.append(DiagnosticCheck(name=name, state="failed", detail=str(error)))
        return checks[-1].state != "failed"

    if run_check("settings", partial(_check_settings, directory)) and run_check(
        "database", partial(_check_database, directory)
    ):
        with Project(directory, progress) as project:
            for name, check in _CHECKS.items():
                run_check(name, partial(check, project))
    return DiagnosticReport(checks=checks)


def _check_settings(directory: Path) -> str:
    require_project(directory)
    settings = read_settings(directory / SETTINGS_FILE)
    votes = settings.round.votes
    vote_count = format_count(votes, "vote") if isinstance(votes, int) else f"a mean of {votes} votes"
    return f"{format_count(len(settings.task.labels), 'label')}, and {vote_count} an item."


def _check_database(directory: Path) -> str:
    try:
        with Project(directory) as project:
            if not project.store.is_intact():
                raise DatabaseError("its integrity check fails")
            item_count = project.store.items.count_items()
            vote_count = project.store.ledger.count_votes()[0]
            return f"it is undamaged, with {format_count(item_count, 'item')} and {format_count(vote_count, 'vote')}."
    except DatabaseError as error:
        raise HjdError(f"it cannot be used ({error}). `hjd-al restore` brings back a snapshot.") from error


def _check_disk_space(project: Project) -> str:
    free_bytes = shutil.disk_usage(project.folder).free
    required_bytes = 2 * (project.folder / DATABASE_FILE).stat().st_size + _DISK_MARGIN_BYTES
    if free_bytes < required_bytes:
        raise HjdError(
            f"{free_bytes / 1e6:,.0f} MB are free, "
            f"and a round with its snapshot may need {required_bytes / 1e6:,.0f}. Make room."
        )
    return f"{free_bytes / 1e9:,.1f} GB are free."


def _check_backend(project: Project) -> str:
    with closing(project.store.create_temporary_copy(project.settings.tasks)) as store_copy:
        if detail := open_backend(project.settings, store_copy, project.folder).check_health():
            return detail
    raise _CheckSkipped("none is set up. `hjd-al round` needs one: run `hjd-al studio`.")


def _check_script_support(project: Project) -> str:
    settings = project.settings
    items = _sample_items(project)
    for model in [active_model.name for active_model in get_active_models(settings).values()]:
        if sum(supports_script(model, item) for item in items) < len(items) / 2:
            raise ModelError(
                f"{model} reads English, and most items are in another script. "
                "Use the models of `hjd-al init --models multilingual`: docs/models.md lists them."
            )
    return "the items' writing system is no known problem for the models."


def _check_llm(role: str, project: Project) -> str:
    settings = project.settings
    item = _sample_items(project)[0]
    llm_settings = settings.llms[role]
    labels = settings.task.labels
    is_used = role in get_active_models(settings)
    if not is_used or llm_settings.model.startswith(PLUGIN_PREFIX):
        raise _CheckSkipped("it is a plug-in." if is_used else "it is not used.")
    prompt_builder = PromptBuilder(settings, llm_settings)
    with (
        _open_temporary_cache() as cache,
        closing(project.store.create_temporary_copy(project.settings.tasks)) as store_copy,
    ):
        store_copy.replies.delete_all()  # forces a request to the model
        models = create_context(settings, store_copy, cache, project.progress, project.folder).models
        llm_client = models.create_llm_client(role, llm_settings)
        if role != "explainer":
            [reply] = llm_client.score(
                [Prompt(prompt_builder.build_judge_prompt(item, range(len(labels))))], len(labels)
            )
            detail = "states its probabilities." if llm_client.scoring == "stated" else "scores the options."
        else:
            max_tokens = settings.explainer.max_tokens or 64
            temperature = settings.explainer.temperature
            [reply] = llm_client.write(
                [Prompt(*prompt_builder.build_explanation_prompt(item, labels[0]))], max_tokens, temperature, True
            )
            detail = f"writes: {' '.join(reply.text.split())[:100]}"
        llm_client.release_model()
    if reply.failure:
        raise ModelError(
            f"{llm_settings.model} failed on a test prompt: {reply.failure.rstrip('.')}. Check the {role}'s settings."
        )
    return f"{llm_settings.model} {detail}"


@contextmanager
def _open_temporary_cache() -> Iterator[ModelOutputCache]:
    """Yield an empty cache, because a hit in the project's cache would skip running the model."""
    with TemporaryDirectory() as directory, closing(ModelOutputCache(Path(directory))) as cache:
        yield cache


def _check_encoders(project: Project) -> str:
    settings = project.settings
    with _open_temporary_cache() as cache:
        encoders = Encoders(cache, project.progress)
        encoders.encode_items(settings.task, settings.encoder_model, _sample_items(project)[:1])
        encoders.embed_texts(settings.selector.model, ["A probe."], role="selector")
    return f"{' and '.join(dict.fromkeys([settings.encoder_model, settings.selector.model]))} can be run."


def _check_predictor(project: Project) -> str:
    settings = project.settings
    if "predictor" not in get_active_models(settings):
        raise _CheckSkipped('the "head" predictor needs no model of its own.')
    with checkpoints.open_checkpoint(settings.predictor_model, project.progress) as directory:
        if (
            settings.predictor.kind == "explain-then-predict"
            and not AutoConfig.from_pretrained(directory).is_encoder_decoder
        ):
            raise ModelError("explain-then-predict needs a seq2seq model, such as T5. Change predictor.model.")
    return f"{settings.predictor_model} is on this machine."


def _sample_items(project: Project) -> list[Item]:
    task = project.settings.task
    item_count = project.store.items.count_items()
    placeholder_item = Item(0, "", ("It rained all day.",) * len(task.fields), 0, task.labels if task.options else ())
    return project.store.items.get_items(range(1, item_count + 1, 1 + item_count // _SAMPLE_SIZE)) or [placeholder_item]


_CHECKS: dict[str, Callable[[Project], str]] = {
    "disk": _check_disk_space,
    "Label Studio": _check_backend,
    "script": _check_script_support,
    "explainer": partial(_check_llm, "explainer"),
    **{role.replace("_", " "): partial(_check_llm, role) for role in JUDGE_ROLES},
    "encoders": _check_encoders,
    "predictor": _check_predictor,
}
