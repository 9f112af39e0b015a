import json
import math
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hjd_al import simulation
from hjd_al.backends.replay import ReplayBackend
from hjd_al.errors import InputError
from hjd_al.importers.votes.reference import CrowdItem
from hjd_al.questions import get_question
from hjd_al.simulation import trial
from hjd_al.task import Item, Task
from tests.conftest import write_crowd_file
from tests.fakes import LABELS, TASK, get_main_answer, make_color_text

pytestmark = pytest.mark.usefixtures("llm")


@given(st.lists(st.integers(0, 4), min_size=3, max_size=3), st.integers(1, 9), st.integers(0, 99))
def test_replay_backend_draws_without_replacement_and_keeps_earlier_votes(counts, votes_per_item, seed):
    crowd = {"x": CrowdItem("x", None, counts, [])}
    codes = dict(zip(LABELS, LABELS, strict=True))
    backend = ReplayBackend(get_question(Task(**TASK)), crowd, codes, votes_per_item, seed)
    backend.post_items([Item(1, "x", ("text",), 0)])
    initial_labels = [
        get_main_answer(response).label for response in backend.fetch_tasks()[0].responses if response.kind == "vote"
    ]
    backend.collect_votes(1, 20)
    all_labels = [
        get_main_answer(response).label for response in backend.fetch_tasks()[0].responses if response.kind == "vote"
    ]
    assert initial_labels == all_labels[:votes_per_item]
    assert Counter(all_labels) == +Counter(dict(zip(LABELS, counts, strict=True)))


def test_simulate_learns_resumes_and_does_not_modify_project(make_project, cli, monkeypatch):
    project = make_project(5, round__size=10, predictor__distil=0)
    crowd = write_crowd_file(project.folder / "crowd.jsonl", 80)
    original_dump = list(project.store.db.conn.iterdump())
    run_trial = simulation.run_trial
    runs = []

    def run_trial_with_interrupt(*arguments):
        runs.append(arguments[3:])
        if len(runs) == 3:
            raise KeyboardInterrupt
        return run_trial(*arguments)

    monkeypatch.setattr(simulation, "run_trial", run_trial_with_interrupt)
    with pytest.raises(KeyboardInterrupt):
        project.simulate(crowd, selectors=["explanation"], trials=2)
    result = json.loads(cli("-C", project.folder, "simulate", crowd, "--selectors=explanation", "--trials=2", "--json"))
    assert runs[2:] == [("random", 1), ("random", 1), ("explanation", 1)]
    curve = result["selectors"]["explanation"]["curve"]
    assert [point["votes"] for point in curve] == [21, 42, 63, 84]
    assert curve[-1]["kl"]["value"] < curve[0]["kl"]["value"]
    assert curve[-1]["kl_over_random"]["low"] < curve[-1]["kl_over_random"]["high"]
    assert {path.name for path in (project.folder / "simulation").iterdir()} == {
        "trials",
        "results.json",
        "results.csv",
        "curves.png",
    }
    assert "against random" in cli("-C", project.folder, "simulate", crowd, "--selectors=explanation", "--trials=2")
    assert (list(project.store.db.conn.iterdump()), len(runs)) == (original_dump, 5)


def test_simulate_pairs_trials_across_selectors(make_project):
    """With the entire pool selected in one round, paired trials give every selector the same KL."""
    project = make_project(round__size=99, estimator__kind="votes")
    result = project.simulate(
        write_crowd_file(project.folder / "crowd.jsonl", 30), selectors=["content"], trials=3, rounds=1
    )
    assert result.selectors["content"].mean_kl_over_random.high == pytest.approx(0, abs=1e-6)
    assert result.selectors["content"].curve[0].kl.low < result.selectors["content"].curve[0].kl.high


def test_simulate_rejects_small_crowd_missing_texts_and_unknown_selector(make_project):
    project = make_project()
    with pytest.raises(InputError, match="at least 20"):
        project.simulate(write_crowd_file(project.folder / "crowd.jsonl", 5))
    with pytest.raises(InputError, match="needs the texts"):
        project.simulate([{"id": 1, "votes": {"red": 1}}])
    with pytest.raises(InputError, match="Choose from"):
        project.simulate([], selectors=["best"])


def test_simulate_reruns_trials_of_plugin_selector(make_project):
    def simulate_kl(selector):
        project.plugins["mine"] = selector
        result = project.simulate(crowd, selectors=["plugin:mine"], trials=2, rounds=1)
        return result.selectors["plugin:mine"].curve[0].kl.value

    def select_first_items(pool, count, rng):
        return range(count)

    def select_red_items(pool, count, rng):
        return sorted(range(len(pool)), key=lambda index: "red" not in pool.items[index].content)[:count]

    project = make_project(round__size=9, estimator__kind="votes", plugins={"mine": None})
    crowd = write_crowd_file(project.folder / "crowd.jsonl", 60)
    assert simulate_kl(select_first_items) < simulate_kl(select_red_items)


def build_named_crowd(annotator_count):
    """Return a crowd in which annotator k labels k tenths of the items blue, regardless of their text."""
    return [
        {
            "id": n,
            "text": make_color_text(n),
            "votes": [
                {"annotator": f"p{k}", "label": "blue" if n % 10 < k else LABELS[n % 3]} for k in range(annotator_count)
            ],
        }
        for n in range(40)
    ]


@pytest.mark.parametrize(("team_size", "annotator_count"), [(3, 3), (4, 4), (None, 8)])
def test_simulate_team_uses_fixed_annotators_and_their_recorded_votes(
    make_project, monkeypatch, team_size, annotator_count
):
    crowd = build_named_crowd(8)
    teams = []
    score_round = trial.score_round
    recorded_votes = {(str(row["id"]), vote["annotator"], vote["label"]) for row in crowd for vote in row["votes"]}

    def record_team(context, backend, test_items):
        names = {annotator.key: annotator.name for annotator in context.store.annotators.list_all()}
        stored_votes = {
            (e.item.id, names[v.annotator], v.label) for e in context.store.ledger.list_voted_items() for v in e.votes
        }
        assert len(stored_votes) == 3 * 28
        assert stored_votes <= recorded_votes
        teams.append({name for _, name, _ in stored_votes})
        return score_round(context, backend, test_items)

    monkeypatch.setattr(trial, "score_round", record_team)
    project = make_project(estimator__kind="votes")
    result = project.simulate(crowd, selectors=["content"], trials=2, rounds=1, team=team_size)
    assert (result.team, [len(members) for members in teams]) == (team_size, [annotator_count] * 4)
    assert teams[0] == teams[1]
    assert (teams[0] != teams[2]) == bool(team_size)


def test_simulate_scores_mjds_on_undrawn_votes(make_project):
    def simulate_mjd_kl(get_votes):
        crowd = [{"id": n, "text": make_color_text(n), "votes": get_votes(n)} for n in range(40)]
        return project.simulate(crowd, selectors=["random"], trials=2, rounds=1).selectors["random"].curve[0].mjd_kl

    project = make_project(estimator__kind="votes")
    # The one remaining vote is for the minority label of the three drawn ones, so its probability is below 1 / 2.
    assert simulate_mjd_kl(lambda n: {"red": 2, "blue": 2}).value > math.log(2)
    assert simulate_mjd_kl(lambda n: {LABELS[n % 3]: 3}) is None


def test_simulate_scores_predictor_without_team_votes(make_project, monkeypatch):
    score_round = trial.score_round
    overlaps = []

    def record_overlap(context, backend, test_items):
        overlaps.append(backend.team & {name for crowd_item in test_items for name in crowd_item.answers_by_annotator})
        return score_round(context, backend, test_items)

    monkeypatch.setattr(trial, "score_round", record_overlap)
    make_project(estimator__kind="votes").simulate(
        build_named_crowd(8), selectors=["random"], trials=2, rounds=1, team=3
    )
    assert overlaps == [set(), set()]


def test_simulate_rejects_infeasible_team(make_project, cli):
    project = make_project()
    with pytest.raises(SystemExit, match="names each vote's annotator"):
        cli("-C", project.folder, "simulate", write_crowd_file(project.folder / "crowd.jsonl", 30), "--team=3")
    with pytest.raises(InputError, match="and 4 have"):
        project.simulate(build_named_crowd(4), team=5)
    with pytest.raises(InputError, match="cannot give an item 3 votes"):
        project.simulate(build_named_crowd(4), team=2)
