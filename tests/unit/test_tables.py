"""Odd, broken and swollen files: the right rows, or a message."""

import csv
import gzip
import io
import zipfile

import openpyxl
import pandas as pd
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from recency.auditing.inputs.entities import read_columns
from recency.corpus.eras import read_era
from recency.plumbing.errors import RecencyError
from recency.tables.rows import text


def rows(path):
    return read_columns(path, "entity", "cohort")


def workbook(path, change=lambda sheet: sheet):
    pd.DataFrame({"entity": ["a", "b"], "cohort": [1, 2]}).to_excel(
        whole := io.BytesIO(), index=False
    )
    with zipfile.ZipFile(whole) as old, zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as new:
        for name in old.namelist():
            new.writestr(name, change(old.read(name)) if "sheet1" in name else old.read(name))
    return path


@pytest.mark.parametrize(
    ("typed", "era"),
    [
        ("12 July 1500 BC", "15th century BC"),
        ("March 15, 44 B.C.", "1st century BC"),
        ("12 July 100 AD", "1st century"),
        ("23743", "1960s"),
        ("7306", "1920s"),
        ("1961", "1960s"),
    ],
)
def test_eras(typed, era):
    assert read_era(typed) == era


def test_stray_quotes_in_a_tsv_are_text(tmp_path):
    names = ['"Weird Al" Yankovic', '"Heat', "plain", 'a 12"', '"Quoted, whole"', '"last']
    for layout in ("{}\t{}\n", "{1}\t{0}\n"):
        lines = [layout.format(*row) for row in [("entity", "cohort"), *((n, 1) for n in names)]]
        (tmp_path / "t.tsv").write_text("".join(lines))
        assert [name for name, _ in rows(tmp_path / "t.tsv")] == [
            *names[:4],
            "Quoted, whole",
            '"last',
        ]


@given(
    st.lists(st.lists(st.text('a"\n', min_size=1, max_size=5), min_size=3, max_size=3), max_size=4)
)
@example([["\n", "a", "a"]])
def test_a_properly_quoted_tsv_reads_as_it_was_written(table):
    csv.writer(file := io.StringIO(), delimiter="\t", lineterminator="\n").writerows(table)
    found = text._parse("t", iter(io.StringIO(file.getvalue())), "\t", 0, 3, padded=False)
    assert [row for _, row in found] == table


def test_binary_strings_in_parquet(tmp_path):
    pd.DataFrame({"entity": ["Zoë".encode()], "cohort": [b"1"]}).to_parquet(tmp_path / "t.parquet")
    assert rows(tmp_path / "t.parquet") == [("Zoë", "1")]


def test_a_styled_cell_far_to_the_right_costs_nothing(tmp_path):
    book = openpyxl.load_workbook(workbook(tmp_path / "t.xlsx"))
    for row in (*range(1, 3000), 100_000):
        book.active.cell(row, 16384).number_format = "0.0"
    book.save(tmp_path / "t.xlsx")
    assert rows(tmp_path / "t.xlsx") == [("a", "1"), ("b", "2")]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda sheet: sheet[:-200], "Cannot read"),
        (lambda sheet: sheet.replace(b'r="A2"', b'r="2A"'), "Cannot read"),
        (lambda sheet: sheet.replace(b"<v>2<", b"<v>" + b"2" * 10**7 + b"<"), "unpacks to 10 MB"),
    ],
)
def test_broken_or_swollen_workbooks(tmp_path, change, message):
    with pytest.raises(RecencyError, match=message):
        rows(workbook(tmp_path / "t.xlsx", change))


@pytest.mark.parametrize(
    ("body", "message"),
    [(b"a" * 10**7, "a line is over"), ((b"," * 10**4 + b"\n") * 10**3, "empty rows or cells")],
    ids=["line", "commas"],
)
def test_swollen_text(tmp_path, body, message, monkeypatch):
    monkeypatch.setattr(text, "_MOST_FILLER", 10**6)
    (tmp_path / "t.csv.gz").write_bytes(gzip.compress(b"entity,cohort\n" + body))
    with pytest.raises(RecencyError, match=message):
        rows(tmp_path / "t.csv.gz")
