from dataclasses import replace

import jax.numpy as jnp
import numpy as np
import pytest
from finite_volumes import FiniteVolumeLaw
from scipy import stats

import driftwell as dw
from driftwell.core.arrays import precise
from driftwell.matching.error.reversal import with_backward_paths

pytestmark = pytest.mark.usefixtures("without_grid")

CIRCLE = dw.Periodic(-np.pi, np.pi)


@pytest.mark.slow
def test_between_two_walls(tmp_path):
    problem = dw.FokkerPlanck(lambda t, x: -1.0, 1.0, dw.Uniform(0, 1), 2.0, domain=dw.Box(0, 1))
    dw.solve(problem, dw.NeuralODE(), progress=False).save(tmp_path / "walls")
    solution = dw.load(tmp_path / "walls", problem)
    assert solution.expectation(lambda x: x[0], 2) == pytest.approx(0.41802, rel=2e-3)
    grid = FiniteVolumeLaw(0, 1, np.ones_like, lambda t, x, p: -1.0, lambda x, p: p, 2.0)
    assert max(grid.kl(solution, t) for t in (0.002, 0.03, 2)) <= solution.error.kl_bound
    draws = solution.sample(2, 20_000)
    assert 0 <= draws.min() < draws.max() <= 1
    assert not solution.density(1, [[-0.01], [1.01]]).any()
    np.testing.assert_allclose(solution.current(0.01, [[0.0], [1.0]]), 0, atol=1e-9)
    assert solution.verify(4000).agrees


@pytest.mark.slow
def test_a_wide_law_on_a_circle():
    problem = dw.FokkerPlanck(
        lambda t, x: -jnp.sin(x), 1.0, dw.Uniform(-np.pi, np.pi), 1.0, domain=CIRCLE
    )
    solution = dw.solve(problem, progress=False)
    grid = FiniteVolumeLaw(
        -np.pi, np.pi, np.ones_like, lambda t, x, p: -np.sin(x), lambda x, p: p, 1.0, periodic=True
    )
    assert grid.kl(solution, 1) <= solution.error.kl_bound <= 1e-3
    assert solution.density(1, 0.5) == pytest.approx(solution.density(1, 0.5 + 2 * np.pi))


@pytest.mark.slow
def test_on_a_circle_across_the_seam(tmp_path):
    problem = dw.FokkerPlanck(
        lambda t, x: -jnp.sin(x), 1.0, dw.Gaussian(3, 0.25), 8.0, domain=CIRCLE
    )
    dw.solve(problem, progress=False).save(tmp_path / "circle")
    solution = dw.load(tmp_path / "circle")
    assert solution.expectation(lambda x: jnp.cos(x[0]), 8) == pytest.approx(0.44639, rel=0.01)
    grid = FiniteVolumeLaw(
        -np.pi, np.pi, lambda x: stats.norm(3, 0.5).pdf([x, x + 2 * np.pi]).sum(0),
        lambda t, x, p: -np.sin(x), lambda x, p: p, 8.0, periodic=True,
    )  # fmt: skip
    assert max(grid.kl(solution, t) for t in (0, 0.3, 2, 8)) <= solution.error.kl_bound
    assert solution.density(1, 0.5) == pytest.approx(solution.density(1, 0.5 + 2 * np.pi))
    assert np.abs(solution.sample(1, 1000)).max() <= np.pi
    # The tails meet near -0.14, and leave no crack there, before the law is wrapped or after.
    x = np.linspace(-1, 1, 201)[:, None]
    assert 0.3 < solution.path.wrapping_time < 2
    for t in (0.3, 2, 8):
        score = grid.score(t, x)
        np.testing.assert_allclose(solution.log_density(t, x), grid.log_density(t, x), atol=0.03)
        np.testing.assert_allclose(solution.score(t, x), score, atol=0.3)
        np.testing.assert_allclose(solution.velocity(t, x), -np.sin(x) - score, atol=0.3)
    assert solution.transport(solution.transport(2.0, 0.1, 3), 3, 0.1) == pytest.approx(2, abs=0.01)


def test_a_point_spreads_around_a_torus():
    problem = dw.FokkerPlanck(
        lambda t, x: jnp.array([20.0, 0]), 1.0, dw.PointMass([3, 0]), 1.0, domain=CIRCLE
    )
    x = np.random.default_rng(0).uniform(-np.pi, np.pi, (50, 2))
    turns = 2 * np.pi * np.arange(-9, 9)[:, None, None]
    exact = stats.norm([23, 0], 2**0.5).pdf(x + turns).sum(0).prod(1)
    np.testing.assert_allclose(dw.solve(problem, progress=False).density(1, x), exact, rtol=1e-3)


@pytest.mark.slow
def test_the_bound_from_reversed_paths_holds_across_the_wrapping():
    def tilted(force):
        return dw.FokkerPlanck(
            lambda t, x: force - jnp.sin(x), 1.0, dw.Gaussian(3, 0.25), 2.0, domain=CIRCLE
        )

    flow, rng = dw.solve(tilted(0.0), progress=False).path, np.random.default_rng(0)
    flow = replace(flow, error=replace(flow.error, bounds=np.ones_like(flow.error.times)))
    with precise():
        checks = [with_backward_paths(tilted(f), flow, rng, lambda: False) for f in (0.0, 0.3)]
    right, wrong = (check.error.bounds for check in checks)
    assert right.max() < 1e-3
    # By Girsanov's theorem, the paths' laws differ by (2 force)^2 t / 4. The bound is doubled.
    assert wrong[-1] / 2 == pytest.approx(0.2, abs=0.05)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::driftwell.AccuracyWarning")
@pytest.mark.parametrize(
    "problem",
    [
        lambda: dw.FokkerPlanck(
            lambda t, x: jnp.array([x[1], 0.5 - jnp.sin(x[0]) - x[1]]), [0, 0.5],
            dw.Gaussian([3, 0], 0.2), 3.0, domain=dw.Periodic([-np.pi, -np.inf], [np.pi, np.inf]),
        ),
        lambda: dw.FokkerPlanck(
            lambda t, x: -x[::-1], [[1, 0.5], [0.5, 1]], dw.Gaussian([1, 0.5], 0.02), 0.5,
            domain=dw.Box(0, [2, np.inf]),
        ),
        lambda: dw.FokkerPlanck(lambda t, x: -1.0, 1, dw.PointMass(0), 1, domain=dw.Box(0, np.inf)),
    ],
    ids=["pendulum", "correlated noise in a strip", "a point on a wall"],
)  # fmt: skip
def test_against_simulation(problem):
    solution = dw.solve(problem(), progress=False)
    check = solution.verify(20_000)
    print(solution, f"{solution.seconds:.0f} s", check)
    assert check.distance < 0.025


def heat(initial, domain):
    return dw.FokkerPlanck(lambda t, x: 0 * x, 1.0, initial, 1.0, domain=domain)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: dw.Box(0, 1, walls="sticky"), "walls must be"),
        (lambda: dw.Periodic(0, np.inf), "two finite bounds"),
        (lambda: heat(dw.Gaussian(0.5, 1), dw.Box(0, 1)), "must lie in the domain, found 6"),
        (lambda: heat(dw.Gaussian(0, 1), dw.Box([0, 0], 1)), "domain must have dimension 1"),
        (lambda: heat(dw.Gaussian(0, 1), (0, 1)), "domain must be a dw.Box"),
        (lambda: dw.solve(heat(dw.Gaussian(0, 1), CIRCLE), dw.CouplingFlow()), "found a domain"),
    ],
)
def test_refusals(build, message):
    with pytest.raises(ValueError, match=message):
        build()
