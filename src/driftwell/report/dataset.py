"""Turns a solution into labelled arrays."""

import xarray

from driftwell.core.arrays import Floats, Seed
from driftwell.report.interface import SolutionLike


def to_dataset(solution: SolutionLike, times: Floats, n: int, seed: Seed) -> xarray.Dataset:
    means, covs = solution.moments(times)
    names = list(solution.names)
    variables = {
        "means": (("time", "coordinate"), means),
        "covariances": (("time", "coordinate", "other"), covs),
        "samples": (("time", "draw", "coordinate"), solution.trajectories(times, n, seed)),
        **{name: (("time",), values) for name, values in solution.error.at(times).items()},
    }
    coordinates = {"time": times, "coordinate": names, "other": names}
    return xarray.Dataset(variables, coordinates, {"status": solution.status})
