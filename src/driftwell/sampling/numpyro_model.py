"""`sample_numpyro` draws particles from the posterior of a NumPyro model."""

import copy
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpyro import handlers, validation_enabled
from numpyro.distributions import Delta, Distribution, MaskedDistribution, biject_to, constraints
from numpyro.infer import init_to_feasible
from numpyro.infer.util import constrain_fn, potential_energy
from numpyro.primitives import Messenger

from driftwell.core.arrays import Array, Floats, Seed, generator
from driftwell.core.devices import OnDevices, on_devices
from driftwell.particles.stein import SVGD
from driftwell.sampling.flattening import PytreeLayout, flattened
from driftwell.sampling.modes import NoSupportError
from driftwell.sampling.posterior import Posterior
from driftwell.sampling.sample import posterior_of, target_of
from driftwell.tracing.jax_caches import afresh
from driftwell.tracing.recording import Recording
from driftwell.tracing.traced import explained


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
    """Does what `sample` does, for the posterior of `model(*args, **kwargs)`.

    `draws` holds every latent site on its own scale, and every deterministic site.
    """
    if not isinstance(args, tuple | list):
        raise ValueError(f"args must be a tuple, such as (data,), found {type(args).__name__}")
    if not callable(model):
        raise ValueError(f"model must be a function, found {model!r:.80}")

    call = partial(_prepared, model), _plain(tuple(args)), _plain(dict(kwargs or {}))
    rng = generator(seed)

    def log_density(x: Array) -> Array:
        return -potential_energy(*call, layout.unflatten(x))

    def sites(x: Array) -> dict[str, Array]:
        return constrain_fn(*call, layout.unflatten(x), return_deterministic=True)

    # One block lets the three traces of the model share their work.
    with afresh():
        layout = _layout(*call)
        target = target_of(log_density, layout.dim, n, method)
        with explained("the model"):
            constrain = partial(OnDevices(jax.vmap(Recording(sites, (layout.dim,)))), size=256)
    start = rng.uniform(-2, 2, (64, layout.dim))
    try:
        with on_devices(devices):
            return posterior_of(target, layout, constrain, start, n, method, rng, progress)
    except NoSupportError as error:
        names = _impossible_sites(*call, layout, start[0])
        raise ValueError(f"{error}. Look at the sites {names}" if names else error) from None


def _prepared(model: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Runs the model with a fixed seed, and gives data outside their support no density."""
    # Without validation, NumPyro gives Uniform(0, top) the same density at a y above the top.
    with validation_enabled(), _Observations():
        return handlers.seed(model, 0)(*args, **kwargs)


class _Observations(Messenger):
    def process_message(self, site: dict[str, Any]) -> None:
        if site["type"] == "sample" and site["is_observed"]:
            # NumPyro checks NumPy's arrays in NumPy, which fails against a latent bound.
            site["value"] = jnp.asarray(_plain(site["value"]))
            site["fn"] = _bounded(site["fn"])


def _bounded(law: Any) -> Any:
    """Copies a distribution so that its latent bounds hold even under `validate_args=False`."""
    if type(law) in (list, tuple):
        return type(law)(map(_bounded, law))
    if not isinstance(law, Distribution):
        return law
    law = copy.copy(law)
    vars(law).update({name: _bounded(part) for name, part in vars(law).items()})
    if constraints.is_dependent(type(law).support) and hasattr(law.support, "lower_bound"):
        law._validate_args |= not law.support.is_discrete
    return law


def _plain(value: Any) -> Any:
    """Replaces each series in the value by an array, which JAX can compute with."""
    if type(value) is dict:
        return {key: _plain(item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(_plain, value))
    return value.to_numpy() if hasattr(value, "to_frame") else value


def _is_latent(site: dict[str, Any]) -> bool:
    return site["type"] == "sample" and not site["is_observed"]


def _impossible_sites(
    model: Callable[..., Any], args: Any, kwargs: Any, layout: PytreeLayout, point: Array
) -> list[str]:
    """Names the sites whose values have no probability at an unconstrained point."""

    def possible(x: Array) -> dict[str, Array]:
        placed = handlers.substitute(model, constrain_fn(model, args, kwargs, layout.unflatten(x)))
        return {
            name: jnp.isfinite(site["fn"].log_prob(site["value"])).all()
            for name, site in handlers.trace(placed).get_trace(*args, **kwargs).items()
            if site["type"] == "sample"
        }

    found = OnDevices(jax.vmap(Recording(possible, point.shape)))(point[None], size=1)
    return [name for name, is_possible in found.items() if not is_possible]


def _layout(
    model: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> PytreeLayout:
    """Finds the unconstrained shapes of the latent sites, by tracing the model."""
    point: dict[str, Floats] = {}

    def feasible(site: dict[str, Any]) -> Array:
        name = site["name"]
        is_masked = _is_latent(site) and isinstance(site["fn"], MaskedDistribution)
        if is_masked and name.endswith("_unobserved"):
            raise ValueError(
                f"obs_mask= at the site {name.removesuffix('_unobserved')!r} adds a latent value "
                "with no density for each observed one, so the posterior is improper. Use "
                "dist.mask(observed) to leave the gaps out, or give them a site of their own"
            )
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
                shape = biject_to(site["fn"].support).inverse_shape(site["value"].shape)
                point[name] = np.zeros(shape)

    with explained("the model"):
        Recording(record)
    if not point:
        raise ValueError("the model has no latent site to sample")
    return flattened("the model", point, many=False)[1]
