"""Tests of importing items and votes from each file format."""

import csv
import gzip
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hjd_al.errors import InputError
from hjd_al.importers.votes.reference import read_crowd
from scripts.simulated_annotators import build_annotation_result
from tests.conftest import add_votes, export_rows_by_id, export_vote_counts
from tests.fakes import TASK, make_color_text
from tests.importers.helpers import list_stored_items, write_project_file

PAIR_TASK = {"labels": ["yes", "no"], "fields": ["premise", "hypothesis"], "question": "?"}
ROWS = [["id", "premise", "hypothesis"], ["007", "Rain, again; more", "N/A"], ["1.0", "Café open", "None"]]
EXPECTED_ITEMS = [(row[0], tuple(row[1:])) for row in ROWS[1:]]
RECORDS = [dict(zip(ROWS[0], row, strict=True)) for row in ROWS[1:]]
CLEAN_CSV = 'id,premise,hypothesis\n007,"Rain, again; more",N/A\n1.0,Café open,None\n'


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("clean.csv", CLEAN_CSV),
        ("bom-crlf.CSV", "\ufeff" + CLEAN_CSV.replace("\n", "\r\n")),
        ("title.csv", "My items, 2026\n\n" + CLEAN_CSV + ",,\n\n"),
        ("header.csv", CLEAN_CSV.replace("id,premise,hypothesis", " ID ,PREMISE,Hypothesis ")),
        ("semicolon.csv", 'sep=;\nid;premise;hypothesis\n007;"Rain, again; more";N/A\n1.0;Café open;None\n'),
        ("spaces.csv", 'id, premise, hypothesis\n007, "Rain, again; more", N/A\n1.0, Café open, None\n'),
        ("tabs.tsv", "\n".join("\t".join(row) for row in ROWS)),
        ("list.json", json.dumps(RECORDS, indent=2).replace('"1.0"', "1.0")),
        ("wrapped.json", json.dumps({"version": 1, "data": RECORDS})),
        ("lines.json", "\n\n".join(map(json.dumps, RECORDS))),
        ("lines.jsonl", "\n".join(map(json.dumps, RECORDS))),
    ],
)
def test_add_reads_same_items_from_every_text_format(make_project, name, content):
    project = make_project(task=PAIR_TASK)
    path = write_project_file(project, name, content)
    assert (project.add(path).new, project.add(path).new, list_stored_items(project)) == (2, 0, EXPECTED_ITEMS)


def test_add_reads_workbook_parquet_and_dataset(make_project, tmp_path):
    from datasets import Dataset, DatasetDict
    from openpyxl import Workbook

    workbook = Workbook()
    sheet = workbook.create_sheet("items")
    for row in [["A title"], [], *ROWS]:
        sheet.append(row)
    workbook.save(tmp_path / "items.xlsx")
    data = Dataset.from_list(RECORDS)
    data.to_parquet(tmp_path / "items.parquet")
    DatasetDict(train=data.select([0]), test=data).save_to_disk(tmp_path / "saved")
    for name in ("items.xlsx", "items.parquet", "saved"):
        project = make_project(task=PAIR_TASK)
        project.add(tmp_path / name, split="test")
        assert list_stored_items(project) == EXPECTED_ITEMS
    with pytest.raises(InputError, match="--split"):
        project.add(tmp_path / "saved")


@given(
    st.lists(
        st.text(st.characters(codec="utf-8", exclude_characters="\r\0"), min_size=1).filter(
            lambda text: text.strip() and text != "NA"
        ),
        min_size=1,
    ),
    st.sampled_from(",;\t"),
)
def test_add_round_trips_any_text_through_csv(make_project, texts, delimiter):
    project = make_project()
    with (project.folder / "any.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, delimiter=delimiter).writerows([["id", "text"], *enumerate(texts)])
    project.add(project.folder / "any.csv")
    assert [item_texts[0] for _, item_texts in list_stored_items(project)] == texts


def test_add_keeps_commas_in_single_column_and_literal_quotes_in_tsv(make_project):
    project = make_project()
    project.add(write_project_file(project, "one.csv", 'text\nwell, no; yes\n"quoted, too"\nwell, no; yes\n'))
    project.add(write_project_file(project, "raw.tsv", 'id\ttext\na\t"Stop," he said\nb\t"unclosed\n'))
    assert [texts[0] for _, texts in list_stored_items(project)] == [
        "well, no; yes",
        "quoted, too",
        "well, no; yes",
        '"Stop," he said',
        '"unclosed',
    ]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "id,sentence\n1,x\n", "no column 'text'. Found: id, sentence.*--map text="),
        ("a.csv", "id,text\n1,x\n1,y\n", "line 3 has the id '1'"),
        ("a.csv", "id,text\n1,x\n2,one, two\n", "line 3 has 3 cells"),
        ("a.csv", 'id,text\n1,x\n2,"open\n3,y\n', "line 3 cannot be read"),
        ("a.csv", "id,text\n2, \n", "no items.*line 2.*no text"),
        ("a.csv", "id,text\n1.29E+18,x\n", "line 2 has the id 1.29E.18, which has lost digits"),
        ("a.csv.gz", gzip.compress(b"text\nx\n")[:-9], "cannot be unpacked"),
        ("a.txt", "id\tsentence\n1\tx\n", "no column 'text'"),
        ("a.tsv", 'id\ttext\n1\t"a\nb"\n2\t"c\n3\td"\n', "seem to join rows"),
        ("a.json", '{"a": {"text": "x"}, "a": {"text": "y"}}', "key 'a' 2 times"),
        ("a.json", '{"train": [{"text": "x"}], "test": [{"text": "y"}]}', "several lists"),
        ("a.csv", "id,text\n1,x\n,y\n", "line 3 has no id"),
        ("a.csv", "text,Text\nx,y\n", "two columns"),
        ("a.csv", "text\n", "no items"),
        ("a.jsonl", '{"text": "x"}\n{"text": "y"}\n{"text": \n', "line 3 is not valid JSON"),
        ("a.jsonl", json.dumps({"text": "x" * 1_000_001}), "over 1,000,000"),
        ("a.json", "[" * 100_000, "nested over 50 levels"),
        ("a.xlsx", "text\nx\n", "not an xlsx"),
        ("a.parquet", "text\nx\n", "not a Parquet"),
        ("a.docx", "text\nx\n", "Save it as"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_add_names_invalid_file_and_stores_nothing(make_project, name, content, message):
    project = make_project()
    with pytest.raises(InputError, match=f"{name}: .*{message}"):
        project.add(write_project_file(project, name, content))
    assert list_stored_items(project) == []


def test_add_command_applies_column_mapping(make_project, cli):
    project = make_project()
    cli(
        "-C",
        project.folder,
        "add",
        write_project_file(project, "a.csv", "uid,Sentence\nu1,x\n"),
        "--map",
        "text=sentence",
        "--map",
        "id=uid",
    )
    assert list_stored_items(project) == [("u1", ("x",))]


def get_vote_counts(project):
    return {key: list(row["votes"].values()) for key, row in export_rows_by_id(project, votes_only=True).items()}


def test_add_votes_is_idempotent_and_case_insensitive(make_project):
    project = make_project(2)
    path = write_project_file(
        project, "v.csv", "Item ID;Annotator;Label\n0;ann; RED\n0;bo;Blue\n 1 ;ann;red\n0;Ann;red\n"
    )
    assert (project.add_votes(path).new, project.add_votes(path).new) == (3, 0)
    assert get_vote_counts(project) == {"0": [1, 0, 1], "1": [1, 0, 0]}


@pytest.mark.parametrize(
    ("vote", "message"),
    [
        (("9", "bo", "red"), "line 2 has the id '9', which no item has"),
        (("0", "bo", "mauve"), "line 2 has the label 'mauve'"),
        (("0", "", "red"), "line 2 names no annotator"),
        (("0", "ann", "blue"), "line 1 and line 2 are different votes"),
    ],
)
def test_add_votes_names_invalid_line_and_stores_nothing(make_project, vote, message):
    project = make_project(1)
    with pytest.raises(InputError, match=message):
        add_votes(project, [("0", "ann", "red"), vote])
    assert project.status().votes == 0


def test_add_votes_changes_vote_only_with_replace_and_keeps_history(make_project):
    project = make_project(1)
    add_votes(project, [("0", "ann", "red", "Clearly.")])
    assert add_votes(project, [("0", "ann", "red")]).new == 0
    with pytest.raises(InputError, match="--replace"):
        add_votes(project, [("0", "ann", "blue")])
    add_votes(project, [("0", "ann", "blue")], replace=True)
    assert get_vote_counts(project) == {"0": [0, 0, 1]}
    assert project.store.db.execute("SELECT label, explanation FROM ledger").fetchall() == [
        ("red", "Clearly."),
        ("blue", ""),
    ]


def test_add_votes_keeps_model_as_explanation_source(make_project, llm):
    project = make_project(1)
    add_votes(project, [("0", "ann", "red", "Written elsewhere.")], model_explanations=True)
    assert export_rows_by_id(project)["0"]["explanations"] == [
        {"label": "red", "text": "Written elsewhere.", "source": "model"}
    ]
    assert all("A. " in prompt.text for prompt in llm.received_prompts)


def test_add_votes_holds_out_items_only_with_hold_out(make_project):
    for hold_out, expected in ((False, range(1)), (True, range(15, 46))):
        project = make_project(200)
        add_votes(project, [(str(n), "ann", "red") for n in range(200)], hold_out=hold_out)
        assert (
            sum(row["split"] == "holdout" for row in export_rows_by_id(project, votes_only=True).values()) in expected
        )


def test_add_votes_matches_label_studio_export_by_text(make_project):
    annotations = [
        {"id": 1, "completed_by": 2, "result": build_annotation_result("Red", "Plain.")},
        {"id": 2, "completed_by": {"id": 3}, "result": build_annotation_result("blue")},
        {"id": 3, "completed_by": 4, "result": build_annotation_result("green"), "was_cancelled": True},
    ]
    tasks = [
        {"id": 0, "data": {"text": "Thing 1 is rather green."}, "annotations": annotations},
        {"id": 1, "data": {"text": "?"}, "annotations": []},
    ]
    table = (
        "annotation_id,annotator,id,label,text,why\n1,2,0,Red,Thing 1 is rather green.,Plain.\n"
        "2,3,0,blue,Thing 1 is rather green.,\n,,1,,?,\n"
    )
    for name, content in (("export.json", json.dumps(tasks)), ("export.csv", table)):
        project = make_project(2)
        project.add_votes(write_project_file(project, name, content))
        assert get_vote_counts(project) == {"1": [1, 0, 1]}
        assert export_rows_by_id(project, votes_only=True)["1"]["explanations"][0]["text"] == "Plain."


def test_add_votes_separates_annotators_with_same_id_in_two_exports(make_project):
    def write_export(day):
        annotation = {
            "id": 1,
            "completed_by": 1,
            "created_at": f"2026-01-0{day}T10:00:00Z",
            "result": build_annotation_result("red"),
        }
        return write_project_file(
            project, "export.json", json.dumps([{"data": {"id": "0"}, "annotations": [annotation]}])
        )

    project = make_project(1)
    assert [project.add_votes(write_export(1)).new for _ in range(2)] == [1, 0]
    with pytest.raises(InputError, match="--server NAME"):
        project.add_votes(write_export(2))
    project.add_votes(write_export(2), server="second")
    assert get_vote_counts(project) == {"0": [2, 0, 0]}


def test_add_does_not_join_tsv_rows_at_quotation_marks(make_project):
    project = make_project()
    assert project.add(write_project_file(project, "raw.tsv", 'id\ttext\na\t"open\nb\tmiddle\nc\tsize 5"\n')).new == 3


def test_add_votes_reads_annotator_columns(make_project, cli):
    project = make_project(2)
    path = project.folder / "wide.csv"
    path.write_text("Votes so far\n\nID;Rater 1;rater_2;majority\n0;red; BLUE ;red\n1;;green\n", encoding="utf-8-sig")
    with pytest.raises(InputError, match="--annotators"):
        project.add_votes(path)
    with pytest.raises(InputError, match="no column is called like 'judge"):
        project.add_votes(path, annotators=["judge*"])
    assert "Added 3 votes" in cli("-C", project.folder, "add-votes", path, "--annotators", "rater*")
    assert project.add_votes(path, annotators=["rater 1", "Rater 2"]).new == 0
    assert export_vote_counts(project) == [{"red": 1, "blue": 1}, {"green": 1}]
    with pytest.raises(InputError, match="row 1, column 'x', has the label 'pink'"):
        project.add_votes([{"id": 0, "x": "pink"}], annotators=["x"])


def test_add_votes_reads_label_studio_csv_with_several_questions(make_project):
    project = make_project(2)
    (path := project.folder / "export.csv").write_text(
        "annotation_id,annotator,colour,id,size,text,why\n"
        f'1,7,red,5,big,{make_color_text(0)},"{{""text"":[""One."",""Two.""]}}"\n2,8,,5,small,{make_color_text(0)},\n'
    )
    assert project.add_votes(path, columns={"label": "colour"}).new == 1
    assert export_rows_by_id(project, votes_only=True)["0"]["explanations"][0]["text"] == "One. Two."


AMBIGUOUS_NAMES = ["007", "0", "1.0", "true", "NA", "None"]


@pytest.mark.parametrize("suffix", [".csv", ".jsonl", ".parquet"])
def test_ambiguous_ids_and_labels_round_trip_through_export(make_project, suffix):
    projects = [make_project(task=TASK | {"labels": AMBIGUOUS_NAMES}) for _ in range(2)]
    for project in projects:
        project.add({"id": name, "text": f"text {name}"} for name in AMBIGUOUS_NAMES)
    add_votes(projects[0], [(name, name, name) for name in AMBIGUOUS_NAMES])
    projects[0].export(path := projects[0].folder / f"single{suffix}", single_votes=True)
    projects[1].add_votes(path)
    assert export_vote_counts(projects[1]) == [{name: 1} for name in AMBIGUOUS_NAMES]


@pytest.mark.parametrize(
    "content",
    [
        'id,votes\n007,"{""Red"": 2, ""blue"": 1}"\n',
        "A title\r\n\r\nID; Red ;GREEN;blue\r\n007;2;;1.0\r\n",
        "id\tvotes.red\tvotes.green\tvotes.blue\n007\t2\t0\t1\n",
    ],
)
def test_read_crowd_reads_counts_from_delimited_file(make_project, content):
    project = make_project()
    (path := project.folder / "crowd.csv").write_text(content, newline="")
    assert [(crowd_item.id, crowd_item.counts) for crowd_item in read_crowd(path, project.settings.task, {})] == [
        ("007", [2, 0, 1])
    ]
    with pytest.raises(InputError, match="none for the label 'green'"):
        list(read_crowd([{"id": 1, "red": 2}], project.settings.task, {}))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("id,item,annotator,label\n1,0,ann,red\n2,0,bo,red\n", "never repeats"),
        (
            f"item_id,text,annotator,label\n1,{make_color_text(2)},ann,red\n",
            "line 2 has the id '1', but that item has another text",
        ),
    ],
)
def test_add_votes_rejects_ambiguous_item_ids(make_project, content, message):
    project = make_project(3)
    (path := project.folder / "votes.csv").write_text(content)
    with pytest.raises(InputError, match=message):
        project.add_votes(path)


def test_add_distinguishes_title_from_header_and_rejects_columnar_json(make_project):
    project = make_project()
    (path := project.folder / "a.csv").write_text("Text, batch 2\n\nid,text\n1,Hello\n")
    project.add(path)
    assert [(item.id, item.texts) for item in project.store.items.iter_items()] == [("1", ("Hello",))]
    path.write_text("Tickets, week 1\n\nTicket;Message\n1;Hello\n")
    with pytest.raises(InputError, match="Found: Ticket, Message"):
        project.add(path)
    path.write_text("Text, batch 2\ntext,notes\nHello,none\n")
    with pytest.raises(InputError, match="could each be the header"):
        project.add(path)
    (path := project.folder / "a.json").write_text('{"text": {"0": "q", "1": "r"}}')
    with pytest.raises(InputError, match="records"):
        project.add(path)


def test_exported_votes_import_into_other_project_but_not_source_project(make_project):
    source_project, target_project = (make_project(2, task=TASK | {"labels": ["1", "0"]}) for _ in range(2))
    add_votes(source_project, [("0", "ann", "1"), ("1", "ann", "0")])
    source_project.export(source_project.folder / "set", votes_only=True)
    for _ in range(2):
        target_project.add_votes(source_project.folder / "set/votes.parquet")
    assert export_vote_counts(target_project) == export_vote_counts(source_project)
    with pytest.raises(InputError, match="own votes"):
        source_project.add_votes(source_project.folder / "set/votes.parquet")


def test_add_votes_rejects_annotator_id_that_lost_leading_zeros(make_project):
    project = make_project(1)
    add_votes(project, [("0", "007", "red"), ("0", "10", "red")])
    with pytest.raises(InputError, match="write the id the same way"):
        add_votes(project, [("0", "7", "red")])
    assert project.status().votes == 2


def test_add_votes_allows_fields_named_like_vote_columns(make_project):
    project = make_project(task=TASK | {"fields": ["source", "explanation"]})
    project.add([{"id": "a", "source": "A claim.", "explanation": "Its grounds."}])
    project.add_votes([{"source": "A claim.", "explanation": "Its grounds.", "annotator": "ann", "label": "red"}])
    project.add_votes([{"item_id": "a", "annotator": "bo", "label": "red", "explanation": "Mine.", "source": "model"}])
    assert export_rows_by_id(project, votes_only=True)["a"]["explanations"] == [
        {"label": "red", "text": "Mine.", "source": "model"}
    ]


def test_import_handles_lone_surrogates_and_pandas_na(make_project):
    import pandas as pd

    project = make_project()
    project.add(write_project_file(project, "a.jsonl", '{"id": 1, "text": "Cut \\ud83d"}'))
    vote = {"item_id": 1, "label": "red"}
    project.add_votes(
        [vote | {"annotator": 1, "explanation": "So \ud83d"}, vote | {"annotator": 2, "explanation": pd.NA}]
    )
    row = export_rows_by_id(project, votes_only=True)["1"]
    assert (row["text"], [e["text"] for e in row["explanations"]]) == ("Cut ?", ["So ?"])
    project.exclude(2)
    assert (export_vote_counts(project), project.withdraw([1])) == ([{"red": 1}], 1)


def test_add_distinguishes_single_json_object_from_nested_list(make_project):
    project = make_project()
    with pytest.raises(InputError, match="could be the rows"):
        project.add(
            write_project_file(project, "a.json", '{"id": "a", "text": "Outer.", "meta": [{"text": "Inner."}]}')
        )
    project.add(write_project_file(project, "a.json", '{"id": "a", "text": "Outer.", "meta": [{"by": "me"}]}'))
    assert list_stored_items(project) == [("a", ("Outer.",))]
