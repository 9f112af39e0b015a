"""The `Project` methods that measure the annotators, the estimates and the models, and plan a budget."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from hjd_al.project.updates import UpdateCommands
lazy from hjd_al.analysis.annotator_bias import add_label_biases
lazy from hjd_al.analysis.annotators import compute_annotator_stats
lazy from hjd_al.analysis.compared_models import compare_models
lazy from hjd_al.analysis.evaluation import evaluate_against_crowd, match_crowd
lazy from hjd_al.analysis.guidelines import add_round_stats, describe_pooled_versions
lazy from hjd_al.analysis.planning import build_plan
lazy from hjd_al.analysis.prevalence import estimate_prevalence
lazy from hjd_al.campaign.reannotation import require_round
lazy from hjd_al.importers.tables import Table, annotate_read_errors
lazy from hjd_al.importers.votes.context import VoteOptions
lazy from hjd_al.importers.votes.item_matching import VoteMatcher
lazy from hjd_al.importers.votes.reference import read_crowd
lazy from hjd_al.pipeline.fingerprint import compute_input_fingerprint
lazy from hjd_al.schemas import (
    AnnotatorReport,
    BudgetPlan,
    EvaluationResult,
    ModelComparison,
    PrevalenceReport,
    SimulationResult,
)
lazy from hjd_al.simulation import run_simulation


class AnalysisCommands(UpdateCommands):
    def annotators(self, *, question: str | None = None, round: int | None = None) -> AnnotatorReport:  # noqa: A002
        """Return the figures by annotator, round and version of the guidelines. `round` limits them to one round."""
        context = self._build_question_context(question)
        with self.store.transaction():
            store = context.store
            if round is not None:
                require_round(store.campaign, round)
                store = store.for_round(round)
            votes = store.ledger.list_voted_items(), store.ledger.list_answers()
            report = compute_annotator_stats(context.settings.task, store, *votes)
            report = add_label_biases(report, context.settings.task, store, *votes)
            return add_round_stats(report, context.settings, store, compare=round is None)

    def compare_models(self, *, epsilon: float = 0.1, question: str | None = None) -> ModelComparison:
        """Score each judge, each set of added scores and the predictor against the votes and the annotators."""
        with self._lock_for_writing(results_only=True, calls_llms=True):
            self._require_votes()
            context = self._require_question_votes(question)
            comparison = compare_models(context, epsilon)
            context.store.scores.save_comparison(compute_input_fingerprint(self.settings, self.store), comparison)
            return comparison

    def shares(self, *, by: str | None = None, question: str | None = None) -> PrevalenceReport:
        """Estimate each label's share in the pool, overall and for each annotator group of the attribute `by`."""
        self._require_votes()
        with self.store.transaction():
            context = self._require_question_votes(question)
            report = estimate_prevalence(context, by)
            report.notes += describe_pooled_versions(context.store)
            return report

    def plan(
        self,
        votes: int | None = None,
        *,
        items: int | None = None,
        people: int | None = None,
        seconds_per_vote: float | None = None,
        vote_price: float | None = None,
        question: str | None = None,
    ) -> BudgetPlan:
        """Plan how `people` annotators should spend `votes`: for the best predictor, and for `items` items.

        The default of `votes` is what `budget.target_error` takes.
        """
        self.settings.resolve_question_name(question)  # an unknown question fails before the update
        if self.store.ledger.get_version():
            self.update(retry=False)
        return build_plan(
            self.settings,
            self.store,
            self.settings.resolve_question_name(question),
            votes,
            items=items,
            annotator_count=people,
            seconds_per_vote=seconds_per_vote,
            vote_price=vote_price,
        )

    def evaluate(
        self,
        crowd: Table,
        *,
        columns: Mapping[str, str] | None = None,
        annotators: Sequence[str] = (),
        item_columns: Sequence[str] = (),
        label_map: Mapping[str, str] | None = None,
        question: str | None = None,
    ) -> EvaluationResult:
        options = VoteOptions(annotators=annotators, item_columns=item_columns, label_map=label_map or {})
        with self._lock_for_writing(results_only=True):
            self._require_votes()
            context = self._require_question_votes(question)
            task = context.settings.task
            store = context.store
            with annotate_read_errors(crowd), store.transaction():
                reference_items = read_crowd(
                    crowd,
                    task,
                    columns or {},
                    self.progress.say,
                    context.question_display_name,
                    options=options,
                    resolve_item=VoteMatcher(self.settings.tasks, self.store).find_column_item,
                )
                matches = match_crowd(task, store, reference_items)
            self._update_estimates()
            predict = (
                self._update_and_load_predictor(store.labels.question).predict_items
                if matches.unvoted and store.results.get_predictor_bytes()
                else None
            )
            return evaluate_against_crowd(task, store, matches, predict)

    def simulate(
        self,
        crowd: Table,
        *,
        selectors: Sequence[str] = (),
        allocations: bool = False,
        trials: int | None = None,
        rounds: int | None = None,
        team: int | None = None,
        out: str | Path | None = None,
        columns: Mapping[str, str] | None = None,
        annotators: Sequence[str] = (),
        label_map: Mapping[str, str] | None = None,
        question: str | None = None,
    ) -> SimulationResult:
        """Replay recorded votes with this project's settings. Its own items and votes are neither used nor changed."""
        output_directory = Path(out or self.folder / "simulation" / self.settings.resolve_question_name(question))
        options = VoteOptions(columns or {}, annotators, label_map=label_map or {})
        return run_simulation(
            self._build_question_context(question),
            crowd,
            options,
            selectors,
            trials,
            rounds,
            output_directory,
            team,
            compares_allocations=allocations,
        )
