"""The analysis commands, for every question kind and for secondary questions."""

import json

import numpy as np
import pytest
from openpyxl import Workbook

from hjd_al.backends.replay import ReplayBackend
from hjd_al.errors import InputError
from hjd_al.importers.votes.reference import CrowdItem, read_crowd
from hjd_al.questions import get_question
from hjd_al.stats.metrics import build_proportion_interval
from hjd_al.task import Item, Task, split_selected_labels
from scripts.cli_helpers import write_jsonl
from tests.conftest import add_votes, sample_crowd_votes
from tests.fakes import LABELS, get_main_answer, get_true_probabilities, make_color_text
from tests.questions.test_multi import MULTILABEL_TASK, get_selection_probabilities, sample_multilabel_answer

pytestmark = pytest.mark.usefixtures("embeddings")
NO_LLMS = {"explainer__model": "", "judge__model": ""}
SCALE_LABELS = ["-2", "-1", "0", "1", "2"]
SECONDARY_QUESTIONS = {
    "tags": {"question": "Which colours?", "kind": "multi", "labels": LABELS},
    "warmth": {"question": "How warm?", "kind": "rating", "labels": SCALE_LABELS},
}


def get_rating_probabilities(number):
    return np.array([[0, 0, 0.1, 0.3, 0.6], [0, 0.2, 0.6, 0.2, 0], [0.1, 0.6, 0.3, 0, 0]][number % 3])


def build_vote_rows(item_count, annotators):
    rng = np.random.default_rng(0)
    return [
        {"item_id": item, "annotator": annotator, "label": label, "tags": sample_multilabel_answer(int(item), rng)}
        | {"warmth": str(rng.choice(SCALE_LABELS, p=get_rating_probabilities(int(item))))}
        for item, annotator, label in sample_crowd_votes(item_count, annotators)
    ]


def build_reference_rows(item_count):
    """Return reference vote counts in the format of an export."""
    rng = np.random.default_rng(1)

    def format_votes(labels, counts):
        return {"votes": dict(zip(labels, counts.tolist(), strict=True))}

    return [
        {
            "id": str(n),
            "text": make_color_text(n),
            **format_votes(LABELS, rng.multinomial(50, get_true_probabilities(make_color_text(n)))),
            "questions": {
                "tags": format_votes(LABELS, rng.binomial(50, get_selection_probabilities(n))) | {"voters": 50},
                "warmth": format_votes(SCALE_LABELS, rng.multinomial(50, get_rating_probabilities(n))),
            },
        }
        for n in range(item_count)
    ]


@pytest.fixture
def project(make_project):
    project = make_project(45, questions=SECONDARY_QUESTIONS, round__size=10, **NO_LLMS)
    project.add_votes(build_vote_rows(45, "abc"))
    return project


def test_evaluate_and_plan_use_metrics_of_each_question(project, cli):
    reference_path = write_jsonl(project.folder / "crowd.jsonl", build_reference_rows(60))
    tags, warmth = (project.evaluate(reference_path, question=name) for name in SECONDARY_QUESTIONS)
    for result in (tags, warmth):
        assert (result.items, result.votes_per_item, result.predictor.items) == (45, 3, 15)
        assert result.kl_gain.low > 0
        assert result.predictor.kl_gain.low > 0
        assert result.worth > 3
        assert result.coverage > 0.8
    voted_items = project.store.for_question("tags").ledger.list_voted_items()
    raw = np.array([get_question(Task(**MULTILABEL_TASK)).count_votes(voted_item) for voted_item in voted_items]) / 3
    reference = np.array([list(row["questions"]["tags"]["votes"].values()) for row in build_reference_rows(45)]) / 50
    assert tags.methods["raw votes"]["tvd"].value == pytest.approx(np.abs(raw - reference).mean())
    assert "wasserstein" not in tags.methods["MJD"]
    errors = warmth.methods["MJD"]
    assert errors["mean_error"].value <= errors["wasserstein"].value < warmth.methods["raw votes"]["wasserstein"].value
    assert "error of the mean" in cli("-C", project.folder, "evaluate", reference_path, "--question", "warmth")

    plan = json.loads(cli("-C", project.folder, "plan", 90, "--question", "tags", "--json"))
    summary = project.status().summary.questions["tags"]
    five_vote_option = next(choice for choice in plan["choices"] if choice["votes_per_item"] == 5)
    assert five_vote_option["mjd_kl"] - five_vote_option["team_kl"] == pytest.approx(summary.kl_by_votes[5])


def test_shares_supports_multilabel_and_rating_questions(project, cli):
    tag_shares = project.shares(question="tags").shares
    truth = np.mean([get_selection_probabilities(n) for n in range(3)], axis=0)
    assert all(estimate.low < share < estimate.high for estimate, share in zip(tag_shares.values(), truth, strict=True))
    assert sum(estimate.value for estimate in tag_shares.values()) > 1.15
    rating_result = project.shares(question="warmth")
    assert rating_result.mean.low < 0.7 / 3 < rating_result.mean.high < rating_result.mean.low + 1
    assert rating_result.mean.value == pytest.approx(
        sum(int(x) * f.value for x, f in rating_result.shares.items()), abs=0.03
    )
    assert f"{rating_result.mean.value:.3f}" in cli("-C", project.folder, "shares", "--question", "warmth")
    assert project.shares().mean is None


def test_annotators_output_names_alpha_kind(project, cli):
    outputs = {
        name: cli("-C", project.folder, "annotators", "--question", name) for name in ("task", *SECONDARY_QUESTIONS)
    }
    assert "alpha (nominal):" in outputs["task"]
    assert "alpha (nominal, averaged over the labels):" in outputs["tags"]
    assert "alpha (ordinal):" in outputs["warmth"]
    assert project.annotators(question="warmth").alpha.value > 0.5  # the nominal one is about 0.25


def test_annotators_flags_multilabel_spammers(make_project):
    project = make_project(90, task=MULTILABEL_TASK, **NO_LLMS)
    rng = np.random.default_rng(0)
    add_votes(
        project, [(str(n), annotator, sample_multilabel_answer(n, rng)) for n in range(90) for annotator in "abcdef"]
    )
    add_votes(project, [(str(n), "lazy", "[]") for n in range(90)])
    add_votes(project, [(str(n), "wild", [x for x in LABELS if rng.random() < 0.5]) for n in range(90)])
    flags = {annotator.name: annotator.flags for annotator in project.annotators().people if annotator.flags}
    assert flags == {"lazy": ["one label"], "wild": ["random"]}


@pytest.mark.parametrize("name", SECONDARY_QUESTIONS)
def test_simulate_uses_votes_of_secondary_question(project, name):
    result = project.simulate(build_reference_rows(60), selectors=["random"], trials=2, rounds=1, question=name)
    assert 0 < result.selectors["random"].curve[0].mjd_kl.value < 0.4
    assert (project.folder / "simulation" / name / "results.json").exists()


def test_analysis_commands_handle_question_without_votes(make_project):
    project = make_project(9, questions=SECONDARY_QUESTIONS, **NO_LLMS)
    add_votes(project, sample_crowd_votes(3))
    with pytest.raises(InputError, match="No vote answers the question 'tags'"):
        project.shares(question="tags")
    assert not project.annotators(question="tags").people
    assert project.plan(30, question="tags").pilot_items == 0


@pytest.mark.parametrize(
    ("rows", "name"),
    [
        ([{"votes": {"red": 2, "blue": 1}, "voters": 3}], None),
        (
            [
                {"annotator": annotator, "label": x}
                for annotator, x in zip("abc", ["red|Blue", ["red"], "[]"], strict=True)
            ],
            None,
        ),
        (
            [
                {"annotator": w, "label": "green", "tags": x}
                for w, x in zip("abcd", ["red|blue", "red", [], ""], strict=True)
            ],
            "tags",
        ),
        (
            [
                {"annotator": w, "question": "tags", "label": x}
                for w, x in zip("abc", ["red|blue", "red", "[]"], strict=True)
            ]
            + [{"annotator": "a", "question": "task", "label": "green"}],
            "tags",
        ),
        (
            [
                {f"questions.tags.votes.{x}": n for x, n in zip(LABELS, (2, 0, 1), strict=True)}
                | {"questions.tags.voters": 3, "votes.red": 9}
            ],
            "tags",
        ),
    ],
)
def test_reference_reader_counts_selected_labels_and_annotators(rows, name):
    (reference_item,) = read_crowd(
        [{"id": "x", **row} for row in rows], Task(**MULTILABEL_TASK), {}, question_name=name
    )
    assert (reference_item.counts, reference_item.vote_count) == ([2, 0, 1], 3)


def test_reference_reader_rejects_multilabel_counts_without_voters():
    with pytest.raises(InputError, match="column 'voters'"):
        read_crowd([{"id": "x", "votes": {"red": 2}}], Task(**MULTILABEL_TASK), {})


def test_replayed_multilabel_votes_sum_to_reference_counts():
    crowd = {"x": CrowdItem("x", None, [5, 0, 2], [], declared_annotator_count=6)}
    codes = {label: label for label in LABELS}
    backend = ReplayBackend(get_question(Task(**MULTILABEL_TASK)), crowd, codes, 10, seed=0)
    backend.post_items([Item(1, "x", ("text",), 0)])
    votes = [
        split_selected_labels(get_main_answer(response).label)
        for response in backend.fetch_tasks()[0].responses
        if response.kind == "vote"
    ]
    assert (len(votes), [sum(label in vote for vote in votes) for label in LABELS]) == (6, [5, 0, 2])


@pytest.mark.filterwarnings("error::UserWarning")
def test_evaluate_reports_skipped_worksheet(make_project, monkeypatch):
    project = make_project(4, **NO_LLMS)
    messages = []
    workbook = Workbook()
    add_votes(project, sample_crowd_votes(4))
    for row in [["id", *LABELS], *([n, 20, 5, n] for n in range(4))]:
        workbook.active.append(row)
    workbook.create_sheet("Notes").append(["Collected in May"])
    workbook.save(project.folder / "crowd.xlsx")
    monkeypatch.setattr(project.progress, "say", messages.append)
    assert project.evaluate(project.folder / "crowd.xlsx").items == 4
    assert any("Left out 1 sheet" in line for line in messages)


def test_proportion_interval_handles_tiny_margin():
    estimate = build_proportion_interval(0.81, 2e-8, 30)
    assert 0.8099 < estimate.low < 0.81 < estimate.high < 0.8101


NINE_POINT_TASK = {"kind": "rating", "labels": list("123456789"), "fields": ["text"], "question": "How good?"}


def test_annotators_does_not_flag_close_ratings_as_random(make_project):
    project = make_project(500, task=NINE_POINT_TASK)
    rng = np.random.default_rng(0)
    ratings = np.clip(np.round(rng.uniform(1, 9, (500, 1)) + rng.normal(0, 1.5, (500, 3))), 1, 9).astype(int)
    add_votes(
        project,
        [(str(n), f"{n // 25} {annotator}", str(ratings[n, annotator])) for n in range(500) for annotator in range(3)],
    )
    flagged = [bool(annotator.flags) for annotator in project.annotators().people]
    assert (len(flagged), sum(flagged) <= 1) == (60, True)


def test_plan_without_votes_forecasts_lower_kl_for_ordinal_scale(make_project):
    rating_kl, choice_kl = (
        make_project(task=NINE_POINT_TASK | {"kind": kind}).plan(300, items=100).for_data_set.mjd_kl
        for kind in ("rating", "choice")
    )
    assert rating_kl < 0.9 * choice_kl
