"""A window that is trained, with all that queries and further sweeps need, and its stored form."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from driftwell.core.arrays import Array, Floats, stack, take
from driftwell.core.storage import Arrays, packed, unpacked
from driftwell.distributions.domains import Domain
from driftwell.distributions.tempering import Proposal
from driftwell.matching.density.frame import DensityFrame
from driftwell.matching.density.network import Perceptron
from driftwell.matching.density.velocity_fit import VelocityFit
from driftwell.matching.density.well_features import WellFeatures
from driftwell.matching.density.window import DensityWindow


class Record(NamedTuple):
    """How a window was trained.

    Attributes:
        path_divergence: the error that it added, as `Check` gives it.
        steps, reach: how its paths were simulated, as in `Stepping`.
    """

    rounds: int
    path_divergence: float
    steps: np.int64
    reach: Array


class TrainedWindow(NamedTuple):
    """A window, points in z that show where its law lies, and a fit that is made on demand."""

    window: DensityWindow
    anchors: Array
    record: Record
    velocity_fit: Callable[[], VelocityFit]

    def proposal(self, s: float) -> Proposal:
        """Returns a mixture that is near the law at the local time s."""
        x, wells = self.window.to_x(s, self.anchors), self.window.wells
        return Proposal(self.window.domain, x, wells.basins(x) if wells else None)


def packed_windows(windows: tuple[TrainedWindow, ...]) -> Arrays:
    """docs/formats.md describes these arrays."""
    parts: dict[str, list[Any]] = {
        "frame": [each.window.frame for each in windows],
        "network": [each.window.network for each in windows],
        "record": [each.record for each in windows],
        "drift": [each.velocity_fit() for each in windows],
    }
    if windows[0].window.wells:
        parts["wells"] = [each.window.wells for each in windows]
    arrays = {"anchors": np.array([each.anchors for each in windows])}
    for name, trees in parts.items():
        whole = stack(trees)
        arrays |= packed(name, whole, whole._fields)
    return arrays


def unpacked_windows(arrays: Arrays, times: Floats, domain: Domain) -> tuple[TrainedWindow, ...]:
    frames = DensityFrame(**unpacked("frame", arrays))
    networks = Perceptron(**unpacked("network", arrays))
    records, fits = Record(**unpacked("record", arrays)), VelocityFit(**unpacked("drift", arrays))
    wells = WellFeatures(**stored) if (stored := unpacked("wells", arrays)) else None
    return tuple(
        TrainedWindow(
            DensityWindow(times[k], times[k + 1], domain, *take((frames, networks, wells), k)),
            arrays["anchors"][k],
            take(records, k),
            partial(take, fits, k),
        )
        for k in range(len(times) - 1)
    )
