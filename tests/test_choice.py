import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from polynomial import cubic

import driftwell as dw
from driftwell.gallery import problems
from driftwell.solution.method import Outcome

pytestmark = pytest.mark.usefixtures("without_grid")


@pytest.fixture
def tried(monkeypatch):
    """Solves with methods that fail at once, and returns their names in order."""
    names = []

    def run(method, problem, settings):
        names.append(type(method).__name__)
        return Outcome(None, failure="it was told to")

    monkeypatch.setattr(dw.NeuralODE, "run", run)
    monkeypatch.setattr(dw.NeuralDensity, "run", run)
    monkeypatch.setattr("driftwell.solving.choice.find_blow_up", lambda problem: None)
    monkeypatch.setattr("driftwell.solving.verdict.find_blow_up", lambda problem: None)

    def solved(problem):
        with pytest.raises(dw.SolveError, match="it was told to"):
            dw.solve(problem)
        return names

    return solved


def duffing(unit):
    def drift(t, x):
        return jnp.array([x[1], x[0] - x[0] ** 3 / unit**2 - 0.3 * x[1]])

    return dw.FokkerPlanck(drift, [0, 0.1 * unit**2], dw.PointMass([unit, 0]), 10.0)


@pytest.mark.parametrize(
    "build",
    [
        lambda: problems.lorenz().equation,
        lambda: problems.swimmer().equation,
        lambda: duffing(1e-6),
        lambda: duffing(1e6),
        lambda: cubic(dw.Gaussian([1, 1], 0.1), 30.0),
        lambda: dw.FokkerPlanck(lambda t, x: 0 * x, 1, dw.Gaussian(3, 0.1), 1, domain=dw.Box(0, 6)),
    ],
)
def test_circulation_hopping_and_walls_get_a_log_density(tried, build):
    assert tried(build()) == ["NeuralDensity", "NeuralODE"]


@pytest.mark.parametrize("dim, t1", [(1, 30.0), (2, 1.0), (10, 30.0), (2, 1e5)])
def test_a_relaxation_gets_a_flow_first(tried, dim, t1):
    assert tried(cubic(dw.Gaussian(np.ones(dim), 0.1), t1)) == ["NeuralODE", "NeuralDensity"]


@pytest.mark.parametrize("name", ["ou", "trap", "kuramoto", "interest", "porous"])
def test_some_equations_get_nothing_else(tried, name):
    assert tried(getattr(problems, name)().equation) == ["NeuralODE"]


def test_so_do_heavy_tails_and_no_noise(tried):
    tried(cubic(dw.Gaussian([1, 1], 0.1), 30.0, diffusion=0.0))
    start = dist.Cauchy(np.zeros(2), 1.0).to_event(1)
    problem = dw.FokkerPlanck(lambda t, x: -jnp.tanh(x), 1.0, start, 100.0)
    assert tried(problem) == ["NeuralODE"] * 2
