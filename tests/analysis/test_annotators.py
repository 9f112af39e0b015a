from collections import Counter

import numpy as np
import pytest
from scipy.special import ndtri
from scipy.stats import binomtest

from hjd_al.stats.agreement import compute_krippendorff_alpha
from hjd_al.stats.metrics import estimate_wilson_proportion
from hjd_al.stats.peer_model import PeerModel
from hjd_al.stats.response_patterns import classify_responses
from hjd_al.storage.ledger import Response
from tests.conftest import add_votes
from tests.fakes import LABELS, TASK, build_answers


def test_nominal_alpha_matches_published_example():
    """Nominal data with 4 observers and missing values, from "Computing Krippendorff's Alpha-Reliability" (2011)."""
    units = ["111", "2232", "3333", "3333", "2222", "1234", "4444", "1121", "2222", "555", "11", "3"]
    counts = np.array([[unit.count(value) for value in "12345"] for unit in units])
    assert compute_krippendorff_alpha(counts).value == pytest.approx(0.743, abs=5e-4)
    assert compute_krippendorff_alpha(np.array([[3, 0]] * 20)) is None


@pytest.mark.parametrize("seed", range(3))
def test_annotators_flags_spammers_but_not_consistent_minority(make_project, cli, seed):
    project = make_project(150)
    rng = np.random.default_rng(seed)
    votes = []
    for n, probabilities in enumerate(rng.dirichlet([1, 0.6, 0.4], 150)):
        labels = {f"honest {k}": rng.choice(3, p=probabilities) for k in range(4)}
        labels |= {"minority": np.argsort(-probabilities)[1], "clicker": rng.integers(3), "stuck": 0}
        votes += [(str(n), annotator, LABELS[label]) for annotator, label in labels.items()]
    add_votes(project, votes)
    annotators = {annotator.name: annotator for annotator in project.annotators().people}
    assert {name: p.flags for name, p in annotators.items() if p.flags} == {
        "clicker": ["random"],
        "stuck": ["one label"],
    }
    assert [name for name, annotator in annotators.items() if annotator.own_view] == ["minority"]
    assert "seems to click at random" in cli("-C", project.folder, "annotators")
    assert project.status().excluded_annotators == 0


def test_annotators_reports_response_times_and_skips(make_project):
    project = make_project(30)
    responses = [
        Response(
            f"{annotator} {n}",
            n + 1,
            annotator,
            "skip" if n < skips else "vote",
            build_answers(LABELS[n % 3]),
            raw={"lead_time": seconds + n / 100},
        )
        for annotator, seconds, skips in (("slow", 9, 6), ("hasty", 0.3, 0))
        for n in range(30)
    ]
    project.store.ledger.record_responses("server", responses)
    slow, fast = project.annotators().people
    assert (slow.votes, slow.skips, slow.flags, fast.flags) == (24, 6, [], ["too fast"])
    assert 9 < slow.seconds.low < slow.seconds.value < slow.seconds.high < 9.3
    assert slow.skip_share.low < 0.2 < slow.skip_share.high


def test_annotators_handles_zero_or_one_annotator(make_project, cli):
    project = make_project(30)
    assert "Nobody" in cli("-C", project.folder, "annotators")
    add_votes(project, [(str(n), "solo", "red") for n in range(30)])
    assert [(p.agreement, p.flags) for p in project.annotators().people] == [(None, [])]


RATING_TASK = TASK | {"kind": "rating", "labels": list("12345")}


def test_annotators_flags_random_ratings_but_not_shifted_threshold(make_project):
    """In each of 20 teams, 3 annotators mostly rate low. Shifted ratings are about uniform, like the 8 spammers'."""
    project = make_project(1200, task=RATING_TASK)
    rng = np.random.default_rng(0)
    scores = 0.75 * rng.normal(size=1200) + 0.66 * rng.normal(size=(4, 1200))
    ratings = {f"typical{k}": np.digitize(scores[k], [0.3, 0.8, 1.2, 1.7]) for k in range(3)}
    ratings["shifted"] = np.digitize(0.75 * scores[3] + 0.66 * rng.normal(size=1200), [-0.85, -0.25, 0.25, 0.85])
    ratings["clicker"] = rng.integers(5, size=480)
    add_votes(
        project,
        [(str(n), f"{k} {n // 60}", str(values[n] + 1)) for k, values in ratings.items() for n in range(len(values))],
    )
    flagged = Counter(annotator.name.split()[0] for annotator in project.annotators().people if annotator.flags)
    assert flagged.pop("clicker") >= 4
    assert flagged == {}


def test_annotators_does_not_flag_rare_exceptions_on_clearest_items(make_project):
    project = make_project(100, task=TASK | {"labels": ["no", "yes"]})
    thresholds = {"a": 30, "b": 50, "c": 80, "strict": 96, "constant": 100}
    add_votes(
        project,
        [
            (str(n), annotator, "no" if n < threshold else "yes")
            for annotator, threshold in thresholds.items()
            for n in range(100)
        ],
    )
    assert {p.name: p.flags for p in project.annotators().people if p.flags} == {"constant": ["one label"]}


def test_classify_responses_flags_spammer_with_many_labels():
    """Testing each of 40 labels separately would clear a third of the spammers by chance."""
    rng = np.random.default_rng(0)
    patterns = Counter()
    items = np.tile(np.arange(30), 3)
    annotators = np.repeat(np.arange(3), 30)
    for _ in range(30):
        shares = rng.beta(0.5, 1.5, (40, 30))
        indicators = (rng.random((40, 90)) < np.hstack([shares, shares, np.full_like(shares, 0.5)])).astype(int)
        models = [PeerModel(np.column_stack([items, annotators, row]), 30, 2, is_ordinal=False) for row in indicators]
        subtasks = [
            model.compare_votes(items[60:], row[60:], is_counted=True)[1]
            for model, row in zip(models, indicators, strict=True)
        ]
        patterns[classify_responses(subtasks)] += 1
    assert patterns["random"] >= 25


def count_random_flags(shares: list[float], *, is_ordinal: bool, loading: float, seed: int) -> Counter[str]:
    """Count the flags of each kind in 40 teams. A vote's latent score correlates with the item's by `loading`."""
    rng = np.random.default_rng(seed)
    flag_counts = Counter[str]()
    thresholds = ndtri(np.cumsum(shares)[:-1])
    label_count = len(shares)
    for _ in range(40):
        scores = loading * rng.normal(size=100) + np.sqrt(1 - loading**2) * rng.normal(size=(4, 100))
        labels = {f"typical {k}": np.digitize(scores[k], thresholds) for k in range(3)}
        labels["shifted"] = np.digitize(scores[3] + rng.uniform(0.5, 1.5), thresholds)
        labels["uniform clicker"] = rng.integers(label_count, size=100)
        labels["biased clicker"] = rng.choice(label_count, 100, p=shares)
        items = np.tile(np.arange(100), len(labels))
        annotators = np.repeat(np.arange(len(labels)), 100)
        votes = np.column_stack([items, annotators, np.concatenate(list(labels.values()))])
        model = PeerModel(votes, 100, label_count, is_ordinal=is_ordinal)
        for kind, annotator_labels in labels.items():
            _, responses = model.compare_votes(np.arange(100), annotator_labels, is_counted=True)
            flag_counts[kind] += classify_responses([responses]) == "random"
    return +flag_counts


@pytest.mark.parametrize(("shares", "is_ordinal"), [([0.62, 0.32, 0.06], False), ([0.4, 0.35, 0.15, 0.07, 0.03], True)])
def test_classify_responses_flags_uniform_spammer_at_low_agreement(shares, is_ordinal):
    flag_counts = count_random_flags(shares, is_ordinal=is_ordinal, loading=0.45, seed=0)
    assert flag_counts["uniform clicker"] >= 16
    assert flag_counts["shifted"] <= 1
    assert not any(kind.startswith("typical") for kind in flag_counts)


def test_classify_responses_flags_biased_spammer_at_high_agreement():
    flag_counts = count_random_flags([0.62, 0.32, 0.06], is_ordinal=True, loading=0.9, seed=0)
    assert flag_counts.keys() == {"uniform clicker", "biased clicker"}
    assert flag_counts["biased clicker"] >= 20


@pytest.mark.parametrize(("successes", "trials"), [(0, 1), (1, 1), (0, 40), (3, 7), (40, 40), (12, 5000)])
def test_wilson_interval_equals_that_of_scipy(successes, trials):
    estimate = estimate_wilson_proportion(successes, trials)
    assert (estimate.low, estimate.high) == pytest.approx(binomtest(successes, trials).proportion_ci(method="wilson"))


@pytest.mark.parametrize("is_counted", [True, False])
def test_agreement_of_all_votes_equals_that_of_one_annotator(is_counted):
    rng = np.random.default_rng(0)
    votes = np.array([(item, key, rng.integers(3)) for item in range(60) for key in range(4) if rng.random() < 0.4])
    model = PeerModel(votes if is_counted else votes[votes[:, 1] > 0], 60, 3, is_ordinal=False)
    items, _, labels = votes[votes[:, 1] == 0].T
    agreement = model.compute_agreement(items, labels, np.full(len(items), is_counted))
    items_with_peers, responses = model.compare_votes(items, labels, is_counted=is_counted)
    assert 0 < len(items_with_peers) < len(items)
    assert items[~np.isnan(agreement)].tolist() == items_with_peers.tolist()
    assert agreement[~np.isnan(agreement)] == pytest.approx((responses.indicators * responses.peer_shares).sum(1))
