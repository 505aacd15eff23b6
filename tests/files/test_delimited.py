"""Delimited text as people save it gives the same table as a clean file."""

import csv
import gzip
import io
from datetime import date

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from keyless.errors import KeylessError
from keyless.io.files import delimited, read_file, typed

CLEAN = """\
id,town,day,spend
1,Zürich,2024-01-15,1234.5
2,Bern,2024-02-03,12.25
3,Bern,2024-03-28,
4,"Basel, Stadt",2024-12-31,-7
"""
RECORDS = {
    "id": [1, 2, 3, 4],
    "town": ["Zürich", "Bern", "Bern", "Basel, Stadt"],
    "day": [date(2024, 1, 15), date(2024, 2, 3), date(2024, 3, 28), date(2024, 12, 31)],
    "spend": [1234.5, 12.25, None, -7.0],
}
HEADER, *LINES = CLEAN.splitlines(keepends=True)
BODY = "".join(LINES)


def resaved(**dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows(csv.reader(io.StringIO(CLEAN)))
    return text.getvalue()


SAVED = {
    "clean": CLEAN,
    "semicolons": resaved(delimiter=";"),
    "decimal commas": resaved(delimiter=";").replace("1234.5", "1.234,5").replace("12.2", "12,2"),
    "tabs": resaved(delimiter="\t"),
    "bars": resaved(delimiter="|"),
    "spaces": resaved(delimiter=" ", quoting=csv.QUOTE_ALL),
    "all quoted": resaved(quoting=csv.QUOTE_ALL),
    "old mac": CLEAN.replace("\n", "\r"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 2),
    "no last line end": CLEAN.rstrip(),
    "sep line": "sep=;\n" + resaved(delimiter=";"),
    "space after separator": CLEAN.replace(",", ", ").replace(",  ", ", "),
    "padded": CLEAN.replace("Bern", " Bern\xa0").replace("12.25", " 12.25 ").replace("id", "id "),
    "title": "Spending, by town\n\n" + CLEAN,
    "padded title": "Spending,,,\n,,,\n" + CLEAN,
    "title with other separator": "Spending, 2024\n" + resaved(delimiter=";"),
    "export details": "Exported by,Ann\nRows,4\nDate,2024-05-01\n\n" + CLEAN,
    "comments": "# From a, b, c, d\n# To e, f, g, h\n" + CLEAN,
    "code fence": f"```csv\n{CLEAN}```\n",
    "rule": HEADER + "-,,-,kg\n--,----,---,-----\n" + BODY,
    "groups": "Who,,What,\n" + CLEAN,
    "units": HEADER + ",,,CHF\n" + BODY,
    "questions": HEADER + "Number,Where do you live?,When?,How much?\n" + BODY,
    "empty rows": HEADER + "\n" + "\n,,,\n  \n".join(LINES) + "\n\n,,,\n",
    "empty columns": "".join(f",{line},,\n" for line in CLEAN.splitlines()),
    "short row": CLEAN.replace("28,\n", "28\n"),
    "header again": HEADER + "".join(LINES[:2]) + HEADER + "".join(LINES[2:]),
    "total": CLEAN + "Total,,,1239.75\n",
    "footnotes": CLEAN + "\nFigures are provisional\nand may change\n* rounded\nSource: a, b\n",
    "row count": CLEAN + "(4 rows)\n",
    "missing word": CLEAN.replace("28,\n", "28,#N/A\n"),
    "utf-8 mark": CLEAN.encode("utf-8-sig"),
    "utf-16": resaved(delimiter="\t").encode("utf-16"),
    "windows-1252": CLEAN.encode("cp1252"),
    "gzip": gzip.compress(CLEAN.encode()),
    "gzip windows-1252": gzip.compress(CLEAN.encode("cp1252")),
}


@pytest.fixture(params=["held", "streamed"])
def read(request, tmp_path, monkeypatch):
    if request.param == "streamed":
        monkeypatch.setattr(delimited, "_HELD_BYTES", 1)
        monkeypatch.setattr(typed, "_BATCH_CELLS", 1)

    def read(content, **options):
        path = tmp_path / "a [1].csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_file(path, **options)

    return read


def columns(table):
    return table.frame.collect().to_dict(as_series=False)


@pytest.mark.parametrize("way", SAVED)
def test_a_saved_file_reads_as_the_clean_one(read, way):
    table = read(SAVED[way])
    assert columns(table) == RECORDS
    assert table.verbatim.collect().shape == (table.height, 4)


def test_skipped_rows_are_noted(read):
    notes = " ".join(read("Spending\n\n" + SAVED["total"]).notes)
    assert "'Spending'" in notes
    assert "'Total 1239.75'" in notes


def test_verbatim_cells_are_as_saved(read):
    table = read("a;b\n1,50;007\nNA; x\n")
    assert table.verbatim.collect().rows() == [("1,50", "007"), ("NA", " x")]
    assert not table.own_types


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("x\n1,5\n2,25\n", {"x": [1.5, 2.25]}),
        ("Title\n\nx\n1\n2\n", {"x": [1, 2]}),
        ("a,b\r" + "果冯竞阑,1\r" * 50, {"a": ["果冯竞阑"] * 50, "b": [1] * 50}),
        ("home town\nNew York\nBern\nRome\n", {"home town": ["New York", "Bern", "Rome"]}),
        ("id,picks\n1,a;b;c\n2,a;b;d\n", {"id": [1, 2], "picks": ["a;b;c", "a;b;d"]}),
        ('size,n\n5" disk,1\n3" disk,2\n', {"size": ['5" disk', '3" disk'], "n": [1, 2]}),
        ('a,n\n"x\ny",1\nz,2\n', {"a": ["x\ny", "z"], "n": [1, 2]}),
        (",a\n0,x\n1,y\n", {"column 1": [0, 1], "a": ["x", "y"]}),
        ('"a" "b"\n"1" 5 "x"\n"2" 6 "y"\n', {"column 1": [1, 2], "a": [5, 6], "b": ["x", "y"]}),
        ("a,a,^b$,*\n1,2,3,4\n", {"a": [1], "a (2)": [2], "(^b$)": [3], "(*)": [4]}),
        ("area,2020,2019\nx,1,2\n", {"area": ["x"], "2020": [1], "2019": [2]}),
        ("a,b,\nx,,\ny,,\n", {"a": ["x", "y"], "b": [None, None]}),
    ],
)
def test_odd_but_sound_tables(read, text, expected):
    assert columns(read(text)) == expected


@pytest.mark.parametrize("first", ["refused,f", "NA,rare", ",rare", "under 1,f"])
@pytest.mark.parametrize("last", ["refused,", "7,", ",f", "Total,f"])
def test_unusual_records_at_the_ends_are_kept(read, first, last):
    middle = "".join(f"{age},{'fm'[age % 2]}\n" for age in range(20)) + "Total,m\n"
    assert read(f"age,sex\n{first}\n{middle}{last}\n").frame.collect().height == 23


def test_a_second_header_row_completes_the_names(read):
    text = "id,Seen?,,Sex\n,Film A,Film B,Response\n" + "1,y,n,f\n2,n,y,m\n" * 5
    assert list(columns(read(text))) == ["id", "Film A", "Film B", "Sex"]


def test_what_comes_far_down_still_counts(read):
    rows = "1,1,1,,town\n" * 30_000 + '2.5,refused,01,3,"Zürich"\n'
    table = read(("a,b,c,d,e\n" + rows).encode("cp1252"))
    assert table.frame.collect()[[0, -1]].rows() == [
        (1.0, "1", "1", None, "town"),
        (2.5, "refused", "01", 3, "Zürich"),
    ]


def test_a_named_encoding_is_used(read):
    assert columns(read("имя\nИлья\n".encode("cp1251"), encoding="cp1251")) == {"имя": ["Илья"]}


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("", {}, "is empty"),
        ("\n ,\n", {}, "is empty"),
        ("a,b\n", {}, "no rows"),
        ("a,b\n1,2\n3,4,5\n6,7\n", {}, "line 3 has 3 fields"),
        ("a,b\n" + "1,2\n" * 500 + "3,4,5\n", {}, "line 502 has 3 fields"),
        ('a,b\n1,2\n3,"x\n4,5\n', {}, "line 3 opens a quote"),
        ("34,f,1.5\n41,m,2.5\n29,f,3\n", {}, "holds values, not column names"),
        ("Q,,All,Men\nLike it?,Unweighted n,900,400\n,Yes,.4,.5\n", {}, "cross-tab"),
        (gzip.compress(CLEAN.encode())[:-20], {}, "damaged"),
        (bytes(range(256)) * 4, {}, "not text"),
        ("a\né\n", {"encoding": "ascii"}, "Set encoding"),
        ("a\nb\n", {"encoding": "klingon"}, "unknown encoding"),
        ("a\nb\n", {"sheet": "x"}, "not a workbook"),
        ("a," * 50_001 + "\n1\n", {}, "limit is 50,000"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_bad_files_are_refused_by_name(read, content, options, message):
    with pytest.raises(KeylessError, match=message) as refusal:
        read(content, **options)
    assert "a [1].csv" in str(refusal.value)


WORDS = st.text('ab ,;|"\né', max_size=6).map(lambda middle: f"x{middle}y")


@given(
    st.lists(st.tuples(st.integers(-999, 999), WORDS, st.floats(-9, 9)), min_size=1, max_size=8),
    st.sampled_from(",;\t|"),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
)
def test_what_the_csv_module_writes_comes_back(tmp_path_factory, rows, separator, encoding):
    path = tmp_path_factory.getbasetemp() / "written.csv"
    with path.open("w", newline="", encoding=encoding) as file:
        writer = csv.writer(file, delimiter=separator)
        writer.writerows([("n", "word", "x"), *rows, (0, "z", 0.5)])
    assert read_file(path).frame.collect().rows()[:-1] == rows


@given(st.lists(st.sampled_from([*b'a1,;" .\t\r\n\n\x00\xe9\xff']), max_size=40).map(bytes))
def test_any_bytes_are_read_or_refused(tmp_path_factory, content):
    path = tmp_path_factory.getbasetemp() / "noise.csv"
    path.write_bytes(content)
    try:
        table = read_file(path)
    except KeylessError as refusal:
        assert "noise.csv" in str(refusal)
    else:
        assert table.frame.select(pl.len()).collect().item() == len(table.verbatim.collect()) > 0
