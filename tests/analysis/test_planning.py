import re

import pytest

from hjd_al.errors import InputError
from hjd_al.llm.base import CUT_OFF, Reply
from tests.conftest import add_votes, sample_crowd_votes
from tests.fakes import LABELS

pytestmark = pytest.mark.usefixtures("llm")


def test_plan_without_votes_lists_assumptions(make_project, cli):
    project = make_project(1000, judge__input_price=1000)
    plan = project.plan(900, items=200, vote_price=0.1)
    assert (plan.for_data_set.items, plan.for_data_set.votes_per_item) == (200, 4.5)
    assert (plan.for_predictor.items, plan.for_predictor.annotator_hours, plan.for_predictor.vote_cost) == (
        900,
        7.5,
        90,
    )
    assert [choice.mjd_kl for choice in plan.choices] == sorted(
        (choice.mjd_kl for choice in plan.choices), reverse=True
    )
    assert plan.choices[0].llm_cost > plan.choices[-1].llm_cost > 0
    assert project.plan(3000).for_predictor.votes_per_item == 3
    assert "Assumed: a usual amount of disagreement" in cli("-C", project.folder, "plan", 900)
    with pytest.raises(InputError, match="at most 10 items"):
        project.plan(10, items=11)


def test_plan_forecasts_from_project_votes(make_project):
    kls = {}
    for name, votes in {
        "predictable": sample_crowd_votes(90),
        "unpredictable": [(str(n), annotator, LABELS[n // 3 % 3]) for n in range(90) for annotator in "abc"],
    }.items():
        project = make_project(90)
        add_votes(project, votes)
        plan = project.plan(600)
        kls[name] = project.status().summary.kl_by_votes
        assert plan.pilot_items == 90
    assert kls["unpredictable"][0] > 3 * kls["predictable"][0]
    assert kls["unpredictable"][1] < kls["unpredictable"][0] / 2  # with high agreement, one vote says most


def test_plan_reports_insufficient_pool(make_project, cli):
    output = cli("-C", make_project(30).folder, "plan", 3000, "--items=800")
    assert max(map(int, re.findall(r"(\d+)%", output))) == 100
    assert all(phrase in output for phrase in ("has 30 items left", "add 770 items"))
    assert "left over" in cli("-C", make_project(30).folder, "plan", 3000)


def test_plan_counts_existing_votes_and_maximizes_predictor_allocation(make_project, cli):
    project = make_project(300, estimator__kind="votes")
    add_votes(project, sample_crowd_votes(200))
    plan = project.plan(3000, items=1500)
    data_set = plan.for_data_set
    assert (data_set.items, data_set.new_items, data_set.votes, data_set.top_up_votes) == (1500, 1300, 3000, 0)
    assert data_set.votes_per_item == pytest.approx(3000 / 1300)
    assert "The pool has 100 items left, so add 1,200 items" in cli("-C", project.folder, "plan", 3000, "--items=1500")
    within_pool = project.plan(3000).for_predictor
    assert (within_pool.items, within_pool.votes_per_item, within_pool.top_up_votes) == (300, 12, 1800)
    for votes, items in [(3000, 1500), (3000, None), (1, 201), (50, 20), (450, 260), (10**5, 400)]:
        plan = project.plan(votes, items=items)
        for row in filter(None, [*plan.choices, plan.for_data_set, plan.for_predictor]):
            assert row.predictor_worth <= plan.for_predictor.predictor_worth + 1e-9
            assert 0 < row.votes <= votes


def test_plan_pool_size_matches_status(make_project, backend):
    project = make_project(20, estimator__kind="votes", round__size=20)
    project.round(board=backend)
    plan = project.plan(40)
    assert plan.pool == project.status().pool == 0
    assert (plan.for_predictor.items, plan.for_predictor.votes_per_item) == (20, 5)  # 3 per item are pending


def build_biased_team_votes(item_count, annotators=("red", "green", "blue")):
    """Return votes in which each annotator chooses the label that is their name on a third of the items."""
    return [
        (n, annotator, annotator if int(n) % 3 == 0 else label)
        for n, annotator, label in sample_crowd_votes(item_count, annotators)
    ]


def test_plan_compares_budget_options_before_first_round(make_project, cli):
    project = make_project(1000)
    small_team = project.plan(900)
    large_team = project.plan(900, people=60)
    assert "a team of 3 people; --people changes that" in small_team.assumed
    for small, large in zip(small_team.choices, large_team.choices, strict=True):
        assert small.people == max(3, small.votes_per_item)
        assert small.team_kl > 3 * large.team_kl > 0
        assert small.mjd_kl - small.team_kl == pytest.approx(large.mjd_kl - large.team_kl)
    assert (small_team.purchases.guests_pay, large_team.purchases.guests_pay) == (True, False)
    options = small_team.purchases.more_people, small_team.purchases.more_votes, small_team.purchases.more_items
    assert [option.votes for option in options] == [900] * 3
    assert [option.people for option in options] == [3, 4, 3]
    assert options[0].mjd_kl < options[1].mjd_kl < options[2].mjd_kl
    assert "More people help most" in cli("-C", project.folder, "plan", 900)
    assert "The team is large enough" in cli("-C", project.folder, "plan", 900, "--people=60")
    with pytest.raises(InputError, match="cannot share 900 votes"):
        project.plan(900, people=10**9)


def test_plan_team_and_guest_counts_match_status(make_project):
    project = make_project(200)
    add_votes(project, build_biased_team_votes(90))
    team = project.update().team
    for votes, items in [(team.guests.people * 10, None), (600, None), (600, 200), (3000, 150)]:
        plan = project.plan(votes, items=items)
        assert (plan.people, plan.purchases.guests_pay) == (3, True)
        assert plan.purchases.more_people.guests == team.guests.people
    assert project.plan(3).choices[2].team_kl == pytest.approx(team.kl, rel=0.02)


def test_plan_has_zero_team_kl_when_team_is_population(make_project):
    plan = make_project(1000, population="team").plan(900)
    assert {choice.team_kl for choice in plan.choices} == {0}
    assert (plan.purchases.more_people, plan.purchases.guests_pay) == (None, False)


def test_plan_cost_includes_explanation_retries(make_project, llm, monkeypatch):
    def write_truncated(prompts, *_, **__):
        yield [(index, Reply(text="It is", flaw=CUT_OFF, tokens_out=1)) for index in range(len(prompts))]

    monkeypatch.setattr(llm, "write", write_truncated)
    project = make_project(60, judge__model="", explainer__output_price=1e6)
    add_votes(project, sample_crowd_votes(10))
    allocation = project.plan(30).for_predictor
    assert allocation.llm_cost == pytest.approx(2 * allocation.votes)
