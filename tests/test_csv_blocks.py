"""A CSV file is read in blocks. Where they are cut must change nothing."""

import csv
import io
import threading
import warnings
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import stagewise as sw
from stagewise.files import delimited, plain, text_blocks
from stagewise.files.formats import read_batches
from stagewise.files.reading import Options, Purpose
from stagewise.files.splitting import map_in_threads
from stagewise.files.text_blocks import Utf8Reader


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("blocks") / "table.csv"


def blocks_of(length):
    return mock.patch.multiple(text_blocks, _BLOCK_LENGTH=length, _MIN_LINES=0)


def table_or_message(path, **options):
    try:
        with warnings.catch_warnings(action="ignore"):
            table = sw.read_table(path, **options)
    except ValueError as error:
        return str(error)
    return table.schema, repr(table.to_pydict())  # as text, NaN equals itself


@settings(max_examples=300)
@given(st.text('ab"  ,,§\n', max_size=25), st.sampled_from(",§ "), st.integers(1, 30))
def test_cells_and_stray_quotes_are_those_of_pythons_strict_reader(text, separator, length):
    text = text.removesuffix("\n") + "\n"
    reading = mock.Mock(options=Options(), purpose=Purpose())
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=True)

    def rows():
        with blocks_of(length):
            blocks = delimited.read_blocks(io.StringIO(text), separator, reading)
            return [row for block in blocks for row in block.rows()]

    def filled(numbered):
        stripped = [(line, [cell.strip(" ") for cell in cells]) for line, cells in numbered]
        return [(line, cells) for line, cells in stripped if any(cells)]

    expected, line = [], 1
    try:
        for cells in reader:
            expected.append((line, cells))
            line = reader.line_num + 1
    except csv.Error:
        with pytest.raises(ValueError, match=f"Line {line} .* quote"):
            rows()
    else:
        assert filled(rows()) == filled(expected)


USUAL = [["1", "-20", "0", ""], ["0.5", "12.25", "3"], ["1.234"], ["true", "False"], ["2024-01-31"], ["x"]]
ODD = [
    *["007", "0x1F", "-07", "+3", " 4 ", "1e3", "inf", "nan", "NAN", "NA", "None", "-", "", "#REF!", "00.5"],
    *["9" * 19, "1" * 21, "9007199254740993", "2.5", "1.234", "1,5", "1", "TRUE", "word"],
    *["2024-01-31 10:00:00", "2024-01-31T10:00:00Z", "2024-01-31 10:00:00.123456789"],
]


ODD += ["0e5", "-0", "-0.0", "5.", ".5", " 1.5", "1.234e5", "1.5x", "a.b", "1e400", "0X1", "20240131", "1_0"]
COLUMN = st.tuples(
    st.sampled_from(USUAL), st.lists(st.tuples(st.integers(0, 79), st.sampled_from(ODD)), max_size=2)
)


@settings(max_examples=500)
@given(
    st.lists(COLUMN, min_size=1, max_size=3),
    st.sampled_from(";\t"),
    st.sampled_from([{}, {}, {"decimal_comma": True}, {"decimal_point": True}, {"date_format": "%Y%m%d"}]),
    st.sampled_from([(64, 2**15), (200, 20), (10_000, 2**15)]),
)
def test_the_shortcut_for_plain_columns_changes_nothing(path, recipes, separator, options, sizes):
    columns = [["k"] * 81]
    for position, (usual, odd) in enumerate(recipes):
        cells = dict(enumerate((usual * 80)[:80])) | dict(odd)
        columns.append([f"x{position}", *cells.values()])
    path.write_text("".join(separator.join(row) + "\n" for row in zip(*columns, strict=True)))
    with mock.patch.object(delimited, "_may_be_typed", return_value=False):
        expected = table_or_message(path, **options)
    length, group_cells = sizes
    with blocks_of(length), mock.patch.object(plain, "_GROUP_CELLS", group_cells):
        assert table_or_message(path, **options) == expected


def test_plain_columns_take_the_shortcut(path):
    path.write_text("a,b,c,d,e,f\n" + "1,0.5,true,2024-01-31,1,x\n" * 99 + ",NA,,,2.5,y\n")
    with blocks_of(100):
        [file] = read_batches(path, Options(), Purpose(text_columns=[]))
    types = [str(column.type) for column in file.columns.values()]
    assert types == ["int64", "double", "bool", "timestamp[us]", "double", "large_string"]


PIECES = [b"a", b"\r", b"\n", b"\r\n", *(each.encode() for each in "é東😀\ufeff")]


@settings(max_examples=500)
@given(st.lists(st.sampled_from(PIECES * 5 + [b"\xff", b"\xe6", b"\x9d"]), min_size=3), st.integers(1, 9))
def test_utf8_comes_as_pythons_decoder_gives_it(pieces, size):
    def opened():
        return io.TextIOWrapper(io.BytesIO(b"".join(pieces)), "utf-8-sig")

    reader = Utf8Reader(opened())
    chunks = iter(lambda: reader.read(size), b"")
    try:
        expected = opened().read().encode()
    except UnicodeError:
        with pytest.raises(UnicodeError):
            list(chunks)
    else:
        assert b"".join(chunks) == expected


def test_the_first_fault_in_the_file_is_the_one_that_is_named(path):
    path.write_text("a,b\n" + "1,2\n" * 300 + "1,2,3\n" + "1,2\n" * 700 + '1,"x"y\n')
    with blocks_of(1200), pytest.raises(ValueError, match=r"Line 302 .* 3 cells"):
        sw.read_table(path)


@pytest.mark.parametrize("length", [7, 100, 10_000])
def test_titles_footers_and_empty_rows_across_blocks(path, length):
    rows = [f"{row},x{',' * (row % 3)}\n" + "\n" * (row % 100 == 0) for row in range(500)]
    path.write_text("\n\nSales\n\na,b\n" + "".join(rows) + "Total,9\n\nSource: us\n,\n")
    with blocks_of(length):
        [file] = read_batches(path, Options(skip_footer=2), Purpose())
    assert file.columns["a"].to_pylist() == [str(row) for row in range(500)]
    assert file.reading.messages["empty"] == "Left out 7 empty rows."


def test_to_abandon_a_reading_waits_for_no_thread():
    may_go_on, has_gone_on = threading.Event(), threading.Event()

    def work(is_slow):
        if is_slow:
            may_go_on.wait(5)
            has_gone_on.set()

    items = map_in_threads(work, [(False,), (True,)])
    next(items)
    items.close()
    assert not has_gone_on.is_set()
    may_go_on.set()


def test_a_last_column_that_is_filled_only_in_a_later_block(path):
    path.write_text("a,b,c\n1,2,\n1,2\n" + "1,2,\n" * 500 + "1,2,3\n")
    with blocks_of(50), pytest.raises(ValueError, match=r"Line 3 .* 2 cells"):
        sw.read_table(path)


def test_long_columns_of_text_and_of_numbers_with_a_slip(path):
    words = ["NA", " Oslo", "Zu\u0308rich"]
    path.write_text("a,b\n" + "".join(f"{words[row % 3]},id {row} \n" for row in range(3000)))
    expected = {"a": [None, "Oslo", "Zürich"] * 1000, "b": [f"id {row}" for row in range(3000)]}
    assert sw.read_table(path).to_pydict() == expected
    path.write_text("a,b\n" + "".join(f"{'x' if row < 300 else row},k\n" for row in range(3000)))
    with pytest.warns(UserWarning, match="Read 'x' in 'a' as missing"):
        assert sw.read_table(path)["a"].to_pylist() == [None] * 300 + list(range(300, 3000))
    path.write_text("a,b\n" + "".join(f"{'x' if row < 2 else row},k\n" for row in range(3000)))
    with pytest.raises(ValueError, match="holds numbers"):
        sw.read_table(path)


def test_missing_values_in_a_long_column_of_tidy_text(path):
    path.write_text("a,b\n" + "Oslo,1\nNA,2\nLima,3\n,4\nLima,5\n" * 500)
    assert sw.read_table(path)["a"].to_pylist() == ["Oslo", None, "Lima", None, "Lima"] * 500
