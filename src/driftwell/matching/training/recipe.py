"""The settings and the choices that all parametrisations give to velocity matching."""

import dataclasses
from abc import abstractmethod
from typing import ClassVar

import jax
import numpy as np
import optax

from driftwell.core import checks
from driftwell.core.arrays import Array, Floats, Rng, stack
from driftwell.core.devices import current_mesh
from driftwell.equations.base import Equation
from driftwell.equations.drift_diffusion import require_sde
from driftwell.matching.frame import PathPoints
from driftwell.matching.networks.field import Field
from driftwell.matching.paths import runge_kutta
from driftwell.matching.paths.integration import carry_in_steps
from driftwell.matching.paths.points import WeightedPoints
from driftwell.matching.paths.window import Window
from driftwell.matching.training.objectives import OBJECTIVES
from driftwell.matching.training.soap import scale_by_soap
from driftwell.solution.method import Method

WARM_UP_STEPS = 20
# Noise in the weights adds up over the dimensions, and would blunt the features in many.
# A training that is shorter than this has more need of speed.
FULL_RATE_DIMENSION, SHORT_TRAINING = 4, 900
# Many small steps suit a CPU. An accelerator takes no longer for a large one.
HOST_PATHS, ACCELERATOR_PATHS = 128, 2_048
MOST_POINTS = 2**20
# A window is as long as one fifth-order step can cross with this error, for 95% of the points.
ONE_STEP_ERROR = 1e-3


@dataclasses.dataclass(frozen=True, kw_only=True)
class VelocityMatching(Method):
    """Self-consistent velocity matching, which fits a velocity to the one its own law asks for.

    Args:
        paths: paths in a training step: by default 128 on a CPU, and 2,048 on an accelerator.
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

    def __post_init__(self) -> None:
        checks.count("paths", self.paths, 2, 100_000)
        checks.count("times", self.times, 1, min(1_000, MOST_POINTS // self.paths))
        checks.positive("learning_rate", self.learning_rate)
        checks.choice("objective", self.objective, tuple(OBJECTIVES))
        if self.steps is not None:
            checks.count("steps", self.steps)

    def __init_subclass__(cls) -> None:
        jax.tree_util.register_static(cls)

    def check(self, problem: Equation) -> None:
        """Refuses a problem, or a set of devices, that these settings do not suit."""
        if self.objective == "by_parts":
            require_sde(problem, "objective 'by_parts'")
            if problem.domain.has_walls:
                raise ValueError(
                    "objective 'by_parts' leaves out the terms at walls, found a dw.Box"
                )
        if (mesh := current_mesh()) and self.paths % mesh.size:
            raise ValueError(
                f"the method's paths must be a multiple of the {mesh.size} devices, "
                f"found {self.paths}"
            )

    @abstractmethod
    def network(self, rng: Rng, inputs: int) -> Field:
        """Returns an untrained field for one component."""

    def first_field(
        self, equation: Equation, window: Window, bulk: WeightedPoints, rng: Rng
    ) -> Field:
        """Returns an untrained field for all components, for the law that `bulk` stands for."""
        return stack([self.network(rng, window.input_size) for _ in bulk.weights])

    def uses_gauss_newton(self, dim: int) -> bool:
        """Tells whether each window's training ends with Gauss-Newton steps."""
        return False

    def optimiser(self) -> optax.GradientTransformation:
        """Returns what gives a step its direction. `learning_rates` gives its length."""
        return scale_by_soap()

    def learning_rates(self, step: Floats, total: int, dim: int) -> Floats:
        """Returns the rates for the given steps, out of a window's `total`."""
        damping = min(1, FULL_RATE_DIMENSION / dim * max(1, SHORT_TRAINING / total)) ** 0.5
        warm_up = np.minimum(1, (step + 1) / WARM_UP_STEPS)
        return self.learning_rate * damping * warm_up * (1 - step / total)

    def follow_paths(self, window: Window, points: PathPoints, local_times: Array) -> PathPoints:
        """Carries points from s = 0 to each of the rising `local_times`, and stacks the results."""
        # A planned window is short enough for one step. A whole horizon is not.
        steps = self.times if self.steps else 1
        return runge_kutta.states_at(window.path_rates, points, local_times, steps)

    def length_factor(self, window: Window, points: PathPoints) -> float:
        """Returns the factor by which a trained window could have been longer."""
        error = np.quantile(carry_in_steps(window, points, 0.0, 1.0, 1)[1], 0.95)
        return (ONE_STEP_ERROR / (error + 1e-30)) ** 0.2
