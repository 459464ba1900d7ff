"""`driftwell fit`, from a problem file and a table to what it writes."""

import csv
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from scipy import stats
from typer.testing import CliRunner

import driftwell as dw
from driftwell.cli.commands import app
from driftwell.cli.observations.reading import TableOptions, read_observations
from driftwell.cli.problems.problem_file import read_problem
from driftwell.cli.tables.dialect import Dialect
from driftwell.core.arrays import precise, take, to_host
from driftwell.fitting.model.parameters import ParameterLayout
from driftwell.fitting.model.traced_model import TracedModel

EXAMPLES = Path(__file__).parents[1] / "examples"
SLOW = pytest.mark.slow
SPRING = """title = "<b>"
variables = ["x"]
drift = "-rate*x"
noise = "s"
initial.at = 0
[parameters]
tau = 1
rate = "1/tau"
s = 2
c = 0
"""
WALL = """variables = ["x"]
drift = "v*c"
noise = 1
initial.at = 0
domain = {high = "a", walls = "absorbing"}
parameters = {v = 1, c = 1, a = 1.5, wait = 0.25}
fit = {free = ["v", "a"], delay = "wait", bounds = {a = [0, inf]}}
"""
FURTHER_TABLES = [
    'initial.parts = [{mean = "a", sd = 1, weight = "a"}, {mean = 1, cov = "b", weight = "1 - a"}]',
    'initial = {mean = "a", sd = "b"}\nbreakpoints = ["a"]\nkilling = "b"',
    'initial.points = ["a", 0]\ndomain = {low = "-a", high = "b + a*t", walls = "absorbing"}',
    'initial.x = {kind = "lognormal", mu = "b", sigma = "a"}',
    'initial = {log_density = "-b*x^2", around = "a"}',
]


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Gives a function that runs the command, and returns what it printed."""
    monkeypatch.setattr("driftwell.cli.commands.use_compile_cache", lambda: None)
    monkeypatch.chdir(tmp_path)

    def printed(problem, table, *options):
        Path("p.toml").write_text(problem, "utf-8")
        if isinstance(table, dict):
            pq.write_table(pa.table(table), name := "d.parquet")
        else:
            Path(name := "d.csv").write_text(table, "utf-8")
        arguments = ["fit", "p.toml", name, *options]
        return CliRunner().invoke(app, arguments, catch_exceptions=False).stdout

    return printed


@pytest.fixture
def read(run, monkeypatch):
    """Gives a function that returns the data which the command would fit."""

    class Reached(Exception):
        pass

    def stop(model, start, data, *_, **__):
        raise Reached(data)

    def data(table, *options, problem=SPRING + "[fit]\nfree = ['s']"):
        with pytest.raises(Reached) as reached:
            run(problem, table, *options)
        return reached.value.args[0]

    monkeypatch.setattr("driftwell.cli.fit_results.fit", stop)
    return data


def estimates():
    with Path("out/fit-estimates.csv").open() as file:
        return {name: list(map(float, rest)) for name, *rest in list(csv.reader(file))[1:]}


def as_csv(header, *columns):
    return "\n".join([header, *(",".join(map(str, row)) for row in zip(*columns, strict=True))])


def test_a_series_gives_the_exact_estimates_and_a_report(run):
    rng, x = np.random.default_rng(0), [0.0]
    for _ in range(200):
        x.append(rng.normal(0.6 * x[-1], 0.5))
    before, after = np.array(x[:-1]), np.array(x[1:])
    slope = before @ after / (before @ before)
    variance, tau = np.mean((after - slope * before) ** 2), -0.5 / np.log(slope)
    table = as_csv("Time,X,<i>", np.arange(201) / 2, x, ["a"] * 201)
    printed = run(SPRING, table, "--free", "tau,s", "--bound", "s=0:", "--bound", "tau=0:")

    found = estimates()
    assert found["tau"][0] == pytest.approx(tau, 1e-3)
    assert found["s"][0] == pytest.approx(np.sqrt(2 * variance / tau / (1 - slope**2)), 1e-3)
    error = np.sqrt(variance / (before @ before)) * tau**2 / 0.5 / slope
    assert found["tau"][1:] == pytest.approx([error, 1, found["s"][2]], 0.03)
    assert "201 rows as a series of 1 path" in printed and "ignored columns: '<i>'" in printed
    page = Path("out/fit.html").read_text("utf-8")
    assert "<b>" not in page and "<i>" not in page and "&lt;i&gt;" in page
    assert page.index("Converged") < page.index("standard error") < page.index("<img")
    assert page.count("fitted</mtext>") == 2

    Path("out/fit.html").write_text("mine")
    with pytest.raises(ValueError, match="--force"):
        run(SPRING, table, "--free", "s")
    assert Path("out/fit.html").read_text() == "mine"


def test_a_slip_in_the_first_spelling_of_a_wall_changes_nothing(tmp_path):
    model = read_problem(EXAMPLES / "choices.toml").model
    (table := tmp_path / "d.csv").write_text("rt,choice\n0.5,high.\n0.6,low\n0.7,high\n")
    data, _ = read_observations(table, model, [], TableOptions(Dialect(), None, {}, [], []))
    assert data.rows.wall.tolist() == [1, 0, 1]


@SLOW
def test_exit_times_with_a_condition_and_a_free_wall(run):
    c = np.repeat([1, 2], 150)
    t = stats.invgauss(1 / (2 * 1.2 * c), scale=4).rvs(random_state=0)
    printed = run(WALL, as_csv("rt,c", t + 0.25, c))
    # The log likelihood is n log a - sum((a - v c t)^2 / t) / 2, up to a constant.
    ratio = c.sum() / (c**2 @ t)
    a = np.mean((1 - ratio * c * t) ** 2 / t) ** -0.5
    assert [row[0] for row in estimates().values()] == pytest.approx([ratio * a, a], 3e-3)
    assert "sets the parameter c row by row, to 2 value" in printed


@SLOW
def test_the_example_finds_its_true_values(run):
    files = (EXAMPLES / f"choices.{ending}" for ending in ("toml", "csv"))
    assert "converged in" in run(*(file.read_text() for file in files))
    for (value, error, *_), truth in zip(estimates().values(), [6, 0.9, 0.3], strict=True):
        assert abs(value - truth) < 2 * error


@pytest.mark.parametrize(
    "text",
    [
        'initial = {low = "-a", high = "b"}\ndomain = {low = "-b", high = "3*b"}',
        *(pytest.param(text, marks=SLOW) for text in FURTHER_TABLES),
    ],
)
def test_any_number_may_follow_a_free_parameter(text, tmp_path):
    problem = 'variables = ["x"]\ndrift = "-b*x"\nnoise = "a"\nparameters = {a = %s, b = "4*a"}\n'
    models = []
    for value in (0.5, 0.4):
        (tmp_path / "p").write_text(problem % value + text)
        models.append(read_problem(tmp_path / "p", needs_t1=False).model)
    traced, stated = sde_numbers(lambda a: models[0](a=a)), sde_numbers(lambda a: models[1]())
    assert traced == pytest.approx(stated, abs=1e-6)


def sde_numbers(model):
    """Returns the walls, the breakpoints, some coefficients and the start's mean, at a = 0.4."""
    vector, layout = np.array([0.4]), ParameterLayout.of("start", {"a": 0.4})
    with precise():
        sde = take(to_host(TracedModel(model, layout, vector, {}, {})(vector)), 0)
        x, weights = sde.start.particles(np.linspace(-2, 2, 8)[:, None])
        parts = sde.walls.bounds, sde.breakpoints, *sde.coefficients(1.0, x), weights @ x
        return np.concatenate([np.ravel(part) for part in parts])


@pytest.mark.parametrize(
    ("table", "options"),
    [
        ("rt,choice,c\n0.5,low,0.1\n1.25,high,0.2\n2,censored,0.1", ""),
        ("Session 1;;\n\nRT;Choice;C\n0,5;Lower;0,1\n;;\n1,25;UPPER;0,2\n2;Censored;0,1\n", ""),
        ("t\twall\tcensored\tc\n0.5\t0.0\tno\t0.1\n1.25\t1.0\tno\t0.2\n2\tNA\tyes\t0.1", ""),
        (
            "secs,key,coh\n0.5,1,0.1\n1.25,2,0.2\n2,0,0.1",
            "--time secs --choice key --column c=coh --wall 1=low --wall 2=high --wall 0=censored",
        ),
        (
            {"rt": [0.5, 1.25, 2], "choice": [False, True, None], "c": [0.1, 0.2, 0.1]}
            | {"censored": [0, 0, 1]},
            "",
        ),
    ],
)
def test_forms_of_one_table_of_exits(read, table, options):
    data = read(table, *options.split())
    assert (data.rows.time.tolist(), data.rows.wall.tolist()) == ([0.5, 1.25, 2], [0, 1, -1])
    assert data.conditions["c"].tolist() == [0.1, 0.2, 0.1]


@pytest.mark.parametrize(
    ("table", "options", "kind", "x"),
    [
        ("t,x\n0,1\n1,-999\n2,3", "--gap -999", dw.TimeSeries, [3]),
        ("id,t,x\na,0,1\nb,0,2\na,1,3\nb,1,4", "", dw.TimeSeries, [3, 4]),
        ("t,x\n1,1.5\n1,2\n2,3", "", dw.Snapshots, [1.5, 2, 3]),
        ("t,x\n1,1.5\n2,2\n3,3", "--data snapshots", dw.Snapshots, [1.5, 2, 3]),
        ("t,x,s\n1,1.5,a\n1,2,b", "--kind s=other", dw.Snapshots, [1.5, 2]),
    ],
)
def test_the_kind_of_data(read, table, options, kind, x):
    data = read(table, *options.split())
    assert (type(data), data.rows.x.ravel().tolist()) == (kind, x)


def test_names_that_differ_in_case_keep_their_own_columns(read):
    problem = SPRING.replace('["x"]', '["x", "X"]').replace('"-rate*x"', "[0, 0]") + "T = 1"
    data = read("T,X,t,x\n5,1,0,2\n6,3,1,4", "--free", "s", problem=problem)
    assert (data.rows.x.tolist(), data.rows.time, data.conditions["T"]) == ([[4, 3]], 1, 5)
    exits = read(
        "t,wall\n1,a\n2,b", "--free=s", "--wall=a=X_low", "--wall=b=x_high", problem=problem
    )
    assert exits.rows.wall.tolist() == [2, 1]


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        ("t,x\n0,1\n1,2", "--free tao", "did you mean 'tau'"),
        ("t,x\n0,1\n1,2", "--bound s=1", "NAME=LOW:HIGH"),
        ("t,x\n0,1\n1,2", "--bound tau=0:1", "'tau', which is not free"),
        ("t,x\n0,1\n1,2", "--data exit_times", "--data must be one of"),
        ("t,x,s\n0,1,1\n1,2,1", "", "s is free, and is also the column 's'"),
        ("day,x\n0,1\n1,2", "", "no column is named 'time' .* --time COLUMN"),
        ("t,rt,choice\n1,1,0\n2,2,1", "", "'t', 'rt' could each be 'time'"),
        ("t,x,c,c\n0,1,1,2\n1,2,1,2", "", "could each be 'c'"),
        ("t,value\n1,1\n2,2", "", "--column x=COLUMN"),
        ("t,x,choice\n1,1,0\n2,2,1", "", "both positions and exits"),
        ("t,x\n0,1\n1,2\n0,1\n1,3", "", "--data snapshots .* --path"),
        ("t,x,mouse\n0,1,a\n0,2,b\n1,1,a\n1,3,b", "", "--data snapshots .* --path"),
        ("t,x\n0,1\n1,2\n1,3", "--data series", "line 4, column 't', repeats a time"),
        ("t,x,c\n0,1,1\n1,2,\n2,3,1", "", "line 3, column 'c', has no value"),
        ("t,x,c\n0,1,1\n1,2,weak\n2,3,1", "", "'weak' in line 3"),
        ("rt,choice\n1,0\n,1\n2,1", "", "line 3, column 'rt', has no value"),
        ("rt,choice\n1,0\n-1,1", "", "line 3, column 'rt', must be positive"),
        ("rt,choice\n1,0\n2,\n3,1", "", "line 3, column 'choice', has no value"),
        ("rt,choice\n1,1\n2,-1", "", "line 3, column 'choice', has '-1'"),
        ("rt,choice\n1,1\n2,0", "--wall 1=low", "has '0'"),
        ("rt,choice,who\n1,1,a\n2,0,b", "--path who", "--path COLUMN has no use"),
        ({"t": [0.0, None], "x": [1, 2]}, "", "row 2, column 't', has no value"),
        ({"t": np.arange(2).astype("M8[s]"), "x": [1, 2]}, "", "must hold numbers"),
    ],
)
def test_faults_are_named_and_nothing_is_written(run, table, options, message):
    with pytest.raises(ValueError, match=message):
        run(SPRING + "[fit]\nfree = ['s']", table, *options.split())
    assert not Path("out").exists()


@pytest.mark.parametrize(
    ("fit", "message"),
    [
        ("", "--free a,b"),
        ("free = 'tau'", "fit.free must be a list"),
        ("bounds = {s = 0}", "fit.bounds.s must be a pair"),
        ("free = ['tau']\ndelay = 'rate'", "in which tau varies"),
        ("free = ['s']\nlapse = 'c'", "in which c varies"),
    ],
)
def test_faults_of_the_fit_table(run, fit, message):
    with pytest.raises(ValueError, match=message):
        run(f"{SPRING}[fit]\n{fit}", "rt,c\n1,0\n2,0.5")


def test_an_equation_that_is_no_sde_is_refused(run):
    problem = 'equation = "porous_medium"\nm = "k"\nvariables = ["x"]\nparameters.k = 2\n'
    with pytest.raises(ValueError, match="a fit needs an SDE"):
        run(problem + "initial = {mean = 0, sd = 1}", "t,x\n0,1\n1,2", "--free", "k")


def test_an_input_is_never_replaced(run):
    Path("out").mkdir()
    Path("out/fit-estimates.csv").symlink_to("../d.csv")
    with pytest.raises(ValueError, match="is an input too"):
        run(SPRING, "t,x\n0,1\n1,2", "--free", "s", "--force")
