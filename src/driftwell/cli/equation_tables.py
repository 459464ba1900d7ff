"""The keys of a problem file that state each kind of equation."""

from collections.abc import Callable
from typing import Any

from driftwell.cli.scope import Scope
from driftwell.cli.tables import Table
from driftwell.equations.base import Equation
from driftwell.equations.fokker_planck import FokkerPlanck


def _fokker_planck(top: Table, scope: Scope, **common: Any) -> Equation:
    arguments = "t", scope.variables
    drift = scope.function("drift", top.get("drift"), arguments)
    return FokkerPlanck(
        drift, scope.function("diffusion", top.get("diffusion"), arguments, 0.0), **common
    )


EQUATIONS: dict[str, tuple[tuple[str, ...], Callable[..., Equation]]] = {
    "fokker_planck": (("drift", "diffusion"), _fokker_planck),
}
