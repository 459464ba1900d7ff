"""A mixture of components approximates the whole target, and guides the Markov chains."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from driftwell.core.arrays import Floats, Rng
from driftwell.sampling.approximation.component import Component, Placement, fitted_component

# These shares of the draws come from a component that is so much wider, to cover heavy tails.
WIDTH_SHARES, WIDTHS = np.array([0.86, 0.11, 0.03]), np.array([1.0, 1.8, 4.0])
# A component is refitted to at least the first number of draws, and at most the second. They hold
# little more than the third number of values.
LEAST_DRAWS, MOST_DRAWS, MOST_VALUES = 100, 4_096, 10**6


class Mixture:
    """Draws from its components, and tells which of them a point is likely to come from."""

    def __init__(self, components: list[Component]) -> None:
        self.components, self.dim = components, len(components[0].mean)
        log_masses = np.array([component.log_mass for component in components])
        masses = np.exp(log_masses - log_masses.max())
        self._masses = masses / masses.sum()
        # A floor lets an underrated component recover.
        self._weights = 0.8 * self._masses + 0.2 / len(masses)

    def draw(self, n: int, rng: Rng) -> Floats:
        """Returns draws from the components themselves, in proportion to their masses."""
        labels = rng.choice(len(self.components), n, p=self._masses)
        return self.place(labels, rng.standard_normal((n, self.dim))).x

    def proposals(self, n: int, rng: Rng, is_wide: bool = True) -> Floats:
        """Returns draws from the law of `log_shares`, or without its wider parts."""
        z = rng.standard_normal((n, self.dim))
        if is_wide:
            z *= rng.choice(WIDTHS, (n, 1), p=WIDTH_SHARES)
        return self.place(rng.choice(len(self.components), n, p=self._weights), z).x

    def log_shares(self, x: Floats) -> tuple[Floats, Floats]:
        """Returns the logs of each component's share (k, n) and of the mixture's density (n,)."""
        standard = (component.standardise(x) for component in self.components)
        squares, log_volumes = np.stack([(np.vecdot(z, z), v) for z, v in standard], axis=1)
        heights = np.log(WIDTH_SHARES) - self.dim * np.log(WIDTHS)
        logs = _log_sum(heights[:, None, None] - squares / (2 * WIDTHS**2)[:, None, None])
        logs += np.log(self._weights)[:, None] - log_volumes
        total = _log_sum(logs)
        return logs - total, total

    def place(self, labels: np.ndarray, z: Floats) -> Placement:
        """Places each row of z with the component that its label names."""
        if len(self.components) == 1:
            return self.components[0].place(z)
        x, log_volume, score_maps = np.empty_like(z), np.empty(len(z)), []
        for component, rows in self._groups(labels):
            x[rows], log_volume[rows], score_map = component.place(z[rows])
            score_maps.append((rows, score_map))

        def whiten_score(score: Floats) -> Floats:
            result = np.empty_like(score)
            for rows, score_map in score_maps:
                result[rows] = score_map(score[rows])
            return result

        return Placement(x, log_volume, whiten_score)

    def standardise(self, labels: np.ndarray, x: Floats) -> Floats:
        z = np.empty_like(x)
        for component, rows in self._groups(labels):
            z[rows] = component.standardise(x[rows])[0]
        return z

    def refitted(self, x: Floats, scores: Floats, has_edge: bool, rng: Rng) -> Mixture:
        """Fits each component to its share of the draws x (n, d), whose scores are given."""
        most = min(MOST_DRAWS, MOST_VALUES // self.dim + self.dim)
        labels, components = np.zeros(len(x), int), []
        if len(self.components) > 1:
            labels = drawn_labels(self.log_shares(x)[0], rng)
        for label, component in enumerate(self.components):
            own = np.flatnonzero(labels == label)
            rows, log_mass = rng.permutation(own)[:most], np.log(len(own) + 1)
            if len(np.unique(x[rows, 0])) < LEAST_DRAWS:
                components.append(replace(component, log_mass=log_mass))
            else:
                components.append(fitted_component(x[rows], scores[rows], log_mass, has_edge))
        return Mixture(components)

    def _groups(self, labels: np.ndarray) -> Iterator[tuple[Component, np.ndarray]]:
        return ((self.components[k], np.flatnonzero(labels == k)) for k in np.unique(labels))


def drawn_labels(log_shares: Floats, rng: Rng) -> np.ndarray:
    return (log_shares + rng.gumbel(size=log_shares.shape)).argmax(0)


def _log_sum(logs: Floats) -> Floats:
    """Computes `np.logaddexp.reduce` over the first axis, several times faster."""
    top = logs.max(0)
    return top + np.log(np.exp(np.maximum(logs - top, -40)).sum(0))
