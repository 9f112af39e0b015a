"""Tests of importing items from the formats that other programs write."""

import bz2
import gzip
import json
import lzma

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hjd_al.errors import InputError
from hjd_al.util.spreadsheets import escape_formula, strip_formula_escape
from tests.conftest import add_votes, export_vote_counts, sample_crowd_votes
from tests.importers.helpers import (
    build_annotation,
    list_stored_items,
    summarize_skipped,
    write_project_file,
    write_project_workbook,
)

WESTERN_CSV = "id,text\r\n1,Crème brûlée – “so so”\r\n2,It’s £5\r\n"
WESTERN_ITEMS = {"1": "Crème brûlée – “so so”", "2": "It’s £5"}


def get_texts_by_id(project):
    return {item_id: text for item_id, (text,) in list_stored_items(project)}


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("a.csv", WESTERN_CSV.encode("cp1252"), WESTERN_ITEMS),
        ("a.txt", WESTERN_CSV.replace(",", "\t").encode("utf-16"), WESTERN_ITEMS),
        ("a.csv", "id,text\n1,このケトルは音が大きい\n".encode("cp932"), {"1": "このケトルは音が大きい"}),
        ("a.csv.gz", gzip.compress(WESTERN_CSV.encode()), WESTERN_ITEMS),
        ("a[1].csv.bz2", bz2.compress(WESTERN_CSV.encode("cp1252")), WESTERN_ITEMS),
        ("a.jsonl.xz", lzma.compress(b'{"id": 1, "text": "x"}'), {"1": "x"}),
        ("a.tsv", 'id\ttext\n7\t"one\ntwo\tthree"\n8\tx\n', {"7": "one\ntwo\tthree", "8": "x"}),
        ("a.tsv", 'id\ttext\tnote\n7\t"No\n8\tok\tx\n9\tso"\n', {"7": '"No', "8": "ok", "9": 'so"'}),
        ("a.json", {"k1": {"text": "x", "soft": {"0": 1}}, "k2": {"text": "y"}}, {"k1": "x", "k2": "y"}),
        ("a.json", {"0": {"ID": "own", "text": "x"}}, {"own": "x"}),
        ("a.json", [{"id": 4, "data": {"text": "x"}, "annotations": [build_annotation(1, 1, "red")]}], {"4": "x"}),
        ("a.csv", "id,text\nNA,'@sam said so'\n", {"NA": "'@sam said so'"}),
        ("folder/train.csv", "id;text\n007;null\n1.50;None\n", {"007": "null", "1.50": "None"}),
    ],
    ids=lambda value: str(value)[:20],
)
def test_add_preserves_ids_and_texts_in_each_format(make_project, name, content, expected):
    project = make_project()
    path = write_project_file(project, name, content)
    result = project.add(path.parent if "/" in name else path)
    assert (get_texts_by_id(project), result.left_out) == (expected, [])


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_add_detects_encoding_from_late_non_ascii_character(make_project, encoding):
    project = make_project()
    project.add(write_project_file(project, "a.csv", f"id,text\n1,{'word ' * 100_000}\n2,Café\n".encode(encoding)))
    assert get_texts_by_id(project)["2"] == "Café"


@pytest.mark.parametrize(
    ("encoding", "text"),
    [("cp1251", "Чайник слишком громкий"), ("cp1250", "Příliš hlučná konvice"), ("cp1254", "Çok güzel değil")],
)
def test_add_detects_and_reports_windows_code_page(make_project, encoding, text):
    project = make_project()
    [note] = project.add(write_project_file(project, "a.csv", f"id,text\n1,{text}\n".encode(encoding))).notes
    assert f"read as {encoding}" in note
    assert get_texts_by_id(project) == {"1": text}


@pytest.mark.parametrize("text", ["That was a naïve thing to say", "¿Qué año? mañana", "Müller"])
def test_import_reports_assumed_encoding_with_example(make_project, text):
    project = make_project()
    content = f"item_id,text,annotator,label\n1,{text},a,red\n"
    for import_file in (project.add, project.add_votes):
        [note] = import_file(write_project_file(project, "a.csv", content.encode("cp1252"))).notes
        assert "read as cp125" in note  # cp1250 has the same byte for ü
        assert f"as in '1,{text}" in note
        assert import_file(write_project_file(project, "a.csv", content.encode("utf-8-sig"))).notes == []


@pytest.mark.parametrize("padding", range(3))
def test_add_reads_long_utf8_line_at_any_sample_boundary(make_project, padding):
    project = make_project()
    long_text = "x" * padding + "語" * 100_000
    project.add(write_project_file(project, "a.json", json.dumps([{"id": 1, "text": long_text}], ensure_ascii=False)))
    assert get_texts_by_id(project) == {"1": long_text}


def test_add_reads_one_item_per_plain_text_line(make_project):
    project = make_project()
    lines = ['"Slow", she said.', "Call, text, or write.", "text", "NA"]
    project.add(write_project_file(project, "a.txt", "\n\n".join(lines)))
    assert list(get_texts_by_id(project).values()) == lines


def test_add_treats_only_unquoted_na_as_missing(make_project):
    project = make_project()
    result = project.add(
        write_project_file(project, "a.csv", '"id","text","x"\n1,"NA",NA\n2,NA,"NA"\n3,"say ""NA""\nnow",NA\n')
    )
    assert (get_texts_by_id(project), summarize_skipped(result)) == (
        {"1": "NA", "3": 'say "NA"\nnow'},
        [(1, "row", "line 3")],
    )


def test_add_skips_and_reports_titles_and_qualtrics_headers(make_project, cli):
    project = make_project()
    columns = {"id": "ResponseId", "text": "Q2"}
    path = write_project_file(
        project, "a.csv", 'Wave 1\nResponseId,Q2\nID,Why?\n"{""ImportId"":""a""}",x\nR_a,Fine\nResponseId,Q2\n'
    )
    output = json.loads(cli("-C", project.folder, "add", path, "--map", "id=ResponseId", "--map", "text=Q2", "--json"))
    assert [skipped["places"] for skipped in output["left_out"]] == [["line 1"], ["line 3", "line 4"], ["line 6"]]
    project.add(
        write_project_workbook(project, a=[["ResponseId", "Q2"], ["Response ID", "Why?"], ["R_b", "Bad"]]),
        columns=columns,
    )
    assert get_texts_by_id(project) == {"R_a": "Fine", "R_b": "Bad"}


def test_add_accepts_workbook_notes_and_line_breaks_but_not_rounded_ids(make_project):
    project = make_project()
    project.add(
        write_project_workbook(project, a=[["id", "text"], [1, "up_x000D_\ndown", None, "a note"], [10**15 - 1, "x"]])
    )
    assert get_texts_by_id(project) == {"1": "up\ndown", "999999999999999": "x"}
    for rounded_id in (1.5e18, 1234567890123450):
        with pytest.raises(InputError, match=r"a row 2 has the id .* lost digits"):
            project.add(write_project_workbook(project, a=[["id", "text"], [rounded_id, "x"]]))


@pytest.mark.parametrize(
    ("header", "ids"), [("id", "123"), ("item_id", "aab"), ("id", "aab"), ("row", "123"), ("id,item_id", None)]
)
def test_add_deduplicates_items_in_vote_table(make_project, header, ids):
    project = make_project()
    rows = zip(ids or ["1,a", "2,a", "3,b"], ["Sky,ann,blue", "Sky,bo,red", "Leaf,ann,green"], strict=True)
    path = write_project_file(project, "a.csv", "\n".join([f"{header},text,annotator,label", *map(",".join, rows)]))
    result = project.add(path)
    assert (result.rows, result.new, summarize_skipped(result), project.add_votes(path).new) == (
        2,
        2,
        [(1, "row", "line 3")],
        3,
    )
    assert export_vote_counts(project) == [{"red": 1, "blue": 1}, {"green": 1}]


def test_add_votes_rejects_row_numbers_that_created_duplicate_items(make_project):
    project = make_project()
    project.add(path := write_project_file(project, "a.csv", "id,text,who,label\n1,Sky,ann,blue\n2,Sky,bo,red\n"))
    with pytest.raises(InputError, match="may number the rows"):
        project.add_votes(path, columns={"annotator": "who"})


def test_predictions_returns_one_row_per_item(make_project, llm):
    project = make_project(6)
    add_votes(project, sample_crowd_votes(6))
    rows = [{"key": key, "text": f"Text {key}"} for key in "abab"]
    assert [row["id"] for row in project.predictions(rows, columns={"id": "key"})] == ["a", "b"]


def test_exported_csv_round_trips_texts_into_other_project(make_project):
    source_project = make_project()
    target_project = make_project()
    original_texts = ["@sam hello", "'=quoted", "'tis", "NA", "-5"]
    source_project.add({"id": f"-{n}x", "text": text} for n, text in enumerate(original_texts))
    add_votes(source_project, [(item_id, "ann", "red") for item_id in get_texts_by_id(source_project)])
    source_project.export(source_project.folder / "out.csv", votes_only=True)
    target_project.add(source_project.folder / "out.csv")
    assert get_texts_by_id(target_project) == get_texts_by_id(source_project)


@given(st.text("'=+-@ \t1.a"))
def test_formula_escape_is_reversible(cell):
    assert strip_formula_escape(escape_formula(cell)) == cell


def test_add_requires_valid_config_for_dataset_with_several(make_project):
    project = make_project()
    configs = "".join(f"- config_name: {name}\n  data_files: {name}.csv\n" for name in ("en", "de"))
    directory = write_project_file(project, "set/README.md", f"---\nconfigs:\n{configs}---\n").parent
    for name in ("en", "de"):
        write_project_file(project, f"set/{name}.csv", f"id,text\n01,{name}\n")
    for invalid_config in (None, "fr"):
        with pytest.raises(InputError, match=r"configs en, de\. Choose one with --config"):
            project.add(directory, config=invalid_config)
    project.add(directory, config="de")
    assert get_texts_by_id(project) == {"01": "de"}


def test_add_names_row_whose_stored_id_has_different_text(make_project):
    project = make_project(1)
    with pytest.raises(InputError, match="row 2 has the id '0'"):
        project.add({"id": name, "text": "New."} for name in "a0b")
