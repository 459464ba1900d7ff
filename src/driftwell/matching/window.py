"""One stretch of time: a frame, a velocity field in it, and the paths that follow."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from driftwell.core.arrays import Array
from driftwell.matching import runge_kutta
from driftwell.matching.field import Field
from driftwell.matching.frame import Clock, Cloud, Frame, Pose


class Window(NamedTuple):
    """With no field, points keep their z and the frame alone carries them."""

    clock: Clock
    frame: Frame
    field: Field | None = None

    def pose(self, s: Array) -> Pose:
        return self.frame.pose(self.clock, s)

    def branch(self, index: int) -> "Window":
        frame, field = jax.tree.map(lambda leaf: leaf[index], (self.frame, self.field))
        return self._replace(frame=frame, field=field)

    def rate(self, s: Array, z: Array, mix: Array = None) -> tuple[Array, Array]:
        """dz/ds and the divergence of (dz/ds) @ mix. The compiler drops the second if unused."""
        if self.field is None:
            return jnp.zeros_like(z), jnp.zeros_like(z[:, 0])
        single = jax.tree.map(lambda a: jnp.asarray(a, jnp.float32), (s, z, mix))
        value, divergence = self.field.with_divergence(*single)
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
