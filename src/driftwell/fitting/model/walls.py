"""A domain whose bounds may depend on the parameters."""

from collections.abc import Callable
from functools import cached_property
from types import ModuleType
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

from driftwell.core.arrays import Array, Floats, namespace
from driftwell.core.parametric import DeferredCall, is_traced, parametric
from driftwell.core.pytrees import Compilable
from driftwell.distributions.domains import Domain, mirrored, whole_space, wrapped
from driftwell.equations.moving_walls import WallMotion

# A real domain checks the arguments, with this in place of each traced bound.
FAR = 1e300


class Walls(Compilable):
    """`bounds` has shape (2, d), and `kinds` names each of its sides, as in `Domain.boundaries`."""

    numbers, structure = ("bounds",), ("kinds",)

    def __init__(self, bounds: Array, kinds: NDArray[np.str_]) -> None:
        self.bounds, self.kinds = bounds, tuple(map(tuple, kinds.tolist()))

    def opened_where_infinite(self, example: Floats) -> Self:
        """Reads from bounds that are known numbers which sides are no boundary at all."""
        return type(self)(self.bounds, np.where(np.isinf(example), "open", self.kinds))

    @property
    def _xp(self) -> ModuleType:
        return namespace(self.bounds)

    @cached_property
    def is_wall(self) -> NDArray[np.bool_]:
        return np.isin(self.kinds, ("no_flux", "absorbing"))

    @cached_property
    def absorbs(self) -> NDArray[np.bool_]:
        return np.isin(self.kinds, "absorbing")

    @cached_property
    def wraps(self) -> NDArray[np.bool_]:
        return np.isin(self.kinds[0], "periodic")

    @property
    def has_walls(self) -> bool:
        return bool(self.is_wall.any())

    @property
    def limits(self) -> Array:
        """The bound where a side is a wall, and infinity elsewhere."""
        return self._xp.where(self.is_wall, self.bounds, np.array([[-np.inf], [np.inf]]))

    @property
    def period(self) -> Array:
        return self._xp.where(self.wraps, self.bounds[1] - self.bounds[0], 1.0)

    def contains(self, x: Array) -> Array:
        return ((x >= self.limits[0]) & (x <= self.limits[1])).all(-1)

    def reflect(self, x: Array, xp: ModuleType | None = None) -> Array:
        return mirrored(x, self.limits, xp or self._xp) if self.has_walls else x

    def wrap(self, x: Array) -> Array:
        if not self.wraps.any():
            return x
        return wrapped(x, self.wraps, jnp.where(self.wraps, self.bounds[0], 0), self.period, jnp)


def read_walls(given: Any, dim: int) -> tuple[Walls, WallMotion | None]:
    """Returns a domain's walls where they are at time 0, and their motion if they have any."""
    if isinstance(given, DeferredCall) and issubclass(given.kind, Domain):
        sides, checked = _checked(given.kind, *given.args, **given.kwargs)
    elif given is None or isinstance(given, Domain):
        checked = given or whole_space(dim)
        sides = [checked.low, checked.high]
    else:
        raise ValueError(f"domain must be a dw.Box or a dw.Periodic, found {given!r:.80}")
    with parametric(None):
        domain = checked.in_dimension(dim)
    bounds = [
        known
        if motion or not is_traced(sides)
        else jnp.broadcast_to(jnp.asarray(side, float), (dim,))
        for side, known, motion in zip(
            sides, (domain.low, domain.high), checked.motions, strict=True
        )
    ]
    if not any(checked.motions):
        return Walls(jnp.stack(bounds), domain.boundaries), None
    if dim > 1 or domain.is_periodic:
        raise ValueError("a wall can move only in one dimension, and not on a circle")
    motion = WallMotion(checked.motions, [bound[0] for bound in bounds])
    return Walls(motion.bounds(0.0)[:, None], domain.boundaries), motion


def _checked(
    kind: Callable[..., Domain], /, low: Any, high: Any, *args: Any, **kwargs: Any
) -> tuple[list[Any], Domain]:
    def placeholder(side: Any, far: float) -> Any:
        """Both sides are replaced, since a traced array may hide an infinite entry."""
        return jax.tree.map(lambda v: v if callable(v) else np.full(np.shape(v), far), side)

    ends = (
        (placeholder(low, -FAR), placeholder(high, FAR)) if is_traced([low, high]) else (low, high)
    )
    with parametric(None):
        return [low, high], kind(*ends, *args, **kwargs)
