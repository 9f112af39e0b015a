"""Export options, and the table schema that they imply."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from hjd_al.config.settings import QuestionSpec, Settings
from hjd_al.errors import InputError
from hjd_al.reporting.export.formats import ColumnType, TableSchema
from hjd_al.reporting.export.groups import LogitShift, get_group_columns
from hjd_al.reporting.export.perspectives import Perspective
from hjd_al.storage import Store
from hjd_al.task import MAIN_QUESTION, Task

_ColumnSpecs = list[tuple[str, ColumnType | TableSchema, bool]]  # (name, type, whether it is included)
_PREDICTION_COLUMNS: dict[str, ColumnType] = {
    "prediction": "probability_by_label",
    "prediction_interval": "interval_by_label",
    "prediction_sources": "string_list",
}


@dataclass(frozen=True)
class ExportOptions:
    everything: bool = False  # also the items without votes, with a prediction
    votes_only: bool = False  # nothing that models inferred
    ids_only: bool = False  # no text of an item, and no explanation, which may quote it
    single_votes: bool = False  # a row for each vote, not for each item
    by: str | None = None  # an attribute of the annotators, whose groups each get a column of MJDs
    judge: bool = False  # prompt the judges about the items without votes
    # These fields are set after the update that computes the MJDs.
    groups: Mapping[str, Mapping[str, LogitShift]] = field(default_factory=dict)  # by question, then by column
    item_groups: bool = False
    has_fixed_sample: bool = False
    has_top_ups: bool = False

    def __post_init__(self) -> None:
        if self.judge and not self.everything:
            raise InputError("--judge is for the items without votes, which only --all exports. Add --all.")
        if (self.everything or self.by is not None) and not self.has_mjds:
            addition = "--all adds predictions" if self.everything else "--by adds each group's MJDs"
            conflicting_option = "--votes-only" if self.votes_only else "--single-votes"
            raise InputError(f"{addition}, which {conflicting_option} leaves out. Pass one of them.")

    @property
    def has_mjds(self) -> bool:
        return not (self.votes_only or self.single_votes)

    def build_schema(self, settings: Settings) -> TableSchema:
        task = settings.task
        specs = settings.question_specs
        has_texts = not self.ids_only
        if self.single_votes:
            has_pair_question = any(spec.question.is_pairwise for spec in specs.values())
            return _build_table_schema(
                task,
                [
                    ("item_id", "string", True),
                    ("annotator", "string", True),
                    ("question", "string", bool(settings.questions)),
                    ("label", "string", True),
                    ("explanation", "string", has_texts),
                    ("source", "string", has_texts),
                    ("swapped", "boolean", has_pair_question),
                    ("round", "integer", True),
                    ("guideline_version", "integer", True),
                    ("top_up", "boolean", self.has_top_ups),
                ],
            )
        secondary_schemas = {
            name: _build_table_schema(spec.task, self._list_question_columns(spec))
            for name, spec in specs.items()
            if name != MAIN_QUESTION
        }
        return _build_table_schema(
            task,
            [
                ("id", "string", True),
                *((name, "string", has_texts) for name in task.fields),
                ("options", "string_list", has_texts and task.options),
                ("group", "string", self.item_groups and "group" not in task.fields),
                ("split", "string", True),
                ("round", "integer", True),
                ("fixed_sample", "boolean", self.has_fixed_sample and "fixed_sample" not in task.fields),
                *self._list_question_columns(specs[MAIN_QUESTION]),
                ("questions", TableSchema(secondary_schemas), bool(secondary_schemas)),
            ],
        )

    def _list_question_columns(self, spec: QuestionSpec) -> _ColumnSpecs:
        question = spec.question
        return [
            ("votes", "count_by_label", True),
            ("voters", "integer", "voters" in question.extra_export_keys),
            ("mjd", "probability_by_label", self.has_mjds),
            ("mjd_interval", "interval_by_label", self.has_mjds),
            ("mean", "float", self.has_mjds and "mean" in question.extra_export_keys),
            ("mean_interval", "interval", self.has_mjds and "mean_interval" in question.extra_export_keys),
            *((column, "probability_by_label", True) for column in self.groups.get(spec.name, ())),
            *((name, column_type, self.everything) for name, column_type in _PREDICTION_COLUMNS.items()),
            ("explanations", "pairwise_explanations" if question.is_pairwise else "explanations", not self.ids_only),
        ]


def build_prediction_schema(settings: Settings, perspective: Perspective) -> TableSchema:
    def list_prediction_columns(spec: QuestionSpec) -> _ColumnSpecs:
        columns: _ColumnSpecs = [(name, column_type, True) for name, column_type in _PREDICTION_COLUMNS.items()]
        columns.append(("mean", "float", "mean" in spec.question.extra_export_keys))
        return columns + [
            (name + suffix, column_type, is_included and name != "prediction_sources")
            for suffix in perspective.list_group_suffixes(spec.name)
            for name, column_type, is_included in columns
        ]

    secondary_schemas = {
        name: _build_table_schema(spec.task, list_prediction_columns(spec))
        for name, spec in settings.question_specs.items()
        if name != MAIN_QUESTION
    }
    return _build_table_schema(
        settings.task,
        [
            ("id", "string", True),
            ("annotator", "string", perspective.annotator_key is not None),
            *list_prediction_columns(settings.question_specs[MAIN_QUESTION]),
            ("explanation", "string", settings.predictor.kind == "explain-then-predict"),
            ("questions", TableSchema(secondary_schemas), bool(secondary_schemas)),
        ],
    )


def _build_table_schema(task: Task, columns: _ColumnSpecs) -> TableSchema:
    return TableSchema({name: column_type for name, column_type, is_included in columns if is_included}, task.labels)


def resolve_groups(options: ExportOptions, settings: Settings, store: Store) -> ExportOptions:
    """Return `options` with the requested annotator groups, and with the optional columns that the items need."""
    groups = {} if options.by is None else get_group_columns(settings, store.results, options.by)
    return replace(
        options,
        groups=groups,
        item_groups=bool(store.items.count_groups()),
        has_fixed_sample=bool(store.allocation.get_fixed_sample_keys()),
        has_top_ups=bool(store.allocation.get_top_up_votes()),
    )
