"""Statistics that are not likelihoods must ignore the votes that were requested because of earlier votes."""

from dataclasses import replace

import numpy as np
import pytest

from hjd_al.estimation.data import EncodedVotes, Evidence
from hjd_al.estimation.fitting import SELECTED_BY_VOTES_NOTE, estimate_calibrated
from hjd_al.estimation.hierarchical_model import DesignData
from hjd_al.reporting.question_results import read_question_results
from hjd_al.stats.vote_arrays import compute_votes_per_item
from tests.allocation_helpers import mark_allocation
from tests.conftest import add_votes, sample_crowd_votes
from tests.fakes import TASK

ITEM_COUNT = 45


@pytest.mark.parametrize("kind", ["choice", "multi"])
def test_top_up_votes_change_no_statistic_of_raw_votes(make_project, embeddings, kind):
    first_votes = sample_crowd_votes(ITEM_COUNT, "ab")
    top_up_votes = [(str(index), annotator, "blue") for index in range(0, ITEM_COUNT, 2) for annotator in "cd"]
    results = []
    for votes in (first_votes, first_votes + top_up_votes):
        project = make_project(ITEM_COUNT, TASK | {"kind": kind}, judge__model="", explainer__model="")
        add_votes(project, votes)
        mark_allocation(project, 2)
        report = project.annotators()
        shares = project.shares()
        (question_results,) = read_question_results(project.settings, project.store)
        results.append(
            (
                report.alpha,
                [(stats.agreement, stats.shares, stats.leaning, stats.flags) for stats in report.people[:2]],
                shares.shares,
                question_results.first_vote_shares.tolist(),
            )
        )
    assert results[0] == results[1]
    assert [(stats.votes, stats.agreement, stats.flags) for stats in report.people[2:]] == [(23, None, [])] * 2
    assert any("46 top-up votes" in note for note in shares.notes)


def build_evidence(rows, item_count):
    """Return binary evidence with a new annotator per vote, from `rows` of (item index, label index, is top-up)."""
    items, labels, is_top_up = np.transpose(rows)
    votes = EncodedVotes.from_indices(
        items, labels, np.arange(len(rows)), np.ones((len(rows), 2), bool), is_top_up.astype(bool)
    )
    return Evidence(votes, np.arange(item_count), np.ones(item_count, bool))


def unmark_top_ups(evidence):
    return replace(evidence, votes=replace(evidence.votes, is_top_up=np.zeros_like(evidence.votes.is_top_up)))


def test_cross_validation_scores_only_first_votes():
    # Two agreeing first votes, which raw votes predict without error, and a top-up that contradicts them.
    rows = [(item, (item + is_top_up) % 2, is_top_up) for item in range(40) for is_top_up in (0, 0, 1)]
    cross_validation = estimate_calibrated(build_evidence(rows, 40), np.arange(40) % 5).cross_validation
    assert cross_validation.methods[0].brier == pytest.approx(0, abs=1e-6)
    assert cross_validation.votes_per_item == 3


def test_top_ups_on_surprising_votes_are_not_a_unanimity_deficit():
    rng = np.random.default_rng(0)
    rows = []
    for item, labels in enumerate((rng.random((300, 3)) < 0.15).astype(int)):
        rows += [(item, label, rank > 0) for rank, label in enumerate(labels if labels[0] else labels[:1])]
    evidence = build_evidence(rows, 300)
    assert SELECTED_BY_VOTES_NOTE in estimate_calibrated(unmark_top_ups(evidence), None).notes
    assert SELECTED_BY_VOTES_NOTE not in estimate_calibrated(evidence, None).notes
    first_share = np.mean([label for _, label, is_top_up in rows if not is_top_up])
    assert DesignData.from_evidence(evidence).family.label_shares[1] == pytest.approx(first_share, abs=0.002)


def test_item_with_many_top_ups_is_not_an_outlier():
    vote_counts = np.array([1, 1, 1, 1, 6, 20])
    assert compute_votes_per_item(vote_counts, np.array([1, 1, 1, 1, 1, 20])) == 2
