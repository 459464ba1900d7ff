import csv

import numpy as np
import pandas as pd
import pytest

from driftwell.cli.tables.files import Dialect, open_table
from driftwell.cli.tables.jobs import AdaptOptions, adapt_file, impute_file

# y = 2x + 1 exactly, and the size follows x.
ROWS = [
    [f"00{i}", f"{i + 0.5:.2f}", f"{2 * i + 2}", "small" if i < 20 else "large"] for i in range(40)
]
HOLES = [(3, 1), (30, 2), (36, 3)]


def text(gap=None, separator=",", decimal=".", above="", below="", ending="\n", quote=""):
    rows = [["code", "x", "y", "size"], *([c.replace(".", decimal) for c in row] for row in ROWS)]
    rows = [[quote + cell + quote for cell in row] for row in rows]
    for row, column in HOLES if gap is not None else ():
        rows[row + 1][column] = gap
    return (above + "".join(separator.join(row) + "\n" for row in rows) + below).replace(
        "\n", ending
    )


def impute(folder, content, draws=None, report=None, force=False, output="out.csv", **dialect):
    (folder / "in.csv").write_bytes(content.encode("utf-8", "surrogateescape"))
    return impute_file(
        folder / "in.csv", folder / output, draws, report, Dialect(**dialect), 0, force
    )


@pytest.mark.parametrize(
    "dialect",
    [
        {},
        {"separator": "\t"},
        {"separator": "|", "ending": "\r"},
        {"separator": ";", "decimal": ",", "ending": "\r\n", "above": "\N{BYTE ORDER MARK}"},
        {"above": "Survey, 2024\n\n", "below": "\nSource: made up\n"},
        {"separator": ";", "above": "Survey;;;\n;;;\n", "below": ";;;\n\n"},
        {"separator": ";", "decimal": ",", "above": "sep=;\n"},
        {"below": "Total,800,1640,\n"},
        {"ending": ",\n"},
        {"above": "Z\udcfcrich\n"},
    ],
)
@pytest.mark.parametrize("gap", ["", "NA"])
def test_the_output_is_the_input_with_its_gaps_filled(tmp_path, dialect, gap):
    assert "filled 3 cells in 40 rows" in impute(tmp_path, text(gap, **dialect))
    assert (tmp_path / "out.csv").read_bytes() == text(**dialect).encode("utf-8", "surrogateescape")


@pytest.mark.parametrize("gap", ["n/a", "NaN", "#N/A", "?", " NULL ", '""', "-999"])
def test_spellings_of_a_gap(tmp_path, gap):
    impute(tmp_path, text(gap), gaps=["-999"])
    assert (tmp_path / "out.csv").read_text() == text()


def test_a_line_of_units_is_no_row(tmp_path):
    impute(tmp_path, text("").replace("size\n", "size\n,cm,(kg),\n"))
    assert (tmp_path / "out.csv").read_text() == text().replace("size\n", "size\n,cm,(kg),\n")


def test_a_column_with_no_name_does_not_make_the_units_a_header(tmp_path):
    (tmp_path / "t").write_text("time,temp,,pressure\ns,C,F,kPa\n1,2,3,4\n5,6,7,8\n")
    table = open_table(tmp_path / "t", Dialect()).table
    assert table["pressure"].to_pylist() == [4, 8]


def test_quoted_decimal_commas(tmp_path):
    impute(tmp_path, text("", decimal=",", quote='"'))
    assert (tmp_path / "out.csv").read_text() == text(decimal=",", quote='"').replace('"62"', "62")


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (['"1,234.5"', "-", "2e3"], [1234.5, None, 2000]),
        (["1.234,5", "\N{MINUS SIGN}3", "1 000"], [1234.5, -3, 1000]),
        (["12 %", "7,5 %", "None"], [12, 7.5, None]),
        (["1.234,50-", "7,25", "3-"], [-1234.5, 7.25, -3]),
        (["0.5-", "1.5-", "2.5-"], ["0.5-", "1.5-", "2.5-"]),
        (["2-", "2", "1-"], ["2-", "2", "1-"]),
        (["None", "mild", "Mild"], ["None", "mild", "mild"]),
        (["01234", "12345", "54321"], ["01234", "12345", "54321"]),
        (["NA", "ZA", "BW", "AO", "ZM", "ZW"], ["NA", "ZA", "BW", "AO", "ZM", "ZW"]),
    ],
)
def test_how_cells_are_read(tmp_path, cells, expected):
    (tmp_path / "t").write_text("n;v\n" + "".join(f"1;{cell}\n" for cell in cells), "utf-8")
    assert open_table(tmp_path / "t", Dialect()).table["v"].to_pylist() == expected


def test_a_file_with_no_header_keeps_its_first_row(tmp_path):
    (tmp_path / "t").write_text("1.5,2\n3.5,\n4.5,7\n")
    assert open_table(tmp_path / "t", Dialect()).table.shape == (3, 2)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a;b\n1.234;1\n2.500;\n", "'1.234' in line 2, column 'a', could be read two ways"),
        (text("").replace("7.50", "7.5 kg", 1), "'7.5 kg' in line 9, column 'x', is not a number"),
        (text("").replace("large", "large,7", 1), "line 22 has 5 cells"),
        (text("").encode("utf-16").decode("utf-8", "surrogateescape"), "save it as CSV"),
        ("a b c\n1 2 3\n4 5 6\n", "name its --separator"),
        ("w\n3,6216\n4,5459\n3,8660\n", "one column with decimal commas"),
        ("a,b\n", "needs a header and a row"),
    ],
)
def test_an_unclear_file_is_refused_with_its_cause(tmp_path, content, message):
    with pytest.raises(ValueError, match=message):
        impute(tmp_path, content)
    assert [path.name for path in tmp_path.iterdir()] == ["in.csv"]


def test_no_file_is_replaced_unasked(tmp_path):
    (tmp_path / "out.csv").write_text("mine")
    with pytest.raises(ValueError, match="--force"):
        impute(tmp_path, text(""))
    assert (tmp_path / "out.csv").read_text() == "mine"
    impute(tmp_path, text(""), force=True)
    assert (tmp_path / "out.csv").read_text() == text()


def test_draws_are_numbered_and_a_report_keeps_text_as_text(tmp_path):
    content = text("").replace("size", "<script>$\\oops$").replace("large", "<b>$\\x$")
    impute(tmp_path, content, draws=2, report=tmp_path / "r.html")
    assert pd.read_csv(tmp_path / "out-2.csv").notna().all(axis=None)
    page = (tmp_path / "r.html").read_text()
    assert ("<script" in page, "&lt;script" in page, page.count("<img")) == (False, True, 3)


def test_parquet_keeps_its_types_and_index(tmp_path):
    whole = pd.DataFrame(ROWS, columns=["code", "x", "y", "size"]).set_index("code")
    whole = whole.astype({"x": "float32", "y": "Int16", "size": "category"})
    table = whole.copy()
    for row, column in HOLES:
        table.iloc[row, column - 1] = None
    table.to_parquet(tmp_path / "in.parquet")
    impute_file(tmp_path / "in.parquet", tmp_path / "out.parquet", None, None, Dialect(), 0, False)
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "out.parquet"), whole, atol=1e-3)


def test_adapt_moves_the_measurements_alone(tmp_path):
    rng = np.random.default_rng(0)
    labels, noise = np.arange(300) % 3, rng.standard_normal((2, 300))
    source = pd.DataFrame({"id": range(300), "Class": labels, "x": 6 * labels + noise[0]}).round(1)
    source.to_csv(tmp_path / "s.csv", sep=";", decimal=",", index=False)
    pd.DataFrame({"X": 6 * labels + noise[1] + 2, "z": 0}).to_csv(tmp_path / "t.csv", index=False)
    paths = (tmp_path / name for name in ("s.csv", "t.csv", "o.csv"))
    summary = adapt_file(*paths, AdaptOptions("class"), tmp_path / "r.html", Dialect(), 0, False)
    moved = pd.read_csv(tmp_path / "o.csv", sep=";", decimal=",")
    assert "columns moved: x\ncolumns kept: id, Class" in summary
    assert moved[["id", "Class"]].equals(source[["id", "Class"]])
    np.testing.assert_allclose(moved["x"], source["x"] + 2, atol=0.2)


@pytest.mark.parametrize(
    ("head", "line", "tail", "added"),
    [
        ("Survey\r\n\r\nid;x\r\n", "{};{},25\r\n", "Total;9\r\n", 'id;x;"a;b"\r\n0;0,25;0,'),
        ("id,x,note\n", "{},{}.25\n", "", "id,x,note,a;b\n0,0.25,,0."),
        ("", "{}\t{}.25\n", "", "0\t0.25\t0."),
    ],
)
def test_weights_are_added_as_a_last_column(tmp_path, head, line, tail, added):
    paths = [tmp_path / name for name in "sto"]
    for path, values in zip(
        paths, (np.arange(200) * 7 % 20, 10 + np.arange(200) * 3 % 10), strict=False
    ):
        rows = (line.format(*row) for row in enumerate(values))
        path.write_text(head + "".join(rows) + tail, newline="")
    assert "--add-weights" in adapt_file(*paths, AdaptOptions(), None, Dialect(), 0, False)
    assert paths[2].read_bytes() == paths[0].read_bytes()
    adapt_file(*paths, AdaptOptions(add_weights="a;b"), None, Dialect(), 0, True)
    assert added in paths[2].read_bytes().decode()
    assert paths[2].read_bytes().decode().endswith(tail)
    _, x, *_, weights = map(np.array, open_table(paths[2], Dialect()).table.columns)
    assert (weights[x < 8].max(), weights[x > 12].mean()) == pytest.approx((0, 2), abs=0.2)


def test_batches_and_weights_come_from_columns(tmp_path):
    x, site = np.random.default_rng(0).standard_normal(800), np.arange(800) % 2
    counts = np.where(np.arange(800) < 700, 3.0, 0)
    source = pd.DataFrame({"site": site, "x": x + 20 * site + 50 * (counts == 0), "count": counts})
    source.to_parquet(tmp_path / "s.parquet")
    pd.DataFrame({"x": x - 9 + 30 * site, "Count": 1 - site}).to_csv(tmp_path / "t", index=False)
    paths = [tmp_path / name for name in ("s.parquet", "t", "o.parquet")]
    options = AdaptOptions(batch="site", weight="count", add_weights="new")
    assert "batch 1: a change of meas" in adapt_file(*paths, options, None, Dialect(), 0, False)
    moved = pd.read_parquet(paths[2])
    np.testing.assert_allclose(moved["x"][:700], x[:700] - 9, atol=0.15)
    assert moved["new"].tolist() == moved["count"].tolist() == counts.tolist()
    with pytest.raises(ValueError, match="--add-weights needs a name"):
        adapt_file(*paths, AdaptOptions(add_weights="X"), None, Dialect(), 0, True)


@pytest.mark.parametrize(
    ("content", "rows", "skipped"),
    [
        ("k,x\naverage,1\ngood,2\npoor,3\naverage,\n", 4, ""),
        ("k,x\na,1\nb,2\nc,3\nTotal,6\nMean,2\n", 3, "5, 6"),
        ("sex,age,pay\nF,-,-\nM,3,4\nF,5,6\n", 3, ""),
        ("x,y\n1,2\n3,4\n5,6\n18\n19\n", 5, ""),
        (",2019,2020\na,1,2\nb,3,4\n", 2, ""),
        ("1.5,3750\n2.5,3800\n", 2, ""),
        (",0,1\n0,1.5,2\n1,2.5,\n", 2, ""),
        ('a,b\n1,"x\n2,y\n,y\n', 3, ""),  # a quote that never closes is text
    ],
)
def test_rows_are_told_from_other_lines_which_are_named(tmp_path, content, rows, skipped):
    (tmp_path / "t").write_text(content)
    file = open_table(tmp_path / "t", Dialect())
    assert (len(file.table), file.remark.rpartition(": ")[2].strip()) == (rows, skipped)


def test_long_numbers_codes_and_a_gap_mark_with_decimals(tmp_path):
    lines = [f"{i},{1.7e9 + 1.25 * i:.9f},{'AA' if i < 15 else 'Aa'}\n" for i in range(30)]
    impute(tmp_path, "".join(["i,t,g\n", *lines[:25], "25,-999.0,\n", *lines[26:]]), gaps=["-999"])
    row = pd.read_csv(tmp_path / "out.csv").iloc[25]
    assert (row["t"] - 1.7e9, row["g"]) == (pytest.approx(31.25, abs=0.01), "Aa")


@pytest.mark.parametrize("separator", [";", "\t"])
@pytest.mark.parametrize("header", [("w", "h"), ("Weight, kg", "Height, cm")])
def test_decimal_commas_in_every_cell(tmp_path, separator, header):
    rows = [header, ("75,2", "169,5"), ("68,6", "-1,25"), ("70,1", "180,0")]
    (tmp_path / "t").write_text("".join(separator.join(row) + "\n" for row in rows))
    found = open_table(tmp_path / "t", Dialect()).table.to_pydict()
    assert found == {header[0]: [75.2, 68.6, 70.1], header[1]: [169.5, -1.25, 180]}


@pytest.mark.parametrize("separator", [",", ";", "\t", "|"])
@pytest.mark.parametrize("label", ["Smith, J", "a;b", "Drama|War", "12,50 €", "1;2", "x\0"])
def test_other_separators_within_cells_and_titles_do_not_mislead(tmp_path, separator, label):
    with (tmp_path / "t").open("w", encoding="utf-8", newline="") as file:
        file.write("Survey, spring; 2024\n\n")
        rows = [["x", "label", "y"], *([i, label, -i] for i in range(5))]
        csv.writer(file, delimiter=separator).writerows(rows)
    assert open_table(tmp_path / "t", Dialect()).table["x"].to_pylist() == [0, 1, 2, 3, 4]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252"])
def test_a_name_is_read_in_the_files_encoding(tmp_path, encoding):
    (tmp_path / "t").write_text("Größe,€ je m²\n1,2\n3,4\n", encoding)
    assert open_table(tmp_path / "t", Dialect()).table.column_names == ["Größe", "€ je m²"]


@pytest.mark.parametrize(("word", "encoding"), [("Ѓорче", "cp1251"), ("東京、大阪", "shift_jis")])
def test_another_encoding_passes_through(tmp_path, word, encoding):
    given, wanted = (text(gap).replace("large", word).encode(encoding) for gap in ("", None))
    impute(tmp_path, given.decode("utf-8", "surrogateescape"))
    assert (tmp_path / "out.csv").read_bytes() == wanted


def test_one_column_of_decimal_commas_is_ambiguous(tmp_path):
    (tmp_path / "t").write_text("w\n75,2\n68,6\n70,1\n")
    with pytest.raises(ValueError, match="one column with decimal commas"):
        open_table(tmp_path / "t", Dialect())
    assert open_table(tmp_path / "t", Dialect(";")).table["w"].to_pylist() == [75.2, 68.6, 70.1]


def test_pandas_reads_a_parquet_column_that_has_widened(tmp_path):
    source = pd.DataFrame({"a": pd.array(np.arange(60), "Int64"), "id": 2**60 + np.arange(60)})
    source.to_parquet(tmp_path / "s.parquet")
    source.assign(a=1.37 * np.arange(60) + 50.5).to_parquet(tmp_path / "t.parquet")
    paths = (tmp_path / f"{name}.parquet" for name in "sto")
    adapt_file(*paths, AdaptOptions(), None, Dialect(), 0, False)
    moved = pd.read_parquet(tmp_path / "o.parquet")
    np.testing.assert_allclose(moved["a"], 1.37 * np.arange(60) + 50.5)
    assert moved["id"].equals(source["id"])
