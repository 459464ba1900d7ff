"""The diffusion coefficient D(t, x), and algebra on its two forms: diagonals and matrices."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from driftwell.core import checks
from driftwell.core.arrays import Array, Floats, Scalar, namespace
from driftwell.core.devices import in_blocks
from driftwell.core.jumps import require_no_jump
from driftwell.core.pytrees import Compilable
from driftwell.distributions.domains import Domain
from driftwell.tracing.traced import traced_coefficient

# A smaller eigenvalue, under a unit diagonal, is the rounding of a singular matrix in float32.
SINGULAR = 1e-6
BLOCK = 256


class Diffusion(Compilable):
    """D, given as a scalar, a (d,) diagonal, a (d, d) matrix, or a function of (t, x)."""

    numbers, structure = ("_function",), ("_dim", "_domain", "depends_on_state")

    def __init__(self, value: Any, dim: int, domain: Domain) -> None:
        self._function, self._domain = traced_coefficient("diffusion", value, dim), domain
        checks.square_shape("diffusion", self._function.shape, dim)
        self._dim = dim
        self.depends_on_state = self._function.reads("x")
        self.depends_on_time = self._function.reads("t")

    def at_point(self, t: Scalar, x: Array) -> Array:
        return self.inside(t, self._domain.fold(x, jnp) if self.depends_on_state else x)

    def inside(self, t: Scalar, x: Array) -> Array:
        """Takes one point of the domain."""
        value = self._function(t, x)
        return value if value.ndim else jnp.broadcast_to(value, (self._dim,))

    def __call__(self, t: Scalar, x: Array) -> Array:
        return jax.vmap(self.at_point, (None, 0))(t, x if self.depends_on_state else x[:1])

    def values_at(self, t: float, x: Floats) -> Floats:
        """Returns D at points on the host."""
        evaluated = partial(_on_rows, self, np.float64(t))
        return in_blocks(evaluated, *((x, BLOCK) if self.depends_on_state else (x[:1], 1)))

    def matrices_at(self, t: float, x: Floats) -> Array:
        return as_matrices(self.values_at(t, x))

    def diagonals_at(self, t: float, x: Floats) -> Array:
        return diagonals(self.values_at(t, x))

    def require_continuous(self, t: float, x: Floats) -> None:
        if self.depends_on_state:
            require_no_jump("diffusion", partial(self.diagonals_at, t), x)

    def divergence(self, t: Scalar, x: Array) -> Array:
        """Returns the sum over j of dD_ij/dx_j, with shape (n, d)."""
        if not self.depends_on_state:
            return jnp.zeros_like(x)
        slopes = jax.vmap(jax.jacfwd(self.at_point, 1), (None, 0))(t, x)
        return jnp.einsum("nii->ni" if slopes.ndim == 3 else "nijj->ni", slopes)


_on_rows = jax.jit(Diffusion.__call__)


def is_definite(values: Floats, where: str = "") -> bool:
    """Tells whether diagonals (n, d) or matrices (n, d, d) are definite. Indefinite ones raise."""
    if values.ndim == 2:
        least, slack = float(values.min()), 0.0
    else:
        least, slack = checks.least_eigenvalue("diffusion", values), checks.ROUNDING
    if least < -slack:
        raise ValueError(
            f"diffusion must be positive semi-definite, found a negative eigenvalue{where}"
        )
    return least > slack


def diagonals(values: Array, leading_axes: int = 1) -> Array:
    return values if values.ndim == leading_axes + 1 else values.diagonal(axis1=-2, axis2=-1)


def as_matrices(values: Array) -> Array:
    return values if values.ndim == 3 else values[:, :, None] * np.eye(values.shape[1])


def multiply(values: Array, vectors: Array) -> Array:
    """Returns D v for each row v of `vectors`."""
    if values.ndim == 2:
        return values * vectors
    if len(values) == 1:
        return vectors @ values[0].T
    xp = jnp if jnp in (namespace(values), namespace(vectors)) else np
    return xp.einsum("nij,nj->ni", values, vectors)


def inverse(values: Array, ridge: Scalar) -> Array:
    """Returns (D + diag(ridge))^-1, in the form of D."""
    if values.ndim == 2:
        return 1 / (values + ridge)
    values = values + ridge * jnp.eye(values.shape[1])
    # A unit diagonal makes the inverse as exact in any units.
    scale = jnp.sqrt(diagonals(values))[:, :, None]
    return jnp.linalg.inv(values / scale / scale.mT) / scale / scale.mT


def pseudo_inverse(values: Array) -> Array:
    """Returns a matrix G with D G D = D that depends on no units, in the form of D."""
    xp = namespace(values)
    if values.ndim == 2:
        return 1 / xp.where(values > 0, values, np.inf)
    scale = xp.sqrt(diagonals(values))[:, :, None]
    scale = xp.where(scale > 0, scale, 1)
    return xp.linalg.pinv(values / scale / scale.mT, SINGULAR, hermitian=True) / scale / scale.mT


def square_root(values: Array) -> Array:
    """Returns a factor R with R R^T = D, in the form of D. D may be singular."""
    xp = namespace(values)
    if values.ndim == 2:
        return xp.sqrt(xp.maximum(values, 0))
    scale = xp.sqrt(xp.einsum("nii->ni", values))[:, :, None]
    safe = xp.where(scale > 0, scale, 1)
    eigenvalues, vectors = xp.linalg.eigh(values / safe / safe.mT)
    return scale * vectors * xp.sqrt(xp.maximum(eigenvalues, 0))[:, None, :]
