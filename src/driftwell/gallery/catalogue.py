"""Lists every demo by name."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from driftwell.gallery.adaptation_demos import adaptation
from driftwell.gallery.demo_result import DemoResult
from driftwell.gallery.equation_demos import show_equation
from driftwell.gallery.imputation_demos import cancer, s_curve
from driftwell.gallery.particle_demos import clouds, estimators, samples
from driftwell.gallery.problems import CASES
from driftwell.gallery.steady_demos import decision, escape, oscillator

SOLVER_OPTIONS = ("tol", "max_time", "seed")


class Demo(NamedTuple):
    """Describes a demo. `show` runs it, and takes `progress` and any of `options`."""

    summary: str
    options: tuple[str, ...]
    show: Callable[..., DemoResult]


def _demo(source: Callable[..., Any]) -> Demo:
    """Reads the summary and the options from a function that builds a case or runs a demo."""
    summary, names = source.__doc__ or "", inspect.signature(source).parameters
    if source in CASES:
        return Demo(summary, (*names, *SOLVER_OPTIONS), partial(show_equation, source))
    return Demo(summary, SOLVER_OPTIONS if "settings" in names else ("seed",), source)


OTHERS = escape, decision, oscillator, samples, clouds, estimators, s_curve, cancer, adaptation
DEMOS = {f.__name__: _demo(f) for f in (*CASES, *OTHERS)}
