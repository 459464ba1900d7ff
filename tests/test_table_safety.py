"""The table commands lose nothing and invent nothing, and they ask where a file is unclear."""

import unicodedata

import numpy as np
import pandas as pd
import pytest

from driftwell.cli.tables.files import Dialect, open_table
from driftwell.cli.tables.jobs import AdaptOptions, adapt_file, impute_file

N = 60


def people(seed=0, **columns):
    rng = np.random.default_rng(seed)
    height = rng.normal(170 + 80 * seed, 9, N).round()
    weight = (height - 100 + rng.normal(0, 1, N)).round(1)
    return pd.DataFrame({"height": height, "weight": weight, **columns})


def with_gaps(table, column="weight", mark=np.nan):
    return table.assign(**{column: table[column].mask(table.index % 15 == 4, mark)})


def saved(table, path, **options):
    table.to_parquet(path) if path.suffix == ".parquet" else table.to_csv(
        path, index=False, **options
    )
    return path


def impute(path, output=None, report=None, **dialect):
    output = output or path.with_stem("out")
    return impute_file(path, output, None, report, Dialect(**dialect), 0, True)


def adapt(source, target, output=None, label=None, **dialect):
    output = output or source.with_stem("out")
    return adapt_file(
        source, target, output, AdaptOptions(label), None, Dialect(**dialect), 0, True
    )


def cells(path, separator=","):
    return pd.read_csv(path, dtype=str, keep_default_na=False, sep=separator)


@pytest.mark.parametrize("kinds", [{}, {"v": "category"}])
@pytest.mark.parametrize(
    ("levels", "gap"),
    [(["NA", "EU", "APAC"], ""), (["Na", "K", "Ca"], "NA"), (["Nan", "Phrae", "Tak"], "")],
)
def test_a_level_that_looks_like_a_gap_stays(tmp_path, levels, gap, kinds):
    path = saved(with_gaps(people(v=levels * 20)), tmp_path / "in.csv", na_rep=gap)
    assert "filled 4 cells" in impute(path, kinds=kinds)
    assert cells(tmp_path / "out.csv")["v"].tolist() == levels * 20


@pytest.mark.parametrize(
    ("levels", "gap"),
    [(["NA", "EU", "APAC"], "NA"), (["NA", "Europe", "Asia"], "NA"), (["n/a", "yes", "no"], "")],
)
def test_a_word_that_could_be_either_is_asked_about(tmp_path, levels, gap):
    path = saved(with_gaps(people(v=levels * 20)), tmp_path / "in.csv", na_rep=gap)
    option = f"v={levels[0]}"
    with pytest.raises(ValueError, match=f"line 2, column 'v'.*--gap {option} or --level {option}"):
        impute(path)
    assert "filled 24 cells" in impute(path, gaps=[option])
    assert "filled 4 cells" in impute(path, levels=[option])


def test_quotes_tell_a_level_from_a_gap_as_r_writes_them(tmp_path):
    (tmp_path / "t").write_text('"x","v"\n1.5,"NA"\nNA,"EU"\n2.5,NA\n')
    assert open_table(tmp_path / "t", Dialect()).table["v"].to_pylist() == ["NA", "EU", None]


def test_long_barcodes_and_other_identifiers_stay_as_they_are(tmp_path):
    paths = []
    for seed, name in enumerate(["in.csv", "target.csv"]):
        numbers = 400 * seed + np.random.default_rng(seed).permutation(N)
        table = people(
            seed,
            PATIENTID=501 + numbers,
            a=(4_006_381_333_931_000_000 + numbers).astype(str),
            b=20240101 + 10_000 * seed + numbers % 28,
            phone=[f"+4917612{number:05}" for number in numbers],
        )
        paths.append(saved(with_gaps(with_gaps(table, "a"), "phone"), tmp_path / name))
    assert "filled 0 cells" in impute(paths[0])
    assert "columns moved: height, weight\n" in adapt(*paths)
    assert cells(tmp_path / "out.csv").iloc[:, 2:].equals(cells(paths[0]).iloc[:, 2:])


@pytest.mark.parametrize("ending", [".csv", ".parquet"])
def test_a_code_is_named_with_the_option_that_mends_it(tmp_path, ending):
    truth = people(debt=np.linspace(-999, 999, N))
    path = saved(with_gaps(truth, mark=-999), tmp_path / f"in{ending}")
    with pytest.raises(ValueError, match=r"-999 in column 'weight'.*--gap weight=-999"):
        impute(path)
    with pytest.raises(ValueError, match=rf"in\{ending}.*--gap weight=-999"):
        adapt(saved(truth, tmp_path / f"source{ending}"), path)
    impute(path, gaps=["weight=-999"])
    read = pd.read_csv if ending == ".csv" else pd.read_parquet
    np.testing.assert_allclose(read(tmp_path / f"out{ending}"), truth, atol=3)


@pytest.mark.parametrize("separator", ["\t", ",", "|"])
def test_points_that_may_group_thousands_are_asked_about(tmp_path, separator):
    costs = [f"{6 * height:,.0f}".replace(",", ".") for height in people()["height"]]
    table = people(cost=costs).drop(columns="weight").astype({"height": int})
    path = saved(with_gaps(table, "cost"), tmp_path / "in.txt", sep=separator)
    with pytest.raises(ValueError, match="--decimal"):
        impute(path)
    impute(path, decimal=",")
    assert cells(tmp_path / "out.txt", separator)["cost"][4] == str(6 * table["height"][4])


def test_three_decimal_places_are_no_cause_to_ask(tmp_path):
    (tmp_path / "t").write_text("a\tb\n950.000\t12\n1.019\t1.25\n2.500\t1.125\n")
    found = open_table(tmp_path / "t", Dialect()).table.to_pydict()
    assert found == {"a": [950, 1.019, 2.5], "b": [12, 1.25, 1.125]}


@pytest.mark.parametrize("index", ["patient", None, "k"])
def test_the_index_of_a_parquet_file_is_kept(tmp_path, index):
    source, target = (
        people(seed).set_axis(pd.Index(np.arange(N) ** 2 + 9_000 * seed, name=index))
        for seed in (0, 1)
    )
    adapt(saved(source, tmp_path / "s.parquet"), saved(target, tmp_path / "t.parquet"))
    moved = pd.read_parquet(tmp_path / "out.parquet")
    pd.testing.assert_index_equal(moved.index, source.index)
    np.testing.assert_allclose(moved.mean(), target.mean(), atol=1)


def test_a_small_positive_value_is_not_written_as_zero(tmp_path):
    source = pd.DataFrame({"c": np.linspace(1, 60, N).round(1) + 0.5})
    target = pd.DataFrame({"c": np.geomspace(1e-9, 1e3, N)})
    adapt(saved(source, tmp_path / "s.csv"), saved(target, tmp_path / "t.csv"))
    assert pd.read_csv(tmp_path / "out.csv")["c"].min() > 0


@pytest.mark.parametrize("name", ["filled.xlsx", "filled.json", "filled.csv.gz", "filled.tsv"])
def test_no_output_gets_the_ending_of_another_format(tmp_path, name):
    path = saved(with_gaps(people()), tmp_path / "in.csv")
    for call in (lambda: impute(path, tmp_path / name), lambda: adapt(path, path, tmp_path / name)):
        with pytest.raises(ValueError, match=r"would misname: write to .*\.csv"):
            call()
    assert [file.name for file in tmp_path.iterdir()] == ["in.csv"]


def test_one_path_is_never_used_twice(tmp_path):
    source, target = saved(people(), tmp_path / "s.html"), saved(people(1), tmp_path / "t.html")
    before, other = (source.read_bytes(), target.read_bytes()), tmp_path / "o.html"
    with pytest.raises(ValueError, match="-o and --report both"):
        impute(source, other, tmp_path / ".." / tmp_path.name / "o.html")
    for call in (
        lambda: impute(source, source),
        lambda: impute(source, other, source),
        lambda: adapt(source, target, target),
    ):
        with pytest.raises(ValueError, match="is an input too"):
            call()
    assert (source.read_bytes(), target.read_bytes(), other.exists()) == (*before, False)


def test_a_wide_file_is_refused_from_its_start(tmp_path):
    rows = np.random.default_rng(0).random((500, 400))
    path = saved(pd.DataFrame(rows).add_prefix("c"), tmp_path / "in.csv")
    with path.open("a") as file:
        file.write("1," * 500 + "a fault that only a full reading meets\n")
    with pytest.raises(ValueError, match="400 numeric columns, and at most 300"):
        impute(path)


def test_an_escape_character_is_shown_as_text_and_kept_in_the_file(tmp_path):
    name = "\x1b[31mv"
    table = people(**{name: ["\x1b[2Ja", "b"] * 30})
    path = saved(with_gaps(table, name), tmp_path / "in.csv")
    printed = impute(path, report=tmp_path / "r.html") + (tmp_path / "r.html").read_text()
    assert name in cells(tmp_path / "out.csv")
    printed += adapt(saved(table, path), path, label=name)
    assert ("\x1b" in printed, r"\x1b[31mv" in printed) == (False, True)


def test_a_decomposed_accent_makes_no_second_level_or_name(tmp_path):
    towns = ["Zürich", unicodedata.normalize("NFD", "Zürich"), "Bern"] * 20
    assert "category (2 levels)" in impute(saved(people(town=towns), tmp_path / "in.csv"))
    assert cells(tmp_path / "out.csv")["town"].tolist() == towns
    source, target = (
        saved(people(seed).add_prefix(towns[seed]), tmp_path / f"{seed}.csv") for seed in (0, 1)
    )
    assert "columns kept: none" in adapt(source, target)


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
@pytest.mark.parametrize("separator", [",", "§"])
def test_short_rows_stray_quotes_and_other_encodings_survive(tmp_path, separator, encoding):
    lines = [f'{x / 2},{x / 4},{x / 8},5" café\0\r\n' for x in range(1, 30)]
    header = 'a,b,c,"two\nlines"\r\n'
    given, wanted = (
        "".join([header, *lines, last]).replace(",", separator).encode(encoding)
        for last in ("7.0", '7.0,3.50,1.750,5" café\0')
    )
    (tmp_path / "in.txt").write_bytes(given)
    impute(tmp_path / "in.txt", separator=separator)
    assert (tmp_path / "out.txt").read_bytes() == wanted


def german(value):
    return f"{value:,.2f}".translate(str.maketrans(",.", ".,"))


@pytest.mark.parametrize(
    ("written", "filled"),
    [
        (lambda v: f"{german(v)} €", "-1250,00 €"),
        (lambda v: f"{german(v)} EUR".replace(".", "\xa0"), "-1250,00 EUR"),
        (lambda v: f"£{v:,.2f}", "-£1250.00"),
        (lambda v: f"${v:,.2f} " if v >= 0 else f"(${-v:,.2f})", "-$1250.00"),
        (lambda v: f" ${v:,.2f} " if v > 0 else f" $({-v:,.2f})" if v else " $-   ", "-$1250.00"),
    ],
)
def test_money_as_windows_spreadsheets_save_it(tmp_path, written, filled):
    amounts = 250 * np.arange(-9, 20)
    rows = "".join(f"{v // 50};{written(v) if v != -1250 else ''}\r\n" for v in amounts)
    (path := tmp_path / "in.csv").write_text(f"Größe;b\r\n{rows}", "cp1252", newline="")
    read = open_table(path, Dialect()).table["b"].fill_null(-1250)
    assert read.to_pylist() == amounts.tolist()
    impute(path, kinds={"Größe": "whole", "b": "whole"})
    wanted = path.read_bytes().replace(b";\r", f";{filled}\r".encode("cp1252"))
    assert (tmp_path / "out.csv").read_bytes() == wanted


def test_a_mark_for_a_misspelt_column_is_refused(tmp_path):
    path = saved(with_gaps(people(), mark=0), tmp_path / "in.csv")
    with pytest.raises(ValueError, match=r"no column 'wieght'.*weight"):
        impute(path, gaps=["wieght=0"])
