"""Labels a posterior's arrays as ArviZ expects them."""

import re
from typing import TYPE_CHECKING, Any

import numpy as np

from driftwell.core.arrays import Floats
from driftwell.sampling.models.flattening import named
from driftwell.sampling.models.model import PlateNames

if TYPE_CHECKING:
    from xarray import DataTree

# NetCDF refuses these in a name, and the slash too.
_UNSTORABLE = re.compile(r"^\W|[\x00-\x1f\x7f]|\s$")
DRAW_AXES = "chain", "draw"


def datatree(groups: dict[str, Any], plates: PlateNames, facts: dict[str, Any]) -> DataTree:
    """Builds a tree from pytrees of arrays. All but "observed_data" lead with (chain, draw)."""
    import xarray

    arrays = {group: dict(named(tree)) for group, tree in groups.items()}
    names = _storable_names([name for group in arrays.values() for name in group], {*DRAW_AXES})
    # A plate may have the name of a site, and an axis may not.
    used = [name for axes in plates.values() for name in axes if name]
    axis_names = _storable_names(used, {*DRAW_AXES, *names.values()})

    def labelled(given: str, x: Floats, leading: tuple[str, ...]) -> tuple[tuple[str, ...], Floats]:
        count, known = x.ndim - len(leading), plates.get(given, ())
        # Data that are broadcast against their distribution have another shape than it has.
        known = known if len(known) >= count else (None,) * count
        own = (axis_names.get(known[k] or "", f"{names[given]}_dim_{k}") for k in range(count))
        return (*leading, *own), x

    datasets = {}
    for group, found in arrays.items():
        leading = () if group == "observed_data" else DRAW_AXES
        data = xarray.Dataset(
            {names[k]: labelled(k, x, leading) for k, x in found.items()}, attrs=facts
        )
        datasets[group] = data.assign_coords({k: np.arange(n) for k, n in data.sizes.items()})
    return xarray.DataTree.from_dict({group: data for group, data in datasets.items() if data})


def _storable_names(given: list[str], taken: set[str]) -> dict[str, str]:
    names: dict[str, str] = {}
    for original in dict.fromkeys(given):
        name = _UNSTORABLE.sub("_", original.replace("/", "."))
        while name in taken:
            name += "_"
        taken.add(names.setdefault(original, name))
    return names
