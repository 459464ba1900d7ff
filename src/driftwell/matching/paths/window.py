"""One stretch of time: a frame, a velocity field in it, and the paths that follow."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from driftwell.core.arrays import Array, Tree
from driftwell.distributions.domains import Box, Domain, Periodic
from driftwell.matching.frame import Clock, Cloud, Frame, Pose
from driftwell.matching.networks.field import Field, InvertibleField, divergence_of
from driftwell.matching.paths import runge_kutta


class Window(NamedTuple):
    """With no field, points keep their z and the frame alone carries them.

    In a domain the frame is diagonal and at rest, so that walls and periods stay along the axes.
    A periodic domain may be `unrolled`: its circles then count as lines, and the frame is free.
    """

    clock: Clock
    frame: Frame
    field: Field | None = None
    domain: Domain | None = None
    unrolled: Array = np.False_

    def pose(self, s: Array) -> Pose:
        return self.frame.pose(self.clock, s)

    def branch(self, index: int) -> "Window":
        frame, field = jax.tree.map(lambda leaf: leaf[index], (self.frame, self.field))
        return self._replace(frame=frame, field=field)

    def rate(self, s: Array, z: Array, mix: Array = None) -> tuple[Array, Array]:
        """dz/ds and the divergence of (dz/ds) @ mix. The compiler drops the second if unused."""
        if self.field is None:
            return jnp.zeros_like(z), jnp.zeros_like(z[:, 0])
        s, points, mix = _single((s, z, mix))
        if self.domain is None:
            value, divergence = self.field.with_divergence(s, points, mix)
        else:
            value, divergence = divergence_of(lambda y: self._confined_rate(s, y), z, mix)
        return value.astype(z.dtype), divergence.astype(z.dtype)

    def velocity(self, t: Array, x: Array) -> tuple[Array, Array]:
        """dx/dt and its divergence."""
        s = self.clock.phase(t)
        pose = self.pose(s)
        z = pose.enter(Cloud(x)).position
        rate, divergence = self.rate(s, z)
        swelling = (pose.inverse.T * pose.scale_rate).sum()
        return pose.velocity(z, rate), (divergence + swelling) / pose.pace

    def step(
        self, cloud: Cloud, s: Array, length: Array, tableau: runge_kutta.Tableau
    ) -> tuple[Cloud, Cloud]:
        """Carries a cloud, in z, from s to s + length. Also gives an estimate of the error."""
        return runge_kutta.step(self.rates, cloud, s, length, tableau)

    def jump(self, cloud: Cloud, s_from: Array, s_to: Array) -> Cloud:
        """Carries a cloud in closed form. None stands for s = 0, where the map is the identity."""
        assert isinstance(self.field, InvertibleField)
        moved = self.field.jump(*_single((cloud, s_from, s_to)))
        return jax.tree.map(lambda new, old: new.astype(old.dtype), moved, cloud)

    def rates(self, s: Array, cloud: Cloud) -> Cloud:
        """Along dz/ds = u, (log q)' = -div u and score' = -grad div u - (grad u)^T score."""
        (rate, divergence), pull_back = jax.vjp(lambda z: self.rate(s, z), cloud.position)
        return Cloud(
            rate,
            None if cloud.log_density is None else -divergence,
            None
            if cloud.score is None
            else -pull_back((cloud.score, jnp.ones_like(divergence)))[0],
        )

    def _confined_rate(self, s: Array, z: Array) -> Array:
        """Periodic, or zero across the walls, whatever the weights are."""
        assert self.field is not None
        inputs, factors = self.confinement(z)
        return self.field(s, inputs)[:, : z.shape[1]] * factors

    def confinement(self, z: Array) -> tuple[Array, Array]:
        """What the field reads at z, and a factor for each component of what it returns."""
        centre, width = self.frame.means[0], jnp.diag(self.frame.scales[0])
        if isinstance(self.domain, Box):
            return _single(z), self.domain.openness(z, centre, width)
        if isinstance(self.domain, Periodic):
            return _single(self.domain.features(z, width, self.unrolled)), jnp.ones_like(z)
        return _single(z), jnp.ones_like(z)


def _single(tree: Tree) -> Tree:
    return jax.tree.map(lambda leaf: jnp.asarray(leaf, jnp.float32), tree)
