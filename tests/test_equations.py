"""Each kind of equation, on a closed form and on a case neither Gaussian nor self-similar."""

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from finite_volumes import FiniteVolumeLaw
from scipy import stats

import driftwell as dw
from driftwell.core.arrays import precise
from driftwell.equations.base import LawOnPoints

pytestmark = pytest.mark.usefixtures("without_grid")

slow = pytest.mark.slow
START = stats.norm(0.3, 0.5)


def solve(problem, **settings):
    return dw.solve(problem, progress=False, **settings)


def moments(solution, t):
    return tuple(value.item() for value in solution.moments(t))


@slow
@pytest.mark.parametrize(("calculus", "growth"), [("ito", 1.10517), ("stratonovich", 1.25232)])
def test_geometric_brownian_motion(calculus, growth):
    problem = dw.FokkerPlanck.from_sde(
        lambda t, x: 0.1 * x, lambda t, x: 0.5 * x, dist.LogNormal(0, 0.1), 1.0, calculus,
        domain=dw.Box(0, np.inf),
    )  # fmt: skip
    solution = solve(problem)
    assert solution.expectation(lambda x: x[0], 1) / np.exp(0.005) == pytest.approx(
        growth, rel=0.01
    )
    assert solution.sample(1, 20_000).min() > 0
    assert solution.density(1, [-0.1]) == 0


def test_stratonovich_drift_of_a_noise_matrix():
    """Noise along the circle keeps the radius, which for Ito takes the drift -x / 2."""
    problem = dw.FokkerPlanck.from_sde(
        lambda t, x: 0 * x, lambda t, x: jnp.array([[-x[1]], [x[0]]]), dw.Gaussian([1, 0], 1), 1,
        "stratonovich",
    )  # fmt: skip
    with precise():
        np.testing.assert_allclose(problem.drift(0.0, np.array([[2.0, 3.0]])), [[-1, -1.5]])
        np.testing.assert_allclose(
            problem.diffusion(0.0, np.array([[2.0, 3.0]]))[0], [[4.5, -3], [-3, 2]]
        )


@pytest.mark.slow
def test_linear_mean_field():
    problem = dw.FokkerPlanck(lambda t, x: -x, 1, dw.Gaussian(2, 4), 1, lambda t, x, y: y - x)
    solution = solve(problem)
    assert moments(solution, 1) == pytest.approx((0.73576, 0.56410), abs=1e-4)
    assert solution.error.kl_bound is None
    assert solution.verify(4000).agrees


@pytest.mark.parametrize("domain", [None, dw.Box([-1, 0], [1, 2], ["no_flux", "periodic"])])
@pytest.mark.parametrize(
    "force",
    [
        lambda t, x, y: np.array([[1, 2], [0, 3]]) @ (y - x) * x[0] ** 2 + t,
        lambda t, x, y: x * y[::-1] + y * y,
        lambda t, x, y: x.clip(y),
    ],
)
@precise()
def test_the_mean_force_is_the_sum_over_pairs(force, domain):
    start = dw.Gaussian([0, 1], 1e-3)
    problem = dw.FokkerPlanck(lambda t, x: 0 * x, 1.0, start, 1.0, force, domain)
    rng = np.random.default_rng(0)
    (x, y), weights = 2 * rng.normal(size=(2, 5, 2)), rng.normal(size=5)
    found = problem.velocity(0.3, x, LawOnPoints(np.zeros(5), 0 * x, y, weights))
    inside = problem.domain.fold
    exact = [weights @ np.array([force(0.3, a, b) for b in inside(y)]) for a in inside(x)]
    np.testing.assert_allclose(found, exact, atol=1e-12)


def test_a_gradient_flow_of_potential_entropy_and_interaction():
    energy = (
        dw.Potential(lambda x: x @ x / 2) + dw.Entropy(1) + 0.5 * dw.Interaction(lambda r: r @ r)
    )
    solution = solve(dw.GradientFlow(energy, dw.Gaussian(2, 4), 1.0))
    assert moments(solution, 1) == pytest.approx((0.73576, 0.56410), abs=1e-4)


def test_a_velocity_of_ones_own():
    def velocity(t, x, law):
        return -2 * x + law.samples.mean(0) - law.score(x)

    solution = solve(dw.Continuity(velocity, dw.Gaussian(2, 4), 1.0))
    assert moments(solution, 1) == pytest.approx((0.73576, 0.56410), abs=1e-4)


@pytest.mark.parametrize(("m", "dim"), [(2, 1), (3, 2), (1.3, 5)])
def test_barenblatt_stays_barenblatt(m, dim):
    solution = solve(dw.PorousMedium(m, dw.Barenblatt(m, dim, 0.01), 1.0))
    later = dw.Barenblatt(m, dim, 1.01)
    x = 0.95 * later.draw(np.random.default_rng(0), 200)
    np.testing.assert_allclose(
        solution.log_density(1, x), later.log_density_and_score(x)[0], atol=1e-2
    )
    assert solution.density(1, np.full(dim, 1.01 * later.radius)) == 0


def test_a_porous_medium_from_a_point():
    solution = solve(dw.PorousMedium(2, dw.PointMass(1.0), 2.0))
    assert solution.density(2, 1.0) == pytest.approx((3 / 64 / 2) ** (1 / 3), rel=1e-3)


def nowhere(t, x, p):
    return 0 * x


def gaussian_pull(t, x, p):
    """The mean of -(x - y) exp(-(x - y)^2) times 3, on the grid whose right faces are x."""
    gaps = x[:, None] - (x - (x[1] - x[0]) / 2)
    return -3 * gaps * np.exp(-(gaps**2)) @ p * (x[1] - x[0])


# An equation, with its drift and pressure for the grid.
ON_A_GRID = {
    "porous medium": (
        lambda start: dw.PorousMedium(2.2, start, 0.5),
        nowhere,
        lambda x, p: np.abs(p) ** 2.2,
    ),
    "porous medium with a drift": (
        lambda start: dw.PorousMedium(1.5, start, 0.5, lambda t, x: jnp.cos(2 * x) - x),
        lambda t, x, p: np.cos(2 * x) - x,
        lambda x, p: np.abs(p) ** 1.5,
    ),
    "noise that depends on the state": (
        lambda start: dw.FokkerPlanck.from_sde(
            lambda t, x: -x, lambda t, x: 1 + jnp.sin(2 * x) / 2, start, 0.5
        ),
        lambda t, x, p: -x,
        lambda x, p: (1 + np.sin(2 * x) / 2) ** 2 / 2 * p,
    ),
    "no noise": (
        lambda start: dw.FokkerPlanck(lambda t, x: jnp.sin(2 * x), 0, start, 0.5),
        lambda t, x, p: np.sin(2 * x),
        lambda x, p: 0 * p,
    ),
    "mean field": (
        lambda start: dw.FokkerPlanck(
            lambda t, x: 0 * x,
            0.2,
            start,
            0.5,
            lambda t, x, y: 3 * (y - x) * jnp.exp(-((x - y) ** 2)),
        ),
        gaussian_pull,
        lambda x, p: 0.2 * p,
    ),
    "gradient flow": (
        lambda start: dw.GradientFlow(
            dw.Potential(jnp.cos) + dw.Entropy(0.1) + 2 * dw.InternalEnergy(2), start, 0.5
        ),
        lambda t, x, p: np.sin(x),
        lambda x, p: 0.1 * p + 2 * p**2,
    ),
    "viscous Burgers": (
        lambda start: dw.Continuity(
            lambda t, x, law: 2 * law.density(x) - law.score(x) / 5, start, 0.5
        ),
        lambda t, x, p: p + np.roll(p, -1),
        lambda x, p: p / 5,
    ),
}


@pytest.mark.filterwarnings("ignore::driftwell.AccuracyWarning")
@slow
@pytest.mark.parametrize("name", ON_A_GRID)
def test_against_a_fine_grid(name):
    equation, drift, pressure = ON_A_GRID[name]
    solution = solve(equation(dw.Gaussian(0.3, 0.25)))
    grid = FiniteVolumeLaw(-4, 4, START.pdf, drift, pressure, 0.5, 800)
    distance = max(grid.total_variation(solution, t) for t in (0.05, 0.2, 0.5))
    print(name, solution, f"{solution.seconds:.0f} s, total variation {distance:.1e}")
    # The second limit is Pinsker's inequality, for the error that the solution reports.
    assert distance < min(0.01, np.sqrt(solution.error.estimate / 2))


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda s: dw.PorousMedium(1, s, 1), "m must be above 1"),
        (lambda s: dw.GradientFlow(jnp.sum, s, 1), "energy must be a sum of terms"),
        (lambda s: dw.GradientFlow(dw.Potential(lambda x: x), s, 1), r"V must return shape \(\)"),
        (lambda s: -1 * dw.Entropy(), "factor must be positive"),
        (
            lambda s: dw.Continuity(lambda t, x, law: law.score(x + 1), s, 1),
            "only at the velocity's own",
        ),
        (
            lambda s: dw.FokkerPlanck.from_sde(lambda t, x: x, np.ones((3, 2)), s, 1),
            "noise must be",
        ),
        (
            lambda s: dw.FokkerPlanck.from_sde(lambda t, x: x, 1, s, 1, "Milstein"),
            "calculus must be",
        ),
        (
            lambda s: dw.FokkerPlanck(lambda t, x: x, 1, s, 1, lambda t, x, y: x @ y),
            "interaction must",
        ),
        (
            lambda s: solve(dw.PorousMedium(2, s, 1), method=dw.NeuralODE.published()),
            "needs an SDE",
        ),
    ],
)
def test_refusals(build, message):
    with pytest.raises(ValueError, match=message):
        build(dw.Gaussian([0, 0], 1))


def test_an_energy_prints_as_it_was_written():
    energy = 2 * dw.Potential(abs) + dw.InternalEnergy(3) + dw.Entropy(0.5)
    assert repr(energy) == "2 * Potential(abs) + InternalEnergy(3) + Entropy(0.5)"
