"""Turns whatever a user passes as a start into a `Distribution`."""

import sys
from typing import Any

from driftwell.core.parametric import start_reader
from driftwell.distributions.base import Distribution
from driftwell.distributions.numpyro_law import from_numpyro
from driftwell.distributions.scipy_law import from_scipy


def as_distribution(initial: Any) -> Distribution:
    if read := start_reader():
        return read(initial)
    if isinstance(initial, Distribution):
        return initial
    if hasattr(initial, "as_start"):
        return initial.as_start()
    # Whoever holds a NumPyro distribution has imported NumPyro. Nobody else should wait for that.
    numpyro = sys.modules.get("numpyro.distributions")
    if numpyro and isinstance(initial, numpyro.Distribution):
        return from_numpyro(initial)
    if type(initial).__module__.startswith("scipy.stats"):
        return from_scipy(initial)
    raise ValueError(
        f"initial must be a distribution, dw.Gaussian or the like, found {initial!r:.80}"
    )
