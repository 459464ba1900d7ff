"""Where the flow begins. A start with no smooth density takes a first short step analytically."""

from itertools import islice
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy import linalg, special

from driftwell.core.arrays import Array, Floats, stack, to_host, transposed
from driftwell.distributions.base import Distribution, Gaussian, GaussianMixture
from driftwell.distributions.domains import Box, Domain, Periodic
from driftwell.distributions.rough_laws import Barenblatt, Empirical, Uniform
from driftwell.distributions.smoothed_laws import BlurredBox, BlurredPoints, folded
from driftwell.equations.base import Equation, Law
from driftwell.equations.diffusion import as_matrices
from driftwell.equations.drift_diffusion import DriftDiffusion
from driftwell.equations.events import at_rest, events, just_inside

# Each branch costs about as much as a whole solve.
MOST_BRANCHES = 12
# From a point, the first step is this share of the fastest time scale.
INSTANT = 1e-5
# A box's edges are blurred by this share of its width: what the network can just resolve.
EDGE_BLUR = 0.03
# Draws that stand for a start with an edge that is not a box.
STAND_INS = 4096
# Each circle that is unrolled triples the cost of a density.
MOST_UNROLLED = 2
# Of the first step, by half each time. What is then left counts as error.
MOST_SHORTENINGS = 24


class Start(NamedTuple):
    """A mixture at `time`, whose parts each get a branch of the flow.

    `error` is the KL divergence made in getting there, and `certain` says whether it is a bound.
    """

    time: float
    weights: Floats
    parts: list[Distribution]
    domain: Domain | None = None
    error: float = 0.0
    certain: bool = True
    #: Whether the parts lie on the lines that a periodic domain's circles unroll into.
    unrolled: bool = False


class _Local(NamedTuple):
    """Ito coefficients at n points, with their slopes in x."""

    drift: Floats
    drift_slope: Floats
    spread: Floats
    spread_slope: Floats


def start_of(equation: Equation, tol: float, may_unroll: bool = True) -> Start:
    start = _first_step(equation, tol)._replace(domain=equation.domain)
    if may_unroll and equation.is_sde and _is_narrow_on_circle(start):
        return start._replace(unrolled=True)
    return start._replace(parts=[folded(part, equation.domain) for part in start.parts])


def _is_narrow_on_circle(start: Start) -> bool:
    """Whether its two tails are yet to meet. A flow on the circle would leave a crack there."""
    domain, rng = start.domain, np.random.default_rng(0)
    if not isinstance(domain, Periodic) or not 0 < domain.wraps.sum() <= MOST_UNROLLED:
        return False
    return not any(
        part.has_edge(None) or domain.is_filled_by(part.quadrature(rng, 512).std(0))
        for part in start.parts
    )


def _first_step(equation: Equation, tol: float) -> Start:
    """The analytic step holds the equation as it is at time 0, so it ends before that changes."""
    start, rng = _smooth_start(equation, tol, equation.t1 / 10), np.random.default_rng(0)
    if not (start.time and equation.driven):
        return start
    found = events(equation, at_rest(start.parts[0].draw(rng, 2)), 0.0, start.time)
    given = () if equation.breakpoints is None else equation.breakpoints
    longest = min(
        [start.time, *(sides[0] for sides in islice(found, 1)), *filter(lambda t: t > 0, given)]
    )
    for _ in range(MOST_SHORTENINGS):
        start = _smooth_start(equation, tol, longest)
        if (slip := _forcing_slip(equation, start, rng)) <= tol / 10:
            break
        longest = start.time / 2
    return start._replace(error=start.error + slip)


def _forcing_slip(equation: Equation, start: Start, rng: np.random.Generator) -> float:
    """The KL divergence that comes of the equation's change during the step, at its largest."""
    slips = []
    for part in start.parts:
        x = part.quadrature(rng, 512)
        log_density, score = part.log_density_and_score(x)
        crowd = x, np.full(len(x), 1 / len(x))
        times = np.r_[0, start.time / 2, just_inside(0.0, start.time)]
        found = [_coefficients(equation, t, x, log_density, crowd, False) for t in times]
        drifts, spreads = stack(to_host(found))
        shifts = start.time * (drifts - drifts[0])
        variances = 2 * start.time * np.einsum("tnii->tni", spreads - spreads[0])
        # The Fisher information says what a shift, or some more variance, costs.
        information = (score**2).mean(0)
        costs = shifts**2 * information / 2 + (variances * information) ** 2 / 4
        slips.append(costs.sum(2).mean(1).max())
    return float(start.weights @ slips)


def _smooth_start(equation: Equation, tol: float, longest: float) -> Start:
    initial = equation.initial
    # An SDE's law is the mixture of what each part becomes, so no branch has gaps to stretch.
    splits = equation.is_sde
    if isinstance(initial, GaussianMixture) and splits and len(initial.parts) <= MOST_BRANCHES:
        return Start(0.0, initial.weights, list(initial.parts))
    if isinstance(initial, Empirical):
        points, counts = np.unique(initial.samples, axis=0, return_counts=True)
        if splits and len(points) <= MOST_BRANCHES:
            return _from_points(equation, points, counts / counts.sum(), longest)
        if len(points) == 1:
            return _from_source(equation, points[0], longest)
        return _from_samples(equation, initial.samples, tol, longest)
    if initial.has_edge(equation.domain):
        x = initial.quadrature(np.random.default_rng(0), STAND_INS)
        local = _local(equation, x[:512], initial.log_density_and_score(x[:512])[0])
        # The edge survives where nothing diffuses, and under a diffusion that dies out there.
        if local.spread.any() and (equation.is_sde or not isinstance(initial, Barenblatt)):
            if isinstance(initial, Uniform):
                return _from_box(equation, initial, local, tol, longest)
            start = _from_samples(equation, x, tol, longest)
            return start._replace(error=start.error + equation.dim / STAND_INS)
    return Start(0.0, np.ones(1), [initial])


def _from_points(equation: Equation, points: Floats, weights: Floats, longest: float) -> Start:
    """Each point follows its linearised SDE, which also spreads noise to coordinates with none."""
    local = _local(equation, points, np.zeros(len(points)), weights)
    variances = np.einsum("nii->ni", local.spread)
    curvature = np.einsum("niii->ni", local.spread_slope) ** 2 / np.where(
        variances > 0, variances, np.inf
    )
    rate = max(1 / equation.t1, np.abs(np.linalg.eigvals(local.drift_slope)).max(), curvature.max())
    # Noise that arrives through the drift grows as t^3, and would drown in rounding at first.
    time = min(INSTANT / rate * (1 if variances.all() else 100), longest)
    dim = equation.dim
    parts: list[Distribution] = []
    for x, drift, slope, spread, _ in zip(points, *local, strict=True):
        powers = [np.linalg.matrix_power(time * slope, k) for k in range(dim + 3)]
        # Gauss nodes integrate the polynomial exp(A t) D exp(A t)^T, whatever the entries' sizes.
        nodes, sizes = np.polynomial.legendre.leggauss(min(dim, 8) + 2)
        orders = np.arange(len(powers))
        terms = ((nodes[:, None] + 1) / 2) ** orders / special.factorial(orders)
        flows = np.tensordot(terms, np.array(powers), 1)
        cov = time * np.tensordot(sizes, flows @ spread @ transposed(flows), 1)
        mean = x + time / 2 * sizes @ (flows @ drift)
        parts.append(_gaussian(mean, cov))
    error = dim * ((time * rate) ** 2 + time * curvature.max())
    return Start(time, weights, parts, error=error)


def _from_source(equation: Equation, point: Floats, longest: float) -> Start:
    """Near a point mass, the pressure of highest order outweighs all else."""
    if not isinstance(equation, DriftDiffusion):
        raise ValueError(f"{type(equation).__name__} cannot start from a point: give it a width")
    coefficient, m = max(equation.pressures, key=lambda pair: pair[1])
    time = min(INSTANT * equation.t1, longest)
    part = Barenblatt(m, equation.dim, coefficient * time, point)
    if equation.diffusion(0.0, point[None]).any():
        variance = part.radius**2 / (equation.dim + 2 + 2 / (m - 1))
        return Start(time, np.ones(1), [Gaussian(point, variance)], error=INSTANT)
    return Start(time, np.ones(1), [part], error=INSTANT)


def _from_samples(equation: Equation, samples: Floats, tol: float, longest: float) -> Start:
    """Diffuses until the bumps merge, or for as long as one kernel is right for all of them."""
    n, dim = samples.shape
    widths = samples.std(0)
    log_density = np.full(n, -np.log(4 * np.where(widths > 0, widths, 1.0)).sum())
    local = _local(equation, samples, log_density, slopes=256)
    spread, slope = local.spread.mean(0), local.drift_slope.mean(0)
    variances = np.diag(spread)
    with np.errstate(divide="ignore", invalid="ignore"):
        merged = (
            np.nanmax(np.where(variances > 0, widths**2 / variances, 0)) * n ** (-2 / (dim + 4)) / 2
        )
    rate = np.sqrt((np.abs(np.linalg.eigvals(local.drift_slope)).max(1) ** 2).mean())
    time = min(merged or np.inf, longest, np.sqrt(tol / dim) / (rate + 1e-300))
    half_step = linalg.expm(slope * time / 2)
    cov = time * (spread + 4 * half_step @ spread @ half_step.T) / 3
    cov += time * half_step @ half_step @ spread @ (half_step @ half_step).T / 3
    midway = _local(equation, samples + time / 2 * local.drift, log_density, slopes=1)
    kernel = _gaussian(np.zeros(dim), cov)
    # One kernel stands for all, which costs its share of the variance times how much D varies.
    unevenness = np.einsum("nii->ni", local.spread).std(0) if equation.is_sde else variances
    misfit = (2 * time * unevenness / (widths**2 + np.diag(cov))) ** 2
    error = dim * (time * rate) ** 2 / 4 + misfit.sum()
    part = BlurredPoints(samples + time * midway.drift, kernel.cov)
    return Start(time, np.ones(1), [part], error=error, certain=False)


def _from_box(equation: Equation, box: Uniform, local: _Local, tol: float, longest: float) -> Start:
    """Blurs the edges and shifts the box, for as long as the drift is nearly even across it."""
    width, variances = box.high - box.low, np.einsum("nii->i", local.spread) / len(local.spread)
    shift = local.drift.mean(0) * (not isinstance(equation.domain, Box))
    with np.errstate(divide="ignore"):
        time = min(np.min((EDGE_BLUR * width) ** 2 / (2 * variances)), longest)
    for _ in range(8):
        blur = np.maximum(np.sqrt(2 * variances * time), 1e-3 * width)
        slip = time**2 * ((local.drift - shift) ** 2).mean(0)
        error = (slip / (blur * width) + 12 * slip / width**2).sum()
        if error <= tol / 4:
            break
        time /= 2
    if not equation.is_sde:
        error += ((blur / width) ** 2).sum() / 4
    part = BlurredBox(box.low + time * shift, box.high + time * shift, blur)
    return Start(time, np.ones(1), [part], error=error, certain=False)


def _gaussian(mean: Floats, cov: Floats) -> Gaussian:
    try:
        return Gaussian(mean, (cov + cov.T) / 2)
    except ValueError:
        raise ValueError(
            "initial has no density, and at first the noise does not reach every direction to give "
            "it one: start from a narrow dw.Gaussian, or from a point where the noise is not zero"
        ) from None


def _local(
    equation: Equation,
    x: Floats,
    log_density: Floats,
    weights: Floats | None = None,
    slopes: int = 512,
) -> _Local:
    """Slopes are taken at the first few points only."""
    crowd = x[:512], np.full(len(x[:512]), 1 / len(x[:512])) if weights is None else weights
    drift, spread = to_host(_coefficients(equation, np.float64(0), x, log_density, crowd, False))
    few = x[:slopes], log_density[:slopes]
    drift_slope, spread_slope = to_host(_coefficients(equation, np.float64(0), *few, crowd, True))
    if not np.isfinite(drift_slope).all():
        drift_slope = np.zeros_like(drift_slope)
    return _Local(drift, drift_slope, spread, np.nan_to_num(spread_slope, posinf=0, neginf=0))


def _at_points(
    equation: Equation,
    t: Array,
    x: Array,
    log_density: Array,
    crowd: tuple[Array, Array],
    slopes: bool,
) -> tuple[Array, Array]:
    def coefficients(point: Array, log_density: Array) -> tuple[Array, Array]:
        law = Law(log_density[None], jnp.zeros_like(point)[None], *crowd)

        def spread(y: Array) -> Array:
            return as_matrices(equation.diffusivity(t, y[None], law))[0]

        drift = equation.velocity(t, point[None], law)[0]
        return drift + jnp.einsum("ijj->i", jax.jacfwd(spread)(point)), spread(point)

    return jax.vmap(jax.jacfwd(coefficients) if slopes else coefficients)(x, log_density)


_coefficients = jax.jit(_at_points, static_argnames=("slopes",))
