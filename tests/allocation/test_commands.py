"""Adaptive allocation with the real estimator: advice, exports, question kinds and `simulate`."""

import json
import re

import pytest
import tomlkit

from hjd_al.cli.output.plan_tables import format_plan
from hjd_al.cli.output.status import format_status
from hjd_al.errors import InputError
from hjd_al.project import Project
from scripts.cli_helpers import read_jsonl, write_jsonl
from tests.allocation.test_campaigns import AUTO, TeamBackend, run_until_complete
from tests.conftest import add_votes, export_rows_by_id, sample_crowd_votes
from tests.fakes import LABELS, TASK, make_color_text

pytestmark = pytest.mark.usefixtures("embeddings", "no_reports")
UNIFORM = AUTO | {"round__top_up": 0}


def apply_advised_settings(project, line):
    """Write each `section.key = value` of `line` to the settings file, and return the reopened project."""
    path = project.folder / "hjd-al.toml"
    document = tomlkit.parse(path.read_text())
    for section, key, value in re.findall(r"`(\w+)\.(\w+) = ([^`]+)`", line):
        document[section][key] = tomlkit.value(value)
    path.write_text(tomlkit.dumps(document))
    return Project(project.folder)


@pytest.mark.parametrize("command", ["status", "plan"])
def test_advice_on_more_votes_collects_that_many_on_imported_items(make_project, request, command):
    project = make_project(30, holdout__share=0, **UNIFORM)
    add_votes(project, sample_crowd_votes(30, "ab"))
    project.update()
    text = format_status(project.status()) if command == "status" else format_plan(project.plan(60))
    [line] = [line for line in re.split(r"\n(?!  \S)", text) if "round.top_up" in line]
    assert "`hjd-al round`" in line
    request.getfixturevalue("fast_update")
    with apply_advised_settings(project, line) as edited_project:
        status = run_until_complete(edited_project, TeamBackend(8))
    assert (status.votes, status.budget_left) == (120, 0)


def test_advice_on_more_items_sends_them(make_project, backend):
    project = make_project(12, estimator__kind="votes", **UNIFORM)
    project.round(board=backend)
    backend.cast_votes()
    assert re.search(
        "More items.*`hjd-al add FILE`.*`hjd-al round`", format_status(project.round(board=backend).status)
    )
    project.add([{"id": "new", "text": "A new thing."}])
    assert re.search("More items.*`hjd-al round` sends", format_status(project.status()))
    assert project.round(board=backend).sent == 1


@pytest.mark.parametrize(
    ("task", "agreed", "disputed"),
    [
        (TASK | {"kind": "rating", "labels": ["1", "2", "3"]}, ["1", "1"], ["1", "3"]),
        (TASK | {"kind": "multi"}, ["red", "red"], ["red", "green"]),
        ({"kind": "pair", "fields": ["text", "other"], "labels": ["A", "B"], "question": "?"}, ["A", "A"], ["A", "B"]),
    ],
    ids=["rating", "multi", "pair"],
)
def test_top_ups_go_to_disputed_items_for_each_kind(make_project, task, agreed, disputed):
    project = make_project(task=task, board__kind="files", holdout__share=0, budget__votes=5, round__votes=6, **AUTO)
    project.add([{"id": str(n), **{field: f"{field} {n * 7919}" for field in task["fields"]}} for n in range(24)])
    labels = project.settings.task.labels
    votes = []
    for n in range(24):
        # The splits vary: if all were even, the model would learn that a disputed item needs no further vote.
        split = [disputed[index > n % 3] for index in range(4)]
        answers = split if n < 6 else 2 * agreed if n % 2 else [labels[-1]] * 4
        votes += [(str(n), f"{n} {index}", answer) for index, answer in enumerate(answers)]
    add_votes(project, votes)
    assert project.round().top_up_votes == 5
    top_up_keys = project.store.allocation.get_top_up_keys()
    assert len(top_up_keys) >= 3
    assert {int(item.id) for item in project.store.items.get_items(top_up_keys)} <= set(range(6))


def test_dispute_on_a_further_question_attracts_top_ups(make_project):
    questions = {"size": {"question": "How big?", "labels": ["small", "big"]}}
    settings = {"board__kind": "files", "holdout__share": 0, "budget__votes": 4, "estimator__kind": "votes"}
    project = make_project(24, questions=questions, round__votes=6, **settings, **AUTO)
    project.add_votes(
        {
            "item_id": str(n),
            "annotator": f"{n} {index}",
            "label": LABELS[n % 3],
            "size": ("small", "big")[(index if n < 6 else n) % 2],
        }
        for n in range(24)
        for index in range(4)
    )
    project.round()
    top_up_items = project.store.items.get_items(project.store.allocation.get_top_up_keys())
    assert 0 < len(top_up_items) == sum(int(item.id) < 6 for item in top_up_items)


def test_export_marks_fixed_sample_and_top_ups_and_card_describes_them(make_project, fast_update):
    project = make_project(48, estimator__kind="votes", holdout__share=0, **AUTO)
    run_until_complete(project, TeamBackend(9))
    rows = export_rows_by_id(project, votes_only=True)
    sample_ids = {item_id for item_id, row in rows.items() if row["fixed_sample"]}
    assert {sum(rows[item_id]["votes"].values()) for item_id in sample_ids} == {3, 8}
    project.export(project.folder / "votes.jsonl", single_votes=True)
    votes = read_jsonl(project.folder / "votes.jsonl")
    top_up_ids = {vote["item_id"] for vote in votes if vote["top_up"]}
    assert top_up_ids == {key for key, row in rows.items() if sum(row["votes"].values()) > 2} - sample_ids
    assert make_project(48).add_votes(project.folder / "votes.jsonl").new == len(votes)
    project.export(project.folder / "dataset", votes_only=True)
    card = (project.folder / "dataset/README.md").read_text()
    assert f"{len(top_up_ids)} items got more votes because of their first ones" in card
    assert f"A random sample of {len(sample_ids)} training items" in card


@pytest.mark.parametrize("suffix", ["jsonl", "csv", "parquet"])
def test_top_up_marks_survive_export_and_import(make_project, fast_update, suffix):
    source = make_project(24, estimator__kind="votes", holdout__share=0, **AUTO)
    run_until_complete(source, TeamBackend(9))
    source.export(path := source.folder / f"votes.{suffix}", single_votes=True)
    project = make_project(24, round__votes=5, holdout__share=0, **AUTO)
    assert "top-ups" in project.add_votes(path).notes[0]
    expected, actual = (
        [sorted((vote.label, vote.is_top_up) for vote in item.votes) for item in p.store.ledger.list_voted_items()]
        for p in (source, project)
    )
    assert actual == expected
    assert project.round(board=TeamBackend(9)).top_ups
    assert project.store.allocation.get_fixed_sample_keys() == set()  # the imported counts depend on the votes


def test_other_column_named_top_up_marks_no_vote(make_project):
    questions = {"top_up": {"question": "A refill?", "labels": ["true", "false"]}}
    row = {"item_id": "0", "annotator": "a", "label": "red"}
    for project, value in ((make_project(1, questions=questions), "true"), (make_project(1), 1)):
        assert project.add_votes([row | {"top_up": value}]).new == 1
        assert project.store.allocation.get_top_up_votes() == set()


def test_update_runs_if_every_imported_vote_is_a_top_up(make_project, embeddings):
    project = make_project(40, **AUTO)
    project.add_votes(
        {"item_id": str(n), "annotator": name, "label": LABELS[n % 3], "top_up": True}
        for n in range(40)
        for name in "ab"
    )
    assert project.update().votes == 80
    assert len(project.annotators().people) == 2


def test_simulate_compares_allocations_at_equal_votes(make_project, cli):
    project = make_project(estimator__kind="votes", round__votes=2, round__size=12, **UNIFORM)
    rows = (
        {
            "id": str(n),
            "text": make_color_text(n),
            "votes": [{"annotator": f"a{k}", "label": LABELS[(n + k * (n % 2)) % 3]} for k in range(10)],
        }
        for n in range(30)
    )
    crowd = write_jsonl(project.folder / "crowd.jsonl", rows)
    arguments = ("-C", project.folder, "simulate", crowd, "--allocations", "--trials=2", "--rounds=1")
    allocations = json.loads(cli(*arguments, "--json"))["allocations"]
    assert {name: result["votes"] for name, result in allocations.items()} == {"uniform": 24, "auto, min_votes = 1": 24}
    assert allocations["auto, min_votes = 1"]["mjd_kl_over_uniform"]["value"] != 0
    assert "against uniform" in cli(*arguments)
    with pytest.raises(InputError, match="--selectors"):
        project.simulate(crowd, allocations=True, selectors=["random"])
