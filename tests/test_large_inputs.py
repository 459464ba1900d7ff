"""Large inputs, each in a process of its own whose peak memory is read."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


def figure_and_peak_gib(script):
    start = "import numpy as np, driftwell as dw\nrng = np.random.default_rng(0)\n"
    end = '\nprint(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])'
    figure, peak = subprocess.check_output([sys.executable, "-c", start + script + end]).split()
    return float(figure), float(peak) / 2**20


@pytest.mark.slow
def test_transport_of_100_000_rows_of_50():
    error, peak = figure_and_peak_gib("""
source, target = rng.standard_normal((2, 100_000, 50))
print(np.abs(dw.transport(source, target + 1).particles - source - 1).mean())""")
    assert error < 0.01
    assert peak < 2


@pytest.mark.slow
def test_imputation_of_150_000_rows_of_10():
    error, peak = figure_and_peak_gib("""
truth = rng.standard_normal((150_000, 1)) + rng.standard_normal((150_000, 10))
hidden = rng.random(truth.shape) < 0.2
filled = dw.FlowImputer(random_state=0).fit_transform(np.where(hidden, np.nan, truth))
print(np.sqrt(((filled - truth)[hidden] ** 2).mean()))""")
    # With k cells seen, the best possible variance is 1 + 1 / (k + 1).
    assert error == pytest.approx(1.0606, rel=0.01)
    assert peak < 2


@pytest.mark.slow
def test_a_million_queries():
    error, peak = figure_and_peak_gib(f"""
solution = dw.load({str(Path(__file__).parent / "stored/solution-1.safetensors")!r})
x = np.linspace(-5, 5, 1_000_000)
print(abs(np.trapezoid(solution.density(0.3, x[:, None]), x) - 1))""")
    assert error < 1e-4
    assert peak < 1


@pytest.mark.slow
def test_a_file_of_a_million_rows_of_ten(tmp_path):
    rng = np.random.default_rng(0)
    truth = (rng.standard_normal((10**6, 1)) + rng.standard_normal((10**6, 10))).round(4)
    hidden = rng.random(truth.shape) < 0.2
    hidden[:, 0] = False
    pl.DataFrame(np.where(hidden, np.nan, truth)).fill_nan(None).write_csv(tmp_path / "in.csv")
    _, peak = figure_and_peak_gib(f"""
from pathlib import Path
from driftwell.cli.tables.jobs import Dialect, impute_file
path = Path({str(tmp_path / "in.csv")!r})
print(len(impute_file(path, path.with_stem("out"), None, None, Dialect(), 0, False)))""")
    error = (pl.read_csv(tmp_path / "out.csv").to_numpy() - truth)[hidden].std()
    assert error == pytest.approx(1.06, rel=0.01)
    assert peak < 1.5
