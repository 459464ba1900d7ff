"""Pools the analyses of several completed tables by Rubin's rules."""

from collections.abc import Iterable
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
from scipy import stats

from driftwell.core import checks
from driftwell.core.arrays import Floats
from driftwell.estimators.tables.frames import printable


@dataclass(frozen=True, eq=False)
class PooledEstimates:
    """Holds what `pool` found, each in the shape of one table's estimates.

    `pooled[name]` or `pooled[index]` gives the same for one parameter.

    Attributes:
        estimate: the mean of the tables' estimates.
        standard_error: its standard error, by Rubin's rules.
        df: Barnard and Rubin's degrees of freedom, for the interval and the p-value.
        missing_information: the fraction of the information that the gaps have cost.
        low: the lower end of the confidence interval, whose probability is `level`.
        high: its upper end.
        p_value: the two-sided p-value of a true value of zero.
        names: the parameters' names, if the estimates had any.
    """

    estimate: Floats
    standard_error: Floats
    df: Floats
    missing_information: Floats
    low: Floats
    high: Floats
    p_value: Floats
    level: float
    names: list[Any] | None

    def __getitem__(self, key: Any) -> PooledEstimates:
        if self.names is not None and key in self.names:
            key = self.names.index(key)
        elif isinstance(key, str):
            raise KeyError(f"{key!r} is not among the parameters {self.names!s:.300}")
        figures = {field.name: getattr(self, field.name)[key] for field in fields(self)[:-2]}
        return replace(self, names=None, **figures)

    def summary(self) -> str:
        """Lists each parameter on a line."""
        figures = np.array([np.ravel(getattr(self, field.name)) for field in fields(self)[:-2]])
        names = [printable(name) for name in self.names or range(figures.shape[1])]
        ends = (f"{50 + side * 50 * self.level:g}%" for side in (-1, 1))
        header = ["estimate", "std. error", "df", "missing", *ends, "p-value"]
        rows = [header, *([f"{value:.4g}" for value in row] for row in figures.T)]
        width = max(map(len, names))
        return "\n".join(
            f"{name:{width}}" + "".join(f"{cell:>12}" for cell in row)
            for name, row in zip(["", *names], rows, strict=True)
        )


def pool(
    estimates: Iterable[Any],
    standard_errors: Iterable[Any] | None = None,
    *,
    df: float | None = None,
    level: float = 0.95,
) -> PooledEstimates:
    """Pools one analysis of each table from `FlowImputer.sample` by Rubin's rules.

    The variance is the mean squared standard error, plus 1 + 1 / m times the variance between the
    m estimates. The degrees of freedom are those of Barnard and Rubin (1999).

    Args:
        estimates: for each table, a number, an array, a dict or a pandas series. Or for each table
            a fitted model with `params` and `bse`, as statsmodels gives.
        standard_errors: the same for the standard errors. Fitted models need none.
        df: the degrees of freedom of one analysis, such as rows minus coefficients. None takes the
            models' `df_resid`, or else infinity.
        level: the probability of the confidence intervals.
    """
    estimates = _one_a_table("estimates", estimates)
    if standard_errors is None:
        if not all(hasattr(fit, "params") and hasattr(fit, "bse") for fit in estimates):
            raise ValueError("give standard_errors, or fitted models with params and bse")
        if df is None:
            df = min(getattr(fit, "df_resid", np.inf) for fit in estimates)
        estimates, standard_errors = [f.params for f in estimates], [f.bse for f in estimates]
    df = np.inf if df is None or df == np.inf else checks.positive("df", df)
    if not 0 < checks.number("level", level) < 1:
        raise ValueError(f"level must lie between 0 and 1, found {level}")
    names = list(estimates[0].keys()) if _has_names(estimates[0]) else None
    values = _stacked("estimates", estimates, names)
    errors = _stacked("standard_errors", _one_a_table("standard_errors", standard_errors), names)
    if errors.shape != values.shape:
        raise ValueError(f"standard_errors must have shape {values.shape}, found {errors.shape}")
    if (errors <= 0).any():
        raise ValueError(f"standard_errors must be positive, found {errors.min()}")

    count, mean = len(values), values.mean(0)
    within, between = (errors**2).mean(0), (1 + 1 / count) * values.var(0, ddof=1)
    error, kept = np.sqrt(within + between), within / (within + between)
    observed = kept * df * (1 - 2 / (df + 3))
    with np.errstate(divide="ignore"):
        freedom = 1 / ((1 - kept) ** 2 / (count - 1) + 1 / observed)
    missing = 1 - kept * (1 - 2 / (freedom + 3))
    reach = error * stats.t.isf((1 - level) / 2, freedom)
    p_value = 2 * stats.t.sf(np.abs(mean) / error, freedom)
    interval = mean - reach, mean + reach
    return PooledEstimates(mean, error, freedom, missing, *interval, p_value, level, names)


def _one_a_table(name: str, given: Any) -> list[Any]:
    if hasattr(given, "columns"):
        raise ValueError(f"{name} must be a list with an entry for each table, not a data frame")
    if len(entries := list(given) if np.iterable(given) else [given]) < 2:
        raise ValueError(f"{name} must come from at least 2 tables, found {len(entries)}")
    return entries


def _has_names(entry: Any) -> bool:
    return hasattr(entry, "keys") and np.ndim(entry) < 2


def _stacked(name: str, entries: list[Any], names: list[Any] | None) -> Floats:
    """Stacks the tables' entries. Those with names are put in the order of `names`."""
    for index, entry in enumerate(entries):
        if names is not None and _has_names(entry):
            if odd := set(entry.keys()) ^ set(names):
                raise ValueError(f"{name} must name the same parameters, but differ in {odd}")
            entries[index] = [entry[key] for key in names]
    return checks.real_array(name, entries)
