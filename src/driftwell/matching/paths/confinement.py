"""Makes a network's velocity respect a domain, whatever its weights are.

The network reads periodic features along a circle, and its output vanishes across a wall.
"""

import jax
import jax.numpy as jnp
import numpy as np

from driftwell.core.arrays import Array
from driftwell.distributions.domains import Domain


def input_size(domain: Domain) -> int:
    """Returns the number of inputs that a network has in this domain."""
    return domain.dim * (2 if domain.is_periodic else 1)


def network_inputs(domain: Domain, z: Array, width: Array, unrolled: Array | np.bool_) -> Array:
    """Returns r sin(z / r) and r (1 - cos(z / r)) for circles of radius r, and else z and zero."""
    if not domain.is_periodic:
        return z
    wraps = domain.wraps & ~unrolled
    radius = (domain.period / (2 * np.pi * jnp.where(wraps, width, 1))).astype(z.dtype)
    sine = jnp.where(wraps, radius * jnp.sin(z / radius), z)
    return jnp.concatenate([sine, wraps * radius * (1 - jnp.cos(z / radius))], axis=1)


def wall_factors(domain: Domain, z: Array, centre: Array, width: Array) -> Array:
    """Returns a factor for each component of the velocity at x = centre + width z.

    It is 0 on that component's walls, and nearly 1 a few widths inside.
    """
    factor = jnp.ones_like(z)
    for wall, inward in zip(domain.walls, (1, -1), strict=True):
        if np.isfinite(wall).any():
            place = (np.nan_to_num(wall, posinf=0, neginf=0) - centre) / width
            depth = inward * (z - place.astype(z.dtype))
            factor *= jnp.where(np.isfinite(wall), depth * jax.lax.rsqrt(1 + depth**2), 1)
    return factor
