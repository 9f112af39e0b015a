"""The model of hjd-al.toml, with validation across its tables. A field's description is its comment in the file."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, Self

from pydantic import (
    Field,
    NonNegativeFloat,
    PrivateAttr,
    ValidationError,
    ValidatorFunctionWrapHandler,
    field_validator,
    model_validator,
)

from hjd_al.config.annotator_settings import AnnotatorSettings, CrowdSettings
from hjd_al.config.estimator_settings import EncoderSettings, EstimatorSettings, PredictorSettings
from hjd_al.config.llm_settings import (
    MAX_JUDGED_LABELS,
    ExplainerSettings,
    JudgeSettings,
    LLMSettings,
    SecondJudgeSettings,
)
from hjd_al.config.model_sets import MODEL_SETS, SENTENCE_MODEL
from hjd_al.config.round_settings import (
    TARGET_LABEL_SELECTOR,
    BackendSettings,
    BudgetSettings,
    HoldoutSettings,
    RoundSettings,
    SelectorSettings,
)
from hjd_al.config.sources import JUDGE_ROLES
from hjd_al.errors import InputError
from hjd_al.questions import Question, get_question
from hjd_al.task import (
    MAIN_QUESTION,
    MAIN_QUESTION_ALIAS,
    NonEmptyText,
    QuestionKind,
    SettingsSection,
    ShortText,
    Task,
    normalize_name,
    normalize_question_name,
)

MAX_QUESTIONS = 20
_RESERVED_COLUMN_NAMES = ("id", "item_id", "annotator", "label", "question", "explanation", "source", "why", "task")
PopulationTargets = dict[str, dict[str, NonNegativeFloat]]  # by attribute, the share of each group
PopulationSetting = Literal["crowd", "team"] | PopulationTargets | None


class SecondaryQuestionSettings(SettingsSection):
    """Asked on the same page as the one in [task], about the same fields."""

    kind: QuestionKind = Field("choice", description=Task.model_fields["kind"].description)
    question: NonEmptyText = Field(description="Shown under every item.")
    labels: tuple[ShortText, ...] = Field(description=Task.model_fields["labels"].description)
    descriptions: dict[str, str] = Field(default={}, description=Task.model_fields["descriptions"].description)
    explain: bool = Field(False, description="Whether the explainer writes reasons for these answers too.")


@dataclass(frozen=True)
class QuestionSpec:
    """One question of a project, with the settings sections that can differ between questions."""

    name: str  # `MAIN_QUESTION` for the question in [task]
    task: Task
    question: Question
    explainer: ExplainerSettings
    predictor: PredictorSettings
    encoder_task: Task  # determines the encoder's input, which a preset or item options fix for all questions


class Settings(SettingsSection):
    seed: int = Field(0, ge=0, description="Fixes every random choice.")
    population: PopulationSetting = Field(
        None,
        description='Whom the MJDs are about: a large "crowd" (the default), the "team" of annotators alone, or a '
        "table of group weights.",
    )
    task: Task
    questions: dict[str, SecondaryQuestionSettings] = Field(
        default={}, max_length=MAX_QUESTIONS, description="A table [questions.NAME] for each further question."
    )
    round: RoundSettings = RoundSettings()
    budget: BudgetSettings = BudgetSettings()
    board: BackendSettings = BackendSettings()
    holdout: HoldoutSettings = HoldoutSettings()
    annotators: AnnotatorSettings = AnnotatorSettings()
    crowd: CrowdSettings = CrowdSettings()
    selector: SelectorSettings = SelectorSettings()
    explainer: ExplainerSettings = ExplainerSettings()
    judge: JudgeSettings = JudgeSettings()
    second_judge: SecondJudgeSettings = SecondJudgeSettings()
    encoder: EncoderSettings = EncoderSettings()
    estimator: EstimatorSettings = EstimatorSettings()
    predictor: PredictorSettings = PredictorSettings()

    _secondary_spec: QuestionSpec | None = PrivateAttr(None)

    @model_validator(mode="after")
    def _check_questions(self) -> Self:
        export_keys = {*get_question(self.task).extra_export_keys, *(["questions"] if self.questions else [])}
        if conflicts := sorted(export_keys.intersection(self.task.fields)):
            raise ValueError(f"exports of these questions use the name {conflicts[0]!r}: call the field otherwise")
        used_names = set(map(normalize_name, [*_RESERVED_COLUMN_NAMES, *self.task.fields]))
        for name in self.questions:
            if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]{0,39}", name) or normalize_name(name) in used_names:
                raise ValueError(
                    f"questions.{name} needs another name: up to 40 letters, digits and _, that is not a field, "
                    f"another question or one of {', '.join(_RESERVED_COLUMN_NAMES)}"
                )
            used_names.add(normalize_name(name))
        for name, spec in self.question_specs.items():
            table = f"questions.{name}" if name else "task"
            if message := spec.question.find_settings_error():
                raise ValueError(f"{table}: {message}")
            for step, kind, supported_kinds in (
                ("estimator", self.estimator.kind, spec.question.supported_estimators),
                ("predictor", spec.predictor.kind, spec.question.supported_predictors),
            ):
                if kind not in supported_kinds:
                    raise ValueError(
                        f'the "{kind}" {step} cannot serve the "{spec.task.kind}" question in [{table}]: '
                        f'set {step}.kind = "{supported_kinds[0]}"'
                    )
        return self

    @cached_property
    def question_specs(self) -> dict[str, QuestionSpec]:
        """All questions by name, starting with the one in [task]."""
        main_spec = QuestionSpec(
            MAIN_QUESTION, self.task, get_question(self.task), self.explainer, self.predictor, encoder_task=self.task
        )
        return {MAIN_QUESTION: main_spec} | {name: self._build_secondary_spec(name) for name in self.questions}

    def _build_secondary_spec(self, name: str) -> QuestionSpec:
        section = self.questions[name]
        try:
            task = Task(
                **section.model_dump(exclude={"explain"}), fields=self.task.fields, guidelines=self.task.guidelines
            )
        except ValidationError as error:
            first_error = error.errors()[0]
            setting_key = ".".join(["questions", name, *map(str, first_error["loc"])])
            raise ValueError(f"{setting_key}: {first_error['msg'].removeprefix('Value error, ')}") from None
        return QuestionSpec(
            name,
            task,
            get_question(task),
            explainer=self.explainer if section.explain else self.explainer.model_copy(update={"model": ""}),
            predictor=self.predictor.model_copy(update={"kind": "head", "distil": 0}),  # the fastest predictor
            encoder_task=self.task if self.task.preset or self.task.options else task,
        )

    def model_copy(self, *, update: Mapping[str, Any] | None = None, deep: bool = False) -> Self:
        """Return a copy without the cached `question_specs`, which `update` may invalidate."""
        settings = super().model_copy(update=update, deep=deep)
        vars(settings).pop("question_specs", None)
        return settings

    @property
    def main_question(self) -> Question:
        """The question that `task` describes."""
        return self.question_specs[MAIN_QUESTION].question

    @property
    def question_names(self) -> list[str]:
        return list(self.question_specs)

    @property
    def tasks(self) -> dict[str, Task]:
        """Each question as a standalone task, by question name."""
        return {name: spec.task for name, spec in self.question_specs.items()}

    def resolve_question_name(self, name: str | None) -> str:
        """Return the configured name that matches `name`. None and "task" refer to the main question."""
        names = {MAIN_QUESTION_ALIAS: MAIN_QUESTION} | {
            normalize_name(question_name): question_name for question_name in self.questions
        }
        if name and normalize_name(name) not in names:
            raise InputError(
                f"There is no question {name!r}. Choose from: {', '.join([MAIN_QUESTION_ALIAS, *self.questions])}."
            )
        return names[normalize_question_name(name)]

    def resolve_target_label(self) -> tuple[str, str]:
        """Return the question name and the label that `selector.question` and `selector.label` refer to."""
        selector = self.selector
        # `simulate --question` makes a secondary question the only one.
        tasks = {self.secondary_spec.name: self.task} if self.secondary_spec else self.tasks
        for name, task in tasks.items():
            if normalize_question_name(name) == normalize_question_name(selector.question):
                if label := task.find_label(selector.label or ""):
                    return MAIN_QUESTION if self.secondary_spec else name, label
                raise InputError(f'"{TARGET_LABEL_SELECTOR}" needs selector.label to be one of {list(task.labels)}.')
        raise InputError(f"selector.question must be one of: {', '.join(name or 'task' for name in tasks)}.")

    @model_validator(mode="after")
    def _check_target_label(self) -> Self:
        if self.selector.kind == TARGET_LABEL_SELECTOR:
            try:
                self.resolve_target_label()
            except InputError as error:
                raise ValueError(str(error).removesuffix(".")) from None
        return self

    def for_question(self, name: str) -> Self:
        """Return the settings of a project that asks only question `name`, for the stages that handle one question."""
        if name == MAIN_QUESTION:
            return self
        spec = self.question_specs[name]
        sections = {"task": spec.task, "questions": {}, "explainer": spec.explainer, "predictor": spec.predictor}
        # The default encoder depends on the main task's preset.
        settings = self.model_copy(update=sections).with_section_values("encoder", model=self.encoder_model)
        settings._secondary_spec = spec
        return settings

    @property
    def secondary_spec(self) -> QuestionSpec | None:
        """The secondary question that `for_question` derived these settings for, or None."""
        return self._secondary_spec

    @field_validator("population", mode="wrap")
    @classmethod
    def _check_population(cls, value: Any, parse: ValidatorFunctionWrapHandler) -> Any:
        with suppress(ValidationError):
            population = parse(value or None)
            if not isinstance(population, dict) or all(sum(shares.values()) for shares in population.values()):
                return population
        raise ValueError('it must be "crowd", "team", or a table of shares such as age = { young = 0.4, old = 0.6 }')

    @model_validator(mode="after")
    def _check_attention_checks(self) -> Self:
        option_count = len(self.task.labels) if self.task.options else 0
        for check in self.crowd.checks:
            if not self.main_question.find_answer(check.answer):
                raise ValueError(f"crowd.checks has the answer {check.answer!r}: choose one of task.labels")
            if len(check.options) != option_count:
                raise ValueError(f"each of crowd.checks needs as many options as an item has, which is {option_count}")
        return self

    @model_validator(mode="after")
    def _check_predictor(self) -> Self:
        kind = self.predictor.kind
        if self.task.options and kind == "fine-tune":
            raise ValueError(
                'the "fine-tune" predictor cannot serve items with their own options: '
                'set predictor.kind to "head" or "explain-then-predict"'
            )
        if kind == "explain-then-predict" and self.predictor.explainer == "llm" and not self.explainer.model:
            raise ValueError('predictor.explainer = "llm" needs an LLM: set explainer.model')
        return self

    @model_validator(mode="after")
    def _check_paper_method(self) -> Self:
        if self.estimator.kind != "paper":
            return self
        if self.round.top_up:
            raise ValueError('estimator.kind = "paper" cannot tell where a vote helps: set round.top_up = 0')
        if self.budget.target_error:
            raise ValueError('estimator.kind = "paper" has no expected error: remove budget.target_error')
        if not self.judge.model:
            raise ValueError('estimator.kind = "paper" needs a judge: set judge.model')
        if len(self.task.labels) > MAX_JUDGED_LABELS:
            raise ValueError(f'estimator.kind = "paper" takes at most {MAX_JUDGED_LABELS} labels: use "calibrated"')
        if self.estimator.transform == "normalize" and self.judge.base_url:
            raise ValueError('a server hides the logits that "normalize" needs: set estimator.transform = "softmax"')
        return self

    @property
    def encoder_model(self) -> str:
        return self.encoder.model or (MODEL_SETS["default"]["nli encoder"] if self.task.preset else SENTENCE_MODEL)

    @property
    def encoder_task(self) -> Task:
        """The task that determines the encoder's input."""
        return self.secondary_spec.encoder_task if self.secondary_spec else self.task

    @property
    def predictor_model(self) -> str:
        return self.predictor.model or self.get_base_model("default") or ""

    def get_base_model(self, model_set: str) -> str | None:
        """Return the model in `model_set` that the configured kind of predictor is fine-tuned from, or None."""
        kind = self.predictor.kind
        return MODEL_SETS[model_set].get(f"{self.task.preset} {kind}") or MODEL_SETS[model_set].get(kind)

    @property
    def llms(self) -> dict[str, LLMSettings]:
        """The LLM settings by role, which is also the name of the table."""
        return {role: getattr(self, role) for role in ("explainer", *JUDGE_ROLES)}

    @property
    def are_llms_local(self) -> bool:
        return all(llm.is_local for llm in self.llms.values())

    @property
    def update_model_names(self) -> tuple[str, ...]:
        """The names of all models that an update can use."""
        return *(llm.model for llm in self.llms.values()), self.encoder_model, self.predictor_model

    def with_section_values(self, section: str, **values: Any) -> Self:
        """Return a copy in which `values` replace those of `section`, without validation."""
        return self.model_copy(update={section: getattr(self, section).model_copy(update=values)})

    @property
    def holdout_votes(self) -> int:
        return self.holdout.votes or self.round.fixed_votes

    @property
    def uses_judge_level(self) -> bool:
        return self.estimator.use_judge_level and self.estimator.kind == "calibrated" and self.population != "team"

    def dump_update_settings(self) -> dict[str, Any]:
        """Return the settings that affect the result of an update, as JSON values."""
        transport_keys = {"api_key_env", "concurrency", "timeout", "retries", "input_price", "output_price"}
        excluded_sections: dict[str, Any] = dict.fromkeys(
            ["round", "budget", "board", "holdout", "annotators", "crowd", "selector"], True
        )
        return self.model_dump(mode="json", exclude=excluded_sections | dict.fromkeys(self.llms, transport_keys))
