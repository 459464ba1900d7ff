"""Prepares a NumPyro model's data, so that the model gives them the density that it states."""

import copy
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from numpyro import handlers, validation_enabled
from numpyro.distributions import Distribution, constraints
from numpyro.primitives import Messenger


def prepared(model: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Runs the model with a fixed seed, and gives data outside their support no density."""
    # Without validation, NumPyro gives Uniform(0, top) the same density at a y above the top.
    with validation_enabled(), _CheckedData():
        return handlers.seed(model, 0)(*args, **kwargs)


class _CheckedData(Messenger):
    def process_message(self, site: dict[str, Any]) -> None:
        if site["type"] == "sample" and site["is_observed"]:
            # NumPyro checks NumPy's arrays in NumPy, which fails against a latent bound.
            site["value"] = jnp.asarray(plain(site["value"]))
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


def plain(value: Any) -> Any:
    """Replaces each series in the value by an array, which JAX can compute with."""
    if type(value) is dict:
        return {key: plain(item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(plain, value))
    return value.to_numpy() if hasattr(value, "to_frame") else value
