"""One time window: a moving frame, a velocity field in it, and the ODE that paths follow."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from driftwell.core.arrays import Array, Scalar, take
from driftwell.distributions.domains import Domain
from driftwell.matching.frame import AffineMap, MovingFrame, PathPoints, TimeSpan
from driftwell.matching.networks.field import Field, InvertibleField, as_float32, divergence_of


class Window(NamedTuple):
    """The velocity over one span of time: the frame's own motion, plus dz/ds = field(s, z).

    With no field, points keep their z. The frame and the field have a leading axis over a
    mixture's components, and methods that take points need a window of one `component`.

    Between walls and on circles the frame is diagonal and at rest, so that the boundary stays
    along the axes. Circles may be `unrolled`: they then count as lines, and the frame is free.
    """

    span: TimeSpan
    frame: MovingFrame
    domain: Domain
    field: Field | None = None
    unrolled: np.bool_ = np.False_

    def map_at(self, s: Scalar) -> AffineMap:
        return self.frame.at(self.span, s)

    def component(self, index: int) -> Window:
        return self._replace(frame=take(self.frame, index), field=take(self.field, index))

    def rate(self, s: Scalar, z: Array, mix: Array | None = None) -> tuple[Array, Array]:
        """Returns dz/ds, and the divergence of (dz/ds) @ mix for a (d, d) matrix `mix`."""
        if (field := self.field) is None:
            return jnp.zeros_like(z), jnp.zeros_like(z[:, 0])
        s, points, mix = as_float32((s, z, mix))

        def confined(y: Array) -> Array:
            inputs, factors = self.confinement(y)
            return field(s, inputs)[:, : y.shape[1]] * factors

        if self.domain.is_whole_space:
            value, divergence = field.with_divergence(s, points, mix)
        else:
            value, divergence = divergence_of(confined, z, mix)
        return value.astype(z.dtype), divergence.astype(z.dtype)

    def velocity(self, t: Scalar, x: Array) -> tuple[Array, Array]:
        """Returns dx/dt and its divergence."""
        s = self.span.local_time(t)
        affine = self.map_at(s)
        z = affine.to_z(PathPoints(x)).position
        rate, divergence = self.rate(s, z)
        expansion = (affine.inverse.T * affine.scale_rate).sum()
        return affine.velocity(z, rate), (divergence + expansion) / affine.dt_ds

    def path_rates(self, s: Scalar, points: PathPoints) -> PathPoints:
        """Along dz/ds = u, (log q)' = -div u and score' = -grad div u - (grad u)^T score."""
        z, log_density, score = points
        (rate, divergence), pull_back = jax.vjp(lambda y: self.rate(s, y), z)
        return PathPoints(
            rate,
            None if log_density is None else -divergence,
            None if score is None else -pull_back((score, jnp.ones_like(divergence)))[0],
        )

    def push(self, points: PathPoints, s_from: Scalar | None, s_to: Scalar | None) -> PathPoints:
        """Carries points, in z, through an invertible field. None stands for s = 0."""
        assert isinstance(self.field, InvertibleField)
        moved = self.field.push(*as_float32((points, s_from, s_to)))
        return jax.tree.map(lambda new, old: new.astype(old.dtype), moved, points)

    def confinement(self, z: Array) -> tuple[Array, Array]:
        """Returns what the field reads at z, and a factor for each component that it gives.

        These make it respect the domain whatever its weights are. On a circle of radius r it reads
        r sin(z / r) and r (1 - cos(z / r)). A factor is 0 on its walls, and nearly 1 further in.
        """
        domain, centre, width = self.domain, self.frame.means[0], jnp.diag(self.frame.scales[0])
        inputs, factors = z, jnp.ones_like(z)
        if domain.is_periodic:
            wraps = domain.wraps & ~self.unrolled
            radius = (domain.period / (2 * np.pi * jnp.where(wraps, width, 1))).astype(z.dtype)
            sine = jnp.where(wraps, radius * jnp.sin(z / radius), z)
            inputs = jnp.concatenate([sine, wraps * radius * (1 - jnp.cos(z / radius))], axis=1)
        for wall, inward in zip(domain.walls, (1, -1), strict=True):
            if np.isfinite(wall).any():
                place = (np.nan_to_num(wall, posinf=0, neginf=0) - centre) / width
                depth = inward * (z - place.astype(z.dtype))
                factors *= jnp.where(np.isfinite(wall), depth * jax.lax.rsqrt(1 + depth**2), 1)
        return as_float32(inputs), factors

    @property
    def input_size(self) -> int:
        """The number of values that the field reads at each point."""
        return self.domain.dim * (2 if self.domain.is_periodic else 1)

    def continuing(self, last: Window) -> Window:
        """Returns this window with a field whose velocity is that at the end of `last`."""
        assert last.field is not None

        def map_of_inputs(each: Window, s: float) -> AffineMap:
            components, _, dim = each.frame.means.shape
            means, scales = map(np.array, MovingFrame.identity(components, self.input_size))
            # Periodic features follow no affine map: only the change of dt/ds carries over.
            if self.unrolled or not self.domain.is_periodic:
                means[..., :dim], scales[..., :dim, :dim] = each.frame
            return MovingFrame(means, scales).at(each.span, s)

        ends = map_of_inputs(last, 1.0), map_of_inputs(self, 0.0)
        return self._replace(field=last.field.continued(*ends))
