"""Every demo by name."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from driftwell.gallery.equation_demos import show_equation
from driftwell.gallery.problems import CASES
from driftwell.gallery.showing import Showing


class Demo(NamedTuple):
    """`show` takes `progress`, and any of `options`."""

    summary: str
    options: tuple[str, ...]
    show: Callable[..., Showing]


def _entry(source: Callable[..., Any], show: Callable[..., Showing], *options: str) -> Demo:
    summary = (source.__doc__ or "").partition("\n")[0]
    return Demo(summary, (*inspect.signature(source).parameters, *options), show)


DEMOS = {
    build.__name__: _entry(build, partial(show_equation, build), "tol", "max_time", "seed")
    for build in CASES
}
