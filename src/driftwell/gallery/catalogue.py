"""Every demo by name."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from driftwell.gallery import particle_demos
from driftwell.gallery.demo_result import DemoResult
from driftwell.gallery.equation_demos import show_equation
from driftwell.gallery.problems import CASES

SOLVER_OPTIONS = ("tol", "max_time", "seed")


class Demo(NamedTuple):
    """`show` takes `progress`, and any of `options`."""

    summary: str
    options: tuple[str, ...]
    show: Callable[..., DemoResult]


def _summary(source: Callable[..., Any]) -> str:
    return (source.__doc__ or "").partition("\n")[0]


DEMOS = {
    build.__name__: Demo(
        _summary(build),
        (*inspect.signature(build).parameters, *SOLVER_OPTIONS),
        partial(show_equation, build),
    )
    for build in CASES
} | {
    show.__name__: Demo(_summary(show), options, show)
    for options, shows in (
        (SOLVER_OPTIONS, (particle_demos.samples, particle_demos.clouds)),
        (("seed",), (particle_demos.estimators, particle_demos.s_curve, particle_demos.adaptation)),
    )
    for show in shows
}
