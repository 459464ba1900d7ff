"""What the plots need of a solution, so that they depend on no solver."""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from driftwell.core.arrays import Floats


class Evolution(Protocol):
    @property
    def names(self) -> tuple[str, ...]: ...
    @property
    def t0(self) -> float: ...
    @property
    def t1(self) -> float: ...
    @property
    def tol(self) -> float: ...
    @property
    def status(self) -> str: ...
    @property
    def error(self) -> Any: ...
    def trajectories(self, times: Any, n: int, seed: Any = 0) -> Floats: ...
    def moments(self, times: Any) -> tuple[Floats, Floats]: ...
    def density(self, t: float, x: Any) -> Floats: ...


def columns_of(
    names: tuple[str, ...], variables: Sequence[int | str] | None, most: int
) -> list[int]:
    """The indices of variables that are given by name or by number; by default the first few."""
    if variables is None:
        return list(range(min(most, len(names))))
    columns = []
    for variable in [variables] if isinstance(variables, int | str) else variables:
        if variable not in (*names, *range(len(names))):
            raise ValueError(
                f"variables must be among {names} or their indices, found {variable!r}"
            )
        columns.append(names.index(variable) if isinstance(variable, str) else variable)
    return columns


def visible_range(values: Floats) -> tuple[float, float]:
    """Nearly all values, but not so much of a heavy tail that the bulk is a line."""
    low, first, last, high = np.quantile(values, [0.0005, 0.02, 0.98, 0.9995])
    if last > first:
        low, high = max(low, first - (last - first) / 2), min(high, last + (last - first) / 2)
    return low - 0.04 * (high - low), high + 0.04 * (high - low)
