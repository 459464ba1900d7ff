"""A double well beside a harmonic one, seen from axes that turn, has a law that a grid gives."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from finite_volumes import FiniteVolumeLaw
from scipy import stats

import driftwell as dw
from driftwell.core.arrays import precise
from driftwell.distributions.population import Population
from driftwell.matching.density.frame import TERMS, DensityFrame
from driftwell.matching.density.network import Perceptron
from driftwell.matching.density.paths import Stepping
from driftwell.matching.density.window import DensityWindow

NOISE, SPEED, T1, TOL = 0.3, 1.5, 1.5, 2e-3
FIRST = FiniteVolumeLaw(
    -3.5, 3.5, stats.norm(0.5, 0.4).pdf, lambda t, x, p: x - x**3, lambda x, p: NOISE * p, T1
)


def axes(t, xp=np):
    return xp.array(
        [[xp.cos(SPEED * t), xp.sin(SPEED * t)], [-xp.sin(SPEED * t), xp.cos(SPEED * t)]]
    )


def turning_wells(unit=1.0, start=None):
    def drift(t, x):
        a, b = axes(t, jnp) @ x / unit
        return unit * jnp.array([a - a**3, -b]) @ axes(t, jnp) + SPEED * jnp.array([-x[1], x[0]])

    start = start or dw.Gaussian([0.5 * unit, 0], np.array([0.16, NOISE]) * unit**2)
    return dw.FokkerPlanck(drift, NOISE * unit**2, start, T1)


def true_log_density(t, x):
    y = x @ axes(t).T
    return FIRST.log_density(t, y[:, :1]) + stats.norm.logpdf(y[:, 1], 0, NOISE**0.5)


def true_kl(solution, t, unit=1.0):
    line = np.linspace(-3, 3, 121)
    x = np.stack(np.meshgrid(line, line), -1).reshape(-1, 2)
    own, true = solution.log_density(t, unit * x) + 2 * np.log(unit), true_log_density(t, x)
    return (np.exp(own) * (own - true - 1) + np.exp(true)).sum() * 0.05**2


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    return tmp_path_factory.mktemp("density") / "checkpoint"


@pytest.fixture(scope="module")
def solution(checkpoint):
    method = dw.NeuralDensity()
    return dw.solve(turning_wells(), method, TOL, progress=False, checkpoint=checkpoint)


def test_it_converges_and_says_how_well(solution):
    worst = max(true_kl(solution, t) for t in np.linspace(0, T1, 13))
    assert solution.status == "converged"
    assert worst < min(TOL, solution.error.kl_bound)
    assert worst / 2 < solution.error.estimate < 4 * max(worst, TOL / 10)


def test_draws_and_averages_follow_the_law(solution):
    first = solution.sample(T1, 20_000) @ axes(T1)[0]
    shares = np.cumsum(FIRST.density(T1)) * FIRST.width
    assert np.abs((first[:, None] < FIRST.x + FIRST.width / 2).mean(0) - shares).max() < 0.02
    value, error = solution.expectation(lambda x: x @ x, T1, error_bar=True)
    assert abs(value - FIRST.x**2 @ FIRST.density(T1) * FIRST.width - NOISE) < error < 0.08


def test_the_velocity_carries_the_law(solution):
    """In the turning axes, the flow keeps each point's quantile."""
    x = solution.sample(0.0, 100)
    moved = solution.transport(x, 0.0, T1) @ axes(T1).T
    shares = (np.cumsum(FIRST.density(T1)) - FIRST.density(T1) / 2) * FIRST.width
    gaps = np.interp(moved[:, 0], FIRST.x, shares) - stats.norm.cdf(x[:, 0], 0.5, 0.4)
    assert np.abs(gaps).max() < 0.03
    assert np.abs(moved[:, 1] - x[:, 1]).mean() < 0.02


def test_backward_paths_correct_a_wrong_density(solution):
    def tilted(trained):
        frame = trained.window.frame
        frame = frame._replace(means=frame.means + 0.05 * np.eye(TERMS)[:, :1])
        return trained._replace(window=trained.window._replace(frame=frame))

    path = replace(solution.path, trained=tuple(map(tilted, solution.path.trained)))
    wrong, t, x = replace(solution, path=path), 1.2, solution.sample(1.2, 12)
    values, errors = wrong.corrected_log_density(t, x, paths=512)
    assert np.std(wrong.log_density(t, x) - true_log_density(t, x)) > 0.08
    assert errors.max() < 0.03
    assert np.abs((values - true_log_density(t, x)) / errors).max() < 4


def test_a_stored_solution_needs_no_equation(solution, tmp_path):
    solution.save(tmp_path / "file")
    loaded, x = dw.load(tmp_path / "file"), solution.sample(1.0, 200)
    assert loaded.error.figure == solution.error.figure
    np.testing.assert_array_equal(loaded.log_density(1.0, x), solution.log_density(1.0, x))
    np.testing.assert_array_equal(loaded.sample(1.0, 200), x)
    np.testing.assert_allclose(loaded.velocity(1.0, x), solution.velocity(1.0, x), atol=3e-3)
    again = dw.load(tmp_path / "file", solution.problem)
    np.testing.assert_array_equal(again.velocity(1.0, x), solution.velocity(1.0, x))
    assert again.refine(TOL).steps == 0


def test_a_checkpoint_names_its_method(solution, checkpoint):
    resumed = dw.solve(turning_wells(), tol=TOL, checkpoint=checkpoint)
    assert (resumed.steps, resumed.error.estimate) == (0, solution.error.estimate)


def test_a_sweep_resumes_from_its_last_window(tmp_path, monkeypatch):
    from driftwell.matching.density import sweep

    def checked(task, *others, real=sweep.checked):
        if task.window.end > 0.8:
            raise KeyboardInterrupt
        return real(task, *others)

    settings = {"tol": 0.5, "progress": False, "checkpoint": tmp_path / "file"}
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(sweep, "checked", checked)
        dw.solve(turning_wells(), dw.NeuralDensity(), **settings)
    part, x = dw.load(tmp_path / "file"), np.eye(2)
    whole = dw.solve(turning_wells(), dw.NeuralDensity(), **settings)
    assert 0 < part.t1 < 0.8 < whole.t1
    np.testing.assert_allclose(whole.score(part.t1 / 2, x), part.score(part.t1 / 2, x))
    assert true_kl(whole, T1) < 0.02


@pytest.mark.slow
def test_units_change_nothing():
    runs = [dw.solve(turning_wells(unit), dw.NeuralDensity(), 0.5) for unit in (2.0**-20, 2.0**20)]
    errors = [true_kl(run, T1, unit) for run, unit in zip(runs, (2.0**-20, 2.0**20), strict=True)]
    assert errors[0] == pytest.approx(errors[1], rel=0.3)
    assert errors[0] < 0.02


def test_a_drift_that_jumps_is_refused():
    problem = dw.FokkerPlanck(
        lambda t, x: -jnp.sign(x) * (t > 0), 1.0, dw.Gaussian([0, 0], 1.0), 1.0
    )
    with pytest.raises(dw.SolveError, match="the drift jumps"):
        dw.solve(problem, dw.NeuralDensity())


def test_so_is_an_interaction():
    problem = dw.FokkerPlanck(lambda t, x: -x, 1.0, dw.Gaussian(0, 1), 1.0, lambda t, x, y: y - x)
    with pytest.raises(ValueError, match="no interaction"):
        dw.solve(problem, dw.NeuralDensity())


@precise()
def test_the_residual_is_that_of_the_equation():
    """Autodiff is the oracle, on a circle and with a full diffusion that depends on the state."""

    def drift(t, x):
        return jnp.array([jnp.sin(x[1]) * t - x[0] ** 3, x[0] * jnp.cos(x[1])])

    def diffusion(t, x):
        return jnp.array([[1 + x[0] ** 2, 0.3 * jnp.sin(x[1])], [0.3 * jnp.sin(x[1]), 0.5 + t]])

    domain = dw.Periodic([-np.inf, 0], [np.inf, 4 * np.pi])
    equation = dw.FokkerPlanck(drift, diffusion, dw.Gaussian([0, 1], 0.1), 1.0, domain=domain)
    rng = np.random.default_rng(0)
    network = Perceptron.untrained(rng, 3, (5, 4))
    network = jax.tree.map(lambda m: m + 0.2 * rng.standard_normal(m.shape, np.float32), network)
    shapes = (TERMS, 3), (TERMS, 3, 3), (TERMS,)
    frame = DensityFrame(*(0.2 * rng.standard_normal(shape) for shape in shapes))
    window = DensityWindow(0.2, 0.7, domain, frame, network)

    def q(t, x):
        return jnp.exp(window.log_density(window.local_time(t), x[None])[0])

    def expected(t, x):
        flux = jnp.trace(jax.jacfwd(lambda y: drift(t, y) * q(t, y))(x))
        spreading = jnp.einsum(
            "ijij", jax.jacfwd(jax.jacfwd(lambda y: diffusion(t, y) * q(t, y)))(x)
        )
        return 0.5 * (jax.jacfwd(q)(t, x) + flux - spreading) / q(t, x)

    def found(t, x):
        return window.residual(equation, Stepping.of(equation).root_at(equation, t, x), t, x)[1]

    t, x = jnp.asarray(0.55), rng.uniform(0.1, 1.5, (5, 2))
    wanted = jax.jit(jax.vmap(expected, (None, 0)))(t, x)
    np.testing.assert_allclose(jax.jit(found)(t, x), wanted, rtol=1e-3, atol=1e-3)


def test_enriched_points_keep_their_law():
    rng = np.random.default_rng(0)
    x = rng.standard_normal((2**15, 1))
    x, weights = Population(x, np.ones(len(x))).enriched(-(x[:, 0] ** 2), len(x), rng)
    assert np.average(x[:, 0] ** 2, weights=weights) == pytest.approx(1, abs=0.03)
    assert (np.abs(x) > 2.576).mean() > 0.06


@pytest.mark.slow
def test_the_density_is_right_at_a_wall():
    problem = dw.FokkerPlanck(
        lambda t, x: 0 * x, 0.5, dw.Gaussian(0.5, 0.01), 1.0, domain=dw.Box(0, 1)
    )
    solution, x = dw.solve(problem, progress=False), np.array([[0], [0.001], [0.5], [1]])
    np.testing.assert_allclose(solution.density(1.0, x), 1, atol=0.01)
    early = stats.norm.pdf(x + np.arange(-3, 4), 0.5, 0.11**0.5).sum(1)
    np.testing.assert_allclose(solution.density(0.1, x), early, rtol=0.03)


@pytest.mark.slow
def test_no_layer_grows_at_a_wall():
    problem = dw.FokkerPlanck(lambda t, x: -1.0, 1.0, dw.Uniform(0, 1), 2.0, domain=dw.Box(0, 1))
    solution, x = dw.solve(problem, tol=2e-4, progress=False), np.linspace(0, 1, 11)
    steady = np.exp(-x) / -np.expm1(-1)
    np.testing.assert_allclose(solution.density(2.0, x[:, None]), steady, rtol=0.01)
    assert not solution.current(0.01, [[0.0], [1.0]]).any()


@pytest.mark.slow
def test_a_mixed_start_on_a_circle():
    start = dw.GaussianMixture([0.3, 0.7], [[-1.5], [1.0]], [0.1, 0.2])
    circle = dw.Periodic(-np.pi, np.pi)
    problem = dw.FokkerPlanck(lambda t, x: 1.2 - jnp.sin(x), 0.3, start, 4.0, domain=circle)
    solution = dw.solve(problem, dw.NeuralDensity(), progress=False)

    def first(x):
        return 0.3 * stats.norm.pdf(x, -1.5, 0.1**0.5) + 0.7 * stats.norm.pdf(x, 1, 0.2**0.5)

    drift, pressure = lambda t, x, p: 1.2 - np.sin(x), lambda x, p: 0.3 * p
    grid = FiniteVolumeLaw(-np.pi, np.pi, first, drift, pressure, 4.0, periodic=True)
    assert max(grid.kl(solution, t) for t in (0.0, 0.3, 1.0, 4.0)) < 1e-3
