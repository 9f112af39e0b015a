from collections import defaultdict

import numpy as np
import pytest

from hjd_al.errors import InputError
from hjd_al.simulation import trial
from hjd_al.stats.group_splits import assign_group_folds, compute_clusters, split_by_cluster
from hjd_al.stats.ridge import RidgeDesign
from scripts.cli_helpers import read_jsonl
from tests.conftest import add_votes, export_rows_by_id, run_campaign, sample_crowd_votes, write_crowd_file
from tests.fakes import TASK, make_color_text
from tests.questions.test_pair import PAIR_TASK, make_pair_rows, sample_pair_votes, swap_row_texts

FAST_SETTINGS = {"explainer__model": "", "judge__model": "", "estimator__kind": "votes", "selector__kind": "random"}


def build_grouped_rows(numbers, get_group, column="group"):
    return [{"id": str(n), "text": make_color_text(n), column: get_group(n)} for n in numbers]


def get_splits_by_group(project):
    splits = defaultdict(set)
    for voted_item in project.store.ledger.list_voted_items():
        splits[voted_item.item.group].add(voted_item.split)
    assert all(len(group_splits) == 1 for group_splits in splits.values())
    return {group: group_splits.pop() for group, group_splits in splits.items()}


def test_group_stays_in_one_split_including_items_added_later(make_project, llm, backend):
    project = make_project(round__size=20, **FAST_SETTINGS)
    project.add(build_grouped_rows(range(60), lambda n: n % 20, "talk"), columns={"group": "talk"})
    run_campaign(project, backend)
    before = get_splits_by_group(project)
    project.add(build_grouped_rows(range(60, 100), lambda n: n % 20))
    run_campaign(project, backend)
    assert get_splits_by_group(project) == before
    assert list(before.values()).count("holdout") == 3
    assert {r.item: r.split for r in project.store.campaign.list_requests()} == {
        voted_item.item.key: voted_item.split for voted_item in project.store.ledger.list_voted_items()
    }
    assert project.store.ledger.count_votes()[1] == 100


@pytest.mark.parametrize("group_count", [1, 2, 4])
@pytest.mark.parametrize("budget", [66, 114])
def test_budget_is_spent_with_few_large_groups(make_project, llm, backend, group_count, budget):
    project = make_project(round__size=15, budget__votes=budget, holdout__votes=5, **FAST_SETTINGS)
    notes = project.add(build_grouped_rows(range(40), lambda n: n % group_count)).notes
    run_campaign(project, backend)
    assert budget - 3 < project.store.ledger.count_votes()[0] <= budget
    assert list(get_splits_by_group(project).values()).count("holdout") == (group_count == 4)
    assert any("Too large" in note for note in notes) == (group_count < 4)


def test_imported_votes_are_held_out_by_group_and_shared_text_merges_groups(make_project, llm):
    project = make_project(holdout__share=0.3, **FAST_SETTINGS)
    duplicate_rows = [{"id": f"copy {g}", "text": make_color_text(g), "group": g + 1} for g in range(0, 30, 2)]
    project.add(build_grouped_rows(range(90), lambda n: n % 30) + duplicate_rows)
    add_votes(project, sample_crowd_votes(90), hold_out=True)
    splits = get_splits_by_group(project)
    assert all(splits[str(g)] == splits[str(g + 1)] for g in range(0, 30, 2))
    assert list(splits.values()).count("holdout") == 10
    add_votes(project, sample_crowd_votes(90), hold_out=True)
    assert get_splits_by_group(project) == splits


def test_pair_and_its_mirror_share_split(make_project, llm):
    project = make_project(task=PAIR_TASK, holdout__share=0.4, **FAST_SETTINGS)
    project.add(make_pair_rows(30))
    project.add([swap_row_texts(row) | {"id": str(int(row["id"]) + 30)} for row in make_pair_rows(30)])
    add_votes(project, sample_pair_votes(60), hold_out=True)
    splits = [row["split"] for row in export_rows_by_id(project, votes_only=True).values()]
    assert splits[:30] == splits[30:]
    assert splits.count("holdout") == 24


def test_group_column_is_reported_and_can_be_unmapped(make_project, cli, tmp_path):
    project = make_project()
    path = tmp_path / "items.csv"
    path.write_text("text,Group\n" + "".join(f"{make_color_text(n)},{n % 5}\n" for n in range(10)))
    assert "5 groups" in cli("-C", project.folder, "add", path)
    assert "group" not in cli("-C", project.folder, "add", path, "--map", "group=")
    assert not project.store.clusters.has_clusters()


@pytest.mark.parametrize(("fields", "columns"), [(["group"], {}), (["text"], {"text": "group"})])
def test_group_column_mapped_to_field_defines_no_groups(make_project, fields, columns):
    project = make_project(task=TASK | {"fields": fields})
    assert not project.add([{"group": "one"}, {"group": "two"}], columns=columns).notes
    assert project.store.items.count_groups() == 0


def test_adding_groups_to_voted_items_does_not_change_split(make_project, llm):
    project = make_project(40, **FAST_SETTINGS)
    add_votes(project, sample_crowd_votes(30), hold_out=True)
    before = project.store.ledger.get_held_out_text_hashes()
    assert "30 items was not changed" in project.add(build_grouped_rows(range(40), lambda n: n % 5)).notes[-1]
    assert project.store.ledger.get_held_out_text_hashes() == before != set()


@pytest.mark.parametrize("seed", range(20))
def test_cluster_never_spans_folds_or_test_and_pool(seed):
    rng = np.random.default_rng(seed)
    groups = np.minimum(rng.geometric(0.2, 80), 12)
    clusters = compute_clusters(rng.integers(2**62, size=80), list(map(str, groups)))
    test_indices, pool_indices = split_by_cluster(clusters, 24, rng)
    assert len(set(test_indices)) == 24
    assert not set(groups[test_indices]) & set(groups[pool_indices])
    assert len(set(groups) - set(groups[test_indices]) - set(groups[pool_indices])) == 0
    folds = assign_group_folds(clusters, np.ones(80, bool), 5, seed)
    assert len(set(zip(groups, folds, strict=True))) == len(set(groups))
    assert set(folds) == set(range(5))


@pytest.mark.parametrize("feature_count", [4, 60])
def test_ridge_left_out_outputs_are_independent_of_cluster_targets(feature_count, monkeypatch):
    monkeypatch.setattr("hjd_al.stats.ridge._PENALTIES", np.array([0.5]))
    rng = np.random.default_rng(0)
    features = rng.normal(size=(40, feature_count))
    targets = rng.normal(size=(40, 2))
    weights = rng.uniform(0.5, 1, 40)
    clusters = np.minimum(np.arange(40) // 3, 8)
    before = RidgeDesign(features, weights, clusters).fit_targets(targets).loo_predictions
    for cluster in (0, 8):
        cluster_mask = clusters == cluster
        after = (
            RidgeDesign(features, weights, clusters).fit_targets(targets + 5 * cluster_mask[:, None]).loo_predictions
        )
        assert after[cluster_mask] == pytest.approx(before[cluster_mask])
        assert after[~cluster_mask] != pytest.approx(before[~cluster_mask])


def test_grouped_cross_validation_gives_no_gain_for_within_group_signal(make_project, llm):
    """Each group has a unique random word and a fixed label, so nothing generalizes to another group."""
    rng = np.random.default_rng(0)
    gains = []
    words = ["".join(rng.choice(list("abcdefghij"), 12)) for _ in range(15)]
    items = [{"id": str(n), "text": f"{words[n % 15]} {n}", "group": n % 15} for n in range(90)]
    for columns in ({"group": ""}, {}):
        project = make_project(explainer__model="", judge__model="")
        project.add(items, columns=columns)
        add_votes(project, [(str(n), f"person {n}", TASK["labels"][n % 3]) for n in range(90)])
        gains.append(project.update().proof.models_gain.value)
    assert gains[0] > 0.5
    assert gains[1] < 0.1


def test_distillation_excludes_held_out_groups(make_project, llm):
    project = make_project(holdout__share=0.3, explainer__model="", judge__model="plugin:judge", plugins={"judge": llm})
    project.add(build_grouped_rows(range(100), lambda n: n % 10))
    add_votes(project, sample_crowd_votes(50), hold_out=True)
    project.update()
    judged_numbers = {
        n for n in range(50, 100) if any(make_color_text(n) in prompt.text for prompt in llm.received_prompts)
    }
    splits = get_splits_by_group(project)
    assert judged_numbers == {n for n in range(50, 100) if splits[str(n % 10)] == "train"}
    assert len(judged_numbers) == 35


def test_predictor_evaluation_excludes_training_groups(make_project, llm):
    project = make_project(**FAST_SETTINGS)
    project.add(build_grouped_rows(range(24), lambda n: n % 8))
    add_votes(project, sample_crowd_votes(6))
    crowd = read_jsonl(write_crowd_file(project.folder / "crowd.jsonl", 26))
    result = project.evaluate([*crowd[:24], crowd[24] | {"group": "0"}, crowd[25] | {"group": "new"}])
    assert (result.items, result.predictor.items, result.unscored) == (6, 7, 13)


def test_simulation_uses_disjoint_test_and_training_groups(make_project, llm, monkeypatch):
    splits = []
    original_split = trial.split_crowd
    monkeypatch.setattr(
        trial, "split_crowd", lambda *arguments: splits.append(original_split(*arguments)) or splits[-1]
    )
    project = make_project(**FAST_SETTINGS)
    project.add(build_grouped_rows(range(40), lambda n: n % 8))
    crowd = write_crowd_file(project.folder / "crowd.jsonl", 40)
    result = project.simulate(crowd, selectors=["random"], trials=2, rounds=1)
    assert (result.test_items, result.pool_items, len(splits)) == (12, 25, 2)
    for test_items, pool_items in splits:
        assert not {int(item.id) % 8 for item in test_items} & {int(item.id) % 8 for item in pool_items}
    with pytest.raises(InputError, match="groups are too few"):
        project.simulate([row | {"group": "all"} for row in read_jsonl(crowd)], trials=2, rounds=1)


@pytest.mark.parametrize(
    ("overrides", "expected_pool"),
    [
        ({}, [2, 3, 7]),
        ({"questions": {"rude": {"question": "Is a1 rude?", "labels": ["yes", "no"]}}}, [1, 2, 3, 5, 6, 7]),
    ],
)
def test_pool_omits_mirrored_pair_unless_secondary_question_is_asymmetric(make_project, overrides, expected_pool):
    project = make_project(task=PAIR_TASK, **overrides)
    project.add(make_pair_rows(3) + [swap_row_texts(row) | {"id": f"mirror {row['id']}"} for row in make_pair_rows(4)])
    add_votes(project, [("mirror 0", "a", "a1")])
    assert project.store.items.get_pool_keys().tolist() == expected_pool
    assert project.store.sampling.get_population_keys()[0].tolist() == sorted([*expected_pool, 4])
