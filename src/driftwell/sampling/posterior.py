"""`Posterior` is the result of `sample`."""

import re
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from driftwell.particles.loop import Run
from driftwell.sampling.flattening import label, named

if TYPE_CHECKING:
    from xarray import DataTree

# NetCDF refuses these in a name, and the slash too.
_UNSTORABLE = re.compile(r"^\W|[\x00-\x1f\x7f]|\s$")


@dataclass(frozen=True, repr=False, eq=False)
class Posterior(Run):
    """Holds particles that represent a target. `history` holds the kernel Stein discrepancy.

    Attributes:
        draws: the particles, shaped as the start or the model's sites, with a leading axis n.
        effective_size: the effective size of the draws they were picked from, or None for a flow.
    """

    draws: Any
    effective_size: float | None

    @property
    def ksd(self) -> float:
        """Gives the kernel Stein discrepancy of the particles, or of at most 256 of them."""
        return float(self.history[-1])

    def to_datatree(self) -> DataTree:
        """Returns the draws as one chain in the group "posterior", as ArviZ reads it."""
        import xarray

        variables: dict[str, Any] = {}
        for given, x in named(self.draws):
            name = _UNSTORABLE.sub("_", given.replace("/", "."))
            while name in (*variables, "chain", "draw"):
                name += "_"
            axes = (f"{name}_dim_{k}" for k in range(x.ndim - 1))
            variables[name] = ("chain", "draw", *axes), x[None]
        facts = {"inference_library": "driftwell", "status": self.status, "ksd": self.ksd}
        coordinates = {"chain": [0], "draw": np.arange(len(self.particles))}
        return xarray.DataTree.from_dict(
            {"posterior": xarray.Dataset(variables, coordinates, facts)}
        )

    def summary(self, most: int = 30) -> str:
        """Tabulates the first quantities' means, standard deviations and 90% intervals."""
        rows = [
            (label(name, index), x[:, *index])
            for name, x in named(self.draws)
            for index, _ in zip(np.ndindex(x.shape[1:]), range(most), strict=False)
        ][:most]
        width = max(len(name) for name, _ in rows)
        lines = [" " * width + "".join(f"{head:>12}" for head in ("mean", "sd", "5%", "95%"))]
        for name, x in rows:
            figures = x.mean(), x.std(), *np.quantile(x.astype(float), [0.05, 0.95])
            lines.append(f"{name:{width}}" + "".join(f"{figure:12.4g}" for figure in figures))
        return "\n".join(lines)
