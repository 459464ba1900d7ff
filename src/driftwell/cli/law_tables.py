"""A problem file's [initial] table."""

from typing import Any

from driftwell.cli.scope import Scope
from driftwell.cli.tables import Table, kind_of
from driftwell.core.distributions import Distribution, Gaussian

SPREADS = ("sd", "variance", "cov")


def read_initial(content: Any, scope: Scope) -> Distribution:
    kind_of("initial.kind", content, ("gaussian",), "gaussian")
    return _gaussian(Table("initial", content, ("kind", "mean", *SPREADS)), scope)


def _gaussian(table: Table, scope: Scope) -> Gaussian:
    key = table.one_of(*SPREADS)
    spread = (scope.numbers if key == "cov" else scope.vector)(table.path(key), table.get(key))
    if key != "cov" and (spread <= 0).any():
        raise ValueError(f"{table.path(key)} must be positive, found {spread.min():g}")
    return Gaussian(
        scope.vector(table.path("mean"), table.get("mean")), spread ** (2 if key == "sd" else 1)
    )
