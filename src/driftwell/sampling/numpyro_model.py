"""Particles for the posterior of a NumPyro model."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpyro import handlers
from numpyro.distributions import Delta, biject_to
from numpyro.infer import init_to_feasible
from numpyro.infer.util import constrain_fn, potential_energy

from driftwell.core.arrays import Array, Seed, generator, precise
from driftwell.core.devices import OnDevices, on_devices
from driftwell.core.tracing import explained
from driftwell.particles.loop import warn_if_short
from driftwell.particles.stein import SVGD
from driftwell.sampling.flattening import Layout
from driftwell.sampling.modes import NoSupportError
from driftwell.sampling.posterior import Posterior
from driftwell.sampling.sample import ADVICE, posterior_of


def sample_numpyro(
    model: Callable[..., Any],
    args: Sequence[Any] = (),
    kwargs: Mapping[str, Any] | None = None,
    n: int = 256,
    seed: Seed = 0,
    progress: bool = True,
    *,
    method: SVGD | None = None,
    devices: Any = None,
) -> Posterior:
    """`sample` for `model(*args, **kwargs)`.

    `draws` holds every latent site on its own scale, and every deterministic site.
    """
    if not isinstance(args, tuple | list):
        raise ValueError(f"args must be a tuple, such as (data,), found {type(args).__name__}")
    if not callable(model):
        raise ValueError(f"model must be a function, found {model!r:.80}")

    call = partial(_prepared, model), _plain(tuple(args)), _plain(dict(kwargs or {}))
    layout, rng = _layout(*call), generator(seed)

    def sites(x: Array) -> dict[str, Array]:
        return constrain_fn(*call, layout.unflatten(x), return_deterministic=True)

    constrain = OnDevices(jax.vmap(sites))
    start = rng.uniform(-2, 2, (64, layout.dim))
    try:
        with on_devices(devices):
            result = posterior_of(
                lambda x: -potential_energy(*call, layout.unflatten(x)),
                lambda x: constrain(x, size=256),
                start,
                n,
                method,
                rng,
                progress,
            )
    except NoSupportError as error:
        names = _impossible_sites(*call, layout.unflatten(start[0]))
        raise ValueError(f"{error}. Look at the sites {names}" if names else error) from None
    warn_if_short(result, ADVICE)
    return result


def _prepared(model: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """A parameter draws the same value each time, and observations are JAX's own arrays."""

    def observation(site: dict[str, Any]) -> Array:
        # NumPyro checks NumPy's arrays in NumPy, which fails against a latent bound.
        is_given = site["type"] == "sample" and site["is_observed"]
        return jnp.asarray(_plain(site["value"])) if is_given else None

    return handlers.substitute(handlers.seed(model, 0), substitute_fn=observation)(*args, **kwargs)


def _plain(value: Any) -> Any:
    """JAX cannot compute with a series, and keeps the float32 copy of an array that it has met."""
    if type(value) is dict:
        return {key: _plain(item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(_plain, value))
    value = value.to_numpy() if hasattr(value, "to_frame") else value
    return value.view() if isinstance(value, np.ndarray) else value


def _is_latent(site: dict[str, Any]) -> bool:
    return site["type"] == "sample" and not site["is_observed"]


@precise()
def _impossible_sites(model: Callable[..., Any], args: Any, kwargs: Any, point: Any) -> list[str]:
    """Those whose values have no probability at an unconstrained point."""
    placed = handlers.substitute(model, constrain_fn(model, args, kwargs, point))
    return [
        name
        for name, site in handlers.trace(placed).get_trace(*args, **kwargs).items()
        if site["type"] == "sample" and not np.isfinite(site["fn"].log_prob(site["value"])).all()
    ]


@precise()
def _layout(model: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Layout:
    """Of the latent sites on their unconstrained scales. The model is traced, and never run."""
    shapes: dict[str, tuple[int, ...]] = {}

    def feasible(site: dict[str, Any]) -> Array:
        name = site["name"]
        if _is_latent(site) and site["fn"].support.is_discrete:
            raise ValueError(f"the latent site {name!r} is discrete: sum it out of the model")
        if _is_latent(site) and isinstance(site["fn"], Delta):
            raise ValueError(f"the latent site {name!r} is a Delta: use numpyro.deterministic")
        if site["type"] == "plate" and site["args"][1] not in (None, site["args"][0]):
            raise ValueError(f"the plate {name!r} subsamples, and a posterior needs all the data")
        return init_to_feasible(site)

    def record() -> None:
        placed = handlers.substitute(model, substitute_fn=feasible)
        for name, site in handlers.trace(placed).get_trace(*args, **kwargs).items():
            if _is_latent(site):
                shapes[name] = biject_to(site["fn"].support).inverse_shape(site["value"].shape)

    with explained("the model"):
        jax.eval_shape(record)
    if not shapes:
        raise ValueError("the model has no latent site to sample")
    return Layout(jax.tree.structure(dict.fromkeys(shapes, 0)), [shapes[k] for k in sorted(shapes)])
