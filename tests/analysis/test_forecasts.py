"""Forecasts that `status` and `plan` share: who votes, the votes for a target error, and the gain from more items."""

import numpy as np
import pytest
from scipy.special import softmax

from hjd_al.cli.output.plan_tables import format_plan
from hjd_al.cli.output.status import format_status
from hjd_al.errors import InputError
from hjd_al.predictors.doubling_gain import estimate_doubling_gain
from hjd_al.stats.error_forecast import forecast_error_from_kl, forecast_kl
from hjd_al.stats.significance import should_collect_more_votes
from tests.allocation_helpers import mark_allocation
from tests.analysis.test_planning import build_biased_team_votes
from tests.conftest import add_votes, sample_crowd_votes

pytestmark = pytest.mark.usefixtures("embeddings")
NO_LLMS = {"judge__model": "", "explainer__model": ""}


def test_status_and_plan_forecast_the_same_errors(make_project):
    project = make_project(100, budget__target_error=7, **NO_LLMS)
    add_votes(project, build_biased_team_votes(100))
    summary = project.update()
    comparison = summary.vote_comparison
    planned = project.plan(comparison.votes, items=100).purchases.comparison
    assert planned.model_dump() == pytest.approx(comparison.model_dump())
    assert comparison.guest_error < comparison.team_error < comparison.error == summary.precision.error
    assert comparison.guest_vote_worth > 1
    plan = project.plan(200, items=100)
    assert plan.for_data_set.error == pytest.approx(forecast_error_from_kl(summary, forecast_kl(summary, 5)))
    assert all("Who votes:" in text for text in (format_status(project.status()), format_plan(plan)))
    assert plan.target.with_guests.error <= 0.07
    assert plan.target.with_guests.votes < plan.target.without_guests.votes
    assert summary.doubling.items == 100  # without any held-out item
    assert "More items:" in format_status(project.status())


@pytest.mark.parametrize(("population", "people"), [("crowd", 30), ("team", 3)])
def test_plan_finds_fewest_votes_for_target_error(make_project, cli, population, people):
    project = make_project(200, budget__target_error=12, population=population, **NO_LLMS)
    allocation = project.plan(900, people=people).target.without_guests
    assert allocation.items == 200
    errors = [project.plan(allocation.votes - offset, items=200, people=people).for_data_set.error for offset in (0, 1)]
    assert errors[0] <= 0.12 < errors[1]
    assert f"takes about {allocation.votes:,} more votes" in cli("-C", project.folder, "plan", f"--people={people}")


@pytest.mark.parametrize(("target_error", "message"), [(0.1, "is out of reach"), (90, "needs no")])
def test_plan_reports_target_that_takes_no_number_of_votes(make_project, target_error, message):
    project = make_project(5, budget__target_error=target_error, estimator__kind="votes")
    add_votes(project, sample_crowd_votes(5))
    assert message in format_plan(project.plan(10))
    with pytest.raises(InputError, match=message):
        project.plan()


def test_plan_continues_from_mean_votes_after_top_ups(make_project):
    project = make_project(40, estimator__kind="votes")
    add_votes(project, sample_crowd_votes(40, "a") + sample_crowd_votes(10, "bcde"))
    mark_allocation(project, 1)
    assert project.plan(20, items=40).for_data_set.votes_per_item == pytest.approx(2.5)


@pytest.mark.parametrize(("signal", "expected"), [(0.0, False), (0.5, True)])
def test_more_items_help_only_if_features_predict_votes(signal, expected):
    rng = np.random.default_rng(0)
    features = rng.normal(size=(300, 40))
    counts = rng.multinomial(3, softmax(signal * features @ rng.normal(size=(40, 3)) / 2, axis=1))[None]
    doubling = estimate_doubling_gain(features, counts, counts, np.arange(300), np.arange(300) % 5)
    assert should_collect_more_votes(doubling.gain) is expected


def test_copies_of_few_texts_are_too_few_for_doubling_gain():
    counts = np.ones((1, 200, 2), int)
    assert estimate_doubling_gain(np.eye(200), counts, counts, np.arange(200) % 50, np.arange(200) % 5) is None
