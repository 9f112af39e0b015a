"""A rating label such as "N/A" has a probability, but is not a point on the scale."""

from math import nan

import numpy as np
import pytest

from hjd_al.estimation.fitting import estimate_smoothed
from hjd_al.questions import get_question
from hjd_al.task import Task
from scripts.cli_helpers import read_jsonl
from tests.conftest import add_votes, export_rows_by_id
from tests.estimation.synthetic_data import SyntheticRatingDataset

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
TASK = {"kind": "rating", "question": "How good?", "fields": ["text"], "labels": ["1", "2", "3", "4", "5", "N/A"]}


def create_question(labels="1,2,3,4,5,N/A"):
    return get_question(Task(**TASK | {"labels": labels.split(",")}))


class OffScaleDataset(SyntheticRatingDataset):
    """A five-point scale and one off-scale label at `label_index`, whose share is independent of the rating."""

    def __init__(self, seed, label_index=5):
        super().__init__(150, seed=seed, point_count=5)
        self.true_means, off_scale_shares = self.true_mjds @ self.scale, self.rng.beta(0.6, 2.4, (150, 1))
        self.true_mjds = np.hstack([self.true_mjds * (1 - off_scale_shares), off_scale_shares])
        self.counts = self.rng.multinomial(4, self.true_mjds)
        self.order = np.insert(np.arange(5), label_index, 5)
        self.scale, self.judge_scores = (
            np.append(self.scale, nan)[self.order],
            np.c_[self.judge_scores, self.judge_scores.mean(1)],
        )
        self.true_mjds, self.counts, self.judge_scores = (
            array[:, self.order] for array in (self.true_mjds, self.counts, self.judge_scores)
        )


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        ("1,2,3,N/A", [1, 2, 3, nan]),
        ("n.a.,-1,0,1,Don\u2019t know", [nan, -1, 0, 1, nan]),
        ("10,unsure,20,30", [10, nan, 20, 30]),
        ("0,5,10,weiß nicht", [0, 5, 10, nan]),
        ("3,2,1,spam,N/A", [3, 2, 1, nan, nan]),
        ("bad,okay,good,not applicable", [1, 2, 3, nan]),
        ("no,unsure,yes", [1, 2, 3]),
        ("poor,2,3,4,excellent,N/A", [1, 2, 3, 4, 5, nan]),
        ("1,2,3,4 or more", [1, 2, 3, 4]),
        ("never,1,2", [1, 2, 3]),
        ("-1,neutral,1", [1, 2, 3]),
        ("yes,N/A", [1, 2]),
        ("1,3,2,N/A", [1, 2, 3, nan]),
    ],
)
def test_scale_assigns_nan_to_off_scale_labels(labels, expected):
    question = create_question(labels)
    assert question.scale == pytest.approx(expected, nan_ok=True)
    assert question.find_settings_error() is None


def test_distances_and_agreement_ignore_off_scale_votes():
    question = create_question()
    on_scale_question = create_question("1,2,3,4,5")
    counts = OffScaleDataset(0).counts
    assert question.compute_alpha(counts) == on_scale_question.compute_alpha(counts[:, :5])
    probabilities = np.array([[0.25, 0, 0.25, 0, 0, 0.5], [0.5, 0, 0.5, 0, 0, 0], [0, 0, 0, 0, 0, 1]])
    assert question.compute_disagreement(probabilities).tolist() == [1, 1, 0]
    distances = question.compute_extra_metrics(probabilities, probabilities[[1, 2, 0]])
    assert distances["wasserstein"] == pytest.approx([0, 0], abs=1e-9)
    assert distances["mean_error"] == pytest.approx([0, 0], abs=1e-9)


def test_smoother_moves_no_mass_to_or_from_off_scale_label():
    smoother = create_question().smoother_class(OffScaleDataset(0).counts)
    low, high, with_off_scale = smoother.smooth_votes(
        np.array([[2, 0, 0, 0, 0, 0], [0, 0, 0, 0, 2, 0], [2, 0, 0, 0, 0, 3]])
    )
    assert low[5] == pytest.approx(high[5])
    assert with_off_scale[:5] / with_off_scale[:5].sum() == pytest.approx(low[:5] / low[:5].sum())


def test_estimate_is_invariant_to_off_scale_label_index():
    off_scale_first = OffScaleDataset(0, label_index=0)
    off_scale_last = OffScaleDataset(0)
    assert off_scale_first.run_estimator(False).mjds == pytest.approx(
        off_scale_last.run_estimator(False).mjds[:, off_scale_first.order], abs=0.005
    )


@pytest.mark.parametrize(
    "estimate", [lambda world: world.run_estimator(False), lambda w: estimate_smoothed(w.build_evidence())]
)
def test_means_are_unbiased_and_intervals_have_nominal_coverage(estimate):
    metrics = []
    for dataset in map(OffScaleDataset, range(4)):
        estimates = estimate(dataset)
        mean, low, high = estimates.mean_ratings.T
        is_covered = (low <= dataset.true_means) & (dataset.true_means <= high)
        bias = (mean - dataset.true_means)[dataset.counts[:, 5] > 1].mean()
        metrics.append([dataset.compute_coverage(estimates), is_covered.mean(), bias])
    share_coverage, mean_coverage, bias = np.mean(metrics, axis=0)
    assert 0.85 < share_coverage < 0.97
    assert 0.84 < mean_coverage < 0.96
    assert abs(bias) < 0.12


def test_all_outputs_compute_mean_over_on_scale_labels(make_project, llm):
    project = make_project(50, task=TASK, explainer__model="")
    rng = np.random.default_rng(0)
    labels = ["1", "2", "3", "N/A", "N/A"]
    add_votes(project, [(str(index), name, str(rng.choice(labels))) for index in range(40) for name in "abcd"])
    rows = export_rows_by_id(project, everything=True)
    project.predict([{"text": "A new text."}], project.folder / "predictions.jsonl")
    predictions = read_jsonl(project.folder / "predictions.jsonl")
    for row, key in [(rows["0"], "mjd"), (predictions[0], "prediction")]:
        *shares, off_scale_share = row[key].values()
        assert off_scale_share > 0.15
        assert row["mean"] == pytest.approx(np.average([1, 2, 3, 4, 5], weights=shares))
    assert max(row["mean_interval"][1] for row in rows.values() if row.get("mjd")) < 3.5
    pool_mean = project.shares().mean
    assert 1.6 < pool_mean.low < 2 < pool_mean.high < 2.4
    assert "Mean rating" in project.report().read_text()


def test_team_mean_is_missing_without_on_scale_votes(make_project, embeddings):
    project = make_project(2, task=TASK, population="team", judge__model="", explainer__model="")
    add_votes(project, [("0", "a", "N/A"), ("0", "b", "N/A"), ("1", "a", "N/A"), ("1", "b", "4")])
    assert [row.get("mean") for row in export_rows_by_id(project).values()] == [None, 4]
