"""A grid against closed forms, on laws that are smooth."""

import jax.numpy as jnp
import numpy as np
import pytest
from polynomial import cubic
from scipy import integrate, linalg, special, stats

import driftwell as dw
from driftwell.core.arrays import precise
from driftwell.grid import limits, method
from driftwell.grid.limits import Meter
from driftwell.grid.marching import March
from driftwell.grid.meshes.axis import Axis
from driftwell.grid.meshes.mesh import Mesh
from driftwell.grid.path import GridPath
from driftwell.grid.steps.attempt import attempted
from driftwell.grid.steps.generator import Generator

MATRIX = np.array([[-0.5, 1.0, 0.2], [-1.0, -0.3, 0.0], [0.3, 0.0, -1.0]])
NOISE = np.array([[0.4, 0.1, 0.0], [0.1, 0.3, 0.0], [0.0, 0.0, 0.5]])


def linear(dim, t1, unit=1.0, noise=NOISE):
    """Returns an Ornstein-Uhlenbeck problem and its law at any time."""
    a, d, units = MATRIX[:dim, :dim], noise[:dim, :dim], unit ** np.array([1, -1, 0])[:dim]
    steady, scales = linalg.solve_continuous_lyapunov(a, -2 * d), np.outer(units, units)

    def law(t):
        flow = linalg.expm(a * t)
        cov = steady + flow @ (0.3 * np.eye(dim) - steady) @ flow.T
        return stats.multivariate_normal(flow @ np.ones(dim), cov)

    start = dw.Gaussian(units, 0.3 * units**2)
    return dw.FokkerPlanck(lambda t, x: units * (a @ (x / units)), d * scales, start, t1), law


def distance(log_density, law):
    x = law.rvs(4_000, random_state=0).reshape(4_000, -1)
    return np.abs(np.expm1(log_density(x) - law.logpdf(x).ravel())).mean() / 2


@pytest.mark.parametrize("dim, t1, most", [(1, 3.0, 1e-10), (2, 3.0, 1e-5), (3, 0.1, 1e-4)])
def test_a_linear_equation_at_all_times(dim, t1, most):
    problem, law = linear(dim, t1)
    solution = dw.solve(problem, dw.Grid())
    assert (solution.status, solution.error.kl_bound) == ("converged", None)
    for t in t1 * np.array([0, 0.003, 0.11, 0.57, 1]):
        assert distance(solution.at(t).log_density, law(t)) < most


def test_the_estimate_is_no_less_than_the_true_error():
    problem, law = linear(2, 3.0, noise=np.diag([0, 0.5, 0]))
    solution, times = dw.solve(problem, dw.Grid()), (0.05, 0.4, 3.0)
    errors = []
    for t, (x, weights) in zip(times, solution.path.quadrature(times, 0, None), strict=True):
        gaps = solution.log_density(t, x) - law(t).logpdf(x)
        errors.append(weights @ (np.expm1(-gaps) + gaps))
    assert max(errors) < solution.error.figure < 1e-3


@precise()
def test_the_error_falls_exponentially_with_the_degree():
    (problem, law), degrees, errors = linear(1, 0.2), np.arange(5, 12, 2), []
    for degree in degrees.tolist():
        mesh = Mesh((Axis(np.linspace(-4.5, 6.5, 7), degree, False, np.zeros(2), np.ones(6)),))
        values = mesh.fitted(law(0).pdf(mesh.points))
        generator, stops = Generator(problem, mesh, [], None, 0.0), np.array([0, 0.2])
        slab = attempted(generator, values, stops, 1e-11, np.zeros(1), (0, 2), Meter(np.inf)).slab
        path = GridPath(problem.domain, None, (slab,), 1e-11)
        errors.append(distance(lambda x, path=path: path.log_density(0.2, x), law(0.2)))
    assert np.polyfit(degrees, np.log10(errors), 1)[0] < -0.6


@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_units_change_nothing(unit):
    problem, law = linear(2, 1.0, unit)
    solution = dw.solve(problem, dw.Grid())
    assert distance(lambda x: solution.log_density(1.0, x * [unit, 1 / unit]), law(1.0)) < 1e-5


def test_a_tail_of_a_billionth():
    def mass(low):
        return integrate.quad(lambda x: np.exp(x**2 / 2 - x**4 / 4), low, 8, epsabs=0)[0]

    solution = dw.solve(cubic(dw.Gaussian(0, 0.25), 40.0))
    assert solution.probability(40, 3, np.inf) == pytest.approx(mass(3) / mass(-8), rel=1e-3)
    assert np.isfinite(solution.log_density(40, [[5.0], [-1e6]])).all()


def test_a_well_that_is_left_once_in_millions_of_time_units():
    noise, t1, x = 0.016, 1e6, np.linspace(-2, 2, 40_001)
    heights = np.exp((x**4 / 4 - x**2 / 2) / noise)
    rate = 4 * noise / (1 / heights).sum() / heights[np.abs(x) < 1].sum() / 1e-8
    solution = dw.solve(cubic(dw.Gaussian(-1, noise / 2), t1, diffusion=noise))
    assert solution.probability(t1, 0, np.inf) == pytest.approx(-np.expm1(-rate * t1) / 2, rel=1e-4)


def test_the_current_on_a_tilted_ring():
    ring = dw.Periodic(-np.pi, np.pi)
    problem = dw.FokkerPlanck(
        lambda t, x: 0.5 - jnp.sin(x), 0.1, dw.Gaussian(0.5, 0.1), 99, domain=ring
    )
    solution = dw.solve(problem)
    exact = 0.1 * np.sinh(5 * np.pi) / (2 * np.pi**2) / abs(bessel(5, 10.0)) ** 2
    np.testing.assert_allclose(solution.current(99, [[0.5], [2.6], [-2]]), exact, rtol=1e-4)
    arcs = solution.probability(99, 1, 4), solution.probability(99, 4, 1 + 2 * np.pi)
    assert sum(arcs) == pytest.approx(1, abs=1e-12)


def bessel(order, x):
    """This is the modified Bessel function of an imaginary order, from its series."""
    k = np.arange(80)
    terms = (2 * k + 1j * order) * np.log(x / 2) - special.loggamma(k + 1 + 1j * order)
    return np.exp(terms - special.gammaln(k + 1)).sum()


def test_a_law_that_travels_a_hundred_widths():
    problem = cubic(dw.Gaussian(0, 0.01), 4.0, linear=0.0, cube=0.0, constant=5.0, diffusion=0.005)
    law = stats.multivariate_normal(20, 0.05)
    assert distance(dw.solve(problem).at(4).log_density, law) < 1e-5


def test_heavy_tails():
    problem = dw.FokkerPlanck(lambda t, x: -2 * x / (1 + x**2), 1.0, stats.cauchy(), 2.0)
    x = np.array([0, 3, 100, 1e4])
    np.testing.assert_allclose(dw.solve(problem).density(2, x[:, None]), stats.cauchy.pdf(x), 1e-4)


def test_a_drift_and_a_diffusion_that_change_with_time():
    def drift(t, x):
        return jnp.sin(3 * t) - x + 50.0 * (jnp.abs(t - 1.005) < 0.005)

    solution = dw.solve(
        dw.FokkerPlanck(drift, lambda t, x: 1 + t, dw.Gaussian(0, 0.5), 2.0), dw.Grid()
    )
    mean = (np.sin(6) - 3 * np.cos(6) + 3 * np.exp(-2)) / 10 + 50 * (np.exp(-0.99) - np.exp(-1))
    assert distance(solution.at(2).log_density, stats.multivariate_normal(mean, 2.5)) < 1e-5
    velocity = solution.velocity(2, [mean + 1])
    np.testing.assert_allclose(velocity, np.sin(6) - mean - 1 + 3 / 2.5, rtol=1e-4)


def test_oscillators_fall_into_step():
    def pull(t, x, y):
        return jnp.sin(y - x)

    ring = dw.Periodic(-np.pi, np.pi)
    problem = dw.FokkerPlanck(lambda t, x: 0 * x, 0.25, dw.Gaussian(0, 1), 30.0, pull, ring)
    order = dw.solve(problem).expectation(lambda x: jnp.cos(x[0]), 30)
    assert order == pytest.approx(special.i1(4 * order) / special.i0(4 * order), abs=1e-6)
    assert order > 0.8


def test_what_a_grid_cannot_hold_goes_to_a_flow(monkeypatch):
    monkeypatch.setattr("driftwell.grid.meshes.mesher.MOST_UNKNOWNS", 20)
    problem = linear(1, 1.0)[0]
    with pytest.raises(dw.SolveError, match="on a grid, the law needs over 20 unknowns"):
        dw.solve(problem, dw.Grid())
    assert dw.solve(problem).error.kl_bound < 1e-6


def test_time_that_runs_out_leaves_the_last_answer(monkeypatch):
    def following(march, coarser, real=March.following):
        if march._level.degree > method.LEVELS[0][1].degree:
            raise limits.OutOfTime
        return real(march, coarser)

    monkeypatch.setattr(March, "following", following)
    with pytest.warns(dw.AccuracyWarning, match="Raise max_time"):
        rough = dw.solve(linear(1, 1.0)[0], tol=1e-11)
    monkeypatch.undo()
    assert (rough.status, rough.refine(1e-9).status) == ("time_limit", "converged")


@pytest.mark.parametrize(
    "problem, settings, message",
    [
        (lambda: cubic(dw.Gaussian(np.zeros(4), 1), 1), {}, "at most 3 dimensions"),
        (lambda: dw.PorousMedium(2, dw.Gaussian(0, 1), 1), {}, "Grid needs an SDE"),
        (lambda: cubic(dw.Gaussian(0, 1), 1), {"max_steps": 9}, "takes no max_steps"),
    ],
)
def test_refusals(problem, settings, message):
    with pytest.raises(ValueError, match=message):
        dw.solve(problem(), dw.Grid(), **settings)


def test_a_faint_and_narrow_part_of_the_start_is_kept():
    start = dw.GaussianMixture([1 - 1e-4, 1e-4], [0, 40], [1, 1e-4])
    solution = dw.solve(cubic(start, 1.0, linear=0.0, cube=0.0))
    assert solution.probability(1, 20, np.inf) == pytest.approx(1e-4, rel=1e-3)


@pytest.mark.parametrize(
    "build, kind",
    [
        (lambda: cubic(dw.Gaussian([0, 0], 0.3), 0.1), "grid"),
        (lambda: linear(2, 0.1)[0], "flow"),
        (lambda: cubic(dw.Gaussian(0, 1), 0.1, cube=0.0, diffusion=0.0), "flow"),
    ],
)
def test_the_default(build, kind):
    assert dw.solve(build()).path.kind == kind


@pytest.mark.slow
def test_wells_in_a_potential_that_explodes_outside():
    """These are the constants of Müller and Brown."""
    heights, centres = (
        np.array([-200, -100, -170, 15]),
        np.array([[1, 0, -0.5, -1], [0, 0.5, 1.5, 1]]),
    )
    a, b, c = np.array([[-1, -1, -6.5, 0.7], [0, 0, 11, 0.6], [-10, -10, -6.5, 0.7]])

    def potential(x):
        u, v = x[:, None] - centres
        return heights @ jnp.exp(a * u**2 + b * u * v + c * v**2)

    energy = dw.Potential(potential) + dw.Entropy(15.0)
    solution = dw.solve(dw.GradientFlow(energy, dw.Gaussian([0.62, 0.03], 0.005), 30.0))
    x = np.array([[-0.56, 1.44], [0.62, 0.03], [-0.8, 0.6]])
    levels = solution.log_density(30, x) + np.array([potential(each) for each in x]) / 15
    assert (solution.path.kind, np.ptp(levels) < 1e-3) == ("grid", True)
