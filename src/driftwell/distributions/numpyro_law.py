"""Any continuous NumPyro distribution as a start."""

import sys
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from driftwell.core import checks
from driftwell.core.arrays import Array, Floats, Rng, precise
from driftwell.core.devices import in_blocks
from driftwell.distributions.base import Distribution
from driftwell.distributions.foreign_law import ForeignLaw
from driftwell.distributions.quantile_table import QuantileTable, quantile_table
from driftwell.distributions.rough_laws import PointMass, Uniform

# Compiled code sees blocks of one size.
BLOCK = 4096
# No continuous law gives one value this often in so many draws.
ATOM_REPEATS, ATOM_DRAWS = 8, 4 * BLOCK - 1


def from_numpyro(initial: Any) -> Distribution:
    numpyro = sys.modules["numpyro.distributions"]
    base = initial
    while isinstance(base, numpyro.Independent | numpyro.ExpandedDistribution):
        base = base.base_dist
    if isinstance(base, numpyro.MaskedDistribution | numpyro.ImproperUniform):
        raise ValueError(f"initial must have a density of mass one, found {type(base).__name__}")
    if isinstance(base, numpyro.Delta):
        return PointMass(np.broadcast_to(base.v, initial.shape()))
    law = NumPyroLaw(initial, *support_bounds(base, numpyro))
    return Uniform(law.low, law.high) if type(base) is numpyro.Uniform else law


def support_bounds(law: Any, numpyro: Any) -> tuple[Any, Any]:
    """Returns the support's bounds. A transformed law states only its last transform's range."""
    support = law.support
    while hasattr(support, "base_constraint"):
        support = support.base_constraint
    if support is not None and (support.is_discrete or support.event_dim):
        raise ValueError(f"initial must have a density in all its coordinates, found {support}")
    low, high = getattr(support, "lower_bound", -np.inf), getattr(support, "upper_bound", np.inf)
    if type(law) is numpyro.TransformedDistribution and not any(
        transform.domain.event_dim for transform in law.transforms
    ):
        ends = support_bounds(law.base_dist, numpyro)
        with precise():
            for transform in law.transforms:
                ends = tuple(transform(jnp.asarray(end, float)) for end in ends)
            low, high = jnp.fmax(low, jnp.minimum(*ends)), jnp.fmin(high, jnp.maximum(*ends))
    return low, high


def log_prob(law: Any, x: Array) -> Array:
    # Without validation, NumPyro carries a density's formula on past the end of its support.
    with sys.modules["numpyro"].validation_enabled():
        return law.log_prob(x.reshape(law.shape()))


class NumPyroLaw(ForeignLaw):
    """A NumPyro distribution. A batch of independent laws counts as one over all coordinates."""

    def __init__(self, law: Any, low: Any, high: Any) -> None:
        shape = law.shape()
        if len(shape) > 1:
            raise ValueError(f"initial must be a law of numbers or vectors, found shape {shape}")
        self.dim = checks.count(
            "the dimension of initial", int(np.prod(shape)), most=checks.MAX_DIMENSION
        )
        self.low, self.high = (np.broadcast_to(end, self.dim).astype(float) for end in (low, high))
        self._law = law
        self._sample = jax.jit(lambda seed: law.sample(jax.random.key(seed), (BLOCK,)))
        self._evaluate = jax.jit(jax.vmap(jax.value_and_grad(self._log_density)))
        self._draws = self.draw(np.random.default_rng(0), ATOM_DRAWS)
        self._require_no_atom()

    def _require_no_atom(self) -> None:
        for axis, x in enumerate(self._draws.T):
            values, counts = np.unique(x, return_counts=True)
            value, count = values[counts.argmax()], counts.max()
            # Rounding piles draws up too, but then on numbers that are next to each other.
            neighbours = np.abs(values - value) <= 4 * np.finfo(np.float32).eps * abs(value)
            if count >= ATOM_REPEATS and neighbours.sum() == 1:
                raise ValueError(
                    f"initial must have a density, found an atom: {count / len(x):.1%} of its "
                    f"mass has x[{axis}] = {value:.6g}. Start from its draws, with dw.Empirical"
                )

    def _log_density(self, x: Array) -> Array:
        return jnp.sum(log_prob(self._law, x)).astype(x.dtype)

    @precise()
    def draw(self, rng: Rng, n: int) -> Floats:
        blocks = [self._sample(seed) for seed in rng.integers(2**31, size=n // BLOCK + 1)]
        return np.array(blocks, float).reshape(-1, self.dim)[:n]

    def quadrature(self, rng: Rng, n: int) -> Floats:
        table = self._quantiles
        return table.points(rng, n) if table else super().quadrature(rng, n)

    @cached_property
    @precise()
    def _quantiles(self) -> QuantileTable | None:
        """Tabulates independent coordinates, since a mean field needs very even points."""
        law = self._law
        while isinstance(law, sys.modules["numpyro.distributions"].Independent):
            law = law.base_dist
        if law.event_shape:
            return None
        each = jax.jit(jax.vmap(lambda x: log_prob(law, x).reshape(-1)))
        return quantile_table(lambda x: np.asarray(each(x)), self._draws, self.low, self.high)

    @precise()
    def log_density_and_score(self, x: Floats) -> tuple[Floats, Floats]:
        log_density, score = in_blocks(self._evaluate, x, BLOCK)
        inside = ((x >= self.low) & (x <= self.high)).all(1) & np.isfinite(log_density)
        return np.where(inside, log_density, -np.inf), np.where(inside[:, None], score, 0.0)

    def __repr__(self) -> str:
        return f"numpyro.{type(self._law).__name__}"
