"""Tests of predictions for one annotator or each group, and of the comparison of groups."""

import csv

import numpy as np
import pytest
from scipy.stats import fisher_exact

from hjd_al.errors import InputError
from hjd_al.stats.group_item_interaction import compute_interaction_p_values, find_discoveries
from tests.conftest import add_votes
from tests.fakes import LABELS, TASK

NO_LLMS = {"explainer__model": "", "judge__model": ""}
RATING_TASK = TASK | {"kind": "rating", "labels": ["1", "2", "3", "4", "5", "N/A"]}
NEW_ITEM = {"id": "new", "text": "A new thing.", "a": "One", "b": "Two"}
NAMES = ["ann", "bob", "cat", "dan", "eve", "fay"]


def create_divided_project(make_project, task, **settings):
    """Return a project in which the first three annotators, the "fans", favor the last label."""
    project = make_project(task=task, **NO_LLMS | settings)
    project.add({"id": n, "text": f"Thing {n}.", "a": f"First {n}", "b": f"Second {n}"} for n in range(12))
    rng = np.random.default_rng(0)
    labels = task["labels"]
    add_votes(
        project,
        [
            (n, name, labels[-1] if name < "d" and rng.random() < 0.7 else str(rng.choice(labels[:-1])))
            for n in range(12)
            for name in NAMES
        ],
    )
    project.add_annotators({"annotator": name, "side": "fans" if name < "d" else "plain"} for name in NAMES)
    return project


@pytest.mark.parametrize(
    "task",
    [
        TASK | {"kind": "rating", "labels": ["1", "2", "3"]},
        TASK | {"kind": "multi", "labels": LABELS[:2]},
        {"kind": "pair", "labels": ["A", "B", "tie"], "fields": ["a", "b"], "question": "Which?"},
    ],
    ids=lambda task: task["kind"],
)
def test_predictions_follow_annotator_and_group(make_project, embeddings, task):
    project = create_divided_project(make_project, task)
    label = task["labels"][-1]
    (row,) = project.predictions([NEW_ITEM], by="Side")
    fan, other = (next(project.predictions([NEW_ITEM], annotator=name)) for name in ("ann", "annotator-6"))
    assert "annotator" not in row
    assert row["prediction_side=fans"][label] - 0.1 > row["prediction"][label] > row["prediction_side=plain"][label]
    assert fan["prediction"][label] - 0.1 > row["prediction"][label] > other["prediction"][label]
    if task["kind"] == "pair":
        odds = [prediction["A"] / prediction["B"] for prediction in (fan["prediction"], row["prediction"])]
        assert odds[0] == pytest.approx(odds[1])


def test_predict_writes_pseudonym_and_group_columns(make_project, embeddings, cli, tmp_path):
    shade = {"question": "Which?", "labels": ["dark", "light"]}
    project = create_divided_project(make_project, TASK, questions={"shade": shade})
    project.add_votes({"item_id": n, "annotator": "bob", "question": "shade", "label": "dark"} for n in range(5))
    (items := tmp_path / "items.csv").write_text("id,text\nnew,A new thing.\n")
    output = tmp_path / "out.csv"

    def run_predict(*options):
        cli("-C", project.folder, "predict", items, "--out", output, *options)
        return next(csv.DictReader(output.read_text().splitlines()))

    row = run_predict("--annotator", "cat")
    assert (row["annotator"], row["questions.shade.prediction.dark"]) == ("annotator-3", "")
    assert "cat" not in output.read_text()
    row = run_predict("--by", "side")
    assert float(row["prediction_interval_side=fans.blue.high"]) > float(row["prediction_side=fans.blue"])
    assert float(row["prediction_side=fans.blue"]) > float(row["prediction_side=plain.blue"]) + 0.2
    assert float(row["questions.shade.prediction.dark"]) > 0.5
    project.exclude("ann")  # this leaves two fans, whose votes would follow from the other group's
    for options, message in [
        ({"annotator": "ann"}, "no prediction for annotator-1"),
        ({"annotator": "zed"}, "No annotator is called"),
        ({"by": "side"}, "has no group"),
        ({"annotator": "bob", "by": "side"}, "Pass one of them"),
    ]:
        with pytest.raises(InputError, match=message):
            project.predictions([NEW_ITEM], **options)


def test_annotators_leads_with_mean_gap_and_divisive_item(make_project, cli):
    project = make_project(30, task=RATING_TASK, estimator__kind="votes")
    rng = np.random.default_rng(0)
    is_strict = np.arange(40) < 20
    ratings = rng.integers(1, 5, (30, 40)) + is_strict * (rng.random((30, 40)) < 0.5)
    ratings[7] = np.where(is_strict, 5, 1)
    votes = [(n, f"p{k}", "N/A" if n + k == 50 else str(rating)) for (n, k), rating in np.ndenumerate(ratings)]
    add_votes(project, votes)
    project.add_annotators(
        {"annotator": f"p{k}", "faith": "jain" if is_strict[k] else "none", "hand": f"side {k % 2}"} for k in range(40)
    )
    comparisons = project.annotators().groups
    group = comparisons["faith"].groups["jain"]
    assert group.mean.value == pytest.approx(ratings[:, is_strict].mean(), abs=0.02)
    assert group.mean_difference.value == pytest.approx(group.mean.value - ratings[:, ~is_strict].mean(), abs=0.02)
    assert [[item.id for item in comparison.divisive_items] for comparison in comparisons.values()] == [["7"], []]

    output = cli("-C", project.folder, "annotators")
    lines = output.splitlines()
    assert lines[1].startswith("  faith = jain (20 people): mean rating +0.")
    assert lines[2] == "No clear difference by hand."
    assert lines[5].split() == ["7", "faith", "=", "jain", "5:", "20", "1:", "20"]
    assert "How often each" in cli("-C", project.folder, "annotators", "--details").replace(output, "")
    assert "How often each" not in output
    page = project.report().read_text()
    assert "vote differently by 1 of 2 attributes" in page
    assert "further apart than usual on 1 item: 7" in page
    assert "jain" not in page


@pytest.mark.parametrize("kind", ["choice", "multi"])
def test_divisive_item_names_its_group_among_several(make_project, kind):
    project = make_project(10, task=TASK | {"kind": kind})
    votes = [(n, f"p{k}", "blue" if n == 4 and k >= 20 else LABELS[(n + k) % 2]) for n in range(10) for k in range(30)]
    add_votes(project, votes)
    project.add_annotators({"annotator": f"p{k}", "age": "abc"[k // 10]} for k in range(30))
    (item,) = project.annotators().groups["age"].divisive_items
    assert (item.id, item.group, item.votes["blue"], item.other_votes["blue"]) == ("4", "c", 10, 0)


def test_interaction_test_is_fisher_test_without_usual_gap():
    table = np.array([[9, 1], [2, 6]])
    p_values = compute_interaction_p_values(np.stack([table, table[::-1]])).p_values
    assert p_values == pytest.approx([2 * fisher_exact(table, alternative="greater").pvalue] * 2)


def test_usual_gap_yields_no_false_discoveries():
    rng = np.random.default_rng(0)
    false_shares, found_shares = [], []
    for _ in range(100):
        gaps = np.where(np.arange(100) < 5, 4, np.where(np.arange(100) < 20, 0, 1.2))  # 15 items lack the usual gap
        logits = rng.normal(size=(100, 1)) + gaps[:, None] * [0.5, -0.5]
        counts = rng.binomial(60, 1 / (1 + np.exp(-logits)))
        is_found = find_discoveries(*compute_interaction_p_values(np.stack([counts, 60 - counts], -1)))[0]
        false_shares.append(is_found[5:].sum() / max(is_found.sum(), 1))
        found_shares.append(is_found[:5].mean())
    assert np.mean(false_shares) < 0.05
    assert np.mean(found_shares) > 0.7
