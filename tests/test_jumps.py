"""Autodiff sees no force at a step, so a step in what is differentiated must be refused."""

import jax.numpy as jnp
import numpy as np
import pytest

import driftwell as dw
from driftwell.core.jumps import require_no_jump

pytestmark = pytest.mark.usefixtures("without_grid")

POINTS = np.random.default_rng(0).standard_normal((512, 2))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: (x**2).sum(1) + 0.2 * (x[:, 0] > 0.3),
        lambda x: 1e9 + 1e4 * ((x**2).sum(1) > 1),
        lambda x: np.where(x[:, 0] > 1, np.inf, x[:, 1]),
        lambda x: 1e-20 * np.tanh(x[:, 1] / 1e-4),
        lambda x: np.c_[x[:, 0], np.floor(x[:, 1])],
    ],
)
def test_a_step_is_found(function):
    with pytest.raises(ValueError, match="f must be continuous"):
        require_no_jump("f", function, POINTS)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: np.abs(x),
        lambda x: np.sqrt(np.abs(x)),
        lambda x: np.sqrt(np.maximum(x, 0)),
        lambda x: np.log(np.abs(x)),
        lambda x: 1 / x,
        lambda x: x**-12.0 - x**-6.0,
        lambda x: np.tanh(x / 1e-2),
        lambda x: np.sin(200 * x),
        lambda x: np.exp(5 * x).astype(np.float32),
        lambda x: 0 * x,
    ],
)
def test_kinks_and_poles_are_no_steps(function):
    assert require_no_jump("f", function, POINTS) is None


def descent(energy):
    return dw.GradientFlow(energy + dw.Entropy(), dw.Gaussian(-5, 0.1), 3.0)


@pytest.mark.parametrize(
    ("build", "name"),
    [
        (lambda: descent(dw.Potential(lambda x: x @ x / 2 + 2 * (x[0] > 0))), "the potential V"),
        (lambda: descent(dw.Interaction(lambda r: 1.0 * (r @ r < 0.1))), "the interaction W"),
        (
            lambda: dw.FokkerPlanck(
                lambda t, x: -x, lambda t, x: jnp.where(x > 0, 1, 0.2), dw.Gaussian(0, 0.3), 1.0
            ),
            "diffusion",
        ),
    ],
)
def test_a_solve_refuses_a_step_when_the_law_meets_it(build, name):
    with pytest.raises(ValueError, match=f"{name} must be continuous"):
        dw.solve(build(), progress=False)
