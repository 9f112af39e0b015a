import numpy as np
import pytest

from hjd_al.analysis.label_metrics import score_labels
from hjd_al.cli.output.status import format_round_report, format_status
from hjd_al.cli.output.tables import format_evaluation
from hjd_al.errors import SettingsError
from hjd_al.pipeline.label_counts import find_rare_labels
from hjd_al.project import Project
from hjd_al.questions import get_question
from hjd_al.selection.batch import choose_items
from hjd_al.selection.target_label import JUDGED_CANDIDATES_PER_ITEM
from hjd_al.settings_file import create_settings, read_settings, rename_label_in_settings
from hjd_al.storage.results import ItemEstimate
from hjd_al.task import Task
from tests.conftest import add_votes, write_crowd_file
from tests.fakes import LABELS, TASK, RecordingProgress, make_color_text

SETTINGS = {"selector__kind": "target-label", "explainer__model": ""}


def choose_colors(project, count):
    """Return the colour in the text of each item that the selector chooses."""
    context = project._build_context(project.store)
    methods = choose_items(context, project.store.items.get_pool_keys(), count, np.random.default_rng(0))
    assert set(methods.values()) == {"target-label"}
    return [LABELS[int(item.id) % 3] for item in project.store.items.get_items(methods)]


def build_estimates(question, mjds, vote_count=3):
    mjds_by_label = (dict(zip(question.labels, mjd, strict=True)) for mjd in mjds)
    return [ItemEstimate(mjd, None, [], None, None, vote_count=vote_count) for mjd in mjds_by_label]


@pytest.mark.parametrize("kind", ["choice", "rating", "multi"])
def test_description_finds_label_without_votes(make_project, embeddings, kind):
    task = TASK | {"kind": kind, "labels": ["x", "y", "z"], "descriptions": {"y": "blue"}}
    assert choose_colors(make_project(60, task, judge__model="", selector__label="Y", **SETTINGS), 8) == ["blue"] * 8


def test_votes_override_misleading_description(make_project, llm):
    project = make_project(90, TASK | {"descriptions": {"blue": "red"}}, selector__label="blue", **SETTINGS)
    add_votes(project, [(str(index), "a", LABELS[(index + 1) % 3]) for index in range(30)])
    assert choose_colors(project, 8) == ["green"] * 8
    assert not llm.received_prompts


def test_judge_reranks_shortlist_until_there_are_examples(make_project, llm):
    project = make_project(24, TASK | {"descriptions": {"blue": "blue"}}, selector__label="blue", **SETTINGS)
    llm_scores = llm.score
    llm.score = lambda prompts, options: (  # a judge that prefers what the description ranks last
        [(position, type(reply)(scores=tuple(-score for score in reply.scores)))]
        for ((position, reply),) in llm_scores(prompts, options)
    )
    assert "blue" not in choose_colors(project, 4)
    assert len(llm.received_prompts) == JUDGED_CANDIDATES_PER_ITEM * 4


def test_paid_judge_is_forecast_before_it_reranks(make_project, llm, embeddings):
    settings = {"judge__model": "plugin:paid", "judge__input_price": 1000, "board__kind": "files", "round__size": 4}
    project = make_project(40, plugins={"paid": llm}, selector__label="blue", holdout__share=0, **settings, **SETTINGS)
    preview = project.preview_round()
    assert "The judge has about 16 new prompts" in format_round_report(preview)
    assert any("--dry-run" in assumption for assumption in project.plan(100).assumed)
    assert not llm.received_prompts
    project.progress = progress = RecordingProgress()
    project.round()
    (usage,) = preview.forecast
    assert (usage.new_prompts, usage.cost > 0) == (len(llm.received_prompts), True)
    assert any("16 new prompts" in message and "costing" in message for message in progress.messages)


def test_imported_scores_rank_items_without_votes(make_project, embeddings):
    project = make_project(30, judge__model="", selector__label="blue", **SETTINGS)
    rows = [{"item_id": str(index), "red": 0.1, "green": 0.8, "blue": 0.1} for index in range(27)]
    project.add_scores(
        [row | {"green": 0.1, "blue": 0.8} if index % 3 == 0 else row for index, row in enumerate(rows)], "m"
    )
    assert choose_colors(project, 5) == ["red"] * 5


def test_label_of_further_question_is_found(make_project, embeddings):
    questions = {"tone": {"question": "Which tone?", "labels": ["warm", "green"]}}
    project = make_project(
        30, questions=questions, judge__model="", selector__question="tone", selector__label="green", **SETTINGS
    )
    assert choose_colors(project, 5) == ["green"] * 5


@pytest.mark.parametrize(
    "task",
    [
        {"kind": "pair", "fields": ["one", "two"], "labels": ["A", "B"]},
        {"options": True, "fields": ["one"], "labels": ["A", "B"]},
    ],
)
def test_rounds_run_with_and_without_predictor_for_related_texts(make_project, llm, backend, task):
    project = make_project(
        0,
        task | {"question": "Which?"},
        selector__label="B",
        round__size=8,
        round__votes=1,
        round__top_up=0,
        **SETTINGS,
    )
    texts = [[make_color_text(index), make_color_text(index + 100)] for index in range(30)]
    project.add(
        {"one": one, "options": ["none", two]} if task.get("options") else {"one": one, "two": two}
        for one, two in texts
    )
    assert project.round(board=backend).sent == 8
    for task_id in backend.get_open_slots():
        backend.submit_response(task_id, "a", "B")
    assert project.round(board=backend).sent == 8


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({}, "selector.label to be one of"),
        ({"selector.label": "pink"}, "selector.label to be one of"),
        ({"selector.label": "red", "selector.question": "tone"}, "selector.question must be one of: task"),
    ],
)
def test_unknown_target_is_rejected(values, message):
    with pytest.raises(SettingsError, match=message):
        create_settings(TASK, "default", {"selector.kind": "target-label"} | values)


def test_renaming_label_renames_target(make_project):
    path = make_project(selector__label="Blue", **SETTINGS).folder / "hjd-al.toml"
    rename_label_in_settings(path, "", "blue", "navy")
    assert read_settings(path).selector.label == "navy"


def test_status_advice_on_rare_label_selects_its_items(make_project, embeddings, backend):
    project = make_project(90, judge__model="", explainer__model="", holdout__share=0, round__size=6, round__top_up=0)
    indices = [index for index in range(60) if index % 3 < 2 or index < 6]
    add_votes(project, [(str(index), annotator, LABELS[index % 3]) for index in indices for annotator in "ab"])
    summary = project.update()
    assert (summary.items_by_label, summary.rare_labels) == ({"red": 20, "green": 20, "blue": 2}, ["blue"])
    assert '`selector.kind = "target-label"` and `selector.label = "blue"`' in format_status(project.status())
    evaluation = project.evaluate(write_crowd_file(project.folder / "crowd.jsonl", 90))
    assert (evaluation.labels["blue"].items, evaluation.predictor.labels["blue"].items) == (2, 28)
    assert "2 of 2" in format_evaluation(evaluation)
    path = project.folder / "hjd-al.toml"
    path.write_text(path.read_text().replace('kind = "explanation"', 'kind = "target-label"\nlabel = "blue"'))
    with Project(project.folder) as reopened:
        assert "target-label" not in format_status(reopened.round(board=backend).status)
        assert ["blue" in item.content for item in backend.items.values()] == [True] * 6
        assert reopened.store.sampling.get_sampled_rounds() == {}  # so they stand for no other item in `shares`


def test_position_is_never_a_rare_label():
    pair = get_question(Task(kind="pair", question="?", fields=("one", "two"), labels=("A", "B", "tie")))
    estimates = build_estimates(pair, [[1, 0, 0]] * 97 + [[0, 1, 0]] * 2 + [[0, 0, 1]])
    assert find_rare_labels(pair, estimates) == ["tie"]


@pytest.mark.parametrize(
    ("share", "vote_count", "expected"),
    [(0.06, 3, []), (0.06, 1, ["unsure"]), (0.005, 3, ["unsure"])],
    ids=["minority answer", "single votes", "not seen yet"],
)
def test_label_that_is_never_the_likeliest_is_rare_only_without_many_votes(share, vote_count, expected):
    question = get_question(Task(question="?", fields=("text",), labels=("no", "yes", "unsure")))
    mjds = [[0.8 - share, 0.2, share], [0.2, 0.8 - share, share]] * 50
    assert find_rare_labels(question, build_estimates(question, mjds, vote_count)) == expected


def test_label_scores_expose_missed_rare_label_and_omit_ties():
    question = get_question(Task(question="?", fields=("text",), labels=("no", "yes", "unsure")))
    reference = np.array([[[1, 0, 0]] * 20 + [[0.2, 0.8, 0]] * 4 + [[0.5, 0.5, 0]]])
    estimate = np.array([[[0.1, 0.9, 0]] + [[0.9, 0.1, 0]] * 22 + [[0.1, 0.9, 0]] * 2])
    scores = score_labels(question, reference, estimate)
    assert [(row.items, row.predicted, row.correct) for row in scores.values()] == [(20, 22, 19), (4, 2, 1), (0, 0, 0)]
    assert (scores["yes"].precision.value, scores["yes"].recall.value) == (0.5, 0.25)
    assert (scores["yes"].recall.low, scores["yes"].recall.high) == pytest.approx((0.0063, 0.8059), abs=1e-4)
    assert (scores["unsure"].precision, scores["unsure"].recall) == (None, None)


def test_label_scores_of_multi_question_are_independent():
    question = get_question(Task(kind="multi", question="?", fields=("text",), labels=("a", "b")))
    reference, estimate = (
        question.split_by_subtask(np.array(rows)) for rows in ([[0.9, 0.9], [0.5, 0.1]], [[0.8, 0.2], [0.8, 0.8]])
    )
    scores = score_labels(question, reference, estimate)
    assert [(row.items, row.predicted, row.correct) for row in scores.values()] == [(1, 1, 1), (1, 1, 0)]
