"""Evaluates a NumPyro model's sites at many points: draws, log likelihoods and new data."""

import contextlib
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpyro.distributions import Distribution, Unit

from driftwell.core.arrays import Array, Floats, precise
from driftwell.core.devices import OnDevices
from driftwell.core.errors import warn_of_shortfall
from driftwell.sampling.models.model import MOST_MONITORED
from driftwell.tracing.recording import Recording

Site = dict[str, Any]
# A block of rows holds about this many numbers.
BLOCK_VALUES = 2**20


class RecordedSites:
    """Freezes the sites now, so that later changes to the user's data cannot reach the results.

    Each part is compiled when it is first asked for.
    """

    def __init__(self, sites_at: Callable[[Array], dict[str, Site]], dim: int) -> None:
        self.plates: dict[str, tuple[str | None, ...]] = {}
        self._sizes: dict[str, int] = {}
        self._latent: list[str] = []
        self._recording = Recording(lambda x: self._parts(sites_at(x)), (dim,))
        ranked = sorted(self._sizes, key=lambda name: (name not in self._latent, self._sizes[name]))
        totals = np.cumsum([self._sizes[name] for name in ranked])
        small = ranked[: max(int((totals <= MOST_MONITORED).sum()), len(self._latent))]
        self.draws = self._compiled(lambda parts, _: parts["draws"], totals[-1])
        self.monitored = self.draws
        if len(small) < len(ranked):
            self.monitored = self._compiled(lambda parts, _: {k: parts["draws"][k] for k in small})

    def values(self, x: Floats) -> dict[str, Floats]:
        found = self._compiled(lambda parts, _: parts["data"], BLOCK_VALUES)(x[:1])
        return {name: value[0] for name, value in found.items()}

    def log_likelihoods(self, x: Floats) -> dict[str, Floats]:
        return self._compiled(lambda parts, _: parts["log_likelihoods"], self.size)(x)

    def replicates(self, x: Floats) -> dict[str, Floats]:
        return self._compiled(_replicates, self.size)(x)

    def impossible(self, point: Floats) -> list[str]:
        """Names the sites whose values have no probability at a point."""
        found = self._compiled(lambda parts, _: parts["is_possible"], BLOCK_VALUES)(point[None])
        return [name for name, is_possible in found.items() if not is_possible]

    def _compiled(self, part: Callable[..., Any], size: int = 0) -> Callable[[Floats], Any]:
        function = OnDevices(jax.vmap(lambda x: part(self._recording(x), x)))
        return partial(function, size=int(np.clip(BLOCK_VALUES // (size + 1), 1, 256)))

    def _parts(self, sites: dict[str, Site]) -> dict[str, Any]:
        samples = {name: site for name, site in sites.items() if site["type"] == "sample"}
        logs = {name: site["fn"].log_prob(site["value"]) for name, site in samples.items()}
        self._latent = [name for name, site in samples.items() if is_latent(site)]
        derived = [name for name, site in sites.items() if site["type"] == "deterministic"]
        # A factor is an observed site that holds no data.
        observed = [
            k for k, site in samples.items() if site["is_observed"] and not _is_factor(site)
        ]
        draws = {name: sites[name]["value"] for name in (*self._latent, *derived)}
        self._sizes = {name: sum(map(np.size, jax.tree.leaves(v))) for name, v in draws.items()}
        self.size = sum(logs[name].size for name in observed)
        self.plates = {name: _plate_names(sites[name]) for name in (*draws, *observed)}
        laws = {}
        for name in observed:
            # A user's own distribution may hold what is no array, and then gives no new data.
            with contextlib.suppress(TypeError, ValueError):
                laws[name] = jax.tree.map(jnp.asarray, sites[name]["fn"].expand(logs[name].shape))
        return {
            "draws": draws,
            "data": {name: sites[name]["value"] for name in observed},
            "log_likelihoods": {name: logs[name] for name in observed},
            "is_possible": {name: jnp.isfinite(log).all() for name, log in logs.items()},
            "laws": laws,
        }


def is_latent(site: Site) -> bool:
    return site["type"] == "sample" and not site["is_observed"]


def key_of(x: Array) -> Array:
    """Makes a key from a point's digits, so that all that is drawn at that point fits together."""
    words = jax.lax.bitcast_convert_type(x, jnp.uint32)
    return jax.random.key(words.sum(dtype=jnp.uint32))


@precise()
def _replicates(parts: dict[str, Any], x: Array) -> dict[str, Array]:
    laws: dict[str, Distribution] = parts["laws"]
    drawn = {}
    for index, name in enumerate(parts["data"]):
        try:
            drawn[name] = laws[name].sample(jax.random.fold_in(key_of(x), index + 2))
        except Exception:
            warn_of_shortfall(f"the site {name!r} cannot be sampled, and has no predictive draws")
    return drawn


def _is_factor(site: Site) -> bool:
    law = site["fn"]
    while not isinstance(law, Unit) and hasattr(law, "base_dist"):
        law = law.base_dist
    return isinstance(law, Unit)


def _plate_names(site: Site) -> tuple[str | None, ...]:
    """Names the axes of a site's value that plates of the same length stand for."""
    shape = getattr(site["value"], "shape", ())
    batch = len(shape) - (site["fn"].event_dim if site["type"] == "sample" else 0)
    plates = {(batch + p.dim, p.size): p.name for p in site["cond_indep_stack"] if p.dim}
    return tuple(map(plates.get, enumerate(shape)))
