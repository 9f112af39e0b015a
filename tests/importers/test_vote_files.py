"""Tests that each vote in a file is either stored or reported as skipped, with the reason."""

import json
from contextlib import closing

import pytest
from sqlite_utils import Database

from hjd_al import estimate_mjds
from hjd_al.errors import InputError
from hjd_al.label_studio_format.annotations import build_task_meta
from hjd_al.storage.ledger import Response
from hjd_al.storage.schema import migrations
from tests.conftest import add_votes, export_rows_by_id, export_vote_counts
from tests.fakes import LABELS, TASK, build_answers, make_color_text
from tests.importers.helpers import build_annotation, summarize_skipped, write_project_file, write_project_workbook

LONG_FORMAT_COLUMNS = ["item_id", "annotator", "label"]
CSV_HEADER = "item_id,annotator,label\n"


def build_single_task_export(*annotations, **overrides):
    return [{"id": 1, "data": {"text": make_color_text(0)}, "annotations": list(annotations)} | overrides]


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("a.csv", CSV_HEADER + "0,ann,red\n0,bo,\n0,cy,NA\n", (2, "row", "line 3")),
        ("a.csv", CSV_HEADER + "0.0,7.0,red\n0,7,red\n", (1, "row", "line 3")),
        ("a.csv", CSV_HEADER + '0,ann,red\n0,bo,"{""choices"": [""red"", ""blue""]}"\n', (1, "row", "line 3")),
        (
            "a.csv",
            "item_id,annotator,label,AssignmentStatus\n0,a,red,Approved\n0,b,blue,Rejected",
            (1, "row", "line 3"),
        ),
        (
            "a.json",
            [{"item_id": 0, "annotator": n, "label": label} for n, label in enumerate([["red"], []])],
            (1, "row", "record 2"),
        ),
        (
            "a.json",
            [{"id": 9}, {"item_id": 0, "annotator": 1, "annotation_id": 3, "label": "red"}],
            (1, "row", "record 1"),
        ),
        (
            "a.json",
            build_single_task_export(
                *(build_annotation(n, 1, label) for n, label in ((1, "blue"), (3, "red"), (2, "green")))
            ),
            (2, "annotation", "record 1"),
        ),
        (
            "a.json",
            build_single_task_export(build_annotation(1, 1, "red"), build_annotation(2, 2, "red", "blue")),
            (1, "annotation", "record 1"),
        ),
        (
            "a.json",
            build_single_task_export(build_annotation(1, 1, "red"), build_annotation(2, 2, "blue", was_cancelled=True)),
            (1, "annotation", "record 1"),
        ),
        (
            "a.csv",
            "item_id,annotator,label,annotation_id,updated_at\n0,1,red,8,2026-02-01T00:00:00Z\n0,1,blue,9,2026-01-01T00:00:00Z\n",
            (1, "annotation", "line 3"),
        ),
        ("a.csv", "item_id,annotator,label,annotation_id\n0,1,red,10\n0,1,blue,9\n", (1, "annotation", "line 3")),
    ],
    ids=lambda value: str(value)[-30:],
)
def test_add_votes_reports_entries_that_are_not_votes(make_project, name, content, expected):
    project = make_project(1)
    for new_count in (1, 0):
        result = project.add_votes(write_project_file(project, name, content))
        assert (result.rows, result.new, result.replaced, summarize_skipped(result)) == (1, new_count, 0, [expected])
    assert export_vote_counts(project) == [{"red": 1}]


def test_add_votes_command_prints_skipped_rows(make_project, cli):
    project = make_project(1)
    command = [
        "-C",
        project.folder,
        "add-votes",
        write_project_file(project, "a.csv", CSV_HEADER + "0,ann,red\n0,bo,\n"),
    ]
    assert cli(*command) == "Added 1 vote. Left out 1 row (line 3), because it has no label.\n"
    assert json.loads(cli(*command, "--json"))["left_out"] == [
        {"unit": "row", "count": 1, "reason": "it has no label", "places": ["line 3"]}
    ]


def test_add_votes_reports_hidden_and_unreadable_sheets(make_project):
    project = make_project(1)
    sheets = {
        "ann": [LONG_FORMAT_COLUMNS, [0, "ann", "red"]],
        "bo": [[*LONG_FORMAT_COLUMNS[:2], "mine"], [0, "bo", "red"]],
        "old": [LONG_FORMAT_COLUMNS, [0, "x", "blue"]],
    }
    result = project.add_votes(write_project_workbook(project, hidden=["old"], **sheets))
    assert [(skipped.places, skipped.reason) for skipped in result.left_out] == [
        (["'bo'"], "there is no column 'label'"),
        (["'old'"], "it is hidden"),
    ]
    assert export_vote_counts(project) == [{"red": 1}]


def test_add_votes_allows_annotator_absent_from_sheet_record_or_cell(make_project):
    for build_source in (
        lambda p: write_project_workbook(
            p, a=[["id", "ann", "bo"], [0, "red", "blue"]], b=[["id", "ann"], [1, "green"]]
        ),
        lambda p: [{"id": 1, "ann": "green"}, {"id": 0, "ann": "red", "bo": "blue"}],
        lambda p: write_project_file(p, "a.csv", '"id","ann","bo"\n0,"red","blue"\n1,"green",NA\n'),
    ):
        project = make_project(2)
        with pytest.raises(InputError, match="no column is called like 'cy'"):
            project.add_votes(build_source(project), annotators=["ann", "cy"])
        assert project.add_votes(build_source(project), annotators=["ann", "bo"]).left_out == []
        assert export_vote_counts(project) == [{"red": 1, "blue": 1}, {"green": 1}]


def test_add_votes_reports_misspelled_annotator_column_on_one_sheet(make_project):
    project = make_project(2)
    path = write_project_workbook(
        project, a=[["id", "ann", "bo"], [0, "red", "red"]], b=[["id", "ann", "bob"], [1, "red", "red"]]
    )
    assert summarize_skipped(project.add_votes(path, annotators=["ann", "bo"])) == [(1, "column", "'bob' in b")]


def test_add_votes_reads_na_as_label_but_not_as_explanation(make_project):
    project = make_project(1, task=TASK | {"labels": ["yes", "NA"]})
    project.add_votes(
        write_project_file(project, "a.csv", "item_id,annotator,label,explanation,source\n0,ann,NA,NA,NA\n")
    )
    row = export_rows_by_id(project, votes_only=True)["0"]
    assert (row["votes"], row["explanations"]) == ({"yes": 0, "NA": 1}, [])


def test_add_votes_treats_integer_and_float_ids_as_one_annotator(make_project):
    project = make_project(3)
    project.store.ledger.record_responses("file", [Response("earlier", 1, "8.0", "vote", build_answers("red"))])
    add_votes(project, [("0", "7.0", "red"), ("1", "7", "red"), ("1", "8", "red"), ("2", "8.0", "red")])
    assert project.store.ledger.count_votes() == (5, 3, 2)


def test_add_votes_applies_label_map(make_project, cli):
    project = make_project(1)
    path = write_project_file(
        project,
        "a.json",
        [dict(zip(LONG_FORMAT_COLUMNS, (0, n, label), strict=True)) for n, label in enumerate([True, 2.0, "red"])],
    )
    with pytest.raises(InputError, match=r"label 'true'.*--map-label"):
        project.add_votes(path)
    with pytest.raises(InputError, match="--map-label has the label 'pink'"):
        project.add_votes(path, label_map={"true": "pink"})
    cli("-C", project.folder, "add-votes", path, "--map-label", "TRUE=green", "--map-label", "2=blue")
    assert export_vote_counts(project) == [{"red": 1, "green": 1, "blue": 1}]


def test_add_votes_keeps_votes_on_duplicate_texts_separate(make_project):
    project = make_project()
    project.add([{"id": "a", "text": "Dark sky"}, {"id": "b", "text": "dark sky"}, {"id": "3", "text": "dark sky"}])
    tasks = [
        {"id": n, "data": {"text": text}, "annotations": [build_annotation(n, 1, label)]}
        for n, text, label in ((1, "dark sky", "red"), (2, "Dark sky", "blue"), (3, "dark sky", "green"))
    ]
    project.add_votes(write_project_file(project, "a.json", tasks))
    assert export_vote_counts(project) == [{"blue": 1}, {"red": 1}, {"green": 1}]


def test_user_object_is_identified_by_email_and_can_be_erased(make_project):
    project = make_project(1)
    user = {"id": 4, "email": "Zedquux@example.org", "first_name": "Zedquux"}
    reviewed_annotation = build_annotation(
        2, {"id": 5, "email": "bo@example.org"}, "blue", reviews=[{"created_by": user}]
    )
    project.add_votes(
        write_project_file(
            project, "a.json", build_single_task_export(build_annotation(1, user, "red"), reviewed_annotation)
        )
    )
    assert add_votes(project, [("0", "zedquux@example.org", "red"), ("0", "bo@example.org", "blue")]).new == 0
    project.erase("zedquux@example.org")
    assert project.add_votes(project.folder / "a.json").erased == 1
    assert export_vote_counts(project) == [{"blue": 1}]
    assert "zedquux" not in "".join(project.store.db.conn.iterdump()).lower()


def test_replace_corrects_export_imported_with_wrong_question(make_project):
    project = make_project(1)
    two_question_annotation = build_annotation(1, 1, "red")
    two_question_annotation["result"].append(
        two_question_annotation["result"][0] | {"from_name": "other", "value": {"choices": ["blue"]}}
    )
    path = write_project_file(project, "a.json", build_single_task_export(two_question_annotation))
    project.add_votes(path)
    for question, label in (("other", "blue"), ("label", "red"), ("other", "blue")):
        with pytest.raises(InputError, match="--replace"):
            project.add_votes(path, columns={"label": question})
        assert project.add_votes(path, columns={"label": question}, replace=True).replaced == 1
        assert project.add_votes(path, columns={"label": question}).replaced == 0
        assert export_vote_counts(project) == [{label: 1}]


def test_replace_overrides_backend_vote_until_annotator_edits_it(make_project):
    project = make_project(1)

    def pull_vote(label):
        vote = Response("1", 1, "7", "vote", build_answers(label), email="ann@example.org")
        return project.store.ledger.record_responses("board", [vote], complete=True)

    pull_vote("red")
    with pytest.raises(InputError, match="--replace"):
        add_votes(project, [("0", "ann@example.org", "blue")])
    result = add_votes(project, [("0", "ann@example.org", "blue")], replace=True)
    assert (result.new, result.replaced, pull_vote("red"), export_vote_counts(project)) == (0, 1, {}, [{"blue": 1}])
    pull_vote("green")
    assert export_vote_counts(project) == [{"green": 1}]


@pytest.mark.parametrize("is_single_table", [False, True])
def test_estimate_mjds_applies_mappings_and_warns_of_skipped_rows(llm, is_single_table):
    votes = [{"key": "a", "body": "Red sky.", "who": n, "said": label} for n, label in enumerate(["r", "blue", ""])]
    items = votes if is_single_table else [{"key": "a", "body": "Red sky."}]
    columns = {"id": "key", "text": "body", "item_id": "key", "annotator": "who", "label": "said"}
    with pytest.warns(UserWarning, match=r"In the votes: Left out 1 row \(row 3\)"):
        [row] = estimate_mjds(items, votes, labels=LABELS, question="?", columns=columns, label_map={"r": "red"})
    assert (row["id"], row["votes"]) == ("a", {"red": 1, "green": 0, "blue": 1})


def test_migration_extracts_email_from_user_object_and_drops_reviews(tmp_path):
    user = {"id": 4, "email": "Zedquux@example.org"}
    with closing(Database(tmp_path / "old.sqlite")) as db:
        migrations.apply(db, stop_before="m003_teams_and_questions")
        with db.atomic():
            db.execute("INSERT INTO items (id, texts, text_hash) VALUES ('0', '[]', 0)")
            db.execute("INSERT INTO labels (code, name) VALUES ('red', 'red')")
            for key, raw in enumerate(
                [build_annotation(1, user, "red"), build_annotation(2, 5, "red", reviews=[{"by": user}])], 1
            ):
                db.execute("INSERT INTO annotators (server, id) VALUES ('file', ?)", [key])
                db.execute(
                    "INSERT INTO ledger (server, reference, item, annotator, kind, label, explanation, "
                    "explanation_source, raw) VALUES ('file', :key, 1, :key, 'vote', 'red', '', 'human', :raw)",
                    {"key": key, "raw": json.dumps(raw)},
                )
        migrations.apply(db)
        assert [row["email"] for row in db["annotators"].rows] == ["zedquux@example.org", None]
        raw_annotations = [json.loads(row["raw"]) for row in db["ledger"].rows]
    assert raw_annotations == [
        {k: v for k, v in build_annotation(n, 0, "red").items() if k != "completed_by"} for n in (1, 2)
    ]


def test_old_campaign_export_reverts_edit_only_with_replace(make_project):
    project = make_project(1)
    meta = build_task_meta(
        project.store.bindings.get_or_create().campaign_id, project.store.items.get_items([1])[0], "train"
    )
    edited_annotation = build_annotation(1, 7, "blue", updated_at="2026-02-01T10:00:00Z")
    old_path = write_project_file(
        project, "old.json", build_single_task_export(build_annotation(1, 7, "red"), meta=meta)
    )
    assert project.add_votes(old_path).new == 1
    assert (
        project.add_votes(
            write_project_file(project, "new.json", build_single_task_export(edited_annotation, meta=meta))
        ).replaced
        == 1
    )
    assert (summarize_skipped(project.add_votes(old_path)), export_vote_counts(project)) == (
        [(1, "vote", "record 1")],
        [{"blue": 1}],
    )
    assert (project.add_votes(old_path, replace=True).replaced, export_vote_counts(project)) == (1, [{"red": 1}])
