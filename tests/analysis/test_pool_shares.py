import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from hjd_al.analysis.sampling_weights import compute_sampling_weights
from hjd_al.errors import InputError
from hjd_al.selection.sampling import sample_systematically
from hjd_al.storage import Store
from hjd_al.storage.campaign import Selection
from hjd_al.task import Item
from tests.conftest import add_votes, run_campaign, sample_crowd_votes
from tests.fakes import LABELS, make_color_text

pytestmark = pytest.mark.usefixtures("embeddings")
NO_LLMS = {"estimator__kind": "votes"}


def contains_value(estimate, value):
    return estimate.low <= value <= estimate.high


def test_systematic_sampling_gives_each_rank_equal_probability():
    rng = np.random.default_rng(0)
    selected = np.concatenate([sample_systematically(np.arange(17.0), 5, rng) for _ in range(4000)])
    assert np.bincount(selected) / 4000 == pytest.approx([5 / 17] * 17, abs=0.025)


def test_sampling_weights_average_one_with_biased_selector_and_growing_pool():
    totals = np.zeros(91)
    rng = np.random.default_rng(0)
    store = Store.create_temporary()
    store.items.add_items(Item(0, str(n), (str(n),), n) for n in range(90))
    for _ in range(600):
        for table in ("draws", "selections", "rounds"):
            store.db.execute(f"DELETE FROM {table}")
        exit_rounds = {}
        for number, item_count in enumerate([60, 60, 90], 1):
            pool = np.setdiff1d(np.arange(1, item_count + 1), list(exit_rounds))
            drawn = rng.choice(pool, 6, replace=False).tolist()
            lowest = np.setdiff1d(pool, drawn)[:12].tolist()
            selections = [Selection(k, "holdout", 1) for k in drawn] + [Selection(k, "train", 1) for k in lowest]
            store.campaign.add_round({}, selections)
            store.db.execute("INSERT INTO draws VALUES (?, ?, 0, ?, 1, NULL)", [number, 6 / len(pool), item_count])
            exit_rounds |= dict.fromkeys(drawn + lowest, number)
        texts = np.array(sorted(exit_rounds))
        totals[texts] += compute_sampling_weights(
            store, texts, np.zeros(len(texts), bool), np.array([exit_rounds[k] for k in texts])
        ).weights
    assert totals[1:].reshape(6, 15).mean(1) / 600 == pytest.approx([1] * 6, abs=0.08)


def test_shares_uses_every_voted_item_of_default_campaign(make_project, backend, cli):
    project = make_project(600, round__size=40, budget__votes=360, **NO_LLMS)
    run_campaign(project, backend)
    assert [draw.probability for draw in project.store.sampling.list_all()] == pytest.approx(
        [40 / 600, 40 / 560, 40 / 520]
    )
    result = project.shares()
    assert (result.items, result.sampled_items, result.votes, result.notes) == (600, 120, 360, [])
    assert all(contains_value(estimate, 1 / 3) for estimate in result.shares.values())
    assert all(
        f.high - f.low < g.high - g.low
        for f, g in zip(result.shares.values(), result.from_votes_alone.values(), strict=True)
    )
    printed = json.loads(cli("-C", project.folder, "shares", "--json"))["shares"]
    assert printed == {label: estimate.model_dump() for label, estimate in result.shares.items()}
    project.add([{"id": "late", "text": "Added late."}])
    assert "Left out: 1 item added after" in cli("-C", project.folder, "shares")


def test_shares_excludes_items_of_biased_selector_from_sample(make_project, backend):
    def select_red_first(pool, count, rng):
        return sorted(range(len(pool)), key=lambda index: "red" not in pool.items[index].content)[:count]

    settings = {"selector__kind": "plugin:red", "round__size": 60, "budget__votes": 360, "holdout__share": 0.3}
    project = make_project(600, plugins={"red": select_red_first}, **settings, **NO_LLMS)
    run_campaign(project, backend)
    result = project.shares()
    assert result.sampled_items == 36
    assert contains_value(result.shares["red"], 1 / 3)
    assert result.shares["red"].high < 0.55  # the votes themselves are two thirds red
    assert "84 items without a known chance" in result.notes[0]


def test_shares_uses_imported_votes_only_until_random_sample_exists(make_project, backend):
    project = make_project(300, round__size=60, **NO_LLMS)
    add_votes(project, [vote for vote in sample_crowd_votes(180) if int(vote[0]) % 3 == 0])
    assert "Assumed: the items with imported votes are a random sample" in project.shares().notes[0]
    project.round(board=backend)
    backend.cast_votes()
    project.round(board=backend)
    result = project.shares()
    assert contains_value(result.shares["red"], 1 / 3)
    assert "Nothing is assumed of how the 60 items" in result.notes[0]
    assert "60 drawn items without votes" in result.notes[1]


def test_shares_counts_duplicates_and_ignores_withdrawn_items(make_project):
    project = make_project(30, **NO_LLMS)
    project.add({"id": f"copy {n}", "text": make_color_text(0)} for n in range(71))
    add_votes(project, [(str(n), f"{n} {k}", LABELS[n % 3]) for n in range(30) for k in range(2)])
    project.withdraw(["1"])
    result = project.shares()
    assert (result.items, result.shares["red"].value) == (100, pytest.approx(0.81, abs=0.005))


def test_shares_interval_widens_for_duplicated_text_without_votes(make_project):
    project = make_project(90, **NO_LLMS)
    project.add({"id": f"copy {n}", "text": "Spam."} for n in range(90))
    add_votes(project, [(str(n), f"{n} {k}", LABELS[n % 3]) for n in range(90) for k in range(2)])
    red = project.shares().from_votes_alone["red"]
    assert red.low < 1 / 6 < 2 / 3 < red.high  # whether nobody or everyone calls it red


def test_shares_by_attribute_estimates_each_group(make_project, cli):
    project = make_project(90, **NO_LLMS)
    votes = sample_crowd_votes(45, "abcdefgh")
    add_votes(
        project,
        [(n, annotator, "red" if annotator > "d" else label) for n, annotator, label in votes] + [("0", "z", "red")],
    )
    project.add_annotators(
        {"annotator": annotator, "Side": "fans" if annotator > "d" else "plain"} for annotator in "abcdefgh"
    )
    project.add_annotators([{"annotator": "z", "side": "late"}])
    groups = project.shares(by="side").groups
    assert (groups["fans"].shares["red"].value, groups["fans"].annotators, groups["late"].shares) == (
        pytest.approx(1),
        4,
        None,
    )
    assert contains_value(groups["plain"].shares["red"], 1 / 3)
    assert "too few of the sampled items" in cli("-C", project.folder, "shares", "--by", "side")
    with pytest.raises(InputError, match="Known: Side"):
        project.shares(by="age")


def test_shares_follows_population_setting(make_project, cli):
    def create_project(population):
        project = make_project(45, population=population, **NO_LLMS)
        add_votes(
            project,
            [
                (n, annotator, "red" if annotator == "d" else label)
                for n, annotator, label in sample_crowd_votes(45, "abcd")
            ],
        )
        project.add_annotators(
            {"annotator": annotator, "side": "fans" if annotator == "d" else "plain"} for annotator in "abcd"
        )
        return project

    projects = list(map(create_project, ["crowd", "team", {"side": {"fans": 0.9, "plain": 0.1}}]))
    crowd, team, weighted = (project.shares().shares["red"] for project in projects)
    assert team.high - team.low < 0.4 * (crowd.high - crowd.low)
    assert contains_value(team, 0.5)
    assert weighted.value == pytest.approx(0.9 + 0.1 / 3, abs=0.02)
    assert "How this team would label" in cli("-C", projects[1].folder, "shares")


def test_shares_rejects_too_small_sample(make_project):
    project = make_project(30)
    add_votes(project, sample_crowd_votes(9))
    with pytest.raises(InputError, match="need votes on 10 items"):
        project.shares()


def test_migration_reconstructs_inclusion_probabilities(tmp_path):
    shutil.copy(Path(__file__).parents[1] / "formats/m002_changing_campaigns/hjd-al.sqlite", tmp_path)
    store = Store.open(tmp_path / "hjd-al.sqlite")
    first_draw = store.sampling.list_all()[0]
    assert first_draw.probability == 4 / 14  # its first round took 4 of 15 items, of which two have the same text
    assert not first_draw.is_recorded
