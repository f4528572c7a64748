"""Files as people save them give the values that were written, or a message that names the way out."""

import bz2
import csv
import datetime as dt
import gzip
import io
import json
import re
import warnings
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import stagewise as sw
from stagewise.data.arrow_dates import strptime

pytestmark = pytest.mark.filterwarnings("error")
ROWS = np.arange(40)
CLEAN = pd.DataFrame(
    {
        "code": [f"{row:03}" for row in ROWS],
        "city": np.resize(["Zürich", "São Paulo", "New York, NY"], 40),
        "day": pd.Timestamp("2024-01-05") + pd.to_timedelta(ROWS * 3, "D"),
        "price": np.where(ROWS == 3, np.nan, ROWS * 310.25 - 900),
        "member": ROWS % 2 == 0,
    }
)
EXPECTED = CLEAN.astype(object).where(CLEAN.notna(), None).to_dict("list")


def as_csv(**settings):
    return CLEAN.to_csv(index=False, **settings)


def as_workbook(**sheets):
    book, stream = openpyxl.Workbook(), io.BytesIO()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(stream)
    return stream.getvalue()


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("files") / "it's a table"

    def columns(content, **options):
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return sw.read_table(path, **options).to_pydict()

    return columns


GRID = [list(EXPECTED), *zip(*EXPECTED.values(), strict=True)]
RECORDS = CLEAN.to_json(orient="records", lines=True, date_format="iso")
SAME = {
    "semicolons and decimal commas": as_csv(sep=";", decimal=","),
    "bars": as_csv(sep="|", na_rep="?"),
    "quoted": as_csv(quoting=csv.QUOTE_ALL, na_rep="NA"),
    "quoted decimal commas": as_csv(decimal=","),
    "thousands": as_csv(float_format="{:,.2f}".format),
    "spaces": as_csv(sep="\t").replace("\t", " \t "),
    "a byte-order mark": as_csv(lineterminator="\r\n").encode("utf-8-sig"),
    "Excel's Unicode text": as_csv(sep="\t").encode("utf-16"),
    "UTF-16 with no mark": as_csv().encode("utf-16-le"),
    "mixed line endings": as_csv().replace("\n", "\r\n", 9).replace("\n", "\r", 3),
    "accents apart": as_csv().replace("ü", "u\u0308", 3),
    "empty rows and columns": "\n" + as_csv().replace("\n", ",,\n").replace("\n", "\n \n", 2) + ",,,,,,\n",
    "spaces before quotes": as_csv(sep="|", quoting=csv.QUOTE_ALL).replace("|", ", "),
    "gzip": gzip.compress(as_csv().encode()),
    "bzip2": bz2.compress(as_csv().encode()),
    **{
        each: as_csv(date_format=each)
        for each in [
            "%d/%m/%Y",
            "%m/%d/%y",
            "%Y/%m/%d",
            "%d-%b-%y",
            "%B %d, %Y",
            "%A, %B %d, %Y",
            "%Y-%m-%d %H:%M:%S UTC",
            "%Y年%m月%d日",
            "%d.%m.%Y 0:00",
        ]
    },
    "Parquet": CLEAN.to_parquet(),
    "Excel": as_workbook(data=[[], *([None, *row] for row in GRID)]),
    "JSON Lines": RECORDS,
    "a JSON array": json.dumps([json.loads(line) for line in RECORDS.splitlines()], indent=1),
}
WARNED = {
    "line 3 as the header": "Sales, 2024\n\n" + as_csv(sep=";", decimal=","),
    "line 4 as the header": as_workbook(data=[["Sales"], ["Exported:", dt.date(2024, 1, 1)], [], *GRID]),
    "all blank, the first on line 3": as_csv().replace("\n001", "\n,,,,\n001"),
    "sep=": "sep=;\n" + as_csv(sep=";"),
    "column 1, which has no name": CLEAN.to_csv(),
    "cp1252": as_csv().encode("cp1252"),
    "sheet 'data', not 'notes'": as_workbook(notes=[["Read me"], ["first"]], data=GRID),
    "#DIV/0!": as_csv(na_rep="#DIV/0!"),
    "#REF!": as_workbook(data=[["#REF!" if cell is None else cell for cell in row] for row in GRID]),
}


@pytest.mark.parametrize("saving", SAME)
def test_the_same_table(read, saving):
    assert read(SAME[saving]) == EXPECTED


@pytest.mark.parametrize("warning", WARNED)
def test_the_same_table_with_a_warning(read, warning):
    with pytest.warns(UserWarning, match=warning):
        assert read(WARNED[warning]) == EXPECTED


@pytest.mark.parametrize(
    ("encoding", "words"),
    [
        ("cp932", ["東京", "大阪"]),
        ("cp932", ["男", "女"]),
        ("euc_jis_2004", ["東京", "おおさか"]),
        ("cp1252", ["°C", "µg/m³", "it\u2019s"]),
        ("cp1252", ["München", "Genève", "Logroño", "Tromsø", "São"]),
        ("cp1250", ["ilość", "wartość", "sprzedaż", "płeć", "mężczyzna", "żółty"]),
        ("cp1251", ["Москва", "Казань"]),
        ("cp1252", ["£5 or €6", "Århus"]),
    ],
)
def test_an_encoding_is_found_from_a_few_words_far_down(read, encoding, words):
    cells = ["plain" * 200] * 300 + words * 20
    with pytest.warns(UserWarning, match=encoding):
        assert read("".join(f"{cell},x\n" for cell in ["a", *cells]).encode(encoding))["a"] == cells


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1.234,5", "-7"], [1234.5, -7]),
        (["1\xa0234,5", "\u22127,25"], [1234.5, -7.25]),
        (["1'234.5", "(7.25)", "3-", "+2"], [1234.5, -7.25, -3, 2]),
        (["$1,234.50", "-$7", "$-8", "($9)"], [1234.5, -7, -8, -9]),
        (["12,34,567.5", "1,234,567"], [1234567.5, 1234567]),
        (["12.3%", "100 %"], [0.123, 1]),
        (["\uff11\uff12", "-"], [12, None]),
        (["1.234", "5.678"], [1.234, 5.678]),
        (["0,125", "1,250"], [0.125, 1.25]),
        (["9007199254740993", "1"], [2**53 + 1, 1]),
        (["007", "7"], ["007", "7"]),
        (["8944500102198304826123", "1"], ["8944500102198304826123", "1"]),
        (["10²", "x"], ["10²", "x"]),
        (["None", "NA"], ["None", None]),
        (["18.00.00", "9:05", "1:05 pm"], [dt.timedelta(minutes=each) for each in (1080, 545, 785)]),
        (["1/31/2024 1:05 PM", "2/1/2024"], [dt.datetime(2024, 1, 31, 13, 5), dt.datetime(2024, 2, 1)]),
        (["1990-01", "1990-02"], [dt.datetime(1990, 1, 1), dt.datetime(1990, 2, 1)]),
    ],
)
def test_spellings(read, cells, expected):
    assert read("".join(f"{cell}\tx\n" for cell in ["a", *cells]))["a"] == expected


def test_a_date_format_of_digits_alone(read):
    assert read("a,b\n20240131,125\n", date_format="%Y%m%d") == {"a": [dt.datetime(2024, 1, 31)], "b": [125]}


def test_one_column_settles_another(read):
    table = read("a;b;c;d\n1.234;1,5;01/02/2024;13/02/2024\n")
    assert (table["a"], table["c"]) == ([1234], [dt.datetime(2024, 2, 1)])


@pytest.mark.parametrize(
    ("content", "options", "expected"),
    [
        ("a,b\n01/02/2024,x\n", {"date_format": "%m/%d/%Y"}, [dt.datetime(2024, 1, 2)]),
        ("a,b\n24/01/31,x\n", {"date_format": "%y/%m/%d"}, [dt.datetime(2024, 1, 31)]),
        ("a;b\n1.234;x\n", {"decimal_comma": True}, [1234]),
        ('a,b\n"1,234",x\n', {"decimal_point": True}, [1234]),
        ("a,b\n1.2.10,x\n", {"categorical": ["a"]}, ["1.2.10"]),
        ("b,a\nx,1\ny,2\nTotal,3\n", {"skip_footer": 1}, [1, 2]),
        ("b,a\nx,1\nSource: us\n", {"skip_footer": 1}, [1]),
        ("By,me,\na,b,c\n" + "1,2,3\n" * 20, {"skip_rows": 1}, [1] * 20),
        ("5.1,NA,x\n4.9,3,y\n", {"no_header": True}, [5.1, 4.9]),
        ("b,people,people\nb,a,c\nx,1,2\n", {"skip_rows": 1}, [1]),
        ('b\ta\n1\t"Hi" there\n', {"no_quotes": True}, ['"Hi" there']),
    ],
)
def test_the_message_names_the_option_that_settles_it(read, content, options, expected):
    with pytest.raises(ValueError, match=f"{min(options)}="):
        read(content)
    table = read(content, **options)
    assert table.get("a", table.get("0")) == expected


@pytest.mark.parametrize(
    ("content", "options", "cause"),
    [
        ('a,b\n1,"open\n2,x\n3,y\n', {}, "Line 2 .* quote"),
        ("a,b\n1,2\n1,2,3\n", {}, "Line 3 .* 3 cells"),
        ('a,b\n"x\ny",2\n\n1,2,3\n', {}, "Line 5 .* 3 cells"),
        ('a,b\n1,"say \\"x\\""\n', {}, "Line 2 .* quote"),
        ("a,b,c\n1,2\n1,2,3\n", {}, "Line 2 .* 2 cells"),
        ("a,b\n28/02/2024,x\n31/02/2024,y\n", {}, "row 2 has '31/02/2024'"),
        ("a,b\n01/31/2024,x\n", {"date_format": "%d/%m/%Y"}, "row 1 has '01/31/2024'"),
        ("a,b\n01/31/2024,x\n", {"date_format": "%Q"}, "strptime format"),
        ("a,b\n31/01/24,x\n", {"date_format": "%d/%m/%Y"}, "row 1 has '31/01/24'"),
        ("a;b\n1,5;x\n2.5;y\n", {}, "row 2 has '2.5'"),
        ("a,b\n$1,x\n€2,y\n", {}, "row 2 has '€2'"),
        ("a,b\n1%,x\n2,y\n", {}, "row 2 has '2'"),
        ("a,b\n1,2\n", {"sheet": "x"}, "does not apply"),
        ("a,b\n1,2\n", {"encoding": "klingon"}, "not known"),
        (SAME["gzip"][:-30], {}, "cut short"),
        (SAME["Excel"][:-30], {}, "not a readable workbook"),
        (SAME["Excel"], {"sheet": "Dta"}, "Did you mean 'data'"),
        ('{"a": 1}\n{"a": \n', {}, "Line 2 "),
        ("@relation r\n@attribute a {x,y}\n@data\nx\nz\n", {}, "Line 5 .* bad nominal value"),
        ("1 2:1 1:1\n", {}, "not a readable LIBSVM"),
        ("1 2000000000:1\n", {}, "too many for a dense table"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_what_is_refused(read, content, options, cause):
    with pytest.raises(ValueError, match=cause):
        read(content, **options)


def test_headers_that_are_numbers_and_missing_values_in_a_lone_column(read):
    assert read("land,2023,2024\nx,1,2\n") == {"land": ["x"], "2023": [1], "2024": [2]}
    assert read(as_workbook(data=[["land", 2023, 2024], ["x", 1, 2]]))["2024"] == [2]
    assert read('a\n1\n""\n3\n\n') == {"a": [1, None, 3]}


@pytest.mark.parametrize("separator", [",", ";"])
def test_rows_may_omit_last_cells_that_are_blank_throughout(read, separator):
    rows = [f'{day:02}/01/2012;"{day},5"' + ";" * (day < 16) for day in range(1, 29)]
    table = read("\n".join(["day;count;closed", *rows]).replace(";", separator))
    assert table["count"] == [day + 0.5 for day in range(1, 29)]
    assert table["closed"] == [None] * 28


@pytest.mark.parametrize("units", ["-,-,", ",$,-", "%,,"])
def test_a_row_of_units_is_pointed_out(read, units):
    with pytest.warns(UserWarning, match="Line 2 has no numbers .* units"):
        assert read(f"a,b,c\n{units}\n1,0,x\n2,1,y\n")["c"][1:] == ["x", "y"]
    assert read("a,b,c\nNA,,z\n1,0,x\n")["a"] == [None, 1]


def test_a_column_that_no_row_reaches_is_pointed_out(read):
    with pytest.warns(UserWarning, match="'c' is read as blank"):
        assert read("a,b,c\n1,2\n3,4\n") == {"a": [1, 3], "b": [2, 4], "c": [None, None]}


def test_thousands_beside_smaller_whole_numbers(read):
    with pytest.warns(UserWarning, match="as thousands"):
        assert read('ward,thefts\na,"1,395"\nb,477\nc,"2,210"\n')["thefts"] == [1395, 477, 2210]
        assert read('shop,profit\na,"$1,395"\nb,-$477\n')["profit"] == [1395, -477]
    with pytest.raises(ValueError, match="ambiguous"):
        read("ward;thefts\na;1,395\nb;477\n")


@pytest.mark.parametrize("cells", [["1/31/65", "2/15/72"], ["31-Jan-65", "15-Feb-64"]])
def test_a_doubtful_century_is_pointed_out(read, cells):
    with pytest.warns(UserWarning, match="is in 2065"):
        assert read("".join(f"{cell},x\n" for cell in ["a", *cells]))["a"][0] == dt.datetime(2065, 1, 31)


@pytest.mark.parametrize(
    ("cell", "date_format", "expected"),
    [
        ("31/01/2024, 13:05:01.25", "%d/%m/%Y", dt.datetime(2024, 1, 31, 13, 5, 1, 250_000)),
        ("1/31/24 1:5", "%m/%d/%y", dt.datetime(2024, 1, 31, 1, 5)),
        ("13:05:01 31/01/2024", "%T %-d/%m/%Y", dt.datetime(2024, 1, 31, 13, 5, 1)),
        ("31/01/2024 13:05 +0100", "%d/%m/%Y %H:%M %z", dt.datetime(2024, 1, 31, 12, 5, tzinfo=dt.UTC)),
        ("31-01-24 13:05+01", "%d-%m-%y %H:%M%z", dt.datetime(2024, 1, 31, 12, 5, tzinfo=dt.UTC)),
        ("Jan 31 13:05 -05 2024", "%b %d %H:%M %z %Y", dt.datetime(2024, 1, 31, 18, 5, tzinfo=dt.UTC)),
        ("Jan 31 13:05 EST 2024", "%b %d %H:%M %Z %Y", dt.datetime(2024, 1, 31, 18, 5, tzinfo=dt.UTC)),
        ("1/7/24 13:05 Europe/Oslo", "%d/%m/%y %H:%M %Z", dt.datetime(2024, 7, 1, 11, 5, tzinfo=dt.UTC)),
        ("1/7/24 13:05 GMT", "%d/%m/%y %H:%M %Z", dt.datetime(2024, 7, 1, 13, 5, tzinfo=dt.UTC)),
    ],
)
def test_date_formats_with_a_time(read, cell, date_format, expected):
    assert read(f"a\tb\n{cell}\tx\n", date_format=date_format)["a"] == [expected]


FIELDS = {
    "%Y": ["2024", "2023", "1900"],
    "%y": ["24", "68", "69"],
    "%m": ["02", "2", "04", "06", "09", "11", "12", "13"],
    "%b": ["Feb", "apr", "DEC"],
    "%d": ["01", "3", "28", "29", "30", "31"],
    "%H": ["00", "7", "23"],
    "%I": ["12", "1"],
    "%p": ["AM", "pm"],
    "%M": ["00", "59"],
    "%S": ["00", "01", "59", "60", "61"],
    "%f": ["5", "025", "123456", "1234567"],
    "%z": ["Z", "+0100", "-05:30", "+2500"],
}
DATE_FORMATS = ["%d/%m/%Y %H:%M:%S", "%m/%d/%y %I:%M %p", "%d %b %Y", "%I:%M:%S", "%Y/%m"]
DATE_FORMATS += ["%d.%m.%Y %H:%M:%S.%f", "%d-%m-%Y %H:%M %z", "%d/%m/%y %H:%M:%S.%f%z"]


@settings(max_examples=500)
@given(st.sampled_from(DATE_FORMATS), st.data())
def test_arrows_shortcut_gives_the_dates_that_python_does(date_format, data):
    first = dt.datetime(2024, 1, 15, tzinfo=dt.UTC).strftime(date_format)
    second = re.sub("%.", lambda code: data.draw(st.sampled_from(FIELDS[code[0]])), date_format)
    try:
        expected = pa.array([dt.datetime.strptime(cell, date_format) for cell in (first, second)])
    except ValueError:
        expected = None
    assert strptime(pa.array([first, second]), [date_format]) == expected


@pytest.mark.parametrize("orient", ["columns", "index", "split", "table"])
def test_a_table_in_one_json_object_is_refused(read, orient):
    with pytest.raises(ValueError, match="orient='records'"):
        read(pd.DataFrame({"a": [1, 2, 3], "y": [4, 5, 6]}).to_json(orient=orient))
    assert read('{"a": {"b": 1}, "c": {"d": 2}}') == {"a.b": [1], "c.d": [2]}


def test_a_stored_index_is_left_out(read):
    content = pd.DataFrame({"id": ["p", "q"], "x": [1, 2]}).set_index("id").to_parquet()
    with pytest.warns(UserWarning, match="'id', which is stored as the table's index"):
        assert read(content) == {"x": [1, 2]}
    assert read(content, categorical=["id"]) == {"x": [1, 2], "id": ["p", "q"]}


def with_stray_cell(place, value=" "):
    book, stream = openpyxl.Workbook(), io.BytesIO()
    for sheet in (book.active, book.create_sheet("tidy")):
        for row in (["a", "y"], [1, 2], [3, 4]):
            sheet.append(row)
    book.active[place] = value
    book.active[place].number_format = "0.00"
    book.save(stream)
    return stream.getvalue()


def with_dimension(workbook, dimension):
    stream = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(workbook)) as source, zipfile.ZipFile(stream, "w") as copy:
        for name in source.namelist():
            copy.writestr(name, re.sub(rb"<dimension [^>]*>", dimension, source.read(name)))
    return stream.getvalue()


@pytest.mark.parametrize(("place", "value"), [("Z300000", " "), ("XFD1048576", None)])
def test_a_stray_cell_that_is_near_enough_or_has_only_a_style(read, place, value):
    with pytest.warns(UserWarning, match="not 'tidy'"):
        assert read(with_stray_cell(place, value)) == {"a": [1, 3], "y": [2, 4]}


@pytest.mark.parametrize(("column", "row"), [("Z", 1048576), ("XFD", 1048576), ("XFD", 700)])
@pytest.mark.parametrize("dimension", [rb"\g<0>", b"", b'<dimension ref="A1"/>'])
def test_a_stray_cell_far_from_the_table_is_refused(read, column, row, dimension):
    content = with_dimension(with_stray_cell(f"{column}{row}", "x"), dimension)
    with pytest.raises(ValueError, match=f"column {column} and row {row}, but over 90% .* stray cell"):
        read(content)
    assert read(content, sheet="tidy") == {"a": [1, 3], "y": [2, 4]}


@pytest.mark.parametrize(
    ("start", "piece", "cause"),
    [
        (b"a,b\n", b"a", "Line 2 .* over 16 MiB, which is the limit.$"),
        (b'a,b\n1,"', b"a", "Line 2 .* over 16 MiB, which is the limit.$"),
        (b"", b"\xc3\xa9", "Line 1 .* over 16 MiB"),
        (b'a,b\n1,"open\n', b"2,x\n", "Line 2 .* over 16 MiB.* left open"),
        (b'{"a": 1}\n{"a": "', b"a", "Line 2 .* over 16 MiB"),
        (b'{"a": "', b"\xc3\xa9", "Line 1 .* over 16 MiB.* orient='records'"),
        (b"@relation r\n@attribute a string\n@data\n", b"a", "Line 4 .* over 16 MiB"),
        (b"1 1:1\n1 1:", b"1", "Line 2 .* over 16 MiB"),
    ],
)
def test_a_row_past_the_limit_is_refused(read, start, piece, cause):
    content = start + piece * (2**25 // len(piece))
    with pytest.raises(ValueError, match=cause):
        read(content)


def test_a_json_array_on_one_line_may_be_longer_than_a_row(read):
    cells = ["x" * 2**20] * 17
    assert read(json.dumps([{"a": cell} for cell in cells])) == {"a": cells}


def test_too_many_cells_in_a_row(read):
    with pytest.raises(ValueError, match="the limit is 1,048,576"):
        read("a,b\n1,2\n" + "," * 2**20 + "x\n")


def test_messages_do_not_quote_long_cells(read):
    with pytest.warns(UserWarning, match="count as different") as caught:
        read(f"a,b\n{'x' * 2000},1\n{'X' * 2000},2\n")
    with pytest.raises(ValueError, match="holds numbers") as refusal:
        read("a,b\n" + "".join(f"{row},1\n" for row in [*range(20), "x" * 2000]))
    assert max(len(str(caught[0].message)), len(str(refusal.value))) < 350


def test_a_header_alone(read):
    assert read("a;b\t;c;d\n") == {"a": [], "b\t": [], "c": [], "d": []}


def test_a_very_long_cell(read):
    assert read(f"a;b\n{'ACGT' * 10**5};1\n") == {"a": ["ACGT" * 10**5], "b": [1]}


def test_json_with_nested_mixed_and_absent_values(read):
    table = read('{"a": {"b": 1}, "n": "2.5"}\n\n{"n": 3, "tags": ["x"]}\n')
    assert table == {"a.b": [1, None], "n": [2.5, 3], "tags": [None, '["x"]']}


def test_arff(read):
    table = read(
        "% A comment\n@RELATION r\n@ATTRIBUTE\t'my size'\tINTEGER\n@attribute kind{1,'b, c'}\n"
        '@attribute note string\n@attribute day date "yyyy-MM-dd"\n@data\n'
        "2.5,'b, c',007,2024-01-02\n% Another\n?,?,?,?\n{2 x, 3 2024-01-03}\n"
    )
    assert table == {
        "my size": [2.5, None, 0],
        "kind": ["b, c", None, "1"],
        "note": ["007", None, "x"],
        "day": [dt.datetime(2024, 1, 2), None, dt.datetime(2024, 1, 3)],
    }


def test_libsvm(read):
    table = read("# A comment\n+1 qid:7 1:0.5 3:2 # Another\n-1 qid:8 2:1e3\n")
    assert table == {"label": [1, -1], "qid": [7, 8], "1": [0.5, 0], "2": [0, 1000], "3": [2, 0]}


WORDS = st.text("ab é東😀\"',;|\t\n\\", max_size=6).map(lambda text: f"w{text}w")


@given(
    st.lists(st.tuples(WORDS, st.floats(allow_nan=False), st.integers(-(10**15), 10**15)), min_size=1),
    st.sampled_from(",;\t|"),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_what_pandas_writes_comes_back(read, rows, separator, encoding):
    frame = pd.DataFrame([*rows, ("w", 0.5, 1)], columns=["word", "real", "whole"])
    with warnings.catch_warnings(action="ignore"):  # of words that differ only by spaces
        assert read(frame.to_csv(index=False, sep=separator).encode(encoding)) == frame.to_dict("list")


@pytest.mark.parametrize("saving", ["quoted", "gzip", "bzip2", "Parquet", "Excel", "JSON Lines"])
def test_a_damaged_file_gives_a_table_or_a_message(read, saving):
    content, rng, refused = SAME[saving], np.random.default_rng(0), 0
    for _ in range(15):
        damaged = np.frombuffer(content.encode() if isinstance(content, str) else content, np.uint8).copy()
        damaged[rng.integers(len(damaged), size=3)] = rng.integers(256, size=3)
        try:
            with warnings.catch_warnings(action="ignore"):
                assert read(damaged.tobytes())
        except ValueError as error:
            assert "a table" in str(error) or "Column" in str(error)
            refused += 1
    assert refused


def test_a_few_polish_names_tell_their_encoding(tmp_path):
    towns = ["Łódź", "Gdańsk", "Wrocław", "Białystok", "Częstochowa", "Poznań", "Toruń", "Świnoujście"]
    lines = ["town,y", *(f"{town},{number}" for number, town in enumerate(towns))]
    (tmp_path / "towns.csv").write_bytes("\n".join(lines).encode("cp1250"))
    with pytest.warns(UserWarning, match="as cp1250"):
        assert sw.read_table(tmp_path / "towns.csv")["town"].to_pylist() == towns


@pytest.mark.parametrize("separator", ";\t|")
def test_commas_in_quoted_lines_are_no_separator(read, separator):
    frame = pd.DataFrame({"name": ["Doe, J"] * 30, "address": ["1 Main St, Apt 2\nSpringfield, IL"] * 30})
    assert read(frame.to_csv(index=False, sep=separator)) == frame.to_dict("list")


@pytest.mark.parametrize(("code", "day"), [("%W", 13), ("%U", 12)])
def test_a_week_is_its_first_day(read, code, day):
    assert read("a,b\n2020-15,x\n", date_format=f"%Y-{code}")["a"] == [pd.Timestamp(2020, 4, day)]


def test_one_line_of_json_lines_is_a_row(tmp_path):
    (tmp_path / "row.jsonl").write_text('{"user": {"a": 1, "b": 2}}\n')
    assert sw.read_table(tmp_path / "row.jsonl").to_pydict() == {"user.a": [1], "user.b": [2]}
