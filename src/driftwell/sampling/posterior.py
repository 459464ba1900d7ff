"""`Posterior` is the result of `sample`."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from driftwell.particles.loop import Run
from driftwell.sampling.chains import Move
from driftwell.sampling.datatree import datatree
from driftwell.sampling.diagnostics import GROUPS, mixing
from driftwell.sampling.models.flattening import label, named
from driftwell.sampling.models.model import Observations, PlateNames

if TYPE_CHECKING:
    from xarray import DataTree

# By default, a tree holds no more log likelihoods than this.
MOST_POINTWISE_VALUES = 5 * 10**7


@dataclass(frozen=True, repr=False, eq=False)
class Posterior(Run):
    """Holds particles that represent a target. `history` holds the kernel Stein discrepancy.

    It has the attributes of a `Run` too, such as `status`.

    All but `draws` are None if no Markov chain ran, as with a kernel's flow.

    Attributes:
        draws: the particles, shaped as the start or the model's sites, with a leading axis n.
        errors: the Monte Carlo error of each mean over `draws`, shaped as one draw.
        all_draws: the draws that the particles were picked from, with leading axes (chain, draw).
        effective_size: their least effective sample size, over all parameters and their squares.
        r_hat: their largest R-hat.
        divergences: how many of the trajectories behind them diverged.
    """

    draws: Any
    effective_size: float | None = None
    errors: Any = None
    all_draws: Any = None
    r_hat: float | None = None
    divergences: int | None = None
    _chains: Move | None = None
    _plates: PlateNames = field(default_factory=dict)
    _observations: Observations | None = None

    def __getstate__(self) -> dict[str, Any]:
        # Compiled code cannot be pickled.
        return vars(self) | {"_observations": None}

    @property
    def ksd(self) -> float:
        """Gives the kernel Stein discrepancy of the particles, or of at most 256 of them."""
        return float(self.history[-1])

    def to_datatree(self, all_draws: bool = False, pointwise: bool | None = None) -> DataTree:
        """Returns the groups that ArviZ reads.

        Args:
            all_draws: whether to give all draws as four chains, and not the particles as one.
            pointwise: whether to add a NumPyro model's "log_likelihood" and "posterior_predictive".
                None does so unless each would hold over 50 million numbers.
        """
        x, groups = self.particles[None], {"posterior": jax.tree.map(lambda a: a[None], self.draws)}
        if all_draws:
            if self._chains is None:
                raise ValueError("all_draws needs Markov chains, and none ran for this result")
            x, diverging = (a.swapaxes(0, 1) for a in (self._chains.x, self._chains.diverged))
            groups = {"posterior": self.all_draws, "sample_stats": {"diverging": diverging}}
            # ArviZ's R-hat needs long chains, so those of each group are laid end to end.
            x, groups = jax.tree.map(lambda a: a.reshape(GROUPS, -1, *a.shape[2:]), (x, groups))
        rows, data = np.concatenate(x), self._observations
        if data is None and pointwise:
            raise ValueError("pointwise needs a result of sample_numpyro that was not pickled")
        if data is not None:
            groups["observed_data"] = data.values(rows)
            if len(rows) * data.size <= MOST_POINTWISE_VALUES if pointwise is None else pointwise:
                found = {
                    "log_likelihood": data.log_likelihoods(rows),
                    "posterior_predictive": data.replicates(rows),
                }
                groups |= jax.tree.map(lambda a: a.reshape(x.shape[:2] + a.shape[1:]), found)
        facts = {"inference_library": "driftwell", "status": self.status, "ksd": self.ksd}
        return datatree(groups, self._plates, facts)

    def summary(self, most: int = 30) -> str:
        """Tabulates the first quantities' means, spreads and 90% intervals, with diagnostics."""
        places = [
            (name, index)
            for name, x in named(self.draws)
            for index, _ in zip(np.ndindex(x.shape[1:]), range(most), strict=False)
        ][:most]
        draws, errors, chains = (dict(named(a)) for a in (self.draws, self.errors, self.all_draws))
        heads = ["mean", "sd", "5%", "95%", *(["mc error", "ess", "r-hat"] if errors else [])]
        width = max(len(label(*place)) for place in places)
        lines = [" " * width + "".join(f"{head:>11}" for head in heads)]
        for name, index in places:
            x = draws[name][:, *index].astype(float)
            cells = [f"{a:.4g}" for a in (x.mean(), x.std(), *np.quantile(x, [0.05, 0.95]))]
            if errors:
                cells.append(f"{errors[name][index]:.2g}")
            if name in chains:
                size, r_hat = mixing(chains[name][:, :, *index].T[:, :, None].astype(float))
                cells += [f"{size[0]:.0f}", f"{r_hat[0]:.3f}"]
            lines.append(f"{label(name, index):{width}}" + "".join(f"{c:>11}" for c in cells))
        return "\n".join([*lines, f"{self.status}: {self.diagnosis()}"])

    def diagnosis(self) -> str:
        """Gives the figures that decided the status, in words."""
        if self.effective_size is None:
            return f"Stein discrepancy {self.ksd:.2g}"
        return (
            f"effective size {self.effective_size:,.0f}, R-hat {self.r_hat:.3f}, "
            f"{self.divergences:,} divergences"
        )
