"""The `Project` methods that return or write the data set, predictions and the predictor."""

from collections.abc import Iterator, Mapping
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

lazy import datasets

from hjd_al.project.updates import UpdateCommands
from hjd_al.task import Item
lazy from hjd_al.campaign import admin
lazy from hjd_al.campaign.study import prepare_study_export
lazy from hjd_al.importers import importer
lazy from hjd_al.importers.tables import Table
lazy from hjd_al.pipeline.item_judging import forecast_judging, require_judges
lazy from hjd_al.reporting.export.dataset import build_dataset, validate_output_path, write_export
lazy from hjd_al.reporting.export.formats import WRITERS
lazy from hjd_al.reporting.export.model import export_model, validate_model_directory
lazy from hjd_al.reporting.export.output_paths import validate_file_format, validate_replaceable, write_export_file
lazy from hjd_al.reporting.export.perspectives import (
    Perspective,
    resolve_annotator_perspective,
    resolve_group_perspective,
    validate_perspective_options,
)
lazy from hjd_al.reporting.export.rows import iter_export_rows, iter_prediction_rows, iter_unvoted_items
lazy from hjd_al.reporting.export.schema import ExportOptions, build_prediction_schema, resolve_groups
lazy from hjd_al.schemas import LLMUsage, ModelExportResult


class ExportCommands(UpdateCommands):
    def export(
        self,
        out: str | Path,
        *,
        everything: bool = False,
        votes_only: bool = False,
        ids_only: bool = False,
        single_votes: bool = False,
        by: str | None = None,
        judge: bool = False,
        force: bool = False,
    ) -> int:
        """Write the data set, after an update if one is due, and return the number of rows."""
        options = ExportOptions(everything, votes_only, ids_only, single_votes, by, judge)
        validate_output_path(
            Path(out), options, self.store.results, is_team=self.settings.population == "team", force=force
        )
        with self._lock_for_writing(results_only=True):
            options = self._update_and_resolve_export_options(options)
            return write_export(Path(out), self._iter_export_rows(options), options, self.settings, self.store)

    def dataset(
        self,
        *,
        everything: bool = False,
        votes_only: bool = False,
        single_votes: bool = False,
        by: str | None = None,
        judge: bool = False,
    ) -> datasets.Dataset:
        """Return the rows of `export` as an in-memory data set."""
        options = ExportOptions(everything, votes_only, single_votes=single_votes, by=by, judge=judge)
        with self._lock_for_writing(results_only=True):
            options = self._update_and_resolve_export_options(options)
            return build_dataset(self._iter_export_rows(options), options, self.settings)

    def predictions(
        self,
        source: Table,
        *,
        columns: Mapping[str, str] | None = None,
        split: str | None = None,
        config: str | None = None,
        judge: bool = False,
        annotator: str | int | None = None,
        by: str | None = None,
    ) -> Iterator[dict[str, Any]]:
        """Yield a row for each item as it is read: its `id` and `prediction`, with its interval and its sources.

        With `judge`, all items are read and sent to the judges first. With `annotator`, the predictions are for that
        person. `by` adds one for each group of that attribute.
        """
        items = self._stream_items(source, columns, split, config)
        return self._predict_items(items, annotator, by, judge=judge)[0]

    def forecast_judging(
        self,
        source: Table | None = None,
        *,
        columns: Mapping[str, str] | None = None,
        split: str | None = None,
        config: str | None = None,
    ) -> list[LLMUsage]:
        """Return the LLM usage that `judge=True` would add for the items in `source`, or else for those of `export`."""
        context = self._build_context(self.store)
        require_judges(context)
        self._require_votes()
        if source is None:
            return forecast_judging(context, partial(iter_unvoted_items, self.store))
        items = list(self._stream_items(source, columns, split, config))
        return forecast_judging(context, lambda _: items)

    def predict(
        self,
        source: Table,
        out: str | Path,
        *,
        columns: Mapping[str, str] | None = None,
        split: str | None = None,
        config: str | None = None,
        judge: bool = False,
        annotator: str | int | None = None,
        by: str | None = None,
        force: bool = False,
    ) -> int:
        """Write the predictions to a file, and return the number of rows."""
        validate_file_format(out := Path(out))
        validate_replaceable([out], self.store.results, force=force)
        items = self._stream_items(source, columns, split, config)
        rows, perspective = self._predict_items(items, annotator, by, judge=judge)
        with write_export_file(out, self.store.results) as temporary_path:
            return WRITERS[out.suffix.lower()](
                temporary_path, rows, build_prediction_schema(self.settings, perspective)
            )

    def export_model(self, out: str | Path, *, question: str | None = None) -> ModelExportResult:
        """Write the predictor and its model card to the directory `out`, after an update if one is due."""
        validate_model_directory(Path(out))
        with self._lock_for_writing(results_only=True) as project_context:
            prepare_study_export(project_context)
            self._require_votes()
            context = self._require_question_votes(question)
            self._update_and_load_predictor(context.store.labels.question)
            return export_model(context, Path(out))

    def _update_and_resolve_export_options(self, options: ExportOptions) -> ExportOptions:
        """Run an update if one is due, and return `options` with the groups that it found."""
        prepare_study_export(self._build_context(self.store))
        self._require_votes()
        if options.has_mjds:
            self.update(retry=False)
        return resolve_groups(options, self.settings, self.store)

    def _iter_export_rows(self, options: ExportOptions) -> Iterator[dict[str, Any]]:
        list_items = partial(iter_unvoted_items, self.store) if options.judge else None
        predictors = self._update_and_load_predictors(list_items, distill=True) if options.everything else {}
        return iter_export_rows(self.settings, self.store, options, predictors, self.progress)

    def _stream_items(
        self, source: Table, columns: Mapping[str, str] | None, split: str | None, config: str | None
    ) -> Iterator[Item]:
        return importer.stream_items(self.settings.task, source, columns or {}, split, config, self.progress.say)

    def _predict_items(
        self, items: Iterator[Item], annotator: str | int | None, by: str | None, *, judge: bool
    ) -> tuple[Iterator[dict[str, Any]], Perspective]:
        read_items = list(items) if judge else [next(items)]  # an invalid file fails before any model is loaded
        perspective = self._update_and_resolve_perspective(annotator, by, judge=judge)  # before any reply is paid for
        predictors = self._update_and_load_predictors((lambda _: read_items) if judge else None)
        return iter_prediction_rows(self.settings, chain(read_items, items), predictors, perspective), perspective

    def _update_and_resolve_perspective(
        self, annotator: str | int | None, by: str | None, *, judge: bool
    ) -> Perspective:
        if annotator is None and by is None:
            return Perspective()
        validate_perspective_options(self.settings, annotator, by, judge=judge)
        if annotator is not None:
            annotator_key = admin.find_annotator_key(self.store.annotators, str(annotator))
            return resolve_annotator_perspective(self.settings, self.store, annotator_key)
        self._update_and_load_predictor(judge=judge)
        return resolve_group_perspective(self.settings, self.store.results, by or "")
