"""Input past a limit is refused before it takes any memory."""

import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = """
import resource, sys
from pathlib import Path
import numpy as np
import driftwell as dw
from driftwell.cli.model_file import sample_file
from driftwell.cli.problems.problem_file import read_problem
from driftwell.cli.tables.files import Dialect, open_table

problem = dw.FokkerPlanck(lambda t, x: x - x**3, 1.0, dw.Gaussian(0.3, 0.25), 0.3)
solution, huge = dw.load(sys.argv[1], problem), Path(sys.argv[2])
imputer = dw.FlowImputer().fit(table := np.random.default_rng(0).random((20, 3)))
wide, long = np.zeros((4, 5_000)), np.zeros((100_000, 100))
requests = {
    "dimension": lambda: dw.Gaussian(np.zeros(10**6), 1.0),
    "parts": lambda: dw.GaussianMixture(np.full(100_000, 1e-5), long, 1.0),
    "paths": lambda: dw.NeuralODE(paths=100_000, times=1_000),
    "draws": lambda: solution.sample(0.1, 10**10),
    "times": lambda: solution.trajectories(np.zeros(10**6), 1),
    "averages": lambda: solution.expectation(lambda x: x, 0.1, 10**10),
    "simulation": lambda: solution.verify(10**9),
    "particles": lambda: dw.sample(lambda x: -x @ x, np.zeros(2), n=10**9),
    "parameters": lambda: dw.sample(lambda x: -x @ x, np.zeros(10**6)),
    "field": lambda: dw.velocity_field(long, long),
    "transport": lambda: dw.transport(wide, wide),
    "directions": lambda: dw.metrics.sliced_wasserstein(table, table, 10**10),
    "imputed columns": lambda: dw.FlowImputer().fit(wide + np.arange(4)[:, None]),
    "imputed draws": lambda: imputer.sample(table, 10**9),
    "adapted columns": lambda: dw.FlowAdapter().fit(wide, X_target=wide),
    "problem file": lambda: read_problem(huge),
    "table file": lambda: open_table(huge, Dialect()),
    "data file": lambda: sample_file(huge, huge, huge.with_name("out"), False),
}
used = int(open("/proc/self/status").read().split("VmData:")[1].split()[0]) * 1024
resource.setrlimit(resource.RLIMIT_DATA, (used + 2**29,) * 2)
for name, request in requests.items():
    try:
        request()
        print(name, "was accepted")
    except ValueError as error:
        print(name, error)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_every_limit_refuses_under_a_cap_of_half_a_gibibyte(tmp_path):
    with (tmp_path / "huge").open("wb") as sparse:
        sparse.truncate(2**31)
    stored = Path(__file__).parent / "stored/solution-1.safetensors"
    command = [sys.executable, "-c", SCRIPT, stored, tmp_path / "huge"]
    lines = subprocess.check_output(command, text=True).splitlines()
    assert len(lines) == 18
    assert [line for line in lines if "at most" not in line and "over the limit" not in line] == []
