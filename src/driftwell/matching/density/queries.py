"""Evaluates a window's derivatives at any number of points, in blocks that are compiled once."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np

from driftwell.core.arrays import Floats
from driftwell.core.compiled import Compiled
from driftwell.core.devices import in_blocks
from driftwell.distributions.hamiltonian import Target
from driftwell.equations.drift_diffusion import DriftDiffusion
from driftwell.matching.density.network import Perceptron
from driftwell.matching.density.paths import BLOCK
from driftwell.matching.density.window import DensityWindow, shape_and_score

LARGE_BLOCK = 1_024

_scored = Compiled(DensityWindow.log_density_and_score)
_shape_and_score = Compiled(shape_and_score)
_velocity = Compiled(DensityWindow.velocity)


def target_of(window: DensityWindow, s: float) -> Target:
    """Returns a window's law at the local time s."""
    return partial(_in_blocks, partial(_scored, jax.device_put(window), np.float64(s)))


def first_shape_of(network: Perceptron) -> Target:
    """Returns a network's law in z, at the start of its window."""
    return partial(_in_blocks, partial(_shape_and_score, jax.device_put(network)))


def score_at(window: DensityWindow, t: float, x: Floats) -> Floats:
    return target_of(window, float(window.local_time(t)))(x)[1]


def velocity_at(equation: DriftDiffusion, window: DensityWindow, t: float, x: Floats) -> Floats:
    return _in_blocks(partial(_velocity, window, equation, np.float64(t)), x)


def _in_blocks(function: Callable[[Floats], Any], x: Floats) -> Any:
    return in_blocks(function, x, BLOCK if len(x) <= 4 * BLOCK else LARGE_BLOCK)
