"""The local-linear field as an energy term of the solver."""

import numpy as np
import pytest
from scipy import stats

import driftwell as dw


@pytest.mark.slow
def test_a_divergence_flows_as_its_langevin_equation_does():
    """KL from N(1, 1) is an Ornstein-Uhlenbeck process. The weight doubles its pace."""
    target = stats.norm(1, 1).ppf((np.arange(4_000) + 0.5) / 4_000)
    energy = dw.Divergence(target, weight=lambda t: 2.0)
    solution = dw.solve(dw.GradientFlow(energy, dw.Gaussian(0, 1), 0.5), tol=0.02, progress=False)
    (mean,), (cov,) = solution.moments(0.5)
    # The kernel's ridge slows the flow by a few percent.
    assert (mean.item(), cov.item()) == pytest.approx((1 - np.exp(-1), 1), abs=0.05)
    assert solution.error.kl_bound is None


def test_samples_of_another_dimension_are_refused():
    with pytest.raises(ValueError, match="must have 1 columns"):
        dw.GradientFlow(dw.Divergence(np.eye(9)[:, :2]), dw.Gaussian(0, 1), 1)
