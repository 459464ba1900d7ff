"""An exact linear flow is held against an equation with another force, so its error is known."""

from dataclasses import replace

import jax.numpy as jnp
import numpy as np
import pytest
from scipy import linalg

import driftwell as dw
from driftwell.core.arrays import precise
from driftwell.matching.error.reversal import with_backward_paths

pytestmark = pytest.mark.usefixtures("without_grid")

T1, FORCE = 3.0, 0.08
MATRIX = np.array([[0.0, 1.0], [-1.0, -1.0]])


@pytest.mark.parametrize("noise_in_position", [0.0, 0.5])
def test_pairs_of_paths_give_the_true_divergence(noise_in_position):
    diffusion = np.array([noise_in_position, 1.0])
    steady = linalg.solve_continuous_lyapunov(MATRIX, -2 * np.diag(diffusion))

    def pushed(force):
        push = np.array([0, force])
        start = dw.Gaussian([1, 0], steady)
        return dw.FokkerPlanck(lambda t, x: jnp.dot(MATRIX, x) + push, diffusion, start, T1)

    flow = dw.solve(pushed(0.0), progress=False).path
    ones = np.ones_like(flow.error.times)
    unknown = replace(flow.error, bounds=ones if noise_in_position else None, estimates=ones)
    with precise():
        given = replace(flow, error=unknown), np.random.default_rng(0), lambda: False
        error = with_backward_paths(pushed(FORCE), *given).error
    shifts = [
        np.linalg.solve(MATRIX, linalg.expm(MATRIX * t) - np.eye(2))[:, 1] * FORCE
        for t in np.linspace(0, T1, 31)
    ]
    true = max(shift @ np.linalg.solve(steady, shift) / 2 for shift in shifts)
    assert error.estimate == pytest.approx(true, rel=0.3)
    assert true < error.figure < 4 * true
