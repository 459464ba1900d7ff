"""The Fokker-Planck operator on a grid's masses, in the weak form that conserves them."""

from collections.abc import Iterator

import numpy as np

from driftwell.core.arrays import Array, Scalar
from driftwell.fitting.grids.grid import Grid


class Generator:
    """The operator at time t. Without an interaction, t may vary along the masses' first axes.

    Mass leaves an open side where the drift carries it out. So it does a wall that absorbs, where
    no noise crosses it. Elsewhere on that wall the density is zero, and `is_inside` is False.
    """

    def __init__(self, grid: Grid, t: Scalar) -> None:
        self._grid, sde, xp = grid, grid.sde, grid.sde.backend.xp
        found = sde.coefficients(xp.reshape(t, np.shape(t) + (1,) * sde.dim), grid.points)
        drift, diffusion, self.killing = (xp.where(xp.isfinite(v), v, 0) for v in found)
        drift = xp.clip(drift, -grid.top_speed, grid.top_speed)
        self._drift = [xp.array(drift[..., i]) for i in range(sde.dim)]
        is_full = diffusion.ndim > drift.ndim
        self._noise = [
            {j: diffusion[..., i, j] / grid.weights for j in range(sde.dim)}
            if is_full
            else {i: diffusion[..., i] / grid.weights}
            for i in range(sde.dim)
        ]
        nodes = grid.points.reshape(-1, sde.dim)
        self._forces = sde.pair_forces(t, nodes, nodes) if sde.interacts else None
        self._sides, self._outflows, self._absorbs = [], [], []
        self.is_inside: Array = np.ones(grid.shape, bool)
        for i, (axis, size) in enumerate(zip(grid.axes, grid.shape, strict=True)):
            shape = (size,) + (1,) * (sde.dim - 1 - i)
            low, high = (np.arange(size).reshape(shape) == end for end in (0, size - 1))
            outwards = xp.maximum((1.0 * high - low) * self._drift[i], 0)
            is_open = sde.walls.absorbs[:, i] | ~(grid.at_wall[:, i] | sde.walls.wraps[i])
            passes = is_open[0] & low | is_open[1] & high
            absorbs = sde.walls.absorbs[0, i] & low | sde.walls.absorbs[1, i] & high
            self._sides.append((low, high))
            self._outflows.append(outwards * passes / axis.weights.reshape(shape))
            self._absorbs.append(absorbs & ((self._noise[i][i] > 0) | (outwards == 0)))
            self.is_inside = self.is_inside & ~self._absorbs[-1]
        self._decay, self._has_holes = sum(self._outflows, self.killing), sde.walls.absorbs.any()

    def _gains(self, masses: Array, law: Array) -> Iterator[Array]:
        """Yields the change of the masses by the flux along each axis, under the pull of `law`."""
        grid, drift = self._grid, self._drift
        if self._forces is not None:
            column = law.reshape(*law.shape[: -len(drift)], 1, -1, 1)
            pull = (self._forces @ (column / column.sum(-2, keepdims=True)))[..., 0]
            drift = [own + pull[..., i, :].reshape(law.shape) for i, own in enumerate(drift)]
        for i, axis in enumerate(grid.axes):
            flux = drift[i] * masses
            for j, noise in self._noise[i].items():
                flux = flux - grid.weights * grid.along(j, grid.axes[j].derivative, noise * masses)
            yield grid.along(i, axis.derivative.T, flux)

    def __call__(self, masses: Array) -> Array:
        """Returns the rate at which the masses change."""
        masses = masses * self.is_inside if self._has_holes else masses
        change = sum(self._gains(masses, masses)) - self._decay * masses
        return change * self.is_inside if self._has_holes else change

    def exit_rates(self, masses: Array, law: Array) -> Array:
        """Returns the rate through each coordinate's low and high wall, along a last axis."""
        masses, grid, rates = masses * self.is_inside, self._grid, []
        for i, gains in enumerate(self._gains(masses, law)):
            lost = self._outflows[i] * masses + self._absorbs[i] * gains
            pairs = zip(self._sides[i], grid.sde.walls.absorbs[:, i], strict=True)
            rates += [grid.total(lost * (side & absorbs)) for side, absorbs in pairs]
        return grid.sde.backend.xp.stack(rates, -1)

    def matrix(self) -> Array:
        """Returns A such that a row m of flattened masses changes at the rate m A."""
        size, dim = self._grid.weights.size, self._grid.sde.dim
        change = self(self._grid.sde.backend.xp.eye(size).reshape(size, *self._grid.shape))
        return change.reshape(*change.shape[:-dim], size)
