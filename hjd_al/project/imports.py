"""The `Project` methods that read a table into the project."""

from collections.abc import Mapping, Sequence

from hjd_al.project.base import ProjectBase
lazy from hjd_al.campaign.study import import_annotator_table
lazy from hjd_al.importers import importer
lazy from hjd_al.importers.scores import import_scores, remove_score_set
lazy from hjd_al.importers.tables import Table
lazy from hjd_al.importers.votes.context import VoteOptions
lazy from hjd_al.schemas import AnnotatorImportResult, ImportResult, ScoreImportResult


class ImportCommands(ProjectBase):
    def add(
        self,
        source: Table,
        *,
        columns: Mapping[str, str] | None = None,
        split: str | None = None,
        config: str | None = None,
    ) -> ImportResult:
        """Add items from a file, a data set, a DataFrame or dictionaries. `columns` gives other column names."""
        with self._lock_for_writing():
            return importer.import_items(self.settings, self.store, source, columns or {}, split, config)

    def add_votes(
        self,
        source: Table,
        *,
        columns: Mapping[str, str] | None = None,
        annotators: Sequence[str] = (),
        annotator_name: str = "",
        item_columns: Sequence[str] = (),
        label_map: Mapping[str, str] | None = None,
        split: str | None = None,
        config: str | None = None,
        server: str = "",
        model_explanations: bool = False,
        hold_out: bool = False,
        replace: bool = False,
        question: str | None = None,
    ) -> ImportResult:
        """Add votes made elsewhere. The keywords are the options of `hjd-al add-votes`."""
        options = VoteOptions(
            columns or {},
            annotators,
            split,
            server,
            model_explanations,
            hold_out,
            replace,
            config,
            label_map or {},
            question,
            annotator_name,
            item_columns,
        )
        with self._lock_for_writing():
            self.store.create_pre_import_snapshot()
            result = importer.import_votes(self.settings, self.store, source, options)
            self.store.create_import_snapshot()
            return result

    def add_annotators(
        self, source: Table, *, columns: Mapping[str, str] | None = None, only: Sequence[str] = ()
    ) -> AnnotatorImportResult:
        """Store attributes from a table with `annotator` and a column for each. `only` names the columns to read."""
        with self._lock_for_writing() as context:
            return import_annotator_table(context, source, columns or {}, only)

    def add_scores(
        self,
        source: Table,
        name: str,
        *,
        question: str | None = None,
        columns: Mapping[str, str] | None = None,
        label_map: Mapping[str, str] | None = None,
        replace: bool = False,
    ) -> ScoreImportResult:
        """Store a model's output, from a table with `item_id` and either `label` or a score column for each label."""
        with self._lock_for_writing():
            context = self._build_question_context(question)
            return import_scores(
                context.settings.task, context.store, source, name, columns or {}, label_map or {}, replace=replace
            )

    def remove_scores(self, name: str, *, question: str | None = None) -> None:
        with self._lock_for_writing():
            remove_score_set(self.store.for_question(self.settings.resolve_question_name(question)).scores, name)
            self.store.create_change_snapshot()
