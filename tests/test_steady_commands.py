"""`driftwell steady` and `driftwell passage`, from a problem file to what they write."""

import numpy as np
import pytest
from typer.testing import CliRunner

import driftwell as dw
from driftwell.cli.commands import app

LINE = 'title = "<b>"\nvariables = ["x"]\nnoise = 1\ninitial.at = 0\n'


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.setattr("driftwell.cli.commands.use_compile_cache", lambda: None)

    def figures(command, text, *options):
        (tmp_path / "p.toml").write_text(LINE + text)
        arguments = [command, str(tmp_path / "p.toml"), "-o", str(tmp_path), *options]
        lines = CliRunner().invoke(app, arguments, catch_exceptions=False).stdout.splitlines()
        assert (
            "&lt;b&gt;" in (page := (tmp_path / f"{command}.html").read_text()) and "<img" in page
        )
        return {line.rpartition(" = ")[0]: float(line.split()[-1]) for line in lines[1:-1]}

    return figures


def test_steady(run, tmp_path):
    figures = run("steady", 'drift = "1 - 2*x"', "--rates", "2")
    assert figures == pytest.approx({"entropy production": 0, "rate 1": 2, "rate 2": 4})
    assert dw.load(tmp_path / "steady.safetensors").density([0.5]) == pytest.approx(
        (2 / np.pi) ** 0.5
    )
    assert np.loadtxt(tmp_path / "steady-samples.csv", skiprows=1).std() == pytest.approx(0.5, 0.1)


def test_passage(run, tmp_path):
    text = 'drift = 0\nkilling = 2\n[domain]\nlow = 0\nhigh = 1\nwalls = ["No flux", "ABSORBING"]'
    figures = run("passage", text)
    assert figures["P(high wall of x)"] == pytest.approx(1 / np.cosh(2), rel=1e-6)
    table = np.genfromtxt(tmp_path / "passage-times.csv", delimiter=",", names=True)
    assert np.trapezoid(table["survival"], table["t"]) == pytest.approx(figures["mean time"], 1e-3)
    assert dw.load(tmp_path / "passage.safetensors").killed == pytest.approx(
        figures["P(killed)"], 1e-6
    )


def test_passage_to_a_wall_that_moves(run):
    text = 'drift = 0\ndomain = {high = "1 - 2*t", walls = "absorbing"}'
    with pytest.raises(ValueError, match="'t1' is missing"):
        run("passage", text)
    mean, spread, chance = run("passage", "t1 = 12\n" + text).values()
    assert (mean, spread, chance) == pytest.approx((0.5, 8**-0.5, 1), rel=1e-3)
