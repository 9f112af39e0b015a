"""The methods and limits sections of the data set card, and the references that they cite."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from statistics import median_low

from hjd_al.analysis.annotators import compute_mean_alpha
from hjd_al.config.settings import Settings
from hjd_al.config.sources import JUDGE_ROLES
from hjd_al.messages import describe_gain, format_annotator_count, format_count, format_percentage_points
from hjd_al.messages.campaign import describe_omitted_participants
from hjd_al.messages.estimators import describe_estimator
from hjd_al.messages.guidelines import describe_change, format_question_prefix
from hjd_al.messages.judge_level import describe_discrepancy, describe_level
from hjd_al.messages.llms import describe_failures, describe_review
from hjd_al.messages.status import get_question_summaries
from hjd_al.reporting.export.history import CollectionHistory
from hjd_al.reporting.export.redaction import Redactor
from hjd_al.reporting.question_results import QuestionResults
from hjd_al.schemas import ProjectStatus, UpdateSummary
from hjd_al.stats import significance
from hjd_al.stats.error_forecast import forecast_error_from_reduction
from hjd_al.util.version import VERSION
lazy from hjd_al.estimation.estimators import create_estimator

_CITATIONS = {"chen": "Chen et al. (2025)", "yao": "Yao et al. (2023)", "krippendorff": "Krippendorff, 2011"}


@dataclass
class MethodsSection:
    settings: Settings
    status: ProjectStatus
    questions: Sequence[QuestionResults]  # those that have votes
    history: CollectionHistory
    redactor: Redactor
    has_mjds: bool
    has_predictions: bool
    cited_keys: set[str] = field(default_factory=set)  # filled in as the paragraph is written

    def format_paragraph(self) -> str:
        sentences = [*self._describe_collection(), *(self._describe_estimation() if self.has_mjds else ())]
        for results in self.questions:
            metric_sentences = list(self._describe_metrics(results))
            if metric_sentences and len(self.questions) > 1:
                sentences.append(f"The next figures are for the question “{self.redactor(results.task.question)}”.")
            sentences += metric_sentences
        return " ".join(sentences)

    def describe_limitations(self) -> Iterator[str]:
        yield "The votes are those of the people who took part. Other people may judge these items differently."
        if self.history.has_changed_instructions:
            yield "The instructions changed during collection, and the vote counts include all versions."
            for name, changes in self.status.guideline_changes.items():
                prefix = format_question_prefix(name)
                for change in changes:
                    yield prefix + describe_change(change, has_mjds=self.has_mjds, has_advice=False)
        if self.has_mjds:
            yield (
                "The distributions are estimates, and no large crowd cast them. Any figure for their quality comes "
                "from this data set's own votes and the fitted model."
            )
            if not create_estimator(self.settings).uses_annotator_effects:
                yield "The estimator ignores who voted, so it does not allow for the habits of a few people."
        for name, summary in self._summaries.items():
            yield from (
                f"Question “{name}”: {line}" if name else line for line in _describe_summary_limitations(summary)
            )
        yield from describe_review(self.status.review)

    def get_llm_roles(self) -> set[str]:
        """Return the roles of the LLMs that the latest update sent prompts to."""
        return {usage.role for summary in self._summaries.values() for usage in summary.llms}

    @property
    def populations(self) -> set[str]:
        """The target populations of the questions' MJDs."""
        return {summary.population for summary in self._summaries.values()}

    @property
    def _summaries(self) -> dict[str, UpdateSummary]:
        return get_question_summaries(self.status.summary) if self.has_mjds else {}

    def _format_citation(self, key: str) -> str:
        """Return the citation for `key`, and add it to `cited_keys`."""
        self.cited_keys.add(key)
        return _CITATIONS[key]

    def _describe_collection(self) -> Iterator[str]:
        status = self.status
        counted = self.status.counted
        vote_counts = [
            len(voted_item.votes) for voted_item in max((results.voted_items for results in self.questions), key=len)
        ]
        vote_range = (
            f"{min(vote_counts)}"
            if min(vote_counts) == max(vote_counts)
            else f"{min(vote_counts)} to {max(vote_counts)}, median {median_low(vote_counts)},"
        )
        yield (
            f"We collected {format_count(counted.votes, 'vote')} from {format_count(counted.annotators, 'annotator')} "
            f"on {format_count(counted.items, 'item')} ({vote_range} per item), out of a pool of "
            f"{status.items - status.withdrawn:,}."
        )
        yield from self.history.allocation_notes
        if status.study and status.study.finished:
            yield f"A paid study was completed by {format_count(status.study.finished, 'participant')}."
        if status.study:
            yield from describe_omitted_participants(status.study)
        if guest_vote_count := self.history.guest_vote_count:
            yield f"Guests, who each answered a few of the team's items, cast {format_count(guest_vote_count, 'vote')}."
        if omitted_count := status.votes - counted.votes:
            yield (
                f"We left out {format_count(omitted_count, 'further vote')} by excluded "
                "annotators or on withdrawn items."
            )
        if self.history.has_changed_instructions:
            yield "The instructions changed during collection."
        if reannotated_count := self.history.reannotated_count:
            yield (
                f"We had {format_count(reannotated_count, 'item')} annotated again, "
                "and a new answer replaced the same person's earlier one."
            )
        for group in self.history.selection_groups:
            source = f", following {self._format_citation('yao')}" if group.method in ("explanation", "content") else ""
            yield f"{group.describe_method()}{source}."
        if held_out_count := len(
            {e.item.key for results in self.questions for e in results.voted_items if e.split == "holdout"}
        ):
            yield f"We held out {format_count(held_out_count, 'item')} at random, and fitted nothing to those."

    def _describe_estimation(self) -> Iterator[str]:
        settings = self.settings
        population = "the whole team" if "team" in self.populations else "a large crowd of similar annotators"
        yield f"We estimated how {population} would label each item with hjd-al {VERSION}."
        has_judge = bool(self.get_llm_roles() & set(JUDGE_ROLES))
        yield describe_estimator(settings.estimator.kind, self._format_citation, has_judge=has_judge)
        if "weighted" in self.populations:
            yield "Groups of annotators were weighted to target shares."
        score_names = {name for question in self.questions for name in question.store.scores.list_names()}
        if score_count := len(
            score_names & {name for question in self._summaries.values() for name in question.weights}
        ):
            yield (
                f"The prior also drew on {format_count(score_count, 'set')} of scores "
                "that we computed with other models."
            )
        if generated_count := self.history.generated_explanation_count:
            yield (
                f"We generated {format_count(generated_count, 'explanation')} automatically after the votes, "
                f"following {self._format_citation('chen')}."
            )
        if self.has_predictions and settings.predictor.kind == "explain-then-predict":
            yield (
                "Items without votes were explained and then labelled by two models, "
                f"as in {self._format_citation('yao')}."
            )

    def _describe_metrics(self, results: QuestionResults) -> Iterator[str]:
        if alpha := compute_mean_alpha(results.task, results.voted_items):
            yield (
                f"Krippendorff's alpha ({results.question.alpha_kind}; {self._format_citation('krippendorff')}) was "
                f"{alpha.value:z.2f} (95% interval {alpha.low:z.2f} to {alpha.high:z.2f})."
            )
        if results.has_top_up_votes:
            yield "Agreement and tests on left-out votes omit the votes that were requested because of earlier ones."
        if (summary := self._summaries.get(results.name)) is None:
            return
        yield from describe_level(summary, for_card=True)
        if precision := summary.precision:
            yield (
                "By the fitted model, the share of an item's likeliest label is off by "
                f"{format_percentage_points(precision.error)} percentage points on average, and its 90% interval is "
                f"{format_percentage_points(precision.interval_width)} points wide."
            )
        if (cross_validation := summary.proof) and (gain := cross_validation.methods[-1].log_loss_gain):
            yield (
                f"In cross-validation on {format_count(cross_validation.items, 'item')}, using the estimates "
                f"in place of smoothed votes {describe_gain('the log-loss of a left-out vote', gain)}, with "
                "the 95% interval in brackets."
            )
        if cross_validation and (equivalent_votes := cross_validation.worth_range):
            yield (
                f"By the fitted model, our {cross_validation.votes_per_item:.2g} votes per item are as informative "
                f"as {equivalent_votes.value:.1f} ({equivalent_votes.low:.1f} to {equivalent_votes.high:.1f}) "
                "smoothed votes, each by a new person."
            )


def _describe_summary_limitations(summary: UpdateSummary) -> Iterator[str]:
    team = summary.team
    precision = summary.precision
    cross_validation = summary.proof
    if team and precision and team.guests:
        crowd_error = format_percentage_points(forecast_error_from_reduction(precision, team.error_share))
        yield (
            f"Only {format_annotator_count(team.people)} voted. With a new person for every vote, the expected error "
            f"would be {crowd_error} points instead of {format_percentage_points(precision.error)}."
        )
    if cross_validation is None:
        yield "The estimates were not tested on left-out votes."
    elif significance.classify_gain(cross_validation.models_gain) != "better":
        yield "The models brought no clear gain over the votes alone."
    yield from describe_discrepancy(summary, for_card=True)
    yield from describe_failures(summary)
    yield from summary.notes
