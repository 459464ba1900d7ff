"""A trained solution, against a fine grid."""

import dataclasses

import jax.numpy as jnp
import numpy as np
import pytest
from finite_volumes import FiniteVolumeLaw
from hypothesis import given, settings, strategies as st
from PIL import Image
from polynomial import cubic
from scipy import stats

import driftwell as dw

pytestmark = pytest.mark.usefixtures("without_grid")

quick = settings(max_examples=15, deadline=None, derandomize=True)
times = st.floats(0, 20)


def double_well(length=1.0, time=1.0):
    terms = {"linear": 1 / time, "cube": -1 / length**2 / time}
    return cubic(dw.Gaussian(0, length**2), 20 * time, diffusion=length**2 / time / 4, **terms)


@pytest.fixture(scope="module")
def solution():
    return dw.solve(double_well(), tol=2.5e-4, progress=False)


@pytest.fixture(scope="module")
def grid():
    return FiniteVolumeLaw(
        -6, 6, stats.norm.pdf, lambda t, x, p: x - x**3, lambda x, p: p / 4, 20, 3000
    )


def test_relaxes_to_equilibrium(solution):
    assert solution.status == "converged"
    # Windows that begin too long, for the steep tails, take several times as many.
    assert solution.steps < 12_000
    assert solution.expectation(lambda x: x[0] ** 2, 20) == pytest.approx(0.83275, rel=2e-3)
    assert solution.entropy_production(20) < 1e-3


@pytest.mark.parametrize("t", [0.02, 0.3, 1, 4, 11, 20])
def test_the_bound_holds(solution, grid, t):
    assert grid.kl(solution, t) <= solution.error.kl_bound <= 1e-3


def test_score_and_velocity(solution, grid):
    x = solution.sample(0.5, 2000)[:, 0]
    score = grid.score(0.5, x)
    for field, truth in ((solution.score, score), (solution.velocity, x - x**3 - score / 4)):
        assert np.std(field(0.5, x[:, None])[:, 0] - truth) < 0.1 * truth.std()


@quick
@given(times)
def test_mass_is_conserved(solution, t):
    x = np.linspace(-6, 6, 1201)
    assert np.trapezoid(solution.density(t, x[:, None]), x) == pytest.approx(1, abs=5e-4)


@quick
@given(times, times)
def test_transport_is_invertible_and_keeps_order(solution, t_from, t_to):
    x = np.linspace(-1.3, 1.3, 17)[:, None]
    moved = solution.transport(x, t_from, t_to)
    assert (np.diff(moved[:, 0]) > 0).all()
    np.testing.assert_allclose(solution.transport(moved, t_to, t_from), x, atol=1e-3)


def test_the_score_is_the_gradient_of_the_log_density(solution):
    x, h = np.linspace(-1.5, 1.5, 7)[:, None], 5e-3
    slope = (solution.log_density(2, x + h) - solution.log_density(2, x - h)) / (2 * h)
    np.testing.assert_allclose(solution.score(2, x)[:, 0], slope, atol=0.02)


def test_a_point_does_not_depend_on_its_batch(solution):
    x = np.random.default_rng(0).normal(size=(40_001, 1))
    many = solution.log_density(0.7, x)
    assert many[-1] == pytest.approx(solution.log_density(0.7, x[-1]), abs=1e-5)


def test_verify_tells_the_right_equation_from_a_wrong_one(solution):
    tilted = cubic(dw.Gaussian(0, 1), 20.0, constant=0.05, diffusion=0.25)
    assert solution.verify(20_000).agrees
    assert not dataclasses.replace(solution, problem=tilted).verify(20_000).agrees


def test_saved_and_loaded(solution, tmp_path):
    solution.save(tmp_path / "well.safetensors")
    loaded = dw.load(tmp_path / "well.safetensors")
    assert np.array_equal(loaded.sample(3, 50), solution.sample(3, 50))
    assert repr(loaded) == repr(solution)
    with pytest.raises(ValueError, match="needs the equation"):
        loaded.entropy_production(1)
    loaded = dw.load(tmp_path / "well.safetensors", problem=solution.problem)
    assert loaded.entropy_production(1) == solution.entropy_production(1)


def test_plots(solution):
    assert solution.plot().axes[0].get_ylabel() == "x0"
    density, current = (axes.lines[0].get_xydata() for axes in solution.plot_current(1).axes)
    assert np.trapezoid(*density.T[::-1]) == pytest.approx(1, abs=0.01)
    np.testing.assert_allclose(current[:, 1:], solution.current(1, current[:, :1]))


@pytest.mark.slow
def test_animation(solution, tmp_path):
    solution.animate(tmp_path / "well.gif")
    with Image.open(tmp_path / "well.gif") as animation:
        assert animation.n_frames > 30


@pytest.mark.slow
@pytest.mark.parametrize(("length", "time"), [(1e-6, 1e-9), (1e6, 1)])
def test_units_do_not_matter(length, time):
    solution = dw.solve(double_well(length, time), progress=False)
    second_moment = solution.expectation(lambda x: jnp.sum(x**2), 20 * time)
    assert second_moment / length**2 == pytest.approx(0.83275, rel=5e-3)
