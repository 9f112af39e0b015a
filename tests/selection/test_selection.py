from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hjd_al.config.round_settings import SELECTOR_NAMES
from hjd_al.errors import SettingsError
from hjd_al.selection.pool import Pool
from hjd_al.selection.sampling import sample_stable_keys, select_by_variance_reduction
from hjd_al.selection.strategies import BUILT_IN_SELECTORS
from tests.conftest import add_votes, edit_settings, run_campaign, sample_crowd_votes
from tests.fakes import LABELS, make_color_text

pytestmark = pytest.mark.usefixtures("llm")


def test_settings_accept_exactly_the_built_in_selectors():
    assert tuple(BUILT_IN_SELECTORS) == SELECTOR_NAMES


@pytest.mark.parametrize("kind", SELECTOR_NAMES)
def test_selector_sends_each_text_once_until_pool_is_empty(make_project, backend, kind):
    project = make_project(round__size=10, selector__kind=kind, estimator__kind="votes")
    project.add(
        {"id": n, "text": make_color_text(n % 23).upper() if n > 30 else make_color_text(n % 23)} for n in range(60)
    )
    run_campaign(project, backend)
    assert sorted(backend.items[key].texts[0] for key in backend.posted_keys) == sorted(map(make_color_text, range(23)))
    assert (project.status().round, project.status().due) == (3, "complete")


def test_least_confidence_selects_ambiguous_items(make_project, backend):
    project = make_project(60, round__size=5, holdout__share=0, selector__kind="least-confidence")
    project.add({"id": f"x{n}", "text": f"Thing {n} is rather red, green and blue."} for n in range(5))
    add_votes(project, sample_crowd_votes(40))
    project.round(board=backend)
    assert sum(backend.items[key].id.startswith("x") for key in backend.posted_keys) >= 4


def test_similarity_is_mean_cosine_also_after_adding_items(make_project):
    project = make_project(30)
    texts = ["so red", "very blue"]
    for keys in ([2, 9], range(1, 31), range(20, 32)):
        context = project._build_context(project.store)
        pool = Pool(context, np.array(keys))
        pool_embeddings, text_embeddings = (
            context.models.encoders.embed_texts(context.settings.selector.model, t)
            for t in ([i.content for i in pool.items], texts)
        )
        assert pool.similarity_to(texts) == pytest.approx((pool_embeddings @ text_embeddings.T).mean(1), abs=1e-5)
        assert pool.similarity_to([]) == pytest.approx((pool_embeddings @ pool_embeddings.T).mean(1), abs=1e-5)
        if len(keys) == 30:
            project.add([{"id": "new", "text": "A late one."}])


def test_first_round_embeds_only_candidates(make_project, backend):
    project = make_project(500, round__size=5, selector__candidates=40)
    project.round(board=backend)
    assert np.load(next(project.folder.glob("cache/pool-*-filled.npy"))).sum() == 40


@given(st.sets(st.integers(1, 10**6), min_size=3, max_size=60), st.integers(0, 99))
def test_stable_sample_retains_other_keys_when_one_is_removed(keys, seed):
    keys = np.array(sorted(keys))
    before = sample_stable_keys(keys, len(keys) // 2, seed)
    after = sample_stable_keys(keys[keys != before[0]], len(before), seed)
    assert set(before[1:]) < set(after)


def test_coverage_selects_one_item_per_unlabeled_cluster():
    points = np.repeat(np.eye(4) * 9, 10, axis=0) + np.random.default_rng(0).normal(size=(40, 4))
    assert sorted(select_by_variance_reduction(points[:10], points, np.ones(50), 3) // 10) == [1, 2, 3]


def test_plugin_selector_gets_no_held_out_items_and_is_validated(make_project, backend):
    observed_splits = []

    def select_lowest_ids(pool, count, rng):
        observed_splits.append({voted_item.split for voted_item in pool.voted})
        return sorted(range(len(pool)), key=lambda index: int(pool.items[index].id))[:count]

    project = make_project(60, round__size=10, selector__kind="plugin:mine", plugins={"mine": select_lowest_ids})
    for _ in range(2):
        project.round(board=backend)
        backend.cast_votes()
    assert observed_splits == [set(), {"train"}]
    assert max(r.item for r in project.store.campaign.list_requests() if r.split == "train") <= 20
    project.plugins = {"mine": lambda pool, count, rng: [0] * count}
    with pytest.raises(SettingsError, match="different positions"):
        project.round(board=backend)
    project.plugins = {}
    with pytest.raises(SettingsError, match="plugins="):
        project.round(board=backend)


def test_plugin_selector_can_pass_no_items_to_pool(make_project, backend):
    shapes = []

    def select_first(pool, count, rng):
        if pool.has_predictor:
            shapes.extend(method([]).shape for method in (pool.predict, pool.predict_parts, pool.features))
            shapes.append(pool.features(pool.items[:1]).shape)
        return list(range(count))

    project = make_project(40, round__size=10, selector__kind="plugin:mine", plugins={"mine": select_first})
    for _ in range(2):
        project.round(board=backend)
        backend.cast_votes()
    assert shapes[:3] == [(0, len(LABELS)), (1, 0, len(LABELS)), (0, shapes[3][1])]


def test_top_ups_select_disputed_items_with_available_annotator(make_project, backend):
    project = make_project(60, round__size=10, round__top_up=0.2, holdout__share=0, estimator__kind="votes")
    project.round(board=backend)
    for task_id in range(1, 11):  # 1 to 3 are disputed, and every annotator has answered 1
        for index, annotator in enumerate("abc" if task_id % 2 else "abd"):
            backend.submit_response(task_id, annotator, LABELS[index if task_id <= 3 else 0])
    backend.submit_response(1, "d", None, kind="skip")
    report = project.round(board=backend)
    reopened_slots = {task_id: open_slots for task_id, open_slots in backend.get_open_slots().items() if task_id <= 10}
    assert (report.top_ups, report.sent, report.reopened, report.status.round_votes_wanted) == (6, 8, 0, 30)
    assert set(reopened_slots.values()) == {1}
    assert {2, 3} <= set(reopened_slots) <= set(range(2, 11))


def test_top_ups_stay_within_the_budget(make_project, backend):
    project = make_project(60, round__size=8, round__top_up=0.5, budget__votes=70, estimator__kind="votes")
    annotator_numbers = iter(range(999))
    while project.round(board=backend).sent:
        for task_id in Counter(backend.get_open_slots()).elements():
            backend.submit_response(task_id, str(next(annotator_numbers)), "red")
    assert 67 < project.status().votes <= 70
    assert any(request.received_votes > 3 for request in project.store.campaign.list_requests())
    with pytest.raises(SettingsError, match="top_up"):
        edit_settings(project, 'kind = "votes"', 'kind = "paper"')


@pytest.mark.parametrize(
    ("annotator_count", "budget", "expected_max_votes"), [(4, 200, 3), (2, 200, 2), (1, 200, 1), (4, 33, 3)]
)
def test_single_vote_rounds_request_extra_votes_on_some_training_items(
    make_project, backend, annotator_count, budget, expected_max_votes
):
    project = make_project(300, round__votes=1, round__size=25, budget__votes=budget, estimator__kind="votes")
    while project.round(board=backend).sent:
        for task_id, open_slots in backend.get_open_slots().items():
            for slot in range(open_slots):
                backend.submit_response(task_id, f"person {(task_id + slot) % annotator_count}", "red")
    requests = project.store.campaign.list_requests()
    multi_vote_requests = [request for request in requests if request.received_votes > 1]
    assert (project.status().votes, project.status().due) == (budget, "complete")
    assert max(request.received_votes for request in requests) == expected_max_votes
    assert all(request.split == "train" and request.round <= 5 for request in multi_vote_requests)
    if budget == 200 and annotator_count > 1:
        assert len(multi_vote_requests) == 20
