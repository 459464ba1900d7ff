"""What the estimators take a column to be, and what they then leave alone."""

import unicodedata

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import driftwell as dw

N, GAPS = 60, [7, 30, 44]
ROWS, RNG = np.arange(N), np.random.default_rng(0)
DAYS = pd.Timestamp("2024-01-01") + pd.to_timedelta(RNG.integers(500, size=N), "D")


def imputer(**options):
    return dw.FlowImputer(random_state=0, **options)


def adapter(**options):
    return dw.FlowAdapter(random_state=0, **options)


def patients(name, values, seed=1, gaps=()):
    weights = np.random.default_rng(seed).normal(50 + 20 * seed, 9, N).round(1)
    table = pd.DataFrame({"weight": weights, name: pd.array(values)})
    table.loc[list(gaps), name] = None
    return table


def packed(form):
    return DAYS.strftime(form).astype(int).to_numpy()


LABELS = [
    ("account_no", RNG.integers(10**4, 10**7, N)),
    ("phone", RNG.integers(10**6, 10**7, N)),
    ("postcode", RNG.choice([10115, 20095, 50667, 80331], N)),
    ("PATIENTID", RNG.integers(500, 900, N)),
    ("subject", RNG.integers(1, 12, N)),
    ("SampleNo", RNG.integers(1, 999, N)),
    ("Kundennummer", RNG.choice(10**5, N, replace=False)),
    ("Order #", RNG.integers(1, 999, N)),
    ("a", 4_006_381_333_931_000_000 + 7 * RNG.permutation(N)),
    ("b", RNG.integers(2 * 10**9, 9 * 10**9, N)),
    ("c", 501 + RNG.permutation(N)),
    ("d", 1 + ROWS // 4),
    ("e", 1_000 + 10 * ROWS),
    ("f", packed("%Y%m%d")),
    ("g", packed("%d%m%Y")),
    ("h", packed("%Y%m")),
    ("i", packed("%y%m%d")),
    ("j", (DAYS - pd.Timestamp("1899-12-30")).days.to_numpy()),
    ("timestamp", 1.7e9 + 1e6 * RNG.random(N)),
    ("epoch", 1.7e9 + 600.25 * ROWS),
    ("created_at", 1.7e12 + 1e5 * (ROWS % 7) ** 2),
    ("SITEID", 101 + ROWS**2 % 7),
]
MEASUREMENTS = [
    ("age", 20 + ROWS),
    ("v", np.sort(RNG.integers(18, 90, N))),
    ("number_of_children", RNG.poisson(2, N)),
    ("copy_number", RNG.poisson(4, N)),
    ("income", RNG.integers(10**7, 10**8, N)),
    ("w", RNG.lognormal(10, 1, N).round().astype(int)),
    ("year_of_birth", RNG.integers(1940, 2005, N)),
    ("phone", RNG.poisson(3, N)),
    ("paid", RNG.choice(10**4, N, replace=False)),
    ("uric_acid", RNG.integers(200, 420, N)),
    ("ID", RNG.normal(12, 1, N)),
]


@pytest.mark.parametrize(("name", "values"), LABELS, ids=[name for name, _ in LABELS])
def test_an_identifier_or_a_date_is_neither_filled_nor_moved(name, values):
    table = patients(name, values, gaps=GAPS)
    assert imputer().fit_transform(table).equals(table)
    source, target = patients(name, values), patients(name, values + 400, 2)
    moved = adapter().fit_transform(source, X_target=target)
    assert moved[name].equals(source[name])
    assert moved["weight"].mean() == pytest.approx(target["weight"].mean(), abs=1)


@pytest.mark.parametrize(("name", "values"), MEASUREMENTS, ids=[name for name, _ in MEASUREMENTS])
def test_a_measurement_is_filled_and_moved(name, values):
    assert imputer().fit_transform(patients(name, values, gaps=GAPS))[name].notna().all()
    moved = adapter().fit_transform(patients(name, values), X_target=patients(name, 2 * values, 2))
    assert moved[name].mean() == pytest.approx(2 * values.mean(), rel=0.05)


@pytest.mark.parametrize(
    ("name", "levels"),
    [
        ("postcode", ["SW1A 1AA", "M1 1AE"]),
        ("a", ["01067", "04109"]),
        ("b", ["Jan 2024", "May 2024"]),
    ],
)
def test_an_identifier_or_a_date_in_text_is_not_filled(name, levels):
    table = patients(name, levels * (N // 2), gaps=GAPS)
    assert imputer().fit_transform(table).equals(table)


def test_a_running_number_still_predicts_and_a_law_makes_it_a_measurement():
    table = pd.DataFrame({"k": ROWS, "y": 3 * np.sin(ROWS / 15)})
    filled = imputer().fit_transform(table.mask(np.c_[ROWS == 9, ROWS == 30]))
    assert np.isnan(filled["k"][9])
    assert filled["y"][30] == pytest.approx(table["y"][30], abs=0.5)
    line = pd.DataFrame({"k": np.where(ROWS == 9, np.nan, ROWS), "y": 2 * ROWS + 1})
    assert imputer().fit_transform(line)["k"][9] == 9


def test_a_bare_array_is_all_measurements():
    truth = np.arange(3.0 * N).reshape(N, 3)
    filled = imputer().fit_transform(np.where(np.eye(N, 3, -20), np.nan, truth))
    np.testing.assert_array_equal(filled, truth)
    np.testing.assert_allclose(adapter().fit_transform(truth, X_target=truth + 99), truth + 99)


def test_kinds_overrule_the_reading_of_an_identifier():
    source, target = patients("id", ROWS), patients("id", ROWS + 400, 2)
    moved = adapter(kinds={"id": "number", "weight": "other"}).fit_transform(
        source, X_target=target
    )
    np.testing.assert_allclose(moved.to_numpy(float), source.to_numpy(float) + np.array([0, 400]))


@pytest.mark.parametrize("library", [pd.DataFrame, pl.from_pandas, pa.table])
def test_long_integers_that_are_levels_are_not_rounded(library):
    table = library(patients("v", 2**62 + 1 + ROWS % 3, gaps=GAPS))
    filled = pa.table(imputer(kinds={"v": "category"}).fit_transform(table))
    assert {*filled["v"].to_pylist()} == {2**62 + 1, 2**62 + 2, 2**62 + 3}


def test_codes_and_parts_of_a_date_are_filled_but_not_moved():
    for name, values in ("region_code", 10 * (ROWS % 3) + 10), ("year", 2007 + ROWS % 3):
        assert {*imputer().fit_transform(patients(name, values, gaps=GAPS))[name]} == {*values}
        moved = adapter().fit_transform(patients(name, values), X_target=patients(name, values + 9))
        assert (moved[name] == values).all()


def test_the_index_in_an_arrow_table_stays():
    source, target = (patients("k", RNG.random(N) + s, s).set_index("k") for s in (1, 2))
    moved = adapter().fit_transform(pa.table(source), X_target=pa.table(target))
    assert moved.to_pandas().index.tolist() == source.index.tolist()


@pytest.mark.parametrize(
    ("values", "codes"),
    [
        (RNG.normal(70, 9, N).round(1), [-999] * 4),
        (RNG.normal(170, 9, N).round(), [9999]),
        (RNG.lognormal(10, 1, N).round(), [-99]),
        (RNG.integers(20, 80, N), [-1] * 3),
        (RNG.integers(1, 6, N), [98, 99, 99]),
        (RNG.normal(0, 9, N), [-999.9, 9999]),
        (RNG.normal(70, 9, N), [5000] * 3),
        (1 + ROWS % 5, [-9]),
        (1 + ROWS % 5, [-1] * 3),
        (1 + ROWS % 5, [9, 9]),
        (1 + ROWS % 2, [7, 9, 9]),
    ],
)
def test_a_code_for_a_gap_is_named(values, codes):
    clean, coded = patients("v", values), patients("v", np.r_[codes, values[len(codes) :]])
    message = rf"column 'v' of X\w* holds .*{codes[0]}.*kinds="
    with pytest.warns(UserWarning, match=message):
        imputer().fit(coded)
    for source, target in (coded, clean), (clean, coded):
        with pytest.raises(ValueError, match=message):
            adapter().fit(source, X_target=target)
    assert imputer(kinds={"v": "number"}).fit_transform(coded).equals(coded)


def test_a_code_stays_in_its_cell_and_sways_no_fill():
    table = patients("v", 100 + patients("v", ROWS)["weight"] + np.sin(ROWS))
    table.loc[[3, 7, 8], "weight"], table.loc[GAPS, "v"] = -999, None
    with pytest.warns(UserWarning, match="holds -999"):
        fitted = imputer().fit(table)
    clean = table.replace(-999, np.nan)
    oracle = imputer().fit(clean)
    pairs = zip(
        [fitted.transform(table), *fitted.sample(table, 2)],
        [oracle.transform(clean), *oracle.sample(clean, 2)],
        strict=True,
    )
    for found, wanted in pairs:
        assert found["weight"].equals(table["weight"])
        np.testing.assert_allclose(found["v"], wanted["v"])

    with pytest.warns(UserWarning, match="holds 9999"):
        new = fitted.transform(pd.DataFrame({"weight": [np.nan], "v": [9999]}))
    assert new.loc[0].tolist() == pytest.approx([clean["weight"].mean(), 9999], abs=2)


@pytest.mark.parametrize(
    "values",
    [
        np.r_[6654, RNG.normal(70, 9, N - 1)],
        np.r_[9999, np.geomspace(1, 6_000, N - 1).round()],
        np.r_[99, RNG.integers(18, 95, N - 1)],
        np.r_[[0] * 20, RNG.normal(500, 9, N - 20)],
        np.r_[-1, -1, RNG.integers(20, size=N - 2)],
        RNG.normal(90, 12, N).round().clip(0, 99),
        RNG.choice([49, 99, 199, 499, 999], N),
        np.resize([4.99, 9.99, 12.5, 14.99, 19.99, 24.99, 99.99], N),
        np.resize([4, 4, 5, 6, 6, 8, 8], N),
        np.r_[9, np.linspace(18, 30, N - 1)],
    ],
)
@pytest.mark.filterwarnings("error")
def test_a_true_extreme_value_is_no_code(values):
    assert imputer().fit_transform(patients("v", values, gaps=GAPS))["v"].notna().all()


def intraclass_correlation(y):
    """Of values (groups, members), by a one-way analysis of variance."""
    within = y.var(1, ddof=1).mean()
    between = y.mean(1).var(ddof=1) - within / y.shape[1]
    return between / (between + within)


@pytest.mark.parametrize(
    ("name", "level", "groups", "size"), [("clinic", "at {}".format, 40, 25), ("id", int, 400, 5)]
)
def test_many_levels_keep_their_intraclass_correlation(name, level, groups, size):
    rng = np.random.default_rng(0)
    effects, (x, noise) = rng.normal(size=(groups, 1)), rng.normal(size=(2, groups, size))
    truth, hidden = effects + noise, rng.random(x.shape) < 0.3
    y = np.where(hidden, np.nan, truth + x)
    levels = [level(group) for group in range(groups) for _ in range(size)]
    table = pd.DataFrame({name: levels, "x": x.ravel(), "y": y.ravel()})
    fitted = imputer().fit(table)
    tables = [fitted.transform(table), *fitted.sample(table, 5)]
    best, *draws = (t["y"].to_numpy().reshape(x.shape) - x for t in tables)
    found = np.mean([intraclass_correlation(draw) for draw in draws])
    assert found == pytest.approx(intraclass_correlation(truth), abs=0.05)
    # With k of a group's values seen, the best possible variance is 1 + 1 / (k + 1).
    assert (best - truth)[hidden].std() == pytest.approx((1 + 1 / (0.7 * size + 1)) ** 0.5, rel=0.1)
    stranger = pd.DataFrame({name: [level(-1)], "x": [1.0], "y": [np.nan]})
    assert fitted.transform(stranger)["y"][0] == pytest.approx(1 + truth.mean(), abs=0.4)


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("labels", [None, ROWS % 2])
def test_a_concentration_keeps_its_sign(sign, labels):
    rng = np.random.default_rng(0)
    source = sign * np.c_[rng.normal(10, 1, N) + 3 * (ROWS % 2), rng.normal(9 * (ROWS % 2), 1)]
    target = sign * np.c_[rng.lognormal(0, 1.3, N), rng.normal(9 * (ROWS % 2) + 3, 1)]
    fitted = adapter()
    moved = fitted.fit_transform(source, labels, X_target=target)
    assert (sign * moved[:, 0]).min() > 0
    assert len(set(moved[:, 0])) == N
    assert sign * fitted.transform([[sign * 0.1, 0]])[0, 0] > 0


def test_names_that_polars_reads_as_patterns_stay_text():
    x = np.linspace(0.5, 9.5, N)
    truth = pl.DataFrame({"*": x, "^a.*$": 2 * x, "ab": 3 * x})
    table = pl.DataFrame({"*": [None, *x[1:]], "^a.*$": [*(2 * x[:-1]), None], "ab": 3 * x})
    for found in imputer().fit_transform(table), adapter().fit_transform(truth, X_target=truth):
        assert found.columns == truth.columns
        np.testing.assert_allclose(found.to_numpy(), truth.to_numpy(), atol=0.02)


def test_a_summary_spells_out_an_escape_character():
    summary = imputer().fit(patients("\x1b[2Jv", RNG.random(N))).summary()
    assert ("\x1b" in summary, r"\x1b[2Jv" in summary) == (False, True)


def test_levels_that_differ_by_a_decomposed_accent_are_one():
    towns = ["Zürich", unicodedata.normalize("NFD", "Zürich"), "Bern"] * (N // 3)
    table = patients("town", towns, gaps=GAPS)
    fitted = imputer().fit(table)
    assert "category (2 levels)" in fitted.summary()
    assert fitted.transform(table).mask(table.isna()).equals(table)
