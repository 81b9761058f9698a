"""No row of a table is lost or invented, in any format."""

import csv
import gzip
import io
import zipfile

import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from table_reading import receive, written

from shardwise import InputError, limits
from shardwise.io.tables import delimited, excel
from shardwise.io.text import read_text

ROWS = {"x": [1.5, 2.5, 7.0], "y": [1, 2, 4]}
READ = {
    "comments": "x,y,g\n1.5,1,a\n# after lunch\n2.5,2,a\n # a, b, c\n7,4,a\n# end,,\n",
    "labels that start with #": "id,x,y,note\n#1,1.5,1\n#2,2.5,2,odd\n#3,7,4\n",
    "a quoted #": 'id,x,y\na,1.5,1\n"#2",2.5,2\nb,7,4\n',
    "# within a row": "x,id,y\n1.5,#1,1\n2.5,b # c,2\n7,c,4\n",
    "a long preamble": "# x and y, in metres\n" * 1200 + "x,y\n1.5,1\n2.5,2\n7,4\n",
    "notes with numbers": "Samples,20\nRuns,3\n\nx,y\n1.5,1\n2.5,2\n7,4\n",
    "a title that fits a line": "Study of x and y\n2024 01 01 10 00\nx y\n1.5 1\n2.5 2\n7 4\n",
    "Stan": "# x = 3\nlp__,x,y\n# Step size = 0.9\n# 0.5, 0.7\n-1,1.5,1\n-2,2.5,2\n-3,7,4\n# \n",
    "ragged ends": 'x,y,n,m\n1.5,1,"a, b"\n2.5,2,,,"",\n7,4\n',
    "write.table, no quotes": "x\ty\nFiat 128\t1.5\t1\nb\t2.5\t2\na\t7\t4\n",
    "NumPy": "# made on day 3\n# x y\n1.5e+00 1\n# run 2 starts here\n2.5e+00 2\n7e+00 4\n",
    "Fortran": "  x        y\n  1.5D+00  1\n  25.d-1   2\n  0.7D1    4\n",
    "write.table": '"x" "y"\n"1" 1.5 1\n"2" 2.5 2\n"5" 7 4\n',
    "write.table, tabs": "x\ty\n1\t1.5\t1\n2\t2.5\t2\n5\t7\t4\n",
    "write.table, named rows": '"x" "y"\n"Fiat 128" 1.5 1\n"b" 2.5 2\n"a" 7 4\n',
    "write.csv": '"","x","y"\n"1",1.5,1\n"2",2.5,2\n"3",7,4\n',
    "write.csv2": '"";"x";"y"\n"1";1,5;1\n"2";2,5;2\n"3";7;4\n',
    "pandas, spaces": pd.DataFrame(ROWS, [5, 3, 9]).to_csv(sep=" "),
    "pandas, printed": pd.DataFrame(ROWS).to_string(),
    "inches": 'x,y,note\n1.5,1,5" disk\n2.5,2,3" disk\n7,4,\n',
    "spaces before quotes": 'x, note, y\n1.5, "a, b", 1\n2.5, "say ""a, "" b", 2\n7, c, 4\n',
    "line breaks, last": 'x,y,note\n1.5,1,"one, two,\n\n# three, four, five"\n2.5,2,\n7,4,\n',
    "line breaks, first": 'note,x,y\n"one\ntwo",1.5,1\n"3\n4",2.5,2\n,7,4\n',
    "a line break in the header": 'x,y,"odd\nnotes"\n1.5,1,\n2.5,2,\n7,4,\n',
    "total as a label": "kind,x,y\ntotal,1.5,1\npartial,2.5,2\ntotal,7,4\n",
}
GOOD = "id,x,y,note\na,1.5,1,ok\nb,2.5,2,ok\nc,7,4,ok\n"
REFUSED = {
    "an open quote": (GOOD.replace("2,ok", '2,"about'), "line 3: a quote opens here and is not"),
    "an open quote, last": (GOOD.replace("4,ok", '4,"about'), "line 4: a quote opens"),
    "ditto marks": (GOOD.replace("1,ok", "1,no").replace("ok", '"'), "line 3.*closes on line 4"),
    "ditto marks, first": ('id,x,y\na,1,1\n",2,2\n",3,3\n', "line 3.*closes on line 4"),
    "ditto marks, side by side": ('a,b,x,y,n\n1,1,2,3,4\n",",5,6,7\n', "line 3: a quote joins"),
    "two stray quotes": (GOOD.replace("1,ok", '1,"a').replace("4,ok", '4,b"'), "line 2.*line 4"),
    "quotes around gaps": ('x,y,a,b,c,n\n1,2,3,4,5,"p\n3,5,,NA,,q"\n', "line 2.*on line 3"),
    "a quote in the header": ('x,y,"n\n1,2,a\n3,5,b"\n4,6,c\n', "line 1: a quote opens"),
    "a remark after a row": ("x y\n1 2 # odd\n3 5\n", "line 2: 4 values under a header of 2"),
    "a commented row": (GOOD.replace("b,", "#b,"), "line 3: this starts with '#'"),
    "a commented first row": (GOOD.replace("a,", "# a,"), "line 2: this starts with '#'"),
    "a short row with #": (GOOD.replace("b,2.5,2,ok", "#2,2.5,2"), "line 3: this starts with '#'"),
    "a row of errors": ("x,y\n1,2\n#N/A,#N/A\n3,5\n", "line 3, column 'x': the value is #N/A"),
    "a wider table": ("x,y\n1,1\n2,2\n3,3\n\nSummary\nx,y,n\n2,2,3\n", "line [67].*second table"),
    "numbers only in the second": ("x,y\na,yes\nb,no\n\nx,y,n\na,1,1\n", "line [56].*second table"),
    "the header again": (GOOD + GOOD, "line 5.*second table"),
    "another header": (GOOD + "\ngroup,mean,n\nall,3.6,3\n", "line 6.*second table"),
    "rows above the header": ("1,2\n3,4\nx,y\n5,6\n", "line 1.*header is on line 3"),
    "a gap between spaces": ("x z y\n1 2 3\n4   6\n", "line 3: 2 values under a header of 3"),
    "unquoted decimal commas": ("x,y\n1,2,5\n2,3,5\n", "line 2: 3 values under a header of 2"),
    "after a line break": ('x,y,n\n1,2,"a\nb"\n\n3,z,\n4,5,\n', "line 5, column 'y'"),
}


@pytest.fixture(params=["one block", "small blocks"])
def blocks(request, monkeypatch):
    if request.param == "small blocks":
        monkeypatch.setattr(delimited, "_BLOCK_BYTES", 4)
        monkeypatch.setattr(delimited, "_BLOCK_BYTES_PER_COLUMN", 0)


@pytest.mark.parametrize("name", READ)
def test_every_row_is_read(name, blocks, tmp_path):
    assert receive(written(tmp_path, READ[name])).lists == ROWS


@pytest.mark.parametrize("name", REFUSED)
def test_a_doubtful_row_is_refused_with_its_line(name, blocks, tmp_path):
    text, message = REFUSED[name]
    with pytest.raises(InputError, match=f"rows.csv, {message}"):
        receive(written(tmp_path, text))


@given(
    st.lists(st.text(' \t,;|"\nab#é', max_size=8), min_size=1, max_size=8),
    st.sampled_from(",;\t|"),
)
def test_any_note_that_a_csv_writer_quotes_costs_no_row(tmp_path_factory, notes, separator):
    text = io.StringIO()
    rows = [["x", "y"], *([row + 0.5, -row] for row in range(len(notes)))]
    csv.writer(text, delimiter=separator).writerows(
        [*row, note] for row, note in zip(rows, ["note", *notes], strict=True)
    )
    found = receive(written(tmp_path_factory.mktemp("notes"), text.getvalue()))
    assert list(zip(*found.lists.values(), strict=True)) == [tuple(row) for row in rows[1:]]


@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "cp1252", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]
)
def test_an_accent_is_read_wherever_it_first_appears(encoding, tmp_path):
    text = "x,y\n" + "a,1.25\n" * 160_000 + "größe ¬½,2\n"
    path = written(tmp_path, text.encode(encoding))
    assert receive(path).binding.levels == {"x": ["a", "größe ¬½"]}
    assert read_text(path) == text


def test_two_encodings_in_one_file_are_refused(tmp_path):
    content = "x,y\né,1\n".encode() + b"a,1.25\n" * 160_000 + "é,2\n".encode("cp1252")
    with pytest.raises(InputError, match="line 160003: this is not utf-8"):
        receive(written(tmp_path, content))


WRITERS = {
    "gzip": lambda frame, path: frame.to_csv(path, compression="gzip"),
    "xlsx": lambda frame, path: frame.to_excel(path.open("wb"), startrow=2, engine="openpyxl"),
    "feather": lambda frame, path: frame.to_feather(path, chunksize=2),
    "parquet": lambda frame, path: frame.set_index("y").to_parquet(path),
}


@pytest.mark.parametrize("form", WRITERS)
def test_each_format_keeps_rows_and_types_and_is_refused_if_cut_short(form, tmp_path):
    frame = pd.DataFrame({"g": ["b", "a", "b"], "b": [True, False, True], **ROWS})
    WRITERS[form](frame, path := tmp_path / "rows.dat")
    found = receive(path, "x y b g")
    assert found.lists == ROWS | {"b": [True, False, True], "g": [1, 0, 1]}
    assert found.kinds == "fibi"
    content = path.read_bytes()
    for length in (9, len(content) // 2, len(content) - 5):
        with pytest.raises(InputError, match=r"rows\.dat: .*complete"):
            receive(written(tmp_path, content[:length], "rows.dat"))


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


def test_a_workbook_is_read_from_the_one_sheet_that_has_the_columns(tmp_path):
    path, rows = tmp_path / "a.xlsx", [["x", "y", "note"], [1.234, 1, "a\nb"], [], [2, 2], [7, 4]]
    found = receive(workbook(path, about=[["x is the dose"]], data=rows))
    assert found.lists == {"x": [1.234, 2, 7], "y": [1, 2, 4]}
    for sheets, message in [
        ({"a": rows, "b": rows}, "the sheets 'a' and 'b' both"),
        ({"a": [*rows, [10.234, 7, "Sum"]]}, "row 6.*totals"),
        ({"a": [*rows, ["1,500", 7]]}, "row 6, column 'x': '1,500' is stored as text"),
    ]:
        with pytest.raises(InputError, match=message):
            receive(workbook(path, **sheets))


def test_a_folder_of_parquet_files_is_one_table_with_its_partitions(tmp_path):
    frame = pd.DataFrame(ROWS | {"site": ["a/b", "a/b", "c"], "year": [2023, 2024, 2024]})
    frame.to_parquet(folder := tmp_path / "rows", partition_cols=["site", "year"])
    frame[:0].to_parquet(folder / "empty.parquet")
    written(folder, "", "_SUCCESS")
    found = receive(folder, "x y site year")
    assert found.lists == ROWS | {"site": [0, 0, 1], "year": [2023, 2024, 2024]}
    assert found.binding.levels == {"site": ["a/b", "c"]}
    written(folder, "x,y\n1,2\n", "more.csv")
    with pytest.raises(InputError, match=r"more\.csv: not a Parquet file"):
        receive(folder)


@pytest.mark.parametrize(("line", "pack"), [(1, bytes), (2, gzip.compress), (300_000, bytes)])
def test_a_huge_line_is_refused_wherever_it_is(line, pack, tmp_path):
    lines = [b"x,y,note", *[b"1,2,a"] * 300_000]
    lines[line - 1] += b"a" * limits.MAX_LINE_BYTES
    with pytest.raises(InputError, match=f"line {line}: longer than the limit of 16 MiB"):
        receive(written(tmp_path, pack(b"\n".join(lines))))


def test_a_line_of_millions_of_cells_is_refused_before_it_is_split(tmp_path):
    with pytest.raises(InputError, match="line 2: more than 500,000 separators"):
        receive(written(tmp_path, "x,y\n1,2" + ",1" * 2**21))


def test_a_long_cell_below_the_limit_is_read(tmp_path):
    text = f"x,y,note\n1.5,1,{'a' * 2**21}\n2.5,2,\n7,4,\n"
    assert receive(written(tmp_path, text)).lists == ROWS


def test_archives_that_hold_no_table_or_too_much_are_refused(tmp_path, monkeypatch):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("rows.csv", GOOD)
    with pytest.raises(InputError, match=r"no \.xlsx workbook"):
        receive(tmp_path / "a.zip")
    monkeypatch.setattr(excel, "MAX_UNPACKED_BYTES", 2**20)
    rows = [["x", "y"], *([row, f"{row}" + "a" * 30_000] for row in range(40))]
    with pytest.raises(InputError, match="above the limit of 1 MiB"):
        receive(workbook(tmp_path / "a.xlsx", data=rows))
