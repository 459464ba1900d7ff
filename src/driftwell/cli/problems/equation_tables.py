"""Builds each kind of equation from the keys of a problem file."""

from collections.abc import Callable
from typing import Any

from driftwell.cli.problems.scope import Scope
from driftwell.cli.problems.toml_table import Table
from driftwell.core.arrays import Array
from driftwell.equations import gradient_flow as terms
from driftwell.equations.base import Equation
from driftwell.equations.continuity import Continuity, LocalLaw
from driftwell.equations.fokker_planck import FokkerPlanck
from driftwell.equations.porous_medium import PorousMedium


def _fokker_planck(top: Table, scope: Scope, **common: Any) -> Equation:
    arguments = "t", scope.variables
    drift = scope.function("drift", top.get("drift"), arguments)
    if "interaction" in top:
        pair = *arguments, [f"{name}_other" for name in scope.variables]
        common["interaction"] = scope.function("interaction", top.get("interaction"), pair, 0.0)
    if "killing" in top:
        common["killing"] = scope.function("killing", top.get("killing"), arguments)
    key = top.one_of("diffusion", "noise")
    spread = scope.function(key, top.get(key), arguments, 0.0)
    if key == "noise":
        calculus = str(top.get("calculus", "ito")).lower()
        return FokkerPlanck.from_sde(drift, spread, calculus=calculus, **common)
    if "calculus" in top:
        raise ValueError("calculus goes with noise: a diffusion is always read as Ito")
    return FokkerPlanck(drift, spread, **common)


def _porous_medium(top: Table, scope: Scope, **common: Any) -> Equation:
    drift = scope.function("drift", top.get("drift", {}), ("t", scope.variables), 0.0)
    return PorousMedium(scope.number("m", top.get("m")), drift=drift, **common)


def energy_table(top: Table) -> Table:
    return Table("energy", top.get("energy"), ("potential", "interaction", "entropy", "internal"))


def _gradient_flow(top: Table, scope: Scope, **common: Any) -> Equation:
    functions = {"potential": terms.Potential, "interaction": terms.Interaction}
    numbers = {"entropy": terms.Entropy, "internal": terms.InternalEnergy}
    table, energy = energy_table(top), terms.Energy()
    for key, term in functions.items():
        if key in table:
            energy += term(scope.function(table.path(key), table.get(key), [scope.variables]))
    for key, scaled in numbers.items():
        if key in table:
            energy += scaled(scope.number(table.path(key), table.get(key)))
    return terms.GradientFlow(energy, **common)


def _continuity(top: Table, scope: Scope, **common: Any) -> Equation:
    scores, means = ([f"{word}_{name}" for name in scope.variables] for word in ("score", "mean"))
    arguments = "t", scope.variables, "density", "log_density", scores, means
    formula = scope.function("velocity", top.get("velocity"), arguments)

    def velocity(t: Array, x: Array, law: LocalLaw) -> Array:
        return formula(t, x, law.density(x), law.log_density(x), law.score(x), law.samples.mean(0))

    return Continuity(velocity, **common)


EQUATIONS: dict[str, tuple[tuple[str, ...], Callable[..., Equation]]] = {
    "fokker_planck": (
        ("drift", "diffusion", "noise", "calculus", "interaction", "killing"),
        _fokker_planck,
    ),
    "porous_medium": (("m", "drift"), _porous_medium),
    "gradient_flow": (("energy",), _gradient_flow),
    "continuity": (("velocity",), _continuity),
}
