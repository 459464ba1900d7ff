"""`ParticleFlow` takes Euler steps along an estimated velocity field."""

from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from driftwell.core import checks
from driftwell.core.arrays import Floats, precise
from driftwell.core.errors import SolveError, Status
from driftwell.particles.divergences import FDivergence, as_divergence
from driftwell.particles.fields import checked_method
from driftwell.particles.kernel_step import kernel_step
from driftwell.particles.kernels import spreads
from driftwell.particles.local_linear import FitSettings, LocalLinear, require_fittable
from driftwell.particles.log_density import LogDensity
from driftwell.particles.loop import Run, State, follow, warn_if_short
from driftwell.particles.selection import choose_kernel
from driftwell.particles.stein import SVGD, stein_discrepancy
from driftwell.particles.two_sample import compare_samples

# An automatic step moves no particle further than this many standard deviations.
LONGEST_MOVE = 0.5
# The bandwidth is chosen anew, and the progress is judged, once in so many steps.
PERIOD = 20
# Particles have reached a log density when Stein's identities for the mean and the variances
# hold this well, which puts both within about half as much of a standard deviation.
STEIN_TOLERANCE = 0.1
# Between samples that look alike, a divergence below this has only noise left to lose.
NOISE_LEVEL = 0.05


class _FlowMemory(NamedTuple):
    taken: int = 0
    scores: Floats | None = None
    kernel: tuple[Floats, float] | None = None  # the bandwidths and the ridge
    step_state: Any = None  # an optimiser's state, or the last size, velocity and move
    last_judged: float = np.inf


class ParticleFlow:
    """Moves particles along `velocity_field`, which is estimated anew at each step.

    Args:
        target, divergence, method: as `velocity_field` takes them.
        step_size: None adapts it, free of units. A number gives x + step_size v. An Optax
            optimiser is handed -v as its gradient.
    """

    def __init__(
        self,
        target: Any,
        divergence: str | FDivergence = "reverse_kl",
        method: SVGD | LocalLinear | None = None,
        step_size: Any = None,
    ) -> None:
        self._divergence = as_divergence(divergence)
        self._method = checked_method(target, self._divergence, method)
        self._target: Any = target if callable(target) else checks.rows("target", target)
        self._optimiser = step_size if hasattr(step_size, "update") else None
        plain = step_size is not None and self._optimiser is None
        self._step_size = checks.positive("step_size", step_size) if plain else None

    def init(self, particles: Any) -> State:
        """Returns the state of particles of shape (n, d) before any step."""
        x = checks.rows("particles", particles)
        if isinstance(self._method, LocalLinear):
            checks.sample_pair(particles=x, target=self._target)
            require_fittable(*x.shape)
        elif not isinstance(self._target, LogDensity):
            self._target = LogDensity(self._target, x.shape[1], len(x))
        with precise():
            return self._assess(
                x, _FlowMemory(step_state=self._optimiser and self._optimiser.init(x))
            )

    def step(self, state: State) -> State:
        """Returns the next state. The one that is passed stays as it is."""
        x, method, memory = state.particles, self._method, state.memory
        if isinstance(method, SVGD):
            velocity = method.velocities(x, x, memory.scores, method.widths(x))
        else:
            if memory.taken % PERIOD == 0:
                memory = memory._replace(
                    kernel=choose_kernel(method, x, self._target, self._divergence)
                )
            widths, ridge = memory.kernel
            basis, settings = np.diag(1 / widths), FitSettings(self._divergence, ridge)
            velocity = kernel_step(x, x, self._target, basis, settings).velocities / widths
        move, step_state = self._move(x, velocity, memory.step_state)
        memory = memory._replace(taken=memory.taken + 1, step_state=step_state)
        try:
            return self._assess(x + move, memory)
        except ValueError as error:
            raise SolveError(f"the particles diverged, or left the support: {error}") from None

    def states(self, particles: Any) -> Iterator[State]:
        """Yields the first state and all that follow, without end."""
        state = self.init(particles)
        while True:
            yield state
            state = self.step(state)

    def run(
        self,
        particles: Any,
        max_steps: int = 2_000,
        trajectory: bool = False,
        progress: bool = True,
    ) -> Run:
        """Steps until the particles have reached the target, or no longer get closer."""
        states = islice(self.states(particles), checks.count("max_steps", max_steps) + 1)
        run = follow(states, progress, trajectory)[0]
        warn_if_short(run, "Allow more steps, or change the bandwidth.")
        return run

    def _move(self, x: Floats, velocity: Floats, memory: Any) -> tuple[Floats, Any]:
        """Turns the velocities into displacements, and returns the step rule's next state."""
        if self._step_size is not None:
            return self._step_size * velocity, None
        if self._optimiser is not None:
            with precise():
                move, memory = self._optimiser.update(-velocity, memory, x)
            return np.asarray(move), memory
        # The step is half the inverse of the field's latest slope (Malitsky and Mishchenko, 2020).
        units = spreads(x)
        longest = LONGEST_MOVE / (np.abs(velocity * units).max() + 1e-300)
        size = longest / 10
        if memory is not None:
            size, before, last_move = memory
            change = np.linalg.norm((velocity - before) * units) + 1e-300
            size = min(1.5 * size, longest, np.linalg.norm(last_move / units) / change / 2)
        move = size * units**2 * velocity
        return move, (size, velocity, move)

    def _assess(self, x: Floats, memory: _FlowMemory) -> State:
        if isinstance(self._method, SVGD):
            scores = self._target.scores(x)
            memory = memory._replace(scores=scores)
            divergence = stein_discrepancy(x, scores, int(np.clip(len(x) // 4, 64, 256)))
            identities = np.r_[scores.mean(0) * x.std(0), 1 + (scores * (x - x.mean(0))).mean(0)]
            reached = np.abs(identities).max() < STEIN_TOLERANCE
        else:
            units = spreads(self._target)
            divergence, reached = compare_samples(x / units, self._target / units, self._divergence)
        status: Status | None = None
        if memory.taken % PERIOD == 0:
            change = abs(divergence - memory.last_judged)
            is_noise = reached and memory.kernel is not None and memory.last_judged < NOISE_LEVEL
            if is_noise or change <= (0.05 if reached else 1e-4) * divergence:
                status = "converged" if reached else "stalled"
            memory = memory._replace(last_judged=divergence)
        return State(x, divergence, status, memory)
