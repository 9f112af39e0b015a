import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist, jensenshannon
from scipy.stats import wasserstein_distance
from sklearn.metrics import f1_score

from hjd_al.errors import InputError
from hjd_al.selection.sampling import sample_systematically
from hjd_al.stats import metrics
from scripts.cli_helpers import write_jsonl
from tests.conftest import add_votes, export_rows_by_id
from tests.fakes import LABELS, get_true_probabilities, make_color_text


def compute_naive_distance_correlation(x, y):
    a, b = (d - d.mean(0) - d.mean(1, keepdims=True) + d.mean() for d in (cdist(x, x), cdist(y, y)))
    return np.sqrt((a * b).mean() / np.sqrt((a * a).mean() * (b * b).mean()))


@pytest.mark.parametrize("scale", [[1, 2, 3, 4], [0, 1, 5, 100], [2, 1, 0, -4]])
def test_wasserstein_distance_matches_scipy(scale):
    reference, estimate = np.random.default_rng(0).dirichlet([1, 1, 1, 1], (2, 5))
    expected = [wasserstein_distance(scale, scale, p, q) for p, q in zip(reference, estimate, strict=True)]
    assert metrics.compute_wasserstein_distance(reference, estimate, np.array(scale)) == pytest.approx(expected)


def test_distances_match_closed_form_values():
    reference = np.array([[0.5, 0.5, 0.0]])
    estimate = np.array([[0.25, 0.25, 0.5]])
    assert metrics.compute_kl_divergence(reference, estimate) == pytest.approx([np.log(2)])
    assert metrics.compute_cross_entropy(reference, estimate) == pytest.approx([np.log(4)])
    assert metrics.compute_total_variation(reference, estimate) == pytest.approx([0.5])
    assert metrics.compute_js_distance(reference, estimate) == pytest.approx(jensenshannon(reference, estimate, axis=1))


@pytest.mark.parametrize("item_count", [20, 700])
def test_weighted_metrics_equal_metrics_of_resample(item_count):
    rng = np.random.default_rng(0)
    x = rng.dirichlet([1, 1, 1], item_count)
    y = (x + rng.dirichlet([1, 1, 1], item_count)) / 2
    sample = rng.integers(item_count, size=item_count)
    weights = np.bincount(sample, minlength=item_count)[None].astype(float)
    assert metrics.compute_distance_correlation(x, y, weights)[0] == pytest.approx(
        compute_naive_distance_correlation(x[sample], y[sample])
    )
    assert metrics.compute_weighted_f1(x, y, weights)[0] == pytest.approx(
        f1_score(x[sample].argmax(1), y[sample].argmax(1), average="weighted")
    )


@given(st.integers(1, 200), st.integers(1, 200), st.integers(0, 99))
def test_systematic_sampling_selects_distinct_equally_spaced_ranks(pool, count, seed):
    rng = np.random.default_rng(seed)
    count = min(count, pool)
    scores = rng.permutation(pool).astype(float)
    gaps = -np.diff(scores[sample_systematically(scores, count, rng)])
    assert len(gaps) == count - 1
    assert set(gaps) <= {pool // count, -(-pool // count)}


@pytest.fixture
def voted_project(make_project, llm):
    project = make_project(60)
    rng = np.random.default_rng(0)
    add_votes(
        project,
        [
            (str(n), p, str(rng.choice(LABELS, p=get_true_probabilities(make_color_text(n)))))
            for n in range(60)
            for p in "abc"
        ],
    )
    return project


def test_evaluate_scores_exported_mjds_and_baselines(voted_project, cli):
    crowd = [
        {"id": n, "votes": {label.upper(): 80 if label in make_color_text(n) else 10 for label in LABELS}}
        for n in range(70)
    ]
    path = write_jsonl(voted_project.folder / "crowd.jsonl", crowd)
    result = json.loads(cli("-C", voted_project.folder, "evaluate", path, "--json"))
    expected_kl = [
        metrics.compute_kl_divergence(get_true_probabilities(row["text"])[None], np.array([list(row["mjd"].values())]))
        for row in export_rows_by_id(voted_project).values()
    ]
    kl = {name: estimates["kl"] for name, estimates in result["methods"].items()}
    assert result["items"] == 60
    assert kl["MJD"]["value"] == pytest.approx(np.mean(expected_kl))
    assert (
        kl["MJD"]["low"] < kl["MJD"]["value"] < kl["MJD"]["high"] < kl["smoothed votes"]["low"] < kl["raw votes"]["low"]
    )
    assert "D.Corr" in cli("-C", voted_project.folder, "evaluate", path)


def test_evaluate_scores_predictor_on_unvoted_items(voted_project, cli):
    """A published test set has ids of its own. Its copy of a voted text must not count as unseen."""
    texts = [make_color_text(n) for n in range(100, 130)]
    counts = [dict(zip(LABELS, (100 * get_true_probabilities(text)).round(), strict=True)) for text in texts]
    crowd = [{"id": n, "text": text, "votes": votes} for n, (text, votes) in enumerate(zip(texts, counts, strict=True))]
    crowd.append({"id": "seen", "text": make_color_text(0).replace(".", " !"), "votes": {"red": 9}})
    result = voted_project.evaluate(crowd)
    predicted = np.array([list(row["prediction"].values()) for row in voted_project.predictions(crowd[:30])])
    expected_kl = metrics.compute_kl_divergence(np.array(list(map(get_true_probabilities, texts))), predicted).mean()
    assert (result.items, result.predictor.items, result.unscored) == (0, 30, 1)
    assert result.predictor.methods["predictor"]["kl"].value == pytest.approx(expected_kl, abs=1e-4)
    assert result.predictor.kl_gain.low > 0
    assert "without votes here" in cli(
        "-C", voted_project.folder, "evaluate", write_jsonl(voted_project.folder / "c.jsonl", crowd)
    )
    voted_project.add({"id": f"new {n}", "text": text} for n, text in enumerate(texts))
    by_id = voted_project.evaluate({"id": f"new {n}", "votes": votes} for n, votes in enumerate(counts))
    assert by_id.predictor == result.predictor


def test_evaluate_excludes_project_votes_from_reference(voted_project, cli):
    project_votes = [
        (voted_item.item.id, annotator, vote.label)
        for voted_item in voted_project.store.ledger.list_voted_items()
        for annotator, vote in zip("ABC", voted_item.votes, strict=True)
    ]
    other_votes = [(str(n), f"other {k}", LABELS[(n + k // 4) % 3]) for n in range(60) for k in range(5)]
    path = voted_project.folder / "crowd.csv"
    path.write_text("\n".join(map(",".join, [("item_id", "annotator", "label"), *project_votes, *other_votes])))
    result = voted_project.evaluate(path, columns={"id": "item_id"})
    expected = voted_project.evaluate({"id": n, "votes": {LABELS[n % 3]: 4, LABELS[(n + 1) % 3]: 1}} for n in range(60))
    assert (result.own_votes, result.methods) == (180, expected.methods)
    with pytest.raises(InputError, match="own votes"):
        voted_project.evaluate(
            {"id": item, "annotator": annotator, "label": label} for item, annotator, label in project_votes
        )


def test_evaluate_rejects_project_export_as_reference(voted_project):
    export_rows_by_id(voted_project)
    with pytest.raises(InputError, match="own votes"):
        voted_project.evaluate(voted_project.folder / "export.jsonl")


@pytest.mark.parametrize(
    ("build_row", "message"),
    [
        (lambda n: {"id": f"x{n}", "votes": {"red": 9}}, "shares fewer"),
        (lambda n: {"id": 1, "text": f"text {n}", "annotator": n, "label": "red"}, "another text"),
        (lambda n: {"id": 1, "annotator": "ann", "label": "red"}, "second vote by 'ann'"),
        (lambda n: {"id": n, "votes": [{"label": "red"}]}, "without an annotator"),
        (lambda n: {"id": n, "votes": [{"annotator": 1, "label": "red"}] if n else {"red": 1}}, "some items only"),
        (lambda n: {"id": n, "votes": {"red": 0.4, "blue": 0.6}}, "whole counts"),
        (lambda n: {"id": n, "votes": {"mauve": 9}}, "line 1 has the label 'mauve'"),
    ],
)
def test_evaluate_rejects_invalid_reference_file(voted_project, build_row, message):
    with pytest.raises(InputError, match=message):
        voted_project.evaluate(write_jsonl(voted_project.folder / "crowd.jsonl", map(build_row, range(9))))


def test_status_details_describes_cross_validation(voted_project, cli):
    voted_project.update()
    output = cli("-C", voted_project.folder, "status", "--details")
    for phrase in (
        "The models help",
        "a large crowd",
        "raw votes",
        "smoothed votes",
        "judge alone",
        "the explanations",
    ):
        assert phrase in output


def test_update_reports_too_few_votes(make_project, llm, cli):
    project = make_project(5)
    add_votes(project, [(str(n), "ann", "red") for n in range(5)])
    assert "Too few votes" in cli("-C", project.folder, "update")
