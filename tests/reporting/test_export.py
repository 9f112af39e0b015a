import csv
import re
from dataclasses import replace

import pytest

from hjd_al.errors import InputError
from hjd_al.reporting.export import formats
from scripts.cli_helpers import write_jsonl
from tests.conftest import add_votes, export_rows_by_id, export_vote_counts, sample_crowd_votes
from tests.fakes import LABELS, TASK


@pytest.fixture
def project(make_project, llm):
    project = make_project(
        task={"labels": ["red", "green", "blue"], "fields": ["text"], "question": "<script>*Which*?"}
    )
    rows = [{"id": "007", "text": "=1+1"}, {"id": "-3", "text": "two\nlines"}, {"id": "rest", "text": "unvoted"}]
    project.add(write_jsonl(project.folder / "items.jsonl", rows))
    add_votes(project, [("007", "ann@example.com", "red", "Mine."), ("007", "bo", "red"), ("-3", "bo", "blue")])
    return project


def test_export_row_separates_votes_from_estimates(project):
    rows = export_rows_by_id(project, everything=True)
    row = rows["007"]
    assert list(row) == ["id", "text", "split", "round", "votes", "mjd", "mjd_interval", "explanations"]
    assert row["votes"] == {"red": 2, "green": 0, "blue": 0}
    assert sum(row["mjd"].values()) == pytest.approx(1)
    assert all(low <= row["mjd"][label] <= high for label, (low, high) in row["mjd_interval"].items())
    assert list(rows["rest"]) == [
        "id",
        "text",
        "split",
        "round",
        "votes",
        "prediction",
        "prediction_interval",
        "prediction_sources",
        "explanations",
    ]
    assert "rest" not in export_rows_by_id(project)
    assert "example.com" not in str(rows)


def test_export_updates_stale_results(project):
    initial_probability = export_rows_by_id(project)["007"]["mjd"]["blue"]
    add_votes(project, [("007", "cy", "blue")])
    assert export_rows_by_id(project)["007"]["mjd"]["blue"] > initial_probability


def test_export_votes_only_runs_no_model(project, llm):
    assert "mjd" not in export_rows_by_id(project, votes_only=True)["007"]
    assert not llm.received_prompts


def test_export_csv_escapes_formulas(project):
    project.export(project.folder / "out.csv", everything=True)
    with (project.folder / "out.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    assert [(row["id"], row["text"]) for row in rows] == [("007", "'=1+1"), ("-3", "two\nlines"), ("rest", "unvoted")]
    assert float(rows[0]["mjd_interval.red.high"]) == export_rows_by_id(project)["007"]["mjd_interval"]["red"][1]
    assert (rows[2]["mjd.red"], bool(rows[2]["prediction.red"])) == ("", True)


def test_export_directory_loads_as_dataset(project, tmp_path):
    from datasets import load_dataset

    project.export(tmp_path / "set", everything=True)
    project.export(tmp_path / "set")
    data = load_dataset(str(tmp_path / "set"), cache_dir=str(tmp_path / "hub"))
    assert {split: rows.to_list() for split, rows in data.items()} == {
        "train": list(export_rows_by_id(project).values())
    }
    assert sorted(path.name for path in (tmp_path / "set").iterdir()) == ["README.md", "train.parquet", "votes.parquet"]
    assert "<script>" not in (tmp_path / "set/README.md").read_text()


def test_export_overwrites_foreign_file_only_with_force(project):
    items_path = project.folder / "items.jsonl"
    original_text = items_path.read_text()
    with pytest.raises(InputError, match="--force"):
        project.export(items_path)
    assert items_path.read_text() == original_text
    assert project.export(items_path, force=True) == project.export(items_path) == 2


def test_failed_export_preserves_previous_file(project, monkeypatch):
    expected_rows = export_rows_by_id(project)

    def write_partial_file(path, rows, schema):
        path.write_text("half")
        raise OSError

    with monkeypatch.context() as patch:
        patch.setitem(formats.WRITERS, ".jsonl", write_partial_file)
        with pytest.raises(OSError):  # noqa: PT011
            project.export(project.folder / "export.jsonl")
    assert not list(project.folder.glob(".hjd-al-*"))
    assert export_rows_by_id(project) == expected_rows


def test_export_directory_uses_pseudonyms_and_redacts_addresses(make_project, llm, tmp_path):
    import datasets

    markup = "<script>x</script> [a](http://b.example) **c**"
    project = make_project(40, task=TASK | {"guidelines": f"{markup} Ask lead@example.com."}, holdout__share=0.3)
    project.store.bindings.save_binding(
        replace(project.store.bindings.get_or_create(), url="http://studio.example:8080")
    )
    votes = sample_crowd_votes(30, ["ann@example.com", "bo@example.com"])
    add_votes(
        project,
        [(*votes[0], "See http://studio.example:8080/projects/1 or ann@example.com"), *votes[1:]],
        hold_out=True,
    )
    project.export(tmp_path / "set", everything=True)
    items, vote_rows = (
        datasets.load_dataset(str(tmp_path / "set"), name, cache_dir=tmp_path / "hf") for name in (None, "votes")
    )
    assert (list(items), sum(items.num_rows.values())) == (["train", "holdout", "pool"], 40)
    assert items["train"].features["mjd"]["red"].dtype == "float64"
    assert (vote_rows["train"].features["label"].names, set(vote_rows["train"]["annotator"])) == (
        list(LABELS),
        {"annotator-1", "annotator-2"},
    )
    card = (tmp_path / "set/README.md").read_text()
    exported_text = card + str([split.to_list() for split in (*items.values(), vote_rows["train"])])
    assert not any(
        text in exported_text for text in ("example.com", "studio.example", "<script", "](", "**", str(tmp_path))
    )
    assert "Krippendorff" in card
    assert "google/flan-t5-large" in card

    project.export(tmp_path / "set", ids_only=True)
    assert not (tmp_path / "set/pool.parquet").exists()
    assert not any(
        word in path.read_bytes() for path in (tmp_path / "set").iterdir() for word in (b"Thing", b"because", b"See ")
    )


def test_single_vote_export_imports_into_other_project(project, make_project):
    project.export(project.folder / "single.csv", single_votes=True)
    other_project = make_project()
    other_project.add({"id": item.id, "text": item.texts[0]} for item in project.store.items.iter_items())
    other_project.add_votes(project.folder / "single.csv")
    assert export_vote_counts(other_project) == export_vote_counts(project)


def test_export_directory_preserves_other_files(project, tmp_path):
    (tmp_path / "set").mkdir()
    (tmp_path / "set/LICENSE").write_text("mine")
    for _ in range(2):
        project.export(tmp_path / "set")
    assert sorted(path.name for path in (tmp_path / "set").iterdir()) == [
        "LICENSE",
        "README.md",
        "train.parquet",
        "votes.parquet",
    ]


def test_load_dataset_returns_latest_export(project, tmp_path):
    from datasets import load_dataset

    def load_train_split(name):
        return load_dataset(str(tmp_path / "set"), name, cache_dir=str(tmp_path / "hub"))["train"]

    project.export(tmp_path / "set")
    assert (len(load_train_split("default")), len(load_train_split("votes"))) == (2, 3)
    add_votes(project, [("rest", "bo", "red")])
    project.export(tmp_path / "set", ids_only=True)
    assert (
        len(load_train_split("default")),
        len(load_train_split("votes")),
        "text" in load_train_split("default").features,
    ) == (3, 4, False)


def test_export_assigns_unvoted_items_to_pool_split(make_project, llm, backend):
    project = make_project(30, round__size=10)
    project.round(board=backend)
    backend.cast_votes()
    assert project.round(board=backend).held_out
    rows = export_rows_by_id(project, everything=True).values()
    assert {row["split"] for row in rows if not any(row["votes"].values())} == {"pool"}


def test_escaped_csv_export_imports_unchanged(make_project):
    source_project, target_project = (make_project(task=TASK | {"labels": ["+1", "-1"]}) for _ in range(2))
    for project in (source_project, target_project):
        project.add([{"id": "-aX", "text": "Fine."}])
    add_votes(source_project, [("-aX", "ann", "+1")])
    source_project.export(source_project.folder / "votes.csv", single_votes=True)
    target_project.add_votes(source_project.folder / "votes.csv")
    assert export_vote_counts(target_project) == [{"+1": 1}]


def test_export_includes_only_requested_groups_of_minimum_size(make_project, llm, tmp_path):
    groups = {"a": "strict", "b": "strict", "c": "strict", "d": "<mild>", "e": "<mild>", "f": "<mild>"}
    groups |= {"g": "lone", "h": "pair", "i": "pair"}
    project = make_project(40, population={"Outlook": {"strict": 0.4, "<mild>": 0.4, "absent": 0.2}})
    votes = sample_crowd_votes(36, groups)
    add_votes(
        project,
        [
            (n, annotator, "red" if groups[annotator] == "strict" and int(n) % 2 else label)
            for n, annotator, label in votes
        ],
    )
    project.add_annotators(
        [{"annotator": annotator, "Outlook": group, "town": annotator} for annotator, group in groups.items()]
    )

    project.export(tmp_path / "plain")
    default_outputs = [
        str(export_rows_by_id(project)),
        (tmp_path / "plain" / "README.md").read_text(),
        project.report().read_text(),
    ]
    assert not [word for word in ("Outlook", "mild", "absent") for text in default_outputs if word in text]

    rows = export_rows_by_id(project, by="outlook", everything=True)
    columns = ["mjd_Outlook=<mild>", "mjd_Outlook=strict"]
    assert [key for key in rows["0"] if "=" in key] == columns
    mild, strict = (rows["0"][column] for column in columns)
    assert strict["red"] > rows["0"]["mjd"]["red"] > mild["red"]
    assert sum(strict.values()) == pytest.approx(1)
    assert project.dataset(by="outlook")[0][columns[1]].keys() == strict.keys()
    project.export(tmp_path / "groups.csv", by="outlook", everything=True)
    assert "mjd_Outlook=strict.red" in (tmp_path / "groups.csv").read_text()
    project.export(tmp_path / "groups", by="outlook")
    card = (tmp_path / "groups" / "README.md").read_text()
    assert ("strict" in card, "<mild>" in card, bool(re.search(r"\blone", card))) == (True, False, False)
    with pytest.raises(InputError, match=r"no group that can be exported.*such groups: Outlook"):
        project.dataset(by="town")
    with pytest.raises(InputError, match="Pass one of them"):
        project.dataset(by="outlook", single_votes=True)


def test_export_refuses_directory_with_groups_of_a_team(make_project, tmp_path):
    project = make_project(3, population="team")
    with pytest.raises(InputError, match="who is in which group"):
        project.export(tmp_path / "dataset", by="age")
    assert not (tmp_path / "dataset").exists()
