"""Solves one stretch of time on one mesh, and finds out what the law asks of that mesh."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import optimize

from driftwell.core.arrays import Floats
from driftwell.equations.events import just_inside
from driftwell.grid.history import History
from driftwell.grid.limits import Meter
from driftwell.grid.meshes.adaptation import ROUNDING, Demand, profiles_of
from driftwell.grid.meshes.coefficients import Fields
from driftwell.grid.meshes.mesh import Mesh, sums_along
from driftwell.grid.slab import Slab
from driftwell.grid.steps.generator import Generator
from driftwell.grid.steps.krylov import exponential_pieces
from driftwell.grid.steps.stepping import stepped_pieces

# Past this dimension, a factorisation costs more than explicit steps do.
MOST_IMPLICIT_DIMENSIONS = 2
# A slab is judged at about this many times.
CHECKED_TIMES = 16
# Steps in time make this share of the error that an element's tail may have.
TIME_SHARE = 0.1
# Under explicit steps, the drift is cut at this multiple of the highest speed that the law has.
HEADROOM = 1.5
# Implicit steps mind less, but a steep drift that no element resolves can make ripples grow.
IMPLICIT_HEADROOM = 4.0
# The density at an end is uncertain by this multiple of its element's highest terms.
NOISE = 0.3
# Assembling the operator costs this many products with it.
ASSEMBLY_COST = 60
# However small its mesh is, an attempt costs as much as this many calls.
FIXED_COST = 300


class Attempt(NamedTuple):
    """A slab, what its law asks at some `times`, and its highest speeds."""

    slab: Slab
    times: Floats
    demands: list[Demand]
    fastest: Floats


def attempted(
    generator: Generator,
    values: Floats,
    stops: Floats,
    accuracy: float,
    fastest: Floats,
    kept: tuple[float, float],
    meter: Meter,
) -> Attempt:
    """Solves from the first of the `stops` to the last. `fastest` guesses the highest speeds.

    It ends early if the share of the mass that is left passes either of the limits in `kept`.
    """
    mesh, y = generator.mesh, generator.state(values)
    fields, is_implicit = generator.fields(stops[0], y), mesh.dim <= MOST_IMPLICIT_DIMENSIONS
    exchanges = 1 + crossing_rate(mesh, fields, values) * (stops[-1] - stops[0])
    tol = max(TIME_SHARE * accuracy / exchanges, ROUNDING * exchanges / 10)
    idle = accuracy / (max(20, exchanges) if is_implicit else 20)
    fastest = np.maximum(fastest, _fastest(mesh, fields, values, idle))
    # A forcing may set in at any time, and what it will then be is not known.
    fastest = fastest if generator.is_constant else np.full(mesh.dim, np.inf)
    while True:
        meter.spend(0, FIXED_COST)
        generator.speed_limits = (IMPLICIT_HEADROOM if is_implicit else HEADROOM) * fastest
        slab = _solved(generator, y, stops, tol, kept, meter)
        times = slab.telling_times(CHECKED_TIMES)
        for t in times[::-3]:
            fastest = np.maximum(fastest, _fastest(mesh, slab.fields(t), slab.values(t), idle))
        # So little mass is that fast that slowing it by the headroom does no harm.
        if (fastest <= HEADROOM * generator.speed_limits).all():
            return Attempt(
                slab, times, _demands(generator, slab, times, accuracy, exchanges), fastest
            )


def crossing_rate(mesh: Mesh, fields: Fields, values: Floats) -> float:
    """Returns how often the drift or the noise takes the law's bulk across an element."""
    masses, rates = np.abs(mesh.spread(values)) * mesh.weights, []
    for k, axis in enumerate(mesh.axes):
        width = sums_along(k, masses).reshape(axis.index.shape).sum(1) @ axis.widths
        speeds = np.abs(fields.drift[:, k]) + np.pi**2 * fields.diffusion[:, k, k] / width
        rates.append(masses.ravel() @ speeds / width)
    return float(max(rates))


def _solved(
    generator: Generator,
    y: Floats,
    stops: Floats,
    tol: float,
    kept: tuple[float, float],
    meter: Meter,
) -> Slab:
    mesh, (start, end) = generator.mesh, stops[[0, -1]]
    slab, is_implicit = Slab(start, end, mesh, [], [], []), mesh.dim <= MOST_IMPLICIT_DIMENSIONS
    if generator.is_constant:
        meter.spend(len(y), ASSEMBLY_COST)
        operator = generator.matrix(start, y), generator.sizes
        pieces = exponential_pieces(*operator, y, start, end, tol, is_implicit, meter)
        drift, diffusion = (History.constant(start, part) for part in generator.fields(start, y))
        slab = replace(slab, drifts=[drift], diffusions=[diffusion])
    else:
        pieces = stepped_pieces(generator, y, stops, tol, is_implicit, meter)
    for piece in pieces:
        slab.masses.append(replace(piece, basis=piece.basis[:, : mesh.size]))
        if not generator.is_constant:
            times = piece.times.clip(*just_inside(*piece.times[[0, -1]]))
            fields = map(generator.fields, times, piece.coefficients @ piece.basis, strict=True)
            drifts, diffusions = map(np.array, zip(*fields, strict=True))
            slab.drifts.append(_history(piece.times, drifts, tol))
            slab.diffusions.append(_history(piece.times, diffusions, tol))
        if generator.exits:
            slab.fates.append(fates := _fates(piece, mesh.size, generator.is_killing))
            if (cut := _time_of_passing(fates, kept)) is not None:
                return replace(slab, end=cut)
    return slab


def _fates(piece: History, size: int, is_killing: bool) -> History:
    """With no killing they must add up to one, so what leaks from the box is shared out."""
    rows = piece.coefficients @ np.c_[piece.basis[:, :size].sum(1), piece.basis[:, size:]]
    totals = 1 if is_killing else rows.sum(1, keepdims=True)
    return History(piece.times, rows / totals, np.eye(rows.shape[1]))


def _time_of_passing(fates: History, kept: tuple[float, float]) -> float | None:
    left = fates.coefficients[:, 0]
    if not (k := int(np.argmax(left != left.clip(*kept)))):
        return None
    limit, (before, after) = left[k].clip(*kept), fates.times[k - 1 : k + 1]
    share = optimize.brentq(lambda s: fates.at(before + s * (after - before))[0] - limit, 0, 1)
    return float(before + share * (after - before))


def _history(times: Floats, fields: Floats, tol: float) -> History:
    """Each entry is compressed in units of its own size, so that no units matter."""
    rows = fields.reshape(len(times), -1)
    sizes = np.abs(rows).max(0) + 1e-300
    found = History.compressed(times, rows / sizes, tol)
    return replace(found, basis=found.basis * sizes)


def _fastest(mesh: Mesh, fields: Fields, values: Floats, idle: float) -> Floats:
    """Returns each coordinate's highest speed, but for places that hold the `idle` mass."""
    masses, found = (mesh.spread(values) * mesh.weights).ravel(), []
    for speeds in np.abs(fields.drift).T:
        step = speeds.max() / 1_000 + 1e-300
        slower = np.cumsum(np.bincount(np.ceil(speeds / step).astype(int), masses))
        found.append(step * np.argmax(slower >= slower[-1] - idle))
    return np.array(found)


def _demands(
    generator: Generator, slab: Slab, times: Floats, accuracy: float, exchanges: float
) -> list[Demand]:
    """Returns what the law asks at each time, with all that has leaked until then."""
    mesh, leaks, demands = slab.mesh, np.zeros((slab.mesh.dim, 2)), []
    for t, step in zip(times, np.diff(times, prepend=slab.start), strict=True):
        samples, fields = mesh.spread(slab.values(t)), slab.fields(t)
        profiles, left = profiles_of(mesh, samples), abs(slab.fates_at(t)[0])
        for side in generator.sides:
            k, end = side.axis, side.end
            noise = NOISE * profiles[k].errors[-end] / mesh.axes[k].widths[-end]
            leaks[k, end] += step * left * side.leak(fields, samples, noise)
        profiles = [each._replace(errors=left * each.errors) for each in profiles]
        demands.append(Demand(profiles, leaks.copy(), accuracy, exchanges))
    return demands
