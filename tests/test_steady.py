"""Steady laws, decay rates and first passages on a grid, against closed forms and quadratures."""

import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings, strategies as st
from scipy import integrate, sparse, special, stats

import driftwell as dw
from driftwell.grid.limits import Meter
from driftwell.grid.meshes.axis import Axis
from driftwell.grid.meshes.mesh import Mesh
from driftwell.grid.steady.dissection import DissectedFactors

INF = np.inf


def equation(drift, diffusion, start=0.0, domain=None, **terms):
    start = dw.PointMass(start) if isinstance(start, float | list) else start
    return dw.FokkerPlanck(lambda t, x: drift(x), diffusion, start, 1.0, domain=domain, **terms)


def quad(function, low, high):
    return integrate.quad(function, low, high, epsabs=0, epsrel=1e-11, limit=200)[0]


def well(diffusion, tilt=0.0, unit=1.0, domain=None):
    return equation(lambda x: x - x**3 / unit**2 + tilt * unit, diffusion * unit**2, -unit, domain)


@pytest.mark.parametrize(("diffusion", "unit"), [(0.05, 1.0), (0.002, 1e-6), (0.002, 1e6)])
def test_a_well_that_no_path_would_reach_gets_its_share(diffusion, unit):
    def weight(x):
        return np.exp(x - (x**2 - 1) ** 2 / (4 * diffusion))

    law = dw.stationary(well(diffusion, diffusion, unit))
    assert law.probability(0, INF) == pytest.approx(
        1 / (1 + quad(weight, -3, 0) / quad(weight, 0, 3)), rel=1e-9
    )
    assert law.is_at_rest()


def test_a_washboard_has_its_current_and_its_entropy_production(tmp_path):
    problem = equation(lambda x: 0.5 - jnp.sin(x), 0.1, 1.0, dw.Periodic(0, 2 * np.pi))
    exact = (
        0.1
        * np.sinh(5 * np.pi)
        / (
            2
            * np.pi**2
            * quad(lambda u: special.i0(20 * np.cos(u)) * np.cosh(10 * u), 0, np.pi / 2)
            * 2
            / np.pi
        )
    )
    dw.stationary(problem).save(tmp_path / "law")
    law = dw.load(tmp_path / "law", problem.restated(t1=7.0))
    assert law.is_steady and not law.is_at_rest()
    assert law.current([[1.0], [4.0]]) == pytest.approx(exact, rel=1e-7)
    assert law.entropy_production() == pytest.approx(2 * np.pi * exact * 0.5 / 0.1, rel=1e-5)


@pytest.mark.parametrize(
    ("problem", "exact"),
    [
        (lambda: equation(lambda x: -2 * x / (1 + x**2), 1.0), stats.cauchy()),
        (lambda: equation(lambda x: -jnp.sign(x), 1.0), stats.laplace()),
        (
            lambda: equation(lambda x: 0.3 - x, lambda t, x: x, 1.0, dw.Box(0, INF)),
            stats.gamma(0.3),
        ),
        (
            lambda: equation(lambda x: x - x**2, lambda t, x: x**2 / 5, 1e-20),
            stats.gamma(4, scale=0.2),
        ),
        (lambda: equation(lambda x: 1e-9 * (1e6 - x), 1e-9), stats.norm(1e6)),
    ],
)
def test_tails_poles_and_distant_laws(problem, exact):
    x = exact.ppf([0.01, 0.4, 0.99])
    assert dw.stationary(problem()).density(x[:, None]) == pytest.approx(exact.pdf(x), rel=1e-5)


@pytest.mark.parametrize(
    "drift",
    [
        lambda x: 0 * x,
        lambda x: x**2 - 9,
        lambda x: -30 * x * jnp.exp(-(x**2)),
        lambda x: -10 * jnp.sin(x),
        lambda x: -0.8 * x / (1 + x**2),
    ],
    ids=["free", "over a rim", "onto a plain", "endless wells", "too weak"],
)
def test_mass_that_runs_off_has_no_steady_law(drift):
    with pytest.raises(dw.SolveError, match="no steady law: its mass runs off"):
        dw.stationary(equation(drift, 1.0))


@pytest.mark.slow
def test_inertia_gives_boltzmanns_law_and_rates_that_oscillate():
    problem = equation(lambda x: jnp.stack([x[1], -x[0] - 0.6 * x[1]]), [0.0, 0.6], [0.0, 0.0])
    x = np.array([[0.0, 0.0], [1.0, -2.0]])
    assert dw.stationary(problem).density(x) == pytest.approx(stats.norm.pdf(x).prod(1), rel=1e-4)
    rate = 0.3 + 1j * 0.91**0.5
    assert dw.relaxation_rates(problem, 2) == pytest.approx([rate, np.conj(rate)], rel=1e-5)


def test_the_slowest_rates_need_not_be_those_nearest_to_zero():
    rates = dw.relaxation_rates(
        equation(lambda x: 40 + 0 * x, 1.0, 1.0, dw.Periodic(0, 2 * np.pi)), 3
    )
    assert rates == pytest.approx([1 + 40j, 1 - 40j, 4 + 80j], rel=1e-8)


@pytest.mark.parametrize("diffusion", [0.02, 0.004])
def test_a_rare_escape_has_its_time_and_its_rate_beside_fast_ones(diffusion):
    def inner(y):
        return quad(lambda z: np.exp(((y**2 - 1) ** 2 - (z**2 - 1) ** 2) / (4 * diffusion)), -2, y)

    exact = quad(inner, -1, 0) / diffusion
    passage = dw.first_passage(well(diffusion, domain=dw.Box(-INF, 0.0, "absorbing")))
    assert (passage.mean_time, passage.variance) == pytest.approx((exact, exact**2), rel=1e-4)
    assert passage.mean_time == pytest.approx(exact, rel=1e-7)
    slow, fast = dw.relaxation_rates(well(diffusion), 2)
    assert slow * exact == pytest.approx(1, rel=1e-4)
    assert fast == pytest.approx(1 - 3 * diffusion, abs=40 * diffusion**2)


def test_what_has_no_rates_or_no_exit_says_so():
    with pytest.raises(dw.SolveError, match="no separate rates"):
        dw.relaxation_rates(equation(lambda x: 0 * x, 1.0, 1.0, dw.Box(0, INF, "absorbing")))
    with pytest.warns(dw.AccuracyWarning):
        rate, error = dw.relaxation_rates(equation(lambda x: -jnp.sign(x), 1.0), 1, error_bar=True)
    assert abs(rate - 0.25) < 2 * error
    held = equation(
        lambda x: 1 - 2 * x, lambda t, x: x * (1 - x) / 2, 0.5, dw.Box(0, 1, "absorbing")
    )
    with pytest.raises(dw.SolveError, match="no path ever ends"):
        dw.first_passage(held)
    with pytest.raises(ValueError, match="killing must not be negative"):
        dw.first_passage(equation(jnp.negative, 1.0, killing=lambda t, x: x[0]))


def test_rates_between_walls():
    line = equation(lambda x: 0 * x, 1.0, 1.0, dw.Box(0, np.pi, [("no_flux", "absorbing")]))
    rates, errors = dw.relaxation_rates(line, 12, error_bar=True)
    assert (np.abs(rates - (np.arange(12) + 0.5) ** 2) <= errors + 1e-10).all()
    assert errors.max() < 1e-6


@settings(max_examples=6, deadline=None, derandomize=True)
@given(st.floats(0.1, 8), st.floats(-0.9, 0.9), st.sampled_from([1e-5, 1.0, 1e5]))
def test_two_walls(drift, start, unit):
    walls = dw.Box(-unit, unit, "absorbing")
    found = dw.first_passage(
        equation(lambda x: drift * unit + 0 * x, unit**2 / 2, start * unit, walls)
    )
    high = np.expm1(-2 * drift * (1 + start)) / np.expm1(-4 * drift)
    assert found.probabilities[0] == pytest.approx([1 - high, high], abs=1e-9)
    assert found.mean_time == pytest.approx((2 * high - 1 - start) / drift, rel=1e-8)


@pytest.mark.parametrize(
    ("drift", "figures"), [(1.0, (1, 1, 1)), (0.0, (INF, INF, 1)), (-1.0, (INF, INF, np.exp(-2)))]
)
def test_one_wall_may_take_for_ever(drift, figures):
    found = dw.first_passage(
        equation(lambda x: drift + 0 * x, 0.5, 0.0, dw.Box(-INF, 1, "absorbing"))
    )
    assert (found.mean_time, found.variance, found.probabilities[0, 1]) == pytest.approx(
        figures, rel=1e-6
    )


@pytest.mark.parametrize(
    ("start", "mean"),
    [
        (dw.Uniform(0, 1), 1 / 6),
        (stats.beta(2, 3), 0.2),
        (dw.Gaussian(0.5, 0.005), 0.245),
        (dw.Empirical([[0.1], [0.5]]), 0.17),
    ],
)
def test_the_time_is_averaged_over_the_start(start, mean):
    found = dw.first_passage(equation(lambda x: 0 * x, 0.5, start, dw.Box(0, 1, "absorbing")))
    assert abs(found.mean_time / mean - 1) < 3 * found.error + 1e-9 < 2e-4


def test_killing_in_a_square_and_its_file(tmp_path):
    walls = dw.Box(-1.0, 1.0, ["absorbing", "no_flux"])
    dw.first_passage(equation(lambda x: 0 * x, 1.0, [0.0, 0.3], walls, killing=4.0)).save(
        tmp_path / "p"
    )
    found, out = dw.load(tmp_path / "p"), 1 / np.cosh(2)
    assert found.probabilities == pytest.approx(np.array([[out / 2, out / 2], [0, 0]]), abs=1e-8)
    assert (found.killed, found.mean_time) == pytest.approx((1 - out, (1 - out) / 4), rel=1e-8)


@pytest.mark.slow
def test_three_dimensions():
    law = dw.stationary(equation(lambda x: -x * np.array([1, 2, 3]), 1.0, [0.0] * 3), dw.Grid())
    assert law.density(np.zeros(3)) == pytest.approx(6**0.5 / (2 * np.pi) ** 1.5, rel=3e-3)


@pytest.mark.parametrize("trans", "NT")
def test_dissection_solves_across_a_seam(trans):
    axes = (Axis(np.arange(n + 1.0), 2, n == 3, np.zeros(2), np.ones(n)) for n in (2, 3, 4))
    mesh, rng = Mesh(tuple(axes)), np.random.default_rng(0)
    a, b, c = (abs(axis.gradient.T) @ abs(axis.gradient) for axis in mesh.axes)
    matrix = sparse.kron(sparse.kron(a, b, "csr"), c, "csr")
    matrix.data = rng.standard_normal(matrix.nnz)
    matrix, right = matrix + 30 * sparse.eye_array(mesh.size), rng.standard_normal((mesh.size, 2))
    found = DissectedFactors(matrix, mesh, Meter(INF)).solve(right, trans)
    assert (matrix if trans == "N" else matrix.T) @ found == pytest.approx(right, abs=1e-12)


@pytest.mark.slow
def test_with_an_interaction_the_start_picks_the_state():
    x, mean = np.linspace(-4, 4, 2_001), 1.0
    for _ in range(200):
        mean = np.average(x, weights=np.exp((mean * x - x**4 / 4) / 0.25))
    for start in (0.001, -0.3):
        problem = equation(
            lambda x: x - x**3, 0.25, dw.Gaussian(start, 0.3), interaction=lambda t, x, y: y - x
        )
        found = dw.stationary(problem).expectation(lambda x: x[0], error_bar=True)
        assert abs(found.value - np.sign(start) * mean) < found.error < 0.01


@pytest.mark.slow
def test_a_law_that_turns_for_ever_is_no_steady_one():
    circle, start = dw.Periodic(-np.pi, np.pi), dw.Gaussian(0.0, 1.0)
    problem = equation(
        lambda x: 1 + 0 * x, 1.0, start, circle, interaction=lambda t, x, y: 4 * jnp.sin(y - x)
    )
    with pytest.raises(dw.SolveError, match="still spreads, travels or oscillates"):
        dw.stationary(problem)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda: dw.stationary(dw.FokkerPlanck(lambda t, x: t - x, 1, dw.PointMass(0), 1)),
            "no steady law, since it depends on time",
        ),
        (lambda: dw.stationary(equation(jnp.negative, 1.0, killing=1.0)), "loses mass"),
        (lambda: dw.stationary(equation(jnp.negative, 0.0, dw.Gaussian(0, 1))), "needs noise"),
        (lambda: dw.first_passage(equation(jnp.negative, 1.0)), "needs a wall that absorbs"),
        (
            lambda: dw.relaxation_rates(equation(jnp.negative, 1.0, [0.0] * 4)),
            "at most 3 dimensions",
        ),
        (lambda: dw.relaxation_rates(equation(jnp.negative, 1.0), 0), "k must"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_free_diffusion_in_a_box_comes_to_rest():
    equation = dw.FokkerPlanck(
        lambda t, x: 0 * x, 1.0, dw.Uniform(0, 0.5), 1.0, domain=dw.Box(0, 1)
    )
    assert dw.stationary(equation, progress=False).is_at_rest()
