"""The gallery's finite volumes, with the comparisons that tests make."""

import numpy as np
from scipy.interpolate import CubicSpline

from driftwell.gallery import references
from driftwell.gallery.references import LEAST_DENSITY


class FiniteVolumeLaw(references.FiniteVolumeLaw):
    def score(self, t, x):
        return CubicSpline(self.x, np.log(np.maximum(self.density(t), 1e-300)))(x, 1)

    def total_variation(self, solution, t):
        gap = solution.density(t, self.x[:, None]) - self.density(t)
        return np.abs(gap).sum() * self.width / 2

    def kl(self, solution, t):
        q, p = solution.density(t, self.x[:, None]), np.maximum(self.density(t), LEAST_DENSITY)
        return (q * np.log(np.maximum(q, 1e-300) / p) - q + p).sum() * self.width
