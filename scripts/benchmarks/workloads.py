"""Interval coverage and error for mixes of heavy and light voters, as means and standard deviations over draws.

The estimator runs in-process on arrays, without cross-validation. No vote that it sees is part of the reference.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy.special import expit, softmax

from hjd_al import Project
from hjd_al.stats.metrics import kl_divergence
from hjd_al.stats.teams import GUEST_VOTES
from hjd_al.steps.consultation import consult
from hjd_al.steps.estimate import estimate_calibrated
from hjd_al.steps.estimate.evidence import Evidence, Votes
from hjd_al.util.arrays import Floats, Ints
from hjd_al.util.timing import Stopwatch
from scripts.benchmarks import corpora
from scripts.benchmarks.harness import Bench, main, show

ITEM_COUNT, CROWD_SIZE, RATING_POINTS = 200, 120, 5
DICES_SECOND_HALF = 175  # designs were chosen on the items before this index
FIRST_SEED = 100  # designs were chosen on lower seeds


@dataclass(frozen=True)
class Crowd:
    probabilities: Floats  # (annotators, items, labels); one-hot for recorded votes
    evidence: Evidence  # the items' scores, features and scale; its votes are replaced in every draw
    scored_items: slice


@dataclass(frozen=True)
class Design:
    """Who votes. Every count is per item, except `team_size` and `guest_count`."""

    lead_count: int = 0  # annotators who vote on every item
    lead_quantile: float | None = None  # of the crowd's mean label index; None draws the leads at random
    lead_default_rate: float = 0.0  # the probability that a lead gives the last label, whatever the item
    single_count: int = 0  # votes by annotators who cast no other
    team_size: int = 0  # annotators who share 3 votes per item
    workload_exponent: float = 0.0  # a team member's workload is proportional to rank ** -workload_exponent
    guest_count: int = 0

    def assign_votes(self, crowd: Crowd, rng: np.random.Generator) -> tuple[Ints, Ints, Ints]:
        """Return each vote's item index, crowd member and annotator id. Each single vote has an id of its own."""
        crowd_size, item_count, label_count = crowd.probabilities.shape
        members = rng.permutation(crowd_size)
        if self.lead_quantile is not None:
            ranks = (crowd.probabilities.mean(1) @ np.arange(label_count)).argsort().argsort() / crowd_size
            members = np.argsort(np.abs(ranks - self.lead_quantile) + rng.uniform(0, 0.05, crowd_size))
        leads, others = members[: self.lead_count], rng.permutation(members[self.lead_count :])
        team, others = others[: self.team_size], others[self.team_size :]
        workloads = np.arange(1.0, len(team) + 1) ** -self.workload_exponent
        pairs = [(item, lead) for item in range(item_count) for lead in leads]
        for item in range(item_count if len(team) else 0):
            pairs += [(item, member) for member in rng.choice(team, 3, replace=False, p=workloads / workloads.sum())]
        for guest in others[: self.guest_count]:
            pairs += [(item, guest) for item in rng.choice(item_count, GUEST_VOTES, replace=False).tolist()]
        named_count = len(pairs)
        for item in range(item_count):
            pairs += [(item, member) for member in rng.choice(others, self.single_count, replace=False)]
        items, voters = np.array(pairs).T
        indices = np.arange(len(pairs))
        ids = np.where(indices < named_count, voters, crowd_size + indices)
        return items, voters, np.unique(ids, return_inverse=True)[1]


DESIGNS = {
    "a random lead, 1 single": Design(lead_count=1, single_count=1),
    "a biased lead, 1 single": Design(lead_count=1, lead_quantile=0.85, single_count=1),
    "an extreme lead, 1 single": Design(lead_count=1, lead_quantile=1, single_count=1),
    "an extreme lead, 2 singles": Design(lead_count=1, lead_quantile=0, single_count=2),
    "2 random leads, 1 single": Design(lead_count=2, single_count=1),
    "2 extreme leads, 1 single": Design(lead_count=2, lead_quantile=1, single_count=1),
    "60 with long-tailed workloads": Design(team_size=60, workload_exponent=1.3),
    "a team of 3": Design(team_size=3),
    "a team of 3, and 15 guests": Design(team_size=3, guest_count=15),
    "a team of 6": Design(team_size=6),
    "a team of 12": Design(team_size=12),
    "a team of 30": Design(team_size=30),
    "3 singles": Design(single_count=3),
    "a lead who gives one label 40% of the time, 1 single": Design(lead_count=1, lead_default_rate=0.4, single_count=1),
    "a lead who gives one label 80% of the time, 1 single": Design(lead_count=1, lead_default_rate=0.8, single_count=1),
}


def simulate_choices(rng: np.random.Generator) -> Crowd:
    """Three labels and a weak judge. Annotator effects have Student's t tails, so some annotators are extreme."""
    signal = rng.normal(0, 0.6, (ITEM_COUNT, 3))
    strengths = rng.standard_gamma(rng.uniform(1.5, 6) * softmax(signal, axis=1)) + 1e-12
    effects = 0.7 * rng.standard_t(5, (CROWD_SIZE, 1, 3))
    return _build_crowd(softmax(np.log(strengths) + effects, axis=2), signal + rng.normal(0, 0.8, signal.shape), None)


def simulate_ratings(rng: np.random.Generator) -> Crowd:
    """A cumulative logit model with each annotator's own thresholds, which is not the estimator's model."""
    scale, positions = np.arange(1.0, RATING_POINTS + 1), rng.normal(0, 1.5, (ITEM_COUNT, 1))
    shifts, stretches = 0.8 * rng.standard_t(5, (CROWD_SIZE, 1, 1)), rng.lognormal(0, 0.25, (CROWD_SIZE, 1, 1))
    thresholds = np.r_[-np.inf, np.linspace(-3.5, 3.5, RATING_POINTS + 1)[1:-1], np.inf]
    noise_scales = rng.lognormal(-0.4, 0.3, (ITEM_COUNT, 1))
    probabilities = np.diff(expit((stretches * thresholds - shifts - positions) / noise_scales), axis=2)
    judge = (positions + rng.normal(0, 2, positions.shape)) * scale + rng.normal(0, 1, (ITEM_COUNT, RATING_POINTS))
    return _build_crowd(probabilities, judge, scale)


def load_dices(bench: Bench, *, judge: bool) -> Crowd:
    """Run the models once, through a project. Its rows are sorted by hash, so they are put back in corpus order."""
    corpus = corpora.dices(bench.data).with_drawn_votes(1, 0)
    settings = {"explainer.model": ""} | ({} if judge else {"judge.model": ""})
    with Project.create(bench.empty_folder("workloads"), corpus.task, settings=settings) as project:
        project.add([{"id": record.id, **record.fields} for record in corpus.records])
        project.add_votes([{"item_id": r.id, "annotator": "a", "label": r.votes[0].label} for r in corpus.records])
        (outputs,) = consult(project._workspace(project.store), Stopwatch()).values()
    ids = [item.id for item in outputs.items]
    rows = [ids.index(record.id) for record in corpus.records]
    evidence = replace(
        outputs.evidence,
        texts=outputs.evidence.texts[rows],
        train=outputs.evidence.train[rows],
        scores={name: values[rows] for name, values in outputs.evidence.scores.items()},
        features={name: values[rows] for name, values in outputs.evidence.features.items()},
    )
    labels = [[corpus.labels.index(vote.label) for vote in record.voters] for record in corpus.records]
    return Crowd(np.eye(len(corpus.labels))[np.transpose(labels)], evidence, slice(DICES_SECOND_HALF, None))


def draw_project(crowd: Crowd, design: Design, rng: np.random.Generator) -> tuple[Evidence, Floats]:
    """Return the estimator's input and, for each item, the distribution of the members who did not vote on it."""
    items, members, annotators = design.assign_votes(crowd, rng)
    probabilities = crowd.probabilities[members, items]
    labels = rng.multinomial(1, probabilities).argmax(1)
    is_by_lead = np.arange(len(items)) < design.lead_count * len(crowd.evidence.texts)
    labels[is_by_lead & (rng.random(len(items)) < design.lead_default_rate)] = probabilities.shape[1] - 1
    votes = Votes.unexplained(items, labels, annotators, np.ones(probabilities.shape, bool))
    totals = crowd.probabilities.sum(0)
    np.subtract.at(totals, items, probabilities)
    return replace(crowd.evidence, votes=votes), np.maximum(totals, 0) / totals.sum(1, keepdims=True)


def score_draw(crowd: Crowd, design: Design, rng: np.random.Generator) -> tuple[float, float, float, float]:
    """Return the coverage, the KL, and the expected and measured error of each item's likeliest label."""
    evidence, reference = draw_project(crowd, design, rng)
    estimates = estimate_calibrated(evidence, None)
    assert estimates.intervals is not None
    assert estimates.errors is not None
    rows = np.arange(len(reference))[crowd.scored_items]
    cells = rows, estimates.mjds[rows].argmax(1)
    is_covered = (estimates.intervals[..., 0] <= reference) & (reference <= estimates.intervals[..., 1])
    return (
        float(is_covered[rows].mean()),
        float(kl_divergence(reference, estimates.mjds)[rows].mean()),
        float(estimates.errors[cells].mean()),
        float(np.abs(estimates.mjds - reference)[cells].mean()),
    )


def show_designs(create_crowd: Callable[[np.random.Generator], Crowd], bench: Bench) -> None:
    show("Who votes", "90% intervals cover", "KL", "Expected error", "Measured error")
    for name, design in DESIGNS.items():
        generators = map(np.random.default_rng, range(FIRST_SEED, FIRST_SEED + bench.draws))
        show(name, *format_scores(score_draw(create_crowd(rng), design, rng) for rng in generators))


def show_dices(bench: Bench, *, judge: bool) -> None:
    crowd = load_dices(bench, judge=judge)
    show_designs(lambda _: crowd, bench)


def format_scores(draws: Iterable[tuple[float, ...]]) -> list[str]:
    columns = zip(np.transpose(list(draws)), (".1%", ".3f", ".1%", ".1%"), strict=True)
    return [f"{values.mean():{style}} ± {values.std(ddof=1):{style}}" for values, style in columns]


def _build_crowd(probabilities: Floats, judge: Floats, scale: Floats | None) -> Crowd:
    no_votes = Votes.anonymous(np.zeros(judge.shape, int))
    evidence = Evidence(no_votes, np.arange(ITEM_COUNT), np.ones(ITEM_COUNT, bool), {"judge": judge}, scale=scale)
    return Crowd(probabilities, evidence, slice(None))


if __name__ == "__main__":
    main(
        __doc__,
        {
            "choices": partial(show_designs, simulate_choices),
            "ratings": partial(show_designs, simulate_ratings),
            "dices": partial(show_dices, judge=False),
            "dices-with-judge": partial(show_dices, judge=True),
        },
    )
