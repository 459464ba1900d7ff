"""Reads a problem file's [initial] and [domain] tables."""

import re
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np

from driftwell.cli.problems.scope import Scope
from driftwell.cli.problems.toml_table import Table, kind_of
from driftwell.core import checks
from driftwell.core.arrays import Floats
from driftwell.core.parametric import DeferredCall, is_traced
from driftwell.distributions.base import Gaussian, GaussianMixture
from driftwell.distributions.domains import Box, Domain, Periodic
from driftwell.distributions.formula_law import Density
from driftwell.distributions.product import Product
from driftwell.distributions.rough_laws import Barenblatt, Empirical, PointMass, Uniform
from driftwell.tracing.traced import Traced

GAUSSIAN_KEYS = ("mean", "sd", "variance", "cov")
IMPLIED_KINDS = {
    "log_density": "density",
    "at": "point",
    "low": "uniform",
    "points": "samples",
    "parts": "mixture",
}
# These are NumPyro's classes, each with the keys that are its arguments.
NAMED_LAWS = {
    "LogNormal": ("mu", "sigma"),
    "Gamma": ("shape", "rate"),
    "Exponential": ("rate",),
    "Beta": ("a", "b"),
    "Logistic": ("centre", "scale"),
    "StudentT": ("df", "centre", "scale"),
}


def read_initial(content: object, scope: Scope, where: str = "initial") -> Any:
    if isinstance(content, dict) and is_by_variable(content, scope):
        entries = zip(scope.by_variable(where, content).items(), scope.variables, strict=True)
        return Product(
            *(read_initial(own, scope.of_one(name), key) for (key, own), name in entries)
        )
    kind, table = start_table(content, where)
    return STARTS[kind][1](table, scope)


def start_table(content: object, where: str) -> tuple[str, Table]:
    """Returns the kind of a start, and its keys."""
    given = {key.lower() for key in content} if isinstance(content, dict) else set()
    implied = next((kind for key, kind in IMPLIED_KINDS.items() if key in given), "gaussian")
    kind = kind_of(f"{where}.kind", content, STARTS, implied)
    return kind, Table(where, content, ("kind", *STARTS[kind][0]))


def is_by_variable(content: dict, scope: Scope) -> bool:
    """Tells tables such as [initial.x] from keys such as mean, which may be tables too."""
    variables = set(scope.variables)
    tables = {
        k: table for k, table in content.items() if k in variables and isinstance(table, dict)
    }
    # A variable may be named like a key, and that key's table would hold nothing but variables.
    return any(k.lower() not in ALL_KEYS or set(table) - variables for k, table in tables.items())


def domain_table(content: object) -> tuple[str, Table]:
    """Returns the kind of a domain, and its keys."""
    kind = kind_of("domain.kind", content, ("box", "periodic", "reflecting", "absorbing"), "box")
    walls = () if kind == "periodic" else ("walls",)
    return kind, Table("domain", content, ("kind", "low", "high", *walls))


def read_domain(content: object, scope: Scope) -> Domain:
    kind, table = domain_table(content)
    low, high = (
        _bound(table, scope, key, far) for key, far in (("low", -np.inf), ("high", np.inf))
    )
    if kind == "periodic":
        return Periodic(low, high)
    walls = table.get("walls", "no_flux" if kind == "box" else kind)
    if isinstance(walls, dict):
        walls = list(scope.by_variable("domain.walls", walls, "no_flux").values())
    return Box(low, high, jax.tree.map(lambda word: re.sub("[- ]", "_", str(word).lower()), walls))


def _bound(table: Table, scope: Scope, key: str, far: float) -> Any:
    """With one variable, a formula may use t."""
    where, source = table.path(key), table.get(key, far)
    if len(scope.variables) == 1 and len(leaves := jax.tree.leaves(source)) == 1:
        motion = scope.function(where, source, ("t",))
        if isinstance(leaves[0], str) and Traced(where, motion, t=()).reads("t"):
            return motion
    return scope.vector(where, source, far)


def _vector(table: Table, scope: Scope, key: str, positive: bool = False) -> Floats:
    values = scope.vector(table.path(key), table.get(key))
    if positive:
        checks.positive(table.path(key), values.min())
    return values


def _gaussian(table: Table, scope: Scope) -> Gaussian:
    key = table.one_of(*GAUSSIAN_KEYS[1:])
    if key == "cov":
        cov = scope.numbers(table.path(key), table.get(key))
    else:
        cov = _vector(table, scope, key)
        if not is_traced(cov) and (cov < 0).any():
            raise ValueError(f"{table.path(key)} must be positive or zero, found {cov.min():g}")
        cov = cov ** (2 if key == "sd" else 1)
    return Gaussian(_vector(table, scope, "mean"), cov)


def mixture_tables(table: Table) -> list[Table]:
    entries = table.get("parts")
    if not isinstance(entries, list) or not entries:
        raise ValueError("initial.parts must be a list of tables: write each as [[initial.parts]]")
    return [
        Table(f"initial.parts[{index}]", entry, ("weight", *GAUSSIAN_KEYS))
        for index, entry in enumerate(entries)
    ]


def _mixture(table: Table, scope: Scope) -> GaussianMixture:
    tables = mixture_tables(table)
    weights = [scope.number(t.path("weight"), t.get("weight", 1 / len(tables))) for t in tables]
    means, covs = zip(*(_moments(_gaussian(part, scope)) for part in tables), strict=True)
    return GaussianMixture(weights, list(means), list(covs))


def _moments(law: Gaussian | DeferredCall) -> tuple[Floats, Floats]:
    """Returns the mean and the covariance matrix. A law with traced numbers only lists them."""
    mean, cov = law.args if isinstance(law, DeferredCall) else (law.mean, law.cov)
    return mean, cov if cov.ndim == 2 else cov * np.eye(len(mean))


def _uniform(table: Table, scope: Scope) -> Uniform:
    return Uniform(_vector(table, scope, "low"), _vector(table, scope, "high"))


def _samples(table: Table, scope: Scope) -> Empirical:
    if not isinstance(table.get("points"), list):
        raise ValueError("initial.points must be a list, such as [[0, 1], [2, 3]]: no file is read")
    start = Empirical(scope.numbers("initial.points", table.get("points")))
    if not isinstance(start, DeferredCall) and start.dim != len(scope.variables):
        raise ValueError(
            f"initial.points must have {len(scope.variables)} numbers a row, found {start.dim}"
        )
    return start


def _barenblatt(table: Table, scope: Scope) -> Barenblatt:
    m, age = (scope.number(table.path(key), table.get(key)) for key in ("m", "age"))
    centre = scope.vector("initial.centre", table.get("centre", 0))
    return Barenblatt(m, len(centre), age, centre)


def _density(table: Table, scope: Scope) -> Density:
    formula = scope.function(table.path("log_density"), table.get("log_density"), [scope.variables])
    return Density(formula, _vector(table, scope, "around"))


def _named(name: str, table: Table, scope: Scope) -> Any:
    from numpyro import distributions  # slow to import

    arguments = (_vector(table, scope, k, k not in ("mu", "centre")) for k in NAMED_LAWS[name])
    return getattr(distributions, name)(*arguments)


STARTS: dict[str, tuple[tuple[str, ...], Callable[[Table, Scope], Any]]] = {
    "gaussian": (GAUSSIAN_KEYS, _gaussian),
    "mixture": (("parts",), _mixture),
    "point": (("at",), lambda table, scope: PointMass(_vector(table, scope, "at"))),
    "uniform": (("low", "high"), _uniform),
    "samples": (("points",), _samples),
    "density": (("log_density", "around"), _density),
    "barenblatt": (("m", "age", "centre"), _barenblatt),
    **{name.lower(): (keys, partial(_named, name)) for name, keys in NAMED_LAWS.items()},
}
ALL_KEYS = {key for keys, _ in STARTS.values() for key in keys}
