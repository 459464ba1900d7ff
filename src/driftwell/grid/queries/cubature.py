"""Cuts a mesh's elements until they resolve an integrand too, which may have kinks or steps."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from driftwell.core.arrays import Array, Floats, Rng
from driftwell.grid.meshes.adaptation import profiles_of
from driftwell.grid.meshes.axis import Axis
from driftwell.grid.meshes.mesh import Mesh
from driftwell.solution.path import in_chunks

# A request for n points may take this many times as many, over all rounds of cutting.
EFFORT, MOST_ROUNDS = 48, 40
# A round cuts the elements whose error is at least this share of the largest.
WORST_SHARE = 0.1
# So that a narrow feature is met at all, elements are first cut to about this many points.
LEAST_POINTS = 4_096


def adapted_rule(
    mesh: Mesh,
    values: Floats,
    integrand: Callable[[Floats], Any],
    n: int,
    accuracy: float,
    rng: Rng,
) -> tuple[Floats, Floats]:
    """Returns points and weights. Cuts fall at random, so that repeats show the rule's error."""
    fine, spent = mesh, 0
    while fine.size * 2**mesh.dim <= LEAST_POINTS:
        fine = Mesh(tuple(_cut(axis, axis.widths > 0, rng) for axis in fine.axes))
    for _ in range(MOST_ROUNDS):
        x, samples = fine.points, mesh.samples_on(fine, values).clip(0)
        weights = (samples * fine.weights).ravel()
        shape = np.shape(integrand(x[:1]))[1:]
        parts = np.nan_to_num(in_chunks(integrand, x, shape), posinf=0, neginf=0).reshape(
            len(x), -1
        )
        # A random blend of an array's entries has the kinks of them all.
        blend = parts @ (rng.uniform(1, 2, parts.shape[1]) / (weights @ np.abs(parts) + 1e-300))
        errors = [each.errors for each in profiles_of(fine, samples * blend.reshape(samples.shape))]
        worst, spent = max(each.max() for each in errors), spent + parts.size
        cuts = zip(fine.axes, errors, strict=True)
        fine = Mesh(tuple(_cut(axis, each > WORST_SHARE * worst, rng) for axis, each in cuts))
        if worst <= accuracy or spent + fine.size * parts.shape[1] > EFFORT * n:
            break
    return x, weights / weights.sum()


def _cut(axis: Axis, is_cut: Array, rng: Rng) -> Axis:
    """A pole's power stays in the outer part, and the inner one takes the density as it is."""
    inner = (axis.edges[:-1] + rng.uniform(0.4, 0.6, len(is_cut)) * axis.widths)[is_cut]
    edges = np.unique(np.r_[axis.edges, inner])
    return replace(axis, edges=edges, levels=np.ones(len(edges) - 1))
