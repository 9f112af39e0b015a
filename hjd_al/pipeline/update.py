"""The update: judge -> estimate -> retrain -> explain. It depends on the votes and on no earlier result."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from hjd_al.campaign_state import CampaignState
from hjd_al.config.settings import Settings
from hjd_al.estimation.estimates import Estimates, compute_mjd_precision
from hjd_al.estimation.estimators import create_estimator
from hjd_al.estimation.level_sources import add_level_sources
from hjd_al.estimation.level_summary import summarize_level_effects
from hjd_al.estimation.multilabel_aggregation import merge_subtask_estimates
from hjd_al.estimation.serialization import append_models
from hjd_al.estimation.vote_gains import refine_vote_gains
from hjd_al.evidence.encoder import stack_encoder_features
from hjd_al.evidence.pair_order import swap_estimate_sides, to_symmetric_effect
from hjd_al.messages import format_count
from hjd_al.messages.llms import describe_usage_forecast
from hjd_al.models.script_detection import supports_script
from hjd_al.pipeline.active_models import get_active_models
from hjd_al.pipeline.cv_splits import assign_item_folds
from hjd_al.pipeline.evidence_collection import EvidenceCollector, ModelOutputs
from hjd_al.pipeline.explanation_results import save_explanations
from hjd_al.pipeline.fingerprint import compute_input_fingerprint
from hjd_al.pipeline.label_counts import count_items_by_label, find_rare_labels
from hjd_al.pipeline.prediction_precision import compute_prediction_precisions
from hjd_al.pipeline.retraining import cross_validate_doubling, evaluate_predictor, fit_predictor
from hjd_al.questions import Question
from hjd_al.runtime.context import ProjectContext
from hjd_al.schemas import LLMUsage, UpdateSummary
from hjd_al.selection.pool import ExplanationsByItem
from hjd_al.stats.error_forecast import compare_next_votes
from hjd_al.stats.ridge import RidgeDesignCache
from hjd_al.storage.results import ItemEstimate
from hjd_al.task import MAIN_QUESTION
from hjd_al.util.arrays import Floats, Ints
from hjd_al.util.threads import limit_blas_threads
from hjd_al.util.timing import Stopwatch


class Update:
    """One update, of the votes that are stored when it is created. A round can send items between its stages."""

    def __init__(self, context: ProjectContext, *, cross_validate: bool = True) -> None:
        self._context = context
        self._cross_validate = cross_validate
        self._stopwatch = Stopwatch()
        self._fingerprint = compute_input_fingerprint(context.settings, context.store)
        if not (create_estimator(context.settings).is_incremental and context.settings.are_llms_local):
            for line in describe_usage_forecast(forecast_llm_usage(context)):
                context.progress.say(line)
        self._collector = EvidenceCollector(context, self._stopwatch)

    @property
    def seconds(self) -> dict[str, float]:
        """The duration of each stage that this object has run."""
        return self._stopwatch.seconds

    def explain_sample(self, min_explanations: float) -> ExplanationsByItem:
        """Return the explanations for a selector that needs `min_explanations`, and generate no others."""
        return self._collector.explain_sample(min_explanations)

    def cache_model_outputs(self) -> None:
        """Run all models and store no result, so that a later update finds their outputs."""
        self._collector.collect_outputs()
        self._collector.explain_remaining_items()

    def run(self) -> UpdateSummary:
        """Run the remaining stages, store all results, and return the summary."""
        return self.store_explanations(self.store_estimates())

    def store_explanations(
        self, summary: UpdateSummary, should_stop: Callable[[], bool] | None = None
    ) -> UpdateSummary:
        """Generate the explanations that `store_estimates` left pending, and return its `summary` with them."""
        if summary.has_pending_explanations:
            progress_by_question = self._collector.explain_remaining_items(should_stop)
            save_explanations(self._context.store, summary, progress_by_question)
        return summary

    def ensure_estimates(self) -> UpdateSummary:
        """Call `store_estimates`, unless the stored results have the same inputs and no transient failure."""
        results = self._context.store.results
        summary = results.get_summary() if results.get_input_fingerprint() == self._fingerprint else None
        return summary if summary and not summary.worth_retrying else self.store_estimates()

    def store_estimates(self) -> UpdateSummary:
        """Store the MJDs and the predictor. They wait only for the generated explanations that they depend on."""
        context = self._context
        outputs_by_question = self._collector.collect_outputs()
        with limit_blas_threads(max((len(outputs.items) for outputs in outputs_by_question.values()), default=0)):
            results = {
                name: _estimate_question(
                    context.for_question(name),
                    outputs_by_question[name],
                    self._stopwatch,
                    self._fingerprint,
                    cross_validate=self._cross_validate,
                )
                for name in outputs_by_question
            }
        empty_summary = UpdateSummary(items=0, votes=0, estimator=context.settings.estimator.kind, explanations={})
        main_summary = results.setdefault(MAIN_QUESTION, _QuestionResults({}, empty_summary, None)).summary
        main_summary.questions = {name: result.summary for name, result in results.items() if name != MAIN_QUESTION}
        main_summary.seconds = self._stopwatch.seconds
        main_summary.worth_retrying = any(result.summary.worth_retrying for result in results.values())
        with context.store.write_transaction():
            for name in context.settings.question_names:
                result_store = context.store.for_question(name).results
                if name in results:
                    result_store.save_results(self._fingerprint, *results[name])
                else:
                    result_store.delete_results()
        return main_summary


def forecast_llm_usage(context: ProjectContext, *, upper_bound: bool = False) -> list[LLMUsage]:
    """Return the LLM usage that an update would cause, without loading or calling any LLM.

    With `upper_bound`, it assumes that the judge scores every explanation.
    """
    question_outputs = (
        EvidenceCollector(context, Stopwatch(), dry_run=True).collect_outputs(upper_bound=upper_bound).values()
    )
    return [
        llm_client.usage
        for outputs in question_outputs
        for llm_client in outputs.llm_clients
        if llm_client.usage.new_prompts
    ]


class _QuestionResults(NamedTuple):
    estimates: dict[int, ItemEstimate]
    summary: UpdateSummary
    predictor: bytes | None


def _estimate_question(
    context: ProjectContext, outputs: ModelOutputs, stopwatch: Stopwatch, fingerprint: str, *, cross_validate: bool
) -> _QuestionResults:
    settings = context.settings
    question = settings.main_question
    with stopwatch("estimate"), context.progress.step("estimate"):
        folds = assign_item_folds(outputs.evidence, settings.seed) if cross_validate else None
        estimates = _estimate_subtasks(settings, outputs, folds)
    level = summarize_level_effects(question, estimates.level_effects) if settings.uses_judge_level else None
    with stopwatch("retrain"):
        features = stack_encoder_features(outputs.evidence)
        doubling = None if folds is None else cross_validate_doubling(settings, outputs, features, folds)
        predictor = fit_predictor(context, outputs, estimates, features, fingerprint)
        held_out_quality = evaluate_predictor(settings, outputs, features, predictor, level)
        prediction_precisions = (
            compute_prediction_precisions(settings, outputs.subtasks, estimates.models, predictor.predictions, level)
            if cross_validate
            else []
        )
    estimates_by_item = _build_item_estimates(question, outputs, estimates, predictor.predictions)
    summary = UpdateSummary(
        items=len(outputs.voted_items),
        votes=int(outputs.evidence.counts.sum()),
        estimator=settings.estimator.kind,
        explanations=Counter(e.source for explanations in outputs.explanations for e in explanations),
        explanations_pending=outputs.explanations_pending,
        weights=estimates.score_weights,
        llms=[llm_client.usage for llm_client in outputs.llm_clients if llm_client.usage.prompts],
        proof=estimates.cross_validation,
        kl_by_votes=estimates.kl_by_votes,
        team=estimates.team,
        team_split=estimates.team_split,
        judge_level=level,
        vote_sources=CampaignState.read(settings, context.store).get_vote_sources(),
        population=estimates.population,
        precision=compute_mjd_precision(estimates),
        groups={
            name: {group: to_symmetric_effect(question, shift) for group, shift in shifts_by_group.items()}
            for name, shifts_by_group in estimates.group_shifts.items()
        },
        notes=estimates.notes + outputs.notes + _build_notes(settings, outputs, estimates),
        worth_retrying=any(llm_client.has_transient_failures for llm_client in outputs.llm_clients),
        doubling=doubling,
        held_out=held_out_quality,
        prediction_precisions=prediction_precisions,
        items_by_label=count_items_by_label(question, estimates_by_item.values()),
        rare_labels=find_rare_labels(question, estimates_by_item.values()),
    )
    return _QuestionResults(
        estimates_by_item,
        summary.model_copy(update={"vote_comparison": compare_next_votes(summary)}),  # derived from the other fields
        append_models(predictor.head.to_bytes(), estimates.models) if predictor.head else None,
    )


def _estimate_subtasks(settings: Settings, outputs: ModelOutputs, folds: Ints | None) -> Estimates:
    """Estimate each subtask, and merge the results. Without `folds`, shape (n_items,), nothing is cross-validated."""
    question = settings.main_question
    subtasks = outputs.subtasks
    if settings.uses_judge_level:
        subtasks = add_level_sources(question, subtasks, outputs.voted_items)
    ridge_cache = RidgeDesignCache() if len(subtasks) > 1 else None
    estimator = create_estimator(settings)
    estimates = [estimator.estimate_mjds(replace(subtask, ridge_cache=ridge_cache), folds) for subtask in subtasks]
    if settings.round.top_up:
        estimates = list(map(refine_vote_gains, estimates, subtasks, strict=True))
    return merge_subtask_estimates(question, estimates, outputs.evidence)


def _build_notes(settings: Settings, outputs: ModelOutputs, estimates: Estimates) -> list[str]:
    notes = []
    if missing_mjd_count := int(np.isnan(estimates.mjds).any(1).sum()):
        notes.append(f"{missing_mjd_count} items have no MJD, because the judge answered none of their prompts.")
    if outputs.evidence.target_population.kind != "crowd" and not create_estimator(settings).uses_annotator_effects:
        notes.append(
            f'The "{settings.estimator.kind}" estimator ignores who voted, so the MJDs do not follow the setting '
            '`population`. Set estimator.kind = "calibrated".'
        )
    model_names = [model.name for model in get_active_models(settings).values()]
    if unsupported_count := sum(
        not all(supports_script(model, voted_item.item) for model in model_names) for voted_item in outputs.voted_items
    ):
        notes.append(
            f"The English models cannot read the script of {format_count(unsupported_count, 'item')}, "
            "and had no say there. Use the models of `hjd-al init --models multilingual`: docs/models.md lists them."
        )
    return notes


def _build_item_estimates(
    question: Question, outputs: ModelOutputs, estimates: Estimates, predictions: dict[int, Floats]
) -> dict[int, ItemEstimate]:
    """Return the results by item key, with each pair in its stored order."""
    estimates_by_item = {
        voted_item.item.key: _build_item_estimate(question.labels, outputs, estimates, predictions, row)
        for row, voted_item in enumerate(outputs.voted_items)
    }
    return estimates_by_item | {
        key: swap_estimate_sides(question, estimates_by_item[key])
        for key in outputs.swapped_keys & estimates_by_item.keys()
    }


def _build_item_estimate(
    labels: Sequence[str], outputs: ModelOutputs, estimates: Estimates, predictions: dict[int, Floats], row: int
) -> ItemEstimate:
    mjd = estimates.mjds[row]
    intervals = estimates.intervals
    gains = estimates.next_vote_gains
    return ItemEstimate(
        dict(zip(labels, mjd.tolist(), strict=True)) if np.isfinite(mjd).all() else None,
        None if intervals is None else dict(zip(labels, intervals[row].tolist(), strict=True)),
        list(outputs.explanations[row]),
        dict(zip(labels, predictions[row].tolist(), strict=True)) if row in predictions else None,
        None if gains is None else float(gains[row]),
        None
        if estimates.mean_ratings is None or np.isnan(estimates.mean_ratings[row, 0])
        else estimates.mean_ratings[row].tolist(),
        len(outputs.voted_items[row].votes),
    )
