import numpy as np
import pytest

from hjd_al.campaign import recovery
from hjd_al.campaign.continuous_runner import PrefetchQueue
from hjd_al.errors import SettingsError
from hjd_al.questions import get_question
from hjd_al.task import Task
from tests.conftest import add_votes, edit_settings, export_rows_by_id

PAIR_TASK = {
    "kind": "pair",
    "fields": ["topic", "a1", "a2"],
    "labels": ["a1", "a2", "tie"],
    "question": "Which is redder?",
}
SWAPPED_LABELS = {"a1": "a2", "a2": "a1", "tie": "tie"}


def make_pair_rows(row_count, start=0):
    """Return item rows in which the red text, which most annotators prefer, is listed first."""
    return [
        {"id": str(n), "topic": "Paint", "a1": f"Thing {n} is red.", "a2": f"Thing {n} is blue."}
        for n in range(start, start + row_count)
    ]


def swap_row_texts(row):
    return row | {"a1": row["a2"], "a2": row["a1"]}


def swap_label_values(values_by_label):
    return {label: values_by_label[swapped_label] for label, swapped_label in SWAPPED_LABELS.items()}


def sample_pair_votes(item_count):
    rng = np.random.default_rng(0)
    return [
        (str(n), annotator, str(rng.choice(list(SWAPPED_LABELS), p=[0.8, 0.1, 0.1])))
        for n in range(item_count)
        for annotator in "abc"
    ]


def test_swapping_pairs_swaps_only_their_results(make_project, llm):
    original_project = make_project(task=PAIR_TASK)
    mixed_project = make_project(task=PAIR_TASK)
    original_project.add(make_pair_rows(50))
    mixed_project.add([swap_row_texts(row) if int(row["id"]) % 2 else row for row in make_pair_rows(50)])
    add_votes(original_project, sample_pair_votes(40))
    add_votes(
        mixed_project,
        [
            (key, annotator, SWAPPED_LABELS[label] if int(key) % 2 else label)
            for key, annotator, label in sample_pair_votes(40)
        ],
    )
    original_project.update()
    prompt_count = len(llm.received_prompts)
    mixed_project.update()
    assert {p.text for p in llm.received_prompts[:prompt_count]} == {
        p.text for p in llm.received_prompts[prompt_count:]
    }
    original_rows = export_rows_by_id(original_project)
    mixed_rows = export_rows_by_id(mixed_project)
    for key, row in original_rows.items():
        for name in ("mjd", "mjd_interval"):
            assert mixed_rows[key][name] == (swap_label_values(row[name]) if int(key) % 2 else row[name])
        expected_explanations = sorted(
            (SWAPPED_LABELS[e["label"]] if int(key) % 2 else e["label"], e["text"]) for e in row["explanations"]
        )
        assert expected_explanations == sorted((e["label"], e["text"]) for e in mixed_rows[key]["explanations"])
        assert {label: sum(e["label"] == label for e in row["explanations"]) for label in SWAPPED_LABELS} == row[
            "votes"
        ]


def test_pair_prediction_is_equivariant_to_text_order(make_project, llm):
    project = make_project(task=PAIR_TASK)
    project.add(make_pair_rows(40))
    add_votes(project, sample_pair_votes(40))
    new_rows = make_pair_rows(10, 100)
    predictions, swapped_predictions = (
        [row["prediction"] for row in project.predictions(rows)]
        for rows in (new_rows, list(map(swap_row_texts, new_rows)))
    )
    assert swapped_predictions == list(map(swap_label_values, predictions))
    assert min(probabilities["a1"] for probabilities in predictions) > 0.5
    [identical_pair] = project.predictions([new_rows[0] | {"a2": new_rows[0]["a1"]}])
    assert identical_pair["prediction"]["a1"] == identical_pair["prediction"]["a2"]


def test_judge_gets_both_orders_and_no_side_specific_explanation(make_project, llm, monkeypatch):
    monkeypatch.setattr("hjd_al.evidence.score_test._SAMPLING_INTERVAL", 1)
    project = make_project(task=PAIR_TASK, explainer__model="")
    project.add(make_pair_rows(1))
    add_votes(project, [("0", "a", "a1", "A1 is warmer"), ("0", "b", "a1", "It glows")])
    project.update()
    texts = [prompt.text for prompt in llm.received_prompts]
    assert len(texts) == 4
    assert not any("warmer" in text for text in texts)
    for text in (text for text in texts if "It glows" in text):
        side = "A" if "Text A: Thing 0 is red." in text else "B"
        assert f'chose "Text {side}"' in text
    assert sum("Text A: Thing 0 is red." in text for text in texts) == 2
    assert {(e["label"], e["text"]) for e in export_rows_by_id(project)["0"]["explanations"]} == {
        ("a1", "A1 is warmer"),
        ("a1", "It glows"),
    }


def test_generated_explanation_targets_chosen_text_and_records_swap(make_project, llm):
    project = make_project(task=PAIR_TASK, judge__model="")
    project.add(make_pair_rows(8))
    add_votes(project, [(str(n), "a", "a2") for n in range(8)])
    project.update()
    assert all(
        f"Chosen text: Thing {n} is blue.\nOther text" in "".join(p.text for p in llm.received_prompts)
        for n in range(8)
    )
    assert [
        e.swapped for estimate in project.store.results.get_estimates().values() for e in estimate.explanations
    ] == [True] * 8


@pytest.mark.parametrize(
    ("explanation", "expected"),
    [("B is clearer", True), ("the left one", True), ("It has a source", False), ("Better evidence", False)],
)
def test_has_side_reference_detects_names_and_positions(explanation, expected):
    task = Task(kind="pair", question="Which?", fields=("answer_a", "answer_b"), labels=("A is better", "B is better"))
    assert get_question(task).has_side_reference(explanation) == expected


def test_evaluate_excludes_swapped_copies_of_training_pairs(make_project, llm):
    project = make_project(task=PAIR_TASK, explainer__model="", judge__model="")
    project.add(make_pair_rows(12))
    add_votes(project, sample_pair_votes(12))
    crowd = [swap_row_texts(row) | {"votes": {"a1": 1, "a2": 9, "tie": 0}} for row in make_pair_rows(17)]
    assert project.evaluate(crowd).predictor.items == 5


@pytest.mark.parametrize("labels", ['"a2", "a1"', '"a1", "tie", "a2"'])
def test_pair_labels_cannot_be_reordered_after_votes(make_project, labels):
    empty_project, project = (make_project(task=PAIR_TASK | {"labels": ["a1", "a2"]}) for _ in range(2))
    edit_settings(empty_project, 'labels = ["a1", "a2"]', f"labels = [{labels}]").close()
    project.add(make_pair_rows(1))
    add_votes(project, [("0", "a", "a1")])
    recovery.rename_project_label(project.folder, "a1", "one")
    edit_settings(project, '["one", "a2"]', '["one", "a2", "tie"]').close()
    with pytest.raises(SettingsError, match=r"must begin with \['one', 'a2'\]"):
        edit_settings(project, '"one", "a2", "tie"', labels.replace("a1", "one"))


def test_group_mjd_is_swapped_with_its_pair(make_project, llm):
    project = make_project(task=PAIR_TASK, explainer__model="", judge__model="")
    project.add([*make_pair_rows(12), swap_row_texts(make_pair_rows(1)[0]) | {"id": "mirror"}])
    votes = [(key, annotator + suffix, label) for key, annotator, label in sample_pair_votes(12) for suffix in "12"]
    votes = [(key, annotator, "a2" if "2" in annotator and int(key) % 2 else label) for key, annotator, label in votes]
    add_votes(
        project, votes + [("mirror", annotator, SWAPPED_LABELS[label]) for key, annotator, label in votes if key == "0"]
    )
    project.add_annotators(
        [{"annotator": annotator + suffix, "side": f"s{suffix}"} for annotator in "abc" for suffix in "12"]
    )
    rows = export_rows_by_id(project, by="side")
    assert rows["mirror"]["mjd_side=s2"] == pytest.approx(swap_label_values(rows["0"]["mjd_side=s2"]), abs=0.003)


def test_prefetch_succeeds_after_tie_label_is_added_to_trained_pair(make_project, llm):
    project = make_project(task=PAIR_TASK | {"labels": ["a1", "a2"]}, selector__kind="least-confidence", round__size=2)
    project.add(make_pair_rows(12))
    add_votes(project, [(str(n), "a", "a1") for n in range(4)])
    project.update()
    edit_settings(project, 'labels = ["a1", "a2"]', 'labels = ["a1", "a2", "tie"]').close()
    with project._lock_for_writing() as context:
        (queue := PrefetchQueue()).fill_queue(context)
    assert len(queue.item_keys) == 6
