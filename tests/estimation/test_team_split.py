"""With `population = "team"`, an MJD is the split of the members' votes, and only missing votes are estimated."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.special import softmax

from hjd_al.cli.output import plan_tables, status
from hjd_al.estimation.data import EncodedVotes, TargetPopulation
from hjd_al.estimation.estimates import compute_mjd_precision
from hjd_al.schemas import UpdateSummary
from hjd_al.stats.error_forecast import forecast_error_from_kl, forecast_kl
from tests.conftest import add_votes, export_rows_by_id, sample_crowd_votes
from tests.estimation.synthetic_data import SyntheticDataset

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
SETTINGS = {"population": "team", "judge__model": "", "explainer__model": ""}
TASKS = {
    "choice": ({"labels": ["x", "y", "z"]}, ["x", "y"]),
    "rating": ({"kind": "rating", "labels": ["1", "2", "3", "N/A"]}, ["1", "3", "N/A"]),
    "multi": ({"kind": "multi", "labels": ["x", "y", "z"]}, ["x", "x|y", "[]"]),
    "pair": ({"kind": "pair", "labels": ["A", "B", "tie"], "fields": ["text", "other"]}, ["A", "B"]),
}


class FiniteTeamDataset(SyntheticDataset):
    """Every member has a vote on every item, of which `votes_per_item` are observed."""

    def __init__(self, member_count, votes_per_item, seed):
        super().__init__(120, seed=seed)
        effects = self.rng.normal(0, 0.8, (member_count, 3))
        member_votes = self.rng.multinomial(1, softmax(np.log(self.true_mjds + 1e-9)[:, None] + effects, axis=2))
        self.true_mjds = member_votes.mean(1)
        self.member_labels = member_votes.argmax(2)
        self.is_observed = self.rng.random(self.member_labels.shape).argsort(1) < votes_per_item

    def build_votes(self):
        items, members = np.nonzero(self.is_observed)
        return EncodedVotes.from_indices(
            items, self.member_labels[items, members], members, np.ones((len(items), 3), bool)
        )

    def run_estimator(self, cross_validate=False, **overrides):
        return super().run_estimator(
            cross_validate, target_population=TargetPopulation(is_team=True), features={}, **overrides
        )

    def measure_error(self, estimates):
        return np.take_along_axis(abs(estimates.mjds - self.true_mjds), estimates.mjds.argmax(1)[:, None], 1).mean()


@pytest.fixture
def make_team_project(make_project, embeddings):
    """Return a factory for a project in which six members form the groups "early" and "late"."""

    def create_project(kind, missing_pairs=(), item_count=12):
        task, answers = TASKS[kind]
        project = make_project(task={"question": "Which?", "fields": ["text"]} | task, **SETTINGS)
        project.add(
            [{"id": str(index), "text": f"text {index}", "other": f"other {index}"} for index in range(item_count)]
        )
        rng = np.random.default_rng(0)
        votes = [(str(index), member, str(rng.choice(answers))) for index in range(item_count) for member in "abcdef"]
        votes = [vote for vote in votes if vote[:2] not in missing_pairs]
        add_votes(project, votes)
        for annotator in project.store.annotators.list_all():
            project.store.attributes.set_values(
                annotator.key, {"shift": "early" if annotator.name in "abc" else "late"}
            )
        return project, votes

    return create_project


def compute_split(votes, item_id, members, labels):
    answers = [
        answer.split("|") for vote_item_id, member, answer in votes if vote_item_id == item_id and member in members
    ]
    return {label: sum(label in answer for answer in answers) / len(members) for label in labels}


@pytest.mark.parametrize("kind", TASKS)
def test_observed_votes_are_exact_for_the_team_and_its_groups(make_team_project, kind):
    project, votes = make_team_project(kind, missing_pairs=[("0", "f")])
    rows = export_rows_by_id(project, by="shift")
    labels = TASKS[kind][0]["labels"]
    for item_id, row in rows.items():
        assert row["mjd_shift=early"] == pytest.approx(compute_split(votes, item_id, "abc", labels))
        for label, observed_share in compute_split(votes, item_id, "abcdef", labels).items():
            low, high = row["mjd_interval"][label]
            if item_id == "0":
                assert observed_share < row["mjd"][label] < observed_share + 1 / 6
                assert observed_share - 1e-9 <= low <= high <= observed_share + 1 / 6 + 1e-9
            else:
                assert [low, row["mjd"][label], high] == pytest.approx([observed_share] * 3, abs=1e-12)
            assert (row["mjd_shift=early"][label] + row["mjd_shift=late"][label]) / 2 == pytest.approx(
                row["mjd"][label]
            )
    assert "the members' 1 missing vote would make the MJDs exact" in status.format_status(project.status())
    project.add([{"id": "new", "text": "new", "other": "newer"}])
    assert all(0 < share < 1 for share in export_rows_by_id(project, everything=True)["new"]["prediction"].values())


def test_plan_recommends_no_votes_for_complete_team(make_team_project):
    project, _ = make_team_project("choice", item_count=32)
    summary = project.update()
    plan = project.plan(200)
    assert (summary.precision.error, summary.precision.interval_width, summary.proof.worth) == (0, 0, None)
    assert (plan.for_predictor.votes, plan.for_predictor.mjd_kl, plan.purchases) == (0, 0, None)
    for text in (status.format_status(project.status()), project.report().read_text(), plan_tables.format_plan(plan)):
        assert "More votes" not in text
        assert "More people" not in text


def test_recommended_votes_make_team_mjds_exact(make_project, embeddings):
    project = make_project(40, **SETTINGS)
    votes = sample_crowd_votes(40, "abcd")
    add_votes(project, [vote for index, vote in enumerate(votes) if index % 5])
    assert project.update().team_split.missing_votes == project.plan(500).for_predictor.votes == 32
    assert "More votes:</b>" in project.report().read_text()
    add_votes(project, votes[::5])
    assert project.update().precision.error == 0


def test_plan_for_new_team_ends_at_one_vote_per_member(make_project):
    choices = make_project(100, **SETTINGS).plan(1000, people=4).choices
    assert [choice.votes_per_item for choice in choices] == [1, 2, 3, 4]
    assert choices[0].mjd_kl > choices[1].mjd_kl > choices[2].mjd_kl > choices[3].mjd_kl == 0


@pytest.mark.parametrize(("member_count", "votes_per_item"), [(5, 3), (20, 4)])
def test_coverage_and_expected_error_of_team_split(member_count, votes_per_item):
    metrics = []
    for dataset in (FiniteTeamDataset(member_count, votes_per_item, seed) for seed in range(5)):
        estimates = dataset.run_estimator()
        metrics.append(
            [
                dataset.compute_coverage(estimates),
                compute_mjd_precision(estimates).error,
                dataset.measure_error(estimates),
            ]
        )
    coverage, expected_error, actual_error = np.mean(metrics, axis=0)
    assert coverage > 0.88
    assert expected_error == pytest.approx(actual_error, rel=0.12)


def test_error_forecast_matches_team_split_error():
    forecasts = []
    actual_errors = []
    for seed in range(3):
        estimates = FiniteTeamDataset(6, 3, seed).run_estimator(cross_validate=True)
        summary_fields = {"kl_by_votes": estimates.kl_by_votes, "team_split": estimates.team_split}
        summary = UpdateSummary(
            items=120,
            votes=360,
            estimator="",
            explanations={},
            precision=compute_mjd_precision(estimates),
            **summary_fields,
        )
        forecasts.append(forecast_error_from_kl(summary, forecast_kl(summary, 5)))
        dataset = FiniteTeamDataset(6, 5, seed)
        actual_errors.append(dataset.measure_error(dataset.run_estimator()))
    assert np.mean(forecasts) == pytest.approx(np.mean(actual_errors), rel=0.12)


def test_earlier_vote_does_not_exclude_added_label():
    dataset = FiniteTeamDataset(3, 3, seed=0)
    dataset.member_labels[0] = 0
    votes = dataset.build_votes()
    votes.is_offered[votes.item_indices == 0, 2] = False
    mjd = dataset.run_estimator(votes=votes).mjds[0]
    assert mjd[1] == 0
    assert 0 < mjd[2] < 1


def test_held_out_only_annotator_does_not_change_training_mjds():
    dataset = FiniteTeamDataset(3, 3, seed=0)
    train_mask = np.arange(120) > 0
    votes = dataset.build_votes()
    annotator_indices = np.where(np.arange(len(votes.annotator_indices)) == 0, 3, votes.annotator_indices)
    estimates = dataset.run_estimator(votes=replace(votes, annotator_indices=annotator_indices), train=train_mask)
    assert estimates.mjds[train_mask] == pytest.approx(dataset.true_mjds[train_mask])
    assert estimates.expected_errors[0].max() > 0
