"""Defines f-divergences D_f[p, q] = E_q[f(p / q)], and the conjugates that fit their fields.

Particles of q descend D_f along the gradient of u = h(r), where r = p / q and h = r f' - f, with
the constant chosen so that h(1) = 0. That u maximises E_p[u] - E_q[c(u)], where c' is the inverse
of h (Liu et al., 2024).
"""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from driftwell.core import checks
from driftwell.core.arrays import Array, Floats, namespace, precise
from driftwell.tracing.traced import Traced

# This holds the first two derivatives of c.
Slopes = tuple[Array, Array]
# Larger log ratios mean that the samples do not overlap. There c goes on as a parabola.
MOST_LOG_RATIO = 6.0


@jax.tree_util.register_static
class FDivergence:
    """Defines the divergence E_q[f(p / q)] by a convex f of one ratio, written in `jax.numpy`.

    Wherever one is taken, so are the names "reverse_kl", "forward_kl", "pearson", "neyman",
    "hellinger" and "jensen_shannon".
    """

    is_quadratic = False

    def __init__(self, f: Callable[..., Any]) -> None:
        traced = Traced("f", f, r=()).expect(())
        slope = jax.grad(traced.__call__)
        r = np.exp(np.linspace(-MOST_LOG_RATIO, MOST_LOG_RATIO, 4801))
        with precise():
            table = jax.jit(jax.vmap(lambda r: (traced(r), slope(r), jax.grad(slope)(r))))(r)
        values, slopes, curvatures = np.array(table)
        if not (np.isfinite(table).all() and (curvatures > 0).all()):
            raise ValueError("f must be finite, smooth and strictly convex for r > 0")
        one = len(r) // 2
        # A term a + b r in f changes no field, and only adds a constant to the divergence.
        values, slopes = values - values[one] - slopes[one] * (r - 1), slopes - slopes[one]
        u = r * slopes - values
        c = np.r_[0, np.cumsum(np.diff(u) * (r[1:] + r[:-1]) / 2)]
        columns = r, 1 / (r * curvatures)
        self._define(
            lambda ratio: np.interp(ratio, r, values),
            lambda ratio: namespace(ratio).interp(ratio, r, u),
            lambda at: namespace(at).interp(at, u, c - c[one]),
            lambda at: tuple(namespace(at).interp(at, u, column) for column in columns),
        )

    def __repr__(self) -> str:
        return f"FDivergence(f(2)={self.f(np.array(2.0)):.6g})"

    def _define(
        self,
        f: Callable[[Floats], Floats],
        h: Callable[[Array], Array],
        c: Callable[[Array], Array],
        slopes: Callable[[Array], Any],
        ratios: tuple[float, float] = (np.exp(-MOST_LOG_RATIO), np.exp(MOST_LOG_RATIO)),
    ) -> None:
        self.f, self.h, self._c, self._slopes, self.ratios = f, h, c, slopes, ratios
        self._ends = h(np.array(ratios)).tolist()

    def clipped(self, u: Floats, log_ratio: float) -> Floats:
        """Clips u = h(r) to the values at which |log r| is at most `log_ratio`."""
        return u.clip(*np.asarray(self.h(np.exp([-log_ratio, log_ratio]))))

    def conjugate(self, u: Array) -> Array:
        """Returns c(u)."""
        inside = u if self.is_quadratic else u.clip(*self._ends)
        (ratio, curvature), past = self._slopes(inside), u - inside
        return self._c(inside) + past * (ratio + curvature * past / 2)

    def slopes(self, u: Array) -> Slopes:
        """Returns the density ratio c'(u), and c''(u)."""
        low, high = self._ends
        if self.is_quadratic or (isinstance(u, np.ndarray) and low <= u.min() and u.max() <= high):
            return self._slopes(u)
        ratio, curvature = self._slopes(inside := u.clip(low, high))
        # On the host this works in place, since the time goes into passes over memory.
        continued = u - inside
        continued *= curvature
        continued += ratio
        return continued, curvature


@jax.tree_util.register_static
class _Named(FDivergence):
    """Takes f, h and c in closed form, where the base class tabulates them."""

    def __init__(self, *parts: Any, is_quadratic: bool = False) -> None:
        self._define(*parts)
        self.is_quadratic = is_quadratic


def _exponential(u: Array) -> Slopes:
    r = namespace(u).exp(u)
    return r, r


def _pearson(u: Array) -> Slopes:
    r = (1 + 2 * u) ** 0.5
    return r, 1 / r


def _neyman(u: Array) -> Slopes:
    r = 1 / (1 - u)
    return r, r * r


def _jensen_shannon(u: Array) -> Slopes:
    e = namespace(u).exp(2 * u)
    return 2 * e - 1, 4 * e


# Each is f (with f(1) = f'(1) = 0), h, c and its slopes. Where c'' has a pole, the parabola begins
# sooner.
NAMED = {
    "reverse_kl": _Named(
        lambda r: r - 1 - np.log(r),
        lambda r: namespace(r).log(r),
        lambda u: namespace(u).expm1(u),
        _exponential,
        (1e-12, 1e4),
    ),
    "forward_kl": _Named(
        lambda r: r * np.log(r) - r + 1,
        lambda r: r - 1,
        lambda u: u + u * u / 2,
        lambda u: (1 + u, namespace(u).ones_like(u)),
        is_quadratic=True,
    ),
    "pearson": _Named(
        lambda r: (r - 1) ** 2 / 2,
        lambda r: (r * r - 1) / 2,
        lambda u: ((1 + 2 * u) ** 1.5 - 1) / 3,
        _pearson,
        (0.1, 400),
    ),
    "neyman": _Named(
        lambda r: (r - 1) ** 2 / (2 * r),
        lambda r: 1 - 1 / r,
        lambda u: -namespace(u).log1p(-u),
        _neyman,
        (2.5e-3, 10),
    ),
    "hellinger": _Named(
        lambda r: (r**0.5 - 1) ** 2,
        lambda r: r**0.5 - 1,
        lambda u: u * (1 + u + u * u / 3),
        lambda u: ((1 + u) ** 2, 2 * (1 + u)),
    ),
    "jensen_shannon": _Named(
        lambda r: (r * np.log(r) - (r + 1) * np.log((r + 1) / 2)) / 2,
        lambda r: namespace(r).log((r + 1) / 2) / 2,
        lambda u: namespace(u).expm1(2 * u) - u,
        _jensen_shannon,
    ),
}
REVERSE_KL = NAMED["reverse_kl"]


def as_divergence(given: Any, name: str = "divergence") -> FDivergence:
    if isinstance(given, FDivergence):
        return given
    checks.choice(name, given, tuple(NAMED))
    return NAMED[given]
