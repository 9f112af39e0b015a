"""Measure the false alarms and the power of the comparison of guideline versions, and the error of adjusted MJDs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.special import ndtr, ndtri

from hjd_al.analysis.guidelines import estimate_difference
from hjd_al.estimation.fitting import estimate_calibrated
from hjd_al.estimation.guideline_effects import VersionedVotes, set_vote_offsets
from hjd_al.estimation.vote_encoding import encode_evidence
from hjd_al.questions import Question, get_question
from hjd_al.stats.metrics import compute_kl_divergence, estimate_mean
from hjd_al.storage.guidelines import GuidelineHistory, VoteOrigin
from hjd_al.storage.ledger import drop_superseded_votes
from hjd_al.task import Item, Task, Vote, VotedItem
from hjd_al.util.arrays import Floats, Ints
from scripts.benchmarks.corpora import Corpus
from scripts.benchmarks.crowds import CROWDS
from scripts.benchmarks.harness import BenchmarkContext, main, print_row

ROUND_SIZE = 60
VOTES_PER_ITEM = 3
TEAM_DESIGNS = ("same team", "new team", "crowd")
_DRAWS_PER_TEST = 20  # times --draws
_ITEM_VARIANCE = 0.5
_ANNOTATOR_VARIANCE = 0.05
_NOISE_SD = np.sqrt(1 - _ITEM_VARIANCE - _ANNOTATOR_VARIANCE)
_REPEAT_CORRELATION = 0.7  # of one person's noise on one item


@dataclass(frozen=True)
class Scenario:
    """An ordered probit model, so it differs from the estimator's. Version 2 adds `shift` to a latent N(0, 1)."""

    kind: str
    shares: tuple[float, ...]  # under version 1
    shift: float

    @property
    def question(self) -> Question:
        labels = [str(index + 1) for index in range(len(self.shares))]
        return get_question(Task(kind=self.kind, question="?", fields=["text"], labels=labels))

    @property
    def thresholds(self) -> Floats:
        return np.asarray(ndtri(np.cumsum(self.shares)[:-1]))


_ABUSE_SHIFT = float(ndtri(35 / 180) - ndtri(19 / 180))
SCENARIOS = {
    "11% to 19%": Scenario("choice", (161 / 180, 19 / 180), _ABUSE_SHIFT),
    "11% to 30%": Scenario("choice", (161 / 180, 19 / 180), float(ndtri(0.3) - ndtri(19 / 180))),
    "rating, +0.4 points": Scenario("rating", (0.1, 0.25, 0.3, 0.25, 0.1), 0.37),
    "11%, no effect": Scenario("choice", (161 / 180, 19 / 180), 0),
    "2%, no effect": Scenario("choice", (0.98, 0.02), 0),
}


class SimulatedCampaign:
    """Collects votes in which the annotation pass equals the version of the guidelines."""

    def __init__(self, scenario: Scenario, team_design: str, seed: int, item_count: int = 2 * ROUND_SIZE) -> None:
        self.scenario = scenario
        self.team_design = team_design
        self.rng = np.random.default_rng(seed)
        self.item_levels = self.rng.normal(0, np.sqrt(_ITEM_VARIANCE), item_count)
        self.annotator_levels = self.rng.normal(0, np.sqrt(_ANNOTATOR_VARIANCE), 60)
        self.persistent_noise = self.rng.normal(size=(item_count, len(self.annotator_levels)))
        self.votes: list[Vote] = []

    def collect_votes(self, items: Sequence[int], version: int) -> None:
        annotators = _draw_annotators(self.team_design, version, len(items), len(self.annotator_levels), self.rng)
        rows = np.array(items)[:, None]
        noise = np.sqrt(_REPEAT_CORRELATION) * self.persistent_noise[rows, annotators]
        noise += np.sqrt(1 - _REPEAT_CORRELATION) * self.rng.normal(size=annotators.shape)
        latent = self.item_levels[rows] + self.annotator_levels[annotators] + _NOISE_SD * noise
        labels = np.searchsorted(self.scenario.thresholds, latent + (version - 1) * self.scenario.shift) + 1
        self.votes += [
            Vote(item, annotator, str(label), annotation_pass=version)
            for item, item_annotators, item_labels in zip(items, annotators.tolist(), labels, strict=True)
            for annotator, label in zip(item_annotators, item_labels, strict=True)
        ]

    def compute_true_mjds(self) -> Floats:
        """Return the distributions under version 2, shape (n_items, n_labels), of the people who voted."""
        annotator_levels = self.annotator_levels[sorted({vote.annotator for vote in self.votes})]
        means = self.item_levels[:, None] + annotator_levels + self.scenario.shift
        cumulative = ndtr((self.scenario.thresholds - means[..., None]) / _NOISE_SD).mean(1)
        return np.asarray(np.diff(cumulative, prepend=0, append=1))


def _draw_annotators(
    team_design: str, version: int, item_count: int, crowd_size: int, rng: np.random.Generator
) -> Ints:
    """Return the annotators of each item, shape (n_items, VOTES_PER_ITEM)."""
    if team_design == "crowd":
        return rng.random((item_count, crowd_size)).argsort(1)[:, :VOTES_PER_ITEM]
    first_annotator = VOTES_PER_ITEM * (version - 1) * (team_design == "new team")
    return np.tile(first_annotator + np.arange(VOTES_PER_ITEM), (item_count, 1))


def group_by_item(votes: Sequence[Vote]) -> list[VotedItem]:
    votes_by_item: dict[int, list[Vote]] = {}
    for vote in votes:
        votes_by_item.setdefault(vote.item, []).append(vote)
    return [
        VotedItem(Item(key, str(key), (str(key),), key), tuple(item_votes), "train", 1)
        for key, item_votes in sorted(votes_by_item.items())
    ]


def index_by_version(question: Question, votes: Sequence[Vote]) -> VersionedVotes:
    origins = {vote.key: VoteOrigin(vote.annotation_pass, vote.annotation_pass) for vote in votes}
    return VersionedVotes(question, group_by_item(votes), GuidelineHistory([1, 2], origins))


def detect_difference(question: Question, votes: Sequence[Vote]) -> bool:
    difference = estimate_difference(question, index_by_version(question, votes).build_pair(1, 2))
    return bool(difference and difference.differs)


def run_simulated_test(scenario: Scenario, team_design: str, is_reannotated: bool, seed: int) -> bool:
    campaign = SimulatedCampaign(scenario, team_design, seed)
    campaign.collect_votes(range(ROUND_SIZE), 1)
    campaign.collect_votes(range(ROUND_SIZE) if is_reannotated else range(ROUND_SIZE, 2 * ROUND_SIZE), 2)
    return detect_difference(scenario.question, campaign.votes)


def run_recorded_test(corpus: Corpus, team_design: str, seed: int) -> bool:
    """Split recorded votes, which all had the same guidelines, into two rounds of different items."""
    rng = np.random.default_rng(seed)
    names = rng.permutation(sorted({vote.annotator for record in corpus.records for vote in record.reference_votes}))
    key_by_name = {name: key for key, name in enumerate(names.tolist())}
    votes = []
    for position, item in enumerate(rng.permutation(len(corpus.records))[: 2 * ROUND_SIZE].tolist()):
        version = 1 + position // ROUND_SIZE
        labels = {key_by_name[vote.annotator]: vote.label for vote in corpus.records[item].reference_votes}
        annotators = (
            rng.permutation(list(labels))[:VOTES_PER_ITEM]
            if team_design == "crowd"
            else _draw_annotators(team_design, version, 1, len(names), rng)[0]
        )
        votes += [Vote(item, key, labels[key], annotation_pass=version) for key in annotators.tolist()]
    return detect_difference(get_question(Task.model_validate(corpus.task)), votes)


def _format_rate(run_test: Callable[[int], bool], draw_count: int) -> str:
    rate = np.mean([run_test(seed) for seed in range(draw_count)])
    return f"{rate:.1%} ± {100 * np.sqrt(rate * (1 - rate) / draw_count):.1f}"


def measure_simulated_rates(context: BenchmarkContext) -> None:
    draw_count = _DRAWS_PER_TEST * context.draw_count
    print_row(f"Detected, of {draw_count} draws (± standard error)", "second round", *TEAM_DESIGNS)
    for name in ("11% to 19%", "rating, +0.4 points", "11%, no effect", "2%, no effect"):
        for is_reannotated in (False, True):
            tests = (partial(run_simulated_test, SCENARIOS[name], design, is_reannotated) for design in TEAM_DESIGNS)
            second_round = "the same items" if is_reannotated else "other items"
            print_row(name, second_round, *(_format_rate(run_test, draw_count) for run_test in tests))


def measure_recorded_rates(context: BenchmarkContext) -> None:
    draw_count = _DRAWS_PER_TEST * context.draw_count
    print_row(f"False alarms, of {draw_count} draws (± standard error)", "people", "rate")
    for name, designs in {"dices": TEAM_DESIGNS, "hs-brexit": TEAM_DESIGNS, "popquorn": ("crowd",)}.items():
        corpus = CROWDS[name](context.data_directory)
        for design in designs:
            print_row(name, design, _format_rate(partial(run_recorded_test, corpus, design), draw_count))


def compute_mjd_errors(scenario: Scenario, team_design: str, seed: int) -> Floats:
    """Return the KL and the error of the mean label index, each pooled and adjusted, on the items left at version 1.

    200 items have votes under version 1, of which one round is reannotated, and 100 more only under version 2.
    """
    question = scenario.question
    campaign = SimulatedCampaign(scenario, team_design, seed, item_count=300)
    campaign.collect_votes(range(200), 1)
    campaign.collect_votes([*range(ROUND_SIZE), *range(200, 300)], 2)
    offsets = index_by_version(question, campaign.votes).estimate_offsets()[1]
    counted_votes = drop_superseded_votes(campaign.votes)
    pooled, _ = encode_evidence(question, group_by_item(counted_votes), np.arange(300), "crowd", {})
    old_votes = {(vote.item, vote.annotator): offsets for vote in counted_votes if vote.annotation_pass == 1}
    reference = campaign.compute_true_mjds()[ROUND_SIZE:200]
    estimates = [
        estimate_calibrated(evidence, None).mjds[ROUND_SIZE:200]
        for [evidence] in (pooled, set_vote_offsets(pooled, question, old_votes))
    ]
    kls = [compute_kl_divergence(reference, mjds).mean() for mjds in estimates]
    return np.array([*kls, *((mjds - reference).mean(0) @ np.arange(reference.shape[1]) for mjds in estimates)])


def measure_mjd_errors(context: BenchmarkContext) -> None:
    headings = ("KL, pooled", "KL, adjusted", "bias, pooled", "bias, adjusted")
    print_row(f"Mean of {context.draw_count} draws (± half of the 95% interval)", *headings)
    for name in ("11% to 19%", "11% to 30%", "rating, +0.4 points", "11%, no effect"):
        errors = [compute_mjd_errors(SCENARIOS[name], "same team", seed) for seed in range(context.draw_count)]
        means = map(estimate_mean, np.transpose(errors))
        print_row(name, *(f"{mean.value:.3f} ± {mean.high - mean.value:.3f}" for mean in means))


if __name__ == "__main__":
    main(
        __doc__, {"simulated": measure_simulated_rates, "recorded": measure_recorded_rates, "mjds": measure_mjd_errors}
    )
