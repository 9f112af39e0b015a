"""Tests of oversized, damaged and undecodable files."""

import gzip
import json
import tracemalloc
from zipfile import ZIP_DEFLATED, ZipFile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from hjd_al.errors import InputError
from hjd_al.importers.tables import limits
from tests.importers.helpers import list_stored_items, write_project_file, write_project_workbook

SHEET_MEMBER = "xl/worksheets/sheet2.xml"


@pytest.fixture
def small_limits(monkeypatch):
    monkeypatch.setattr(limits, "CHUNK_BYTES", 256)
    monkeypatch.setattr(limits, "MAX_ROW_BYTES", 1000)
    monkeypatch.setattr(limits, "MAX_DOCUMENT_BYTES", 100_000)


def write_patched_workbook(project, member, old, new):
    """Write a workbook of one item, with `old` replaced by `new` in the XML of `member`."""
    path = write_project_workbook(project, items=[["id", "text"], [7, "Hello"]])
    with ZipFile(path) as archive:
        contents = {name: archive.read(name) for name in archive.namelist()}
    assert old in contents[member]
    contents[member] = contents[member].replace(old, new)
    with ZipFile(path, "w", ZIP_DEFLATED) as archive:
        for name, content in contents.items():
            archive.writestr(name, content)
    return path


def write_texts(project, name, texts):
    records = [{"text": text} for text in texts]
    if name.endswith(".xlsx"):
        return write_project_workbook(project, items=[["text"], *([text] for text in texts)])
    if name.endswith(".parquet"):
        pq.write_table(pa.Table.from_pylist(records), project.folder / name)
        return project.folder / name
    if name.endswith(".jsonl"):
        return write_project_file(project, name, "\n".join(map(json.dumps, records)))
    return write_project_file(project, name, records if name.endswith(".json") else "\r".join(["text", *texts]))


@pytest.mark.parametrize("name", ["a.csv.gz", "a.txt.gz", "a.jsonl.gz", "a.json.gz"])
def test_compressed_2_gb_line_is_rejected_in_constant_memory(make_project, name):
    project = make_project()
    path = write_project_file(project, name, gzip.compress(b'{"text": "') + gzip.compress(b"x" * 1_000_000) * 2000)
    project.add(
        write_project_file(project, "imports.csv", "text\nHello\n")
    )  # keeps lazy imports out of the measurement
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match="exceeds the limit of 20 MB"):
            project.add(path)
        assert tracemalloc.get_traced_memory()[1] < 10_000_000
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("name", "location"),
    [("a.csv", "line"), ("a.jsonl", "line 21"), ("a.json", "value"), ("a.xlsx", "cell"), ("a.parquet", "row 21")],
)
def test_row_limit_applies_to_each_row_and_not_to_the_file(make_project, small_limits, name, location):
    project = make_project()
    texts = [f"{index} {'x' * 900}" for index in range(20)]
    with pytest.raises(InputError, match=f"{location}.* exceeds the limit"):
        project.add(write_texts(project, name, [*texts, "x" * 1001, "last"]))
    assert list_stored_items(project) == []
    assert project.add(write_texts(project, name, texts)).new == 20


@pytest.mark.parametrize("name", ["a.json", "a.xlsx", "a.parquet"])
def test_document_limit_applies_to_formats_that_are_not_streamed(make_project, small_limits, name):
    project = make_project()
    texts = [f"{index} {'x' * 900}" for index in range(120)]
    with pytest.raises(InputError, match="MB, uncompressed"):
        project.add(write_texts(project, name, texts))
    with pytest.raises(InputError, match="MB, uncompressed"):
        project.add(write_project_file(project, "list.jsonl", json.dumps([{"text": text} for text in texts], indent=1)))
    assert project.add(write_texts(project, "a.jsonl", texts)).new == 120


def test_oversized_parquet_cell_is_rejected_from_metadata(make_project, small_limits):
    project = make_project()
    with pytest.raises(InputError, match="a cell of the column 'text' exceeds"):
        project.add(write_texts(project, "a.parquet", ["x" * 5000]))


@pytest.mark.parametrize(
    ("member", "old", "new"),
    [
        (SHEET_MEMBER, b"</sheetData>", b""),
        (SHEET_MEMBER, b"<v>7</v>", b"<v>seven</v>"),
        (SHEET_MEMBER, b't="n"><v>7', b't="s"><v>7'),
        (SHEET_MEMBER, b"<dimension", b"<<"),
        ("xl/workbook.xml", b"</sheets>", b""),
        ("xl/styles.xml", b"</fonts>", b""),
    ],
)
def test_damaged_workbook_is_rejected(make_project, member, old, new):
    project = make_project()
    with pytest.raises(InputError, match=r"book\.xlsx: .* damaged .*Save it again"):
        project.add(write_patched_workbook(project, member, old, new))
    assert list_stored_items(project) == []


def test_row_number_beyond_xlsx_limit_is_rejected(make_project, monkeypatch):
    monkeypatch.setattr("hjd_al.importers.tables.workbooks.MAX_SHEET_ROWS", 100)
    project = make_project()
    with pytest.raises(InputError, match="has over 100 rows"):
        project.add(write_patched_workbook(project, SHEET_MEMBER, b'<row r="2"', b'<row r="999999999999"'))


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_encoding_is_detected_far_into_a_single_line(make_project, encoding):
    project = make_project()
    records = [
        {"id": 1, "text": "Le service est lent et la salle est petite. " * 6000},
        {"id": 2, "text": "Un café très chaud à Genève"},
    ]
    project.add(write_project_file(project, "a.json", json.dumps(records, ensure_ascii=False).encode(encoding)))
    assert list_stored_items(project)[1] == ("2", (records[1]["text"],))


def test_undecodable_file_is_rejected(make_project):
    project = make_project()
    with pytest.raises(InputError, match=r"encoding is unknown\. Save it as UTF-8"):
        project.add(write_project_file(project, "a.csv", "text\nCafé\n".encode("utf-16")[:-1]))
