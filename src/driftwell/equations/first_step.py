"""Takes an initial law with no smooth density through a first short time step, analytically."""

from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import linalg, special

from driftwell.core.arrays import Floats, Rng, stack, to_host
from driftwell.distributions.base import Distribution, Gaussian, GaussianMixture
from driftwell.distributions.domains import Domain, whole_space
from driftwell.distributions.product import Product
from driftwell.distributions.rough_laws import Barenblatt, Empirical, Uniform
from driftwell.distributions.smoothed_laws import BlurredBox, BlurredPoints
from driftwell.equations.base import Equation
from driftwell.equations.diffusion import diagonals
from driftwell.equations.drift_diffusion import DriftDiffusion
from driftwell.equations.events import event_times, just_inside
from driftwell.equations.local_coefficients import Coefficients, coefficients_at, local_coefficients
from driftwell.equations.start import Start, combined

# Each component of a mixture costs about as much as a whole solve.
MOST_COMPONENTS = 12
# From a point, the first step is this share of the fastest time scale.
INSTANT = 1e-5
# A box's edges are blurred by this share of its width: what the network can just resolve.
EDGE_BLUR = 0.03
# Draws that stand for a start with an edge that is not a box.
EDGE_DRAWS = 4096
# Each circle that is unrolled triples the cost of a density.
MOST_UNROLLED = 2
# The first step is halved at most this often. What error is then left counts in the result's.
MOST_SHORTENINGS = 24


class _Limits(NamedTuple):
    """The first step ends by `time`, and should add no more than about `error` nats."""

    time: float
    error: float


def start_of(equation: Equation, tol: float, may_unroll: bool = True) -> Start:
    """Returns a smooth law at a time near 0, well within `tol` nats of the true one if it can."""
    start = _first_step(equation, _Limits(equation.t1 / 10, tol))
    if own := equation.initial.error:
        start = replace(start, error=combined(start.error, own), is_bound=False)
    if may_unroll and equation.is_sde and _is_narrow_on_circle(start, equation.domain):
        return replace(start, unrolled=True)
    return start.folded_into(equation.domain)


def _is_narrow_on_circle(start: Start, domain: Domain) -> bool:
    """Tells whether the tails are yet to meet. A flow on the circle would leave a gap there."""
    rng = np.random.default_rng(0)
    return 0 < domain.wraps.sum() <= MOST_UNROLLED and not any(
        part.has_edge(whole_space(domain.dim))
        or domain.is_filled_by(part.quadrature(rng, 512).std(0))
        for part in start.components
    )


def _first_step(equation: Equation, limits: _Limits) -> Start:
    """The analytic step holds the equation as it is at time 0, and feels no wall that absorbs.

    So it ends before either matters.
    """
    start, rng = _smooth_start(equation, limits), np.random.default_rng(0)
    if not (start.time and (equation.depends_on_time or equation.domain.absorbs.any())):
        return start
    changes = event_times(equation, start.components[0].draw(rng, 2), start.time, 1)
    longest = float(changes[changes > 0].min(initial=start.time))
    for _ in range(MOST_SHORTENINGS):
        if longest < start.time:
            start = _smooth_start(equation, limits._replace(time=longest))
        missed = _missed_exits(equation, start)
        error = missed + (_forcing_error(equation, start, rng) if equation.depends_on_time else 0)
        if error <= limits.error / 10:
            break
        longest = start.time / (10 if missed > error / 2 else 2)
    if missed > 0.9:
        raise ValueError("initial must not lie on a wall that absorbs: start just inside it")
    return replace(start, error=start.error + error)


def _missed_exits(equation: Equation, start: Start) -> float:
    """Estimates the mass that walls would have absorbed during the step."""
    if not (isinstance(equation, DriftDiffusion) and equation.domain.absorbs.any()):
        return 0.0
    x, terms = equation.terms_at_start()
    drift, variances = terms["drift"][0], diagonals(terms["diffusion"][0])
    outward = np.array([-1, 1])[:, None, None]
    gaps = outward * (equation.domain.walls[:, None] - x) - start.time * (outward * drift).clip(0)
    reach = np.sqrt(4 * start.time * variances) + 1e-300
    with np.errstate(over="ignore"):
        chances = special.erfc(gaps.clip(0) / reach) * ((gaps < 0) | (reach > 1e-300))
    return float(chances.mean(1)[equation.domain.absorbs].sum())


def _forcing_error(equation: Equation, start: Start, rng: Rng) -> float:
    """Estimates the KL divergence that comes from the equation's change during the step."""
    errors = []
    for part in start.components:
        x = part.quadrature(rng, 512)
        log_density = part.log_density_and_score(x)[0]
        samples = x, np.full(len(x), 1 / len(x))
        times = np.r_[0, start.time / 2, just_inside(0.0, start.time)]
        found = [coefficients_at(equation, t, x, log_density, samples, False) for t in times]
        drifts, diffusions = stack(to_host(found))
        shifts = start.time * (drifts - drifts[0])
        variances = 2 * start.time * np.einsum("tnii->tni", diffusions - diffusions[0])
        errors.append(max(map(partial(_misfit, part), shifts, variances, strict=True)))
    return float(start.weights @ errors)


def _smooth_start(equation: Equation, limits: _Limits) -> Start:
    initial = equation.initial
    # An SDE's law is the mixture of what each part becomes, so no flow must bridge their gaps.
    splits = equation.is_sde
    if isinstance(initial, GaussianMixture) and splits and len(initial.parts) <= MOST_COMPONENTS:
        return Start(0.0, initial.weights, list(initial.parts))
    if isinstance(initial, Empirical):
        points, counts = np.unique(initial.samples, axis=0, return_counts=True)
        if splits and len(points) <= MOST_COMPONENTS:
            return _from_points(equation, points, counts / counts.sum(), limits)
        if len(points) == 1:
            return _from_source(equation, points[0], limits.time)
        return _from_samples(equation, initial.samples, limits)
    initial = initial.simplified() if isinstance(initial, Product) else initial
    if isinstance(initial, Gaussian) and not initial.has_density:
        return _from_flat_gaussian(equation, initial, limits)
    if isinstance(initial, Product) and (start := _from_product(equation, initial, limits)):
        return start
    if initial.has_edge(equation.domain):
        x = initial.quadrature(np.random.default_rng(0), EDGE_DRAWS)
        local = local_coefficients(equation, x[:512], initial.log_density_and_score(x[:512])[0])
        # The edge survives where nothing diffuses, and under a diffusion that dies out there.
        if local.diffusion.any() and (equation.is_sde or not isinstance(initial, Barenblatt)):
            if isinstance(initial, Uniform):
                return _from_box(equation, initial, local, limits)
            start = _from_samples(equation, x, limits)
            return replace(start, error=start.error + equation.dim / EDGE_DRAWS)
    return Start(0.0, np.ones(1), [initial])


def _from_points(equation: Equation, points: Floats, weights: Floats, limits: _Limits) -> Start:
    """Each point follows its linearised SDE, which also spreads noise to coordinates with none."""
    local = local_coefficients(equation, points, np.zeros(len(points)), weights)
    time, error = _instant(equation, local, limits)
    parts: list[Distribution] = [
        _linearised(x, 0 * diffusion, drift, slope, diffusion, time)
        for x, drift, slope, diffusion, _ in zip(points, *local, strict=True)
    ]
    return Start(time, weights, parts, error=error)


def _instant(equation: Equation, local: Coefficients, limits: _Limits) -> tuple[float, float]:
    """Returns a time for which the linearised SDE holds, and the error that it makes."""
    variances, dim = np.einsum("nii->ni", local.diffusion), equation.dim
    slopes = np.einsum("niii->ni", local.diffusion_slope)
    curvature = (slopes**2 / np.where(variances > 0, variances, np.inf)).max()
    rate = max(1 / equation.t1, np.abs(np.linalg.eigvals(local.drift_slope)).max(), curvature)
    # Noise that arrives through the drift grows as t^3, and would drown in rounding at first.
    time = min(INSTANT / rate * (1 if variances.all() else 100), limits.time)
    if variances.all():
        time = min(time, max(limits.error / 10 / dim / (curvature + 1e-300), time * 1e-4))
    return time, dim * ((time * rate) ** 2 + time * curvature)


def _linearised(
    mean: Floats, cov: Floats, drift: Floats, slope: Floats, diffusion: Floats, time: float
) -> Gaussian:
    """Carries a normal law along a linear SDE, whose drift at its mean is given."""
    powers = [np.linalg.matrix_power(time * slope, k) for k in range(len(mean) + 3)]
    # Gauss nodes integrate the polynomial exp(A t) D exp(A t)^T, whatever the entries' sizes.
    nodes, sizes = np.polynomial.legendre.leggauss(min(len(mean), 8) + 2)
    orders = np.arange(len(powers))
    terms = np.r_[(nodes + 1) / 2, 1][:, None] ** orders / special.factorial(orders)
    *flows, whole = np.tensordot(terms, np.array(powers), 1)
    noise = time * np.tensordot(sizes, flows @ diffusion @ np.array(flows).mT, 1)
    return _gaussian(mean + time / 2 * sizes @ (flows @ drift), whole @ cov @ whole.T + noise)


def _from_flat_gaussian(equation: Equation, law: Gaussian, limits: _Limits) -> Start:
    """Follows the mean of the linearised SDE, and counts what that leaves out as error."""
    x = law.quadrature(np.random.default_rng(0), 512)
    local = local_coefficients(equation, x, np.zeros(len(x)))
    longest, error = _instant(equation, local, limits)
    drift, slope, diffusion = (part.mean(0) for part in local[:3])
    for time in longest / 2.0 ** np.arange(8):
        part = _linearised(law.mean, law.cov, drift, slope, diffusion, time)
        slips = time * (local.drift - drift - (x - law.mean) @ slope.T)
        spreads = 2 * time * np.einsum("nii->ni", local.diffusion - diffusion)
        if (misfit := _misfit(part, slips, spreads)) <= limits.error / 4:
            break
    return Start(time, np.ones(1), [part], error + misfit, False)


def _from_product(equation: Equation, law: Product, limits: _Limits) -> Start | None:
    """Blurs the parts that are points or boxes, if there are such, and leaves the others be."""
    pairs = list(zip(law.parts, law.columns, strict=True))
    is_rough = [
        not part.has_density
        or (isinstance(part, Uniform) and part.has_edge(equation.domain.along(list(own))))
        for part, own in pairs
    ]
    if not any(is_rough):
        return None
    x = law.draw(np.random.default_rng(0), 512)
    local = local_coefficients(equation, x, np.zeros(len(x)))
    variances, (longest, error) = (
        np.einsum("nii->ni", local.diffusion),
        _instant(equation, local, limits),
    )
    if law.has_density:
        widths = np.ptp(x, axis=0)
        longest, error = (
            min(limits.time, EDGE_BLUR**2 / (2 * variances.mean(0) / widths**2 + 1e-300).max()),
            0.0,
        )
    for time in longest / 2.0 ** np.arange(8):
        parts, shift, spread = list(law.parts), np.zeros(law.dim), np.zeros(law.dim)
        for k in np.flatnonzero(is_rough):
            part, own = pairs[k]
            shift[own], spread[own] = (
                time * local.drift[:, own].mean(0),
                2 * time * variances[:, own].mean(0),
            )
            if isinstance(part, Gaussian):
                noise = 2 * time * local.diffusion.mean(0)[np.ix_(own, own)]
                parts[k] = _gaussian(part.mean + shift[own], part.cov + noise)
            elif isinstance(part, Uniform):
                blur = np.maximum(np.sqrt(spread[own]), 1e-3 * (part.high - part.low))
                parts[k] = BlurredBox(part.low + shift[own], part.high + shift[own], blur)
        misfit = _misfit(Product(*parts), time * local.drift - shift, 2 * time * variances - spread)
        if misfit <= limits.error / 4:
            break
    return Start(time, np.ones(1), [Product(*parts)], error + misfit, False)


def _misfit(law: Distribution, shifts: Floats, variances: Floats) -> float:
    """The Fisher information says what shifts (n, d), and some more variance, cost in KL."""
    score = law.log_density_and_score(law.quadrature(np.random.default_rng(0), 512))[1]
    information = (score**2).mean(0)
    return float((shifts**2 * information / 2 + (variances * information) ** 2 / 4).sum(1).mean())


def _from_source(equation: Equation, point: Floats, longest: float) -> Start:
    """Uses the Barenblatt profile of the highest pressure, which dominates near a point mass."""
    if not isinstance(equation, DriftDiffusion):
        raise ValueError(f"{type(equation).__name__} cannot start from a point: give it a width")
    coefficient, m = max(equation.pressures, key=lambda pair: pair[1])
    time = min(INSTANT * equation.t1, longest)
    part = Barenblatt(m, equation.dim, coefficient * time, point)
    if equation.diffusion(0.0, point[None]).any():
        variance = part.radius**2 / (equation.dim + 2 + 2 / (m - 1))
        return Start(time, np.ones(1), [Gaussian(point, variance)], error=INSTANT)
    return Start(time, np.ones(1), [part], error=INSTANT)


def _from_samples(equation: Equation, samples: Floats, limits: _Limits) -> Start:
    """Diffuses until the bumps merge, or for as long as one kernel is right for all of them."""
    n, dim = samples.shape
    widths = samples.std(0)
    log_density = np.full(n, -np.log(4 * np.where(widths > 0, widths, 1.0)).sum())
    local = local_coefficients(equation, samples, log_density, slopes=256)
    diffusion, slope = local.diffusion.mean(0), local.drift_slope.mean(0)
    variances = np.diag(diffusion)
    with np.errstate(divide="ignore", invalid="ignore"):
        merged = (
            np.nanmax(np.where(variances > 0, widths**2 / variances, 0)) * n ** (-2 / (dim + 4)) / 2
        )
    rate = np.sqrt((np.abs(np.linalg.eigvals(local.drift_slope)).max(1) ** 2).mean())
    time = min(merged or np.inf, limits.time, np.sqrt(limits.error / dim) / (rate + 1e-300))
    half_step = linalg.expm(slope * time / 2)
    cov = time * (diffusion + 4 * half_step @ diffusion @ half_step.T) / 3
    cov += time * half_step @ half_step @ diffusion @ (half_step @ half_step).T / 3
    midway = local_coefficients(equation, samples + time / 2 * local.drift, log_density, slopes=1)
    kernel = _gaussian(np.zeros(dim), cov)
    # One kernel stands for all, which costs its share of the variance times how much D varies.
    unevenness = np.einsum("nii->ni", local.diffusion).std(0) if equation.is_sde else variances
    misfit = (2 * time * unevenness / (widths**2 + np.diag(cov))) ** 2
    error = dim * (time * rate) ** 2 / 4 + misfit.sum()
    part = BlurredPoints(samples + time * midway.drift, kernel.cov)
    return Start(time, np.ones(1), [part], error=error, is_bound=False)


def _from_box(equation: Equation, box: Uniform, local: Coefficients, limits: _Limits) -> Start:
    """Blurs the edges and shifts the box, for as long as the drift is nearly even across it."""
    width, variances = (
        box.high - box.low,
        np.einsum("nii->i", local.diffusion) / len(local.diffusion),
    )
    shift = local.drift.mean(0) * (not equation.domain.has_walls)
    with np.errstate(divide="ignore"):
        time = min(np.min((EDGE_BLUR * width) ** 2 / (2 * variances)), limits.time)
    for _ in range(8):
        blur = np.maximum(np.sqrt(2 * variances * time), 1e-3 * width)
        slip = time**2 * ((local.drift - shift) ** 2).mean(0)
        error = (slip / (blur * width) + 12 * slip / width**2).sum()
        if error <= limits.error / 4:
            break
        time /= 2
    if not equation.is_sde:
        error += ((blur / width) ** 2).sum() / 4
    part = BlurredBox(box.low + time * shift, box.high + time * shift, blur)
    return Start(time, np.ones(1), [part], error=error, is_bound=False)


def _gaussian(mean: Floats, cov: Floats) -> Gaussian:
    with suppress(ValueError):
        if (law := Gaussian(mean, (cov + cov.T) / 2)).has_density:
            return law
    raise ValueError(
        "initial has no density, and at first the noise does not reach every direction to give "
        "it one: start from a narrow dw.Gaussian, or from a point where the noise is not zero"
    )
