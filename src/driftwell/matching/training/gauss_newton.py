"""Gauss-Newton steps on a window's output weights, which remove the noise of gradient steps.

They minimise the residual itself, and so take in how the paths, the density and the score respond
to the weights. They serve one dimension: in more, a few thousand paths leave the tails overfitted.
"""

import dataclasses
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from scipy import linalg, special

from driftwell.core.arrays import Array, Floats, Rng, stack, take, to_host
from driftwell.core.compiled import Compiled
from driftwell.equations import diffusion
from driftwell.equations.base import Equation
from driftwell.equations.start import Start
from driftwell.matching import chebyshev
from driftwell.matching.frame import PathPoints
from driftwell.matching.networks.field import with_slopes
from driftwell.matching.networks.gated import GatedNetwork
from driftwell.matching.paths.integration import BLOCK, carry_in_steps
from driftwell.matching.paths.points import MeanField, WeightedPoints
from driftwell.matching.paths.residual import (
    SATURATION,
    LawSamples,
    residual_at,
    residual_of,
    target_at,
)
from driftwell.matching.paths.runge_kutta import radau_nodes
from driftwell.matching.paths.window import Window

HEAD_TERMS, MOST_JACOBIANS, STEPS_PER_JACOBIAN = 4, 2, 3
# A step of unit length must remove this share of the residual, or it is mostly fitting ripples.
DAMPING = 0.3
# A smaller gain means that the residual is roughness in the carried score, which fitting worsens.
LEAST_GAIN = 3.0
# A step that leaves this share of the residual is the last.
STALLED = 0.7
# A mean field has settled once its points move by this share of their spread: float32's limit.
SETTLED, MOST_MEAN_FIELDS = 3e-6, 10

NODES = radau_nodes(5)
_POWERS = np.arange(1, len(NODES) + 1)
# From a rate's values at the nodes to its integral up to each of them.
_INTEGRATE = (NODES[:, None] ** _POWERS / _POWERS) @ np.linalg.inv(NODES[:, None] ** (_POWERS - 1))
# The end counts for a whole window more, since the next one inherits its ripples.
NODE_WEIGHTS = _INTEGRATE[-1] + np.eye(len(NODES))[-1]


class _Trial(NamedTuple):
    """One component under some output weights. Leading axes run over nodes, then paths."""

    window: Window
    paths: PathPoints
    residual_rate: Floats
    shares: Floats
    energy: float


class _Slopes(NamedTuple):
    """Derivatives at n points with the state y = (z, log density, score), for K features."""

    rates: Array  # (n, 3, 3): of dy/ds, in y
    residual_rate: Array  # (n, 3): in y
    sources: Array  # (n, 3, K): of dy/ds, in the output weights
    metric: Array  # (n,): the energy of a unit missing rate


class GaussNewtonState(NamedTuple):
    """The paths that the steps are fitted on. They are dropped once two windows gain little."""

    paths: WeightedPoints | None
    failures: int = 0

    @classmethod
    def begin(cls, start: Start, rng: Rng) -> GaussNewtonState:
        """Keeps one block of many points: each of the outermost, and one for many in the bulk."""
        many = WeightedPoints.tail_weighted(start, rng, 32 * BLOCK)
        many = many.chosen(np.argsort(many.x[..., 0]))
        merged = np.round(31 * BLOCK * special.ndtr(np.linspace(-4.5, 4.5, BLOCK + 1)))
        edges = np.arange(BLOCK + 1) + merged.astype(int)
        points = take(many.points, (slice(None), (edges[:-1] + edges[1:]) // 2))
        weights = np.add.reduceat(many.weights, edges[:-1], axis=1) / 32
        return cls(many._replace(points=points, weights=weights))

    def improved(
        self, equation: Equation, window: Window, mean_field: MeanField
    ) -> tuple[Window, GaussNewtonState]:
        """Gives a trained window further output weights, which stay zero unless they gain much."""
        if not isinstance(window.field, GatedNetwork):
            return window, self
        components, units, inputs = window.field.outer.shape
        plain = _with_head(window, np.zeros((components, HEAD_TERMS, units + inputs + 1, inputs)))
        if self.paths is None:
            return plain, self
        window, gain = _fitted(equation, plain, self.paths, mean_field)
        if gain > LEAST_GAIN:
            return window, self._replace(failures=0)
        return plain, GaussNewtonState(None if self.failures else self.paths, self.failures + 1)


def _fitted(
    equation: Equation, window: Window, paths: WeightedPoints, mean_field: MeanField
) -> tuple[Window, float]:
    """Fits every component, and also returns the factor by which the energy fell."""
    z, laws, energies = paths.entering(window), mean_field.samples(window, NODES), []
    # The mean field is held still during a fit. What it lags by is an error that can grow.
    for _ in range(MOST_MEAN_FIELDS):
        fits = [
            _fit(equation, window.component(k), take(z, k), weights, laws)
            for k, weights in enumerate(paths.weights)
        ]
        energies.append(paths.component_weights @ [[trial.energy for trial in fit] for fit in fits])
        window = window._replace(field=stack([last.window.field for _, last in fits]))
        if mean_field.points is None or energies[-1][1] > STALLED * energies[-1][0]:
            break
        held, laws = laws[-1].samples, mean_field.samples(window, NODES)
        if np.abs(laws[-1].samples - held).mean() < SETTLED * held.std():
            break
    return window, energies[0][0] / (energies[-1][1] + 1e-300)


def _with_head(window: Window, head: Array) -> Window:
    assert isinstance(window.field, GatedNetwork)
    return window._replace(field=dataclasses.replace(window.field, head=head.astype(np.float32)))


def _fit(
    equation: Equation, window: Window, points: PathPoints, weights: Floats, laws: list[LawSamples]
) -> tuple[_Trial, _Trial]:
    """Returns the first and the best trial. A Jacobian is reused while it makes progress."""
    shares = NODE_WEIGHTS[:, None] * weights / len(weights)
    first = best = _trial(equation, window, points, shares, laws)
    for _ in range(MOST_JACOBIANS):
        at_nodes = enumerate(zip(NODES, laws, strict=True))
        found = [
            _linearise(equation, best.window, s, take(best.paths, i), c) for i, (s, c) in at_nodes
        ]
        slopes, linearised_at = stack(to_host(found)), best.energy
        roots = np.sqrt(best.shares * slopes.metric).T.ravel()
        jacobian = roots[:, None] * _jacobian(slopes)
        normal = jacobian.T @ jacobian
        if not np.isfinite(normal).all() or not np.isfinite(best.energy):
            break
        ridge = DAMPING * best.energy + 1e-12 * np.trace(normal)
        factor = linalg.cho_factor(normal + ridge * np.eye(len(normal)))
        for _ in range(STEPS_PER_JACOBIAN):
            step = linalg.cho_solve(factor, (roots * best.residual_rate.T.ravel()) @ jacobian)
            assert isinstance(best.window.field, GatedNetwork)
            head, before = np.array(best.window.field.head), best.energy
            head[..., 0] -= step.reshape(HEAD_TERMS, -1)
            trial = _trial(equation, _with_head(window, head), points, shares, laws)
            best = trial if trial.energy < before else best
            if best.energy > STALLED * before:
                break
        if LEAST_GAIN * best.energy > linearised_at:
            break
    return first, best


def _trial(
    equation: Equation, window: Window, points: PathPoints, shares: Floats, laws: list[LawSamples]
) -> _Trial:
    paths, found = [], []
    for s_from, s, law in zip(np.r_[0, NODES[:-1]], NODES, laws, strict=True):
        points = carry_in_steps(window, points, s_from, s, 1)[0]
        paths.append(points)
        found.append(residual_at(equation, window, s, points, law))
    residual = stack(to_host(found))
    excess = np.nan_to_num(residual.energy, nan=1e100, posinf=1e100) / SATURATION
    energy = SATURATION * float((shares * np.log1p(excess)).sum())
    residual_rate = np.nan_to_num(residual.rate[..., 0])
    return _Trial(window, stack(paths), residual_rate, shares / (1 + excess), energy)


def _jacobian(slopes: _Slopes) -> Array:
    """Differentiates the residuals (paths, nodes) with respect to the head (terms, K).

    By collocation, a path's change is dy = I (rates dy + sources dW), with I the integral.
    """
    nodes, n = slopes.metric.shape
    coupling = np.einsum("ij,jnab->niajb", _INTEGRATE, slopes.rates).reshape(n, 3 * nodes, -1)
    reading = np.einsum("ij,inb->njbi", np.eye(nodes), slopes.residual_rate).reshape(n, -1, nodes)
    adjoint = np.linalg.solve(np.eye(3 * nodes) - coupling.mT, reading)
    response = adjoint.mT @ np.kron(_INTEGRATE, np.eye(3)) - np.eye(3 * nodes)[::3]
    in_time = response[:, :, None] * chebyshev.basis(NODES, HEAD_TERMS).T.repeat(3, 1)
    sources = slopes.sources.swapaxes(0, 1).reshape(n, 3 * nodes, -1)
    return (in_time.reshape(n, -1, 3 * nodes) @ sources).reshape(n * nodes, -1)


@Compiled
def _linearise(
    equation: Equation, window: Window, s: Array, points: PathPoints, law: LawSamples
) -> _Slopes:
    assert isinstance(window.field, GatedNetwork)
    field, affine = window.field, window.map_at(s)

    def motion(y: Array) -> tuple[Array, Array]:
        state = PathPoints(y[:, :1], y[:, 1], y[:, 2:])
        rates = window.path_rates(s, state)
        residual_rate = residual_of(equation, affine, state, rates.position, law).rate
        return jnp.column_stack(rates), residual_rate[:, 0]

    def shapes(z: Array) -> Array:
        inputs, factors = window.confinement(z)
        return field.features(s.astype(jnp.float32), inputs) * factors

    rates, residual_rate = with_slopes(motion, jnp.column_stack(points))[1]
    (value, (slope,)), (_, ((bend,),)) = with_slopes(
        lambda z: with_slopes(shapes, z), points.position
    )
    sources = jnp.stack([value, -slope, -bend - slope * points.score], axis=1)
    weight = diffusion.diagonals(target_at(equation, affine, points, law).metric)[:, 0]
    metric = jnp.broadcast_to(weight * affine.scale[0, 0] ** 2 / (4 * affine.dt_ds), len(value))
    return _Slopes(rates.transpose(1, 2, 0), residual_rate.T, sources, metric)
