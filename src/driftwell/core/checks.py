"""Checks users' arguments. An error names the argument, what was found and what is expected."""

from numbers import Integral
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np

from driftwell.core.arrays import Floats
from driftwell.core.parametric import is_parametric, is_traced

MAX_DIMENSION = 100
# Matrices built in float32 are symmetric and semi-definite only up to this rounding.
ROUNDING = 1e-5
TRACED_VALUE = (
    "a value that JAX is tracing. driftwell cannot run inside jax.grad, jax.jit or jax.vmap: "
    "call it on plain numbers, or take derivatives of dw.expectation or dw.log_likelihood"
)


def real_array(name: str, value: Any, *, infinite: bool = False) -> Floats:
    """Returns a float64 copy of `value`, which must hold finite real numbers.

    A model's traced parameters pass unchecked, here and in `number` and `positive`.
    """
    if is_parametric() and is_traced(value):
        return cast(Floats, jnp.asarray(value, float))
    try:
        array = np.asarray(value)
    except jax.errors.TracerArrayConversionError:
        raise ValueError(f"{name} holds {TRACED_VALUE}") from None
    except ValueError:
        raise ValueError(f"{name} must be an array with rows of equal length") from None
    if array.dtype.kind not in "iuf":
        raise ValueError(f"{name} must hold real numbers, found {value!r:.80}")
    if np.isnan(array).any() or (not infinite and np.isinf(array).any()):
        raise ValueError(f"{name} must be finite, found NaN or infinity")
    return array.astype(np.float64)


def number(name: str, value: Any) -> float:
    array = real_array(name, value)
    if array.ndim:
        raise ValueError(f"{name} must be one number, found shape {array.shape}")
    return cast(float, array) if is_traced(array) else float(array)


def positive(name: str, value: Any) -> float:
    found = number(name, value)
    if not is_traced(found) and found <= 0:
        raise ValueError(f"{name} must be positive, found {value}")
    return found


def seconds(name: str, value: Any) -> float:
    """Checks a limit on time, of which None is none."""
    return np.inf if value is None else positive(name, value)


def count(name: str, value: Any, least: int = 1, most: int | None = None) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise ValueError(f"{name} must be a whole number of at least {least}, found {value!r}")
    if most is not None and int(value) > most:
        raise ValueError(f"{name} must be at most {most:,}, found {int(value):,}")
    return int(value)


def choice(name: str, value: Any, allowed: tuple[str, ...]) -> None:
    if value not in allowed:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, allowed))}, found {value!r}")


def point(name: str, value: Any, *, infinite: bool = False) -> Floats:
    """Returns one point, of shape (d,). A number is a point in one dimension."""
    array = np.atleast_1d(real_array(name, value, infinite=infinite))
    if array.ndim != 1:
        raise ValueError(f"{name} must have shape (d,), found {array.shape}")
    count(f"the dimension of {name}", len(array), most=MAX_DIMENSION)
    return array


def interval(low: Any, high: Any, *, infinite: bool = False) -> tuple[Floats, Floats]:
    """Returns the corners of a box. A lone number stands for every coordinate."""
    low, high = point("low", low, infinite=infinite), point("high", high, infinite=infinite)
    if len(low) != len(high) and 1 not in (len(low), len(high)):
        raise ValueError(f"low and high must be equally long, found {len(low)} and {len(high)}")
    low, high = map(np.array, np.broadcast_arrays(low, high))
    if not (low < high).all():
        raise ValueError(f"low must be below high, found {low} and {high}")
    return low, high


def rows(name: str, value: Any) -> Floats:
    """Returns points, of shape (n, d). A flat list holds points in one dimension."""
    array = real_array(name, value)
    array = array[:, None] if array.ndim == 1 else array
    if array.ndim != 2 or not array.size:
        raise ValueError(f"{name} must have shape (n, d), found {array.shape}")
    return array


def sample_pair(**sets: Any) -> tuple[Floats, Floats]:
    """Returns two sets of samples, of shapes (n, d) and (m, d). The keywords name them."""
    first, second = (rows(name, value) for name, value in sets.items())
    own, other = (list(map(str, getattr(value, "columns", ()))) for value in sets.values())
    if own != other and len(set(own)) == len(own) and set(own) == set(other):
        # Data frames with the same columns are matched by name.
        second = second[:, [other.index(name) for name in own]]
    if first.shape[1] != second.shape[1] or min(len(first), len(second)) < 2:
        raise ValueError(
            f"{' and '.join(sets)} must share a dimension and have two rows or more, "
            f"found shapes {first.shape} and {second.shape}"
        )
    return first, second


def exponent(name: str, value: Any) -> float:
    if number(name, value) <= 1:
        raise ValueError(f"{name} must be above 1, found {value}")
    return float(value)


def square_shape(name: str, shape: tuple[int, ...], dim: int) -> None:
    """Accepts a matrix that is given whole, as its diagonal, or as a multiple of the identity."""
    if shape not in ((), (dim,), (dim, dim)):
        raise ValueError(
            f"{name} must be a scalar or have shape ({dim},) or ({dim}, {dim}), found {shape}"
        )


def least_eigenvalue(name: str, matrices: Floats) -> float:
    """Returns the least eigenvalue of symmetric (..., d, d) matrices, scaled to unit diagonal."""
    scale = np.sqrt(np.abs(np.diagonal(matrices, axis1=-2, axis2=-1)))
    scale = np.where(scale > 0, scale, np.finfo(np.float32).tiny)
    scaled = matrices / scale[..., :, None] / scale[..., None, :]
    if np.abs(scaled - scaled.mT).max() > ROUNDING:
        raise ValueError(f"{name} must be symmetric, found one that differs from its transpose")
    return float(np.linalg.eigvalsh(scaled).min())
