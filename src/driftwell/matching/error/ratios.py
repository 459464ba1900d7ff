"""KL divergences from estimates of log(q / p) at draws of q."""

import numpy as np

from driftwell.core.arrays import Floats

# An estimate's upper limit lies this many standard errors above it.
CONFIDENCE = 2.0
# A path counts for at most exp of this times the mean, or one of them could swamp the rest.
HEAVIEST_PATH = 3.0
# No error counts as more nats than this.
LARGEST_ERROR = 20.0


def divergence(log_ratios: Floats) -> Floats:
    """Returns values that are never negative, whose mean is KL(q, p) if the ratios are exact."""
    return np.maximum(np.expm1(-log_ratios) + log_ratios, 0)


def paired_divergence(log_ratios: Floats) -> Floats:
    """Takes two estimates (2, n) with independent noise, which their product is free of."""
    return (np.sign(log_ratios) * np.sqrt(divergence(log_ratios))).prod(0)
