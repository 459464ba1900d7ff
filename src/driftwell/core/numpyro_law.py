"""Any continuous NumPyro distribution as a start."""

import sys
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from driftwell.core import checks
from driftwell.core.arrays import Array, Floats, precise
from driftwell.core.devices import in_blocks
from driftwell.core.distributions import Distribution
from driftwell.core.domains import Box, Domain
from driftwell.core.rough_laws import PointMass, Uniform

# Compiled code sees blocks of one size.
BLOCK = 4096
# A density counts as ending smoothly if, just inside its support, it is this many nats down.
FADED = 12.0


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
    """Of each coordinate. A transformed law states its last transform's range, and not its own."""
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


class NumPyroLaw(Distribution):
    """A batch of independent laws counts as one law over all of their coordinates."""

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

    def _log_density(self, x: Array) -> Array:
        return jnp.sum(self._law.log_prob(x.reshape(self._law.shape()))).astype(x.dtype)

    @precise()
    def draw(self, rng: np.random.Generator, n: int) -> Floats:
        blocks = [self._sample(seed) for seed in rng.integers(2**31, size=n // BLOCK + 1)]
        return np.array(blocks, float).reshape(-1, self.dim)[:n]

    def wide_quadrature(self, rng: np.random.Generator, n: int) -> tuple[Floats, Floats]:
        """Half are draws, and half are draws pushed outwards, which cover the tails."""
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

    def _supports(self, x: Floats) -> Array:
        return np.isfinite(self.log_density_and_score(x)[0])

    @precise()
    def log_density_and_score(self, x: Floats) -> tuple[Floats, Floats]:
        log_density, score = in_blocks(self._evaluate, x, BLOCK)
        inside = ((x >= self.low) & (x <= self.high)).all(1) & np.isfinite(log_density)
        return np.where(inside, log_density, -np.inf), np.where(inside[:, None], score, 0.0)

    def has_edge(self, domain: Domain | None) -> bool:
        x = self.draw(np.random.default_rng(0), 256)
        centre, typical = np.median(x, axis=0), np.median(self.log_density_and_score(x)[0])
        walls = (domain.low, domain.high) if isinstance(domain, Box) else (np.nan, np.nan)
        for bound, wall in zip((self.low, self.high), walls, strict=True):
            for axis in np.flatnonzero(np.isfinite(bound) & (bound != wall)):
                near = centre.copy()
                near[axis] = bound[axis] + 1e-3 * (centre[axis] - bound[axis])
                if self.log_density_and_score(near[None])[0][0] > typical - FADED:
                    return True
        return False

    def __repr__(self) -> str:
        return f"numpyro.{type(self._law).__name__}"
