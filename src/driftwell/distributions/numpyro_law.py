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
from driftwell.core.jumps import find_jump
from driftwell.distributions.base import Distribution
from driftwell.distributions.domains import Domain
from driftwell.distributions.quantile_table import QuantileTable, quantile_table
from driftwell.distributions.rough_laws import PointMass, Uniform
from driftwell.distributions.smoothed_laws import folded
from driftwell.distributions.stein_check import fails_stein_identity

# Compiled code sees blocks of one size.
BLOCK = 4096
# A density counts as ending smoothly if, just inside its support, it is this many nats down.
FADED = 12.0
# No continuous law gives one value this often in so many draws.
ATOM_REPEATS, ATOM_DRAWS = 8, 4 * BLOCK - 1


def as_distribution(initial: Any) -> Distribution:
    if isinstance(initial, Distribution):
        return initial
    # Whoever holds a NumPyro distribution has imported NumPyro. Nobody else should wait for that.
    numpyro = sys.modules.get("numpyro.distributions")
    if numpyro is None or not isinstance(initial, numpyro.Distribution):
        raise ValueError(
            f"initial must be a distribution, dw.Gaussian or the like, found {initial!r:.80}"
        )
    base = initial
    while isinstance(base, numpyro.Independent | numpyro.ExpandedDistribution):
        base = base.base_dist
    if isinstance(base, numpyro.MaskedDistribution | numpyro.ImproperUniform):
        raise ValueError(f"initial must have a density of mass one, found {type(base).__name__}")
    if isinstance(base, numpyro.Delta):
        return PointMass(np.broadcast_to(base.v, initial.shape()))
    law = NumPyroLaw(initial, *_bounds(base, numpyro))
    return Uniform(law.low, law.high) if type(base) is numpyro.Uniform else law


def _bounds(law: Any, numpyro: Any) -> tuple[Any, Any]:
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
        ends = _bounds(law.base_dist, numpyro)
        with precise():
            for transform in law.transforms:
                ends = tuple(transform(jnp.asarray(end, float)) for end in ends)
        low, high = np.fmax(low, np.minimum(*ends)), np.fmin(high, np.maximum(*ends))
    return low, high


def _log_prob(law: Any, x: Array) -> Array:
    # Without validation, NumPyro carries a density's formula on past the end of its support.
    with sys.modules["numpyro"].validation_enabled():
        return law.log_prob(x.reshape(law.shape()))


class NumPyroLaw(Distribution):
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
        return jnp.sum(_log_prob(self._law, x)).astype(x.dtype)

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
        each = jax.jit(jax.vmap(lambda x: _log_prob(law, x).reshape(-1)))
        return quantile_table(lambda x: np.asarray(each(x)), self._draws, self.low, self.high)

    def wide_quadrature(self, rng: Rng, n: int) -> tuple[Floats, Floats]:
        """Half of the points are draws, and half are draws pushed outwards into the tails."""
        x = self.draw(rng, max(n, BLOCK))
        centre, widening = np.median(x, axis=0), 1 + 1 / np.sqrt(self.dim)
        x = x[:n]
        pushed = centre + widening * (x - centre)
        # A push that would leave the support is not made, and that point counts as a plain draw.
        x[::2] = np.where(self._supports(pushed)[:, None], pushed, x)[::2]
        stays = ~self._supports(centre + widening * (x - centre))
        log_density = self.log_density_and_score(x)[0]
        source = self.log_density_and_score(centre + (x - centre) / widening)[0]
        ratio = np.exp(np.minimum(source - self.dim * np.log(widening) - log_density, 500))
        return x, 2 / (1 + stays + ratio)

    def _supports(self, x: Floats) -> np.ndarray:
        return np.isfinite(self.log_density_and_score(x)[0])

    @precise()
    def log_density_and_score(self, x: Floats) -> tuple[Floats, Floats]:
        log_density, score = in_blocks(self._evaluate, x, BLOCK)
        inside = ((x >= self.low) & (x <= self.high)).all(1) & np.isfinite(log_density)
        return np.where(inside, log_density, -np.inf), np.where(inside[:, None], score, 0.0)

    def has_edge(self, domain: Domain) -> bool:
        """Looks at the stated bounds, then between draws, and then tests the draws."""
        law = folded(self, domain)
        x = law.draw(np.random.default_rng(0), 256)
        faint = np.median(law.log_density_and_score(x)[0]) - FADED
        return (
            self._ends_steeply(law, domain, np.median(x, axis=0), faint)
            or find_jump(lambda y: np.maximum(law.log_density_and_score(y)[0], faint), x)
            is not None
            or fails_stein_identity(law, domain)
        )

    def _ends_steeply(
        self, law: Distribution, domain: Domain, centre: Floats, faint: float
    ) -> bool:
        """Tells whether `law`, this one folded into the domain, is dense at a stated bound."""
        for bound in (self.low, self.high):
            for axis in np.flatnonzero(np.isfinite(bound)):
                sides = np.array([centre, centre])
                sides[:, axis] = bound[axis] + np.array([1e-3, -1e-3]) * (centre - bound)[axis]
                inside, outside = law.log_density_and_score(sides)[0]
                if inside > faint and outside == -np.inf and domain.contains(sides[1]):
                    return True
        return False

    def __repr__(self) -> str:
        return f"numpyro.{type(self._law).__name__}"
