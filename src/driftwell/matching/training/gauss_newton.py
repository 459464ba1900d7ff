"""Gauss-Newton steps on a window's output weights, which remove the noise of gradient steps.

They minimise the residual itself, and so take in how the paths, the density and the score respond
to the weights. They serve one dimension: in more, a few thousand paths leave the tails overfitted.
"""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy import linalg, special

from driftwell.core.arrays import Array, Floats, stack, take, to_host, transposed
from driftwell.equations import diffusion
from driftwell.equations.base import Equation
from driftwell.equations.start import Start
from driftwell.matching import chebyshev
from driftwell.matching.error.residual_integral import SATURATION
from driftwell.matching.frame import Cloud
from driftwell.matching.networks.field import with_slopes
from driftwell.matching.networks.gated import GatedNetwork
from driftwell.matching.paths.flow import Flow
from driftwell.matching.paths.integration import BLOCK, carry_in_steps
from driftwell.matching.paths.points import Ensemble
from driftwell.matching.paths.residual import Crowd, demand_at, residual_at, residual_of
from driftwell.matching.paths.runge_kutta import radau_nodes
from driftwell.matching.paths.window import Window

HEAD_TERMS, MOST_JACOBIANS, MOST_CHORDS = 4, 2, 3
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
    """One branch under some head. Leading axes of the arrays run over nodes, then paths."""

    window: Window
    paths: Cloud
    missing_rate: Floats
    shares: Floats
    energy: float


class _Slopes(NamedTuple):
    """At n points with the state y = (z, log density, score), for K features."""

    rates: Array  # (n, 3, 3): of dy/ds, in y
    missing_rate: Array  # (n, 3): in y
    sources: Array  # (n, 3, K): of dy/ds, in the output weights
    metric: Array  # (n,): the energy of a unit missing rate


class Polisher:
    """Follows one sweep with paths of its own, until two windows in a row gain little."""

    def __init__(self, equation: Equation, start: Start, rng: np.random.Generator) -> None:
        self._equation, self._branch_weights = equation, start.weights
        self._failures = 0
        many = Ensemble.wide(start, rng, 32 * BLOCK)
        branches = [_merged(take(many, b)) for b in range(len(start.parts))]
        self._probes: Ensemble | None = stack(branches)

    def polished(self, window: Window, peers: Ensemble) -> Window:
        """Call it and then `cross` on each window in turn."""
        if window.field is not None:
            assert isinstance(window.field, GatedNetwork)
            branches, units, inputs = window.field.outer.shape
            window = _with_head(
                window, np.zeros((branches, HEAD_TERMS, units + inputs + 1, inputs))
            )
            window = self._fitted(window, peers, self._probes) if self._probes else window
        return window

    def cross(self, window: Window) -> None:
        self._probes = self._probes and self._probes.through(window)

    def wrap(self, flow: Flow) -> None:
        """Goes on around the circles, from the end of an unrolled flow."""
        self._probes = self._probes and self._probes.wrapped(flow, flow.end)

    def _fitted(self, plain: Window, peers: Ensemble, probes: Ensemble) -> Window:
        equation, shares = self._equation, self._branch_weights
        cloud, window, energies = plain.pose(0.0).enter(probes.cloud), plain, []
        crowds = [peers.crowd(window, s, shares) if equation.interacts else Crowd() for s in NODES]
        # The mean field is held still during a fit. What it lags by is an error that can grow.
        for _ in range(MOST_MEAN_FIELDS):
            fits = [
                _fit(equation, window.branch(b), take(cloud, b), weights, crowds)
                for b, weights in enumerate(probes.weights)
            ]
            energies.append(shares @ [[trial.energy for trial in fit] for fit in fits])
            window = window._replace(field=stack([last.window.field for _, last in fits]))
            if not equation.interacts or energies[-1][1] > STALLED * energies[-1][0]:
                break
            held, crowds = crowds[-1].samples, [peers.crowd(window, s, shares) for s in NODES]
            if np.abs(crowds[-1].samples - held).mean() < SETTLED * held.std():
                break
        gained = LEAST_GAIN * energies[-1][1] < energies[0][0]
        self._failures = 0 if gained else self._failures + 1
        self._probes = probes if self._failures < 2 else None
        return window if gained else plain


def _merged(many: Ensemble) -> Ensemble:
    """One block of points: each of the outermost, and one for many in the bulk."""
    many, spare = take(many, np.argsort(many.cloud.position[:, 0])), len(many.weights) - BLOCK
    edges = np.arange(BLOCK + 1) + np.round(spare * special.ndtr(np.linspace(-4.5, 4.5, BLOCK + 1)))
    edges = edges.astype(int)
    weights = np.add.reduceat(many.weights, edges[:-1]) * BLOCK / len(many.weights)
    return Ensemble(take(many.cloud, (edges[:-1] + edges[1:]) // 2), weights)


def _with_head(window: Window, head: Array) -> Window:
    assert isinstance(window.field, GatedNetwork)
    return window._replace(field=dataclasses.replace(window.field, head=head.astype(np.float32)))


def _fit(
    equation: Equation, window: Window, cloud: Cloud, weights: Floats, crowds: list[Crowd]
) -> tuple[_Trial, _Trial]:
    """The branch before and after. Each Jacobian serves for as many steps as it makes progress."""
    shares = NODE_WEIGHTS[:, None] * weights / len(weights)
    first = best = _trial(equation, window, cloud, shares, crowds)
    for _ in range(MOST_JACOBIANS):
        at_nodes = enumerate(zip(NODES, crowds, strict=True))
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
        for _ in range(MOST_CHORDS):
            step = linalg.cho_solve(factor, (roots * best.missing_rate.T.ravel()) @ jacobian)
            assert isinstance(best.window.field, GatedNetwork)
            head, before = best.window.field.head.copy(), best.energy
            head[..., 0] -= step.reshape(HEAD_TERMS, -1)
            trial = _trial(equation, _with_head(window, head), cloud, shares, crowds)
            best = trial if trial.energy < before else best
            if best.energy > STALLED * before:
                break
        if LEAST_GAIN * best.energy > linearised_at:
            break
    return first, best


def _trial(
    equation: Equation, window: Window, cloud: Cloud, shares: Floats, crowds: list[Crowd]
) -> _Trial:
    paths, found = [], []
    for s_from, s, crowd in zip(np.r_[0, NODES[:-1]], NODES, crowds, strict=True):
        cloud = carry_in_steps(window, cloud, s_from, s, 1)[0]
        paths.append(cloud)
        found.append(residual_at(equation, window, s, cloud, crowd))
    residual = stack(to_host(found))
    excess = np.nan_to_num(residual.energy, nan=1e100, posinf=1e100) / SATURATION
    energy = SATURATION * float((shares * np.log1p(excess)).sum())
    missing_rate = np.nan_to_num(residual.missing_rate[..., 0])
    return _Trial(window, stack(paths), missing_rate, shares / (1 + excess), energy)


def _jacobian(slopes: _Slopes) -> Floats:
    """Of the missing rates (paths, nodes) in the head (terms, K).

    By collocation, a path's change is dy = I (rates dy + sources dW), with I the integral.
    """
    nodes, n = slopes.metric.shape
    coupling = np.einsum("ij,jnab->niajb", _INTEGRATE, slopes.rates).reshape(n, 3 * nodes, -1)
    reading = np.einsum("ij,inb->njbi", np.eye(nodes), slopes.missing_rate).reshape(n, -1, nodes)
    adjoint = np.linalg.solve(np.eye(3 * nodes) - transposed(coupling), reading)
    response = transposed(adjoint) @ np.kron(_INTEGRATE, np.eye(3)) - np.eye(3 * nodes)[::3]
    in_time = response[:, :, None] * chebyshev.basis(NODES, HEAD_TERMS).T.repeat(3, 1)
    sources = slopes.sources.swapaxes(0, 1).reshape(n, 3 * nodes, -1)
    return (in_time.reshape(n, -1, 3 * nodes) @ sources).reshape(n * nodes, -1)


@jax.jit
def _linearise(equation: Equation, window: Window, s: Array, cloud: Cloud, crowd: Crowd) -> _Slopes:
    assert isinstance(window.field, GatedNetwork)
    field, pose = window.field, window.pose(s)

    def motion(y: Array) -> tuple[Array, Array]:
        state = Cloud(y[:, :1], y[:, 1], y[:, 2:])
        missing_rate = residual_of(equation, window, s, state, crowd).missing_rate
        return jnp.column_stack(window.rates(s, state)), missing_rate[:, 0]

    def shapes(z: Array) -> Array:
        inputs, factors = window.confinement(z)
        return field.features(s.astype(jnp.float32), inputs) * factors

    rates, missing_rate = with_slopes(motion, jnp.column_stack(cloud))[1]
    (value, (slope,)), (_, ((bend,),)) = with_slopes(
        lambda z: with_slopes(shapes, z), cloud.position
    )
    sources = jnp.stack([value, -slope, -bend - slope * cloud.score], axis=1)
    weight = diffusion.diagonals(demand_at(equation, pose, cloud, crowd).weight)[:, 0]
    metric = jnp.broadcast_to(weight * pose.scale[0, 0] ** 2 / (4 * pose.pace), len(value))
    return _Slopes(rates.transpose(1, 2, 0), missing_rate.T, sources, metric)
