"""Picks the method when the user names none."""

import math

import numpy as np

from driftwell.core.arrays import Floats
from driftwell.core.devices import agreed_seconds, current_mesh
from driftwell.core.storage import stored_header
from driftwell.distributions.base import Gaussian, GaussianMixture
from driftwell.distributions.rough_laws import Empirical, PointMass
from driftwell.equations.base import Equation
from driftwell.equations.drift_diffusion import DriftDiffusion, as_sde
from driftwell.equations.first_step import start_of
from driftwell.equations.paths.simulation import find_blow_up
from driftwell.equations.rates import drift_rates, is_reversible
from driftwell.equations.wells import wells_of
from driftwell.grid.limits import MOST_DIMENSIONS
from driftwell.grid.meshes.coefficients import fields_at
from driftwell.grid.method import Grid, solved_on_grid
from driftwell.grid.path import GridPath
from driftwell.matching.coupling_flow import CouplingFlow
from driftwell.matching.density.path import DensityPath
from driftwell.matching.density.paths import Stepping
from driftwell.matching.neural_density import NeuralDensity
from driftwell.matching.neural_ode import NeuralODE
from driftwell.matching.paths.flow import Flow
from driftwell.matching.windows.whitening import has_heavy_tails
from driftwell.solution import checkpoint
from driftwell.solution.method import Method, Outcome, Settings
from driftwell.solving.verdict import UNUSABLE_ESTIMATE

# A grid gets about this many seconds for a first answer.
GRID_PATIENCE = 60.0
# A flow's ripples matter after this many mixing times of a drift that circulates, or of another.
LEAST_MIXING = {False: 5.0, True: 15.0}
# A log density needs a window for every few mixing times, where a flow's windows can grow.
MOST_MIXING = 1_000.0
# With no circulation, a flow is the better one above this dimension.
MOST_REVERSIBLE_DIMENSION = 6
# A log density's residual costs the dimension times the rank of the noise.
MOST_RESIDUAL_COST = 200
# One network cannot resolve parts of a start that are this much narrower than the whole.
NARROWEST_PART = 0.1


class Automatic(Method):
    """Takes a `Grid` if one suits, then `NeuralDensity` if a flow does badly, and else `NeuralODE`.

    If the one that it takes gives nothing usable, the next gets the time that is left.
    """

    def run(self, problem: Equation, settings: Settings) -> Outcome:
        if problem.loses_mass or problem.moving_walls:
            return Grid().run(problem, settings)
        if earlier := _earlier_method(settings):
            return earlier.run(problem, settings)
        sde, began = as_sde(problem), agreed_seconds()
        if not (sde and _suits_a_grid(sde, settings)):
            return self._trained(problem, settings)
        outcome = solved_on_grid(sde, settings, min(GRID_PATIENCE, settings.max_time / 2))
        seconds = settings.max_time - (agreed_seconds() - began)
        if _is_usable(outcome) or seconds <= 0 or find_blow_up(problem):
            return outcome
        return self._trained(problem, settings._replace(max_time=seconds))

    def _trained(self, problem: Equation, settings: Settings) -> Outcome:
        sde, began = as_sde(problem), agreed_seconds()
        if not sde or not _has_smooth_log_density(sde):
            return NeuralODE().run(problem, settings)
        first, second = (NeuralDensity(), NeuralODE())[:: 1 if _troubles_a_flow(sde) else -1]
        outcome = first.run(problem, settings)
        seconds = settings.max_time - (agreed_seconds() - began)
        steps = settings.max_steps - outcome.steps
        may_go_on = outcome.ended_by == "stalled" and min(seconds, steps) > 0
        if _is_usable(outcome) or not may_go_on or find_blow_up(problem):
            return outcome
        rest = settings._replace(max_time=seconds, max_steps=steps, checkpoint=None)
        again = second.run(problem, rest)
        return (again if _is_usable(again) else outcome)._replace(steps=outcome.steps + again.steps)


def _is_usable(outcome: Outcome) -> bool:
    path = None if outcome.failure else outcome.path
    return path is not None and path.error.estimate <= UNUSABLE_ESTIMATE


def _earlier_method(settings: Settings) -> Method | None:
    """Returns the method of the solution or the checkpoint that this run goes on from."""
    if settings.earlier:
        path = settings.earlier.path
        if isinstance(path, GridPath):
            return Grid()
        if isinstance(path, DensityPath):
            return NeuralDensity()
        return CouplingFlow() if isinstance(path, Flow) and path.is_invertible else NeuralODE()
    header = (settings.checkpoint and stored_header(settings.checkpoint)) or {}
    parts = [part for name in checkpoint.PARTS if isinstance(part := header.get(name), dict)]
    if not parts or (kind := parts[0].get("path")) == GridPath.kind:
        return None
    return NeuralDensity() if kind == DensityPath.kind else NeuralODE()


def _suits_a_grid(sde: DriftDiffusion, settings: Settings) -> bool:
    """A flow is exact for a linear equation from Gaussians, and needs no noise to stay smooth."""
    if sde.dim > MOST_DIMENSIONS or current_mesh() or settings.max_steps < math.inf:
        return False
    if not (
        sde.diffusion.depends_on_time or fields_at(sde, 0.0, sde.probe_points()[1]).diffusion.any()
    ):
        return False
    is_gaussian = isinstance(sde.initial, Gaussian | GaussianMixture | PointMass)
    is_plain = sde.domain.is_whole_space and not (sde.interacts or sde.diffusion.depends_on_state)
    is_quick = sde.dim == 1 and not sde.depends_on_time
    return is_quick or not (is_gaussian and is_plain and not sde.is_nonlinear())


def _has_smooth_log_density(sde: DriftDiffusion) -> bool:
    """Tells whether `NeuralDensity` applies, and could be of use."""
    initial, domain = sde.initial, sde.domain
    if sde.interacts or current_mesh() or not (domain.has_walls or sde.is_nonlinear()):
        return False
    if isinstance(initial, Empirical):
        if np.ptp(initial.samples, axis=0).any():
            return False
    elif initial.has_density and initial.has_edge(domain):
        return False
    x = sde.domain.fold(initial.draw(np.random.default_rng(0), 512))
    if has_heavy_tails(x[None]) or not sde.diffusion.values_at(0.0, x[:64]).any():
        return False
    if isinstance(initial, GaussianMixture):
        variances = np.einsum("kii->ki", initial.covs)
        if (variances < NARROWEST_PART**2 * x.var(0)).any():
            return False
    return all(_is_noisy_at_wall(sde, x, *wall) for wall in np.argwhere(np.isfinite(domain.walls)))


def _is_noisy_at_wall(sde: DriftDiffusion, x: Floats, side: int, axis: int) -> bool:
    """Where the noise dies out, the density goes like a power, and its log has a pole."""
    x = np.where(np.arange(sde.dim) == axis, sde.domain.walls[side], x)
    return bool((sde.diffusion.diagonals_at(0.0, x)[:, axis] > 0).all())


def _troubles_a_flow(sde: DriftDiffusion) -> bool:
    """A flow keeps the ripples that circulation and hopping make, and fails to fill a wall.

    It also leaves a bridge of mass across a sharp ridge.
    """
    if sde.dim == 1 and not sde.domain.has_walls:
        return False
    root = Stepping.of(sde).root
    rank = sde.dim if root is None else root.shape[2]
    x = start_of(sde, 1.0, may_unroll=False).draw(np.random.default_rng(0), 256)
    mixing = sde.t1 * float(drift_rates(sde, sde.t1 / 2, x).mean())
    if mixing > MOST_MIXING:
        return False
    if wells_of(sde):
        return True
    if rank * sde.dim > MOST_RESIDUAL_COST:
        return False
    if sde.domain.has_walls:
        return True
    reversible = is_reversible(sde, sde.t1 / 2, x)
    is_large = reversible and sde.dim > MOST_REVERSIBLE_DIMENSION
    return mixing > LEAST_MIXING[reversible] and not is_large
