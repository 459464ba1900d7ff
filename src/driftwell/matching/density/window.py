"""One time window's smooth log density g, and the residual that it leaves in the equation."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from driftwell.core.arrays import Array, Floats, Scalar, namespace, slices, to_host
from driftwell.distributions.domains import Domain
from driftwell.equations import diffusion
from driftwell.equations.drift_diffusion import DriftDiffusion
from driftwell.matching.density.frame import DensityFrame, embedded, inverse, unembedded
from driftwell.matching.density.network import Perceptron
from driftwell.matching.density.well_features import WellFeatures
from driftwell.matching.networks.field import as_float32

# NumPy is fastest on blocks whose hidden layers fit the cache.
HOST_BLOCK = 1_024


class DensityWindow(NamedTuple):
    """The log density g = level(s) - |z|^2 / 2 + network(s, z), as s runs from 0 to 1.

    If there are `wells`, the network reads their features after z.
    """

    start: float
    end: float
    domain: Domain
    frame: DensityFrame
    network: Perceptron
    wells: WellFeatures | None = None

    def time(self, s: Scalar) -> Any:
        return self.start + s * (self.end - self.start)

    def local_time(self, t: Scalar) -> Any:
        return (t - self.start) / (self.end - self.start)

    def at_rest(self) -> DensityWindow:
        """Returns the window that holds this one's last law at all times."""
        frame = DensityFrame.at_rest(*self.frame.at(1.0))
        return self._replace(frame=frame, network=to_host(self.network).continued(0.0))

    def to_z(self, s: Scalar, x: Array) -> Array:
        """Takes one time and points (n, d), or else k times and points (k, n, d)."""
        mean, whitener, _ = self.frame.at(s)
        z = (embedded(self.domain, x) - mean[..., None, :]) @ whitener
        return z.astype(self.network.layers[0].dtype)

    def to_x(self, s: float, z: Array) -> Floats:
        mean, whitener, _ = self.frame.at(s)
        return unembedded(self.domain, mean + z @ inverse(whitener))

    def inputs(self, s: Scalar, x: Array) -> Array:
        """Returns what the network reads, for the arguments of `to_z`."""
        z = self.to_z(s, x)
        if self.wells is None:
            return z
        return namespace(z).concatenate([z, self.wells(s, x).astype(z.dtype)], -1)

    def shape(self, s: Scalar, inputs: Array) -> Array:
        return shape_of(self.network, s, inputs, self.frame.means.shape[1])

    def log_density(self, s: Scalar, x: Array) -> Array:
        return self.frame.at(s)[2] + self.shape(s, self.inputs(s, x))

    def host_log_density(self, s: float, x: Floats) -> Floats:
        """Evaluates any number of points in NumPy, which compiles nothing."""
        with np.errstate(over="ignore", invalid="ignore"):
            parts = [self.log_density(s, x[rows]) for rows in slices(len(x), HOST_BLOCK)]
        return np.fmax(np.concatenate(parts), -np.inf)

    def log_density_and_score(self, s: Scalar, x: Array) -> tuple[Array, Array]:
        return _with_gradients(partial(self.log_density, s), x)

    def velocity(self, equation: DriftDiffusion, t: Scalar, x: Array) -> Array:
        """Returns b - div D - D grad g, which is the velocity that this law asks for."""
        score = self.log_density_and_score(self.local_time(t), x)[1]
        return equation.net_drift(t, x) - diffusion.multiply(equation.diffusion(t, x), score)

    def residual(
        self, equation: DriftDiffusion, root: Array, t: Array, x: Array
    ) -> tuple[Array, Array]:
        """Returns g, and r = (dq/dt + div(v q)) / q for q = exp(g), a unit of s.

        `root` is a factor R of the diffusion R R^T, with shape (n, d, k) or (1, d, k).
        """
        s, length = self.local_time(t), self.end - self.start
        mean, whitener, level = self.frame.at(s)
        mean_rate, whitener_rate, level_rate = self.frame.rates_at(s)
        drift = length * (equation.drift(t, x) - 2 * equation.diffusion.divergence(t, x))
        directions: Array = jnp.sqrt(length) * jnp.moveaxis(root, 2, 0)
        y = embedded(self.domain, x)
        if self.domain.is_periodic:
            drift, directions = _on_circles(self.domain, y, drift, directions)
        moving = (y - mean) @ whitener_rate + (drift - mean_rate) @ whitener
        in_z = inputs = as_float32([(y - mean) @ whitener, directions @ whitener, moving])
        if self.wells is not None:
            features = as_float32(self.wells.with_derivatives(s, x, directions, drift))
            inputs = list(map(_joined, in_z, features, strict=True))
        value, slopes, operator = self.network.with_derivatives(as_float32(s), *inputs)
        z, directions, drift = in_z
        slopes -= (directions * z).sum(2)
        operator += (directions**2).sum((0, 2)) - (drift * z).sum(1) - (slopes**2).sum(0)
        jacobians = jax.vmap(jax.jacfwd(lambda at: equation.net_drift(t, at[None])[0]))(x)
        # A trace would mask and sum the whole matrix.
        source = level_rate + length * jacobians[:, *np.diag_indices(equation.dim)].sum(1)
        return level + (value - (z * z).sum(1) / 2), operator + source


def shape_of(network: Perceptron, s: Scalar, inputs: Array, dim: int) -> Array:
    """Returns the log density less its level. The first `dim` inputs are z."""
    return network(s, inputs) - (inputs[:, :dim] ** 2).sum(1) / 2


def shape_and_score(network: Perceptron, z: Array) -> tuple[Array, Array]:
    return _with_gradients(partial(shape_of, network, 0.0, dim=z.shape[1]), as_float32(z))


def _joined(first: Array, last: Array) -> Array:
    return jnp.concatenate([jnp.broadcast_to(first, (*last.shape[:-1], first.shape[-1])), last], -1)


def _with_gradients(rowwise: Callable[[Array], Array], x: Array) -> tuple[Array, Array]:
    values, pull_back = jax.vjp(rowwise, x)
    return values, pull_back(jnp.ones_like(values))[0]


def _on_circles(domain: Domain, y: Array, drift: Array, directions: Array) -> tuple[Array, Array]:
    """Restates the operator for the embedded points y, by Ito's formula."""
    circles = np.flatnonzero(domain.wraps)
    sources, partners = np.r_[: domain.dim, circles], np.arange(y.shape[1])
    partners[circles], partners[domain.dim :] = partners[domain.dim :].copy(), circles
    radians = (2 * np.pi / domain.period * domain.wraps)[sources]
    signs = np.where(np.arange(y.shape[1]) < domain.dim, -1, 1)
    slopes = jnp.where(radians > 0, signs * radians * y[:, partners], 1)
    variances = (directions**2).sum(0)[:, sources]
    drift = slopes * drift[:, sources] + radians**2 * y * variances
    return drift, slopes * directions[..., sources]
