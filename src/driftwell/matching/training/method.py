"""What a method tells the one training loop."""

import dataclasses
from abc import ABC, abstractmethod
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
import optax

from driftwell.core import checks
from driftwell.core.arrays import Array, Floats
from driftwell.matching.frame import Cloud
from driftwell.matching.networks.field import Field
from driftwell.matching.paths.integration import carry_in_steps
from driftwell.matching.paths.runge_kutta import CLASSIC
from driftwell.matching.paths.window import Window
from driftwell.matching.training.objectives import OBJECTIVES
from driftwell.matching.training.soap import scale_by_soap

WARM_UP_STEPS = 20
# Noise in the weights adds up over the dimensions, and would blunt the features in many.
# A training that is shorter than this has more need of speed.
FULL_RATE_DIMENSION, SHORT_TRAINING = 4, 900
# Many small steps suit a CPU. An accelerator takes no longer for a large one.
HOST_PATHS, ACCELERATOR_PATHS = 128, 2_048
MOST_POINTS = 2**20
# A window is as long as one fifth-order step can cross with this error, for 95% of the points.
STRAIN = 1e-3


@dataclasses.dataclass(frozen=True, kw_only=True)
class Method(ABC):
    """Settings that all parametrisations share.

    Args:
        paths: paths in a training step. The default suits the device.
        times: times on each path, in each window.
        learning_rate: the peak rate, which long trainings in many dimensions lower.
        objective: "score" matches against the score carried along each path, and "by_parts"
            integrates it away.
        steps: None trains in windows and frames until `tol` is met. A number trains one field
            over the whole horizon, in the problem's own units, for that many steps.
    """

    paths: int = dataclasses.field(
        default_factory=lambda: HOST_PATHS if jax.default_backend() == "cpu" else ACCELERATOR_PATHS
    )
    times: int = 2
    learning_rate: float = 5e-3
    objective: str = "score"
    steps: int | None = None
    #: A window spans at most this many e-folds of the time since the start: transients slow down.
    longest_warp: ClassVar[float] = 0.7
    takes_domains: ClassVar[bool] = True

    def __post_init__(self) -> None:
        checks.count("paths", self.paths, 2, 100_000)
        checks.count("times", self.times, 1, min(1_000, MOST_POINTS // self.paths))
        checks.positive("learning_rate", self.learning_rate)
        checks.choice("objective", self.objective, tuple(OBJECTIVES))
        if self.steps is not None:
            checks.count("steps", self.steps)

    def __init_subclass__(cls) -> None:
        jax.tree_util.register_static(cls)

    @abstractmethod
    def field(self, rng: np.random.Generator, dim: int) -> Field:
        """An untrained field."""

    def aligned_field(self, rng: np.random.Generator, bases: Floats) -> Field:
        """One for a velocity that bends along the rows of bases (k, r, d), if that is of use."""
        return self.field(rng, bases.shape[2])

    def polishes(self, dim: int) -> bool:
        """Whether each window ends with Gauss-Newton steps."""
        return False

    def optimiser(self) -> optax.GradientTransformation:
        """The direction of a step; `rates` gives its length."""
        return scale_by_soap()

    def rates(self, step: Floats, total: int, dim: int) -> Floats:
        """Learning rates for the given steps of a window."""
        peak = (
            self.learning_rate
            * min(1, FULL_RATE_DIMENSION / dim * max(1, SHORT_TRAINING / total)) ** 0.5
        )
        return peak * np.minimum(1, (step + 1) / WARM_UP_STEPS) * (1 - step / total)

    def trace(self, window: Window, cloud: Cloud, phases: Array) -> Cloud:
        """The cloud at each of the rising `phases`, stacked, from its state at s = 0."""

        def advance(state: Cloud, span: tuple[Array, Array]) -> tuple[Cloud, Cloud]:
            moved = window.step(state, *span, CLASSIC)[0]
            return moved, moved

        starts = jnp.concatenate([jnp.zeros_like(phases[:1]), phases[:-1]])
        return jax.lax.scan(advance, cloud, (starts, phases - starts))[1]

    def slack(self, window: Window, cloud: Cloud) -> float:
        """The factor by which a trained window could have been longer."""
        strain = np.quantile(carry_in_steps(window, cloud, 0.0, 1.0, 1)[1], 0.95)
        return (STRAIN / (strain + 1e-30)) ** 0.2
