"""Turns a NumPyro model into a log density on flat, unconstrained points."""

from collections.abc import Callable
from functools import partial
from itertools import takewhile
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpyro import handlers
from numpyro.distributions import Delta, MaskedDistribution, biject_to
from numpyro.infer import init_to_feasible
from numpyro.infer.util import constrain_fn, potential_energy

from driftwell.core.arrays import Array, Floats
from driftwell.sampling.models.flattening import flattened
from driftwell.sampling.models.model import Model
from driftwell.sampling.models.numpyro_data import plain, prepared
from driftwell.sampling.models.numpyro_sites import RecordedSites, Site, is_latent, key_of
from driftwell.tracing.recording import RECORDED, Recording
from driftwell.tracing.traced import explained


class NumPyroModel:
    """Binds a model to its arguments. Discrete sites are summed out, and drawn back afterwards."""

    def __init__(self, model: Callable[..., Any], args: tuple, kwargs: dict[str, Any]) -> None:
        self._bound = partial(prepared, model, *plain(args), **plain(kwargs))
        self._point: dict[str, Floats] = {}
        self._plate_depth, self._has_discrete, self._has_chain = 0, False, False
        with explained("the model"):
            Recording(self._inspect)
            if not self._point:
                raise ValueError("it has no continuous latent site to sample")
        self.layout = flattened("the model", self._point, many=False)[1]

    def recorded(self) -> Model:
        with explained("the model"):
            self.sites = sites = RecordedSites(self._sites_at, self.layout.dim)
        return Model(
            self._log_density, self.layout, sites.draws, sites.monitored, sites.plates, sites
        )

    def _inspect(self) -> None:
        """Finds the unconstrained shapes of the continuous sites, and refuses what cannot work."""
        placed = handlers.substitute(self._bound, substitute_fn=_feasible)
        sites = handlers.trace(placed).get_trace()
        for name, site in sites.items():
            depths = (-plate.dim for plate in site.get("cond_indep_stack", ()) if plate.dim)
            self._plate_depth = max([self._plate_depth, *depths])
            if _is_discrete(site):
                self._has_discrete = True
                self._has_chain |= _is_scanned(site)
            elif is_latent(site):
                shape = biject_to(site["fn"].support).inverse_shape(site["value"].shape)
                self._point[name] = np.zeros(shape)
        if self._has_discrete and (loose := [k for k, site in sites.items() if _lacks_plate(site)]):
            raise ValueError(
                f"summing out discrete sites needs a plate for each axis, and {loose!s:.200} lack "
                "one: put them in numpyro.plate, or call .to_event() on their distributions"
            )

    def _log_density(self, x: Array) -> Array:
        model = self._bound
        if self._has_discrete:
            from numpyro.contrib.funsor import config_enumerate, enum  # slow to import

            model = enum(config_enumerate(model), -self._plate_depth - 1)
        return -potential_energy(model, (), {}, self.layout.unflatten(x), self._has_discrete)

    def _sites_at(self, x: Array) -> dict[str, Site]:
        """Runs the model at a point. Discrete sites are drawn given that point and the data."""
        continuous = constrain_fn(self._bound, (), {}, self.layout.unflatten(x))
        model = handlers.substitute(self._bound, continuous)
        if not self._has_discrete:
            return handlers.trace(model).get_trace()
        if self._has_chain:
            # NumPyro cannot draw sites inside `scan` back, so what may depend on them is left out.
            sites = handlers.trace(model).get_trace().items()
            before = takewhile(
                lambda item: not (_is_discrete(item[1]) or _is_scanned(item[1])), sites
            )
            return dict(before) | {name: site for name, site in sites if name in continuous}
        from numpyro.contrib.funsor import config_enumerate, infer_discrete

        # Marked values are not summed over, so that only the discrete sites are drawn.
        model = config_enumerate(handlers.condition(self._bound, continuous))
        with jax.named_scope(RECORDED):
            drawn = handlers.trace(infer_discrete(model, rng_key=key_of(x))).get_trace()
        values = {name: site["value"] for name, site in drawn.items() if is_latent(site)}
        placed = handlers.substitute(self._bound, jax.tree.map(jnp.asarray, continuous | values))
        return handlers.trace(placed).get_trace()


def _is_discrete(site: Site) -> bool:
    return is_latent(site) and site["fn"].support.is_discrete


def _is_scanned(site: Site) -> bool:
    return "_control_flow_done" in site


def _lacks_plate(site: Site) -> bool:
    """Tells whether a site has an axis of independent values that could clash with a listed one."""
    if site["type"] != "sample":
        return False
    shape = jnp.shape(site["fn"].log_prob(site["value"]))[_is_scanned(site) :]
    plates = {plate.dim for plate in site["cond_indep_stack"]}
    return any(size > 1 and axis not in plates for axis, size in enumerate(shape, -len(shape)))


def _feasible(site: Site) -> Array | None:
    name = site["name"]
    if site["type"] == "plate" and site["args"][1] not in (None, site["args"][0]):
        raise ValueError(f"the plate {name!r} subsamples, and a posterior needs all the data")
    if not is_latent(site):
        return None
    if isinstance(site["fn"], MaskedDistribution) and name.endswith("_unobserved"):
        raise ValueError(
            f"obs_mask= at the site {name.removesuffix('_unobserved')!r} adds a latent value "
            "with no density for each observed one, so the posterior is improper. Use "
            "dist.mask(observed) to leave the gaps out, or give them a site of their own"
        )
    if isinstance(site["fn"], Delta):
        raise ValueError(f"the latent site {name!r} is a Delta: use numpyro.deterministic")
    if _is_discrete(site) and not site["fn"].has_enumerate_support:
        raise ValueError(
            f"the latent site {name!r} is discrete, and its values cannot be listed: give it a "
            "finite range, as Categorical and DiscreteUniform have"
        )
    return init_to_feasible(site)
