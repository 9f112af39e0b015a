"""The `Project` methods that run an update, and that load its predictors."""

from hjd_al.errors import HjdError
from hjd_al.project.base import ProjectBase
from hjd_al.task import MAIN_QUESTION
lazy from hjd_al.pipeline.fingerprint import is_up_to_date
lazy from hjd_al.pipeline.item_judging import ItemLister, judge_items, require_judges
lazy from hjd_al.pipeline.prediction import ItemPredictor
lazy from hjd_al.pipeline.update import Update, forecast_llm_usage
lazy from hjd_al.schemas import LLMUsage, UpdateSummary


class UpdateCommands(ProjectBase):
    def update(self, *, retry: bool = True) -> UpdateSummary:
        """Judge, estimate, retrain and explain if any input has changed or, with `retry`, a failure was transient."""
        with self._lock_for_writing():
            self._require_votes()
            summary = self.store.results.get_summary()
            if not (summary and is_up_to_date(self.settings, self.store)) or (retry and summary.worth_retrying):
                summary = self._run_update()
            elif summary.has_pending_explanations:
                with self._lock_for_writing(calls_llms=True) as context:
                    Update(context).store_explanations(summary)
            self._sync_report(always_render=True)
            return summary

    def forecast(self) -> list[LLMUsage]:
        """Return the LLM usage that `update` would incur."""
        self._require_votes()
        return forecast_llm_usage(self._build_context(self.store))

    def _run_update(self) -> UpdateSummary:
        with self._lock_for_writing(calls_llms=True) as context:
            return Update(context).run()

    def _update_estimates(self) -> None:
        """Bring the MJDs and the predictor up to date. New explanations are left to a command that shows them."""
        if not (self.store.ledger.get_version() and is_up_to_date(self.settings, self.store)):
            with self._lock_for_writing(calls_llms=True) as context:
                self._require_votes()
                Update(context).store_estimates()

    def _update_and_load_predictors(
        self, list_items_to_judge: ItemLister | None = None, *, distill: bool = False
    ) -> dict[str, ItemPredictor]:
        """Return the predictors by question. A secondary question that has none yet is omitted."""
        judge = list_items_to_judge is not None
        if list_items_to_judge:
            require_judges(self._build_context(self.store))
            self._update_and_load_predictor(judge=True)  # fails before any reply is paid for
            with self._lock_for_writing(results_only=True, calls_llms=True) as context:
                judge_items(context, list_items_to_judge)
                if distill and self.settings.predictor.distil_scored and not self.store.replies.is_pool_distilled():
                    self._run_update()
                    self.store.replies.set_pool_distilled(True)
        predictors = {MAIN_QUESTION: self._update_and_load_predictor(MAIN_QUESTION, judge=judge)}
        for name in self.settings.questions:
            if self.store.for_question(name).results.get_predictor_bytes():
                predictors[name] = self._update_and_load_predictor(name, judge=judge)
        return predictors

    def _update_and_load_predictor(self, question: str = MAIN_QUESTION, *, judge: bool = False) -> ItemPredictor:
        self._update_estimates()
        if self.store.for_question(question).results.get_predictor_bytes() is None:
            raise HjdError(
                "There is no predictor yet, because no item outside the held-out set has an MJD. Collect more votes."
            )
        predictor = ItemPredictor.load(self._build_context(self.store).for_question(question), judge=judge)
        if predictor is None:  # its directory was deleted, or another version stored it
            with self._lock_for_writing() as context:
                self._run_update()
                predictor = ItemPredictor.load(context.for_question(question), judge=judge)
        assert predictor is not None
        return predictor
