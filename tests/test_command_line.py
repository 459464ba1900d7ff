import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import xarray
from hypothesis import given, settings, strategies as st

import driftwell as dw
from driftwell.cli.main import main
from driftwell.cli.problems.problem_file import read_problem

EXAMPLES = Path(__file__).parents[1] / "examples"
FORCED = """
title = "<script>alert(1)</script>"
variables = ["x"]
t1 = "pi"
diffusion = 1

[parameters]
amplitude = 1.0

[drift]
x = "-x + amplitude * sin(t)"

[initial]
mean = 0
sd = 1
"""


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs a command in this process, and returns its output or its error message."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(os, "environ", os.environ | {"XDG_CACHE_HOME": str(tmp_path / "cache")})

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["driftwell", *map(str, arguments)])
        with pytest.raises(SystemExit) as end:
            main()
        return end.value.code or capsys.readouterr().out

    return run


def run_process(folder, *arguments):
    """Runs a command as a user does, with the command's own compile cache inside `folder`."""
    command = [sys.executable, "-c", "from driftwell.cli.main import main; main()", *arguments]
    environment = {name: value for name, value in os.environ.items() if "JAX_COMP" not in name}
    environment["XDG_CACHE_HOME"] = str(folder / "cache")
    environment["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)


def read(folder, text):
    (folder / "problem.toml").write_bytes(text.encode())
    return read_problem(folder / "problem.toml")


def test_solve_writes_all_results(tmp_path):
    (tmp_path / "forced.toml").write_text(FORCED)
    result = run_process(tmp_path, "solve", "forced.toml", "-o", "a/out")
    assert (result.returncode, result.stderr) == (0, "")
    assert result.stdout.startswith("converged")
    out = tmp_path / "a/out"
    last = np.genfromtxt(out / "moments.csv", delimiter=",", names=True)[-1]
    assert (last["t"], last["mean_x"], last["var_x"]) == pytest.approx(
        (np.pi, 0.52161, 1), abs=1e-4
    )
    samples = np.genfromtxt(out / "samples.csv", delimiter=",", names=True)
    assert samples["x"][-1000:].mean() == pytest.approx(0.52161, abs=0.1)
    assert dw.load(out / "solution.safetensors").names == ("x",)
    page = (out / "report.html").read_text()
    assert page.count("data:image/png") == 3
    assert "<script" not in page
    assert len(list(out.iterdir())) == 4
    assert sys.platform != "linux" or any((tmp_path / "cache/driftwell").glob("*-cache"))


def test_a_failure_is_one_line_and_writes_nothing(tmp_path):
    (tmp_path / "bad.toml").write_text(FORCED.replace("amplitude *", "amplitud *"))
    result = run_process(tmp_path, "solve", "bad.toml")
    assert result.returncode == 1
    assert (
        result.stderr
        == "error: bad.toml: drift.x: unknown name 'amplitud': did you mean 'amplitude'?\n"
    )
    assert not (tmp_path / "out").exists()


def test_other_peoples_files_are_kept(tmp_path, run):
    (tmp_path / "forced.toml").write_text(FORCED)
    (tmp_path / "samples.csv").write_text("mine")
    assert "--force" in run("solve", "forced.toml", "-o", ".")
    assert (tmp_path / "samples.csv").read_text() == "mine"


def test_sample_writes_a_posterior(tmp_path, run):
    model, data = (EXAMPLES / f"regression.{ending}" for ending in ("py", "json"))
    assert "converged" in run("sample", model, "--data", data)
    slope = xarray.load_datatree(tmp_path / "posterior.nc")["posterior"]["slope"]
    points = json.loads(data.read_text())
    assert slope.mean() == pytest.approx(np.polyfit(points["x"], points["y"], 1)[0], abs=0.005)
    assert "--force" in run("sample", model, "--data", data)
    run("sample", model, "--data", data, "-o", "all.nc", "--all-draws", "--max-time", "600")
    assert xarray.load_datatree(tmp_path / "all.nc")["log_likelihood"].sizes["chain"] == 4
    assert "'x' is not in --data" in run("sample", model, "--force")
    (tmp_path / "m.py").write_text("def model(z=None): pass")
    assert "no argument takes" in run("sample", "m.py", "--data", data, "--force")


def test_impute_and_adapt_take_their_options(tmp_path, run):
    (tmp_path / "a").write_text(
        "x:y\n" + "".join(f"{i},5:{2 * i}\n" for i in range(9)) + "9,5:-1\n"
    )
    options = "--separator", ":", "--decimal", ","
    run("impute", "a", "-o", "b", "--gap=-1", "--kind", "Y=number", *options)
    assert (tmp_path / "b").read_text().endswith("9,5:18\n")
    assert "columns kept: y" in run("adapt", "b", "b", "-o", "c", "--keep", "y", *options)
    assert (tmp_path / "c").read_text() == (tmp_path / "b").read_text()


def test_help_does_not_load_jax():
    check = "import sys, driftwell.cli.main, driftwell.cli.commands; sys.exit('jax' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", check]).returncode == 0


@pytest.mark.parametrize(
    "variant",
    [
        "\N{BYTE ORDER MARK}" + FORCED.replace("\n", "\r\n"),
        FORCED.replace("[drift]", "[Drift]").replace("t1", "T1").replace("sd =", "SD ="),
        FORCED.replace('[drift]\nx = "-x + amplitude * sin(t)"', "").replace(
            "diffusion = 1", 'diffusion = {x = 1}\ndrift = ["sin(t) - x"]'
        ),
    ],
)
def test_spellings_of_one_problem(tmp_path, variant):
    means, _ = dw.solve(read(tmp_path, variant).equation, progress=False).moments(np.pi)
    assert means.item() == pytest.approx(0.52161, abs=1e-4)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("diffusion", "difusion", "unknown key 'difusion': did you mean 'diffusion'"),
        ("mean", "meen", "unknown key 'initial.meen'"),
        ('t1 = "pi"', "", "'t1' is missing"),
        ("\nx =", "\ny =", r"unknown variable 'y' in \[drift\]"),
        ('["x"]', '["x", "y"]', "drift gives nothing for the variable 'y'"),
        ('["x"]', '["=1+1"]', "is not a name"),
        ("amplitude =", "x =", "the name 'x' is taken"),
        ("= 1.0", "= nan", "parameters.amplitude"),
        ("= 1.0", "= 1,0", "not valid TOML.*line 8"),
        ("diffusion = 1", "diffusion = -1", "positive semi-definite"),
        ("sd = 1", "sd = -1", "initial.sd must be positive"),
        ("sd = 1", "sd = 1\ncov = 1", "exactly one of"),
        ("mean = 0", "mean = [0, 0]", "initial.mean must have one number for each"),
        ("sd = 1", "sd = 1\n[output]\nsamples = 1000000000", "output.samples must be at most"),
        ("sd = 1", "sd = 1\n[output]\ntimes = [4]", "output.times must list"),
        pytest.param("sd = 1", "#" * 2**20, "over the limit", id="too large"),
    ],
)
def test_mistakes_are_named(tmp_path, old, new, message):
    with pytest.raises(ValueError, match=message):
        read(tmp_path, FORCED.replace(old, new))


KEYS = st.from_regex(
    "variables|t1|diffusion|noise|parameters|drift|initial|domain|solver|output|equation",
    fullmatch=True,
)
INNER_KEYS = st.from_regex("x|mean|sd|kind|low|high|times|samples|tol|seed|parts", fullmatch=True)
VALUES = st.recursive(
    st.sampled_from(["1", "-1", "0.5", "nan", "1e999", "true", '"x"', '"1/0"', '""', "1979-05-27"]),
    lambda inner: st.one_of(
        st.lists(inner, max_size=2).map(lambda items: f"[{', '.join(items)}]"),
        st.dictionaries(INNER_KEYS, inner, max_size=3).map(
            lambda table: "{" + ", ".join(map(" = ".join, table.items())) + "}"
        ),
    ),
    max_leaves=4,
)


@settings(max_examples=200, deadline=None, derandomize=True)
@given(st.dictionaries(KEYS, VALUES, min_size=1, max_size=2))
def test_any_file_is_read_or_refused_with_its_name(tmp_path_factory, changes):
    sound = {"variables": '["x"]', "t1": "1", "diffusion": "1", "drift": '"-x"'}
    entries = sound | {"initial": "{mean = 0, sd = 1}"} | changes
    text = "\n".join(f"{key} = {value}" for key, value in entries.items())
    try:
        assert read(tmp_path_factory.getbasetemp(), text).equation.dim == 1
    except ValueError as error:
        assert "problem.toml" in str(error)


@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("*.toml")), ids=str)
def test_the_examples_are_read(path):
    job = read_problem(path)
    assert job.equation.dim == len(job.names)
