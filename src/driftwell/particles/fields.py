"""`velocity_field` pairs a target with the estimator that suits it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from driftwell.core import checks
from driftwell.core.arrays import Floats
from driftwell.particles.divergences import REVERSE_KL, FDivergence, as_divergence
from driftwell.particles.local_linear import FitSettings, LocalLinear, fit_at, require_fittable
from driftwell.particles.log_density import LogDensity
from driftwell.particles.selection import choose_kernel
from driftwell.particles.stein import SVGD, NadarayaWatson


@dataclass(frozen=True, repr=False)
class VelocityField:
    """Holds an estimated velocity field. Call it on points of shape (d,) or (n, d).

    Attributes:
        bandwidths: the kernel's width along each column.
        ridge: the local-linear ridge, or None for the other estimators.
    """

    _velocities: Callable[[Floats], Floats]
    bandwidths: Floats
    ridge: float | None = None

    def __call__(self, x: Any) -> Floats:
        return at_points(self._velocities, x, len(self.bandwidths))

    def __repr__(self) -> str:
        widths = np.array2string(self.bandwidths, precision=3, threshold=6)
        return f"VelocityField(bandwidths={widths}, ridge={self.ridge})"


def velocity_field(
    particles: Any,
    target: Any,
    divergence: str | FDivergence = "reverse_kl",
    method: SVGD | LocalLinear | None = None,
) -> VelocityField:
    """Estimates the velocity along which the particles' divergence from the target falls fastest.

    Args:
        particles: shape (n, d).
        target: samples of shape (m, d), or a log density of one point, written in `jax.numpy`.
        divergence: a name, or an `FDivergence`. "reverse_kl" is KL[particles, target].
        method: None is `LocalLinear` for samples, and `NadarayaWatson` for a log density.
    """
    kind = as_divergence(divergence)
    method = checked_method(target, kind, method)
    if isinstance(method, SVGD):
        particles = checks.rows("particles", particles)
        scores = LogDensity(target, particles.shape[1], len(particles)).scores(particles)
        widths = method.widths(particles)
        return VelocityField(lambda x: method.velocities(x, particles, scores, widths), widths)
    particles, target = checks.sample_pair(particles=particles, target=target)
    require_fittable(*particles.shape)
    widths, ridge = choose_kernel(method, particles, target, kind)
    fit = partial(fit_at, q=particles, p=target, widths=widths, settings=FitSettings(kind, ridge))
    return VelocityField(lambda x: np.asarray(fit(x).slope), widths, ridge)


def checked_method(target: object, divergence: FDivergence, method: object) -> SVGD | LocalLinear:
    """Fills in the default method, and refuses one that cannot serve this target or divergence."""
    if method is None:
        method = NadarayaWatson() if callable(target) else LocalLinear()
    if not isinstance(method, SVGD | LocalLinear):
        raise ValueError(f"method must be None or such as dw.SVGD(), found {method!r:.80}")
    name = type(method).__name__
    if isinstance(method, LocalLinear) and callable(target):
        raise ValueError(f"{name} needs samples of the target, found a log density: use dw.SVGD()")
    if isinstance(method, SVGD) and not callable(target):
        raise ValueError(f"{name} needs a log density, found samples: use dw.LocalLinear()")
    if isinstance(method, SVGD) and divergence is not REVERSE_KL:
        raise ValueError(f"{name} descends 'reverse_kl' only; other divergences need samples")
    return method


def at_points(function: Callable[[Floats], Floats], x: Any, dim: int) -> Floats:
    """Applies a map of (n, d) arrays to one point or many, and keeps their shape."""
    x = checks.real_array("x", x)
    if x.ndim > 2 or (x.shape[-1:] != (dim,) and (dim > 1 or x.ndim == 2)):
        raise ValueError(f"x must have shape ({dim},) or (n, {dim}), found {x.shape}")
    return function(x.reshape(-1, dim)).reshape(x.shape) if x.size else x
