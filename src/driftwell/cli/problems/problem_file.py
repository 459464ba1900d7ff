"""Reads a problem file. docs/problem-files.md describes it."""

import re
import tomllib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from driftwell.cli.problems.equation_tables import EQUATIONS
from driftwell.cli.problems.file_model import FileModel
from driftwell.cli.problems.law_tables import read_domain, read_initial
from driftwell.cli.problems.scope import Scope
from driftwell.cli.problems.statement import statement_of
from driftwell.cli.problems.toml_table import Table, kind_of
from driftwell.core import checks
from driftwell.core.arrays import Floats
from driftwell.core.files import require_input
from driftwell.equations.base import Equation
from driftwell.grid.method import Grid
from driftwell.matching.coupling_flow import CouplingFlow
from driftwell.matching.neural_density import NeuralDensity
from driftwell.matching.neural_ode import NeuralODE
from driftwell.report.problem import Problem, Statement
from driftwell.solving.choice import Automatic

LARGEST_FILE = 2**20
MOST_TIMES, MOST_SAMPLE_VALUES = 1_001, 50_000_000
COMMON_KEYS = ("title", "equation", "variables", "parameters", "t1", "breakpoints")
COMMON_TABLES = ("initial", "domain", "solver", "output", "fit")
METHODS = {
    "automatic": Automatic,
    "grid": Grid,
    "neural_ode": NeuralODE,
    "neural_density": NeuralDensity,
    "coupling_flow": CouplingFlow,
}


@dataclass(frozen=True)
class Job:
    """Holds a problem, the `settings` for `solve`, and the times and number of draws to write.

    `model` gives the equation for other values of the parameters, and `statement` is the problem
    as mathematics.
    """

    title: str
    source: str
    names: list[str]
    equation: Equation
    settings: dict[str, Any]
    times: Floats
    samples: int
    states_t1: bool
    model: FileModel
    statement: Statement = field(default_factory=dict)

    @property
    def problem(self) -> Problem:
        return Problem(self.title, self.statement, self.source)


def read_problem(path: Path, needs_t1: bool = True) -> Job:
    require_input(path, "problem file", LARGEST_FILE)
    try:
        source = path.read_text(encoding="utf-8-sig")
        return _job(source, tomllib.loads(source), path, needs_t1)
    except UnicodeDecodeError as error:
        raise ValueError(f"{path} is not UTF-8 text: save it as UTF-8") from error
    except tomllib.TOMLDecodeError as error:
        raise ValueError(f"{path} is not valid TOML: {error}{_hint(source, error)}") from error
    except RecursionError as error:
        raise ValueError(f"{path} is nested too deeply") from error
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from error


def _hint(source: str, error: tomllib.TOMLDecodeError) -> str:
    """Shows the line at fault, with look-alikes such as a no-break space spelt out."""
    place = re.search(r"at line (\d+)", str(error))
    line = source.split("\n")[int(place[1]) - 1] if place else source.rpartition("\n")[2]
    return f" in {line!a:.80}" + ". Formulas go in plain quotes" * ("=" in line and '"' not in line)


def _job(source: str, content: dict[str, Any], path: Path, needs_t1: bool) -> Job:
    if not content:
        raise ValueError("it is empty")
    kind = kind_of("equation", content, EQUATIONS, "fokker_planck")
    keys, build = EQUATIONS[kind]
    top = Table("", content, (*COMMON_KEYS, *COMMON_TABLES, *keys))
    scope = Scope(top.get("variables"), top.get("parameters", {}))
    settings = _settings(top.get("solver", {}), scope)
    t1 = checks.positive("t1", scope.number("t1", top.get("t1") if needs_t1 or "t1" in top else 1))
    times, samples = _output(top.get("output", {}), scope, t1)

    def equation_in(scope: Scope) -> Equation:
        domain = read_domain(top.get("domain"), scope) if "domain" in top else None
        initial = read_initial(top.get("initial"), scope)
        jumps = _breakpoints(top.get("breakpoints"), scope) if "breakpoints" in top else None
        return build(top, scope, initial=initial, t1=t1, domain=domain, breakpoints=jumps)

    equation, model = equation_in(scope), FileModel(top.get("fit", {}), scope, equation_in)
    title, names = str(top.get("title", path.stem)), scope.variables
    run = settings, times, samples, "t1" in top
    statement = statement_of(kind, top, scope, equation.domain)
    return Job(title, source, names, equation, *run, model, statement)


def _breakpoints(times: object, scope: Scope) -> list[float]:
    if not isinstance(times, list):
        raise ValueError(f"breakpoints must be a list of times, found {times!r:.60}")
    return [scope.number(f"breakpoints[{index}]", time) for index, time in enumerate(times)]


def _settings(content: object, scope: Scope) -> dict[str, Any]:
    counts, amounts = ("max_steps", "seed"), ("tol", "max_time")
    solver = Table("solver", content, ("method", *counts, *amounts))
    return {
        "method": METHODS[kind_of("solver.method", content, METHODS, "automatic")](),
        **{key: scope.count(solver.path(key), solver.get(key)) for key in counts if key in solver},
        **{k: scope.number(solver.path(k), solver.get(k)) for k in amounts if k in solver},
    }


def _output(content: object, scope: Scope, t1: float) -> tuple[Floats, int]:
    output = Table("output", content, ("times", "samples"))
    given = output.get("times", 21)
    if isinstance(given, list):
        times = scope.numbers("output.times", given)
        is_list = times.ndim == 1 and 0 < len(times) <= MOST_TIMES
        if not is_list or times.min() < 0 or times.max() > t1:
            raise ValueError(f"output.times must list 1 to {MOST_TIMES:,} times in [0, {t1:g}]")
    else:
        count = checks.count("output.times", scope.count("output.times", given), 2, MOST_TIMES)
        times = np.linspace(0, t1, count)
    most = MOST_SAMPLE_VALUES // (len(times) * len(scope.variables))
    samples = scope.count("output.samples", output.get("samples", min(1_000, most)))
    return times, checks.count("output.samples", samples, 0, most)
