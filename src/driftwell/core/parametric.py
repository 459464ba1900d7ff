"""Lets a model build its equation from parameters that JAX is tracing.

Starts and domains compute in NumPy, and equations check their values, which traced numbers do not
allow. So while a model is traced, the former only keep their arguments, and the latter wait.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from numbers import Number
from typing import Any

import jax
import numpy as np

Lists = list | tuple
StartReader = Callable[[Any], Any]
_START_READER: ContextVar[StartReader | None] = ContextVar("start_reader", default=None)


@contextmanager
def parametric(read_start: StartReader | None) -> Iterator[None]:
    """Allows traced parameters in this block, where `read_start` converts each start.

    With None, the block is an ordinary one again.
    """
    token = _START_READER.set(read_start)
    try:
        yield
    finally:
        _START_READER.reset(token)


def start_reader() -> StartReader | None:
    return _START_READER.get()


def is_parametric() -> bool:
    return start_reader() is not None


def is_traced(value: Any) -> bool:
    """Tells whether a number, or any number in nested lists, is one that JAX is tracing."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(value))


@dataclass(frozen=True)
class DeferredCall:
    """A class, and the arguments with which a model has called it."""

    kind: type
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


class Deferrable:
    """While a model is traced, a call with more than plain numbers gives a `DeferredCall`."""

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        if is_parametric():
            leaves = jax.tree.leaves([*args, *kwargs.values()], lambda v: not isinstance(v, Lists))
            if not all(isinstance(leaf, Number | str | np.ndarray) for leaf in leaves):
                return DeferredCall(cls, args, kwargs)
        return super().__new__(cls)
