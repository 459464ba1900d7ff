"""Walls that absorb or move, and killing, against closed forms."""

import jax.numpy as jnp
import numpy as np
import pytest
from matplotlib import pyplot
from scipy import special, stats

import driftwell as dw

INF = np.inf
BOUNDS = dw.Box(-1.0, 1.0, walls="absorbing")


def solved(drift, diffusion, initial, t1, domain=None, **terms):
    problem = dw.FokkerPlanck(drift, diffusion, initial, t1, domain=domain, **terms)
    return dw.solve(problem, progress=False)


def wiener(drift, t1, domain, diffusion=0.5, initial=None, **terms):
    initial = initial or dw.PointMass(0.0)
    return solved(lambda t, x: drift + 0 * x, diffusion, initial, t1, domain, **terms)


def wiener_rates(t, drift):
    """The series of sines for a path from 0 between walls at -1 and 1, as (times, 2)."""
    t, k = np.asarray(t)[:, None], np.arange(1, 400)
    series = (k * np.sin(k * np.pi / 2) * np.exp(-((k * np.pi) ** 2) * t / 8)).sum(1, keepdims=True)
    return np.pi / 4 * series * np.exp(np.array([-1, 1]) * drift - drift**2 * t / 2)


def hitting_density(t, drift, diffusion):
    """That of the time at which a path from 0 first reaches 1."""
    return np.exp(-((1 - drift * t) ** 2) / (4 * diffusion * t)) / np.sqrt(
        4 * np.pi * diffusion * t**3
    )


@pytest.fixture(scope="module")
def decision():
    return wiener(0.7, 60.0, BOUNDS)


def test_exit_rates_keep_their_digits_far_into_the_tail(decision):
    times = np.array([0.06, 0.3, 2.0, 12.0])
    assert decision.exit_rate(times)[:, 0] == pytest.approx(wiener_rates(times, 0.7), rel=1e-6)
    assert decision.exit_rate([45.0])[:, 0] == pytest.approx(
        wiener_rates([45.0], 0.7), rel=0.05, abs=0
    )
    assert decision.exited(60.0)[0] == pytest.approx(special.expit([-1.4, 1.4]), rel=1e-9)
    assert (decision.survival(0.0), decision.exited(0.0).sum()) == (pytest.approx(1), 0)


def test_queries_count_what_is_lost_as_zero(decision):
    law, x = decision.at(0.8), np.linspace(-1, 1, 4_001)
    left = 1 - law.exited().sum()
    assert law.survival() == pytest.approx(left, rel=1e-12)
    assert np.trapezoid(law.density(x[:, None]), x) == pytest.approx(left, rel=1e-6)
    assert law.probability(-INF, INF) == pytest.approx(left, rel=1e-9)
    assert law.expectation(lambda x: x[0]) == pytest.approx(left * law.moments()[0][0], rel=1e-8)
    assert law.current([[-1.0], [1.0]])[:, 0] * [-1, 1] == pytest.approx(
        law.exit_rate()[0], rel=1e-7
    )
    with pytest.raises(ValueError, match="transport needs an equation with no killing"):
        decision.transport([0.0], 0.5, 1.0)
    with pytest.warns(dw.AccuracyWarning, match="too little beside the error"):
        decision.sample(50.0, 3)


def test_a_simulation_confirms_the_survivors_and_notices_a_wrong_loss(decision):
    assert decision.verify(4_000).agrees
    killed = dw.FokkerPlanck(
        lambda t, x: 0.7 + 0 * x, 0.5, dw.PointMass(0.0), 60.0, None, BOUNDS, killing=0.3
    )
    other = dw.Solution(**vars(decision) | {"problem": killed})
    assert "the mass that is left" in other.verify(4_000).finding


@pytest.mark.parametrize("diffusion", [0.5, 0.005])
def test_a_law_that_has_to_travel_to_its_wall(diffusion):
    times, solution = (
        np.array([0.75, 1.0, 1.3]),
        wiener(1.0, 100.0, dw.Box(-INF, 1.0, "absorbing"), diffusion),
    )
    assert solution.exit_rate(times)[:, 0, 1] == pytest.approx(
        hitting_density(times, 1, diffusion), rel=1e-6
    )


def test_a_start_that_touches_the_walls():
    k, times = np.arange(1, 4_001, 2) * np.pi / 2, np.array([1e-4, 0.02, 1.5])
    exact = (2 / k**2 * np.exp(-(k**2) * times[:, None] / 2)).sum(1)
    assert wiener(0.0, 2.0, BOUNDS, initial=dw.Uniform(-1, 1)).survival(times) == pytest.approx(
        exact, rel=1e-7
    )


def test_pictures_and_a_dataset_show_the_exits(decision):
    labels = [line.get_label() for line in decision.plot_exits().axes[0].lines]
    pyplot.close("all")
    assert labels == ["low wall of x0: 0.1978", "high wall of x0: 0.8022"]
    dataset = decision.to_xarray([0.3, 2.0], 5)
    assert dataset.exit_rate.values[:, 0] == pytest.approx(wiener_rates([0.3, 2.0], 0.7))


def test_one_wall_may_absorb_while_the_other_reflects():
    solution = wiener(0.0, 2.0, dw.Box(0.0, 1.0, ("no_flux", "absorbing")))
    assert solution.exit_rate([0.5])[:, 0] == pytest.approx(
        wiener_rates([0.5], 0.0) * [0, 2], rel=1e-6
    )


def test_an_allele_is_fixed_as_often_as_kimura_says():
    walls = dw.Box(0.0, 1.0, "absorbing")
    solution = solved(
        lambda t, x: x * (1 - x), lambda t, x: x * (1 - x) / 2, dw.PointMass(0.3), 40.0, walls
    )
    assert solution.exited(40.0)[0, 1] == pytest.approx(np.expm1(-0.6) / np.expm1(-2), rel=1e-7)


def test_killing_may_bend_step_or_be_negative():
    assert wiener(0.0, 2.0, None, killing=lambda t, x: x @ x / 2).survival(2.0) == pytest.approx(
        np.cosh(2) ** -0.5, rel=1e-8
    )
    stepped = wiener(0.0, 2.0, None, killing=lambda t, x: 1.0 * (x[0] > 0))
    assert stepped.survival(2.0) == pytest.approx(special.i0e(1), rel=1e-5)
    assert wiener(0.0, 3.0, None, killing=lambda t, x: x[0]).survival(2.0) == pytest.approx(
        np.exp(8 / 6), rel=1e-6
    )


def test_a_wall_that_moves_is_a_drift_the_other_way(tmp_path):
    solution, times = (
        wiener(0.0, 3.0, dw.Box(-INF, lambda t: 1 - t, "absorbing")),
        np.array([0.3, 1.0, 2.4]),
    )
    assert solution.exit_rate(times)[:, 0, 1] == pytest.approx(
        hitting_density(times, 1, 0.5), rel=1e-5
    )
    solution.save(tmp_path / "s")
    x = np.array([-1.0, 0.2, 0.6])
    exact = (stats.norm.pdf(x, 0, 0.5**0.5) - np.e**2 * stats.norm.pdf(x, 2, 0.5**0.5)).clip(0)
    assert dw.load(tmp_path / "s", solution.problem).density(0.5, x[:, None]) == pytest.approx(
        exact, rel=1e-5
    )


@pytest.mark.slow
def test_bounds_that_meet_share_out_all_the_mass():
    """Between walls that close evenly, the odds of the two at a time t are exp(2 drift bound)."""
    solution = wiener(0.8, 2.0, dw.Box(lambda t: t / 1.5 - 1, lambda t: 1 - t / 1.5, "absorbing"))
    low, high = solution.exit_rate(0.6)[0]
    assert high / low == pytest.approx(np.exp(2 * 0.8 * 0.6), rel=1e-5)
    assert solution.exited(2.0).sum() == pytest.approx(1, abs=1e-9)


def test_a_square_loses_mass_as_two_lines_do(decision, tmp_path):
    start, square = dw.PointMass([0.0, 0.0]), dw.Box(-1.0, 1.0, ["absorbing"] * 2)
    solution = solved(lambda t, x: 0.7 + 0 * x, 0.5, start, 1.0, square)
    solution.at(0.5).marginal([1]).save(tmp_path / "law")
    left, rates = decision.survival(0.5), decision.exit_rate(0.5)
    assert solution.exit_rate(0.5) == pytest.approx(np.r_[rates, rates] * left, rel=1e-5)
    assert dw.load(tmp_path / "law").density([0.2]) == pytest.approx(
        left * decision.density(0.5, [0.2]), rel=1e-5
    )


def test_with_inertia_a_wall_takes_only_what_arrives():
    """No path turns round so soon, so the mass that has left is what would lie past the wall."""
    start, walls = dw.Gaussian([0.0, 3.0], 0.01), dw.Box([-INF, -INF], [1.0, INF], "absorbing")
    solution = solved(lambda t, x: jnp.stack([x[1], 0.0]), [0.0, 0.1], start, 0.35, walls)
    spread = np.sqrt(0.01 * (1 + 0.35**2) + 0.2 * 0.35**3 / 3)
    assert solution.exited(0.35)[0, 1] == pytest.approx(stats.norm.cdf(0.05 / spread), rel=1e-4)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda: wiener(0.0, 1.0, BOUNDS, initial=dw.Gaussian(np.zeros(4), 0.01)),
            "an absorbing wall needs a grid.*Diffrax",
        ),
        (
            lambda: wiener(0.0, 1.0, None, initial=dw.Gaussian(np.zeros(4), 1), killing=1.0),
            "killing needs a grid",
        ),
        (lambda: wiener(0.0, 1.0, BOUNDS, initial=dw.PointMass(1.0)), "must not lie on a wall"),
        (
            lambda: wiener(0.0, 1.0, dw.Box(-1, lambda t: 1 + (t > 0.3) / 500)),
            "jump, and does at t = 0.3",
        ),
        (lambda: wiener(0.0, 1.0, dw.Box(-1, lambda t: 1 - 3 * t)), "must not meet"),
        (
            lambda: wiener(0.0, 1.0, dw.Box(-1, lambda t: 1 + t), initial=dw.PointMass([0, 0])),
            "only in one dimension",
        ),
        (
            lambda: dw.solve(
                dw.FokkerPlanck(lambda t, x: x, 1, dw.PointMass(0), 1, killing=1), dw.NeuralODE()
            ),
            r"needs dw.Grid\(\)",
        ),
        (
            lambda: dw.solve(dw.PorousMedium(2, dw.Gaussian(0, 0.01), 1, domain=BOUNDS)),
            "needs an SDE",
        ),
    ],
)
def test_refusals(call, message):
    with pytest.raises(ValueError, match=message):
        call()
