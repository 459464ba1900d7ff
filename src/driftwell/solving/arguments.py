"""Checks the arguments that the solving calls share."""

from collections.abc import Sequence

from driftwell.equations.base import Equation
from driftwell.equations.drift_diffusion import require_sde
from driftwell.grid.limits import MOST_DIMENSIONS
from driftwell.grid.method import Grid
from driftwell.solution.method import Method
from driftwell.solving.choice import Automatic


def require_equation(problem: object) -> None:
    if not isinstance(problem, Equation):
        raise ValueError(
            f"problem must be an equation such as dw.FokkerPlanck, found {problem!r:.80}"
        )


def checked_method(problem: Equation, method: Method | None) -> Method:
    """Only a grid can lose mass, or follow a wall."""
    method = Automatic() if method is None else method
    if not isinstance(method, Method):
        raise ValueError(f"method must be an instance such as dw.NeuralODE(), found {method!r:.80}")
    if problem.loses_mass or problem.moving_walls:
        kind = "a moving wall" if problem.moving_walls else "an absorbing wall"
        require_grid_size(problem, kind := "killing" if problem.killing else kind)
        if not isinstance(method, Grid | Automatic):
            raise ValueError(f"{kind} needs dw.Grid(), found {type(method).__name__}")
    return method


def require_grid_size(problem: Equation, purpose: str) -> None:
    require_sde(problem, purpose)
    if problem.dim > MOST_DIMENSIONS:
        raise ValueError(
            f"{purpose} needs a grid, which takes at most {MOST_DIMENSIONS} dimensions, found "
            f"{problem.dim}: reduce the model, or simulate its paths, with Diffrax for example"
        )


def checked_names(problem: Equation, names: Sequence[str] | None) -> tuple[str, ...]:
    names = tuple(map(str, [f"x{i}" for i in range(problem.dim)] if names is None else names))
    if len(set(names)) != problem.dim or len(names) != problem.dim:
        raise ValueError(f"names must be {problem.dim} different names, found {names}")
    return names


def require_autonomous(problem: Equation, purpose: str) -> None:
    if problem.depends_on_time or problem.moving_walls:
        what = "has no steady law, since it " * (purpose == "stationary")
        raise ValueError(
            f"the equation {what}depends on time, and {purpose} needs one that does not: use "
            "dw.solve" + ", whose result has exit_rate and exited" * problem.loses_mass
        )
