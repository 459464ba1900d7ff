"""Particles for the posterior of a NumPyro model."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
from numpyro import handlers
from numpyro.distributions import biject_to
from numpyro.infer import init_to_feasible
from numpyro.infer.util import constrain_fn, potential_energy

from driftwell.core.arrays import Array, Seed, generator, precise
from driftwell.core.devices import OnDevices, on_devices
from driftwell.particles.loop import warn_if_short
from driftwell.particles.stein import SVGD
from driftwell.sampling.flattening import Layout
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
    plain = jax.tree.map(_untabled, (tuple(args), dict(kwargs or {})))
    call = model, plain[0], plain[1]
    layout, rng = _layout(*call), generator(seed)

    def sites(x: Array) -> dict[str, Array]:
        return constrain_fn(*call, layout.unflatten(x), return_deterministic=True)

    constrain = OnDevices(jax.vmap(sites))
    with on_devices(devices):
        result = posterior_of(
            lambda x: -potential_energy(*call, layout.unflatten(x)),
            lambda x: constrain(x, size=256),
            rng.uniform(-2, 2, (64, layout.dim)),
            n,
            method,
            rng,
            progress,
        )
    warn_if_short(result, ADVICE)
    return result


def _untabled(value: Any) -> Any:
    """JAX cannot compute with a series."""
    return value.to_numpy() if hasattr(value, "to_frame") else value


@precise()
def _layout(model: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Layout:
    """Of the latent sites on their unconstrained scales. The model is traced, and never run."""
    shapes: dict[str, tuple[int, ...]] = {}

    def feasible(site: dict[str, Any]) -> Array:
        if site["type"] == "sample" and not site["is_observed"] and site["fn"].support.is_discrete:
            raise ValueError(
                f"the latent site {site['name']!r} is discrete: sum it out of the model"
            )
        return init_to_feasible(site)

    def record() -> None:
        placed = handlers.substitute(handlers.seed(model, 0), substitute_fn=feasible)
        for name, site in handlers.trace(placed).get_trace(*args, **kwargs).items():
            if site["type"] == "sample" and not site["is_observed"]:
                shapes[name] = biject_to(site["fn"].support).inverse_shape(site["value"].shape)

    if not callable(model):
        raise ValueError(f"model must be a function, found {model!r:.80}")
    jax.eval_shape(record)
    if not shapes:
        raise ValueError("the model has no latent site to sample")
    return Layout(jax.tree.structure(dict.fromkeys(shapes, 0)), [shapes[k] for k in sorted(shapes)])
