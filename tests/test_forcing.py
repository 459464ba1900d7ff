"""Short pulses and narrow obstacles, which a few evenly spread checks would step over."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import integrate, special, stats

import driftwell as dw
from driftwell.core.arrays import precise
from driftwell.equations.events import at_rest, events
from driftwell.equations.first_step import start_of
from driftwell.matching.windows import change_search

pytestmark = pytest.mark.usefixtures("without_grid")

KICKS = np.sort(np.random.default_rng(0).uniform(0, 100, 40))
KNOTS = np.array([0, 33.3, 33.3001, 33.3002, 100])


def since(t):
    return jnp.maximum(t - 50, 0) * 1e5


def looped(t):
    def add(index, total):
        is_on = jnp.abs(t - np.e * index - 1) < 5e-5
        return total + jax.lax.cond(is_on, lambda: 1e4, lambda: 0.0)

    return jax.lax.fori_loop(0, 7, add, 0.0)


def called_back(t, x):
    def push(t):
        return np.float64(1000 * (3.3 < t < 3.301))

    return jax.pure_callback(push, jax.ShapeDtypeStruct((), float), t, vmap_method="sequential")


def pushed(push, t1, variance=1.0, diffusion=0.01, dim=3, **settings):
    """The first coordinate is pushed, and the others relax."""
    return dw.FokkerPlanck(
        lambda t, x: (-x / t1).at[0].set(push(t, x[0])),
        diffusion, dw.Gaussian(np.zeros(dim), variance), t1, **settings,
    )  # fmt: skip


def final_mean(solution):
    return solution.moments(solution.t1)[0][0, 0]


PULSES = {
    "remainder": (lambda t: 1000 * (t % 10 < 0.001), 10),
    "listed": (lambda t: 1000 * jnp.sum((t > KICKS) & (t < KICKS + 0.001)), 40),
    "square": (lambda t: 2e4 * ((t - 10 * np.e) ** 2 < 5e-5**2), 2),
    "floor": (lambda t: 1e4 * (jnp.floor(t / 7) == 3) * (t % 1 > 0.9999), 7),
    "bell": (lambda t: 1e4 * jnp.exp(-1e8 * (t / 3 - 20) ** 2), 3 * np.pi**0.5),
    "table": (lambda t: jnp.interp(t, KNOTS, np.array([0, 0, 1e4, 0, 0])), 1),
    "power": (lambda t: jnp.sin(t / 10) ** 10**8, 30 * special.beta(0.5, 5e7)),
    "staircase": (lambda t: jnp.floor(20 * t) / 1e5, 0.9995),
    "beta": (lambda t: (t < 1) * jax.scipy.special.betainc(1 + t, 1, 1.0), 1),
    "alpha function": (lambda t: since(t) * jnp.exp(-since(t)) * 1e5, 1),
    "rise": (lambda t: (jnp.exp(-since(t) / 2) - jnp.exp(-since(t))) * 1e5, 1),
    "rational": (lambda t: 2e5 * since(t) / (1 + since(t) ** 2) ** 2, 1),
    "at the start": (lambda t: 1e12 * t * jnp.exp(-1e6 * t), 1),
    "decay": (lambda t: 1e5 * (t > 50) * jnp.exp(-since(t)), 1),
    "loop": (looped, 7),
}
QUICK_PULSES = ("remainder",)


@pytest.mark.parametrize(
    "name", [n if n in QUICK_PULSES else pytest.param(n, marks=pytest.mark.slow) for n in PULSES]
)
def test_every_pulse_is_found(name):
    push, impulse = PULSES[name]
    solution = dw.solve(pushed(lambda t, x: push(t), 100.0), progress=False)
    assert final_mean(solution) == pytest.approx(impulse, rel=1e-3)


@pytest.mark.slow
def test_a_small_pulse_beside_a_huge_one():
    def push(t, x):
        return sum(
            a / 1e-3 * jnp.exp(-(((t / 7 - c) / 1e-3) ** 2)) for a, c in ((1e5, 1), (0.1, 9))
        )

    mean = final_mean(dw.solve(pushed(push, 100.0), progress=False))
    assert mean == pytest.approx(7 * np.pi**0.5 * (1e5 + 0.1), abs=0.01)


@pytest.mark.parametrize(
    ("push", "mean"),
    [
        (lambda t, x: 1 + 20 * ((t > 5) & (t < 5.05)) * (x > 3), 11),
        (lambda t, x: 1 + 20 * jnp.exp(-(((t / 2 - 2.5) / 0.005) ** 2)) * (x > 3), 10.35449),
    ],
)
def test_a_pulse_where_the_law_will_be(push, mean):
    solution = dw.solve(pushed(push, 10.0, variance=0.01), progress=False)
    assert final_mean(solution) == pytest.approx(mean, abs=1e-3)


def test_a_pulse_of_noise():
    problem = dw.FokkerPlanck(
        lambda t, x: 0 * x, lambda t, x: 0.01 + 1e4 * (t % 7 > 6.9999), dw.Gaussian(0, 1), 20.0
    )
    variance = dw.solve(problem, progress=False).moments(20)[1].item()
    assert variance == pytest.approx(1 + 0.4 + 4, rel=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("dim", [1, 3])
def test_a_pulse_on_the_tail_alone(dim):
    problem = pushed(lambda t, x: 10 * ((t > 5) & (t < 5.2)) * (x > 1.5), 10.0, dim=dim)
    with pytest.warns(dw.AccuracyWarning, match="stalled"):
        solution = dw.solve(problem, progress=False)
    # What lies past the edge moves by 2. So, for part of the time, does what diffuses over it.
    law = stats.norm(0, 1.1**0.5)
    mean = 2 * law.sf(1.5) + 4 / 3 * 2 * law.pdf(1.5) * np.sqrt(0.01 * 0.2 / np.pi)
    assert final_mean(solution) == pytest.approx(mean, abs=0.01)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::driftwell.AccuracyWarning")
def test_a_narrow_law_does_not_skip_an_obstacle():
    def speed(x, xp=jnp):
        return 1 + 0.5 * xp.exp(-(((x - 5.3) / 0.02) ** 2))

    problem = pushed(lambda t, x: speed(x), 10.0, variance=1e-8, diffusion=0.0, dim=1)
    saved = integrate.quad(lambda x: 1 - 1 / speed(x, np), 5.1, 5.5, points=[5.3])[0]
    solution = dw.solve(problem, tol=0.01, progress=False)
    assert final_mean(solution) == pytest.approx(10 + saved, abs=1e-4)


@pytest.mark.parametrize(
    ("initial", "push", "mean"),
    [
        (dw.PointMass(0), lambda t: 1e6 * (t < 1e-6), lambda t: min(1e6 * t, 1)),
        (dw.Uniform(-1, 1), lambda t: 5 * jnp.sin(20 * t), lambda t: (1 - np.cos(20 * t)) / 4),
        (dw.Empirical(np.linspace(-1, 1, 500)), lambda t: 100.0 * (t > 0.01), lambda t: 0),
    ],
)
def test_the_first_step_from_a_rough_start_follows_the_forcing(initial, push, mean):
    with precise():
        start = start_of(dw.FokkerPlanck(lambda t, x: push(t), 0.001, initial, 1.0), 1e-3)
    x = start.components[0].quadrature(np.random.default_rng(0), 2**12)
    assert x.mean() == pytest.approx(mean(start.time), abs=0.002)
    assert start.time <= 0.01


def test_a_callback_needs_its_breakpoints():
    with pytest.warns(dw.AccuracyWarning, match="pure_callback.*breakpoints="):
        assert dw.solve(pushed(called_back, 10.0), progress=False).status == "stalled"
    solution = dw.solve(pushed(called_back, 10.0, breakpoints=[3.301, 3.3]), progress=False)
    assert (solution.status, final_mean(solution)) == ("converged", pytest.approx(1, abs=1e-4))


def test_a_breakpoint_that_rounding_put_before_the_end():
    problem = pushed(lambda t, x: 1.0, 1.0, breakpoints=np.cumsum([0.1] * 10))
    assert final_mean(dw.solve(problem, progress=False)) == pytest.approx(1)


def test_transport_between_components_steps_over_no_pulse():
    start = dw.GaussianMixture([0.5, 0.5], [-3, 3], 0.04)
    problem = dw.FokkerPlanck(lambda t, x: 1e4 * (jnp.abs(t - 0.37) < 5e-5), 0.0, start, 1.0)
    solution = dw.solve(problem, progress=False)
    assert (solution.transport(3.0, 0, 1), solution.transport(3.0, 1, 0)) == pytest.approx(
        (4, 2), abs=1e-3
    )


@pytest.mark.slow
def test_more_events_than_can_be_searched(monkeypatch):
    monkeypatch.setattr(change_search, "MOST_FULL_SEARCHES", 1)
    problem = pushed(lambda t, x: 1e5 * (jnp.floor(t * 1e5) == 4_321_987), 100.0, dim=1)
    with pytest.warns(dw.AccuracyWarning, match="too often to be searched"):
        assert dw.solve(problem, progress=False).status == "stalled"


@pytest.mark.parametrize(
    ("given", "message"),
    [([[1, 2]], "a list of times"), ([np.nan], "breakpoints"), (np.arange(5000), "at most 4,000")],
)
def test_bad_breakpoints(given, message):
    with pytest.raises(ValueError, match=message):
        dw.PorousMedium(2, dw.Gaussian(0, 1), 1.0, breakpoints=given)


@pytest.mark.parametrize("seed", range(4))
def test_switching_times_are_found_to_the_last_digits(seed):
    rng = np.random.default_rng(seed)
    unit = 10 ** rng.uniform(-6, 6)
    times = unit * np.sort(rng.random(5)[:, None] + [0, 1e-10], axis=None)
    problem = pushed(lambda t, x: jnp.sum(t > times), 2 * unit, dim=1)
    with precise():
        found = np.array(list(events(problem, at_rest(np.zeros((2, 1))), 0.0, problem.t1)))
    assert ((found[:, :1] <= times) & (times < found[:, 1:])).any(0).all()
    assert np.abs(found[:, :, None] / times - 1).min(2).max() < 1e-14
