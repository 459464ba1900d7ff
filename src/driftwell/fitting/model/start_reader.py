"""Converts whatever a traced model gives as its start."""

import math
import sys
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from driftwell.core import checks
from driftwell.core.arrays import Array
from driftwell.core.parametric import DeferredCall, parametric
from driftwell.distributions.base import Distribution, Gaussian, GaussianMixture
from driftwell.distributions.conversion import as_distribution
from driftwell.distributions.formula_law import Density
from driftwell.distributions.numpyro_law import log_prob, support_bounds
from driftwell.distributions.product import Product
from driftwell.distributions.rough_laws import Empirical, PointMass, Uniform
from driftwell.fitting.model.starts import Formula, Gaussians, Independent, Points, Start
from driftwell.tracing.traced import Traced

# A law that JAX cannot evaluate stands as so many even points.
POINTS = 2**14
DRAWS = 2**12
# A formula's mass ends where its log has fallen by this, and a law's this share past its draws.
FALL, MARGIN = 25.0, 0.5
DISTANCES = 2.0 ** np.arange(-100, 100, 0.25)


def read_start(given: Any) -> Start:
    if isinstance(given, Start):
        return given
    if isinstance(given, DeferredCall):
        if given.kind not in BUILDERS:
            raise ValueError(f"a {given.kind.__name__} cannot hold a parameter")
        return BUILDERS[given.kind](*given.args, **given.kwargs)
    numpyro = sys.modules.get("numpyro.distributions")
    if numpyro and isinstance(given, numpyro.Distribution):
        return _numpyro(given, numpyro)
    with parametric(None), jax.core.eval_context():
        law = as_distribution(given)
        is_foreign = not (type(law) in BUILDERS and type(law) is not Density)
        points = law.quadrature(np.random.default_rng(0), POINTS) if is_foreign else None
    return _known(law) if points is None else Points(jnp.asarray(points))


def _known(law: Distribution) -> Start:
    if isinstance(law, Product):
        return _product(*law.parts)
    if isinstance(law, Empirical):
        return _empirical(law.samples)
    return BUILDERS[type(law)](*(getattr(law, name) for name in law.stored))


def _numbers(value: Any) -> Array:
    return jnp.atleast_1d(jnp.asarray(value, float))


def _matrix(cov: Any, dim: int) -> Array:
    cov = jnp.asarray(cov, float)
    checks.square_shape("cov", cov.shape, dim)
    return cov if cov.ndim == 2 else cov * jnp.eye(dim)


def _gaussian(mean: Any, cov: Any) -> Start:
    return _mixture([1.0], _numbers(mean)[None], jnp.asarray(cov, float)[None])


def _mixture(weights: Any, means: Any, covs: Any) -> Start:
    weights, covs = _numbers(weights), jnp.asarray(covs, float)
    means = _numbers(means).reshape(len(weights), -1)
    each = jnp.broadcast_to(covs, (len(weights), *covs.shape[1:]))
    matrices = jax.vmap(lambda cov: _matrix(cov, means.shape[1]))(each)
    is_sound = (weights >= 0).all() & (matrices.diagonal(axis1=1, axis2=2) >= 0).all()
    return Gaussians(weights / weights.sum(), jnp.where(is_sound, means, np.nan), matrices)


def _empirical(samples: Any) -> Start:
    samples = _numbers(samples)
    return Points(samples.reshape(len(samples), -1))


def _uniform(low: Any, high: Any) -> Start:
    low, high = ends = jnp.stack(jnp.broadcast_arrays(_numbers(low), _numbers(high)))

    def log_density(x: Array) -> Array:
        return jnp.where((low <= x) & (x <= high), -jnp.log(high - low), -np.inf).sum()

    draws = low + (high - low) * np.random.default_rng(0).random((DRAWS, len(low)))
    return Formula(Traced("log_density", log_density, x=low.shape), draws, ends, True)


def _density(log_density: Callable[..., Any], around: Any) -> Start:
    if isinstance(around, list | tuple | float | int | np.ndarray | np.number | jax.Array):
        centres = _numbers(around)[None]
    else:
        law = read_start(around)
        centres = law.particles(jnp.asarray(_normals(16, law.dim)))[0]
    formula = Traced("log_density", log_density, x=centres.shape[1:]).expect(())
    return Formula(formula, *_extent(formula, centres), False)


def _extent(formula: Traced, centres: Array) -> tuple[Array, Array]:
    """Returns rough draws, and a box. It looks along each axis at distances of every size."""
    dim, centres = centres.shape[1], jax.lax.stop_gradient(centres)[:, None, None]
    steps = np.r_[-DISTANCES, DISTANCES][:, None, None] * np.eye(dim)
    x, beyond = (
        (centres + factor * steps).reshape(-1, dim) for factor in (1, DISTANCES[1] / DISTANCES[0])
    )
    logs = jnp.nan_to_num(jax.vmap(formula)(x), nan=-np.inf)[:, None]
    core, ends = (
        jnp.stack([at.min(0, where=near, initial=np.inf), at.max(0, where=near, initial=-np.inf)])
        for at, near in ((x, logs > logs.max() - FALL / 5), (beyond, logs > logs.max() - FALL))
    )
    draws = core.mean(0) + (core[1] - core[0]) / 6 * _normals(DRAWS, dim)
    return jnp.clip(draws, *core), ends


def _normals(count: int, dim: int) -> Array:
    return np.random.default_rng(0).standard_normal((count, dim))


def _numpyro(law: Any, numpyro: Any) -> Start:
    if isinstance(law, numpyro.Delta):
        return _empirical(_numbers(law.v)[None])
    formula = Traced("initial", lambda x: log_prob(law, x).sum(), x=(math.prod(law.shape()),))
    if not law.shape() and type(law).__module__ == "numpyro.distributions.continuous":
        # A sampler that rejects, as the gamma law's does, takes seconds to compile.
        draws, ends = _extent(formula, jnp.nan_to_num(_numbers(law.mean), posinf=1)[None])
    else:
        draws = law.sample(jax.random.key(0), (DRAWS,)).reshape(DRAWS, -1).astype(float)
        draws = jax.lax.stop_gradient(draws)
        ends = jnp.stack([draws.min(0), draws.max(0)]) + np.array([[-MARGIN], [MARGIN]]) * jnp.ptp(
            draws, 0
        )
    return Formula(formula, draws, jnp.clip(ends, *support_bounds(law, numpyro)), True)


def _product(*laws: Any) -> Start:
    return Independent(list(map(read_start, laws)))


BUILDERS: dict[type, Callable[..., Start]] = {
    Gaussian: _gaussian,
    GaussianMixture: _mixture,
    PointMass: lambda x: _empirical(_numbers(x)[None]),
    Empirical: _empirical,
    Uniform: _uniform,
    Density: _density,
    Product: _product,
}
